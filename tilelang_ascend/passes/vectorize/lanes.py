"""Lanes, the loops that become dimensions of tile ops, and how a buffer access runs along them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm import ir

from tilelang_ascend.analysis.indices import IndexFacts, linear, variables
from tilelang_ascend.passes.vectorize.surroundings import Surroundings
from tilelang_ascend.tile_ir import Region, as_expr


@dataclass(frozen=True, eq=False)
class Lane:
    """`var` counts from 0 to `extent`, which is at least 1 and at most `bound`."""

    var: ir.Var
    extent: ir.Expr
    bound: int


@dataclass(frozen=True, eq=False)
class NestPosition:
    """Where a statement of a nest stands."""

    room: Surroundings
    facts: IndexFacts
    lanes: tuple[Lane, ...] = ()
    mask: ir.Expr | None = None
    """Which lanes run the statement, if not all."""
    held_bytes: int = 0
    """The size of the tiles that hold the nest's bindings and masks."""
    unchecked: frozenset[str] = frozenset()
    """The names of the buffers whose indices may leave their axes."""
    checked_axes: Mapping[str, bool] = field(default_factory=dict)
    """See `LoopNotes.checked_axes`."""
    strips: tuple[ir.Var, ...] = ()
    """The loops that count the strips of lanes that were too wide."""
    gathers: tuple[tuple[ir.TensorLoad, ir.Expr], ...] = ()
    """The statement's gathers from those, each with the condition under which a lane wants it."""
    shortened: tuple[ir.Var, ...] = ()
    """The lanes that stand for a quotient or a remainder of one of the nest's."""

    def lanes_in(self, node: Any) -> tuple[Lane, ...]:
        used = variables(node) if self.lanes else ()
        return tuple(lane for lane in self.lanes if lane.var in used)

    @property
    def vars(self) -> list[ir.Var]:
        return [lane.var for lane in self.lanes]


class NotALane(Exception):
    """This loop has to be serial."""

    def __init__(self, lane: Lane, reason: str) -> None:
        self.var, self.reason = lane.var, reason


class TooWide(Exception):
    """This loop has to run in strips, for its temporaries to fit."""

    def __init__(self, lane: Lane, width: int) -> None:
        self.var, self.width = lane.var, width


@dataclass(frozen=True, eq=False)
class LaneAccess:
    """An element access that covers a rectangle: each axis of the buffer follows one lane, or none."""

    buffer: ir.Var
    mins: tuple[ir.Expr, ...]
    along: tuple[Lane | None, ...]

    @staticmethod
    def of(buffer: ir.Var, indices: Sequence[ir.Expr], scope: NestPosition) -> LaneAccess:
        mins: list[ir.Expr] = []
        along: list[Lane | None] = []
        for index in indices:
            form = linear(index, scope.vars) or linear(scope.facts.simplify(index), scope.vars)
            if form is None:
                lane = scope.lanes_in(index)[0]
                raise NotALane(lane, f"the index `{index}` of {buffer.name} does not step evenly")
            moving = [lane for lane in scope.lanes if lane.var in form.steps]
            if len(moving) > 1 or any(step != 1 for step in form.steps.values()):
                lane = max(moving, key=lambda lane: abs(form.steps[lane.var]))
                raise NotALane(lane, f"the index `{index}` of {buffer.name} does not step by 1")
            if moving and moving[0] in along:
                raise NotALane(moving[0], f"{moving[0].var.name} indexes two axes of {buffer.name}")
            mins.append(scope.facts.simplify(form.base))
            along.append(moving[0] if moving else None)
        return LaneAccess(buffer, tuple(mins), tuple(along))

    @property
    def lanes(self) -> tuple[Lane, ...]:
        return tuple(lane for lane in self.along if lane is not None)

    @property
    def extents(self) -> tuple[ir.Expr, ...]:
        return tuple(as_expr(1) if lane is None else lane.extent for lane in self.along)

    def follows(self, order: Sequence[Lane | None]) -> bool:
        return self.lanes == tuple(lane for lane in order if lane in self.lanes)

    def region(self, order: Sequence[Lane | None]) -> Region:
        """The rectangle with one axis for each lane of `order`, which it must follow."""
        axes = [self.along.index(lane) if lane in self.lanes else None for lane in order]
        # Show a column `s[i, 0]` with its own unit axis, as a hand-written op on `s` would.
        if axes and axes[-1] is None and self.lanes and self.along[-1] is None:
            axes[-1] = len(self.along) - 1
        return Region(self.buffer, self.mins, self.extents, tuple(axes))

    def in_bounds(self, facts: IndexFacts) -> bool:
        return all(
            facts.proves(start >= 0) and facts.proves(start + extent <= size)
            for start, extent, size in zip(self.mins, self.extents, self.buffer.ty.shape, strict=True)
        )
