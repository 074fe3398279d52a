"""Channels: rings of tiles that one part of a kernel fills and another takes, in order."""

from __future__ import annotations

from typing import Any, Literal

from tvm import ir

from tilelang_ascend.tile_ir import Region, Space, const_int, dtype_of, new_buffer, space_of, static_shape
from tilelang_ascend.tile_ir.annotations import BufferNotes, KernelNotes
from tilelang_ascend.tracing.buffers import Tile, checked_shape, shape_text
from tilelang_ascend.tracing.builder import current, error, one_of
from tilelang_ascend.tracing.dtypes import dtype_name
from tilelang_ascend.tracing.scalars import constant_at_least

_SCOPES = {"ub": Space.UB, "l1": Space.L1, "l0c": Space.L0C, "workspace": Space.WORKSPACE}


class Slot(Tile):
    """One tile of a channel. It is held until its last use; a `with` block shows that extent."""

    def __enter__(self) -> Slot:
        return self

    def __exit__(self, *_: Any) -> None:
        pass


class Channel:
    """Each slot is a buffer of its own here. `lower_channels` turns them into indices of the ring."""

    def __init__(self, ring: ir.Var, number: int) -> None:
        self._ring, self._number = ring, number

    def produce(self) -> Slot:
        """The next free slot, to fill."""
        return self._slot("produce")

    def consume(self) -> Slot:
        """The oldest slot that was produced and not yet consumed."""
        return self._slot("consume")

    def _slot(self, role: Literal["produce", "consume"]) -> Slot:
        builder, ring = current(), self._ring
        if builder.in_parallel:
            raise error(f"{ring.name}.{role}() cannot be inside T.Parallel", "take the slot before the loop")
        buffer = new_buffer(ring.name, static_shape(ring)[1:], dtype_of(ring), space_of(ring), builder.span)
        builder.emit(BufferNotes(slot_of=self._number, role=role).allocate(buffer, builder.span))
        return Slot(Region.of(buffer), is_whole=True)


def channel(shape: Any, dtype: Any = "float32", scope: str = "ub", depth: int = 2) -> Channel:
    """A ring of `depth` tiles in UB, L1 or L0C, or in the GM workspace to pass between cores."""
    builder = current()
    extents = [const_int(extent) or 0 for extent in checked_shape(shape)]
    if not all(extents):
        given = shape_text(checked_shape(shape))
        raise error(f"a channel's tiles need a static shape with elements, not {given}")
    slots = constant_at_least(1, depth, "a channel's depth")
    space = _SCOPES[one_of("scope", scope.lower() if isinstance(scope, str) else scope, _SCOPES)]
    ring = new_buffer(builder.name_or("channel"), [slots, *extents], dtype_name(dtype), space, builder.span)
    number = KernelNotes.of(builder).channels + 1
    builder.attrs |= KernelNotes(channels=number).encoded()
    builder.emit(BufferNotes(channel=number).allocate(ring, builder.span))
    return Channel(ring, number)
