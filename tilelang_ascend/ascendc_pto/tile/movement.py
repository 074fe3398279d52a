"""Ops that number, repeat, gather or rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilelang_ascend.ascendc_pto.tile.runs import (
    Count,
    emit,
    is_equal,
    natural_shape,
    read,
    scalar_operand,
    scratch,
    simplified,
    size_of,
    start_of,
    write,
    writing,
)
from tilelang_ascend.statements import copies, shapes
from tilelang_ascend.statements.operands import on_chip, same_dtype
from tilelang_ascend.tile_ir import Region
from tilelang_ascend.tile_ir.layout import bits, block_elements
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tile_ir.signatures import Deinterleave, GatherFlat
from tilelang_ascend.tile_ir.sync_ops import CacheFlush
from tilelang_ascend.tracing.buffers import Tile, describe, shape_text, temporary
from tilelang_ascend.tracing.builder import current, error, one_of, one_statement
from tilelang_ascend.tracing.scalar_math import minimum
from tilelang_ascend.tracing.scalars import index, scalar, type_of, wrap

# For each pattern, which element it keeps of each pair, and then of each pair that is left.
_PATTERNS = {"P0101": (0,), "P1010": (1,), "P0001": (0, 0), "P0010": (1, 0), "P0100": (0, 1), "P1000": (1, 1)}


def matrix(operand: Any) -> Region:
    """The last two axes of an operand, for the ops that upstream gives shapes. One axis is a row."""
    region = on_chip(operand)
    rank = len(region.mins)
    axes = (None, *range(rank))[-2:]
    return Region.of(region.buffer, region.mins, [*[1] * (rank - 2), *region.extents[-2:]], axes)


def shape_of(region: Region) -> list[Count]:
    return [wrap(extent) for extent in region.shape]


def atomic_add(dst: Any, src: Any) -> Any:
    return copies.atomic("add", src, dst)


def createvecindex(dst: Any, firstValue: Any) -> None:
    arith_progression(dst, firstValue, 1, size_of(dst))


@one_statement
def arith_progression(buffer: Any, first_value: Any, diff_value: Any, count: Any) -> None:
    region = start_of(buffer)
    shape = natural_shape(region, simplified(count))
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    with writing(region, shape) as out:
        if any(is_float(type_of(scalar(x))) for x in (first_value, diff_value)):
            first, step = (scalar_operand(x, region.dtype) for x in (first_value, diff_value))
            shapes.arange(Tile(out), steps)
            emit("add", emit("mul", out, step, out=out), first, out=out)
        else:
            shapes.arange(Tile(out), [step * diff_value for step in steps], first_value)


@one_statement
def broadcast(dst: Any, src: Any, axis: int | None = None) -> None:
    """Repeat a row, or a column. A source of one axis is a row if it can be."""
    if axis not in (None, 0, 1):
        raise error(f"the axis must be 0 or 1, not {axis}")
    source, out = matrix(src), matrix(dst)
    is_row = axis == 0 or (axis is None and is_equal(shape_of(source)[1], shape_of(out)[1]))
    if len(source.mins) == 1 and len(out.mins) > 1 and not is_row:
        source = source.seen_as([1, 0])
    pairs = zip(source.static_shape, out.static_shape, strict=True)
    if any(None not in (have, want) and have not in (1, want) for have, want in pairs):
        raise error(
            f"{describe(source)} cannot be repeated to fill {describe(out)}", "one of its axes must be 1"
        )
    emit("brc", source, out=out)


def row_expand(op: str) -> Callable[..., None]:
    @one_statement
    def apply(dst: Any, src0: Any, src1: Any, tmp: Any = None) -> None:
        """Combine each row with one value of `src1`. That may be a block of copies, as `brcb` gives."""
        out, source, given = matrix(dst), matrix(src0), matrix(src1)
        rows, block = shape_of(out)[0], block_elements(out.dtype)
        if not all(map(is_equal, shape_of(out), shape_of(source))):
            raise error(f"{describe(source)} does not match {describe(out)}")
        if given.static_shape == (out.static_shape[0], block):
            column = emit(
                "reduce", given, out=temporary("rows", given.at(1, 0), given.dtype), dims=(1,), mode="max"
            )
        elif is_equal(size_of(src1), rows):
            column = read(start_of(src1), [rows, 1])
        else:
            raise error(f"{describe(given)} must have one value for each of the {rows} rows of {out.name}")
        if tmp is not None and on_chip(tmp).static_shape[-2:] == (out.static_shape[0], block):
            emit("brc", column, out=matrix(tmp))  # Later calls may be given it as their `src1`.
        emit(op, source, column, out=out)

    return apply


@one_statement
def transpose(dst: Any, src: Any) -> None:
    source = matrix(src)
    if not is_equal(size_of(src), math.prod(shape_of(source))):
        raise error(f"T.tile.transpose turns one matrix, not {shape_text(on_chip(src).shape)}")
    with writing(start_of(dst), shape_of(source)[::-1]) as out:
        emit("transpose", source, out=out, permutation=(1, 0))


def integers(operand: Any, shape: list[Count]) -> Region:
    numbers = read(start_of(operand), shape)
    if is_float(numbers.dtype):
        raise error(f"indices and offsets must be integers, not {describe(numbers)}")
    return numbers


def take(
    table: Region, length: Count, indices: Region, out: Region, base: Count = 0, unit: int = 1
) -> Region:
    """Gather from a run of `length` elements, each of which the indices count as `unit`."""
    same_dtype("a gather", table, out)
    source = read(table, natural_shape(table, length) if isinstance(length, int) else [length])
    current().emit_op(GatherFlat(source, indices, out, index(base), unit))
    return out


@one_statement
def gather(dst: Any, src: Any, src_offset: Any, src_base_addr: Any = 0) -> None:
    """dst[i] is the element at `src_base_addr + src_offset[i]` bytes from the start of `src`."""
    sizes = size_of(dst), size_of(src_offset)
    count = sizes[0] if is_equal(*sizes) else simplified(minimum(*sizes))
    target, table = start_of(dst), start_of(src)
    shape = natural_shape(target, count)
    offsets, base = integers(src_offset, shape), simplified(src_base_addr, "the base address")
    with writing(target, shape) as out:
        take(table, size_of(src), offsets, out, base, unit=bits(table.dtype) // 8)


@one_statement
def gather_mask(dst: Any, src: Any, src1Pattern: Any) -> None:
    """Keep the elements that a pattern such as "P0101" names, or those at a buffer of indices."""
    target, source = start_of(dst), start_of(src)
    if isinstance(src1Pattern, Tile):
        shape = natural_shape(target, size_of(src1Pattern))
        indices = integers(src1Pattern, shape)
        with writing(target, shape) as out:
            take(source, size_of(src), indices, out)
        return
    channels = _PATTERNS.get(one_of("pattern", src1Pattern, [*_PATTERNS, "P1111"]), ())
    count, period = size_of(src), 2 ** len(channels)
    if not isinstance(count, int) or count % period:
        raise error(f"{src1Pattern} needs a constant multiple of {period} elements, not {describe(source)}")
    shape = natural_shape(source, count)
    kept = read(source, shape if shape[-1] % (period * block_elements(source.dtype)) == 0 else [count])
    for channel in channels:
        kept = every_other(kept, channel)
    write(target, kept)


def every_other(source: Region, channel: int) -> Region:
    *rows, width = shape_of(source)
    out = scratch(source.name, [*rows, width // 2], source.dtype)
    current().emit_op(Deinterleave(source, out, 2, "CHANNEL_1" if channel else "CHANNEL_0"))
    return out


def datacachecleanandinvalid_experiment(dst: Any, CacheLine: str, DcciDst: str) -> None:
    """It flushes every line, whichever is asked for."""
    one_of("choice of lines", CacheLine, ("SINGLE_CACHE_LINE", "ENTIRE_DATA_CACHE"))
    one_of("choice of cache", DcciDst, ("CACHELINE_ALL", "CACHELINE_UB", "CACHELINE_OUT", "CACHELINE_ATOMIC"))
    current().emit_op(CacheFlush())
