"""A kernel whose own buffers fit the chip compiles, however little room they leave for temporaries."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts, check_kernel
from plans import integers

import tilelang_ascend as tla
import tilelang_ascend.language as T
from tilelang_ascend.errors import KernelWarning
from tilelang_ascend.tile_ir.numbers import numpy_type


def compiled_in_strips(func):
    with pytest.warns(KernelWarning, match="UB is too full"):
        return tla.compile(func, out_idx=[-1])


@pytest.mark.filterwarnings("ignore:UB is too full")
@pytest.mark.parametrize(
    ("shape", "dim", "mode", "dtype"),
    [
        ((5, 9000), 1, "sum", "float32"),
        ((1, 90001), 1, "absmax", "bfloat16"),
        ((700, 64), 0, "min", "int32"),
    ],
)
def test_a_reduction_needs_no_large_scratch(shape, dim, mode, dtype):
    reduced = [1 if axis == dim else size for axis, size in enumerate(shape)]

    @T.prim_func
    def kernel(X: T.Tensor(shape, dtype), n: T.int32, Y: T.Tensor(reduced, dtype)):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_ub(shape, dtype), T.alloc_ub(reduced, dtype)
            T.copy(X, x)
            T.reduce(x, y, dim, mode, size=[n if axis == dim else size for axis, size in enumerate(shape)])
            T.copy(y, Y)

    compiled = compiled_in_strips(kernel)
    reference = {"sum": np.sum, "min": np.min, "absmax": lambda x, axis: np.abs(x).max(axis)}[mode]
    for n in (1, 65, shape[dim]):
        x = integers(*shape).astype(numpy_type(dtype))
        np.moveaxis(x, dim, 0)[n - 1 :] = -99  # the last element counts, and none after it
        np.moveaxis(x, dim, 0)[n:] = -128
        wanted = reference(x.astype(np.float64).take(range(n), dim), dim)
        np.testing.assert_array_equal(compiled(x, n).astype(np.float64).squeeze(dim), wanted)
    assert_vendor_accepts(kernel)


def test_a_ragged_transpose_goes_band_by_band():
    @T.prim_func
    def kernel(X: T.Tensor((150, 147), "float32"), Y: T.Tensor((147, 150), "float32")):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_ub((150, 147), "float32"), T.alloc_ub((147, 150), "float32")
            T.copy(X, x)
            T.transpose(x, y, [1, 0])
            T.copy(y, Y)

    x = integers(150, 147)
    np.testing.assert_array_equal(compiled_in_strips(kernel)(x), x.T)


def test_a_narrowing_cast_takes_the_place_of_its_source():
    @T.prim_func
    def kernel(X: T.Tensor((10, 4096), "float32"), Y: T.Tensor((10, 4096), "float16")):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_ub((10, 4096), "float32"), T.alloc_ub((10, 4096), "float16")
            T.copy(X, x)
            T.vcast(x, y)
            T.copy(y, Y)

    x = integers(10, 4096)
    check_kernel(kernel, [x], x)


def test_a_long_expression_beside_a_gemm_runs_in_strips_of_columns():
    shape = (128, 256)

    @T.prim_func
    def kernel(A: T.Tensor((256, 16), "float16"), G: T.Tensor(shape), Y: T.Tensor(shape)):
        with T.Kernel(1, is_npu=True):
            a = T.alloc_shared((256, 16), "float16")
            c, g = T.alloc_fragment(shape, "float32"), T.alloc_shared(shape, "float32")
            T.copy(A, a)
            T.copy(G, g)
            T.gemm(a[0:128, :], a, c, initC=True, b_transpose=True)
            for i, j in T.Parallel(*shape):
                u, v = c[i, j], g[i, j]
                g[i, j] = (u + v) * (u - v) + T.max(u * v, v + 1) * T.min(u - 2, v * v)
            T.copy(g, Y)

    a, v = integers(256, 16).astype(np.float16), integers(*shape)
    u = a[:128].astype(np.float64) @ a.T.astype(np.float64)
    wanted = (u + v) * (u - v) + np.maximum(u * v, v + 1) * np.minimum(u - 2, v * v)
    np.testing.assert_allclose(tla.compile(kernel, out_idx=[-1])(a, v), wanted, rtol=1e-6)


def test_an_accumulator_that_fills_l0c_is_copied_out_in_halves():
    @T.prim_func
    def kernel(A: T.Tensor((256, 16), "float16"), Y: T.Tensor((2, 64, 256))):
        with T.Kernel(1, is_npu=True):
            a, c = T.alloc_L1((256, 16), "float16"), T.alloc_L0C((128, 256), "float32")
            T.copy(A, a)
            T.gemm(a[0:128, :], a, c, initC=True, b_transpose=True)
            for half in T.serial(2):
                T.copy(c[half * 64 : half * 64 + 64, :], Y[1 - half, :, :])

    a = integers(256, 16)
    check_kernel(kernel, [a.astype(np.float16)], (a[:128] @ a.T).reshape(2, 64, 256)[::-1])
