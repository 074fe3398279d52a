"""Kernels too large to compile or to run are refused early, at the line to blame."""

import itertools
import linecache

import numpy as np
import pytest

import tilelang_ascend as tla
import tilelang_ascend.language as T
from tilelang_ascend.language import unrolling

ROW = T.Tensor((8,), "float32")


@T.macro
def long_unroll(a):
    for _ in T.unroll(10**7):
        T.clear(a)


@T.macro
def nested_unroll(a):
    for _ in T.unroll(900):
        for _inner in T.unroll(900):
            T.clear(a)


@T.macro
def endless_while(a):
    while True:
        T.clear(a)


@T.macro
def endless_iterator(a):
    for _ in itertools.count():
        pass


@T.macro
def endless_macro(a):
    endless_macro(a)


@T.macro
def branching_macro(a, depth=40):
    if depth:
        _ = branching_macro(a, depth - 1), branching_macro(a, depth - 1)


@T.macro
def search_then_recurse(a, depth=40):
    for i in T.unroll(10**9):
        if i == 3:
            break
    if depth:
        search_then_recurse(a, depth - 1)
    else:
        T.fill(a, i)


def around(macro):
    @T.prim_func
    def kernel(C: ROW):
        with T.Kernel(1, is_npu=True) as (_, _):
            a = T.alloc_ub((8,), "float32")
            macro(a)
            T.copy(a, C)

    return kernel


@pytest.mark.parametrize(
    ("macro", "words", "line"),
    [
        (long_unroll, "10,000,000 iterations, and the limit is 1,000,000", "for _ in T.unroll(10**7)"),
        (nested_unroll, "810,000 statements, and the limit is 100,000", "for _inner"),
        (endless_while, "limit of 100 statements", "while True"),
        (endless_iterator, "limit of 1,000 iterations", "for _ in itertools"),
        (endless_macro, "deeper than the limit of 64", "endless_macro(a)"),
        (branching_macro, "a recursion must end", "_ = branching_macro"),
    ],
)
def test_unrolling_without_end_is_refused_at_its_line(monkeypatch, macro, words, line):
    monkeypatch.setattr(unrolling, "MAX_OPEN_ENDED_STATEMENTS", 100)
    monkeypatch.setattr(unrolling, "MAX_OPEN_ENDED_STEPS", 1000)
    with pytest.raises(tla.CompileError, match=words) as caught:
        around(macro)
    assert linecache.getline(__file__, caught.value.location.line).strip().startswith(line)


def test_a_loop_that_breaks_and_a_recursion_that_ends_are_not_refused():
    np.testing.assert_array_equal(tla.compile(around(search_then_recurse), out_idx=[0])(), np.full(8, 3))
