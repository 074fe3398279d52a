"""Addresses in the arenas, and what the author is told when they run out."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from plans import MANUAL_SYNC, Plan, integers, line_of, run

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T
from examples import gemm
from tilelang_ascend.errors import CapacityError

UB = 192 * 1024


def chain(width, links=6):
    @T.prim_func
    def kernel(X: T.Tensor((width,), "float32"), Y: T.Tensor((width,), "float32")):
        with T.Kernel(1, is_npu=True):
            tiles = [T.alloc_ub((width,), "float32") for _ in range(links + 1)]
            T.copy(X, tiles[0])
            for link in T.unroll(links):
                T.vadd(tiles[link], link, tiles[link + 1])
            T.copy(tiles[links], Y)

    return kernel


def test_a_chain_runs_in_place_in_exactly_all_of_ub():
    func, x = chain(UB // 4), integers(UB // 4)
    assert Plan(func).arena() == UB
    np.testing.assert_array_equal(run(func, x), x + 15)


def test_one_block_more_than_ub_is_an_error():
    with pytest.raises(CapacityError, match=f"UB overflow: {UB + 32} bytes are live at once"):
        tla.lower(chain(UB // 4 + 8))


def test_lifetimes_follow_uses_and_not_allocations():
    @T.prim_func
    def kernel(X: T.Tensor((3, 30000), "float32"), Y: T.Tensor((3, 30000), "float32")):
        with T.Kernel(1, is_npu=True):
            tiles = [T.alloc_ub((30000,), "float32") for _ in range(3)]
            for i in T.unroll(3):
                T.copy(X[i, :], tiles[i])
                T.copy(tiles[i], Y[2 - i, :])

    x = integers(3, 30000)
    np.testing.assert_array_equal(run(kernel, x), x[::-1])


def test_copied_buffers_share_nothing_while_there_is_room():
    first, *_, last = (storage.offset.const for storage in Plan(chain(12288)).storages)
    assert abs(first - last) >= 12288 * 4


def test_an_overflow_lists_the_live_buffers_and_a_way_out():
    @T.prim_func
    def kernel(X: T.Tensor((64, 512), "float32"), Y: T.Tensor((64, 512), "float32")):
        with T.Kernel(1, is_npu=True):
            finished = T.alloc_ub((1, 512), "float32")
            scores = T.alloc_ub((64, 512), "float32")
            bias = T.alloc_ub((32, 512), "float32")
            sums = T.alloc_ub((64, 1), "float32")
            T.copy(X[0:1, :], finished)
            T.copy(finished, Y[0:1, :])
            T.copy(X, scores)
            T.copy(X[0:32, :], bias)
            T.reduce_sum(scores, sums, dim=1)
            T.vadd(scores[0:32, :], bias, scores[0:32, :])
            T.vsub(scores, sums, scores)
            T.copy(scores, Y)

    with pytest.raises(CapacityError) as error:
        tla.lower(kernel)
    rows = {line.split()[0]: line.split()[1:] for line in error.value.message.splitlines()[2:]}
    assert line_of(error).startswith("scores = ")
    assert rows["scores"] == [
        "64x512",
        "float32",
        "131072",
        f"test_plan_memory.py:{error.value.location.line}",
    ]
    assert {"bias", "sums", "scratch"} <= rows.keys() and "finished" not in rows
    assert "32x512 for scores" in error.value.hint


def test_an_overflow_shows_the_compilers_temporaries():
    @T.prim_func
    def kernel(X: T.Tensor((UB // 4,), "float32"), Y: T.Tensor((UB // 4,), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((UB // 4,), "float32")
            T.copy(X, x)
            T.vtanh(x, x)
            T.copy(x, Y)

    with pytest.raises(CapacityError, match=r"tanh.* temporary"):
        tla.lower(kernel)


@pytest.mark.parametrize(("tile", "space"), [((128, 128, 2048), "L1"), ((256, 256, 64), "L0C")])
def test_the_cubes_memories_are_checked_too(tile, space):
    with pytest.raises(CapacityError, match=f"{space} overflow"):
        tla.lower(gemm.matmul(2048, 2048, 2048, *tile))


def test_scratch_fits_after_a_full_arena():
    @T.prim_func
    def kernel(X: T.Tensor((8, 32, 512), "float32"), Y: T.Tensor((8, 32, 1), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((32, 512), "float32")
            y = T.alloc_ub((32, 1), "float32")
            for i in T.serial(8):
                T.copy(X[i, :, :], x)
                T.reduce_sum(x, y, dim=1)
                T.copy(y, Y[i, :, :])

    x = integers(8, 32, 512)
    np.testing.assert_array_equal(run(kernel, x), x.sum(axis=2, keepdims=True))
    assert_vendor_accepts(kernel)


def test_without_automatic_sync_the_authors_buffers_share_nothing():
    offsets = [storage.offset for storage in Plan(chain(1024), MANUAL_SYNC).storages]
    assert sorted(offset.const // 4096 for offset in offsets) == list(range(7))
    with pytest.raises(CapacityError, match="with automatic sync off"):
        tla.lower(chain(8192), pass_configs=MANUAL_SYNC)


def test_reuse_does_not_hide_a_read_of_unwritten_memory():
    @T.prim_func
    def kernel(X: T.Tensor((8192,), "float32"), Y: T.Tensor((8192,), "float32")):
        with T.Kernel(1, is_npu=True):
            tiles = [T.alloc_ub((8192,), "float32") for _ in range(8)]
            never_cleared = T.alloc_ub((8192,), "float32")
            T.copy(X, tiles[0])
            for i in T.unroll(6):
                T.vadd(tiles[i], 1, tiles[i + 1])
            T.vadd(never_cleared, tiles[6], never_cleared)
            T.vabs(never_cleared, tiles[7])
            T.copy(tiles[7], Y)

    with pytest.raises(ascend_sim.KernelFault, match="uninitialized"):
        run(kernel, integers(8192))
