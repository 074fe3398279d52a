"""Recipes for the ops that see a tile as a run of bytes, whatever its rows and its dtype."""

from __future__ import annotations

import math
from dataclasses import replace

from tilelang_ascend.errors import CompileError
from tilelang_ascend.rewrite.pieces import each_slice, in_strips, squeezed
from tilelang_ascend.rewrite.rewriter import Rewriter, Rule
from tilelang_ascend.tile_ir import Region, TileOp, const_int, layout, static_shape
from tilelang_ascend.tile_ir.signatures import Cast, Deinterleave, GatherFlat, Reinterpret

_INDEX_BYTES = 4096
"""Longer strips gain little, since the gather itself goes row by row."""


def _reinterpret(b: Rewriter, op: Reinterpret) -> None:
    """A legal one is a single copy of bytes."""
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


def _gather_flat(b: Rewriter, op: GatherFlat) -> None:
    """A legal one has a source with no padding, and one row of int32 indices that count elements."""
    source = op.source.squeezed()
    is_native = source.dtype in op.info.native and op.out.static_shape[-1] != 1
    if source.rank > 1 and not (is_native and _is_one_run(b, source)):
        run = Region.of(b.alloc([math.prod(map(int, source.shape))], source.dtype))
        source = b.op("reshape", source, out=run)

    def strip(b: Rewriter, part: Cast) -> None:
        indices = b.op("cast", part.source, out=b.temp(part.source, "int32"))
        if const_int(op.base) != 0:
            b.op("add", indices, op.base, out=indices)
        if op.unit > 1:
            b.op("shr", indices, op.unit.bit_length() - 1, out=indices)
        with each_slice(b, replace(part, source=indices), range(indices.rank - 1)) as row:
            if source.rank == 1:
                b.op("gather", source, row.source, out=row.out)
                return
            is_aligned = b.facts.starts_on_block(row.out) and not layout.is_strided(row.out)
            result = row.out if is_aligned else b.temp(row.out)
            b.keep(GatherFlat(source, row.source, result, span=op.span))
            if not is_aligned:
                b.op("copy", result, out=row.out)

    b.budget = min(b.budget, _INDEX_BYTES)
    # The indices and the result are cut into strips together, as those of a cast would be.
    in_strips(b, squeezed(Cast(op.indices, op.out, span=op.span)), strip)


RECIPES: dict[str, Rule] = {"reinterpret": _reinterpret, "gather_flat": _gather_flat}
