"""`T.tile.*` and the reductions of the ascendc_pto dialect."""

import re

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts, run_lowered_by_vendor
from kernel_text import kernel_from
from tile_cases import CASES, TileCase, real

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.ascendc_pto as T

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")
MASKS = [name for name in CASES if name.startswith("masks")]


@pytest.mark.parametrize(
    ("name", "chip"), [*((name, "Ascend910B1") for name in CASES), *((name, "Ascend950PR") for name in MASKS)]
)
def test_case_agrees_with_numpy(name, chip):
    arguments = CASES[name].arguments()
    tla.compile(CASES[name].kernel(), chip=chip)(*arguments)
    CASES[name].check(arguments)


@pytest.mark.parametrize("planned", [True, False])
@pytest.mark.parametrize("name", ["masks_row_by_row", "masks_in_one_run"])
def test_vendor_keeps_the_bits_of_a_mask(name, planned):
    arguments = CASES[name].arguments()
    run_lowered_by_vendor(CASES[name].kernel(), *arguments, planned=planned, out_idx=())
    CASES[name].check(arguments)


def test_vendor_has_room_for_the_scratch_of_many_records():
    arrays = {"a": real(40, 64), "indices": np.zeros((40, 64), np.uint32), "c": real(40, 128)}
    assert_vendor_accepts(TileCase("T.tile.sort32(c, a, indices)", arrays, None).kernel())


def test_every_name_has_a_case():
    used = set(re.findall(r"T\.tile\.(\w+)", " ".join(case.body for case in CASES.values())))
    names = {name for name, value in vars(T.tile).items() if callable(value) and not name.startswith("_")}
    assert names - used == {"atomic_add", "datacachecleanandinvalid_experiment"}  # which are below


def test_atomic_add_and_a_flush():
    body = """
        a = T.alloc_ub((3, 5), "float32")
        T.copy(A, a)
        T.tile.atomic_add(Sum[1, 2], a)
        Marks[cid * 2 + vid, 0] = 1
        T.tile.datacachecleanandinvalid_experiment(Marks, "SINGLE_CACHE_LINE", "CACHELINE_OUT")"""
    arrays = {
        "A": real(3, 5).round(),
        "Sum": np.zeros((4, 7), np.float32),
        "Marks": np.zeros((4, 32), np.int32),
    }
    configs = {"tl.ascend_auto_sync": True, "tl.ascend_auto_cv_combine": True}
    tla.compile(kernel_from(body, arrays, blocks=2, T=T), pass_configs=configs)(*arrays.values())
    np.testing.assert_array_equal(arrays["Sum"], np.pad(4 * arrays["A"], ((1, 0), (2, 0))))
    assert arrays["Marks"].sum() == 4


def kernel(body):
    arrays = {
        "a": real(4, 16),
        "b": real(4, 1),
        "h": real(4, 16, dtype=np.float16),
        "m": np.zeros(4, np.uint8),
    }
    return TileCase(body, arrays, None)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("T.tile.add(a, b, a)", "as many elements.*does not broadcast"),
        ("T.tile.add(a, a, b)", "takes 64 elements, and b has only 4"),
        ("T.tile.add(a, a, h)", "one dtype"),
        ("T.tile.bitwise_lshift(a, a, 1)", "not defined on float32"),
        ("T.tile.cast(h, a, 'CAST_NONE', 65)", "takes 65 elements"),
        ("T.tile.cast(h, a, 'RINT', 64)", "not a valid rounding mode"),
        ("T.tile.compare(m, a, a, 'LT')", "takes 8 elements, and m has only 4"),
        ("T.tile.broadcast(a, a[0:2, :])", "cannot be repeated"),
        ("T.tile.sort(b, a, 64)", "do not fit"),
        ("T.tile.wholereducesum(b, a, 64, 2, 1, 1, 8)", "takes 128 elements"),
        ("T.reduce_sum(a, b, 0)", "reduces to 16 values"),
        ("T.reduce_sum(a, b, 2)", "dim must be"),
        ("T.reduce_sum(a, b, real_shape=[5, 16])", "do not fit"),
        ("T.tile.ad(a, a, a)", "did you mean T.tile.add"),
    ],
)
def test_mistake_is_refused_at_its_line(body, message):
    with pytest.raises(tla.CompileError, match=f"(?s){message}") as caught:
        tla.compile(kernel(body).kernel())
    assert body in str(caught.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("T.tile.fill(a[:, 0:8], 0)", "not one run"),
        ("T.tile.add(a, a, a[1, 2])", "first index alone"),
        ("T.tile.compare(m, a[0, :], 0.0, 'LT')", "multiples of 256 bytes"),
    ],
)
def test_trap_on_a_device_gets_a_warning(body, message):
    with pytest.warns(tla.KernelWarning, match=message):
        kernel(body).kernel()


@pytest.mark.parametrize(
    "body",
    [
        "i = T.alloc_ub((8,), 'uint32'); T.tile.fill(i, 256); T.barrier_all(); T.tile.gather(h, h, i, 0)",
        "T.tile.cast(h, a, 'CAST_NONE', n)",
    ],
)
def test_run_time_overrun_is_a_fault(body):
    case = kernel(body)
    case.scalars = {"n": 65}
    with pytest.raises(ascend_sim.KernelFault, match="out-of-bounds"):
        tla.compile(case.kernel())(*case.arguments())
