"""The order of rows that the library's sort can take whole.

It sorts float32 in runs of 32, and equal keys keep their order. What it makes of a negative NaN or of the
two zeros is not published, so the keys that it gets have neither.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from tvm import ir

from tilelang_ascend.rewrite.rewriter import Rewriter
from tilelang_ascend.tile_ir import Region, instructions, layout
from tilelang_ascend.tile_ir.numbers import constant, identity, is_float, limits
from tilelang_ascend.tile_ir.signatures import Arange, Sort

SortRule = Callable[[Rewriter, Sort, int], None]
"""Adds what stands for a sort, given the bytes of UB that are free."""

RUN = 32
LONGEST = 2**14
"""A key that carries its own position has 14 bits for it, beside a digit of 16."""
_DIGIT = 2**16
_LEAST_NORMAL = 0x00800000
_BYTES_PER_ELEMENT = 44
"""What `rearrange` needs at most, with the library's scratch."""


def longest_row(room: int, extra_bytes: int = 0) -> int:
    """The longest that `rearrange` can take, if each element needs so many bytes besides."""
    return min(max(room, 0) // (_BYTES_PER_ELEMENT + extra_bytes), LONGEST) // (2 * RUN) * (2 * RUN)


def bytes_needed(b: Rewriter, op: Sort, length: int, lent: int) -> float:
    """What `sort_at_once` needs for one row, if it can use `lent` bytes until it writes its results."""
    width = layout.round_up(length, RUN)
    if width > LONGEST:
        return math.inf
    if not _has_float_keys(op.out.dtype) or (op.indices is not None and not _gives_positions(b)):
        return _BYTES_PER_ELEMENT * width
    tiles = 4 * width * (1 + len(op.outs))
    return 4 * width * instructions.sort_scratch_tiles(op) + max(tiles - lent, 4 * width) + width // 4


def last_in_order(dtype: str, descending: bool) -> ir.Expr:
    """The value that no other comes after."""
    if is_float(dtype) and not descending:
        return constant(math.nan, dtype)
    return identity("max" if descending else "min", dtype)


def first(tile: Region, count: int | ir.Expr) -> Region:
    return tile.narrowed(tile.rank - 1, 0, count)


def count_up(b: Rewriter, out: Region, start: int | ir.Expr = 0, step: int = 1) -> Region:
    """Numbers each row alike."""
    b.emit(Arange(out, start, (*[0] * (out.rank - 1), step), span=b.span))
    return out


def sort_at_once(b: Rewriter, op: Sort) -> None:
    source, out, count = op.source, op.out, op.out.shape[-1]
    if op.indices is None and _has_float_keys(out.dtype):
        keys = _padded_keys(b, source, op.descending)
        b.op("copy", first(_library_sort(b, keys, op.descending)[0], count), out=out)
        return
    order = first(_order_of(b, source, op.descending), count)
    b.op("gather", source, order, out=out)
    if op.indices is not None:
        b.op("copy", order, out=op.indices)


def rearrange(b: Rewriter, values: Region, places: Region | None, descending: bool, is_mixed: bool) -> None:
    """Sort `values` in place, and `places` with them. If `is_mixed`, ties must go by `places`."""
    if places is None:
        sort_at_once(b, Sort(values, values, descending=descending))
        return
    so_far = None
    if is_mixed:  # a row of UB is short enough for float32 to count it
        so_far = (_library_order if _gives_positions(b) else _order_of)(b, places, False)
    order = _order_of(b, values, descending, so_far)
    for tile in (values, places):
        b.op("copy", b.op("gather", tile, order, out=b.temp(tile)), out=tile)


def _gives_positions(b: Rewriter) -> bool:
    """The library for vector registers sorts only values."""
    return not b.has_registers


def _has_float_keys(dtype: str) -> bool:
    return is_float(dtype) or layout.bits(dtype) <= 16


def _order_of(b: Rewriter, tile: Region, descending: bool, so_far: Region | None = None) -> Region:
    """The positions of the elements, once sorted. Equal ones stay in the order `so_far`."""

    def after(order_by: Callable[[Region], Region], keys: Region) -> Region:
        if so_far is None:
            return order_by(keys)
        order = order_by(b.op("gather", keys, so_far, out=b.temp(keys)))
        return b.op("gather", so_far, order, out=b.temp(order))

    if _has_float_keys(tile.dtype) and _gives_positions(b):
        return after(lambda keys: _library_order(b, keys, descending), tile)
    for digit in _digits(b, tile):
        so_far = after(lambda keys: _order_of_digit(b, keys, descending), digit)
    assert so_far is not None
    return so_far


def _digits(b: Rewriter, tile: Region) -> Iterator[Region]:
    """Numbers of 16 bits that are in the order of the elements, the least significant first."""
    dtype, words = tile.dtype, b.temp(tile, "int32")
    if is_float(dtype):  # from a sign and a magnitude to two's complement, which has only one zero
        b.op("bitcast", _with_one_nan(b, tile, b.temp(tile, "float32")), out=words)
        sign = b.op("shr", words, 31, out=b.temp(words))
        b.op("or", sign, 1, out=sign)
        b.op("mul", b.op("and", words, 2**31 - 1, out=words), sign, out=words)
    elif layout.bits(dtype) <= 16:
        yield b.op("sub", b.op("cast", tile, out=words), limits(dtype)[0], out=words)
        return
    else:
        b.op("bitcast", tile, out=words)
    if dtype != "bfloat16":
        yield b.op("and", words, _DIGIT - 1, out=b.temp(words))
    b.op("shr", words, 16, out=words)
    yield b.op(*(("and", words, _DIGIT - 1) if dtype == "uint32" else ("add", words, _DIGIT // 2)), out=words)


def _order_of_digit(b: Rewriter, digit: Region, descending: bool) -> Region:
    if _gives_positions(b):
        return _library_order(b, digit, descending)
    # Each key carries its position in its low bits. Positive floats are in the order of their bits.
    sign, length = -1 if descending else 1, digit.shape[-1]
    words = b.op("mul", digit, sign * LONGEST, out=b.temp(digit))
    start = _LEAST_NORMAL + descending * (_DIGIT - 1) * LONGEST
    b.op("add", words, count_up(b, b.temp(words), start), out=words)
    keys = _padded(b, digit, constant(math.inf, "float32"))
    b.op("bitcast", words, out=first(keys, length))
    b.op("bitcast", first(_library_sort(b, keys, descending=False)[0], length), out=words)
    return b.op("and", words, LONGEST - 1, out=words)


def _library_order(b: Rewriter, tile: Region, descending: bool) -> Region:
    keys = _padded_keys(b, tile, descending)
    if is_float(tile.dtype):
        b.op("add", keys, 0.0, out=keys)  # -0 + 0 is 0
    return first(_library_sort(b, keys, descending, with_order=True)[1], tile.shape[-1])


def _padded(b: Rewriter, like: Region, padding: ir.Expr) -> Region:
    """Room for keys. Each row is whole runs, with `padding` beyond the length of `like`."""
    *rows, length = b.facts.largest_shape(like)
    width = layout.round_up(length, RUN)
    keys = Region.of(b.alloc([*rows, width], "float32"), extents=[*like.shape[:-1], width])
    if like.static_shape[-1] != width:
        b.op("brc", padding, out=keys)
    return keys


def _padded_keys(b: Rewriter, tile: Region, descending: bool) -> Region:
    keys = _padded(b, tile, last_in_order("float32", descending))
    _with_one_nan(b, tile, first(keys, tile.shape[-1]))
    return keys


def _with_one_nan(b: Rewriter, tile: Region, out: Region) -> Region:
    wide = tile if tile.dtype == out.dtype else b.op("cast", tile, out=out)
    if is_float(tile.dtype):
        is_number = b.op("cmp", wide, wide, out=b.temp(wide, "bool"), mode="eq")
        b.op("select", is_number, wide, math.nan, out=out)
    return out


def _library_sort(b: Rewriter, keys: Region, descending: bool, with_order: bool = False) -> list[Region]:
    results = [b.temp(keys, dtype) for dtype in ("float32", "int32")[: 1 + with_order]]
    b.keep(Sort(keys, results[0], descending=descending, span=b.span).with_outs(results))
    return results
