"""How many times some statements have run, as an expression of the loop variables.

A slot such as `(k + 1) % 2` tells the dependence analysis which iterations meet. A counter in a register
tells it nothing, and every producer would wait for every consumer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis import indices


class NoClosedForm(Exception):
    """The count depends on data, or on a loop in a way that does not sum to an expression."""


class Part(NamedTuple):
    """`times` runs, if all of `conditions` hold."""

    conditions: tuple[ir.Expr, ...]
    times: ir.Expr


def total(parts: Sequence[Part]) -> ir.Expr:
    count = zero = tile_ir.as_expr(0)
    for conditions, times in parts:
        count = count + (tirx.Select(indices.all_of(conditions), times, zero) if conditions else times)
    return count


def resolved(count: ir.Expr, facts: indices.IndexFacts) -> ir.Expr:
    """`count` without each min and max whose outcome is known. TVM's simplifier misses many."""

    def choose(node: tirx.Min | tirx.Max) -> ir.Expr:
        for low, high in ((node.a, node.b), (node.b, node.a)):
            if facts.proves(low <= high):
                return low if isinstance(node, tirx.Min) else high
        return node

    return tvm_ffi.structural_map(count, ((tirx.Min, tirx.Max), choose))


def runs_in(stmt: tirx.Stmt | None, counts: Callable[[tirx.Stmt], bool]) -> list[Part]:
    """How often one run of `stmt` runs statements that `counts`."""
    parts: list[Part] = []
    inner = tile_ir.statements(stmt)
    for each in inner:
        if counts(each):
            parts.append(Part((), tile_ir.as_expr(1)))
        elif isinstance(each, tirx.For):
            parts += runs_before(each, each.min + each.extent, counts)
        elif isinstance(each, tirx.IfThenElse):
            for arm, test in ((each.then_case, each.condition), (each.else_case, tirx.Not(each.condition))):
                tests = tuple(indices.conjuncts(indices.IndexFacts().simplify(test)))
                parts += [Part(tests + part.conditions, part.times) for part in runs_in(arm, counts)]
        elif isinstance(each, tirx.AttrStmt):
            parts += runs_in(each.body, counts)
    bound = {each.var for each in inner if isinstance(each, tirx.Bind)}
    expressions = [[*part.conditions, part.times] for part in parts]
    if indices.loads(expressions) or indices.variables(expressions) & bound:
        raise NoClosedForm
    return parts


def runs_before(loop: tirx.For, stop: ir.Expr, counts: Callable[[tirx.Stmt], bool]) -> list[Part]:
    """As `runs_in`, for the iterations of `loop` before `stop`."""
    var, parts = loop.loop_var, []
    for conditions, times in runs_in(loop.body, counts):
        if var in indices.variables(times) or indices.loads([loop.min, loop.extent]):
            raise NoClosedForm
        low, high, others = loop.min, stop, []
        for condition in conditions:
            if var not in indices.variables(condition):
                others.append(condition)
                continue
            first, end = _range_where(condition, var)
            low = low if first is None else tirx.max(low, first)
            high = high if end is None else tirx.min(high, end)
        parts.append(Part(tuple(others), tirx.max(high - low, 0).astype("int32") * times))
    return parts


def _range_where(condition: ir.Expr, var: ir.Var) -> tuple[ir.Expr | None, ir.Expr | None]:
    """The first value of `var` that meets a comparison, and the one after the last. None is no limit."""
    if not isinstance(condition, tirx.LT | tirx.LE | tirx.EQ) or not indices.is_integer(condition.a):
        raise NoClosedForm
    form = indices.linear(condition.a - condition.b, [var])
    step = form.steps.get(var) if form else None
    if form is None or step not in (1, -1):
        raise NoClosedForm
    root, inclusive = form.base * -step, int(not isinstance(condition, tirx.LT))
    if isinstance(condition, tirx.EQ):
        return root, root + 1
    return (None, root + inclusive) if step == 1 else (root + 1 - inclusive, None)
