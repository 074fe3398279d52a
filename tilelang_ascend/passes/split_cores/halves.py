"""Choose the UB buffers that the two vector cores can each hold half of, and the axis to halve.

A buffer that is not halved is computed whole by both cores, which is always right. So the search
starts from a hopeful choice and gives up buffers until every statement can run on its own half.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.uses import loaded_elements
from tilelang_ascend.tile_ir import Region, Space, TileOp
from tilelang_ascend.tile_ir.signatures import Arange, Producer, Repeat

Halved = Mapping[ir.Var, int]
"""The halved axis of each halved buffer."""


@dataclass(frozen=True, eq=False)
class Cut:
    """How one statement is shared: each core takes half of `dim`, or the core that holds `row` runs it."""

    half: int
    dim: int | None = None
    row: ir.Expr | None = None

    def matches(self, other: Cut | None) -> bool:
        if other is None or (self.half, self.dim) != (other.half, other.dim):
            return False
        return self.row is None or bool(tvm_ffi.structural_equal(self.row, other.row))


class SplitStatement:
    """A statement, with the regions and single elements that it uses."""

    def __init__(self, stmt: tirx.Stmt, by_author: bool) -> None:
        self.by_author = by_author
        """Whether the author has made it differ between the two cores. It then stays as it is."""
        self.op = op = TileOp.of(stmt)
        self.outs = list(op.outs) if op else []
        self.sources = list(op.sources) if op else []
        self.elements = loaded_elements(stmt)
        self.dims = _independent_dims(op) if op else set()
        if isinstance(stmt, tirx.BufferStore):
            self.outs = [Region.of(stmt.buffer, stmt.indices, [1] * len(stmt.indices))]
        self.regions = self.outs + self.sources + self.elements
        # Two cores' scalar stores to GM could share a cache line, so only one core makes them.
        self.divisible = (
            bool(self.outs) and not by_author and (op is not None or self.outs[0].space is Space.UB)
        )

    def cut(self, halved: Halved) -> Cut | None:
        """None if the statement uses no halved buffer."""
        return next((self._cut_of(r, halved) for r in self.regions if r.buffer in halved), None)

    def obstacles(self, halved: Halved) -> set[ir.Var]:
        """The halved buffers that this statement needs whole."""
        used = [region for region in self.regions if region.buffer in halved]
        if not used:
            return set()
        if not self.divisible or any(out.space is Space.UB and out.buffer not in halved for out in self.outs):
            return {region.buffer for region in used}
        if (cut := self._cut_of(used[0], halved)) is None:
            return {used[0].buffer}
        return {region.buffer for region in used if not cut.matches(self._cut_of(region, halved))}

    def _cut_of(self, region: Region, halved: Halved) -> Cut | None:
        axis = halved[region.buffer]
        half = tile_ir.static_shape(region.buffer)[axis] // 2
        if tile_ir.const_int(region.extents[axis]) == 1:
            return Cut(half, row=tile_ir.simplify(region.mins[axis]))
        dim = region.axes.index(axis)
        is_free = dim in self.dims and tile_ir.const_int(region.mins[axis]) == 0
        return Cut(half * self.scale(region, dim), dim) if is_free else None

    def scale(self, region: Region, dim: int) -> int:
        """How many positions of the result each position of `region` gives."""
        op = self.op
        return op.times if isinstance(op, Repeat) and region is op.source and dim == op.dim else 1


def _independent_dims(op: TileOp) -> set[int]:
    """The dimensions along which each slice of the output comes from the same slice of the inputs."""
    if not isinstance(op, Producer):
        return set()
    is_free = isinstance(op, Arange) or (isinstance(op, Repeat) and _repeats_evenly(op))
    return set(range(op.out.rank)) - set(() if is_free else op.coupled_dims)


def _repeats_evenly(op: Repeat) -> bool:
    """Whether each half of the result comes from that half of the source."""
    length = op.source.static_shape[op.dim] or 1
    is_even = length % 2 == 0 and length * op.times == op.out.static_shape[op.dim]
    return is_even and not op.is_cyclic and all(region.is_whole() for region in op.regions)


def choose_halves(steps: list[SplitStatement]) -> Halved:
    users: dict[ir.Var, list[SplitStatement]] = defaultdict(list)
    for step in steps:
        for region in step.regions:
            users[region.buffer].append(step)
    halved: dict[ir.Var, int] = {}
    for group in _linked_axes(steps):
        added = {buffer: axis for buffer, axis in reversed(group) if buffer not in halved}
        trial = halved | added
        pending = list(added)
        while pending:
            for step in users[pending.pop()]:
                while obstacles := step.obstacles(trial):
                    pending += obstacles
                    for buffer in obstacles:
                        del trial[buffer]
        if sum(map(_elements, trial.keys() - halved.keys())) > sum(
            map(_elements, halved.keys() - trial.keys())
        ):
            halved = trial
    return halved


def _elements(buffer: ir.Var) -> int:
    return math.prod(tile_ir.static_shape(buffer))


def _linked_axes(steps: list[SplitStatement]) -> list[list[tuple[ir.Var, int]]]:
    """Groups of (buffer, axis) that ops run along together. Rows come first: they keep copies long."""
    group_of: dict[tuple[ir.Var, int], list[tuple[ir.Var, int]]] = {}
    for step in steps:
        for dim in sorted(step.dims):
            group: list[tuple[ir.Var, int]] | None = None
            for region in step.outs + step.sources:
                axis = region.axes[dim]
                if axis is None or region.space is not Space.UB or region.static_shape[dim] == 1:
                    continue
                if tile_ir.static_shape(region.buffer)[axis] % 2:
                    continue
                other = group_of.setdefault((region.buffer, axis), [(region.buffer, axis)])
                if group is not None and other is not group:
                    other, group = sorted((group, other), key=len)
                    group += other
                    group_of |= dict.fromkeys(other, group)
                group = group or other

    def cuts_rows_short(group: list[tuple[ir.Var, int]]) -> bool:
        return any(0 < axis == len(buffer.ty.shape) - 1 for buffer, axis in group)

    groups = {id(group): sorted(group, key=lambda member: member[1]) for group in group_of.values()}
    return sorted(groups.values(), key=lambda g: (cuts_rows_short(g), -sum(_elements(b) for b, _ in g)))
