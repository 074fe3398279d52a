"""The old values that atomics return. One costs a lock, so it is loaded only if the kernel reads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend.analysis.uses import uses
from tilelang_ascend.tile_ir import Region, Space, allocate_temporary, rewrite
from tilelang_ascend.tile_ir.restructure import buffer_like
from tilelang_ascend.tile_ir.signatures import Atomic, Copy
from tilelang_ascend.tile_ir.walk import Piece
from tilelang_ascend.tracing.buffers import Element, Tile
from tilelang_ascend.tracing.builder import error


class OldValue(Element):
    """What an atomic on one element returns. Unlike other scalars, it may go unused."""


class NoOldValues(Tile):
    """What an atomic returns if no tile can be sized for its old values. Only to use it is a mistake."""

    def __init__(self, kind: str) -> None:
        self._kind, self.is_whole = kind, False

    @property
    def region(self) -> Region:  # type: ignore[override]
        raise error(
            f"T.atomic_{self._kind} cannot return old values if its source is a tensor of dynamic shape",
            "copy the source into a buffer first",
        )


def with_fetches(body: tirx.Stmt, old_values: Mapping[tirx.Stmt, Region]) -> tirx.Stmt:
    """`old_values` has, for each atomic, a tile that nothing allocates or fills yet."""
    read = uses(body).reads if old_values else frozenset[ir.Var]()

    def change(stmt: tirx.Stmt) -> list[Piece] | None:
        if (old := old_values.get(stmt)) is None or old.buffer not in read or not (op := Atomic.of(stmt)):
            return None
        pieces: list[Piece] = []
        if op.source.space is not Space.UB:  # The cube may have made it, and only a vector core has the lock.
            staged = replace(old, buffer=buffer_like(old.buffer, dtype=op.source.dtype, suffix="_source"))
            pieces += [
                allocate_temporary(staged.buffer, op.span),
                Copy(op.source, staged, span=op.span, follows=op.follows),
            ]
            op = replace(op, source=staged, follows=True)
        load = Copy(op.out, old, fetches=True, span=op.span, follows=op.follows)
        return [*pieces, allocate_temporary(old.buffer, op.span), load, replace(op, follows=True)]

    return rewrite(body, change) if any(old.buffer in read for old in old_values.values()) else body
