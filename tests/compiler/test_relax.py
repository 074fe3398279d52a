"""`tvm.compile` of a Relax module."""

import numpy as np
import pytest
import tvm
from tvm import relax, tirx

import ascend_sim

RNG = np.random.default_rng(0)
WEIGHT, BIAS = RNG.standard_normal((40, 24), np.float32), RNG.standard_normal(24, np.float32)


def classifier(rows):
    builder = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType((rows, 40), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            logits = relax.op.matmul(x, relax.const(WEIGHT)) + relax.const(BIAS)
            result = builder.emit_output(relax.op.nn.softmax(relax.op.nn.relu(logits) * relax.const(0.5)))
        builder.emit_func_output(result)
    return builder.get()


def expected(x):
    weights = np.exp(np.maximum(x.astype(np.float64) @ WEIGHT + BIAS, 0) / 2)
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(("declared", "sizes"), [(37, [37]), (tirx.Var("rows", "int64"), [5, 70])])
def test_relax_vm_runs_fused_kernels_on_the_simulator(declared, sizes):
    machine = relax.VirtualMachine(tvm.compile(classifier(declared), "ascend"), tvm.cpu())
    for rows in sizes:
        x = RNG.standard_normal((rows, 40), np.float32)
        with ascend_sim.record() as launches:
            result = machine["main"](tvm.runtime.tensor(x)).numpy()
        np.testing.assert_allclose(result, expected(x), rtol=1e-4, atol=1e-6)
        assert 1 <= len(launches) <= 2


def test_relax_on_another_target_launches_nothing():
    machine = relax.VirtualMachine(tvm.compile(classifier(3), "llvm"), tvm.cpu())
    x = RNG.standard_normal((3, 40), np.float32)
    with ascend_sim.record() as launches:
        np.testing.assert_allclose(machine["main"](tvm.runtime.tensor(x)).numpy(), expected(x), rtol=1e-4)
    assert not launches
