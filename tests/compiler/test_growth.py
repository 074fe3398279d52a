"""Compiling takes work in proportion to a kernel, and one too large is refused early, at its line."""

import itertools
import linecache
import sys

import numpy as np
import pytest

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import UnsupportedError
from tilelang_ascend.tracing import unrolling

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
        (nested_unroll, "810,000 statements, and the limit is 50,000", "for _inner"),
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


def test_a_huge_grid_or_loop_is_refused_with_its_line():
    @T.prim_func
    def repeat(Trips: T.Tensor((1,), "int32"), C: ROW, blocks: T.int32):
        with T.Kernel(blocks, is_npu=True) as (_, _):
            a = T.alloc_ub((8,), "float32")
            for _ in T.serial(Trips[0]):
                T.copy(C, a)

    kernel, c = tla.compile(repeat), np.zeros(8, np.float32)
    for trips, blocks, line in ((2**31 - 1, 1, "for _ in T.serial"), (1, 10**9, "with T.Kernel")):
        with pytest.raises(UnsupportedError, match="limit is 200,000,000") as caught:
            kernel(np.array([trips], np.int32), c, blocks)
        assert caught.value.filename == __file__
        assert linecache.getline(__file__, caught.value.line).strip().startswith(line)


def rows_in_a_loop(groups):
    """Each iteration copies its own rows of a flat tensor, each through buffers of its own."""
    flat = T.Tensor((4 * groups * 8,), "float32")

    @T.prim_func
    def kernel(A: flat, C: flat):
        with T.Kernel(1, is_npu=True) as (_, _):
            for j in T.serial(4):
                for i in T.unroll(groups):
                    a, c = T.alloc_ub((8,), "float32"), T.alloc_ub((8,), "float32")
                    T.copy(A[(j * groups + i) * 8], a)
                    T.vadd(a, a, c)
                    T.copy(c, C[(j * groups + i) * 8])

    return kernel


def calls_to_lower(func):
    counter = itertools.count()
    sys.setprofile(lambda frame, event, _: "passes" in frame.f_code.co_filename and next(counter))
    try:
        tla.lower(func)
    finally:
        sys.setprofile(None)
    return next(counter)


def test_each_unrolled_group_adds_as_much_work_as_the_last():
    few, more, most = (calls_to_lower(rows_in_a_loop(groups)) for groups in (12, 24, 36))
    assert most - more < 1.05 * (more - few)
    x = np.arange(4 * 36 * 8, dtype=np.float32)
    np.testing.assert_array_equal(tla.compile(rows_in_a_loop(36), out_idx=[1])(x), 2 * x)
