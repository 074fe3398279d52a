"""The persistent loop and T.use_swizzle."""

import re

import numpy as np
import pytest

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T


def count_visits(blocks, uneven):
    """Each block adds to its own row: once, or as often as its number says."""

    @T.prim_func
    def kernel(Visits: T.Tensor((blocks, 8), "float32")):
        with T.Kernel(blocks, is_npu=True) as (cid, _):
            one = T.alloc_ub((1, 8), "float32")
            T.fill(one, 1.0)
            for _ in T.serial(cid % 5 + 1 if uneven else 1):
                T.atomic_add(Visits[cid, 0], one)

    return kernel


@pytest.mark.parametrize("uneven", [False, True])
def test_every_block_runs_once_whatever_the_grid(uneven):
    dynamic = tla.compile(count_visits(T.symbolic("blocks"), uneven))
    for blocks in (1, 47, 48, 49, 96, 100, 150):
        for kernel in (dynamic, tla.compile(count_visits(blocks, uneven))):
            visits = np.zeros((blocks, 8), np.float32)
            kernel(visits)
            np.testing.assert_array_equal(visits[:, 0], np.arange(blocks) % 5 + 1 if uneven else 1)


@pytest.mark.parametrize(("chip", "cores"), [("910B1", 48), ("910B4", 40)])
def test_planned_text_launches_one_block_for_each_core(chip, cores):
    def launched(planned):
        text = tla.lower(count_visits(500, False), planned=planned, chip=chip)
        return int(re.search(r"hacc\.block_dim = (\d+)", text)[1])

    assert (launched(True), launched(False)) == (cores, 500)


def swizzled(rows, columns, panel):
    @T.prim_func
    def kernel(Visits: T.Tensor((rows, columns, 8), "float32")):
        with T.Kernel(rows * columns, is_npu=True) as (cid, _):
            T.use_swizzle(panel)
            one = T.alloc_ub((8,), "float32")
            T.fill(one, 1.0)
            T.atomic_add(Visits[cid // columns, cid % columns, 0], one)

    return kernel


@pytest.mark.parametrize(("rows", "columns", "panel"), [(8, 9, 4), (7, 3, 3), (2, 5, 10), (13, 11, 5)])
def test_swizzle_visits_every_tile_once(rows, columns, panel):
    visits = np.zeros((rows, columns, 8), np.float32)
    tla.compile(swizzled(rows, columns, panel))(visits)
    np.testing.assert_array_equal(visits, 1)


def test_swizzle_of_a_flat_grid_says_that_it_does_nothing():
    with pytest.warns(tla.KernelWarning, match="use_swizzle has no effect"):
        tla.lower(swizzled(9, 1, 4))


def test_race_between_blocks_that_would_share_a_core_is_still_found():
    @T.prim_func
    def kernel(X: T.Tensor((192, 8), "float32"), Y: T.Tensor((96, 8), "float32")):
        with T.Kernel(192, is_npu=True) as (cid, _):
            row = T.alloc_ub((8,), "float32")
            T.copy(X[cid, :], row)
            T.copy(row, Y[cid % 96, :])

    with pytest.raises(ascend_sim.KernelFault) as caught:
        tla.compile(kernel, out_idx=[-1])(np.arange(192 * 8, dtype=np.float32).reshape(192, 8))
    assert caught.value.findings[0].kind == "race"


def test_adding_into_a_fresh_output_warns():
    with pytest.warns(tla.KernelWarning, match="Visits with undefined contents"):
        tla.compile(count_visits(4, False), out_idx=[0])
