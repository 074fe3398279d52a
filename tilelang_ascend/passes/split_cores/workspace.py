"""Lay out the GM workspace, and give each core's section variables of its own."""

from __future__ import annotations

from tvm import ir, sym, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.tile_ir import Launch, Space, layout, with_launch_body
from tilelang_ascend.tile_ir.annotations import BufferNotes, KernelNotes
from tilelang_ascend.tile_ir.restructure import with_fresh_variables
from tilelang_ascend.tile_ir.walk import Piece


def with_workspace(func: tirx.PrimFunc) -> tirx.PrimFunc:
    launch = Launch.of(func)
    offsets: dict[ir.Var, int] = {}
    per_block = 0
    for stmt in tile_ir.walk(launch.body):
        if _is_workspace(stmt) and stmt.buffer not in offsets:
            offsets[stmt.buffer] = per_block
            per_block += layout.size_bytes(stmt.buffer)

    def place(stmt: tirx.Stmt) -> list[Piece] | None:
        if not _is_workspace(stmt):
            return None
        offset = tirx.Cast("int64", launch.block) * per_block + offsets[stmt.buffer]
        return [BufferNotes(offset=offset).allocate(stmt.buffer, stmt.span)]

    first, *others = tile_ir.statements(tile_ir.rewrite(launch.body, place))
    func = with_launch_body(func, first, *map(with_fresh_variables, others))
    if not offsets:
        return func
    most_blocks = int(sym.Analyzer().const_int_bound(launch.blocks).max_value)
    return KernelNotes(workspace_bytes=per_block * most_blocks).added_to(func)


def _is_workspace(stmt: tirx.Stmt) -> bool:
    return isinstance(stmt, tirx.AllocBuffer) and tile_ir.space_of(stmt.buffer) is Space.WORKSPACE
