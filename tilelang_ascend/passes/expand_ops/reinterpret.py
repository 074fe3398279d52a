"""The recipe for copying bits as another dtype. A legal one is a single copy of bytes."""

from __future__ import annotations

import math
from dataclasses import replace

from tilelang_ascend.errors import CompileError
from tilelang_ascend.rewrite.rewriter import Rewriter, Rule
from tilelang_ascend.tile_ir import Region, TileOp, layout, static_shape
from tilelang_ascend.tile_ir.signatures import Deinterleave, Reinterpret


def _reinterpret(b: Rewriter, op: Reinterpret) -> None:
    source, out = (region.squeezed() for region in op.regions)
    if None in source.static_shape + out.static_shape:
        raise CompileError("reading bits as another dtype needs shapes that are known at compile time", op)
    is_row_by_row = _row_bits(source) is not None and _row_bits(source) == _row_bits(out)
    if is_row_by_row or (_is_one_run(b, source) and _is_one_run(b, out) and b.facts.ends_on_block(out)):
        b.keep(replace(op, source=source, out=out))
    elif not _is_one_run(b, source):
        b.op("reinterpret", _copied(b, source, _simpler(b, source)), out=out)
    else:
        _copied(b, b.op("reinterpret", source, out=_simpler(b, out)), out)


def _row_bits(region: Region) -> int | None:
    """The length of its rows, if they are whole and adjacent. Such rows are padded alike in any dtype."""
    axis = layout.inner_axis(region.buffer)
    width = static_shape(region.buffer)[axis]
    is_whole_rows = (
        region.is_contiguous() and Region.of(region.buffer, None, region.extents).static_shape[axis] == width
    )
    return width * layout.bits(region.dtype) if is_whole_rows else None


def _is_one_run(b: Rewriter, region: Region) -> bool:
    """Whether no padding will lie inside it, and it starts on a block."""
    is_one_row = region.rank == 1 and not layout.is_strided(region)
    is_unpadded = layout.padded_strides(region.buffer) == layout.strides(region.buffer)
    return (is_one_row or (is_unpadded and region.is_contiguous())) and b.facts.starts_on_block(region)


def _simpler(b: Rewriter, region: Region) -> Region:
    """A temporary with as many bits. Masks leave their rows as bytes, since no op rearranges bits."""
    count, row = math.prod(map(int, region.shape)), _row_bits(region)
    if region.dtype == "bool" and row and row % 8 == 0:
        return Region.of(b.alloc([count // row, row // 8], "uint8"))
    return Region.of(b.alloc([count], region.dtype))


def _copied(b: Rewriter, source: Region, out: Region) -> Region:
    return b.op("reshape" if source.dtype == out.dtype else "reinterpret", source, out=out)


def pack_by_arithmetic(b: Rewriter, op: TileOp) -> None:
    """Vector functions keep a bool in a byte, so there the bits of a mask must be computed."""
    if not isinstance(op, Reinterpret) or "bool" not in (op.source.dtype, op.out.dtype):
        b.keep(op)
        return
    is_packing = op.source.dtype == "bool"
    given = (op.source if is_packing else op.out).squeezed()
    shape = [int(extent) for extent in given.shape]
    flags = given if shape[-1] % 8 == 0 else Region.of(b.alloc([math.prod(shape)], "bool"))
    *rows, width = map(int, flags.shape)
    packed = Region.of(b.alloc([*rows, width // 8], "uint8"))
    if not is_packing:
        b.op("reinterpret", op.source, out=packed)
    elif flags is not given:
        b.op("reshape", given, out=flags)
    with b.loops(rows) as position:
        parts = [flags, packed]
        for dim, index in enumerate(position):
            parts = [part.at(dim, index) for part in parts]
        (_pack if is_packing else _unpack)(b, *(part.seen_as([len(rows)]) for part in parts))
    if is_packing:
        b.op("reinterpret", packed, out=op.out)
    elif flags is not given:
        b.op("reshape", flags, out=given)


def _pack(b: Rewriter, flags: Region, packed: Region) -> None:
    digits = b.op("cast", flags, out=b.temp(flags, "int16"))
    for width in (1, 2, 4):
        low, high = (Region.of(b.alloc([int(digits.shape[0]) // 2], "int16")) for _ in range(2))
        b.keep(Deinterleave(digits, low, 2, "ALL_CHANNELS", (high,), span=b.span))
        digits = b.op("add", low, b.op("shl", high, width, out=high), out=low)
    b.op("cast", digits, out=packed)


def _unpack(b: Rewriter, flags: Region, packed: Region) -> None:
    digits = b.op("cast", packed, out=b.temp(packed, "int16"))
    for width in (4, 2, 1):
        low, high = (
            b.op("and", digits, 2**width - 1, out=b.temp(digits)),
            b.op("shr", digits, width, out=digits),
        )
        digits = b.op("interleave", low, high, out=Region.of(b.alloc([2 * int(low.shape[0])], "int16")))
    b.op("cast", digits, out=flags)


RECIPES: dict[str, Rule] = {"reinterpret": _reinterpret}
