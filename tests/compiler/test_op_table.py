"""Every op with every dtype gives the right values or a one-line refusal."""

import itertools
import operator

import numpy as np
import pytest
import scipy.special
from op_bench import Bench, exact, values

from tilelang_ascend.errors import CompileError
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.math_functions import MATH_FUNCTIONS
from tilelang_ascend.tile_ir.numbers import numpy_type
from tilelang_ascend.tile_ir.ops import DTYPES, FLOATS, OPS
from tilelang_ascend.tile_ir.signatures import Elementwise

SHAPE = (3, 20)
ALL_DTYPES = sorted(DTYPES)
A2, A5 = "Ascend910B1", "Ascend950PR_9589"
# The 950 shares every pass but the last, so one dtype is enough for it.
every_dtype = pytest.mark.parametrize(
    ("dtype", "chip"), [*((dtype, A2) for dtype in ALL_DTYPES), ("float16", A5)]
)
# Ops that only move or join values treat the other dtypes as one of these.
every_kind = pytest.mark.parametrize(
    ("dtype", "chip"),
    [*((dtype, A2) for dtype in ("bool", "bfloat16", "float32", "int8", "int32", "uint64")), ("float16", A5)],
)


def on_bits(function):
    def apply(*arrays):
        unsigned = f"u{arrays[0].itemsize}" if arrays[0].dtype != bool else bool
        return function(*(array.view(unsigned) for array in arrays)).view(arrays[0].dtype)

    return apply


def divide(x, y):
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def power(x, y):
    if x.dtype.kind == "f":
        return x**y
    return np.where(y >= 0, x ** np.abs(y), np.where(np.abs(x) == 1, x ** np.abs(y), 0))


def whole(function):
    return lambda x: function(x) if x.dtype.kind == "f" else x


# Each op's reference, and its error in units of the dtype's last place.
ELEMENTWISE = {
    "add": (np.add, 0),
    "sub": (np.subtract, 0),
    "mul": (np.multiply, 0),
    "div": (divide, 0),
    "max": (np.maximum, 0),
    "min": (np.minimum, 0),
    "mod": (np.fmod, 0),
    "floordiv": (np.floor_divide, 0),
    "floormod": (np.mod, 0),
    "pow": (power, 8),
    "shl": (np.left_shift, 0),
    "shr": (np.right_shift, 0),
    "neg": (np.negative, 0),
    "abs": (np.abs, 0),
    "relu": (lambda x: np.maximum(x, 0), 0),
    "exp": (np.exp, 2),
    "exp2": (np.exp2, 4),
    "ln": (np.log, 2),
    "log2": (np.log2, 3),
    "sqrt": (np.sqrt, 1),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "rec": (lambda x: 1 / x, 0),
    "sigmoid": (scipy.special.expit, 4),
    "sin": (np.sin, 4),
    "cos": (np.cos, 4),
    "tanh": (np.tanh, 6),
    "erf": (scipy.special.erf, 6),
    "floor": (whole(np.floor), 0),
    "ceil": (whole(np.ceil), 0),
    "trunc": (whole(np.trunc), 0),
    "rint": (whole(np.rint), 0),
    "round": (whole(lambda x: np.trunc(x + np.copysign(0.5, x))), 0),
}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert}
BINARY = set(list(ELEMENTWISE)[:12]) | {"and", "or", "xor"}
COMPARISONS = {mode: getattr(operator, mode) for mode in ("eq", "ne", "lt", "le", "gt", "ge")}
ROUNDINGS = {mode: ELEMENTWISE[mode][0] for mode in ("floor", "ceil", "trunc", "rint", "round")}


def operands(rng, name, dtype):
    x, y = values(rng, SHAPE, dtype), values(rng, SHAPE, dtype)
    if name in ("shl", "shr"):
        y = values(rng, SHAPE, dtype, 0, bits(dtype) - 1)
    elif name == "pow" and dtype not in FLOATS:
        x, y = values(rng, SHAPE, dtype, -3, 3), values(rng, SHAPE, dtype, -2, 9)
    elif name in ("div", "mod", "floordiv", "floormod"):
        y = values(rng, SHAPE, dtype, -100, 100)
        y[np.abs(exact(y)) < 2] = 3
        if dtype in FLOATS:
            x, y = y[::-1].copy(), x
    elif name in ROUNDINGS and dtype in FLOATS:
        x[0, :6] = [0.5, 1.5, 2.5, -0.5, -1.5, -2.5]
    return [x, y][: 1 + (name in BINARY)]


def reference(name, *arrays):
    with np.errstate(all="ignore"):
        return (
            on_bits(BITWISE[name])(*arrays) if name in BITWISE else ELEMENTWISE[name][0](*map(exact, arrays))
        )


def test_the_table_has_every_elementwise_op():
    tested = {*ELEMENTWISE, *BITWISE, "brc", "cast", "bitcast", "cmp", "select"}
    tested |= {row.op for row in MATH_FUNCTIONS.values() if row.formula}  # in test_math_functions.py
    tested |= {"leaky_relu", "mul_add", "silu"}  # in tile_cases.py
    tested.add("mulhi")  # in test_wide_integers.py
    assert tested == {name for name, info in OPS.items() if issubclass(info.signature, Elementwise)}


@every_dtype
def test_elementwise_ops_are_right_in_place_and_with_scalars(dtype, chip):
    rng, bench = np.random.default_rng(0), Bench(chip)
    for name in (name for name in [*ELEMENTWISE, *BITWISE] if dtype in OPS[name].dtypes):
        arrays = operands(rng, name, dtype)
        limits = {"ulps": ELEMENTWISE.get(name, (0, 0))[1], "atol": 4e-7 * (name in ("sin", "cos"))}
        for scalar in [None, 0, 1][: 1 + 2 * (name in BINARY and dtype in ("float32", "int16"))]:
            given = [array[1, 1] if k == scalar else array for k, array in enumerate(arrays)]
            ins = [x if k == scalar else bench.tile(x) for k, x in enumerate(given)]
            out = ins[0 if scalar == 1 else -1]
            bench.op(name, *ins, out=out)
            bench.expect(f"{name} {scalar=}", out, reference(name, *np.broadcast_arrays(*given)), **limits)
    x, y, mask = values(rng, SHAPE, dtype), values(rng, SHAPE, dtype), values(rng, SHAPE, "bool")
    y[1] = x[1]
    if dtype in FLOATS:
        x[0, 0] = np.nan
    tiles = bench.tile(x), bench.tile(y)
    for mode, compare in COMPARISONS.items():
        out = bench.tile(mask)
        bench.op("cmp", *tiles, out=out, mode=mode)
        bench.expect(mode, out, compare(exact(x), exact(y)))
        bench.op("cmp", x[1, 1], tiles[1], out=out, mode=mode)
        bench.expect(f"scalar {mode}", out, compare(exact(x)[1, 1], exact(y)))
    for arms in [(x, y), (x[2, 2], y), (x, y[2, 2]), (x[2, 2], y[2, 2])]:
        out = bench.tile(y)
        bench.op("select", bench.tile(mask), *(bench.tile(a) if a.ndim else a for a in arms), out=out)
        bench.expect("select", out, np.where(mask, *arms))
    bench.check(thorough=False)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_divisions_are_exact_where_a_float_quotient_is_not(dtype):
    rng, bench, count = np.random.default_rng(5), Bench(), 1024
    if dtype == "int32":
        x, y = (values(rng, count, dtype) >> rng.integers(0, 31, count, dtype) for _ in "xy")
        y[y == 0] = 7
        x[::2] = (x // y * y + rng.integers(-1, 2, count))[::2]
        limits = [-(2**31), 2**31 - 1, 2**24 + 1, 1, -3]
    else:
        x, y = (values(rng, count, dtype) * 2.0 ** rng.integers(-50, 50, count).astype(dtype) for _ in "xy")
        x[::2] = (y * rng.integers(-(2**23), 2**23, count) // 2.0 ** rng.integers(0, 23, count))[::2]
        x[::4] = (y * rng.integers(-999, 999, count))[::4]
        limits = [1, 0.1, -1, -0.1, 1e-30, 0, np.nan]
        x[-4:], y[-4:] = [1, -1, 1, -1], [np.inf, np.inf, -np.inf, -np.inf]
    x[: len(limits) ** 2], y[: len(limits) ** 2] = np.array(list(itertools.product(limits, limits))).T
    for name in ("div", "mod", "floordiv", "floormod"):
        out = bench.tile(x)
        bench.op(name, out, bench.tile(y), out=out)
        with np.errstate(all="ignore"):
            wanted = ELEMENTWISE[name][0](*(v.astype(f"{v.dtype.kind}8") for v in (x, y)))
        bench.expect(name, out, wanted, ulps=0.99 * (name == "floordiv"))
    bench.check(thorough=False)


def converted(x, dtype, mode):
    if dtype == "bool":
        return exact(x) != 0
    if x.dtype.name in FLOATS and dtype not in FLOATS:
        limits = np.iinfo(dtype)
        return np.clip(ROUNDINGS[mode](exact(x)), limits.min, limits.max).astype(dtype)
    return exact(x).astype(np.float64 if dtype in FLOATS else dtype)


@every_dtype
def test_every_cast_rounds_once_and_wraps_or_saturates(dtype, chip):
    rng, bench = np.random.default_rng(1), Bench(chip)
    for target in (target for target in ALL_DTYPES if target != dtype):
        x = values(rng, SHAPE, dtype)
        rounds = dtype in FLOATS and "int" in target
        if rounds:
            x = values(rng, SHAPE, dtype, 0 if target in ("uint16", "uint32", "uint64") else -300, 300)
            x[0, :4] = [0.5, 1.5, 2.5, 100.499]
        if dtype in FLOATS or target == "bool":
            x[1, 0] = 0
        source = bench.tile(x)
        for mode in ROUNDINGS if rounds else ["rint"]:
            out = bench.tile(np.zeros(SHAPE, numpy_type(target)))
            bench.op("cast", source, out=out, round_mode=mode)
            bench.expect(f"to {target}, {mode}", out, converted(x, target, mode))
        if bits(target) == bits(dtype):
            bench.op("bitcast", source, out=out)
            bench.expect(f"bits to {target}", out, x.view(out.array.dtype))
    bench.check(thorough=False)


REDUCTIONS = {
    "sum": np.sum,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "abssum": lambda x, **how: np.sum(np.abs(x), **how),
    "absmax": lambda x, **how: np.max(np.abs(x), **how),
    "any": np.any,
    "all": np.all,
    "ori": np.bitwise_or.reduce,
    "xori": np.bitwise_xor.reduce,
}


@every_kind
def test_reductions_and_scans_are_right(dtype, chip):
    rng, bench = np.random.default_rng(2), Bench(chip)
    x = values(rng, SHAPE, dtype, 0.5, 1.5) if dtype in FLOATS else values(rng, SHAPE, dtype)
    x[0, 3] = 0
    x[1, 4:6] = x.max()
    if dtype in FLOATS:
        x[2] *= -1
    source, slack = bench.tile(x), {"ulps": 8, "atol": 0.01 * (dtype == "float16") + 1e-6}
    every_dims = itertools.cycle([[(1,), (0,)], [(0, 1)]])
    for mode, reduce in REDUCTIONS.items():
        for dims in next(every_dims) if dtype not in FLOATS or not mode.endswith("ori") else []:
            wanted = reduce(exact(x), axis=dims, keepdims=True)
            out = bench.tile(np.zeros(wanted.shape, x.dtype))
            bench.op("reduce", source, out=out, dims=dims, mode=mode)
            bench.expect(f"{mode} {dims}", out, wanted, **slack)
    for mode, dim in [("max_with_index_left", 1), ("max_with_index_right", 1), ("min_with_index_left", 0)]:
        find = np.argmax if mode.startswith("max") else np.argmin
        places = find(exact(x), dim, keepdims=True)
        if mode.endswith("right"):
            places = x.shape[dim] - 1 - find(np.flip(exact(x), dim), dim, keepdims=True)
        outs = [bench.tile(np.zeros(places.shape, kind)) for kind in (x.dtype, np.int32)]
        bench.op("reduce", source, out=outs, dims=(dim,), mode=mode)
        bench.expect(mode, outs[0], np.take_along_axis(x, places, dim))
        bench.expect(f"{mode} places", outs[1], places)
    for name in ("cumsum", "cumprod") if dtype != "bool" else ():
        for dim, reverse in [(0, False), (0, True), (1, False), (1, True)]:
            turn = (lambda a, dim=dim: np.flip(a, dim)) if reverse else (lambda a: a)
            tile = bench.tile(x)
            bench.op(name, tile, out=tile, dim=dim, reverse=reverse)
            bench.expect(
                f"{name} {dim} {reverse}", tile, turn(getattr(np, name)(turn(exact(x)), dim)), **slack
            )
    bench.check(thorough=False)


@every_kind
def test_rearranging_ops_are_right(dtype, chip):
    rng, bench = np.random.default_rng(3), Bench(chip)
    x, y, cube = values(rng, SHAPE, dtype), values(rng, SHAPE, dtype), values(rng, (2, 3, 5), dtype)
    picks, fill = values(rng, (3, 7), "int64", 0, 19), y[0, 0]

    def case(name, arrays, *wanted, **attrs):
        outs = [bench.tile(np.zeros_like(array, order="C")) for array in wanted]
        bench.op(name, *(bench.tile(a) if a.ndim else a for a in arrays), out=outs, **attrs)
        for out, array in zip(outs, wanted, strict=True):
            bench.expect(f"{name} {attrs}", out, array)

    for array in (x[:1], x[:, :1], x[:1, :1], fill):
        case("brc", [array], np.broadcast_to(array, SHAPE).copy())
    case("transpose", [x], x.T, permutation=(1, 0))
    for order in [(1, 0, 2), (2, 0, 1), (2, 1, 0)]:
        case("transpose", [cube], cube.transpose(order), permutation=order)
    for axis in (0, 1):
        case("flip", [x], np.flip(x, axis), dim=axis)
        case("concat", [x, y], np.concatenate([x, y], axis), dim=axis)
    case("reshape", [x], x.reshape(4, 15))
    case("reshape", [np.tile(x[:, :16], 4)], np.tile(x[:, :16], 4).reshape(6, 32))
    case("pad", [x, fill], np.pad(x, [(1, 2), (3, 4)], constant_values=fill), params=(1, 3))
    case("gather", [x, picks], np.take_along_axis(x, picks, 1))
    case("interleave", [x, y], np.stack([x, y], -1).reshape(3, 40))
    case("interleave", [x, y, x], np.stack([x, y, x], -1).reshape(3, 60))
    case("deinterleave", [x], x[:, ::2], x[:, 1::2], channels=2, index_mode="ALL_CHANNELS")
    case("deinterleave", [x], x[:, 1::4], channels=4, index_mode="CHANNEL_1")
    if dtype != "bool":
        case(
            "arange", [], (5 + np.arange(3)[:, None] * 30 + np.arange(20)).astype(x.dtype), params=(5, 30, 1)
        )
    if dtype in OPS["sort"].dtypes:
        distinct = rng.permuted(np.tile(np.arange(20), (3, 1)), axis=1)
        places = np.argsort(-distinct).astype(np.int32)
        results = [-np.sort(-distinct).astype(x.dtype), places]
        case("sort", [distinct.astype(x.dtype)], *results, descending=True)
    for kind, combine in {"add": np.add, "max": np.maximum, "min": np.minimum}.items():
        if dtype in OPS["atomic"].native:
            total = bench.tensor(y)
            bench.op("atomic", bench.tile(x), out=total, kind=kind)
            bench.expect(f"atomic {kind}", total, combine(exact(x), exact(y)))
    bench.check(thorough=False)


REFUSED = [
    (name, dtype)
    for name in ELEMENTWISE
    for dtype in ("bool", "int32", "float32")
    if dtype not in OPS[name].dtypes
]


def test_an_op_on_a_dtype_that_it_is_not_defined_on_is_refused_in_one_line():
    for name, dtype in [*REFUSED, ("add", "float64"), ("exp", "float8_e4m3fn")]:
        bench = Bench()
        tile = bench.tile(np.zeros(8, numpy_type(dtype)))
        bench.op(name, *[tile] * (1 + (name in BINARY)), out=tile)
        with pytest.raises(CompileError, match=dtype) as error:
            bench.check()
        assert "\n" not in error.value.message


def everywhere(dtype):
    """Every value of a 16-bit dtype. For f32, random bits, and as many values near 1."""
    if dtype != "float32":
        return np.arange(2**16).astype(np.uint16).view(numpy_type(dtype))[::3][: 2**14 + 2**12].copy()
    rng = np.random.default_rng(4)
    spread = np.concatenate([values(rng, 4096, "uint32").view(np.float32), values(rng, 4096, dtype, -9, 9)])
    limits = np.finfo(np.float32)
    spread[:8] = [0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.min, limits.tiny]
    return spread


@pytest.mark.parametrize("dtype", sorted(FLOATS))
def test_expansions_are_accurate_over_the_whole_range(dtype):
    bench, x = Bench(), everywhere(dtype)
    for name in ("exp2", "log2", "rsqrt", "rec", "sigmoid", "tanh", "erf", "sin", "cos", *ROUNDINGS):
        tile = bench.tile(x)
        bench.op(name, tile, out=tile)
        ulps = (
            {"exp2": 64}.get(name, ELEMENTWISE[name][1]) if dtype == "float32" else ELEMENTWISE[name][1] > 0
        )
        bench.expect(name, tile, reference(name, x), ulps, atol=1e-6 * (name in ("sin", "cos")))
    bench.check(thorough=False)


def test_pow_has_the_special_cases_of_c():
    special = np.array(
        [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, -2.5, 1e30, np.inf, -np.inf, np.nan], "f4"
    )
    bench, (x, y) = Bench(), np.meshgrid(special, special)
    out = bench.tile(x)
    bench.op("pow", out, bench.tile(y), out=out)
    bench.expect("pow", out, reference("pow", x, y), ulps=64)
    for exponent in special:
        out = bench.tile(special)
        bench.op("pow", out, exponent, out=out)
        bench.expect(
            f"pow {exponent}", out, reference("pow", special, np.full_like(special, exponent)), ulps=64
        )
    bench.check(thorough=False)
