"""Check the indices that the front end could not test before the nest, and keep the code vector code.

An index that no lane changes is tested by the scalar unit, and a linear one at the ends of its lanes.
The simulator tests a gather's indices itself. Only the rest costs vector work.
"""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend.analysis.elimination import NotLinear, ever
from tilelang_ascend.analysis.indices import all_of, conjuncts, constant, linear, load_at
from tilelang_ascend.analysis.overruns import Overrun, assertion, overruns
from tilelang_ascend.passes.vectorize.lanes import Scope
from tilelang_ascend.passes.vectorize.stores import lower_store
from tilelang_ascend.passes.vectorize.values import harmless
from tilelang_ascend.tir import Space, as_expr, const_int, new_buffer, space_of
from tilelang_ascend.tir.exprs import loads


def check_indices(stmt: tirx.Stmt, scope: Scope) -> tuple[list[tirx.Stmt], Scope]:
    """The checks to put before `stmt`, and the scope in which to lower it."""
    if not scope.unchecked:
        return [], scope
    checks: list[tirx.Stmt] = []
    gathers: list[tuple[ir.TensorLoad, ir.Expr]] = []
    masks = [] if scope.mask is None else [scope.mask]
    # The mask was checked at its `if`, but it is computed with this statement, and may gather too.
    in_mask = [overrun for mask in masks for overrun in overruns(tirx.Evaluate(mask), scope.facts)]
    for overrun in (*in_mask, *overruns(stmt, scope.facts, masks)):
        if overrun.buffer.name not in scope.unchecked:
            continue
        index, wanted = overrun.indices[overrun.axis], all_of(overrun.guards)
        lanes = set(scope.lanes_in(overrun.indices))
        is_gathered = not (linear(index, scope.vars) or linear(scope.facts.simplify(index), scope.vars))
        if is_gathered and lanes.issuperset(scope.lanes_in(wanted)):
            gathers.append((load_at(overrun.buffer, overrun.indices), wanted))
            continue
        is_clipped = lanes and not is_gathered and space_of(overrun.buffer).is_global
        if is_clipped or overrun in in_mask:
            continue
        if (fault := _in_any_lane(overrun.condition, scope)) is None:
            code, fault = _counted(overrun, scope, stmt.span)
            checks += code
        if const_int(fault) != 0:
            checks += assertion(fault, overrun.message, stmt.span)
    return checks, replace(scope, gathers=tuple(gathers))


def _in_any_lane(condition: ir.Expr, scope: Scope) -> ir.Expr | None:
    if not scope.lanes_in(condition):
        return condition
    if any(scope.lanes_in(load) for load in loads(condition)):
        return None
    condition = harmless(condition, scope.facts)
    try:
        for lane in reversed(scope.lanes_in(condition)):
            condition = ever(condition, lane.var, as_expr(0), lane.extent, scope.facts)
    except NotLinear:
        return None
    return condition


def _counted(overrun: Overrun, scope: Scope, span: ir.Span | None) -> tuple[list[tirx.Stmt], ir.Expr]:
    """Vector code that finds whether any lane overruns, and the test of its result."""
    zero, found = constant(0, "float32"), constant(1, "float32")
    # What reads no memory decides first, so that undefined data matters only in the lanes that need it.
    tests = sorted(conjuncts(overrun.condition), key=lambda test: bool(loads(test)))
    for test in reversed(tests):
        found = tirx.Select(test, found, zero)
    flag = new_buffer("overrun", [1], "float32", Space.UB, span)
    first, result = [as_expr(0)], load_at(flag, [0])
    search = tirx.BufferStore(flag, tirx.Max(result, found), first, span)
    code = lower_store(search, replace(scope, lanes=scope.lanes_in(found), mask=None, gathers=()))
    return [tirx.AllocBuffer(flag, span=span), tirx.BufferStore(flag, zero, first, span), code], result > zero
