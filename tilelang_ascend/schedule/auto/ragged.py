"""A reduction whose range depends on the element, as in adaptive pooling. TE writes it as nested blocks."""

from __future__ import annotations

from tvm import ir, s_tir, tirx

from tilelang_ascend.analysis.indices import IndexFacts
from tilelang_ascend.tile_ir import const_int, dtype_of, substitute

_LONGEST = 2**24


def over_longest_ranges(
    outer: s_tir.SBlockRealize,
) -> tuple[list[tirx.For], s_tir.SBlockRealize, list[ir.Expr]]:
    """One block that reduces over fixed ranges, with its new loops, and the tests for the terms that count.

    Any other block comes back as it is.
    """
    block, ranges = outer.block, []
    inner = block.body
    while isinstance(inner, tirx.For):
        ranges.append(inner)
        inner = inner.body
    if not ranges or not isinstance(inner, s_tir.SBlockRealize) or not (inner.block.init or block.init):
        return [], outer, []
    facts = IndexFacts()
    for axis in block.iter_vars:
        facts = facts.in_loop(axis.var, axis.dom.min, axis.dom.extent)
    loops, axes, tests = [], [], []
    places: dict[ir.Var, ir.Expr] = {}
    for loop in ranges:
        dtype, longest = dtype_of(loop.loop_var), facts.bounds(facts.simplify(loop.extent))[1]
        if not 0 < longest <= _LONGEST or const_int(inner.predicate) != 1:
            return [], outer, []
        zero, extent = tirx.IntImm(dtype, 0), tirx.IntImm(dtype, longest)
        counter, axis = (tirx.Var(loop.loop_var.name, dtype) for _ in range(2))
        loops.append(tirx.For(counter, zero, extent, tirx.ForKind.SERIAL, inner))
        axes.append(tirx.IterVar(ir.Range(zero, extent), axis, tirx.IterVar.CommReduce))
        tests.append(axis < substitute(loop.extent, places))
        places[loop.loop_var] = substitute(loop.min, places) + axis
    pairs = zip(inner.block.iter_vars, inner.iter_values, strict=True)
    values = {axis.var: substitute(value, places) for axis, value in pairs}
    body, init = substitute([inner.block.body, inner.block.init or block.init], values)
    whole = s_tir.SBlock(
        [*block.iter_vars, *axes], [], [], inner.block.name_hint, body, init, span=block.span
    )
    counters = [*outer.iter_values, *(loop.loop_var for loop in loops)]
    return loops, s_tir.SBlockRealize(counters, outer.predicate, whole), tests
