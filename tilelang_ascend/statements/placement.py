"""The author's say in where a buffer lies, and in how many copies of it a loop cycles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.tile_ir import Space, const_int, space_of
from tilelang_ascend.tile_ir.annotations import BufferNotes
from tilelang_ascend.tracing.buffers import Tile
from tilelang_ascend.tracing.builder import current, error
from tilelang_ascend.tracing.scalars import constant_at_least, index


def annotate_address(offsets: Mapping[Tile, int]) -> None:
    """Place buffers at byte offsets in their memory. Each then has one slot, and others keep clear of it."""
    for buffer, _ in _entries("annotate_address", offsets, "0"):
        if space_of(buffer) in (Space.SHARED, Space.FRAGMENT):
            raise error(
                f"the compiler chooses the memory of {buffer.name}, so an address would mean nothing",
                "allocate it with T.alloc_ub, T.alloc_L1 or T.alloc_L0C",
            )
    place(offsets)


def place(offsets: Mapping[Tile, int]) -> None:
    """The same, in whichever memory each buffer is given."""
    for buffer, value in _entries("annotate_address", offsets, "0"):
        _annotate(buffer, address=constant_at_least(0, value, f"the address of {buffer.name}"))


def annotate_multi_buffer(slots: Mapping[Tile, int | bool]) -> None:
    """Choose the number of slots for each buffer. False is one slot, and True is two."""
    for buffer, value in _entries("annotate_multi_buffer", slots, "2"):
        count = 1 + value if isinstance(value, bool) else const_int(index(value, "a number of slots"))
        if count is None or count < 1:
            raise error(f"the slots of {buffer.name} must be True, False or a positive constant, not {value}")
        _annotate(buffer, multi_buffer=count)


def _entries(name: str, table: Any, example: str) -> Iterator[tuple[ir.Var, Any]]:
    if not isinstance(table, Mapping):
        raise error(f"T.{name} takes a dictionary", f"write T.{name}({{buffer: {example}}})")
    for tile, value in table.items():
        if not isinstance(tile, Tile) or not tile.is_whole or tile.region.space.is_global:
            raise error(f"T.{name} takes whole on-chip buffers, not {tile!r}")
        yield tile.region.buffer, value


def _annotate(buffer: ir.Var, **changes: Any) -> None:
    statements = current().statements
    for position, stmt in enumerate(statements):
        if isinstance(stmt, tirx.AllocBuffer) and stmt.buffer.same_as(buffer):
            notes = replace(BufferNotes.of(stmt), **changes)
            if notes.slot_of:
                raise error("a channel's slots are placed and counted by the channel")
            if notes.address is not None and (notes.multi_buffer or 1) > 1:
                raise error(
                    f"{buffer.name} cannot have both an address and several slots",
                    "give it a leading axis for the slots, and index that with `k % 2`",
                )
            statements[position] = notes.allocate(buffer, stmt.span)
            return
    raise error(f"{buffer.name} is allocated outside this block", "annotate it next to its allocation")
