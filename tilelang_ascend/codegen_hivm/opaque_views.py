"""Operands that must be hidden from the vendor's optimiser (release 1.2), which would change their meaning.

A disguised operand is a `reinterpret_cast` whose offset has a zero added that is known only at run time.
So has the size of a single element, and the index of a scalar load that follows a store.
"""

from __future__ import annotations

from tilelang_ascend.tile_ir import Region, Space, TileOp, const_int, layout
from tilelang_ascend.tile_ir.signatures import (
    Bitcast,
    Broadcast,
    Copy,
    Deinterleave,
    Elementwise,
    Move,
    Producer,
    Sort,
)


def needs_opaque_view(op: TileOp, operand: Region) -> bool:
    if not isinstance(op, Producer) or any(region.space is not Space.UB for region in op.regions):
        return False
    out = op.out
    # HIVMOptSinglePoint turns an op on one element into scalar code, which our flags do not guard.
    if is_single_point(op):
        return True
    # InlineLoadCopy merges a load with the copy that follows, and a load writes on to the end of a block.
    if isinstance(op, Copy | Bitcast):
        length = out.static_shape[-1]
        ends_on_block = out.is_whole() or (length and length % layout.block_elements(out.dtype) == 0)
        return operand is not out and not (ends_on_block and _starts_row(out))
    # MarkStrideAlign would pad these further than the library needs, and cannot pad a view.
    is_column = operand.rank > 1 and operand.static_shape[-1] == 1
    return isinstance(op, Sort) or (is_column and isinstance(op, Broadcast | Deinterleave))


def is_single_point(op: TileOp) -> bool:
    return isinstance(op, Elementwise | Move) and set(op.out.static_shape) == {1}


def _starts_row(region: Region) -> bool:
    start = const_int(region.mins[layout.inner_axis(region.buffer)])
    return start is not None and start % layout.block_elements(region.dtype) == 0
