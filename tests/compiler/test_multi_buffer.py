"""Which buffers a loop cycles, and that cycling them never changes a value."""

import numpy as np
import pytest
from plans import NO_AUTO_BUFFERS, Plan, integers, predicted_us, run

import tilelang_ascend.language as T
from examples import gemm
from tilelang_ascend.errors import KernelWarning

STEPS, ROWS, COLUMNS = 6, 4, 64
SHAPE = (STEPS, ROWS, COLUMNS)


def doubling(stages, width=256):
    @T.prim_func
    def kernel(X: T.Tensor((8, width), "float32"), Y: T.Tensor((8, width), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((width,), "float32")
            y = T.alloc_ub((width,), "float32")
            for i in T.Pipelined(8, num_stages=stages):
                T.copy(X[i, :], x)
                T.vadd(x, x, y)
                T.copy(y, Y[i, :])

    return kernel


@pytest.mark.parametrize(
    ("stages", "configs", "slots"),
    [(0, None, 2), (1, None, 1), (3, None, 3), (0, NO_AUTO_BUFFERS, 1), (4, NO_AUTO_BUFFERS, 4)],
)
def test_a_loop_gets_the_stages_it_asks_for(stages, configs, slots):
    plan = Plan(doubling(stages), configs)
    assert (plan.slots("x"), plan.slots("y")) == (slots, slots)
    x = integers(8, 256)
    np.testing.assert_array_equal(run(doubling(stages), x, configs=configs), 2 * x)


def test_stages_that_do_not_fit_are_reduced_with_a_warning():
    x = integers(8, 16384)
    with pytest.warns(KernelWarning, match=r"4 stages do not fit in UB .* 3 for x") as caught:
        np.testing.assert_array_equal(run(doubling(4, 16384), x), 2 * x)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_automatic_stages_give_way_in_silence():
    assert Plan(doubling(0, 48000)).slots("x") == 1


@pytest.mark.parametrize(
    "make", [lambda n: doubling(n, 8192), lambda n: gemm.matmul(128, 256, 4096, stages=n)]
)
def test_two_stages_overlap_copies_with_compute(make):
    assert predicted_us(make(2)) < 0.85 * predicted_us(make(1))


def test_a_value_carried_to_the_next_iteration_keeps_one_slot():
    @T.prim_func
    def kernel(X: T.Tensor(SHAPE, "float32"), Y: T.Tensor(SHAPE, "float32")):
        with T.Kernel(1, is_npu=True):
            previous = T.alloc_ub((ROWS, COLUMNS), "float32")
            y = T.alloc_ub((ROWS, COLUMNS), "float32")
            T.clear(previous)
            for i in T.Pipelined(STEPS, num_stages=2):
                T.vadd(previous, 1, y)
                T.copy(X[i, :, :], previous)
                T.copy(y, Y[i, :, :])

    plan, x = Plan(kernel), integers(*SHAPE)
    assert (plan.slots("previous"), plan.slots("y")) == (1, 2)
    np.testing.assert_array_equal(run(kernel, x), np.concatenate([0 * x[:1], x[:-1]]) + 1)


@pytest.mark.parametrize(("filled", "slots"), [(ROWS, 2), (ROWS - 1, 1)])
def test_a_tile_filled_row_by_row_cycles_only_if_every_row_is_new(filled, slots):
    @T.prim_func
    def kernel(X: T.Tensor(SHAPE, "float32"), Y: T.Tensor(SHAPE, "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((ROWS, COLUMNS), "float32")
            T.fill(x, 7)
            for i in T.Pipelined(STEPS, num_stages=2):
                for row in T.serial(filled):
                    T.copy(X[i, row : row + 1, :], x[row : row + 1, :])
                T.copy(x, Y[i, :, :])

    x = integers(*SHAPE)
    expected = np.where(np.arange(ROWS)[:, None] < filled, x, 7)
    assert Plan(kernel).slots("x") == slots
    np.testing.assert_array_equal(run(kernel, x), expected)


@pytest.mark.parametrize("stores_stale_lanes", [False, True])
def test_a_tail_cycles_unless_its_stale_lanes_are_used(stores_stale_lanes):
    @T.prim_func
    def kernel(X: T.Tensor((200,), "float32"), Y: T.Tensor((256 if stores_stale_lanes else 200,), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((64,), "float32")
            y = T.alloc_ub((64,), "float32")
            for i in T.serial(4):
                n = T.min(64, 200 - i * 64)
                kept = 64 if stores_stale_lanes else n
                T.copy(X[i * 64 : i * 64 + n], x[0:n])
                T.vadd(x, 1, y)
                T.copy(y[0:kept], Y[i * 64 : i * 64 + kept])

    x = integers(200)
    assert Plan(kernel).slots("x") == (1 if stores_stale_lanes else 2)
    expected = np.concatenate([x, x[136:192]]) if stores_stale_lanes else x
    np.testing.assert_array_equal(run(kernel, x), expected + 1)


def test_a_write_under_a_branch_does_not_end_the_old_value():
    @T.prim_func
    def kernel(X: T.Tensor((STEPS, 3, 60), "float32"), Y: T.Tensor(SHAPE, "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((ROWS, COLUMNS), "float32")
            for i in T.Pipelined(STEPS, num_stages=2):
                if i % 3 == 0:
                    T.copy(X[i, 0:ROWS, 0:COLUMNS], x)  # always clipped, so the arm holds a zero fill
                T.copy(x, Y[i, :, :])

    x = integers(STEPS, 3, 60)
    with pytest.warns(KernelWarning, match="clipped"):
        np.testing.assert_array_equal(run(kernel, x), np.pad(x[[0, 0, 0, 3, 3, 3]], [(0, 0), (0, 1), (0, 4)]))


def test_a_buffer_that_two_loops_reuse_cycles_in_both():
    @T.prim_func
    def kernel(X: T.Tensor(SHAPE, "float32"), Y: T.Tensor(SHAPE, "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((ROWS, COLUMNS), "float32")
            total = T.alloc_ub((ROWS, COLUMNS), "float32")
            T.clear(total)
            for i in T.serial(STEPS):
                T.copy(X[i, :, :], x)
                T.vadd(total, x, total)
            for i in T.serial(STEPS):
                T.copy(X[i, :, :], x)
                T.vsub(x, total, x)
                T.copy(x, Y[i, :, :])

    x = integers(*SHAPE)
    assert list(map(len, Plan(kernel).addresses("x"))) == [2, 2]
    np.testing.assert_array_equal(run(kernel, x), x - x.sum(axis=0))


@pytest.mark.filterwarnings("ignore:this copy reaches past")
def test_clipped_operands_and_small_accumulators_cycle():
    plan = Plan(gemm.matmul(1000, 1000, 300, 64, 64, 64))
    assert [plan.slots(name) for name in "abc"] == [2, 2, 2]
