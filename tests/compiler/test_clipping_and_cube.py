"""Copies at the edges of tensors, and slices of L1 and L0C."""

import numpy as np
import pytest
from kernel_checks import check_kernel
from op_bench import Bench, Tile, exact, values

import tilelang_ascend as tla
import tilelang_ascend.language as T
from tilelang_ascend.errors import KernelWarning
from tilelang_ascend.tile_ir import Region, Space

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.errors.KernelWarning")


def window(bench, tensor, corner, shape, is_late=False):
    """A region that may hang over any edge, and what loading it gives."""
    margin = 100
    padded = np.pad(tensor.array, margin)
    index = tuple(slice(margin + start, margin + start + n) for start, n in zip(corner, shape, strict=True))
    mins = [start + bench.zero if is_late else start for start in corner]
    return Tile(Region.of(tensor.region.buffer, mins, shape), padded[index]), padded, index


@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_loads_fill_with_zeros_and_stores_stay_inside(dtype):
    rng, bench = np.random.default_rng(0), Bench()
    corners = [(4, 20), (-2, -3), (6, 0), (40, 0), (0, 36), (3, 90)]
    for number, corner in enumerate(corners):
        shape = (1 if number == 2 else 6, 21 if number % 2 else 32)
        tensor, tile = bench.tensor(values(rng, (6, 37), dtype)), bench.tile(values(rng, (7, 40), dtype))
        part = bench.part(tile, slice(0, shape[0]), slice(0, shape[1]))
        source, _, _ = window(bench, tensor, corner, shape, is_late=number in (0, 1, 2))
        bench.op("copy", source, out=part)
        part.array[...] = source.array
        bench.expect(f"load at {corner}", tile)
        fresh = bench.tile(values(rng, shape, dtype))
        target, padded, index = window(bench, tensor, corner, shape)
        bench.op("copy", fresh, out=target)
        padded[index] = fresh.array
        bench.expect(f"store at {corner}", tensor, padded[100:-100, 100:-100])
    bench.check()


def test_a_full_tile_has_no_test_and_a_ragged_one_warns_once():
    def copier(length):
        @T.prim_func
        def main(X: T.Tensor((length,), "float32"), Y: T.Tensor((length,), "float32")):
            with T.Kernel(T.ceildiv(length, 64), is_npu=True) as (cid, _):
                x = T.alloc_ub((64,), "float32")
                T.copy(X[cid * 64], x)
                T.copy(x, Y[cid * 64])

        return main

    text = tla.lower(copier(256), planned=False)
    assert "scf.if" not in text and "?x" not in text
    with pytest.warns(KernelWarning, match="reaches past the edge of X") as caught:
        tla.lower(copier(250))
    assert len(caught) == 1


def product(bench, a, b, c, init=True, a_transpose=False, b_transpose=False):
    left, right = exact(a.array).astype(float), exact(b.array).astype(float)
    left, right = left.T if a_transpose else left, right.T if b_transpose else right
    sizes = (*left.shape, right.shape[1])
    bench.op("gemm", a, b, out=c, params=(init, *sizes), a_transpose=a_transpose, b_transpose=b_transpose)
    c.array[...] = left @ right + (0 if init else c.array)


def small(rng, shape, dtype):
    return values(rng, shape, "int32", -3, 3).astype(values(rng, 1, dtype).dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8"])
def test_gemm_of_ragged_matrices_in_every_orientation(dtype):
    rng, bench = np.random.default_rng(1), Bench()
    for (m, k, n), a_t, b_t in [
        ((5, 7, 9), 0, 0),
        ((40, 33, 20), 1, 0),
        ((1, 48, 17), 0, 1),
        ((17, 1, 1), 1, 1),
    ]:
        a = bench.tile(small(rng, (k, m) if a_t else (m, k), dtype), Space.L1)
        b = bench.tile(small(rng, (n, k) if b_t else (k, n), dtype), Space.L1)
        c = bench.tile(np.zeros((m, n), "int32" if dtype == "int8" else "float32"), Space.L0C)
        product(bench, a, b, c, True, bool(a_t), bool(b_t))
        product(bench, a, b, c, False, bool(a_t), bool(b_t))
        bench.expect(f"{m}x{k}x{n}", c)
    bench.check()


def test_slices_and_slots_of_l1_and_l0c():
    rng, bench, every = np.random.default_rng(2), Bench(), slice(None)
    a = bench.tile(small(rng, (2, 64, 96), "float16"), Space.L1)
    b = bench.tile(small(rng, (96, 64), "float16"), Space.L1)
    c, bands = (bench.tile(np.zeros((64, 64), "float32"), Space.L0C) for _ in range(2))
    for step in range(3):
        ks = slice(32 * step, 32 * step + 32)
        product(bench, bench.part(a, 1, every, ks), bench.part(b, ks, every), c, init=step == 0)
    bench.expect("steps along K", c)
    for rows in (slice(32, 64), slice(0, 32)):
        for columns in (slice(0, 48), slice(48, 64)):
            parts = (
                bench.part(a, 0, rows, every),
                bench.part(b, every, columns),
                bench.part(bands, rows, columns),
            )
            product(bench, *parts)
    bench.expect("quarters", bands)
    bench.expect("a corner", bench.part(c, slice(16, 50), slice(32, 60)))
    # Single rows, and a band that hangs over its tensor's edges, go into the middle of a matrix.
    table = bench.tensor(small(rng, (20, 50), "float16"))
    for row, height, corner in [(3, 1, 7), (4, 1, 25), (32, 32, 0)]:
        source, _, _ = window(bench, table, (corner, 0), (height, 64), is_late=True)
        target = bench.part(b, slice(row, row + height), every)
        bench.op("copy", source, out=target)
        target.array[...] = source.array
    product(bench, bench.part(a, 0, every, every), b, c)
    bench.expect("after row loads", c)
    bench.check()


def test_a_slice_of_l1_that_splits_a_fractal_is_refused():
    rng, bench = np.random.default_rng(3), Bench()
    a = bench.tile(small(rng, (16, 32), "float16"), Space.L1)
    half = bench.part(a, slice(None), slice(8, 24))
    product(bench, half, half, bench.tile(np.zeros((16, 16), "float32"), Space.L0C))
    with pytest.raises(tla.CompileError, match="columns of 16"):
        bench.check()


def test_split_k_adds_from_l0c_with_sizes_known_at_run_time():
    M = T.symbolic("M")

    @T.prim_func
    def main(
        A: T.Tensor((M, 70), "float16"), B: T.Tensor((70, 24), "float16"), C: T.Tensor((M, 24), "float32")
    ):
        with T.Kernel(T.ceildiv(M, 32), is_npu=True) as (cid, _):
            a, b = T.alloc_L1((32, 48), "float16"), T.alloc_L1((48, 32), "float16")
            c = T.alloc_L0C((32, 32), "float32")
            for k in T.serial(2):
                T.copy(A[cid * 32, k * 48], a)
                T.copy(B[k * 48, 0], b)
                T.gemm(a, b, c, initC=True)
                if k == 0:
                    T.copy(c, C[cid * 32, 0])
                else:
                    T.atomic_add(C[cid * 32, 0], c)

    rng = np.random.default_rng(4)
    a, b = small(rng, (45, 70), "float16"), small(rng, (70, 24), "float16")
    check_kernel(main, [a, b], exact(a) @ exact(b))
