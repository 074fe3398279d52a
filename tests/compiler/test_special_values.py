"""Operands at which an op has no ordinary answer: zero divisors, long shifts, infinities and both zeros."""

import itertools
import operator

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from op_bench import Bench

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.errors.KernelWarning")

A2, A950 = "Ascend910B1", "Ascend950PR_9589"
DIVISIONS = (operator.floordiv, operator.mod, T.truncdiv, T.truncmod)
CASES = [("int8", A2), ("int32", A2), ("uint16", A2), ("int32", A950)]


def dividing(dtype, is_guarded):
    """The tiles are longer than the tensors, so their tails divide by zero."""

    @T.prim_func
    def kernel(A: T.Tensor((50,), dtype), B: T.Tensor((50,), dtype), C: T.Tensor((4, 50), dtype)):
        with T.Kernel(1, is_npu=True):
            a, b, c = (T.alloc_ub((64,), dtype) for _ in range(3))
            T.copy(A[0], a)
            T.copy(B[0], b)
            for row, divide in enumerate(DIVISIONS):
                for i in T.Parallel(64):
                    c[i] = (divide(a[i], b[i]) if b[i] != 0 else 9) if is_guarded else divide(a[i], b[i])
                T.copy(c, C[row, 0])

    return kernel


@pytest.mark.parametrize(("dtype", "chip"), CASES)
def test_a_quotient_by_zero_is_a_fault_only_in_an_output(dtype, chip):
    a, b = np.arange(50, dtype=dtype), np.full(50, 7, dtype)
    kernel = tla.compile(dividing(dtype, False), out_idx=[-1], chip=chip)
    assert (kernel(a, b) == [a // 7, a % 7] * 2).all()
    b[[0, 3]] = 0
    with pytest.raises(ascend_sim.KernelFault, match="8 elements of C") as caught:
        kernel(a, b)
    (finding,) = caught.value.findings
    assert finding.kind == "division-by-zero" and "divide(a[i]" in finding.sites[0].source_text()
    guarded = tla.compile(dividing(dtype, True), out_idx=[-1], chip=chip)(a, b)
    assert (guarded == np.where(b, [a // 7, a % 7] * 2, 9)).all()


@pytest.mark.parametrize(("dtype", "chip"), [("int64", A2), ("int16", A950)])
def test_a_scalar_divisor_of_zero_is_a_fault_too(dtype, chip):
    @T.prim_func
    def kernel(A: T.Tensor((64,), dtype), by: T.Tensor((1,), dtype), C: T.Tensor((64,), dtype)):
        with T.Kernel(1, is_npu=True):
            a = T.alloc_ub((64,), dtype)
            T.copy(A, a)
            T.vmod(a, by[0], a)
            T.copy(a, C)

    with pytest.raises(ascend_sim.KernelFault, match="division-by-zero"):
        tla.compile(kernel, out_idx=[-1], chip=chip)(np.ones(64, dtype), np.zeros(1, dtype))
    assert_vendor_accepts(kernel, chip)


SPECIAL = [0.0, -0.0, 1, -1, 2, -3.5, 4, 0.1, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-38, 1e-44, -7e-20]
FLOAT_OPS = {
    T.vfloordiv: np.floor_divide,
    T.vmod: np.fmod,
    T.floormod: np.mod,
    T.vsin: np.sin,
    T.vtanh: np.tanh,
    T.vrec: np.reciprocal,
    T.vrsqrt: lambda x: 1 / np.sqrt(x),
    T.vlog2: np.log2,
    T.vexp2: np.exp2,
    T.vceil: np.ceil,
    T.vneg: np.negative,
}


@pytest.mark.parametrize(("dtype", "chip"), [("float32", A2), ("float16", A2), ("float32", A950)])
def test_special_floats_give_what_numpy_gives(dtype, chip):
    @T.prim_func
    def kernel(X: T.Tensor((2, 256), dtype), Z: T.Tensor((len(FLOAT_OPS), 256), dtype)):
        with T.Kernel(1, is_npu=True):
            x, y = (T.alloc_ub((256,), dtype) for _ in range(2))
            T.copy(X[1, :], y)
            for row, op in enumerate(FLOAT_OPS):
                T.copy(X[0, :], x)
                if op is T.floormod:
                    for i in T.Parallel(256):
                        x[i] = x[i] % y[i]
                else:
                    op(*[x, y][: 2 if row < 2 else 1], x)
                T.copy(x, Z[row, :])

    with np.errstate(all="ignore"):
        x = np.array(list(itertools.product(SPECIAL, SPECIAL))).T.astype(dtype).copy()
        wanted = [f(*x[: 2 if row < 3 else 1]) for row, f in enumerate(FLOAT_OPS.values())]
    got = tla.compile(kernel, out_idx=[-1], chip=chip)(x)
    for row, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        slack = {"rtol": 2e-3, "atol": 1e-6} if row > 2 else {"rtol": 2e-7 * (row == 0)}
        np.testing.assert_allclose(ours, theirs, **slack, err_msg=str(row))
        assert (np.signbit(ours) == np.signbit(theirs))[theirs == 0].all(), row


@pytest.mark.parametrize(("dtype", "chip"), [("int8", A2), ("uint32", A2), ("int16", A950)])
def test_a_shift_past_the_width_leaves_no_bit(dtype, chip):
    bench, width = Bench(chip), np.iinfo(dtype).bits
    x = np.array([-77, 77] * 8).astype(dtype)
    amounts = np.repeat([0, 1, width - 1, width, width + 1, 2 * width + 3, 127, -1], 2).astype(dtype)
    for name, shift in (("shl", np.left_shift), ("shr", np.right_shift)):
        for by in (amounts, amounts[8]):
            tile = bench.tile(x)
            bench.op(name, tile, bench.tile(by) if by.ndim else by, out=tile)
            bench.expect(f"{name} by {by}", tile, shift(x, by))
    bench.check(thorough=False)


def test_a_shift_by_an_argument_past_the_width_leaves_no_bit():
    @T.prim_func
    def kernel(X: T.Tensor((8,), "int32"), n: T.int32, Y: T.Tensor((8,), "int32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((8,), "int32")
            T.copy(X, x)
            T.vshl(x, n, x)
            T.copy(x, Y)

    shifted, x = tla.compile(kernel, out_idx=[-1]), np.arange(8, dtype=np.int32)
    for n in (3, 32, -1):
        assert (shifted(x, n) == x << np.int32(n)).all()


def test_a_float_saturates_into_an_unsigned_integer():
    bench, x = Bench(), np.float32([-1, -1e30, np.nan, 2.5, 65536, 2**32, 2**64, np.inf])
    for dtype in ("uint16", "uint32", "uint64"):
        out, top = bench.tile(np.zeros(8, dtype)), int(np.iinfo(dtype).max)
        bench.op("cast", bench.tile(x), out=out, round_mode="rint")
        bench.expect(dtype, out, np.array([min(n, top) for n in (0, 0, 0, 2, 2**16, 2**32, top, top)], dtype))
    bench.check(thorough=False)
