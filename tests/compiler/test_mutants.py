"""A seeded part of `tools/mutate.py`: the checks notice whatever breaks the compiler's output."""

import functools
import inspect
import random

import numpy as np
import pytest

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T
from examples import softmax
from tools.mutate import CHIPS, subject_of
from tools.mutation.mutants import Subject

pytestmark = pytest.mark.filterwarnings("ignore:this copy reaches past")
subject_of = functools.cache(subject_of)


A2, A950 = CHIPS


@pytest.mark.parametrize(
    ("example", "chip"),
    [
        *((name, A2) for name in ("softmax", "rope", "gemm", "gemm_int8", "flash_attention")),
        *((name, A950) for name in ("softmax_registers", "gemm_mxfp8", "attention_schedule")),
    ],
)
def test_a_mutant_is_reported_or_harmless(example, chip):
    subject = subject_of(example, chip)
    assert subject.findings(subject.text) == []
    assert subject.harm(subject.text, orders=1) is None
    mutants = subject.mutants()
    random.Random(0).shuffle(mutants)
    for mutant in mutants[:4]:
        assert subject.findings(mutant.text) or not subject.harm(mutant.text, orders=8), mutant.description
    # Those four may all be harmless. So of each kind, find one that does harm in the slow executor.
    # The two buffers of softmax_registers may share their bytes.
    for kind in ("op", "pair") if example == "softmax_registers" else ("op", "pair", "overlap"):
        harmful = next((m for m in mutants if m.kind == kind and subject.harm(m.text, orders=8)), None)
        assert harmful, f"no mutant of the kind {kind!r} does any harm"
        assert any(finding.is_fault for finding in subject.findings(harmful.text)), harmful.description


def test_the_slow_executor_computes_the_reference_and_shows_missing_flags():
    subject = subject_of("softmax")
    x, y = subject.expected
    np.testing.assert_allclose(y, softmax.reference(x), **softmax.TOLERANCE)
    pairs = [mutant for mutant in subject.mutants() if mutant.kind == "pair"]
    assert pairs and {subject.harm(mutant.text, orders=24) for mutant in pairs} == {"gives wrong values"}


def test_a_deleted_flag_names_both_python_lines():
    subject = subject_of("softmax")
    source, first = inspect.getsourcelines(softmax.row_softmax)
    load, cast = (
        next(number for number, line in enumerate(source, first) if code in line)
        for code in ("T.copy(X[", "T.vcast(x, wide)")
    )
    lines = subject.text.split("\n")
    for op in ("set_flag", "wait_flag"):
        text = "\n".join(line for line in lines if f"{op}[<PIPE_MTE2>, <PIPE_V>" not in line)
        findings = subject.findings(text)
        assert (load, cast) in [finding.lines for finding in findings if finding.kind == "race"]
        message = str(ascend_sim.KernelFault(findings))
        assert f"softmax.py:{load}" in message and "T.vcast(x, wide)" in message


def test_a_deleted_dcci_does_harm_and_is_reported():
    stack, turns = T.Tensor((2, 16, 16), "float32"), T.Tensor((2, 8), "int32")

    @T.prim_func
    def squares(A: stack, Order: turns, Next: T.Tensor((8,), "int32"), C: stack):
        with T.Kernel(1, is_npu=True) as (_, _):
            turn = T.alloc_ub((8,), "int32")
            a, c = T.alloc_L1((16, 16), "float32"), T.alloc_L0C((16, 16), "float32")
            for j in T.serial(2):
                T.copy(Order[j, :], turn)
                T.copy(turn, Next)
                T.copy(A[Next[0], :, :], a)
                T.gemm(a, a, c, initC=True)
                T.copy(c, C[j, :, :])

    a, order = np.arange(512, dtype=np.float32).reshape(2, 16, 16) % 7, np.int32([[1] * 8, [0] * 8])
    subject = Subject(tla.lower(squares), [a, order, np.zeros(8, np.int32), np.zeros_like(a)], 1)
    np.testing.assert_array_equal(subject.expected[3], (a @ a)[::-1])
    texts = [mutant.text for mutant in subject.mutants() if "dcci" in mutant.description]
    (harmful,) = (text for text in texts if subject.harm(text, orders=1))
    assert [finding.kind for finding in subject.findings(harmful)] == ["cache"]


def test_a_deleted_memory_barrier_does_harm_and_is_reported():
    @T.prim_func
    def eightfold(A: T.Tensor((64,), "float32"), C: T.Tensor((64,), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            a = T.alloc_ub((64,), "float32")
            T.copy(A, a)
            with T.vf(64):
                for _ in T.serial(3):
                    v = T.alloc_reg("float32")
                    T.vload(a[0], v)
                    T.vadd(v, v, v)
                    T.vstore(v, a[0])
            T.copy(a, C)

    a = np.arange(64, dtype=np.float32)
    subject = Subject(tla.lower(eightfold, chip=A950), [a, np.zeros_like(a)], 1)
    np.testing.assert_array_equal(subject.expected[1], 8 * a)
    (text,) = (mutant.text for mutant in subject.mutants() if "memory barrier" in mutant.description)
    assert subject.harm(text, orders=1) == "gives wrong values"
    assert [finding.kind for finding in subject.findings(text)] == ["race"]
