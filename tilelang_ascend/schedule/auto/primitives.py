"""Carry a tiling out with the primitives of `s_tir.Schedule`, as a user could by hand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import s_tir

from tilelang_ascend.schedule.auto.costs import Tiles
from tilelang_ascend.schedule.auto.graph import Axis, Stage, StageGraph
from tilelang_ascend.schedule.auto.tiling import CubeTiling, VectorTiling
from tilelang_ascend.schedule.auto.write import block_names
from tilelang_ascend.schedule.grid import BLOCK, VECTOR_CORE
from tilelang_ascend.schedule.stagger import STAGGER
from tilelang_ascend.tile_ir import Space, const_int


@dataclass
class _Nest:
    """A stage's loops after tiling, outermost first."""

    block: Any
    grid: Any
    steps: list[Any]
    """The stage's own loops over tiles."""


def _tile(
    sch: s_tir.Schedule,
    graph: StageGraph,
    stage: Stage,
    shared: Sequence[Axis],
    tiles: Tiles,
    rows: Axis | None = None,
    levels: Sequence[int] = (),
) -> _Nest:
    """Split and reorder. `rows` is cut further, into as many parts as each of `levels` says."""
    block = sch.get_sblock(block_names(graph)[stage])
    loops = sch.get_loops(block)
    outer, middle, inner = {}, [], []
    for axis, loop in zip(stage.domain, loops, strict=True):
        size, extent = tiles.get(axis), const_int(axis.extent)
        if axis is rows and size is not None:
            for parts in levels:
                size //= parts
            outer[axis], *middle, low = sch.split(loop, [None, *levels, size])
            inner.append(low)
        elif size is None or (extent is not None and size >= extent and axis not in shared):
            inner.append(loop)
        elif size == 1:
            outer[axis] = loop
        else:
            outer[axis], low = sch.split(loop, [None, min(size, extent or size)])
            inner.append(low)
    grid = [outer.pop(axis) for axis in shared]
    order = [*grid, *middle, *outer.values(), *inner]
    if len(order) > 1:
        sch.reorder(*order)
    grid = grid or [sch.add_unit_loop(order[0] if order else block)]
    return _Nest(block, sch.fuse(*grid) if len(grid) > 1 else grid[0], list(outer.values()))


def _merged(sch: s_tir.Schedule, loops: Sequence[Any]) -> Any:
    return sch.merge(*loops) if len(loops) > 1 else loops[0]


def apply_vector_tiling(sch: s_tir.Schedule, tiling: VectorTiling, graph: StageGraph) -> None:
    nests = [
        _tile(sch, graph, stage, tiling.group.shared_in(stage), tiling.tiles) for stage in tiling.group.stages
    ]
    for stage, nest in zip(tiling.group.stages, nests, strict=True):
        if not graph.is_param(stage.buffer):
            sch.set_scope(nest.block, 0, Space.UB.value)
    grid = _merged(sch, [nest.grid for nest in nests])
    for nest in nests:
        if nest.steps:  # merging renews the loops
            sch.annotate(sch.get_loops(nest.block)[len(nest.steps)], "num_stages", 2)
    sch.bind(grid, BLOCK)


def apply_cube_tiling(sch: s_tir.Schedule, tiling: CubeTiling, graph: StageGraph) -> None:
    def tile(stage: Stage, levels: Sequence[int] = ()) -> _Nest:
        rows = tiling.rows[stage] if tiling.rows and levels else None
        return _tile(sch, graph, stage, [axes[stage] for axes in tiling.shared], tiling.tiles, rows, levels)

    product = tile(tiling.product)
    sch.set_scope(product.block, 0, Space.L0C.value)
    for stage in reversed(tiling.operands):
        block = sch.get_sblock(block_names(graph)[stage])
        sch.set_scope(block, 0, (Space.L1 if stage.buffer in tiling.product.inputs else Space.UB).value)
        sch.compute_at(block, (product.steps or [product.grid])[-1])
    if tiling.rows is None:
        epilogue = [tile(stage) for stage in tiling.epilogue]
    else:
        fetch, *rest = tiling.epilogue
        strips = tiling.tiles[tiling.rows[fetch]] // 2 // tiling.strip
        epilogue = [tile(fetch, [2]), *(tile(stage, [2, strips]) for stage in rest)]
    for stage, nest in zip(tiling.epilogue, epilogue, strict=True):
        if not graph.is_param(stage.buffer):
            sch.set_scope(nest.block, 0, Space.UB.value)
    grid = _merged(sch, [nest.grid for nest in (product, *epilogue)])
    if tiling.rows is not None:
        _merged(sch, [sch.get_loops(nest.block)[1] for nest in epilogue])
        strip = _merged(sch, [sch.get_loops(nest.block)[2] for nest in epilogue[1:]])
        sch.annotate(strip, "num_stages", 2)
        sch.bind(sch.get_loops(epilogue[0].block)[1], VECTOR_CORE)
    if product.steps:
        steps = sch.get_loops(product.block)[len(product.steps)]
        sch.annotate(steps, "num_stages", 2)
        sch.annotate(steps, STAGGER, 1)
    sch.bind(grid, BLOCK)
    if any(const_int(axis.extent) is None for axis in tiling.product.reduced):  # there may be no first step
        sch.decompose_reduction(product.block, sch.get_loops(product.block)[1])
