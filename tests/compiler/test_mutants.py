"""A seeded part of `tools/mutate.py`: the checks notice whatever breaks the compiler's output."""

import functools
import inspect
import random

import numpy as np
import pytest

import ascend_sim
from examples import softmax
from tools.mutate import subject_of

pytestmark = pytest.mark.filterwarnings("ignore:this copy reaches past")
subject_of = functools.cache(subject_of)


@pytest.mark.parametrize("example", ["softmax", "rope", "gemm", "gemm_int8", "flash_attention"])
def test_a_mutant_is_reported_or_harmless(example):
    subject = subject_of(example)
    assert subject.findings(subject.text) == []
    assert subject.harm(subject.text, orders=1) is None
    mutants = subject.mutants()
    for mutant in random.Random(0).sample(mutants, min(len(mutants), 4)):
        assert subject.findings(mutant.text) or not subject.harm(mutant.text, orders=8), mutant.description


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
