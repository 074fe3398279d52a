"""A print shows the right values, and changes neither whether a kernel compiles nor how it is split."""

import re

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T
from tilelang_ascend.errors import KernelWarning

A2, A950 = "Ascend910B1", "Ascend950PR_9589"
f16, f32 = "float16", "float32"
X = np.random.default_rng(0).integers(-3, 4, (2, 32, 32)).astype(f16)
PRODUCTS = X.astype(np.float64) @ X


def printed(capsys):
    """The numbers of each print."""
    messages = re.split(r"\[block \d+ \w+\]", capsys.readouterr().out)[1:]
    return [[float(number) for number in re.findall(r"-?\d+\.?\d*", text)] for text in messages]


def cores_and_tiles(func, chip):
    text = tla.lower(func, chip=chip)
    tiles = re.findall(r"memref\.view .* to memref<(\S+), #hivm.address_space<(ub|cbuf|cc)>", text)
    return re.search(r"module_core_type<(\w+)>", text)[1], sorted(tiles)


def mixed(show):
    @T.prim_func
    def kernel(A: T.Tensor((2, 32, 32), f16), Y: T.Tensor((32, 32), f32)):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a = T.alloc_shared((32, 32), f16)
            c, d, total = (T.alloc_fragment((32, 32), f32) for _ in range(3))
            T.clear(total)
            for k in T.Pipelined(2):
                T.copy(A[k, 0, 0], a)
                T.gemm(a, a, c, initC=True)
                T.copy(c, d)
                for i, j in T.Parallel(32, 32):
                    total[i, j] += d[i, j]
                    if show == "in a loop" and i % 20 == 1 and j == 2:
                        T.print(total[i, j])
                    total[i, j] *= 1
                if show == "shared":
                    T.print(d)
                if show == "both halves":
                    T.print(d[1, 2] - d[30, 4], "gap")
                if show == "by one core" and vid == 1:
                    T.print(d[1, 2], "own")
                if show == "on the cube":
                    T.print(f"{a[17, 18]} and {c[3, 4:6]}")
            T.copy(total, Y)

    return kernel


SHOWN = {
    "shared": PRODUCTS.reshape(2, -1),
    "both halves": PRODUCTS[:, 1:2, 2] - PRODUCTS[:, 30:31, 4],
    "by one core": PRODUCTS[:, 1:2, 2],
    "in a loop": PRODUCTS.cumsum(0)[:, [1, 21], 2].reshape(4, 1),
    "on the cube": np.hstack([X[:, 17:18, 18], PRODUCTS[:, 3, 4:6]]),
}


@pytest.mark.parametrize(("show", "chip"), [*((show, A2) for show in SHOWN), ("on the cube", A950)])
def test_a_print_leaves_a_mixed_kernel_as_it_was(show, chip, capsys):
    assert (tla.compile(mixed(show), out_idx=[-1], chip=chip)(X) == PRODUCTS.sum(0)).all()
    assert printed(capsys) == SHOWN[show].tolist()
    assert cores_and_tiles(mixed(show), chip) == cores_and_tiles(mixed(None), chip)
    if show in ("shared", "on the cube"):
        assert_vendor_accepts(mixed(show), chip)


def test_a_cube_prints_its_own_tiles(capsys):
    @T.prim_func
    def kernel(A: T.Tensor((32, 32), f16), Y: T.Tensor((32, 32), f32)):
        with T.Kernel(1, is_npu=True):
            a, c = T.alloc_L1((32, 32), f16), T.alloc_L0C((32, 32), f32)
            T.copy(A, a)
            T.gemm(a, a, c, initC=True)
            T.print(a)
            T.print(c[20, 21] * 2, "twice")
            T.copy(c, Y)

    tla.compile(kernel, out_idx=[-1])(X[0])
    assert printed(capsys) == [X[0].ravel().tolist(), [PRODUCTS[0, 20, 21] * 2]]
    assert cores_and_tiles(kernel, A2)[0] == "AIC"


def test_a_print_keeps_no_tile_in_a_full_ub(capsys):
    n = 40_000

    @T.prim_func
    def kernel(A: T.Tensor((2, n), f32), Y: T.Tensor((2, n), f32)):
        with T.Kernel(1, is_npu=True):
            first, second = T.alloc_ub((n,), f32), T.alloc_ub((n,), f32)
            for row, tile in enumerate((first, second)):
                T.copy(A[row, :], tile)
                T.vadd(tile, 1, tile)
                T.copy(tile, Y[row, :])
            T.print(first[7] + second[7], "sum")

    tla.compile(kernel, out_idx=[-1])(np.arange(2 * n, dtype=f32).reshape(2, n))
    assert printed(capsys) == [[8 + n + 8]]


def test_a_print_that_cannot_be_had_is_left_out_with_a_warning(capsys):
    @T.prim_func
    def kernel(A: T.Tensor((32, 32), f16), Y: T.Tensor((32, 32), f32)):
        with T.Kernel(1, is_npu=True) as (block, _):
            a, c = T.alloc_L1((32, 32), f16), T.alloc_L0C((32, 32), f32)
            T.copy(A, a)
            T.gemm(a, a, c, initC=True)
            T.print(T.exp(c[0, 0]))
            T.print(block + 5, "later")
            T.copy(c, Y)

    with pytest.warns(KernelWarning, match="left out.*cannot compute exp"):
        tla.compile(kernel, out_idx=[-1])(X[0])
    assert printed(capsys) == [[5]]


def test_an_f_string_prints_run_time_values(capsys):
    text = '"} : i32\n%s {0}\\'

    @T.prim_func
    def kernel(A: T.Tensor((2,), f32), big: T.uint32):
        with T.Kernel(2, is_npu=True) as (b, _):
            x = T.alloc_ub((2,), f32)
            T.copy(A, x)
            if b == 1:
                T.print(x[b], msg=f"{b=}, {b + 9:#04x}:")
                T.print(f"{x[0]:.2f} of {x:5.1f}, {big} {text}")
                T.print("row {} of ".format(b) + str(b + 1))  # noqa: UP032

    tla.compile(kernel)(np.float32([0.125, 6]), 2**32 - 1)
    lines = ["b=1, 0x0a: 6.0", f"0.12 of [  0.1,   6.0], 4294967295 {text}", "row 1 of 2"]
    assert capsys.readouterr().out == "".join(f"[block 1 AIV0] {line}\n" for line in lines)
    assert_vendor_accepts(kernel)


def test_an_assertion_gives_run_time_values():
    @T.prim_func
    def kernel(A: T.Tensor((2,), f32)):
        with T.Kernel(2, is_npu=True) as (b, _):
            assert A[b] > 0, f"{{0:}} of row {b} is {A[b]:.2f}"

    tla.compile(kernel)(np.float32([1, 1]))
    with pytest.raises(ascend_sim.KernelFault, match=r"assertion failed: \{0:\} of row 1 is -0.50"):
        tla.compile(kernel)(np.float32([1, -0.5]))
    assert_vendor_accepts(kernel)


def test_a_format_that_does_not_suit_the_value_is_refused():
    with pytest.raises(tla.CompileError, match="cannot be formatted with 'd'"):

        @T.prim_func
        def kernel(A: T.Tensor((2,), f32)):
            with T.Kernel(1, is_npu=True):
                T.print(f"{A[0]:d}")
