"""Conditions that select a run of one lane, such as the guard of a tail."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import linear
from tilelang_ascend.passes.vectorize.lanes import Lane, NestPosition
from tilelang_ascend.tile_ir import dtype_of
from tilelang_ascend.tile_ir.exprs import loads


@dataclass(frozen=True, eq=False)
class Limit:
    """`lane < at` if `upper`, else `lane >= at`."""

    lane: Lane
    at: ir.Expr
    upper: bool

    def negated(self) -> Limit:
        return Limit(self.lane, self.at, not self.upper)


def limits_of(condition: ir.Expr, scope: NestPosition) -> list[Limit] | None:
    """The limits that together mean `condition`, if there are such."""
    if scope.mask is not None and loads(condition):  # no lane may be allowed to load it
        return None
    if isinstance(condition, tirx.Not):
        inner = limits_of(condition.a, scope)
        return [inner[0].negated()] if inner and len(inner) == 1 else None
    if not isinstance(condition, tirx.LT | tirx.LE | tirx.GT | tirx.GE | tirx.EQ):
        return None
    a, b = condition.a, condition.b
    if not dtype_of(a).startswith("int"):
        return None
    negatives = {
        tirx.LT: [a - b],
        tirx.LE: [a - b - 1],
        tirx.GT: [b - a],
        tirx.GE: [b - a - 1],
        tirx.EQ: [a - b - 1, b - a - 1],
    }[type(condition)]
    limits = []
    for negative in negatives:
        form = linear(negative, scope.vars)
        if form is None or len(form.steps) != 1:
            return None
        lane = next(lane for lane in scope.lanes if lane.var in form.steps)
        step = form.steps[lane.var]
        at = (step - 1 - form.base) // step if step > 0 else form.base // -step + 1
        limits.append(Limit(lane, scope.facts.simplify(at), step > 0))
    return limits
