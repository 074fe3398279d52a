"""Whether any iteration of a loop meets a condition, as one test that needs no loop.

The condition is split into cases, each a set of linear bounds on the loop's variable. A case can be
met if each of its lower bounds is at most each upper one. The answer is exact.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend.analysis.indices import (
    IndexFacts,
    all_of,
    is_choice,
    linear,
    same,
    subexpressions,
    variables,
)
from tilelang_ascend.tile_ir import as_expr, const_int, dtype_of
from tilelang_ascend.tile_ir.exprs import operands

_MOST_CASES = 32


class NotLinear(Exception):
    """The condition is more than a few linear comparisons of the variable."""


class _Bound(NamedTuple):
    """`step * var + base >= 0`."""

    step: int
    base: ir.Expr


_Cases: TypeAlias = list[list[_Bound | ir.Expr]]
"""One of the lists must hold in full. Its expressions are conditions without the variable."""


def first_turn(
    condition: ir.Expr, var: ir.Var, start: ir.Expr, extent: ir.Expr, facts: IndexFacts
) -> tuple[ir.Expr, ir.Expr]:
    """Whether `condition` holds for one of the `extent` values of `var` from `start`, and if so for which.

    `facts` are those outside the loop. Every part of the result is evaluated, whatever guarded it before.
    """
    outcomes: list[ir.Expr] = []
    turn = start
    for outcome, first in first_turns(condition, var, start, extent, facts):
        if not any(same(outcome, other) for other in outcomes):
            turn = tirx.Select(outcome, first, turn) if outcomes else first
            outcomes.append(outcome)
    return functools.reduce(tirx.Or, outcomes) if outcomes else as_expr(False), turn


def first_turns(
    condition: ir.Expr, var: ir.Var, start: ir.Expr, extent: ir.Expr, facts: IndexFacts
) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    """For each case of `condition`: whether it ever holds, and the least value of `var` for which it does."""
    for case in _cases(condition, var, True):
        bounds = [_Bound(1, 0 - start), _Bound(-1, start + extent - 1)]
        bounds += [part for part in case if isinstance(part, _Bound)]
        lows = [(step - 1 - base) // step for step, base in bounds if step > 0]
        highs = [base // -step for step, base in bounds if step < 0]
        tests = [part for part in case if not isinstance(part, _Bound)]
        tests += [low <= high for low in lows for high in highs]
        if const_int(outcome := facts.simplify(all_of(map(facts.simplify, tests)))) != 0:
            yield outcome, facts.simplify(functools.reduce(tirx.Max, lows))


def _cases(condition: ir.Expr, var: ir.Var, outcome: bool) -> _Cases:
    """The cases in which `condition` is `outcome`."""
    if var not in variables(condition):
        return [[condition if outcome else tirx.Not(condition)]]
    kind = type(condition)
    if kind is tirx.Not:
        return _cases(condition.a, var, not outcome)
    if kind in (tirx.And, tirx.Or):
        left, right = (_cases(side, var, outcome) for side in operands(condition))
        return _both(left, right) if (kind is tirx.And) == outcome else left + right
    if kind not in (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE) or dtype_of(condition.a) != "int32":
        raise NotLinear
    a, b = condition.a, condition.b
    if kind in (tirx.EQ, tirx.NE):
        return _cases(tirx.And(tirx.LE(a, b), tirx.LE(b, a)), var, outcome == (kind is tirx.EQ))
    margin = (a - b if kind in (tirx.GT, tirx.GE) else b - a) - int(kind in (tirx.LT, tirx.GT))
    return _not_negative(margin if outcome else -1 - margin, var)


def _both(left: _Cases, right: _Cases) -> _Cases:
    if len(left) * len(right) > _MOST_CASES:
        raise NotLinear
    return [first + second for first, second in itertools.product(left, right)]


def _not_negative(value: ir.Expr, var: ir.Var) -> _Cases:
    if form := linear(value, [var]):
        return [[_Bound(form.steps[var], form.base) if form.steps else form.base >= 0]]
    for part in subexpressions(value):
        if var not in variables(part):
            continue
        if isinstance(part, tirx.Min | tirx.Max) or is_choice(part):
            *tests, a, b = operands(part)
            test = tests[0] if tests else (tirx.LE if isinstance(part, tirx.Min) else tirx.GE)(a, b)
            first = _both(_cases(test, var, True), _not_negative(_replaced(value, part, a), var))
            return first + _both(_cases(test, var, False), _not_negative(_replaced(value, part, b), var))
        if isinstance(part, tirx.FloorDiv) and (divisor := const_int(part.b) or 0) > 0:
            quotient = tirx.Var("quotient", dtype_of(part))
            form = linear(_replaced(value, part, quotient), [quotient])
            if form is None or var in variables(form.base):
                break
            step = form.steps.get(quotient, 0)
            if not step:
                return [[form.base >= 0]]
            limit = form.base // abs(step) * divisor
            return _not_negative(limit + part.a if step > 0 else limit + divisor - 1 - part.a, var)
    raise NotLinear


def _replaced(value: ir.Expr, part: ir.Expr, new: ir.Expr) -> ir.Expr:
    return tvm_ffi.structural_map(value, (type(part), lambda old: new if same(old, part) else old))
