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


def across_cores(scope="workspace", consumed=lambda n, cid: 5, produced=lambda n, cid: 5):
    @T.prim_func
    def kernel(A: T.Tensor((2, 5, 32, 32), "float16"), n: T.int32, C: T.Tensor((2, 5, 32, 32), "float32")):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            products = T.channel((32, 32), "float32", scope)
            with T.Scope("Cube"):
                a = T.alloc_L1((32, 32), "float16")
                c = T.alloc_L0C((32, 32), "float32")
                for i in T.serial(produced(n, cid)):
                    T.copy(A[cid, i % 5, :, :], a)
                    T.gemm(a, a, c, initC=True)
                    T.copy(c, products.produce())
            with T.Scope("Vector"):
                half = T.alloc_ub((16, 32), "float32")
                for i in T.serial(consumed(n, cid)):
                    T.copy(products.consume()[vid * 16, 0], half)
                    T.vabs(half, half)
                    T.copy(half, C[cid, i % 5, vid * 16, 0])

    return kernel


def test_a_channel_passes_tiles_from_the_cube_to_the_vector_cores():
    a = integers(2, 5, 32, 32, dtype=np.float16)
    check_kernel(across_cores(), [a, 0], np.abs(a @ a))
    with pytest.raises(tla.CompileError, match='scope="workspace"'):
        tla.lower(across_cores("ub"))


# For a count of consumed tiles beside five produced ones: the fault, and what stands in its line.
MISCOUNTS = {
    6: ("products is consumed before it is produced", "products.consume()"),
    2: ("products is filled past its depth of 2", "products.produce()"),
    4: ("products is left with tiles that nothing consumes", "T.channel("),
}


@pytest.mark.parametrize("count", MISCOUNTS)
@pytest.mark.parametrize("in_one_block", [False, True])
def test_a_miscount_between_cores_is_an_error_at_its_line(count, in_one_block):
    message, line = MISCOUNTS[count]
    func = across_cores(consumed=lambda n, cid: T.if_then_else(cid >= int(in_one_block), count, 5))
    with pytest.raises(tla.CompileError, match=message) as error:
        tla.lower(func)
    assert line in line_of(error)


def test_a_miscount_that_every_size_has_is_an_error():
    func = across_cores(consumed=lambda n, cid: T.max(n, 0) + 1, produced=lambda n, cid: T.max(n, 0))
    with pytest.raises(tla.CompileError, match=MISCOUNTS[6][0]):
        tla.lower(func)


def test_a_miscount_between_cores_that_an_argument_decides_is_named_when_the_kernel_runs():
    kernel = tla.compile(across_cores(consumed=lambda n, cid: n), out_idx=[-1])
    a = integers(2, 5, 32, 32, dtype=np.float16)
    np.testing.assert_array_equal(kernel(a, 5), np.abs(a @ a))
    for count, (message, line) in MISCOUNTS.items():
        with pytest.raises(ascend_sim.KernelFault, match=message) as fault:
            kernel(a, count)
        assert line in fault.value.findings[0].sites[0].source_text()


def test_equal_counts_between_cores_cost_no_check():
    assert Plan(across_cores(consumed=lambda n, cid: n, produced=lambda n, cid: n)).named("assert") == []


def round_trip(ahead, steps=4):
    """The cube sends `ahead` tiles before it takes the first reply."""

    @T.prim_func
    def kernel(A: T.Tensor((16, 16), "float32"), C: T.Tensor((steps, 16, 16), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            there = T.channel((16, 16), "float32", "workspace", depth=1)
            back = T.channel((16, 16), "float32", "workspace", depth=1)
            with T.Scope("Cube"):
                a, b = T.alloc_L1((16, 16), "float32"), T.alloc_L1((16, 16), "float32")
                c = T.alloc_L0C((16, 16), "float32")
                T.copy(A, a)
                for i in T.serial(-ahead, C.shape[0]):
                    if i >= 0:
                        T.copy(back.consume(), b)
                        T.gemm(a, b, c, initC=True)
                        T.copy(c, C[i, :, :])
                    if i + ahead < C.shape[0]:
                        T.gemm(a, a, c, initC=True)
                        T.copy(c, there.produce())
            with T.Scope("Vector"):
                half = T.alloc_ub((8, 16), "float32")
                for _ in T.serial(C.shape[0]):
                    T.copy(there.consume()[vid * 8, 0], half)
                    T.copy(half, back.produce()[vid * 8, 0])

    return kernel


def test_cores_that_would_wait_for_each_other_are_an_error_that_names_both_channels():
    a = integers(16, 16)
    np.testing.assert_array_equal(run(round_trip(ahead=3), a), [a @ a @ a] * 4)
    for ahead, message, line in [
        (0, "back is consumed before it is produced.*waits for the channel there", "back.consume()"),
        (4, "there is filled past its depth of 1.*waits for the channel back", "there.produce()"),
    ]:
        with pytest.raises(tla.CompileError, match=f"(?s){message}") as error:
            tla.lower(round_trip(ahead))
        assert line in line_of(error)


def test_a_circle_that_a_run_time_size_decides_is_a_deadlock_that_names_the_channel():
    kernel = tla.compile(round_trip(4, T.symbolic("steps")))
    with pytest.raises(ascend_sim.KernelFault, match="deadlock: the channel there is filled past its depth"):
        kernel(integers(16, 16), np.zeros((8, 16, 16), np.float32))


def test_the_manuals_snippet_runs_and_its_assertion_holds():
    page = (Path(__file__).parents[2] / "docs" / "explicit-control.md").read_text()
    (snippet,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert "assert " in snippet
    execute(snippet)
