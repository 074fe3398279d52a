"""Does a long reduction with few results in two steps, so that the first can use every core."""

from __future__ import annotations

import math
from dataclasses import replace

from tvm import tirx

from tilelang_ascend.frontends.hfusion.graph import Node, TensorGraph
from tilelang_ascend.schedule.auto.graph import Axis, Stage, index_of
from tilelang_ascend.schedule.auto.matmul import Matmul
from tilelang_ascend.tile_ir import Space, const_int, dtype_of, new_buffer, substitute
from tilelang_ascend.tile_ir.exprs import loads

# Less work than this is over before the cores could meet at a barrier.
_SMALLEST = 2**17
# Results that lie side by side are handled this many at a time, so they keep that many fewer cores busy.
_ROW = 64


def split_reductions(graph: TensorGraph, cores: int) -> TensorGraph:
    nodes = [each for node in graph.nodes for each in _split(node, cores)]
    return replace(graph, nodes=tuple(nodes))


def _split(stage: Node, cores: int) -> list[Node]:
    if not isinstance(stage, Stage) or not stage.reduced or stage.size < _SMALLEST or Matmul.of(stage):
        return [stage]
    results = math.prod(axis.size for axis in stage.axes)
    if _busy_cores(stage, results) * 4 > cores:
        return [stage]
    long = next(axis for axis in stage.reduced if axis.size > 1) if stage.size > results else None
    if long is None or long.size * _busy_cores(stage, results) < cores:
        return [stage]
    count = _part_count(long, cores)
    part, step = Axis.new("part", count), Axis.new(long.var.name, (long.extent + count - 1) // count)
    position = part.var * step.extent + step.var
    value = substitute(stage.value, {long.var: position})
    if const_int(long.extent) is None or long.size % count:
        value = tirx.if_then_else(position < long.extent, value, stage.init)
    axes = (part, *stage.axes)
    name = f"{stage.name}_parts"
    parts = new_buffer(name, [axis.extent for axis in axes], dtype_of(stage.buffer), Space.GM, stage.span)
    reduced = tuple(step if axis is long else axis for axis in stage.reduced)
    first = replace(stage, name=name, buffer=parts, axes=axes, value=value, reduced=reduced)
    second = replace(stage, value=tirx.BufferLoad(parts, index_of(axes)), reduced=(part,))
    return [first.with_new_axes(), second.with_new_axes()]


def _busy_cores(stage: Stage, results: int) -> int:
    last = {load.indices[-1] for load in loads(stage.value) if len(load.indices)}
    return max(results // _ROW, 1) if any(axis.var in last for axis in stage.axes) else results


def _part_count(axis: Axis, cores: int) -> int:
    """If it can be, a count that divides the axis, and that leaves few cores idle in the last round."""
    size = const_int(axis.extent)
    counts = [count for count in range(max(cores // 2, 2), 8 * cores) if size and size % count == 0]
    return min(counts, key=lambda count: -(-count // cores) / count, default=min(cores, axis.size))
