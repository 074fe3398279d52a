"""The old values that atomics return."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from kernel_text import FIRST_LINE, kernel_from

import tilelang_ascend as tla

CHIPS = ["Ascend910B1", "Ascend950PR_9589"]
SLOTS = """
    for i in T.Parallel(3):
        t = cid * 3 + i
        e = Expert[t]
        Slot[t] = T.atomic_add(Count[e], 1) if e >= 0 else -1
    if cid % 2 == 0:
        T.atomic_add(Count[4], 1)"""


@pytest.mark.parametrize(("blocks", "chip"), [(60, CHIPS[0]), (3, CHIPS[1]), (520, CHIPS[0])])
def test_each_token_gets_a_slot_of_its_own(blocks, chip):
    experts = np.random.default_rng(0).integers(-1, 4, 3 * blocks).astype(np.int32)
    count = np.zeros(5, np.int32)
    func = kernel_from(SLOTS, {"Expert": experts, "Count": count, "Slot": experts}, blocks)
    slots = tla.compile(func, out_idx=[-1], chip=chip)(experts, count)
    assert list(count) == [*np.bincount(experts[experts >= 0], minlength=4), (blocks + 1) // 2]
    assert set(slots[experts < 0]) <= {-1}
    assert all(sorted(slots[experts == e]) == list(range(count[e])) for e in range(4))
    if blocks < 100:
        assert_vendor_accepts(func, chip)


@pytest.mark.filterwarnings("ignore:.*under a lock")
@pytest.mark.parametrize("chip", CHIPS)
def test_a_mixed_kernel_takes_a_ticket_and_the_old_maximum_of_a_tile(chip):
    body = """
        a, c = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
        ticket = T.atomic_add(Next[0], 1)
        T.copy(A[ticket, :, :], a)
        T.gemm(a, a, c, initC=True)
        T.copy(T.atomic_max(Peak, c), Before[ticket, :, :])"""
    a = np.random.default_rng(0).integers(-3, 4, (30, 16, 16)).astype(np.float16)
    peak, before = np.full((16, 16), -999, np.float32), np.zeros(a.shape, np.float32)
    func = kernel_from(body, {"A": a, "Next": ((1,), "int32"), "Peak": peak, "Before": before}, 30)
    running = np.maximum.accumulate([peak, *(a.astype(float) @ a)])
    tla.compile(func, chip=chip)(a, np.zeros(1, np.int32), peak, before)
    np.testing.assert_array_equal([*before, peak], running)
    assert_vendor_accepts(func, chip)


def test_both_vector_cores_of_a_scope_get_tickets_of_their_own():
    body = "with T.Scope('Vector'):\n    Out[cid, vid] = T.atomic_add(Next[0], 1)"
    func = kernel_from(body, {"Next": ((1,), "int32"), "Out": ((3, 2), "int32")}, 3)
    assert sorted(tla.compile(func, out_idx=[-1])(np.zeros(1, np.int32)).flat) == list(range(6))


@pytest.mark.filterwarnings("ignore:.*no inputs")
def test_an_atomic_whose_result_is_unused_takes_no_lock():
    func = kernel_from("T.atomic_add(Next[0], 1)", {"Next": ((1,), "int32")}, 3)
    assert tla.compile(func).signature.hidden == ()


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("with T.Scope('Cube'):\n    Out[0] = T.atomic_add(Next[0], 1)", 1, "T.atomic_add cannot.*Vector"),
        (
            "for i in range(2):\n    Out[i] = T.atomic_min(Next[0], 1)\n"
            "    with T.rs('PIPE_MTE3'): T.block_barrier(0)",
            2,
            "T.atomic_min returns the old value under a lock",
        ),
    ],
)
def test_an_old_value_that_cannot_be_had_is_refused(body, line, words):
    with pytest.raises(tla.CompileError, match=f"(?s){words}") as caught:
        tla.compile(kernel_from(body, {"Next": ((1,), "int32"), "Out": ((2,), "int32")}, 3))
    assert caught.value.location.line == FIRST_LINE + line
