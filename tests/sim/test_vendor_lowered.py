"""What the vendor's compiler produces gives NumPy's values here, and its flags pass our checks."""

import re

import numpy as np
import pytest
from sim.foreign_kernels import KERNELS, array

import ascend_sim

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
