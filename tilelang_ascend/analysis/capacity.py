"""Whether buffers that may not share memory fit into one."""

from __future__ import annotations

from collections.abc import Mapping

from tvm import tirx

from tilelang_ascend.errors import CapacityError
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Space
from tilelang_ascend.tile_ir.annotations import BufferNotes


def check_fit(space: Space, sizes: Mapping[tirx.AllocBuffer, int], capacity: int, options: Options) -> None:
    """Raise a CapacityError if they do not. Those with an address may overlap, and the rest fill the gaps."""
    placed = sorted((at, at + n) for s, n in sizes.items() if (at := BufferNotes.of(s).address) is not None)
    need, end = sum(size for stmt, size in sizes.items() if BufferNotes.of(stmt).address is None), 0
    for low, high in placed:
        need, end = need + max(high - max(low, end), 0), max(end, high)
    if (need := max(need, end)) <= capacity:
        return
    largest = sorted(sizes, key=lambda stmt: -sizes[stmt])
    listed = ", ".join(f"{stmt.buffer.name} {sizes[stmt]}" for stmt in largest[:8])
    hint = "make the tiles smaller"
    if len(sizes) > 1 and not options.memory_planning:
        hint += (
            ", or turn on TL_ASCEND_MEMORY_PLANNING, so that buffers which are not live together share memory"
        )
    message = f"{space.name} overflow: the buffers take {need} bytes, and {options.chip.name} has {capacity}"
    raise CapacityError(
        f"{message}\nthe largest, in bytes: {listed}", largest[0], hint, space.name, need, capacity
    )
