"""What the vendor's compiler produces gives NumPy's values here, and its flags pass our checks."""

import dataclasses
import re

import numpy as np
import pytest
from sim.foreign_kernels import HFUSION, KERNELS, array

import ascend_sim
from ascend_sim import vendor

TOLERANCES = {"float16": 2e-3, "bfloat16": 8e-3, "float32": 1e-5, "int32": 0}
OTHER_SYNC = {
    "multi-buffered": {"multi_buffer": True},
    "older sync pass": {"options": ["--enable-hivm-graph-sync-solver=false"]},
    "unit flags": {"options": ["--enable-hivm-unit-flag-sync=true"], "multi_buffer": True},
}


def run(kernel, text):
    rng = np.random.default_rng(0)
    inputs = [array(spec, rng) for spec in kernel.inputs]
    outputs = [array(spec) for spec in kernel.outputs]
    result = ascend_sim.run(text, *inputs, *outputs, *kernel.scalars, block_dim=kernel.blocks)
    return inputs, outputs, result


def check(kernel, **options):
    inputs, outputs, result = run(kernel, kernel.lower(**options))
    assert not result.warnings
    expected = kernel.reference(*(x.astype(np.float64) for x in inputs))
    for actual, wanted in zip(outputs, expected if len(outputs) > 1 else [expected], strict=True):
        tolerance = max(TOLERANCES[x.dtype.name] for x in (*inputs, actual))
        np.testing.assert_allclose(
            actual.astype(np.float64), wanted, rtol=tolerance, atol=tolerance * abs(wanted).mean()
        )


@pytest.mark.parametrize("name", KERNELS)
def test_lowered_kernels_give_right_values_and_no_finding(name):
    check(KERNELS[name])


@pytest.mark.parametrize("sync", OTHER_SYNC)
@pytest.mark.parametrize(
    "name", ["hfusion: rms norm", "torch: swiglu", "triton: matmul in a loop", "triton: two dots"]
)
def test_the_vendors_other_ways_to_synchronise_are_clean_too(name, sync):
    check(KERNELS[name], **OTHER_SYNC[sync])


@pytest.mark.parametrize("name", ["hfusion: softmax", "triton: matmul in a loop", "triton: two dots"])
def test_the_vendors_waits_are_all_missed_when_deleted(name):
    kernel = KERNELS[name]
    text = kernel.lower()
    waits = list(re.finditer(r"hivm.hir.wait_flag.*", text))
    assert waits
    for wait in waits:
        with pytest.raises(ascend_sim.KernelFault):
            run(kernel, text[: wait.start()] + text[wait.end() :])


A950 = "Ascend950PR_9589"
# The vendor's 950 compiler has no schedule for the sine, and gets the other two wrong: it loads a column
# as if it were a row, and pads the rows of a result that it has placed on top of an unpadded input.
NOT_FOR_THE_950 = ("sine by series", "transpose", "dynamic shape")


def test_the_vendor_has_no_950_schedule_for_the_sine():
    with pytest.raises(vendor.VendorError, match="Failed to create and apply schedule"):
        check(HFUSION["sine by series"], chip=A950)


@pytest.mark.parametrize("name", [name for name in KERNELS if name.split(": ")[1] not in NOT_FOR_THE_950])
def test_kernels_lowered_for_the_950_give_right_values_and_no_finding(name):
    check(KERNELS[name], chip=A950)


def test_a_dynamic_shape_for_the_950_with_rows_that_need_no_padding():
    shapes = {"inputs": ["37x1008xf16"] * 2, "outputs": ["37x1008xf16"]}
    check(dataclasses.replace(HFUSION["dynamic shape"], **shapes), chip=A950)


def test_the_vendors_own_mistakes_are_found():
    with pytest.raises(ascend_sim.KernelFault, match="adjacent bytes"):
        check(HFUSION["transpose"], chip=A950)
    # With a cast after the matmul, both vector cores copy the result onto itself while one writes it.
    narrowed = HFUSION["matmul"].text.replace("96x80xf32", "96x80xf16")
    with pytest.raises(ascend_sim.KernelFault, match=r"race.*AIV1.*AIV0"):
        check(dataclasses.replace(HFUSION["matmul"], text=narrowed, outputs=["96x80xf16"]))
