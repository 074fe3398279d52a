"""Choose the shapes in which a graph's buffers are seen, so that its indices are plain axes.

A reshape moves no data. Axes are split until every `//` and `%` is gone, and then neighbours that
always go together are merged, which leaves an elementwise graph with one long axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import accesses, linear, same, subexpressions, variables
from tilelang_ascend.schedule.auto.graph import Axis, Stage, StageGraph, index_of, typical
from tilelang_ascend.schedule.views import flat_index, flattened, reshaped, unflattened
from tilelang_ascend.tile_ir import as_expr, const_int, simplify, substitute


def simplify_shapes(graph: StageGraph) -> StageGraph:
    graph = _flatten_reshaped_inputs(_drop_unit_axes(graph))
    while (finer := _split_once(graph)) is not None:
        graph = finer
    while (coarser := _merge_once(graph)) is not None:
        graph = coarser
    return graph


def _buffers(graph: StageGraph) -> list[ir.Var]:
    found = [buffer for stage in graph.stages for buffer, _ in accesses(stage.value)]
    return list(dict.fromkeys([*found, *(stage.buffer for stage in graph.stages)]))


def _regrouped(
    graph: StageGraph, buffer: ir.Var, dim: int, count: int, sizes: Sequence[ir.Expr]
) -> StageGraph:
    """With `count` axes of `buffer` from `dim` on seen as axes of `sizes`."""
    shape = list(buffer.ty.shape)
    old_sizes = shape[dim : dim + count]
    view = reshaped(buffer, [*shape[:dim], *sizes, *shape[dim + count :]])

    def indices(at: Sequence[ir.Expr]) -> list[ir.Expr]:
        at = list(at)
        at[dim : dim + count] = unflattened(_flattened(at[dim : dim + count], old_sizes), sizes)
        return at

    stages = []
    for stage in graph.stages:
        if stage.buffer.same_as(buffer):
            axes, value = _regrouped_axes(stage.axes, stage.value, dim, count, sizes)
            stage = replace(stage, buffer=view, axes=axes).with_value(value, graph.sizes)
        stages.append(stage)
    return graph.with_stages(stages).redirected(buffer, view, indices)


def _regrouped_axes(
    axes: tuple[Axis, ...], value: ir.Expr, dim: int, count: int, sizes: Sequence[ir.Expr]
) -> tuple[tuple[Axis, ...], ir.Expr]:
    old = axes[dim : dim + count]
    name = old[0].var.name if old else "unit"
    new = [Axis.new(name if len(sizes) == 1 else f"{name}_{at}", size) for at, size in enumerate(sizes)]
    places = unflattened(flattened(index_of(new), sizes), [x.extent for x in old])
    value = substitute(value, {axis.var: place for axis, place in zip(old, places, strict=True)})
    return (*axes[:dim], *new, *axes[dim + count :]), value


def _flattened(indices: Sequence[ir.Expr], sizes: Sequence[ir.Expr]) -> ir.Expr:
    if len(indices) == 2 and isinstance(indices[0], tirx.FloorDiv) and isinstance(indices[1], tirx.FloorMod):
        high, low = indices  # TVM does not put these together again if the size is symbolic
        if same([high.a, high.b, low.b], [low.a, sizes[1], sizes[1]]):
            return low.a
    return flattened(indices, sizes)


def _with_reduced(
    graph: StageGraph, stage: Stage, dim: int, count: int, sizes: Sequence[ir.Expr]
) -> StageGraph:
    reduced, value = _regrouped_axes(stage.reduced, stage.value, dim, count, sizes)
    return graph.replaced(stage, replace(stage, reduced=reduced).with_value(value, graph.sizes))


def _drop_unit_axes(graph: StageGraph) -> StageGraph:
    for at in range(len(graph.stages)):
        for dim in reversed(range(len(graph.stages[at].reduced))):
            if const_int(graph.stages[at].reduced[dim].extent) == 1:
                graph = _with_reduced(graph, graph.stages[at], dim, 1, [])
    while True:
        units = [(x, dim) for x in _buffers(graph) for dim, n in enumerate(x.ty.shape) if const_int(n) == 1]
        unit = next(((x, dim) for x, dim in units if dim not in graph.picked_axes(x)), None)
        if unit is None:
            return graph
        graph = _regrouped(graph, *unit, 1, [])


def _flatten_reshaped_inputs(graph: StageGraph) -> StageGraph:
    """An input may be split at other places than its own axes, if it is flattened first."""
    written = {stage.buffer for stage in graph.stages}
    for buffer in _buffers(graph):
        shape = list(buffer.ty.shape)
        if buffer in written or len(shape) < 2 or typical(simplify(math.prod(shape))) >= 2**31:
            continue
        before, after = True, True
        for stage in graph.readers(buffer):
            axes, facts = index_of(stage.domain), stage.facts(graph.sizes)
            for at in (at for source, at in accesses(stage.value) if source.same_as(buffer)):
                before &= all(linear(index, axes) for index in at)
                after &= linear(flat_index(at, shape, facts), axes) is not None
        if after and not before and not graph.picked_axes(buffer):
            graph = _regrouped(graph, buffer, 0, len(shape), [simplify(math.prod(shape))])
    return graph


def _split_once(graph: StageGraph) -> StageGraph | None:
    for stage in graph.stages:
        if finer := _split_axis(graph, stage):
            return finer
        axes, facts = index_of(stage.domain), stage.facts(graph.sizes)
        for buffer, indices in accesses(stage.value):
            for dim, index in enumerate(indices):
                form = linear(index, axes)
                if form is None or len(form.steps) < 2 or dim in graph.picked_axes(buffer):
                    continue
                step, size = max(map(abs, form.steps.values())), buffer.ty.shape[dim]
                divides = step > 1 and facts.proves(tirx.EQ(size % step, 0))
                if divides and linear(facts.simplify(index // step), axes) and not facts.proves(size <= step):
                    return _regrouped(graph, buffer, dim, 1, [simplify(size // step), as_expr(step)])
    return None


def _split_axis(graph: StageGraph, stage: Stage) -> StageGraph | None:
    for part in subexpressions(stage.value):
        divisor = const_int(part.b) if isinstance(part, tirx.FloorDiv | tirx.FloorMod) else None
        form = linear(part.a, index_of(stage.domain)) if divisor else None
        if divisor is None or form is None:
            continue
        for dim, axis in enumerate(stage.domain):
            step = abs(form.steps.get(axis.var, 0))
            width = divisor // step if step > 0 and divisor % step == 0 else 0
            if width < 2 or const_int(simplify(axis.extent % width)) != 0 or const_int(axis.extent) == width:
                continue
            sizes = [simplify(axis.extent // width), as_expr(width)]
            if dim < len(stage.axes):
                return _regrouped(graph, stage.buffer, dim, 1, sizes)
            return _with_reduced(graph, stage, dim - len(stage.axes), 1, sizes)
    return None


def _merge_once(graph: StageGraph) -> StageGraph | None:
    for stage in graph.stages:
        for dim in range(len(stage.domain) - 1):
            if (pairs := _neighbours(graph, stage, dim)) is None:
                continue
            buffers, reductions = pairs
            for at, first in reductions.items():
                size = math.prod(axis.extent for axis in graph.stages[at].reduced[first : first + 2])
                graph = _with_reduced(graph, graph.stages[at], first, 2, [simplify(size)])
            for buffer, first in buffers.items():
                size = math.prod(buffer.ty.shape[first : first + 2])
                graph = _regrouped(graph, buffer, first, 2, [simplify(size)])
            return graph
    return None


def _neighbours(graph: StageGraph, start: Stage, dim: int) -> tuple[dict[ir.Var, int], dict[int, int]] | None:
    """All that must merge along with axes `dim` and `dim + 1` of `start`, if all of it can.

    Gives the first of the two axes for each buffer, and for each stage that reduces over them.
    """
    buffers: dict[ir.Var, int] = {}
    stages = {start: dim}
    pending = [start]

    def join(stage: Stage, first: int) -> bool:
        if stage not in stages:
            pending.append(stage)
        return stages.setdefault(stage, first) == first

    def join_buffer(buffer: ir.Var, first: int) -> bool:
        if buffer in buffers:
            return buffers[buffer] == first
        buffers[buffer] = first
        for stage in graph.stages:
            if stage.buffer.same_as(buffer) and not join(stage, first):
                return False
            for at in (at for source, at in accesses(stage.value) if source.same_as(buffer)):
                place = _place_of_pair(list(at)[first : first + 2], index_of(stage.domain))
                if place is None or not join(stage, place):
                    return False
        return True

    while pending:
        stage = pending.pop()
        first = stages[stage]
        pair = stage.domain[first : first + 2]
        axes, explained = index_of(pair), 0
        if first == len(stage.axes) - 1 or pair[0].size * pair[1].size >= 2**31:
            return None
        if first < len(stage.axes) and not join_buffer(stage.buffer, first):
            return None
        for buffer, at in accesses(stage.value):
            if (place := _place_of_pair(axes, list(at))) is not None:
                whole = same(list(buffer.ty.shape)[place : place + 2], [axis.extent for axis in pair])
                if not whole or not join_buffer(buffer, place):
                    return None
                explained += 2
        if explained != sum(
            isinstance(x, ir.Var) and x in variables(axes) for x in subexpressions(stage.value)
        ):
            return None
    reductions = {
        graph.stages.index(x): first - len(x.axes) for x, first in stages.items() if first >= len(x.axes)
    }
    return buffers, reductions


def _place_of_pair(pair: list[ir.Expr], among: list[ir.Expr]) -> int | None:
    return next((at for at in range(len(among) - 1) if same(among[at : at + 2], pair)), None)
