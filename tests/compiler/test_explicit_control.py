"""Channels, and the author's choice of addresses and slots."""

import re
from pathlib import Path

import numpy as np
import pytest
from kernel_checks import check_kernel
from kernel_text import execute
from plans import MANUAL_SYNC, NO_AUTO_BUFFERS, Plan, integers, line_of, predicted_us, run

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T


def annotated(addresses=(), slots=()):
    @T.prim_func
    def kernel(X: T.Tensor((4, 256), "float32"), Y: T.Tensor((4, 256), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((256,), "float32")
            y = T.alloc_ub((256,), "float32")
            z = T.alloc_ub((256,), "float32")
            tiles = {"x": x, "y": y, "z": z}
            T.annotate_address({tiles[name]: addresses[name] for name in addresses})
            T.annotate_multi_buffer({tiles[name]: slots[name] for name in slots})
            for i in T.serial(4):
                T.copy(X[i, :], x)
                T.vabs(x, y)
                T.vadd(y, 1, z)
                T.copy(z, Y[i, :])

    return kernel


@pytest.mark.parametrize("addresses", [{"y": 0}, {"x": 4096, "y": 32, "z": 4096}])
def test_buffers_lie_at_the_authors_addresses(addresses):
    func, x = annotated(addresses), integers(4, 256)
    plan = Plan(func)
    assert {name: plan.addresses(name) for name in addresses} == {n: [[at]] for n, at in addresses.items()}
    check_kernel(func, [x], np.abs(x) + 1)


@pytest.mark.parametrize(
    ("addresses", "slots", "message"),
    [
        ({"x": 40}, {}, "x is placed at byte 40, but UB addresses are multiples of 32"),
        ({"x": 196608 - 992}, {}, "x takes bytes 195616 to 196640, but UB has 196608"),
        ({"x": 0, "y": 512}, {}, r"y \(bytes 512 to 1536 of UB\) overlaps x"),
        ({"x": -32}, {}, "constant of at least 0"),
        ({"x": 0}, {"x": 2}, "both an address and several slots"),
        ({}, {"x": 0}, "True, False or a positive constant"),
    ],
)
def test_a_bad_annotation_is_refused(addresses, slots, message):
    with pytest.raises(tla.CompileError, match=message) as error:
        tla.lower(annotated(addresses, slots))
    assert error.value.location.file == __file__


@pytest.mark.parametrize(
    ("slots", "configs", "expected"),
    [({"x": False}, None, [1, 2]), ({"x": 3}, None, [3, 2]), ({"z": True}, NO_AUTO_BUFFERS, [1, 2])],
)
def test_slots_are_chosen_for_each_buffer(slots, configs, expected):
    func, x = annotated(slots=slots), integers(4, 256)
    plan = Plan(func, configs)
    assert [plan.slots("x"), plan.slots("z")] == expected
    np.testing.assert_array_equal(run(func, x, configs=configs), np.abs(x) + 1)


def prefetching(depth, ahead, steps=8, width=256):
    @T.prim_func
    def kernel(X: T.Tensor((steps, width), "float32"), Y: T.Tensor((width,), "float32")):
        with T.Kernel(1, is_npu=True):
            rows = T.channel((width,), "float32", "ub", depth=depth)
            total = T.alloc_ub((width,), "float32")
            T.clear(total)
            for i in T.serial(ahead):
                T.copy(X[i, :], rows.produce())
            for i in T.serial(X.shape[0]):
                if i + ahead < X.shape[0]:
                    T.copy(X[i + ahead, :], rows.produce())
                with rows.consume() as row:
                    T.vadd(total, total, total)
                    T.vadd(total, row, total)
            T.copy(total, Y)

    return kernel


@pytest.mark.parametrize(("depth", "ahead"), [(1, 0), (2, 0), (2, 1), (3, 2), (4, 1)])
def test_a_channel_delivers_its_tiles_in_order(depth, ahead):
    func, x = prefetching(depth, ahead), integers(8, 256)
    assert Plan(func).named("assert") == []
    check_kernel(func, [x], 2.0 ** np.arange(7, -1, -1) @ x)


def test_a_channel_works_with_a_run_time_length():
    kernel = tla.compile(prefetching(2, 1, T.symbolic("steps")), out_idx=[-1])
    for steps in (1, 2, 5):
        x = integers(steps, 256)
        np.testing.assert_array_equal(kernel(x), 2.0 ** np.arange(steps - 1, -1, -1) @ x)


@pytest.mark.parametrize("ahead", [0, 1])
def test_a_deeper_channel_overlaps_its_two_ends(ahead):
    assert predicted_us(prefetching(2, ahead, 32, 8192)) < 0.8 * predicted_us(prefetching(1, 0, 32, 8192))


def test_filling_a_channel_past_its_depth_is_an_error_at_that_line():
    with pytest.raises(tla.CompileError, match="rows is filled past its depth of 2") as error:
        tla.lower(prefetching(2, 2))
    assert line_of(error) == "T.copy(X[i + ahead, :], rows.produce())"


def filtering(always):
    @T.prim_func
    def kernel(
        Keep: T.Tensor((4,), "int32"), X: T.Tensor((4, 64), "float32"), Y: T.Tensor((4, 64), "float32")
    ):
        with T.Kernel(1, is_npu=True):
            rows = T.channel((64,), "float32")
            for i in T.serial(4):
                if Keep[i] > 0 if always is None else i < always:
                    T.copy(X[i, :], rows.produce())
                T.copy(rows.consume(), Y[i, :])

    return kernel


@pytest.mark.parametrize("produced", [0, 3])
def test_consuming_an_empty_channel_is_an_error_at_that_line(produced):
    with pytest.raises(tla.CompileError, match="rows is consumed before it is produced") as error:
        tla.lower(filtering(produced))
    assert line_of(error) == "T.copy(rows.consume(), Y[i, :])"


def test_a_count_that_depends_on_data_is_checked_when_the_kernel_runs():
    kernel, x = tla.compile(filtering(None), out_idx=[-1]), integers(4, 64)
    np.testing.assert_array_equal(kernel(np.ones(4, np.int32), x), x)
    with pytest.raises(Exception, match=r"(?s)consumed before it is produced.*rows.consume\(\)"):
        kernel(np.array([1, 0, 1, 1], np.int32), x)


def test_a_slot_cannot_be_refilled_while_it_is_in_use():
    @T.prim_func
    def kernel(X: T.Tensor((2, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, is_npu=True):
            rows = T.channel((64,), "float32", depth=1)
            T.copy(X[0, :], rows.produce())
            first = rows.consume()
            T.copy(X[1, :], rows.produce())
            T.copy(first, Y)

    with pytest.raises(tla.CompileError, match="while this slot was still in use"):
        tla.lower(kernel)


def test_channels_keep_their_flags_with_automatic_sync_off():
    @T.prim_func
    def kernel(A: T.Tensor((4, 32, 32), "float16"), C: T.Tensor((4, 32, 32), "float32")):
        with T.Kernel(1, is_npu=True):
            operands = T.channel((32, 32), "float16", "l1", depth=3)
            products = T.channel((32, 32), "float32", "l0c")
            for i in T.serial(4):
                T.copy(A[i, :, :], operands.produce())
                a = operands.consume()
                T.gemm(a, a, products.produce(), initC=True)
                T.copy(products.consume(), C[i, :, :])

    a = integers(4, 32, 32, dtype=np.float16)
    np.testing.assert_array_equal(run(kernel, a, configs=MANUAL_SYNC), a @ a)
    check_kernel(kernel, [a], a @ a)


def across_cores(scope, consumed=5):
    @T.prim_func
    def kernel(A: T.Tensor((2, 5, 32, 32), "float16"), C: T.Tensor((2, 5, 32, 32), "float32")):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            products = T.channel((32, 32), "float32", scope)
            with T.Scope("Cube"):
                a = T.alloc_L1((32, 32), "float16")
                c = T.alloc_L0C((32, 32), "float32")
                for i in T.serial(5):
                    T.copy(A[cid, i, :, :], a)
                    T.gemm(a, a, c, initC=True)
                    T.copy(c, products.produce())
            with T.Scope("Vector"):
                half = T.alloc_ub((16, 32), "float32")
                for i in T.serial(consumed):
                    T.copy(products.consume()[vid * 16, 0], half)
                    T.vabs(half, half)
                    T.copy(half, C[cid, i % 5, vid * 16, 0])

    return kernel


def test_a_channel_passes_tiles_from_the_cube_to_the_vector_cores():
    a = integers(2, 5, 32, 32, dtype=np.float16)
    check_kernel(across_cores("workspace"), [a], np.abs(a @ a))
    with pytest.raises(ascend_sim.KernelFault, match=r"(?s)deadlock.*products.consume\(\)"):
        run(across_cores("workspace", consumed=6), a)
    with pytest.raises(tla.CompileError, match='scope="workspace"'):
        tla.lower(across_cores("ub"))


def test_the_manuals_snippet_runs_and_its_assertion_holds():
    page = (Path(__file__).parents[2] / "docs" / "explicit-control.md").read_text()
    (snippet,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert "assert " in snippet
    execute(snippet)
