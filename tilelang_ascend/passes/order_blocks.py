"""Choose which of the author's blocks each core runs, and in what order.

A launch with more blocks than cores pays for each extra wave, and no block's loads overlap the work
of the block before. So each core gets one block that loops over the author's. `T.use_swizzle`
renumbers a 2-D grid so that the blocks that run together share more of their operands in L2.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tvm import ir, sym, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import cores_needed, is_split_by_hand
from tilelang_ascend.analysis.indices import same
from tilelang_ascend.analysis.uses import own_uses, variables_in
from tilelang_ascend.errors import CompileError, warn
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Core, Launch, Region, Semantics, Space, allocations, layout, ops_of
from tilelang_ascend.tile_ir.annotations import KernelNotes, LoopNotes
from tilelang_ascend.tile_ir.exprs import nodes_of
from tilelang_ascend.tile_ir.origin import Origin, Step
from tilelang_ascend.tile_ir.semantics import VectorCores
from tilelang_ascend.tile_ir.signatures import Copy
from tilelang_ascend.tile_ir.sync_ops import Sync

_LARGEST_WORKSPACE = 256 << 20
_WAVES_COMPARED = 32
_MOST_TURNS = 512  # The simulator's checks of a lock grow with the square of this.


def order_blocks(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    launch = Launch.of(func)
    optimize = options.optimize and options.planned
    if optimize and (panel := KernelNotes.of(func).swizzle):
        launch = _swizzled(launch, panel)
    pairs_cores = Core.CUBE in cores_needed(launch.body) or is_split_by_hand(launch.body)
    pairs_cores |= Semantics.of(func).vector_cores in (VectorCores.BOTH, VectorCores.SHARED)
    cores = options.chip.cube_cores if pairs_cores else options.chip.vector_cores
    authors, waves = Launch.of(func), []
    takes_turns = any(op.fetches for op in ops_of(Copy, launch.body))
    if takes_turns:  # A core has one turn at the lock, which would then cover all the work of its blocks.
        optimize = not sym.Analyzer().can_prove(launch.blocks <= _MOST_TURNS)
    is_one_wave = sym.Analyzer().can_prove(launch.blocks <= cores)
    if not is_one_wave and _should_persist(
        launch, optimize and not _would_hide_a_race(authors, cores), options
    ):
        launch = _persistent(launch, cores, authors.block)
        if takes_turns:  # Each block reads what the one before wrote, as in any loop.
            launch = replace(launch, body=tile_ir.changed(launch.body, annotations={}))
        waves = [launch.body.loop_var]
    # The bindings that these steps have put first lead from the launch's block to the author's.
    block = authors.block
    added = tile_ir.statements(launch.body.body if waves else launch.body)
    for bind in reversed(added[: len(added) - len(tile_ir.statements(authors.body))]):
        block = tile_ir.substitute(block, {bind.var: bind.value})
    return KernelNotes(authors_block=(block, *waves)).added_to(func.with_body(launch.to_stmt(), func.span))


def _should_persist(launch: Launch, optimize: bool, options: Options) -> bool:
    """Each block has a workspace of its own, so a large or unknown grid persists even unoptimised."""
    allocs = (stmt.buffer for stmt in allocations(launch.body))
    workspace = sum(layout.size_bytes(b) for b in allocs if tile_ir.space_of(b) is Space.WORKSPACE)
    blocks = tile_ir.const_int(tile_ir.simplify(launch.blocks))
    flags = list(ops_of(Sync, launch.body))
    if not flags and options.auto_sync:
        return optimize or (workspace > 0 and (blocks is None or blocks * workspace > _LARGEST_WORKSPACE))
    # The author's flags were written for one block, and a barrier for blocks that all run at once.
    if workspace > 0 and blocks is None:
        raise CompileError(
            "a kernel with its own flags needs a static grid to pass tiles between cube and vector cores",
            flags[0] if flags else launch,
            hint="leave the flags to the compiler, or launch a fixed number of blocks and loop inside them",
        )
    return False


def _would_hide_a_race(launch: Launch, cores: int) -> bool:
    """Whether blocks that store to one place would all land on one core, where the simulator sees order."""
    blocks = tile_ir.const_int(tile_ir.simplify(launch.blocks)) or cores * _WAVES_COMPARED
    dtype = tile_ir.dtype_of(launch.block)

    def start(region: Region, block: int) -> list[ir.Expr]:
        return [
            tile_ir.simplify(tile_ir.substitute(low, {launch.block: tirx.IntImm(dtype, block)}))
            for low in region.mins
        ]

    stores = [op.out for op in ops_of(Copy, launch.body)]
    stores += [
        Region.of(stmt.buffer, stmt.indices)
        for stmt in tile_ir.walk(launch.body)
        if isinstance(stmt, tirx.BufferStore)
    ]
    for region in (region for region in stores if region.space is Space.GM):
        first = start(region, 0)
        on_core_zero = range(cores, blocks, cores)[:_WAVES_COMPARED]
        if not same(first, start(region, 1)) and any(same(first, start(region, b)) for b in on_core_zero):
            return True
    return False


def _persistent(launch: Launch, cores: int, authors_block: ir.Var) -> Launch:
    dtype = tile_ir.dtype_of(launch.block)
    core, wave = ir.Var("core", dtype), ir.Var("wave", dtype)
    blocks = tile_ir.simplify(tirx.Cast(dtype, launch.blocks))

    def position(wave: ir.Expr) -> ir.Expr:
        if not _is_uneven(launch):
            return core
        # Every other wave runs backwards, which evens out work that grows with the block's number.
        return core + wave % 2 * (cores - 1 - 2 * core)

    full = blocks // cores
    waves = tile_ir.simplify(full + tirx.Cast(dtype, tile_ir.as_expr(position(full) < blocks % cores)))
    if tile_ir.const_int(tile_ir.simplify(blocks % cores)) == 0:
        waves = tile_ir.simplify(full)
    # The min changes no value. It lets later passes prove that the block is inside the grid.
    block = tirx.Bind(launch.block, tirx.Min(wave * cores + position(wave), blocks - 1), launch.span)
    body = tile_ir.seq([block, launch.body])
    notes = LoopNotes(
        persistent=tuple(var.name for var in dict.fromkeys([launch.block, authors_block]))
    ).encoded()
    span = launch.span and Origin.at(launch.span, step=Step(0, is_wave=True))
    loop = tirx.For(wave, tirx.IntImm(dtype, 0), waves, tirx.ForKind.SERIAL, body, None, notes, span=span)
    return replace(launch, block=core, blocks=tile_ir.simplify(tirx.min(blocks, cores)), body=loop)


def _is_uneven(launch: Launch) -> bool:
    """Whether some loop's trip count depends on the block, as in causal attention."""
    dependent = {launch.block}
    for stmt in tile_ir.walk(launch.body):
        if own_uses(stmt).reads & dependent:
            if isinstance(stmt, tirx.For):
                return True
            if isinstance(stmt, tirx.Bind):
                dependent.add(stmt.var)
    return False


def _swizzled(launch: Launch, panel: int) -> Launch:
    """Walk the grid in panels of `panel` rows, column by column."""
    divisors = [
        remainder.b
        for remainder in nodes_of(tirx.FloorMod, launch.body)
        if remainder.a.same_as(launch.block) and variables_in(remainder.b) <= variables_in(launch.blocks)
    ]
    whole = [d for d in divisors if tile_ir.const_int(tile_ir.simplify(launch.blocks % d)) == 0]
    if not whole:
        warn("T.use_swizzle has no effect: the kernel takes no `cid % columns` that divides its grid", launch)
        return launch
    commonest = Counter(map(str, whole)).most_common(1)[0][0]
    columns = next(d for d in whole if str(d) == commonest)
    order = ir.Var("order", launch.block.ty)
    first_row, inside = order // (columns * panel) * panel, order % (columns * panel)
    height = tirx.min(launch.blocks // columns - first_row, panel)
    block = (first_row + inside % height) * columns + inside // height
    bind = tirx.Bind(launch.block, tirx.max(tirx.min(block, launch.blocks - 1), 0), launch.span)
    return replace(launch, block=order, body=tile_ir.seq([bind, launch.body]))
