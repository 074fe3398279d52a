"""Seeing a temporary in another shape or dtype, and the rearrangements that this makes cheap.

The library's interleave and deinterleave take 14 cycles for each repeat that they read. Two transposes do
the same in about a quarter of the time, for any number of channels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilelang_ascend.rewrite.rewriter import Rewriter
from tilelang_ascend.tile_ir import Region, layout, static_shape
from tilelang_ascend.tile_ir.signatures import Reinterpret, Reshape

SQUARE = 16
"""The side of what the transpose instruction turns."""


def spread_over_banks(length: int) -> int:
    """The next length of a row at which the rows of a square do not all start in the same banks."""
    return (-(-length // SQUARE) | 1) * SQUARE


def viewed(b: Rewriter, tile: Region, shape: Sequence[int], dtype: str | None = None) -> Region:
    """The bytes of the temporary that `tile` lies in, as a new one. The old one must not be used again.

    It is a copy, which costs nothing once `plan_memory` has put both at one address.
    """
    b.release(tile)
    out = Region.of(b.alloc(shape, dtype or tile.dtype))
    is_alike = out.dtype == tile.dtype and math.prod(shape) == math.prod(static_shape(tile.buffer))
    b.keep((Reshape if is_alike else Reinterpret)(Region.of(tile.buffer), out, span=b.span))
    return out


def dense(b: Rewriter, tile: Region, width: int, dtype: str | None = None) -> Region:
    """A copy of `tile`, in a temporary whose rows are `width` long. That must be whole blocks."""
    shape = [*b.facts.largest_shape(tile)[:-1], width]
    return b.op("copy", tile, out=Region.of(b.alloc(shape, dtype or tile.dtype), extents=tile.shape))


def zipped(b: Rewriter, channels: Sequence[Region]) -> Region:
    """A temporary that starts with the elements of these temporaries in turn, and uses them up.

    They have one shape, and elements of 16 or 32 bits. A channel may be given several times.
    """
    dtype, count = channels[0].dtype, len(channels)
    width = spread_over_banks(-(-math.prod(static_shape(channels[0].buffer)) // SQUARE))
    rows = {channel.buffer: viewed(b, channel, [SQUARE, width]) for channel in dict.fromkeys(channels)}
    columns = Region.of(b.alloc([width, count * SQUARE], dtype))
    for number, channel in enumerate(channels):
        _turn(b, rows[channel.buffer], columns.narrowed(1, number * SQUARE, SQUARE))
    b.release(*rows.values())
    columns = viewed(b, columns, [count * width, SQUARE])
    result = _turn(b, columns, Region.of(b.alloc([SQUARE, count * width], dtype)))
    b.release(columns)
    return result


def unzipped(b: Rewriter, tile: Region, count: int, dtype: str) -> list[Region]:
    """The inverse of `zipped`, on the temporary of `tile` seen as `dtype`."""
    elements = layout.size_bytes(tile.buffer) * 8 // layout.bits(dtype)
    width = spread_over_banks(-(-elements // (count * SQUARE)))
    rows = viewed(b, tile, [SQUARE, count * width], dtype)
    columns = _turn(b, rows, Region.of(b.alloc([count * width, SQUARE], dtype)))
    b.release(rows)
    columns = viewed(b, columns, [width, count * SQUARE])
    channels = [
        _turn(b, columns.narrowed(1, number * SQUARE, SQUARE), Region.of(b.alloc([SQUARE, width], dtype)))
        for number in range(count)
    ]
    b.release(columns)
    return channels


def _turn(b: Rewriter, source: Region, out: Region) -> Region:
    return b.op("transpose", source, out=out, permutation=(1, 0))
