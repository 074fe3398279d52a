"""Lay out the GM workspace, and give each core's section variables of its own."""

from __future__ import annotations

import math
from dataclasses import replace

from tvm import ir, sym, tirx

from tilelang_ascend import tir
from tilelang_ascend.tir import Launch, Space, layout
from tilelang_ascend.tir.restructure import with_fresh_variables
from tilelang_ascend.tir.walk import Piece

_ALIGNMENT = 512  # GM reaches its full bandwidth only at such addresses


def with_workspace(func: tirx.PrimFunc, launch: Launch) -> tirx.PrimFunc:
    offsets: dict[ir.Var, int] = {}
    per_block = 0
    for stmt in tir.walk(launch.body):
        if _is_workspace(stmt) and stmt.buffer not in offsets:
            offsets[stmt.buffer] = per_block
            size = math.prod(tir.static_shape(stmt.buffer)) * max(
                layout.bits(tir.dtype_of(stmt.buffer)) // 8, 1
            )
            per_block += -(-size // _ALIGNMENT) * _ALIGNMENT

    def place(stmt: tirx.Stmt) -> list[Piece] | None:
        if not _is_workspace(stmt):
            return None
        offset = tirx.Cast("int64", launch.block) * per_block + offsets[stmt.buffer]
        return [tirx.AllocBuffer(stmt.buffer, annotations={"offset": offset}, span=stmt.span)]

    first, *others = tir.statements(tir.rewrite(launch.body, place))
    body = tir.seq([first, *map(with_fresh_variables, others)])
    func = func.with_body(replace(launch, body=body).to_stmt(), func.span)
    if not offsets:
        return func
    most_blocks = int(sym.Analyzer().const_int_bound(launch.blocks).max_value)
    return func.with_attr("ascend.workspace_bytes", per_block * most_blocks)


def _is_workspace(stmt: tirx.Stmt) -> bool:
    return isinstance(stmt, tirx.AllocBuffer) and tir.space_of(stmt.buffer) is Space.WORKSPACE
