"""Quotients and remainders of a lane by a constant.

An expression that sees the lane `j` only through `j // c` has one value for each `c` lanes. It is computed
for a shorter lane, and each result is repeated. One that sees it only through `j % c` is computed for `c`
lanes, and these are repeated in a cycle.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend.analysis.indices import linear, same, variables
from tilelang_ascend.analysis.overruns import Overrun
from tilelang_ascend.analysis.widths import Ranges
from tilelang_ascend.passes.vectorize.lanes import Lane, LaneAccess, NestPosition
from tilelang_ascend.tile_ir import const_int, dtype_of, space_of
from tilelang_ascend.tile_ir.exprs import loads, nodes_of
from tilelang_ascend.tile_ir.layout import BLOCK_BYTES

_DIVIDING = (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod, tirx.RShift, tirx.BitwiseAnd)


class _Division(NamedTuple):
    """`(base + lane) // divisor`, or its remainder. `base` has no lane in it."""

    lane: Lane
    base: ir.Expr
    divisor: int
    is_remainder: bool


def _division(expr: Any, scope: NestPosition) -> _Division | None:
    """In any of its spellings, which include `j >> 1` and `j & 1`."""
    if not isinstance(expr, _DIVIDING) or dtype_of(expr) != "int32" or (right := const_int(expr.b)) is None:
        return None
    is_mask = isinstance(expr, tirx.BitwiseAnd)
    divisor = right + 1 if is_mask else 2 ** min(right, 31) if isinstance(expr, tirx.RShift) else right
    form = None if not 2 <= divisor < 2**31 or loads(expr.a) else linear(expr.a, scope.vars)
    if form is None or list(form.steps.values()) != [1]:
        return None
    is_remainder, is_power = is_mask or isinstance(expr, tirx.FloorMod | tirx.Mod), divisor.bit_count() == 1
    if isinstance(expr, tirx.RShift | tirx.BitwiseAnd) and not is_power:
        return None
    if isinstance(expr, tirx.Div | tirx.Mod) and Ranges(scope.facts.bounds).of(expr.a)[0] < 0:
        return None
    return _Division(scope.lanes_in(expr.a)[0], form.base, divisor, is_remainder)


def _is_multiple(value: ir.Expr, factor: int, scope: NestPosition) -> bool:
    return const_int(scope.facts.simplify(value % factor)) == 0


def periodic(expr: ir.Expr, scope: NestPosition) -> ir.Expr | None:
    """`j % 2` for `(k * 64 + j) % 2`, which is then the same in every turn of the loop over `k`."""
    found = _division(expr, scope)
    if found is None or not found.is_remainder or const_int(found.base) == 0:
        return None
    may_wrap = found.divisor.bit_count() > 1 and Ranges(scope.facts.bounds).may_wrap(expr.a)
    is_aligned = _is_multiple(found.base, found.divisor, scope)
    return found.lane.var % found.divisor if is_aligned and not may_wrap else None


@dataclass(frozen=True, eq=False)
class Shortening:
    """`lane` is `short`, with each position repeated so many `times`, or in cycles of that length."""

    lane: Lane
    short: Lane
    times: int
    is_cyclic: bool
    scope: NestPosition

    @staticmethod
    def of(expr: ir.Expr, scope: NestPosition) -> Shortening | None:
        """For the innermost lane that allows one, among those that index a load."""
        divisions = [x for node in nodes_of(_DIVIDING, expr) if (x := _division(node, scope))]
        for lane in reversed(scope.lanes_in(loads(expr)) if divisions else ()):
            own = [division for division in divisions if division.lane is lane]
            if not own or len({division.is_remainder for division in own}) > 1:
                continue
            is_cyclic = own[0].is_remainder
            times = (math.lcm if is_cyclic else math.gcd)(*(division.divisor for division in own))
            if not 1 < times < lane.bound:
                continue
            extent = tirx.min(lane.extent, times) if is_cyclic else tirx.ceildiv(lane.extent, times)
            bound = times if is_cyclic else -(-lane.bound // times)
            short = Lane(tirx.Var(lane.var.name, "int32"), scope.facts.simplify(extent), bound)
            found = Shortening(lane, short, times, is_cyclic, scope)
            if lane.var not in variables(found.applied_to(expr)):
                return found
        return None

    def is_better_than_gather(self, skippable: Sequence[ir.TensorLoad], along_rows: bool) -> bool:
        """Only a gather finds a wrong index in loads that some lanes skip, or cycles within blocks."""
        if any(same(load, other) for load in skippable for other, _ in self.scope.gathers):
            return False
        return not (self.is_cyclic and along_rows and self.times % BLOCK_BYTES)

    def among(self, lanes: Sequence[Lane]) -> tuple[Lane, ...]:
        return tuple(self.short if lane is self.lane else lane for lane in lanes)

    def inside(self) -> NestPosition:
        """Where what `applied_to` gives is computed."""
        scope, short = self.scope, self.short
        return replace(
            scope,
            lanes=self.among(scope.lanes),
            facts=scope.facts.in_loop(short.var, 0, short.extent),
            gathers=tuple((self.applied_to(load), wanted) for load, wanted in scope.gathers),
            shortened=(*scope.shortened, short.var),
        )

    def applied_to(self, expr: ir.Expr) -> ir.Expr:
        def change(node: ir.Expr) -> ir.Expr:
            found, var = _division(node, self.scope), self.short.var
            if found is None or found.lane is not self.lane or found.is_remainder != self.is_cyclic:
                return node
            base, divisor = found.base, found.divisor
            if self.is_cyclic and self.times % divisor == 0:
                is_whole = divisor == self.times and _is_multiple(base, divisor, self.scope)
                return var if is_whole else (base + var) % divisor
            if self.is_cyclic or divisor % self.times or not _is_multiple(base, self.times, self.scope):
                return node
            return (self.scope.facts.simplify(base // self.times) + var) // (divisor // self.times)

        return tvm_ffi.structural_map(expr, (_DIVIDING, change))


def overruns_of(load: ir.TensorLoad, access: LaneAccess, scope: NestPosition) -> Iterator[Overrun]:
    """What is left to check of a load that was taken for a gather, whose indices the simulator checks."""
    if not scope.shortened or not any(same(load, other) for other, _ in scope.gathers):
        return
    for axis, index in enumerate(load.indices):
        for is_before in () if variables(index).isdisjoint(scope.shortened) else (True, False):
            start, extent = access.mins[axis], access.extents[axis]
            overrun = Overrun(access.buffer, axis, access.mins, start, extent, (), is_before)
            if space_of(access.buffer).is_global and scope.checked_axes.get(overrun.axis_name, True):
                overrun = replace(overrun, extent=None)  # the tile may overhang
            if not scope.facts.proves(overrun.inside):
                yield overrun
