"""Gemms on part of their buffers, which the plain translation would get wrong on Huawei's op library."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts, check_kernel
from test_op_library import A2, A950, CHIPS, product, run, scope, whole_numbers

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import KernelFault

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.errors.KernelWarning")


@pytest.mark.parametrize(("sizes", "flip_a"), [((16, 400, 40), False), ((39, 400, 16), True)])
def test_a_deep_and_narrow_product_of_float32_fits_the_950s_l0(sizes, flip_a):
    main, inputs, expected = corner_gemm(sizes, sizes, dtype="float32", flip_a=flip_a)
    np.testing.assert_array_equal(run(main, *inputs, chip=A950), expected)


@pytest.mark.parametrize("flip_a", [False, True])
def test_the_950_multiplies_slices_along_k_of_buffers_that_differ(flip_a):
    shape_a = (96, 32) if flip_a else (32, 96)

    @T.prim_func
    def main(A: T.Tensor(shape_a, "float16"), B: T.Tensor((160, 64), "float16"), C: T.Tensor((32, 64))):
        with T.Kernel(1, is_npu=True):
            a, b = T.alloc_L1(shape_a, "float16"), T.alloc_L1((160, 64), "float16")
            c = T.alloc_L0C((32, 64), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a[32:96, :] if flip_a else a[:, 32:96], b[16:80, :], c, initC=True, a_transpose=flip_a)
            T.copy(c, C)

    a, b = whole_numbers(shape_a, (160, 64))
    expected = product((a.T if flip_a else a)[:, 32:96], b[16:80])
    np.testing.assert_array_equal(run(main, a, b, chip=A950), expected)
    assert_vendor_accepts(main, chip=A950)


def corner_gemm(tile, sizes, rows=None, dtype="float16", flip_a=False, flip_b=False):
    """A gemm on part of its buffers, its inputs and its result. The accumulator has `rows` rows."""
    (M, K, N), (m, k, n) = tile, sizes
    wide = "int32" if dtype == "int8" else "float32"
    shape_a, shape_b = (K, M) if flip_a else (M, K), (N, K) if flip_b else (K, N)

    @T.prim_func
    def main(
        A: T.Tensor(shape_a, dtype), B: T.Tensor(shape_b, dtype), late: T.int32, C: T.Tensor((m, n), wide)
    ):
        with T.Kernel(1, is_npu=True):
            a, b = T.alloc_L1(shape_a, dtype), T.alloc_L1(shape_b, dtype)
            c = T.alloc_L0C((rows or M, N), wide)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, size=[m, k, n], initC=True, a_transpose=flip_a, b_transpose=flip_b)
            T.gemm(a, b, c, size=[m + late, k + late, n + late], a_transpose=flip_a, b_transpose=flip_b)
            T.copy(c[0:m, 0:n], C)

    a, b = whole_numbers(shape_a, shape_b, dtype=dtype)
    return main, [a, b, 0], 2 * product((a.T if flip_a else a)[:m, :k], (b.T if flip_b else b)[:k, :n])


SHORT_M = (64, 64, 64), (20, 64, 64)
SHORT_N = (64, 128, 256), (64, 128, 200)


@pytest.mark.parametrize(
    ("chip", "arguments", "options"),
    [
        (A950, SHORT_M, {}),
        (A950, ((16, 64, 48), (9, 40, 33)), {"rows": 80, "flip_a": True}),
        (A2, ((16, 512, 16), (16, 512, 16)), {"rows": 128}),
        (A2, SHORT_N, {"flip_b": True}),
        (A2, ((32, 128, 256), (30, 100, 230)), {"flip_a": True, "flip_b": True, "dtype": "float32"}),
        (A2, ((32, 320, 256), (32, 290, 180)), {"flip_b": True, "dtype": "int8"}),
    ],
)
def test_a_gemm_on_a_corner_of_its_buffers(chip, arguments, options):
    check_kernel(*corner_gemm(*arguments, **options), chip=chip)


@pytest.mark.parametrize("chip", CHIPS)
def test_a_gemm_over_no_k_adds_nothing_and_cannot_start_afresh(chip):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), k: T.int32, afresh: T.int32, C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, is_npu=True):
            a, c = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, initC=True)
            T.gemm(a, a, c, size=[32, k, 32], initC=afresh == 1)
            T.copy(c, C)

    (a,), kernel = whole_numbers((32, 32)), tla.compile(main, out_idx=[-1], chip=chip)
    np.testing.assert_array_equal(kernel(a, 0, 0), product(a, a))
    with pytest.raises(KernelFault, match="k of 0"):
        kernel(a, 0, 1)


def test_an_mx_gemm_on_fewer_rows_than_its_accumulator():
    @T.prim_func
    def main(
        A: T.Tensor((16, 64), "float8_e4m3fn"),
        B: T.Tensor((64, 32), "float8_e4m3fn"),
        S: T.Tensor((32, 2), "uint8"),
        C: T.Tensor((16, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True):
            a, b = T.alloc_L1((16, 64), "float8_e4m3fn"), T.alloc_L1((64, 32), "float8_e4m3fn")
            scale_a, scale_b = T.alloc_L1((16, 2), "uint8"), T.alloc_L1((32, 2), "uint8")
            c = T.alloc_L0C((48, 32), "float32")
            for source, tile in ((A, a), (B, b), (S[0:16, :], scale_a), (S, scale_b)):
                T.copy(source, tile)
            T.gemm_mx(a, b, c[0:16, :], scale_a, scale_b)
            T.copy(c[0:16, :], C)

    a, b = whole_numbers((16, 64), (64, 32), dtype="float8_e4m3fn")
    check_kernel(main, [a, b, np.full((32, 2), 128, np.uint8)], 4 * product(a, b), chip=A950)


def shrinking_gemms(corners, in_scope=None):
    @T.prim_func
    def main(A: T.Tensor((48, 48), "float16"), C: T.Tensor((48, 48), "float32")):
        with T.Kernel(1, is_npu=True), scope(in_scope):
            a, c = T.alloc_L1((48, 48), "float16"), T.alloc_L0C((48, 48), "float32")
            T.copy(A, a)
            if corners:
                for step, (m, n) in enumerate(corners):
                    T.gemm(a, a, c, size=[m, 48, n], initC=step == 0)
            else:
                for step in T.serial(3):
                    T.gemm(a, a, c, size=[48 - 16 * step, 48, 48], initC=step == 0)
            T.store_fixpipe(c, C, pre_relu_mode="relu")

    (a,), expected = whole_numbers((48, 48)), np.zeros((48, 48))
    for m, n in corners or [(48, 48), (32, 48), (16, 48)]:
        expected[:m, :n] += product(a, a)[:m, :n]
    return main, a, expected.clip(0)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("corners", [[(48, 48), (20, 48)], [(48, 48), (48, 20)], None])
def test_a_gemm_keeps_the_lanes_beyond_its_corner(chip, corners):
    main, a, expected = shrinking_gemms(corners)
    np.testing.assert_array_equal(run(main, a, chip=chip), expected)
    with pytest.raises(tla.CompileError, match="hold an earlier result"):
        tla.lower(shrinking_gemms(corners, "Cube")[0], chip=chip)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("axis", [0, 1])
def test_lanes_that_a_later_iteration_overwrites_are_undefined(chip, axis):
    def tails(copies_all):
        @T.prim_func
        def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((2, 32, 32), "float32")):
            with T.Kernel(1, is_npu=True), T.Scope("Cube"):
                a, c = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
                T.copy(A, a)
                for i in T.serial(2):
                    m, n = (32 - 12 * i, 32) if axis == 0 else (32, 32 - 12 * i)
                    T.gemm(a, a, c, size=[m, 32, n], initC=True)
                    T.copy(c, C[i, 0, 0]) if copies_all else T.copy(c[0:m, 0:n], C[i, 0:m, 0:n])

        return main

    (a,), out = whole_numbers((32, 32)), np.zeros((2, 32, 32), np.float32)
    tla.compile(tails(False), chip=chip)(a, out)
    np.testing.assert_array_equal(out[1, :20, :20], product(a, a)[:20, :20])
    assert_vendor_accepts(tails(True), chip)
    with pytest.raises(KernelFault, match=r"384 of the 1024 .* beyond its gemm's m and n"):
        tla.compile(tails(True), chip=chip)(a, out)


def test_corners_that_lose_nothing_stay_on_the_cube():
    main, a, expected = shrinking_gemms([(48, 48), (48, 32)], "Cube")
    np.testing.assert_array_equal(run(main, a), expected)

    @T.prim_func
    def tails(A: T.Tensor((40, 32), "float16"), C: T.Tensor((40, 32), "float32")):
        with T.Kernel(1, is_npu=True):
            a, b = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            c = T.alloc_L0C((32, 32), "float32")
            T.copy(A[0, 0], b)
            for i in T.serial(2):
                T.copy(A[i * 32, 0], a)
                T.gemm(a, b, c, size=[T.min(40 - i * 32, 32), 32, 32], initC=True)
                T.copy(c, C[i * 32, 0])

    assert "AIV" not in tla.lower(tails)
