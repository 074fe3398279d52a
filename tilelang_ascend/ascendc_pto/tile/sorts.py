"""Sorts, from the largest value down. Their results are records: each value, and then its index."""

from __future__ import annotations

import math
from typing import Any

from tilelang_ascend.ascendc_pto.tile.movement import every_other
from tilelang_ascend.ascendc_pto.tile.runs import (
    Count,
    emit,
    natural_shape,
    read,
    scratch,
    simplified,
    size_of,
    start_of,
    write,
    writing,
)
from tilelang_ascend.statements import reductions
from tilelang_ascend.tile_ir import Region
from tilelang_ascend.tile_ir.layout import bits, block_elements, round_up
from tilelang_ascend.tracing.buffers import Tile, describe
from tilelang_ascend.tracing.builder import error, one_statement
from tilelang_ascend.tracing.scalar_math import minimum
from tilelang_ascend.tracing.scalars import constant_at_least

_RUN = 32
"""How many elements the instruction sorts at a time."""


def _constant_size(operand: Any, multiple: int = 1) -> int:
    count = size_of(operand)
    if not isinstance(count, int) or count % multiple:
        raise error(
            f"this needs a constant multiple of {multiple} elements, not {describe(start_of(operand))}"
        )
    return count


def _floats(operand: Any) -> Region:
    region = start_of(operand)
    if region.dtype not in ("float16", "float32"):
        raise error(f"this sorts float16 or float32, not {describe(region)}")
    return region


def _sorted(source: Region, length: int = 0) -> tuple[Region, Region]:
    """The first `length` values of each row, or all, and their positions. Equal values keep their order."""
    *rows, width = map(int, source.shape)
    values, order = (scratch("sorted", [*rows, length or width], dtype) for dtype in (source.dtype, "int32"))
    reductions.topk(Tile(source), Tile(values), Tile(order))
    return values, order


def _paired(first: Region, second: Region) -> Region:
    *rows, width = map(int, first.shape)
    return emit("interleave", first, second, out=scratch("records", [*rows, 2 * width], first.dtype))


def _write_bytes(dst: Any, records: Region) -> None:
    target = start_of(dst)
    count = math.prod(map(int, records.shape)) * bits(records.dtype) // bits(target.dtype)
    with writing(target, natural_shape(target, count)) as out:
        emit("reinterpret", records, out=out)


def _ranked(src: Any, valid: Count, padded: int, kept: int) -> Region:
    """Records of the `kept` largest of `valid` elements, which minus infinity pads to `padded`."""
    source, room = _floats(src), _constant_size(src)
    if isinstance(valid, int) and not 0 < valid <= room:
        raise error(f"actual_num must be from 1 to the {room} elements of {source.name}, not {valid}")
    if isinstance(valid, int) and valid == padded:
        keys = read(source, [padded])
    else:
        keys = emit("brc", -math.inf, out=scratch("keys", [padded], source.dtype))
        write(keys, read(source, [valid]))
        if source.dtype == "float32":  # Upstream pads these in place, and others in a copy.
            write(source, keys.narrowed(0, 0, min(room, padded)))
    values, order = _sorted(keys, kept)
    return _paired(values, emit("cast", order, out=scratch("order", [kept], source.dtype)))


@one_statement
def sort(dst: Any, src: Any, actual_num: Any) -> None:
    """Sort the first `actual_num` elements. The indices are floats, of the values' dtype."""
    valid = simplified(actual_num)
    padded = round_up(valid if isinstance(valid, int) else _constant_size(src), _RUN)
    kept = min(padded, _constant_size(dst) // 2)
    if isinstance(valid, int) and kept < valid:
        raise error(f"{valid} values and their indices do not fit {describe(start_of(dst))}")
    write(start_of(dst), _ranked(src, valid, padded, kept))


@one_statement
def topk(dst: Any, src: Any, K: Any, actual_num: Any) -> None:
    """The first `K` records of `sort`, and those that fill their last block."""
    wanted, padded = simplified(K, "K"), round_up(_constant_size(src), _RUN)
    room, pairs = min(padded, _constant_size(dst) // 2), block_elements(_floats(src).dtype) // 2
    if isinstance(wanted, int) and not 0 < wanted <= room:
        raise error(f"K is {wanted}, and {start_of(src).name} and {start_of(dst).name} have room for {room}")
    kept = simplified(minimum((wanted + pairs - 1) // pairs * pairs, room))
    records = _ranked(src, simplified(actual_num), padded, kept if isinstance(kept, int) else room)
    write(start_of(dst), read(records, [2 * kept]))


@one_statement
def sort32(dst: Any, src0: Any, src1: Any) -> None:
    """Sort each 32 values. A record has 8 bytes: the value, zeros, and its 32 bits of `src1`."""
    shape = [_constant_size(src0, _RUN) // _RUN, _RUN]
    values, order = _sorted(read(_floats(src0), shape))
    given = read(start_of(src1), shape)
    if bits(given.dtype) != 32:
        raise error(f"the indices must have 32 bits, not {describe(given)}")
    indices = emit("gather", given, order, out=scratch("indices", shape, given.dtype))
    if values.dtype == "float16":
        values = _paired(values, emit("brc", 0, out=scratch("zeros", shape, "float16")))
    _write_bytes(
        dst, _paired(emit("reinterpret", values, out=scratch("values", shape, given.dtype)), indices)
    )


@one_statement
def merge_sort(dst: Any, src0: Any, src1: Any, src2: Any = None, src3: Any = None) -> None:
    """Merge sorted lists of float32 records. Of equal values, that of the earlier list comes first."""
    sources = [src for src in (src0, src1, src2, src3) if src is not None]
    parts = [read(start_of(src), [_constant_size(src, 2)]) for src in sources]
    if parts[0].dtype != "float32":
        raise error(f"T.tile.merge_sort takes float32, not {describe(parts[0])}")
    count = sum(map(size_of, sources)) // 2
    joined = emit("concat", *parts, out=scratch("records", [2 * count], "float32"), dim=0)
    values, order = _sorted(every_other(joined, 0))
    indices = emit("gather", every_other(joined, 1), order, out=scratch("indices", [count], "float32"))
    write(start_of(dst), _paired(values, indices))


@one_statement
def init_sort_buf(buffer: Any, num: Any, rsv: Any = 0) -> None:
    """Fill `num` words, in whole repeats of 64, with records of minus infinity at index -1."""
    if count := constant_at_least(0, num, "num") // 64 * _RUN:
        words = (emit("brc", word, out=scratch("words", [count], "int32")) for word in (0xFF800000, -1))
        _write_bytes(buffer, _paired(*words))
