"""A case for each name of `T.tile`, with NumPy's result.

A case has a kernel's statements, the arrays that its buffers start from, and a function that does the same
to those arrays in place. Every buffer is compared afterwards, so a stray write shows too.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from kernel_text import kernel_from

import tilelang_ascend.ascendc_pto as T

rng = np.random.default_rng(0)
F16, F32 = np.float16, np.float32


@dataclass
class TileCase:
    body: str
    arrays: dict[str, np.ndarray]
    reference: Callable
    tolerance: float = 0.0
    scalars: dict[str, int] = field(default_factory=dict)

    def kernel(self):
        """With no automatic sync, so the steps within each statement must be ordered by the compiler."""
        lines = [f"{x} = T.alloc_ub({a.shape}, {a.dtype.name!r})" for x, a in self.arrays.items()]
        steps = [f"T.copy({x.upper()}_, {x})" for x in self.arrays]
        steps += [
            part for line in self.body.strip().splitlines() for part in ("T.barrier_all()", line.strip())
        ]
        steps += ["T.barrier_all()", *(f"T.copy({x}, {x.upper()}_)" for x in self.arrays)]
        lines += ["with T.Scope('V'):", "    if vid == 0:", *(f"        {step}" for step in steps)]
        tensors = {f"{x.upper()}_": a for x, a in self.arrays.items()}
        return kernel_from("\n".join(lines), tensors | dict.fromkeys(self.scalars, "int32"), T=T)

    def arguments(self):
        return [*(array.copy() for array in self.arrays.values()), *self.scalars.values()]

    def check(self, arguments):
        expected = {name: array.copy() for name, array in self.arrays.items()}
        self.reference(**expected)
        for (name, wanted), actual in zip(expected.items(), arguments, strict=False):
            actual, wanted = (x.astype(np.float64) for x in (actual, wanted))
            np.testing.assert_allclose(actual, wanted, self.tolerance, self.tolerance, err_msg=name)


CASES: dict[str, TileCase] = {}


def case(body, tolerance=0.0, scalars=None, **arrays):
    def add(reference):
        CASES[reference.__name__] = TileCase(body, arrays, reference, tolerance, scalars or {})

    return add


def real(*shape, dtype=F32):
    return rng.standard_normal(shape).astype(dtype)


def whole(*shape, low=-9, high=10, dtype=np.int32):
    return rng.integers(low, high, shape).astype(dtype)


def bits(mask, count):
    return np.unpackbits(mask.reshape(-1).view(np.uint8), bitorder="little")[:count].astype(bool)


def records(values, indices):
    return np.stack([values, indices], -1).reshape(-1)


def ranking(values):
    return np.argsort(-values, axis=-1, kind="stable")


def each(template, names):
    return "\n".join(template.format(name=name, i=i) for i, name in enumerate(names.split()))


@case(each("T.tile.{name}(c[{i}, :, :], a, b)", "add sub mul div max min pow"), 1e-5,
      a=abs(real(3, 13)), b=real(3, 13), c=real(7, 3, 13))  # fmt: skip
def binary(a, b, c):
    c[:] = a + b, a - b, a * b, a / b, np.maximum(a, b), np.minimum(a, b), a**b


@case(each("T.tile.{name}(c[{i}, :], a)", "exp ln abs sqrt rsqrt relu reciprocal sin cos sigmoid silu"), 2e-3,
      a=abs(real(21, dtype=F16)) + F16(0.1), c=real(11, 21, dtype=F16))  # fmt: skip
def unary(a, c):
    x = a.astype(float)
    c[:7] = np.exp(x), np.log(x), x, x**0.5, x**-0.5, x, 1 / x
    c[7:] = np.sin(x), np.cos(x), 1 / (1 + np.exp(-x)), x / (1 + np.exp(-x))


@case(
    """T.tile.sub(c[0, :], a, s[2])
    T.tile.mul(c[1, :], a, s[0] + s[1])
    T.tile.leaky_relu(c[2, :], a, 0.25)
    T.tile.leaky_relu(c[3, :], a, 2.0)
    T.tile.leaky_relu(c[4, :], a, s[1])
    T.tile.axpy(c[5, :], a, 0.5)
    T.tile.mul_add_dst(c[6, :], a, a)
    T.tile.fill(c[7, :], s[1:2])
    T.tile.clear(c[8, 3:9])""",
    a=real(19), s=real(3), c=real(9, 19),
)  # fmt: skip
def scalar_operands(a, s, c):
    c[:5] = a - s[2], a * (s[0] + s[1]), *(np.where(a < 0, a * F32(k), a) for k in (0.25, 2, s[1]))
    c[5:8] = c[5] + a / 2, c[6] + a * a, np.full(19, s[1])
    c[8, 3:9] = 0


@case(
    each("T.tile.bitwise_{name}(c[{i}, :], a, b)", "and or xor") + """
    T.tile.bitwise_not(c[3, :], a)
    T.tile.bitwise_lshift(c[4, :], a, 3)
    T.tile.bitwise_rshift(c[5, :], a, 2)""",
    a=whole(37, dtype=np.int16), b=whole(37, dtype=np.int16), c=whole(6, 37, dtype=np.int16),
)  # fmt: skip
def bitwise(a, b, c):
    c[:] = a & b, a | b, a ^ b, ~a, a << 3, a >> 2


@case(
    """T.tile.clamp(c[0, :, :], a, -0.5, 0.5, 23)
    T.tile.clamp_max(c[1, :, :], a, 0.25, n)
    T.tile.clamp_min(c[2, :, :], a, 0.25, 7)
    T.tile.round(c[3, :, :], a, 30)
    T.tile.sub_experiment(c[4, :, :], c[4, :, :], a, n)
    T.tile.abs_experiment(c[5, :, :], a, 20)
    T.tile.mins_experiment(c[6, :, :], a, 0.0, 1)""",
    scalars={"n": 14}, a=whole(3, 10).astype(F32) / 2, c=real(7, 3, 10),
)  # fmt: skip
def counts(a, c):
    x, rows = a.ravel(), c.reshape(7, -1)
    values = (
        x.clip(-0.5, 0.5),
        x.clip(None, 0.25),
        x.clip(0.25),
        np.rint(x),
        rows[4] - x,
        abs(x),
        x.clip(None, 0),
    )
    for row, value, count in zip(rows, values, (23, 14, 7, 30, 14, 20, 1), strict=True):
        row[:count] = value[:count]


@case(
    """T.tile.add(c, a, b)
    T.tile.mul(d, d, b)
    T.tile.cast(e, a, "CAST_NONE", n)
    T.tile.fill(a[0:2, 5:9], 7)""",
    scalars={"n": 17}, a=real(3, 10), b=real(40), c=real(5, 6), d=real(4, 1), e=real(2, 16, dtype=F16),
)  # fmt: skip
def shapes_do_not_matter(a, b, c, d, e):
    c.flat, d.flat, e.flat[:17] = a.ravel() + b[:30], d.ravel() * b[:4], a.flat[:17]
    a.flat[5:13] = 7


@case(
    each('T.tile.cast(c[{i}, :], a, "CAST_{name}", 11)', "RINT FLOOR CEIL ROUND TRUNC") + """
    T.tile.cast(narrow, big, "CAST_NONE", 4)
    T.set_deq_scale(0.25)
    T.tile.cast(h[0, :], big, "CAST_NONE", 4)
    T.tile.cast(h[1, :], odd, "CAST_ODD", 4)""",
    a=np.arange(-5, 6, dtype=F32) / 2, c=whole(5, 11), big=np.int32([-70000, -3, 9, 40000]),
    narrow=whole(4, dtype=np.int16), odd=F32([2048.5, 2051, 2052, -2049]), h=real(2, 4, dtype=F16),
)  # fmt: skip
def casts(a, c, big, narrow, odd, h):
    c[:] = np.rint(a), np.floor(a), np.ceil(a), np.trunc(a + np.copysign(0.5, a)), np.trunc(a)
    narrow[:], h[0], h[1] = big.clip(-32768, 32767), big / 4, [2050, 2050, 2052, -2050]


@case(each('T.tile.compare(m[{i}, :], a, b, "{name}")', "EQ NE GT GE LT LE"),
      a=whole(64, high=-6).astype(F32), b=whole(64, high=-6).astype(F32),
      m=whole(6, 9, dtype=np.uint8))  # fmt: skip
def comparisons(a, b, m):
    m[:, :8] = np.packbits([a == b, a != b, a > b, a >= b, a < b, a <= b], axis=1, bitorder="little")


def _masks(name, shape, mask_shape, dtype, mask_dtype=np.uint8):
    def reference(a, b, c, m, given):
        packed = np.packbits(a.ravel() > b.flat[0], bitorder="little")
        m.reshape(-1).view(np.uint8)[: packed.size] = packed
        given &= m
        c[:] = np.where(bits(given, a.size).reshape(shape), a, b)
        a[:] = np.where(a > b.flat[0], a, -np.inf)

    reference.__name__ = f"masks_{name}"
    body = f"""T.tile.compare(m, a, b[{"0, " * len(shape)}], "GT")
        T.tile.bitwise_and(given, given, m)
        T.tile.select(c, given, a, b, "VSEL_TENSOR_TENSOR_MODE")
        T.tile.select(a, m, a, -T.infinity("{dtype.__name__}"), "VSEL_TENSOR_SCALAR_MODE")"""
    masks = {x: whole(*mask_shape, low=0, high=256, dtype=mask_dtype) for x in ("m", "given")}
    case(body, **{x: real(*shape, dtype=dtype) for x in "abc"}, **masks)(reference)


_masks("row_by_row", (3, 128), (3, 16), F16)
_masks("in_one_run", (2, 256), (16,), F32, np.int32)
_masks("in_a_larger_buffer", (4, 64), (4, 64), F32)
_masks("ragged", (3, 7), (5,), F32)


@case(
    """T.tile.select(c, m, a, c, "VSEL_CMPMASK_SPR")
    T.tile.select(d, m, d, a[0:1, 0:96], "VSEL_CMPMASK_SPR")
    T.tile.select(a[0, 0:n], m, a[0, 0:n], 0.0, "VSEL_TENSOR_SCALAR_MODE")""",
    scalars={"n": 75}, a=real(3, 128), c=real(3, 128), d=real(4, 24), m=whole(16, high=256, dtype=np.uint8),
)  # fmt: skip
def first_mask_again_and_run_time_length(a, c, d, m):
    c.flat = np.where(np.resize(bits(m, 64), c.size), a.ravel(), c.ravel())
    d.flat = np.where(np.resize(bits(m, 64), 96), d.ravel(), a.flat[:96])
    a[0, :75] *= bits(m, 75)


@case(
    """T.tile.createvecindex(a, n)
    T.tile.arith_progression(b, 0.5, -0.25, 13)
    T.tile.arith_progression(c, 4, 3, n)""",
    scalars={"n": 5}, a=whole(3, 7), b=real(2, 9), c=whole(9, dtype=np.int16),
)  # fmt: skip
def ramps(a, b, c):
    a.flat, b.flat[:13], c[:5] = np.arange(5, 26), 0.5 - np.arange(13) / 4, 4 + 3 * np.arange(5)


@case(
    """T.tile.broadcast(c[0, :, :], row)
    T.tile.broadcast(c[1, :, :], column)
    T.tile.broadcast(c[2, :, :], a[1, :])
    T.tile.row_expand_mul(c[3, :, :], a, column)
    T.tile.row_expand_sub_experiment(c[4, :, :], a, column, blocks)
    T.tile.row_expand_div_experiment(c[5, :, 8:11], a[:, 8:11], blocks)
    T.tile.row_expand_mul_experiment(c[6, :, :], a, blocks)
    T.tile.transpose(turned, a)""",
    a=real(5, 11), row=real(11), column=real(5), blocks=real(5, 8), c=real(7, 5, 11), turned=real(11, 5),
)  # fmt: skip
def rows_and_columns(a, row, column, blocks, c, turned):
    x = blocks[:] = column[:, None]
    c[0], c[1], c[2], c[3], c[4], c[5, :, 8:], c[6], turned[:] = (
        row,
        x,
        a[1],
        a * x,
        a - x,
        a[:, 8:] / x,
        a * x,
        a.T,
    )


@case(
    """T.tile.gather(c, a, offsets, 6)
    T.tile.gather(d[1, :], a[2, :], offsets[0, 0:3], 0)
    T.tile.gather_mask(e, a, picks)""",
    a=real(3, 21, dtype=F16), offsets=np.uint32([[40, 0, 8, 118, 2], [4, 4, 100, 66, 42]]),
    c=real(2, 5, dtype=F16), d=real(2, 5, dtype=F16), picks=np.uint32([62, 0, 30]), e=real(4, dtype=F16),
)  # fmt: skip
def gathers(a, offsets, c, d, picks, e):
    c[:], d[1, :3], e[:3] = a.flat[offsets // 2 + 3], a[2, offsets[0, :3] // 2], a.flat[picks]


@case(each('T.tile.gather_mask(c[{i}, :], a, "P{name}")', "0101 1010 0001 0010 0100 1000 1111"),
      a=whole(2, 22), c=whole(7, 44))  # fmt: skip
def patterns(a, c):
    for row, (start, step) in zip(c, [(0, 2), (1, 2), (0, 4), (1, 4), (2, 4), (3, 4), (0, 1)], strict=True):
        row[: 44 // step] = a.flat[start::step]


@case(
    """T.tile.sort(c, a, 45)
    T.tile.topk(top, h, 5, n)""",
    scalars={"n": 37}, a=whole(2, 32).astype(F32), c=real(128),
    h=real(50, dtype=F16), top=real(10, dtype=F16),
)  # fmt: skip
def sort_and_topk(a, c, h, top):
    a.flat[45:] = -np.inf
    c[:], best = records(a.flat[ranking(a.ravel())], ranking(a.ravel())), ranking(h[:37])[:5]
    top[:] = records(h[best], best)


@case(
    """T.tile.sort32(c, a, indices)
    T.tile.sort32(d, h, indices)
    T.tile.merge_sort(merged, c[0, :], c[1, 0:20], c[2, :])
    T.tile.init_sort_buf(empty, 64, 0)""",
    a=whole(96).astype(F32), h=real(3, 32, dtype=F16), indices=whole(96, low=0, high=9999, dtype=np.uint32),
    c=real(3, 64), d=real(384, dtype=F16), merged=real(148), empty=whole(70),
)  # fmt: skip
def records_of_eight_bytes(a, h, indices, c, d, merged, empty):
    for values, out, unsigned in ((a.reshape(3, 32), c, np.uint32), (h, d, np.uint16)):
        order = ranking(values) + np.arange(0, 96, 32)[:, None]
        out.reshape(-1).view(np.uint32)[:] = records(values.flat[order].view(unsigned), indices[order])
    pairs = np.concatenate([c[0], c[1, :20], c[2]]).reshape(-1, 2)
    merged[:], empty[:64] = pairs[ranking(pairs[:, 0])].ravel(), [-(2**23), -1] * 32


@case(
    """T.reduce_sum(a, rows[0, :])
    T.reduce_max(a, columns, 0)
    T.reduce_min(a, rows[1, :], -1, False)
    T.reduce_max(a, corner, -1, [n, 7])
    T.reduce_sum(a[1, :], one, clear=False)
    T.tile.reduce_sum_experiment(sums[0, :], a, 30)
    T.tile.sum_experiment(sums[1, :], a, [3, 16, n])""",
    scalars={"n": 4}, a=whole(5, 13).astype(F32), rows=whole(2, 5).astype(F32), columns=real(1, 13),
    corner=real(13), one=F32([2]), sums=real(2, 8),
)  # fmt: skip
def reductions(a, rows, columns, corner, one, sums):
    rows[0], rows[1], columns[:] = a.sum(1), np.minimum(rows[1], a.min(1)), a.max(0)
    corner[:4], one[:], sums[0, 0] = a[:4, :7].max(1), 2 + a[1].sum(), a.flat[:30].sum()
    sums[1, :3] = a.flat[:48].reshape(3, 16)[:, :4].sum(1)


def repeats(a, count, lanes, block_stride, repeat_stride):
    """What an instruction reads in each repeat."""
    block, lane = 32 // a.itemsize, np.arange(lanes)
    return (np.arange(count)[:, None] * repeat_stride + lane // block * block_stride) * block + lane % block


@case(
    """T.tile.wholereducesum(c[0, :], a, 37, 3, 2, 1, 4)
    T.tile.wholereducemax(c[1, :], a, 37, 3, 1, 2, 1)
    T.tile.wholereducemin(c[2, :], a, 20, 2, 2, 1, 8, "ORDER_INDEX_VALUE")
    T.tile.wholereducemin(c[3, :], a, 20, 2, 1, 1, 8, "ORDER_ONLY_INDEX")
    T.tile.block_reduce_sum(c[4, :], a, 2, 128, 1, 1, 8)
    T.tile.block_reduce_max(c[5, :], a, 2, 37, 1, 1, 3)
    T.tile.block_reduce_min(c[6, :], a, 1, 32, 1, 3, 8)
    T.tile.reduce_sum_mask_experiment(c[7, :], a, 5, 7, 1)""",
    a=whole(2, 128).astype(F16), c=real(8, 16, dtype=F16),
)  # fmt: skip
def reductions_by_repeat(a, c):
    x, places = a.ravel(), c.view(np.uint16)
    c[0, :6:2] = x[repeats(a, 3, 37, 1, 4)].sum(1)
    c[1, :6:2], places[1, 1:6:2] = (f(x[repeats(a, 3, 37, 2, 1)], 1) for f in (np.max, np.argmax))
    c[2, 1:6:4], places[2, :6:4] = a[:, :20].min(1), a[:, :20].argmin(1)
    c.view(np.uint32)[3, :2], c[4] = a[:, :20].argmin(1), x.reshape(16, 16).sum(1)
    c[5].reshape(2, 8)[:, :3] = np.maximum.reduceat(x[repeats(a, 2, 37, 1, 3)], [0, 16, 32], axis=1)
    c[6, :2], c[7, 0] = x[repeats(a, 1, 32, 3, 8)].reshape(2, 16).min(1), x[repeats(a, 7, 5, 1, 1)].sum()


@case(
    """T.tile.wholereducemax(c[0, :], a, n + 30, n, 1, 1, 8, "ORDER_ONLY_VALUE")
    T.tile.brcb(d, a[0, :], n - 2, 1, 8)
    T.tile.topk(c[2, :], a[1, :], n, 64)
    T.tile.fill(i, -1)""",
    scalars={"n": 3}, a=real(4, 64), c=real(3, 16), d=real(16, 8), i=np.zeros(3, np.uint16),
)  # fmt: skip
def run_time_repeats(a, c, d, i):
    best = ranking(a[1])[:4]
    c[0, :3], c[2, :8] = a[:3, :33].max(1), records(a[1, best], best)
    d[:8], i[:] = a[0, :8, None], 65535


@case(
    """T.tile.brcb_experiment(c[0, :], a, 2, 1, 8)
    T.tile.brcb(c[1, :], a, 1, 2, 8)
    T.tile.gatherb(c[2, :], a, offsets, 1, 2, 8)
    T.tile.fill_experiment(c[3, :], 5.0, [0b1100000101], 2, 2, 5)
    T.tile.gathermask_experiment(c[4, :], a, pattern, True, 11, [1, 3, 2, 0], 0)""",
    a=real(5, 16), c=real(5, 128), offsets=whole(8, low=0, dtype=np.uint32) * 32,
    pattern=np.uint32([0b10000100110]),
)  # fmt: skip
def movement_by_repeat(a, c, offsets, pattern):
    x, spread = a.ravel(), repeats(a, 1, 64, 2, 8)[0]
    c[0], c[1, spread], c[2, spread] = (
        x[:16].repeat(8),
        x[:8].repeat(8),
        x.reshape(-1, 8)[offsets // 32].ravel(),
    )
    c[3, repeats(a, 2, 10, 2, 5)[:, [0, 2, 8, 9]]] = 5
    c[4, :12] = a[:3, [1, 2, 5, 10]].ravel()


@case(
    """T.tile.bilinear_interpolation(c[0, :], a, offsets, weights, 128, 2, False, 1, 128, 2)
    T.tile.bilinear_interpolation(c[1, :], a, offsets, weights, 20, 2, True, 1, 128, 2)""",
    a=whole(144).astype(F16), offsets=whole(32, low=0, high=9, dtype=np.uint32) * 32,
    weights=whole(32).astype(F16), c=real(2, 256, dtype=F16),
)  # fmt: skip
def bilinear(a, offsets, weights, c):
    blocks = a.reshape(-1, 16)[offsets // 32].reshape(2, 2, 8, 16)
    c[0] = (blocks * weights[:4].reshape(2, 2, 1, 1)).sum(1).ravel()
    c[1].reshape(2, 128)[:, :20] = (blocks * weights.reshape(2, 2, 8, 1)).sum(1).reshape(2, 128)[:, :20]
