"""Tile sizes for vector work: as large as UB allows, with long rows, and enough tiles for every core."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import accesses, call_name, operands, variables
from tilelang_ascend.analysis.scratch import hidden_tiles
from tilelang_ascend.schedule.auto.graph import Axis, Graph, Stage
from tilelang_ascend.schedule.auto.groups import Group
from tilelang_ascend.tir import const_int, dtype_of
from tilelang_ascend.tir.layout import BLOCK_BYTES, bits, round_up

Tiles = Mapping[Axis, int]
"""The tile size on each axis that is cut. The others are whole."""

# Starting a tile's copies and ops costs about as much time as moving this many bytes.
_OVERHEAD_BYTES = 4096
# A copy reaches its full rate with rows of this many elements, and one unknown size may well be no more.
_LONG_ROW = 1024
_MOST_ROWS = 4095  # of one copy instruction


@dataclass(frozen=True, eq=False)
class _Array:
    """Memory that scales with the tile: `width` bytes for each element along `axes`."""

    axes: tuple[Axis, ...]
    width: int
    copies: int = 1

    def size(self, tiles: Tiles) -> int:
        *rows, last = [tiles.get(axis, axis.size) for axis in self.axes] or [1]
        return math.prod(rows) * round_up(last * self.width, BLOCK_BYTES) * self.copies


class Footprint:
    """An estimate of the UB that some stages need, with their copies double-buffered."""

    def __init__(self, stages: Iterable[Stage], graph: Graph) -> None:
        self.transfers: list[_Array] = []
        self.results: list[_Array] = []
        self.scratch: list[_Array] = []
        for stage in stages:
            kept = self.transfers if graph.is_param(stage.buffer) else self.results
            kept.append(_Array(stage.axes, _width(stage.buffer), 1 + graph.is_param(stage.buffer)))
            order = stage.domain
            is_copy = isinstance(stage.value, ir.TensorLoad) and stage.combine is None
            turned = 0
            for buffer, indices in {(x, str(at)): (x, at) for x, at in accesses(stage.value)}.values():
                along = tuple(
                    dict.fromkeys(x for i in indices for x in stage.domain if x.var in variables(i))
                )
                if stage.combine is not None and len(along) == len(order):
                    order = along
                turned |= along != tuple(axis for axis in order if axis in along)
                turned |= any(
                    not isinstance(index, ir.Var | tirx.IntImm | tirx.Add) for index in indices[-1:]
                )
                if graph.is_param(buffer):
                    self.transfers.append(_Array(along, _width(buffer), 2 - is_copy))
            width = max(4 if dtype_of(x) == "bfloat16" else _width(x) for x in _values(stage.value))
            extra = max(hidden_tiles(call_name(x) or type(x).__name__.lower()) for x in _values(stage.value))
            count = _temporaries(stage.value, len(order), stage) + extra + 2 * turned + bool(stage.reduced)
            self.scratch.append(_Array(order, max(width, 4 if extra else 2), count))

    def size(self, tiles: Tiles) -> int:
        scratch = max(array.size(tiles) for array in self.scratch)
        return sum(array.size(tiles) for array in (*self.transfers, *self.results)) + scratch

    def moved(self, tiles: Tiles) -> int:
        return sum(array.size(tiles) // array.copies for array in self.transfers)


def _width(value: ir.Expr) -> int:
    return max(bits(dtype_of(value)) // 8, 1)


def _values(expr: ir.Expr) -> list[ir.Expr]:
    """The subexpressions that are not addresses."""
    inner = [] if isinstance(expr, ir.TensorLoad) else operands(expr)
    return [expr, *(value for operand in inner for value in _values(operand))]


def _temporaries(value: ir.Expr, rank: int, stage: Stage) -> int:
    """How many whole tiles are alive at once, counting the result only if it is not stored as it is."""
    axes = {axis.var for axis in stage.domain}

    def need(expr: ir.Expr) -> int:
        if isinstance(expr, ir.TensorLoad) or len(variables(expr) & axes) < rank:
            return 0
        needs = [count for count in map(need, operands(expr)) if count]
        converts = isinstance(expr, tirx.Cast) and bool(needs)
        return max([1 + converts, *(count + held for held, count in enumerate(needs))])

    only_bfloat = any(
        dtype_of(x) == "bfloat16" and not isinstance(x, ir.TensorLoad | tirx.Cast) for x in _values(value)
    )
    return (
        max(need(value) - (stage.combine is None and not isinstance(value, tirx.Cast)), 0) + 2 * only_bfloat
    )


def vector_tiles(group: Group, graph: Graph, budget: int, cores: int, whole_rows: bool) -> Tiles | None:
    """Tiles within `budget` bytes, or None. With `whole_rows`, only the shared axes are cut."""
    footprint = Footprint(group.stages, graph)
    # Each choice is the size of axes that are cut alike.
    shared = [list(axes.values()) for axes in group.shared]
    taken = {axis for axes in shared for axis in axes}
    private = [
        [axis]
        for stage in group.stages
        for axis in (stage.domain if graph.is_param(stage.buffer) else stage.reduced)
        if axis not in taken and not whole_rows
    ]
    choices = shared + private
    tiles = {axis: 1 for axes in choices for axis in axes}
    whole = [axis for stage in group.stages for axis in stage.domain if axis not in tiles]
    if any(const_int(axis.extent) is None for axis in whole) or footprint.size(tiles) > budget:
        return None

    def grow(growing: list[list[Axis]], limit: int) -> None:
        """Double the sizes in turn, for as long as they fit."""
        while growing:
            axes, *growing = growing
            size = min(tiles[axes[0]] * 2, axes[0].size if const_int(axes[0].extent) else 2**20)
            trial = tiles | dict.fromkeys(axes, size)
            if tiles[axes[0]] < size <= limit and footprint.size(trial) <= budget:
                tiles.update(trial)
                growing.append(axes)

    largest = max((array.size({}) // array.width // array.copies for array in footprint.transfers), default=0)
    rows = {
        x.axes[-1] for x in footprint.transfers if x.axes and x.size({}) // x.width // x.copies * 8 >= largest
    }
    contiguous = [axes for axes in choices if rows.intersection(axes)]
    others = [axes for axes in (*reversed(private), *reversed(shared)) if axes not in contiguous]
    by_row = [axes for axes in contiguous if const_int(axes[0].extent) is not None or not others]
    grow(contiguous, _LONG_ROW)
    grow(by_row, 2**20)
    grow([axes for axes in others if axes in private], _MOST_ROWS)
    for axes in others:
        grow([axes], _MOST_ROWS)
    if _spread(shared, contiguous, tiles, footprint, budget, cores):
        grow(private, _MOST_ROWS)
    return tiles


def _spread(
    shared: list[list[Axis]],
    contiguous: list[list[Axis]],
    tiles: dict[Axis, int],
    footprint: Footprint,
    budget: int,
    cores: int,
) -> bool:
    """Resize the tiles so that the busiest core is done soonest. Says whether any changed."""
    if any(const_int(axes[0].extent) is None for axes in shared):
        return False

    def time(trial: Tiles) -> float:
        blocks = math.prod(-(-axes[0].size // trial[axes[0]]) for axes in shared)
        total = 0.0
        for array in footprint.transfers:
            steps = math.prod(-(-x.size // trial[x]) for x in array.axes if x in trial and x not in cut)
            size = array.size(trial) // array.copies
            row = (
                round_up(trial.get(array.axes[-1], array.axes[-1].size) * array.width, 32)
                if array.axes
                else 32
            )
            is_strided = (
                bool(array.axes) and trial.get(array.axes[-1], 2**31) < array.axes[-1].size and size > row
            )
            total += steps * size * (1 + is_strided * 128 / row)
        # The first tile's load and the last one's store overlap with nothing.
        return -(-blocks // cores) * (total + _OVERHEAD_BYTES) + footprint.moved(trial) / 2

    cut = {axis for axes in shared for axis in axes}
    before = dict(tiles)
    for axes in (*shared, *shared):
        extent, size = axes[0].size, tiles[axes[0]]
        grain = (
            (256 if size >= 1024 else 64 if size >= 64 else 16)
            if axes in contiguous
            else 8
            if size > 32
            else 1
        )
        sizes = {size, *range(grain, min(2 * size, extent, _MOST_ROWS * grain), grain)}
        trials = [tiles | dict.fromkeys(axes, other) for other in sorted(sizes, reverse=True)]
        tiles.update(min((trial for trial in trials if footprint.size(trial) <= budget), key=time))
    return tiles != before
