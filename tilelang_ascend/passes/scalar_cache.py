"""Scalar access to GM, which goes through the scalar unit's data cache.

Nothing keeps that cache in step with copies or with other cores, and it writes back whole lines. So a store
leaves by a copy from UB, and a load of what the kernel writes first drops what is cached.
"""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import is_scalar_store_to_gm, written_tensors
from tilelang_ascend.analysis.uses import loaded_elements, own_uses
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Core, Launch, Region, Space, TileOp, layout, with_launch_body
from tilelang_ascend.tile_ir.annotations import BufferNotes
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.numbers import converted
from tilelang_ascend.tile_ir.signatures import Copy
from tilelang_ascend.tile_ir.sync_ops import CacheFlush, CoreSignal, PipeBarrier
from tilelang_ascend.tile_ir.walk import Piece


def store_past_cache(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not any(map(is_scalar_store_to_gm, tile_ir.walk(func.body))):
        return func
    sections = tile_ir.statements(Launch.of(func).body)
    rewritten = (_flushed(each) if tile_ir.core_of(each) is Core.CUBE else _copied(each) for each in sections)
    return with_launch_body(func, *rewritten)


def _copied(section: tirx.Stmt) -> tirx.Stmt:
    if not any(map(is_scalar_store_to_gm, tile_ir.walk(section))):
        return section

    def change(stmt: tirx.Stmt) -> list[Piece] | None:
        op, span = TileOp.of(stmt), stmt.span
        if isinstance(op, CoreSignal) and op.pipe != "PIPE_MTE3":
            return [
                PipeBarrier("PIPE_ALL", span=span),
                stmt,
            ]  # a flag on any pipe would have come after a scalar store
        if not is_scalar_store_to_gm(stmt):
            return None
        dtype = layout.stored_dtype(stmt.buffer)
        staging = tile_ir.new_buffer(f"{stmt.buffer.name}_element", [1], dtype, Space.UB, span)
        value = converted(converted(stmt.value, tile_ir.dtype_of(stmt.buffer)), dtype)
        rank = len(stmt.indices)
        target = Region.of(stmt.buffer, stmt.indices, [1] * rank, [rank - 1])
        return [
            BufferNotes(temporary=True, in_budget=True).allocate(staging, span),
            tirx.BufferStore(staging, value, [tile_ir.as_expr(0)], span),
            Copy(Region.of(staging), target, scalar_store=True, span=span),
        ]

    return tile_ir.rewrite(section, change)


def _flushed(section: tirx.Stmt) -> tirx.Stmt:
    """A cube core has no UB. It takes the line afresh once its own copies are done, and writes it back."""

    def change(stmt: tirx.Stmt) -> list[Piece] | None:
        if not is_scalar_store_to_gm(stmt):
            return None
        barrier, flush = PipeBarrier("PIPE_ALL", span=stmt.span), CacheFlush(span=stmt.span)
        return [barrier, flush, stmt, flush, barrier]

    return tile_ir.rewrite(section, change)


def refresh_cache(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    """This comes after the flags, so that no wait stands between two loads that share a `dcci`."""
    written = written_tensors(func.body)

    def is_at_risk(stmt: tirx.Stmt) -> bool:
        return bool(own_uses(stmt).reads & written) and any(
            x.buffer in written for x in loaded_elements(stmt)
        )

    def change(stmt: tirx.Stmt) -> list[Piece] | None:
        return [CacheFlush(span=stmt.span), stmt] if is_at_risk(stmt) else None

    if not any(load.source in written for load in loads(func.body)):
        return func
    return with_launch_body(func, tile_ir.rewrite(Launch.of(func).body, change))
