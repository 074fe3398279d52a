"""The vector ops give NumPy's values, as written and after the vendor has decomposed and planned them."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from sim.engine_kernels import BF16, compute, element, random

import ascend_sim

F16, F32, I8, I16, I32, I64 = np.float16, np.float32, np.int8, np.int16, np.int32, np.int64
BOTH = pytest.mark.parametrize("lowered", [False, True], ids=["written", "lowered"])


def toward_zero(a, b):
    return np.trunc(a / b)


def wide(array):
    return array.astype(np.float64 if array.dtype.kind != "i" else np.int64)


UNARY = {
    "vexp": np.exp,
    "vln": np.log,
    "vsqrt": np.sqrt,
    "vrsqrt": lambda x: x**-0.5,
    "vrec": lambda x: 1 / x,
    "vtanh": np.tanh,
    "vsin": np.sin,
    "vcos": np.cos,
    "verf": np.vectorize(math.erf),
    "vabs": np.abs,
    "vrelu": lambda x: x * (x > 0),
}
BINARY = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vmul": np.multiply,
    "vdiv": np.divide,
    "vmax": np.maximum,
    "vmin": np.minimum,
}
INTEGER = {
    **BINARY,
    "vdiv": toward_zero,
    "vmod": lambda a, b: a - b * toward_zero(a, b),
    "vand": np.bitwise_and,
    "vor": np.bitwise_or,
    "vxor": np.bitwise_xor,
}


@pytest.mark.parametrize("dtype", [F16, F32])
@pytest.mark.parametrize("op", UNARY)
def test_unary_ops_are_within_an_ulp(op, dtype):
    a = random((3, 50), dtype)
    with np.errstate(invalid="ignore"):
        expected = UNARY[op](wide(a))
    actual = compute(f"hivm.hir.{op} ins(%a!) outs(%y!)", {"a": a}, y=a)
    np.testing.assert_allclose(actual, expected, rtol=2 * np.finfo(dtype).eps)


def test_exp_is_right_from_underflow_to_overflow():
    a = np.concatenate([np.linspace(-110, 95, 8188), [np.inf, -np.inf, np.nan, -0.0]]).astype(F32)
    actual = compute("hivm.hir.vexp ins(%a!) outs(%y!)", {"a": a}, y=a)
    with np.errstate(over="ignore"):
        expected = np.exp(wide(a)).astype(F32)
    np.testing.assert_array_equal(actual[-4:], [np.inf, 0, np.nan, 1])
    assert np.abs(actual[:-4].view(I32) - expected[:-4].view(I32)).max() <= 1


@pytest.mark.parametrize("dtype", [F16, F32])
@pytest.mark.parametrize("shape", [(3, 70), (3, 1), (1, 70), ()], ids=str)
@pytest.mark.parametrize("op", BINARY)
def test_binary_ops_round_exactly_with_any_broadcast(op, shape, dtype):
    a, b = random((3, 70), dtype), random(shape, dtype, seed=1)
    a[0, :3] = np.nan, np.inf, 1e-7
    if shape:
        axes = [axis for axis in (0, 1) if shape[axis] == 1]
        body, inputs = f"hivm.hir.{op} ins(%a, %b : !a, !b) outs(%y!) broadcast = {axes}", {"a": a, "b": b}
    else:
        kind, inputs = element(a), {"a": a}
        body = f"%s = arith.constant {float(b)!r} : {kind}\nhivm.hir.{op} ins(%a, %s : !a, {kind}) outs(%y!)"
    np.testing.assert_array_equal(compute(body, inputs, y=a), BINARY[op](wide(a), wide(b)).astype(dtype))


@pytest.mark.parametrize("op", ["vsub", "vdiv"])
def test_a_scalar_may_come_first(op):
    a = random(40)
    body = f"%s = arith.constant 3.0 : f32\nhivm.hir.{op} ins(%s, %a : f32, !a) outs(%y!)"
    np.testing.assert_array_equal(compute(body, {"a": a}, y=a), BINARY[op](3, wide(a)).astype(F32))


@pytest.mark.parametrize(("dtype", "lowered"), [(I32, False), (I64, False), (I64, True)])
@pytest.mark.parametrize("op", INTEGER)
def test_integer_ops_truncate_like_the_vendors_scalar_loops(op, dtype, lowered):
    a, b = random((2, 24), dtype), random((2, 24), dtype, seed=1, low=-9, high=9) | 1
    actual = compute(f"hivm.hir.{op} ins(%a, %b : !a, !b) outs(%y!)", {"a": a, "b": b}, lowered, y=a)
    np.testing.assert_array_equal(actual, INTEGER[op](wide(a), wide(b)))


@pytest.mark.parametrize(("op", "view"), [("vmulext", I32), ("vmulextui", np.uint32)])
def test_extended_products_keep_both_halves(op, view):
    a, b = (random(16, I32, seed, -(2**31), 2**31) for seed in (0, 1))
    body = f"hivm.hir.{op} ins(%a, %b : !a, !b) outs(%low, %high : !low, !high)"
    low, high = compute(body, {"a": a, "b": b}, low=a, high=a)
    product = a.view(view).astype(object) * b.view(view).astype(object)
    np.testing.assert_array_equal(high.view(view).astype(object) * 2**32 + low.view(np.uint32), product)


def test_shifts_powers_and_extended_products():
    a = np.array([-7, 7, -1, 1, 0, 2, -2, 30000], I32)
    b = np.array([3, 2, -3, -2, 0, -1, 5, 1], I32)
    shift = "%s = arith.constant 2 : i32\nhivm.hir.{} ins(%a, %s : !a, i32) outs(%y!)"
    assert compute(shift.format("vshl"), {"a": a}, y=a).tolist() == [x * 4 for x in a.tolist()]
    assert compute(shift.format("vshr"), {"a": a}, y=a).tolist() == [x // 4 for x in a.tolist()]
    powers = compute("hivm.hir.vpow ins(%a, %b : !a, !b) outs(%y!)", {"a": a, "b": b}, y=a)
    assert powers.tolist() == [-343, 49, -1, 1, 1, 0, -32, 30000]
    a = a.astype(I16)
    body = "hivm.hir.vmulextended ins(%a, %a : !a, !a) outs(%high, %low : !high, !low)"
    high, low = compute(body, {"a": a}, high=a, low=a)
    np.testing.assert_array_equal(wide(high) * 65536 + low.view(np.uint16), wide(a) ** 2)


@BOTH
@pytest.mark.parametrize("mode", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons_make_bit_masks_that_select(mode, lowered):
    a, b = (np.round(random((3, 100), seed=seed)) for seed in (0, 1))
    body = f"""%m = memref.alloc() : memref<3x100xi1, #ub>
        hivm.hir.vcmp ins(%a, %b : !a, !b) outs(%m!) compare_mode = <{mode}>
        hivm.hir.vnot ins(%m!) outs(%m!)
        %nine = arith.constant 9.0 : f32
        hivm.hir.vsel ins(%m, %nine, %a : !m, f32, !a) outs(%y!)"""
    holds = getattr(a, f"__{mode}__")(b)
    np.testing.assert_array_equal(compute(body, {"a": a, "b": b}, lowered, y=a), np.where(holds, a, 9))


def rounded(value, grid, mode):
    """The definition of each mode, given a sorted grid in which neighbours alternate in parity from 0."""
    at = np.searchsorted(grid, value)
    if grid[at] == value:
        return value
    below, above = grid[at - 1], grid[at]
    inner, outer = (below, above) if value > 0 else (above, below)
    even, odd = (above, below) if (at - np.searchsorted(grid, 0)) % 2 == 0 else (below, above)
    lean = Fraction(value) * 2 - Fraction(below) - Fraction(above)
    nearest = above if lean > 0 else below
    choices = {"rint": nearest if lean else even, "round": nearest if lean else outer, "odd": odd}
    return {**choices, "floor": below, "ceil": above, "trunc": inner}[mode]


MODES = ["rint", "round", "floor", "ceil", "trunc"]


@pytest.mark.parametrize(("target", "mode"), [*itertools.product([F16, BF16, I16, F32], MODES), (F16, "odd")])
def test_casts_from_f32_round_in_each_mode(target, mode):
    if target in (F16, BF16):
        with np.errstate(invalid="ignore"):
            grid = np.arange(65536, dtype=np.uint16).view(target).astype(np.float64)
        grid = np.unique(grid[np.isfinite(grid)])
    else:
        grid = np.arange(-30000.0, 30000)
    at = random(200, I32, low=0, high=len(grid) - 1)
    shares = np.array([0, 0.25, 0.5, 0.75])[:, None]
    a = (grid[at] + shares * (grid[at + 1] - grid[at])).astype(F32)
    body = f"hivm.hir.vcast ins(%a!) outs(%y!) round_mode = <{mode}>"
    actual = compute(body, {"a": a}, y=np.zeros(a.shape, target))
    assert actual.astype(np.float64).ravel().tolist() == [rounded(x, grid, mode) for x in a.ravel().tolist()]


@pytest.mark.parametrize(
    ("values", "source", "target", "clauses", "expected"),
    [
        ([1e9, -1e9, np.nan, np.inf], F32, I16, "", [32767, -32768, 0, 32767]),
        ([1e30, -1e30, 2.0**62, -0.5], F32, I64, "", [2**63 - 1, -(2**63), 2**62, 0]),
        ([70000, -70000, 65519, 65520], F32, F16, "", [np.inf, -np.inf, 65504, np.inf]),
        ([70000, -70000, np.inf, 1e-9], F32, F16, "round_mode = <trunc>", [65504, -65504, np.inf, 0]),
        ([70000, -70000, 1, -1], I32, I16, "", [32767, -32768, 1, -1]),
        ([70000, -70000, 1, -1], I32, I16, "round_mode = <truncwithoverflow>", [4464, -4464, 1, -1]),
        ([-1, -128, 127, 0], I8, F16, "cast = <cast_unsigned>", [255, 128, 127, 0]),
        ([300, -3, 200, 0.5], F16, np.uint8, "cast = <cast_unsigned>", [255, 0, 200, 0]),
        ([2**24 + 1, -(2**24) - 1, 3, 0], I32, F32, "round_mode = <ceil>", [2**24 + 2, -(2**24), 3, 0]),
        ([2**62 + 1, -(2**62) - 1, 3, 0], I64, F32, "round_mode = <floor>", [2**62, -(2**62) - 2**39, 3, 0]),
    ],
)
def test_casts_saturate_or_wrap_at_the_edges(values, source, target, clauses, expected):
    body = f"hivm.hir.vcast ins(%a!) outs(%y!) {clauses}"
    assert compute(body, {"a": np.array(values, source)}, y=np.zeros(4, target)).tolist() == expected


def test_a_cast_saturates_to_the_sign_that_the_950s_tools_give_it():
    body = "hivm.hir.vcast {hivm.unsigned_mode = #hivm.unsigned_mode<si2ui>} ins(%a!) outs(%y!)"
    a = np.array([70000, -70000, 40000, -1], I32)
    assert compute(body, {"a": a}, y=np.zeros(4, np.uint16)).tolist() == [65535, 0, 40000, 0]


def test_i4_is_packed_low_nibble_first():
    a = np.arange(-8, 8).astype(F16)
    body = """%bytes = memref.alloc() : memref<8xi8, #ub>
        %n = memref.view %bytes[%c0][] : !bytes to memref<16xi4, #ub>
        hivm.hir.vcast ins(%a!) outs(%n!)
        hivm.hir.vcast ins(%n!) outs(%y!)
        hivm.hir.copy ins(%bytes!) outs(%raw!)"""
    y, raw = compute(body, {"a": a}, y=a, raw=np.zeros(8, np.uint8))
    np.testing.assert_array_equal(y, a)
    assert raw.tobytes() == bytes.fromhex("98badcfe10325476")


def test_an_in_place_cast_reads_before_it_writes():
    a = random(256)
    body = """%bytes = memref.alloc() : memref<1024xi8, #ub>
        %h = memref.view %bytes[%c0][] : !bytes to memref<256xf16, #ub>
        %w = memref.view %bytes[%c0][] : !bytes to memref<256xf32, #ub>
        hivm.hir.copy ins(%a!) outs(%w!)
        hivm.hir.vcast ins(%w!) outs(%h!)
        hivm.hir.copy ins(%h!) outs(%y!)"""
    np.testing.assert_array_equal(compute(body, {"a": a}, y=a.astype(F16)), a.astype(F16))


@BOTH
@pytest.mark.parametrize("axes", [[0], [2], [1, 2]], ids=str)
@pytest.mark.parametrize(
    ("kind", "reference"), [("sum", np.sum), ("prod", np.prod), ("max", np.max), ("min", np.min)]
)
def test_reductions(kind, reference, axes, lowered):
    a = random((3, 2, 8))
    expected = reference(wide(a), tuple(axes), keepdims=True)
    body = f"hivm.hir.vreduce <{kind}> ins(%a!) outs(%y!) reduce_dims = {axes}"
    np.testing.assert_allclose(compute(body, {"a": a}, lowered, y=expected.astype(F32)), expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", [F16, F32])
@pytest.mark.parametrize("length", [1, 31, 32, 33, 100])
@pytest.mark.parametrize(("kind", "reference"), [("sum", np.sum), ("max", np.max), ("min", np.min)])
def test_every_element_of_a_row_is_reduced_and_a_nan_wins(kind, reference, length, dtype):
    spikes = np.eye(length, dtype=dtype)
    a = np.concatenate([1 + 7 * spikes, 1 - 7 * spikes, np.where(spikes, np.nan, 1).astype(dtype)])
    expected = reference(wide(a), 1, keepdims=True).astype(dtype)
    body = f"hivm.hir.vreduce <{kind}> ins(%a!) outs(%y!) reduce_dims = [1]"
    np.testing.assert_array_equal(compute(body, {"a": a}, y=expected), expected)


@pytest.mark.parametrize(("dtype", "lowered"), [(F32, False), (I64, True)])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", ["max", "min"])
def test_reductions_with_an_index_break_ties_to_their_side(kind, side, dtype, lowered):
    a = random((4, 16), I32, low=0, high=3).astype(dtype)
    body = f"hivm.hir.vreduce <{kind}_with_index_{side}> ins(%a!) outs(%y, %i : !y, !i) reduce_dims = [1]"
    y, i = compute(body, {"a": a}, lowered, y=a[:, :1], i=np.zeros((4, 1), I32))
    best = getattr(a, kind)(1)
    np.testing.assert_array_equal(y[:, 0], best)
    ties = [np.flatnonzero(row == value) for row, value in zip(a, best, strict=True)]
    assert i[:, 0].tolist() == [each[0 if side == "left" else -1] for each in ties]


A, B = random((4, 16), I32), random((4, 16), I32, seed=1)
ORDER = random((4, 16), I32, low=0, high=16)
SHUFFLES = {
    "vtranspose ins(%a!) outs(%y!) permutation = [1, 0]": A.T,
    "vflip ins(%a!) outs(%y!) flip_axis = 1": A[:, ::-1],
    "vconcat dim(0) ins(%a, %b : !a, !b) outs(%y!)": np.vstack([A, B]),
    "vconcat dim(1) ins(%a, %b, %a, %b, %b, %a : !a, !b, !a, !b, !b, !a) outs(%y!)": np.hstack(
        [A, B, A, B, B, A]
    ),
    "vinterleave ins(%a, %b : !a, !b) outs(%y!) interleave_channel_nums = 2": np.dstack([A, B]).reshape(
        4, 32
    ),
    "vdeinterleave ins(%a!) outs(%y!) index_mode = <CHANNEL_1>": A[:, 1::2],
    "vgather ins(%a!) indices(%order!) outs(%y!)": np.array(
        [row[at] for row, at in zip(A, ORDER, strict=True)]
    ),
    "vpad ins(%a!) outs(%y!) low[0, 8] high[0, 16] pad_value %seven : i32": np.pad(
        A, ((0, 0), (8, 16)), constant_values=7
    ),
    "varange offset[%c3] strides[%c1, %c2] outs(%y!)": 3 + np.arange(4)[:, None] + 2 * np.arange(16),
    "vcumsum ins(%a!) outs(%y!) cum_dims = [0] reverse = false": np.cumsum(A, 0),
    "vcumsum ins(%a!) outs(%y!) cum_dims = [1] reverse = false": np.cumsum(A, 1),
    "vcumprod ins(%a!) outs(%y!) cum_dims = [0] reverse = false": np.cumprod(A, 0),
    "vbrc ins(%seven : i32) outs(%y!)": np.full((4, 16), 7),
}


@BOTH
@pytest.mark.parametrize("op", SHUFFLES, ids=lambda op: op.split()[0])
def test_ops_that_move_elements(op, lowered):
    expected = np.ascontiguousarray(SHUFFLES[op], I32)
    body = f"%seven = arith.constant 7 : i32\nhivm.hir.{op}"
    np.testing.assert_array_equal(
        compute(body, {"a": A, "b": B, "order": ORDER}, lowered, y=expected), expected
    )


def test_one_of_many_channels_is_taken_as_written_but_not_by_the_library():
    expected = A[:, ::8]
    body = "hivm.hir.vdeinterleave ins(%a!) outs(%y!) channel_num = 8 index_mode = <CHANNEL_0>"
    np.testing.assert_array_equal(compute(body, {"a": A}, y=expected.copy()), expected)
    with pytest.raises(ascend_sim.KernelFault, match="layout"):
        compute(body, {"a": A}, lowered=True, y=expected.copy())


def test_inline_transpose_and_reverse_scan():
    a = random((2, 3, 8), I32)
    body = "hivm.hir.vabs ins(%a!) outs(%y!) transpose = [1, 0, 2]"
    np.testing.assert_array_equal(compute(body, {"a": a}, y=a.reshape(3, 2, 8)), abs(a).swapaxes(0, 1))
    body = "hivm.hir.vcumsum ins(%a!) outs(%y!) cum_dims = [1] reverse = true"
    np.testing.assert_array_equal(compute(body, {"a": a}, y=a), np.cumsum(a[:, ::-1], 1)[:, ::-1])


@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable(descending):
    a = np.round(random(32))
    body = (
        f"hivm.hir.vsort ins(%a!) outs(%y, %i : !y, !i) descending = {str(descending).lower()} sort_axis = 0"
    )
    y, i = compute(body, {"a": a}, y=a, i=np.zeros(32, I32))
    assert i.tolist() == sorted(range(32), key=lambda at: a[at], reverse=descending)
    np.testing.assert_array_equal(y, a[i])


def test_gathering_by_mask_packs_the_chosen_and_counts_them():
    a = random(64)
    body = """%m = memref.alloc() : memref<64xi1, #ub>
        %zero = arith.constant 0.0 : f32
        hivm.hir.vbrc ins(%zero : f32) outs(%y!)
        hivm.hir.vcmp ins(%a, %zero : !a, f32) outs(%m!) compare_mode = <gt>
        hivm.hir.vgathermask ins(%a!) mask(%m!) outs(%y, %n : !y, !n)"""
    y, n = compute(body, {"a": a}, y=a, n=np.zeros(1, I64))
    np.testing.assert_array_equal(y[: n[0]], a[a > 0])
