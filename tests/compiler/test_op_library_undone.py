"""With each of the compiler's rules for Huawei's op library undone, the simulator alone sees the fault."""

from functools import partial
from importlib import import_module

import numpy as np
import pytest
import test_op_library as kernels
import test_op_library_gemms as gemms
from test_op_library import A2, A950, run

import tilelang_ascend.language as T
from ascend_sim import KernelFault
from tilelang_ascend.rewrite.rewriter import Rewriter

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.errors.KernelWarning")


def unchanged(first, *_):
    return first


def on_a_slice(apply, changed):
    @T.prim_func
    def main(X: T.Tensor((4, 64), "int8"), Y: T.Tensor((4, 64), "int8")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((4, 64), "int8")
            T.copy(X, x)
            apply(x[:, 0:21])
            T.copy(x, Y)

    x = np.full((4, 64), 5, np.int8)
    return main, [x], np.where(np.arange(64) < 21, changed, x)


def filled_slice():
    return on_a_slice(lambda part: T.fill(part, 3), 3)


def inverted_slice():
    return on_a_slice(lambda part: T.vnot(part, part), ~5)


def nothing(*_):
    return set()


GEMMS, BYTES, WRONG = "legalize_operands.gemm_sizes", "legalize_operands.one_byte", "wrong values"
DETOURS = "legalize_operands.detours"
narrow_floats = partial(gemms.corner_gemm, *[(16, 400, 40)] * 2, dtype="float32")
short_m = partial(gemms.corner_gemm, *gemms.SHORT_M)
short_n = partial(gemms.corner_gemm, *gemms.SHORT_N, flip_b=True)
short_a = partial(gemms.corner_gemm, (16, 512, 16), (16, 512, 16), rows=128)
shifted, chosen_rows = kernels.shifted_rows, kernels.rows_chosen_by_vector_cores
around_sum, around_gemm = (
    partial(kernels.flagged, *x) for x in ((kernels.V_TO_S, 7), (kernels.M_TO_MTE1, 0))
)
reloading = partial(kernels.doubled_in_registers, 64)

# The rule's module and name, what stands in for it, a chip, a kernel, and the simulator's verdict.
RULES = [
    (GEMMS, "with_pitch_of_accumulator", unchanged, A950, short_m, "uninitialized"),
    (GEMMS, "overruns_l0b", nothing, A2, short_n, "out-of-bounds"),
    (GEMMS, "float32_step", nothing, A950, narrow_floats, "out-of-bounds"),
    (GEMMS, "span_accumulator_rows", unchanged, A2, short_a, "out-of-bounds"),
    (BYTES, "keep_inside_slices", unchanged, A2, filled_slice, WRONG),
    (BYTES, "keep_inside_slices", unchanged, A2, inverted_slice, WRONG),
    (DETOURS, "take_detours", unchanged, A2, kernels.stacked_columns, "layout"),
    (DETOURS, "take_detours", unchanged, A2, kernels.rows_of_one_block, "layout"),
    (DETOURS, "take_detours", unchanged, A2, kernels.repeated_matrix, "uninitialized"),
    (DETOURS, "take_detours", unchanged, A2, kernels.second_row_of_a_mask, "layout"),
    ("scalar_cache", "_copied", unchanged, A2, kernels.one_element_each, "cache"),
    ("scalar_cache", "written_tensors", nothing, A2, chosen_rows, "cache"),
    ("legalize_operands.copies", "_store_from_mid_block", Rewriter.keep, A2, shifted, "cache"),
    ("library_flags", "_library_flags", nothing, A2, around_sum, "flag-misuse"),
    ("library_flags", "_library_flags", nothing, A2, around_gemm, "flag-misuse"),
    ("form_vector_functions", "with_barriers", lambda _: None, A950, reloading, "race"),
]


def verdict(main, inputs, expected, chip):
    try:
        return "right" if (run(main, *inputs, chip=chip) == expected).all() else WRONG
    except KernelFault as fault:
        return fault.findings[0].kind


@pytest.mark.parametrize("rule", RULES, ids=[rule[1] for rule in RULES])
def test_the_simulator_sees_a_rule_undone(rule, monkeypatch):
    module, name, stand_in, chip, kernel, wanted = rule
    monkeypatch.setattr(import_module(f"tilelang_ascend.passes.{module}"), name, stand_in)
    assert verdict(*kernel(), chip) == wanted


@pytest.mark.parametrize("kernel", [filled_slice, inverted_slice])
def test_slices_of_bytes_are_right_with_their_rule(kernel):
    assert verdict(*kernel(), A2) == "right"


def test_the_simulator_sees_a_conversion_with_no_scale(monkeypatch):
    routes, dtypes = (
        import_module(f"tilelang_ascend.passes.{x}") for x in ("place_buffers.routes", "legalize_dtypes")
    )
    monkeypatch.setattr(routes, "fixpipe_converts", lambda *_: True)
    monkeypatch.setitem(dtypes._FROM_L0C, "int32", ("int32", "int8"))
    monkeypatch.setitem(
        import_module("tilelang_ascend.codegen_hivm.tile_ops")._FIXPIPE_CONVERSIONS, "int8", "S322I8"
    )
    assert verdict(*kernels.narrowed_product(), A2) == "uninitialized"
