"""Choose each movable buffer's memory from its uses, and mirror it for readers that need another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import core_needed
from tilelang_ascend.analysis.indices import map_loads
from tilelang_ascend.analysis.uses import loaded_elements, own_uses, slice_for, uses
from tilelang_ascend.tile_ir import Core, Region, Space, TileOp, allocations, layout, ops_of
from tilelang_ascend.tile_ir.annotations import BufferNotes
from tilelang_ascend.tile_ir.restructure import buffer_like, for_each_matrix, with_children
from tilelang_ascend.tile_ir.signatures import Broadcast, Copy, CubeOp, Gemm, LoadOperand, Move, Producer
from tilelang_ascend.tile_ir.walk import Piece


@dataclass
class _Roles:
    """How a kernel uses one buffer."""

    product: bool = False
    operand: bool = False
    copied: bool = False
    computed_on: bool = False
    """Read by a vector op or by the scalar unit."""
    written_in_ub: bool = False
    """Written in a way that L1 cannot take."""
    written_from_chip: bool = False
    sections: set[Core | None] = field(default_factory=set)

    def memories(self) -> tuple[Space, ...]:
        """The home first, then the memories that only readers need."""
        if self.product:
            return (Space.L0C, *[Space.UB] * self.computed_on, *[Space.L1] * self.operand)
        if self.operand and not (self.copied or self.computed_on or self.written_in_ub):
            return (Space.L1,)
        if self.sections == {Core.CUBE} and not (self.computed_on or self.written_from_chip):
            return (Space.L1,)
        return (Space.UB, *[Space.L1] * self.operand)

    @property
    def only_loaded(self) -> bool:
        return not (self.product or self.written_in_ub or self.written_from_chip)


def place_l0_operands(body: tirx.Stmt) -> tirx.Stmt:
    """The fragments that a gemm takes from L0A and L0B get those memories."""
    spaces = {op.out.buffer: Space.L0A for op in ops_of(LoadOperand, body)}
    for op in ops_of(Gemm, body) if spaces else ():
        spaces |= {op.a.buffer: Space.L0A, op.b.buffer: Space.L0B} if op.from_l0 else {}
    fragments = (buffer for buffer in spaces if tile_ir.space_of(buffer) is Space.FRAGMENT)
    return tile_ir.substitute(body, {buffer: buffer_like(buffer, spaces[buffer]) for buffer in fragments})


def choose_memories(body: tirx.Stmt, movable: Collection[Space]) -> tirx.Stmt:
    roles: dict[ir.Var, _Roles] = defaultdict(_Roles)
    _collect_roles(body, None, roles)
    homes: dict[ir.Var, ir.Var] = {}
    mirrors: dict[Space, dict[ir.Var, ir.Var]] = {Space.UB: {}, Space.L1: {}}
    loaded_twice = set()
    for stmt in allocations(body):
        if tile_ir.space_of(stmt.buffer) in movable:
            first, *others = roles[stmt.buffer].memories()
            home = homes[stmt.buffer] = buffer_like(stmt.buffer, first)
            for space in others:
                mirrors[space][home] = buffer_like(home, space)
            if others and roles[stmt.buffer].only_loaded:
                loaded_twice.add(home)

    def use_mirrors(stmt: tirx.Stmt) -> list[Piece] | None:
        op = TileOp.of(stmt)
        if op is None:
            return [_with_loads_from(stmt, mirrors[Space.UB])]
        if not isinstance(op, Move):
            mirror = mirrors[Space.L1 if isinstance(op, CubeOp | LoadOperand) else Space.UB]
            ins = (
                replace(x, buffer=mirror.get(x.buffer, x.buffer)) if isinstance(x, Region) else x
                for x in op.ins
            )
            op = op.with_ins(ins)
        ops = [op]
        if isinstance(op, Producer) and (home := op.out.buffer) in loaded_twice:
            ops.append(op.with_outs([replace(op.out, buffer=mirrors[Space.L1][home])]))
        return [_with_loads_from(each.to_stmt(), mirrors[Space.UB]) for each in ops]

    body = tile_ir.substitute(body, homes)
    pairs = [(mirror, home) for by_home in mirrors.values() for home, mirror in by_home.items()]
    if not pairs:
        return body
    body = _allocate_mirrors(tile_ir.rewrite(body, use_mirrors), dict(pairs))
    return _refresh(body, {mirror: home for mirror, home in pairs if home not in loaded_twice})


def mirror_for_cube_scalars(body: tirx.Stmt) -> tirx.Stmt:
    """Let the cube core read, from the workspace, the UB elements that its loops and addresses depend on."""
    on_cube = slice_for(body, lambda stmt: core_needed(stmt) is Core.CUBE)
    loads = [load for stmt in tile_ir.walk(body) if stmt in on_cube for load in loaded_elements(stmt)]
    needed = dict.fromkeys(load.buffer for load in loads if load.space is Space.UB)
    if not needed:
        return body
    mirrors = {home: buffer_like(home, Space.WORKSPACE) for home in needed}

    def redirect(stmt: tirx.Stmt) -> tirx.Stmt:
        rebuilt = with_children(stmt, [redirect(child) for child in tile_ir.children(stmt)])
        return _with_loads_from(rebuilt, mirrors) if stmt in on_cube else rebuilt

    homes = {mirror: home for home, mirror in mirrors.items()}
    return _refresh(_allocate_mirrors(redirect(body), homes), homes)


def _collect_roles(stmt: tirx.Stmt, section: Core | None, roles: dict[ir.Var, _Roles]) -> None:
    for child in tile_ir.children(stmt):
        _collect_roles(child, tile_ir.core_of(stmt) or section, roles)
    for var in own_uses(stmt).touched:
        roles[var].sections.add(section)
    for load in loaded_elements(stmt):
        roles[load.buffer].computed_on = True
    if isinstance(stmt, tirx.BufferStore):
        roles[stmt.buffer].written_in_ub = True
    if (op := TileOp.of(stmt)) is None:
        return
    for source in op.sources:
        roles[source.buffer].operand |= isinstance(op, CubeOp | LoadOperand)
        roles[source.buffer].copied |= isinstance(op, Move)
        roles[source.buffer].computed_on |= not isinstance(op, CubeOp | LoadOperand | Move)
    for out in op.outs:
        is_fill = isinstance(op, Broadcast) and not op.sources
        roles[out.buffer].product |= isinstance(op, CubeOp)
        roles[out.buffer].written_in_ub |= not ((is_fill or isinstance(op, Copy)) and _on_fractals(out))
        roles[out.buffer].written_from_chip |= any(not source.space.is_global for source in op.sources)


def _on_fractals(region: Region) -> bool:
    """Whether a region is a block of a matrix that starts where a fractal does."""
    if len(region.mins) < 2 or region.space.is_global:
        return False
    one_row = tile_ir.const_int(region.extents[-2]) == 1 and tile_ir.static_shape(region.buffer)[-2] > 1
    steps = (layout.FRACTAL_ROWS, layout.BLOCK_BYTES * 8 // max(layout.bits(region.dtype), 8))
    starts = (tile_ir.simplify(low % step) for low, step in zip(region.mins[-2:], steps, strict=True))
    return not one_row and all(tile_ir.const_int(start) == 0 for start in starts)


def _with_loads_from(stmt: tirx.Stmt, mirrors: Mapping[ir.Var, ir.Var]) -> tirx.Stmt:
    """`stmt` with its own scalar loads, and not those of the statements inside, taken from mirrors."""
    if not own_uses(stmt).reads & mirrors.keys():
        return stmt

    def redirect(load: ir.TensorLoad) -> ir.Expr:
        return tirx.BufferLoad(mirrors.get(load.source, load.source), load.indices, load.span)

    inner = tile_ir.children(stmt)
    hollow = with_children(stmt, [tile_ir.seq([])] * len(inner))
    return with_children(map_loads(hollow, redirect), inner)


def _by_home(homes: Mapping[ir.Var, ir.Var]) -> dict[ir.Var, list[ir.Var]]:
    mirrors = defaultdict(list)
    for mirror, home in homes.items():
        mirrors[home].append(mirror)
    return mirrors


def _allocate_mirrors(body: tirx.Stmt, homes: Mapping[ir.Var, ir.Var]) -> tirx.Stmt:
    mirrors = _by_home(homes)

    def change(stmt: tirx.Stmt) -> list[Piece] | None:
        if not isinstance(stmt, tirx.AllocBuffer):
            return None
        # A mirror is the same tile in another memory, so it is a temporary only if that is one.
        allocate = BufferNotes(temporary=BufferNotes.of(stmt).temporary).allocate
        return [stmt, *(allocate(mirror, span=stmt.span) for mirror in mirrors[stmt.buffer])]

    return tile_ir.rewrite(body, change)


def _refresh(body: tirx.Stmt, homes: Mapping[ir.Var, ir.Var]) -> tirx.Stmt:
    """Copy a home to its mirror before a read, outside every statement that leaves the home alone."""
    ranks = {mirror: rank for rank, mirror in enumerate(homes)}
    mirrors = _by_home(homes)

    def visit(body: tirx.Stmt, fresh: set[ir.Var]) -> tirx.Stmt:
        pieces: list[Piece] = []
        for stmt in tile_ir.statements(body):
            reads, written = uses(stmt)
            allocated = {s.buffer for s in allocations(stmt)}
            needed = {var for var in reads if var in homes}
            for mirror in sorted(needed - fresh - allocated, key=ranks.__getitem__):
                if mirror in own_uses(stmt).reads or homes[mirror] not in written:
                    pieces.append(_copy_whole(homes[mirror], mirror, _first_reader(stmt, mirror).span))
                    fresh.add(mirror)
            outdated = {mirror for home in written for mirror in mirrors.get(home, ())}
            inside = (needed & fresh) - (outdated if isinstance(stmt, tirx.For) else set())
            pieces.append(
                with_children(stmt, [visit(child, set(inside)) for child in tile_ir.children(stmt)])
            )
            fresh -= outdated
        return tile_ir.seq(pieces)

    return visit(body, set())


def _first_reader(stmt: tirx.Stmt, buffer: ir.Var) -> tirx.Stmt:
    return next(inner for inner in tile_ir.walk(stmt) if buffer in own_uses(inner).reads)


def _copy_whole(home: ir.Var, mirror: ir.Var, span: ir.Span | None) -> Piece:
    def copy(part: Region) -> TileOp:
        return Copy(part, replace(part, buffer=mirror), span=span)

    if tile_ir.space_of(mirror) is Space.WORKSPACE:
        return copy(Region.of(home))
    return for_each_matrix(Region.of(home), copy, span)
