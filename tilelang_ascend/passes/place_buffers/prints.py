"""Keep prints from deciding where a tile lives, and whether two vector cores can each hold half of it.

While homes are chosen, prints read a twin of each tile in the workspace. They keep the twin, which copies
bring up to date, if the tile is in L0C or may be halved. Otherwise they go back to the tile itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import cores_needed, is_split_by_hand, is_work
from tilelang_ascend.analysis.prints import is_print, needed_without
from tilelang_ascend.analysis.uses import own_uses, slice_for, uses
from tilelang_ascend.tile_ir import Region, Space, TileOp, allocations
from tilelang_ascend.tile_ir.annotations import BufferNotes
from tilelang_ascend.tile_ir.debug_ops import Print
from tilelang_ascend.tile_ir.restructure import (
    buffer_like,
    for_each_matrix,
    keep_only,
    rewrite_sequences,
    with_children,
)
from tilelang_ascend.tile_ir.signatures import Copy
from tilelang_ascend.tile_ir.walk import Piece


def hide_prints(body: tirx.Stmt) -> tirx.Stmt:
    """Each twin is allocated just before its tile."""
    if not any(map(is_print, tile_ir.walk(body))):
        return body
    needed = needed_without(body)
    printed = {var for stmt in tile_ir.walk(body) if stmt not in needed for var in own_uses(stmt).reads}
    twins = {
        stmt.buffer: buffer_like(stmt.buffer, Space.WORKSPACE)
        for stmt in needed
        if isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in printed and _is_tile(stmt.buffer)
    }

    def rebuild(stmt: tirx.Stmt) -> tirx.Stmt:
        if stmt not in needed:
            return tile_ir.substitute(stmt, twins)
        if isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in twins:
            twin = BufferNotes(for_print=True).allocate(twins[stmt.buffer], stmt.span)
            return tile_ir.seq([twin, stmt])
        return with_children(stmt, [rebuild(child) for child in tile_ir.children(stmt)])

    return rebuild(body)


def _is_tile(buffer: ir.Var) -> bool:
    return not (tile_ir.space_of(buffer).is_global or tile_ir.space_of(buffer) is Space.SCALAR)


def reveal_prints(body: tirx.Stmt, vector_core: ir.Var, at_writes: bool) -> tirx.Stmt:
    """With `at_writes`, a twin is updated as its tile is written, so that prints keep no tile alive."""
    tiles = {
        a.buffer: b.buffer for a, b in itertools.pairwise(allocations(body)) if BufferNotes.of(a).for_print
    }
    if not tiles:
        return body
    needed = needed_without(body)
    # Where the author tells the vector cores apart, each has tiles of its own, and prints those.
    is_shared = not is_split_by_hand(body) and not any(vector_core in own_uses(s).reads for s in needed)
    is_mixed = len(cores_needed(keep_only(body, needed))) > 1
    kept = {Space.L0C, Space.UB} if is_shared and (is_mixed or at_writes) else {Space.L0C}
    direct = {twin: tile for twin, tile in tiles.items() if tile_ir.space_of(tile) not in kept}
    body = tile_ir.rewrite(
        body, lambda s: [] if isinstance(s, tirx.AllocBuffer) and s.buffer in direct else None
    )
    for twin, tile in tiles.items():
        if twin not in direct:
            body = _updating(body, twin, tile, at_writes)
    return _with_l1_elements_as_regions(tile_ir.substitute(body, direct))


def _updating(body: tirx.Stmt, twin: ir.Var, tile: ir.Var, at_writes: bool) -> tirx.Stmt:
    def update(span: ir.Span | None) -> Piece:
        def copy(part: Region) -> TileOp:
            return Copy(part, replace(part, buffer=twin), for_print=True, span=span)

        whole = Region.of(tile)
        return copy(whole) if whole.space is Space.UB else for_each_matrix(whole, copy, span)

    pieces: list[Piece] = []
    is_stale = True
    for stmt in tile_ir.statements(body):
        reads, writes, inner = twin in uses(stmt).reads, tile in uses(stmt).writes, tile_ir.children(stmt)
        if reads and (writes or isinstance(stmt, tirx.AttrStmt)):
            pieces.append(with_children(stmt, [_updating(each, twin, tile, at_writes) for each in inner]))
        elif at_writes:
            pieces += [stmt, update(stmt.span)] if writes else [stmt]
        elif reads and is_stale:
            pieces += [update(next(s for s in tile_ir.walk(stmt) if twin in own_uses(s).reads).span), stmt]
            is_stale = False
        else:
            pieces.append(stmt)
        is_stale |= writes
    return tile_ir.seq(pieces)


def _with_l1_elements_as_regions(body: tirx.Stmt) -> tirx.Stmt:
    """Scalar code cannot load from L1, but a print can show a part of it."""
    if not any(map(_loads_from_l1, tile_ir.walk(body))):
        return body

    def change(items: list[tirx.Stmt]) -> Iterator[Piece]:
        elements: dict[ir.Var, Region] = {}  # Those that nothing has overwritten since their load.
        for stmt in items:
            if _loads_from_l1(stmt):
                elements[stmt.var] = Region.of(
                    stmt.value.source, stmt.value.indices, [1] * len(stmt.value.indices)
                )
            else:
                elements = {var: x for var, x in elements.items() if x.buffer not in uses(stmt).writes}
            if op := Print.of(stmt):
                yield op.with_ins(elements.get(x, x) for x in op.ins)
            else:
                yield stmt

    body = rewrite_sequences(body, change)
    return keep_only(body, slice_for(body, is_work))


def _loads_from_l1(stmt: tirx.Stmt) -> bool:
    is_load = isinstance(stmt, tirx.Bind) and isinstance(stmt.value, ir.TensorLoad)
    return is_load and tile_ir.space_of(stmt.value.source) is Space.L1
