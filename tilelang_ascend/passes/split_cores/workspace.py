"""Lay out the GM workspace, and give each core's section variables of its own."""

from __future__ import annotations

import math
from dataclasses import replace

from tvm import ir, sym, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.tile_ir import Launch, Space, layout
from tilelang_ascend.tile_ir.annotations import BufferNotes, KernelNotes
from tilelang_ascend.tile_ir.restructure import with_fresh_variables
from tilelang_ascend.tile_ir.walk import Piece

_ALIGNMENT = 512  # GM reaches its full bandwidth only at such addresses


def with_workspace(func: tirx.PrimFunc, launch: Launch) -> tirx.PrimFunc:
    offsets: dict[ir.Var, int] = {}
    per_block = 0
    for stmt in tile_ir.walk(launch.body):
        if _is_workspace(stmt) and stmt.buffer not in offsets:
            offsets[stmt.buffer] = per_block
            size = math.prod(tile_ir.static_shape(stmt.buffer)) * max(
                layout.bits(tile_ir.dtype_of(stmt.buffer)) // 8, 1
            )
            per_block += -(-size // _ALIGNMENT) * _ALIGNMENT

    def place(stmt: tirx.Stmt) -> list[Piece] | None:
        if not _is_workspace(stmt):
            return None
        offset = tirx.Cast("int64", launch.block) * per_block + offsets[stmt.buffer]
        return [BufferNotes(offset=offset).allocate(stmt.buffer, stmt.span)]

    first, *others = tile_ir.statements(tile_ir.rewrite(launch.body, place))
    body = tile_ir.seq([first, *map(with_fresh_variables, others)])
    func = func.with_body(replace(launch, body=body).to_stmt(), func.span)
    if not offsets:
        return func
    most_blocks = int(sym.Analyzer().const_int_bound(launch.blocks).max_value)
    return KernelNotes(workspace_bytes=per_block * most_blocks).added_to(func)


def _is_workspace(stmt: tirx.Stmt) -> bool:
    return isinstance(stmt, tirx.AllocBuffer) and tile_ir.space_of(stmt.buffer) is Space.WORKSPACE
