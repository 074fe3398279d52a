"""Choose, for each group of stages, what stays on chip and how its loops are tiled."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm import ir

from ascend_target.chips import Chip
from tilelang_ascend.analysis.indices import load_at, map_accesses, same
from tilelang_ascend.analysis.updates import as_drained
from tilelang_ascend.schedule.auto import slowdowns
from tilelang_ascend.schedule.auto.costs import Tiles, UbEstimate
from tilelang_ascend.schedule.auto.fuse import (
    drop_empty_work,
    inline,
    load_inputs_once,
    separate_results,
    split_concatenations,
)
from tilelang_ascend.schedule.auto.graph import Axis, Stage, StageGraph
from tilelang_ascend.schedule.auto.groups import StageGroup, find_groups
from tilelang_ascend.schedule.auto.matmul import (
    Matmul,
    cube_tiles,
    matrices_last,
    operand_stages,
    with_plain_relu,
)
from tilelang_ascend.schedule.auto.reshape import simplify_shapes
from tilelang_ascend.schedule.auto.tiles import vector_tiles
from tilelang_ascend.schedule.views import reshaped
from tilelang_ascend.tile_ir import const_int

# The footprint is an estimate, and the vendor's library takes some scratch of its own.
_USABLE_UB = 0.94


@dataclass(frozen=True, eq=False)
class VectorTiling:
    group: StageGroup
    tiles: Tiles

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.group.stages


@dataclass(frozen=True, eq=False)
class CubeTiling:
    """Operands go to L1 and the product to L0C. The epilogue leaves from there, or works in UB."""

    operands: tuple[Stage, ...]
    product: Stage
    epilogue: tuple[Stage, ...]
    shared: tuple[dict[Stage, Axis], ...]
    tiles: Tiles
    rows: dict[Stage, Axis] | None = None
    """The axis that the two vector cores halve, if they are needed. The first epilogue stage fetches."""
    strip: int = 0
    """How many rows the rest of the epilogue takes at a time."""

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.operands, self.product, *self.epilogue)


@dataclass(frozen=True, eq=False)
class Tiling:
    graph: StageGraph
    parts: tuple[VectorTiling | CubeTiling, ...]
    drawback: str | None = None
    """Why several kernels would be much faster, if they would."""


def choose_tiling(graph: StageGraph, chip: Chip) -> Tiling:
    graph = separate_results(drop_empty_work(graph))
    if not any(graph.is_param(stage.buffer) for stage in graph.stages):
        return Tiling(graph.with_stages([]), ())
    # Keeping what several stages use saves loads and arithmetic, but needs whole rows on chip.
    lean = _arranged(inline(graph, keep_shared=False), share_inputs=False)
    products = [product for stage in lean.stages if (product := Matmul.of(stage))]
    if products:
        lean = with_plain_relu(lean, products[0])
        return _plan_cube(lean, products, chip)
    kept = _arranged(inline(graph, keep_shared=True), share_inputs=True)
    is_parallel = _fewest_parts(kept) >= min(_fewest_parts(lean), 4 * chip.vector_cores)
    if is_parallel and (parts := _plan_vector(kept, chip, whole_rows=True)):
        return Tiling(kept, parts, _drawback(kept, parts, chip))
    if parts := _plan_vector(lean, chip, whole_rows=False):
        return Tiling(lean, parts, _drawback(lean, parts, chip))
    stage = max(
        (x for x in lean.stages if not lean.is_param(x.buffer)), key=lambda x: x.size, default=lean.stages[0]
    )
    shape = ", ".join(str(axis.extent) for axis in stage.axes)
    raise stage.refusal(f"its result of shape ({shape}) is needed across blocks, and may not fit in UB")


def _drawback(graph: StageGraph, parts: tuple[VectorTiling, ...], chip: Chip) -> str | None:
    tiles = {axis: size for part in parts for axis, size in part.tiles.items()}
    return (
        slowdowns.idle_cores(graph, chip)
        or slowdowns.scattered_reads(graph)
        or slowdowns.repeated_math(graph, tiles, chip)
    )


def _arranged(graph: StageGraph, share_inputs: bool) -> StageGraph:
    graph = matrices_last(split_concatenations(simplify_shapes(graph)))
    return load_inputs_once(graph) if share_inputs else graph


def _fewest_parts(graph: StageGraph) -> int:
    return max(find_groups(graph), key=lambda group: group.main.size).independent_parts


def _plan_vector(graph: StageGraph, chip: Chip, whole_rows: bool) -> tuple[VectorTiling, ...] | None:
    groups = find_groups(graph)
    budget = int(chip.ub_bytes * _USABLE_UB) // len(groups)
    plans = []
    for group in groups:
        tiles = vector_tiles(group, graph, budget, chip.vector_cores, whole_rows)
        if tiles is None or (whole_rows and _has_short_rows(group, tiles, graph)):
            return None
        plans.append(VectorTiling(group, tiles))
    return tuple(plans)


def _has_short_rows(group: StageGroup, tiles: Tiles, graph: StageGraph) -> bool:
    """Whether whole columns fit only in tiles so narrow that their copies crawl."""
    last = {array.axes[-1] for array in UbEstimate(group.stages, graph).transfers if len(array.axes) > 1}
    return any(tiles.get(axis, axis.size) < min(axis.size, 64) for axis in last)


def _plan_cube(graph: StageGraph, products: list[Matmul], chip: Chip) -> Tiling:
    product, *others = products
    if others:
        raise others[0].stage.refusal(
            f"a kernel holds one matrix product, and block {product.stage.name} is one"
        )
    stage = product.stage
    for other in graph.stages:
        if other.buffer in stage.inputs:
            raise stage.refusal(f"its operand needs all of block {other.name} first")
    groups = find_groups(graph)
    group = next(group for group in groups if stage in group.stages)
    for unrelated in groups:
        if unrelated is not group:
            raise unrelated.main.refusal(f"it does not use the matrix product {stage.name}")
    shared = {axes[stage]: axes for axes in group.shared}
    whole = {axis for axis in stage.axes if axis not in shared}
    epilogue = [other for other in group.stages if other is not stage]
    refusal = epilogue[-1].refusal(
        f"it needs more of the matrix product {stage.name} at once than fits on chip"
    )
    if whole - {product.n} or any(
        const_int(x.extent) is None for s in epilogue for x in s.domain if x not in group.shared_in(s)
    ):
        raise refusal

    direct = len(epilogue) == 1 and _only_drains(epilogue[0], product)
    # Half of the product's tile is in each UB, and takes at most a third of it.
    sizes = cube_tiles(product, chip, whole, chip.l0c_bytes if direct else chip.ub_bytes // 6)
    if sizes is None:
        raise refusal
    tiles = {axis: sizes.get(key, 1) for key, axes in shared.items() for axis in axes.values()}
    tiles |= {axis: sizes.get(axis, 1) for axis in stage.reduced}
    operands, multiply = operand_stages(product)
    links = [{**axes, multiply: key} for key, axes in shared.items()]
    cube = CubeTiling(tuple(operands), multiply, tuple(epilogue), tuple(links), tiles)
    if not direct:
        with_vectors = _with_vector_epilogue(cube, product.m, graph, chip)
        if with_vectors is None:
            raise refusal
        cube = with_vectors
    return Tiling(
        graph.with_stages(cube.stages),
        (cube,),
        slowdowns.slow_product(product, sizes, not direct, graph, chip),
    )


def _only_drains(stage: Stage, product: Matmul) -> bool:
    load, _ = as_drained(stage.value)
    if not isinstance(load, ir.TensorLoad) or stage.combine is not None:
        return False
    axes = [axis.var for axis in stage.axes]
    return (
        len(load.indices) == len(axes)
        and all(isinstance(x, ir.Var) for x in load.indices)
        and same(load.indices[-1], axes[-1])
    )


def _with_vector_epilogue(cube: CubeTiling, m: Axis, graph: StageGraph, chip: Chip) -> CubeTiling | None:
    """Fetch the product into UB, and cut the work on it into strips of rows that fit beside it."""
    product = cube.product
    own = {axis: Axis.new(axis.var.name, axis.extent) for axis in product.axes}
    buffer = reshaped(product.buffer, product.buffer.ty.shape, name=f"{product.name}_ub")
    value = load_at(product.buffer, [axis.var for axis in own.values()])
    fetch = Stage(buffer.name, buffer, tuple(own.values()), value, product.span)

    def from_ub(stage: Stage) -> Stage:
        value = map_accesses(stage.value, lambda x, at: (buffer, at) if x.same_as(product.buffer) else None)
        return replace(stage, value=value)

    renewed = {stage: from_ub(stage) for stage in cube.epilogue}
    shared = [
        {renewed.get(s, s): x for s, x in axes.items()} | {fetch: own[axes[product]]} for axes in cube.shared
    ]
    tiles = {**cube.tiles, **{new: cube.tiles[old] for old, new in own.items() if old in cube.tiles}}
    rows = next(axes for axes in shared if axes[product] is m)
    half = tiles[m] // 2
    columns = product.axes[-1]
    budget = chip.ub_bytes * _USABLE_UB - half * tiles.get(columns, columns.size) * 4
    footprint = UbEstimate(list(renewed.values()), graph)
    for strip in (size for size in range(half, 0, -1) if half % size == 0):
        if footprint.size(tiles | dict.fromkeys(rows.values(), strip)) <= budget:
            epilogue = (fetch, *renewed.values())
            return CubeTiling(cube.operands, product, epilogue, tuple(shared), tiles, rows, strip)
    return None
