"""Recipes that repeat each element of a tile, or all of them in a cycle.

A gather could do both, but on A2 it takes 30 times as long as an op on 16-bit lanes.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tvm import tirx

from tilelang_ascend.rewrite.pieces import each_slice, in_dtype, in_strips, squeezed
from tilelang_ascend.rewrite.rewriter import Rewriter, Rule
from tilelang_ascend.rewrite.views import SQUARE, dense, viewed, zipped
from tilelang_ascend.tile_ir import Region, layout, simplify, static_shape
from tilelang_ascend.tile_ir.signatures import Arange, Repeat


def _repeat(b: Rewriter, op: Repeat) -> None:
    """The result of the last step takes the place of `out`, so strips would only add a copy."""
    op = squeezed(op)
    recipe = _cycle if op.is_cyclic else _along_rows if op.dim == op.out.rank - 1 else _across_rows
    if op.source.static_shape[op.dim] == 1:
        b.op("brc", b.cast(op.source, op.out.dtype), out=op.out)
    elif b.limit:
        in_strips(b, op, recipe)
    else:
        recipe(b, op)


def _cycle(b: Rewriter, op: Repeat) -> None:
    """Each copy doubles what is there."""
    out, dim, done = op.out, op.dim, op.times
    b.op("copy", op.source, out=out.narrowed(dim, 0, op.source.shape[dim]))
    while done < b.facts.largest_shape(out)[dim]:
        count = b.bind(simplify(tirx.min(out.shape[dim] - done, done)), "count")
        with b.when(count > 0):
            b.op("copy", out.narrowed(dim, 0, count), out=out.narrowed(dim, done, count))
        done *= 2


def _across_rows(b: Rewriter, op: Repeat) -> None:
    """One op for each copy or for each row, whichever are fewer."""
    source, out, dim, times = b.cast(op.source, op.out.dtype), op.out, op.dim, op.times
    rows, *_, columns = b.facts.largest_shape(source)
    if out.rank == 2 and times < rows:
        pitch = layout.round_up(columns, layout.block_elements(out.dtype))
        side_by_side = b.alloc([rows, times * pitch], out.dtype)
        with b.loop(times) as copy:
            b.op("copy", source, out=Region.of(side_by_side, [0, copy * pitch], source.shape))
        _deliver(b, Region.of(side_by_side), [rows * times, pitch], out)
        return
    is_even = b.facts.is_multiple(out.shape[dim], times)
    with b.loop(source.shape[dim]) as row:
        count = times if is_even else b.bind(tirx.min(out.shape[dim] - row * times, times), "count")
        b.op("brc", source.at(dim, row), out=out.narrowed(dim, row * times, count))


def _along_rows(b: Rewriter, op: Repeat) -> None:
    source, out, times = op.source, op.out, op.times
    block = layout.block_elements(out.dtype)
    if out.rank > 2:
        with each_slice(b, op, range(out.rank - 2)) as matrix:
            b.emit(matrix)
    elif layout.bits(out.dtype) == 8:
        in_dtype(b, op, "float16")
    elif source.dtype != out.dtype and (b.has_registers or times not in (2, 4, 8)):
        b.emit(replace(op, source=b.cast(source, out.dtype)))
    elif source.dtype != out.dtype:
        _double_bytes(b, op)
    elif not b.has_registers and times % block == 0:
        _into_blocks(b, op)
    elif not (b.has_registers or b.limit) and times <= SQUARE:
        copy = dense(b, source, layout.round_up(b.facts.largest_shape(source)[-1], block))
        *rows, width = static_shape(copy.buffer)
        _deliver(b, zipped(b, [copy] * times), [*rows, width * times], out)
    else:
        places = _numbers(b, out.seen_as([out.rank - 1]))
        places = b.op("floordiv", places, times, out=places).seen_as([*[None] * (out.rank - 1), 0])
        if out.rank > 1 and not b.has_registers:
            places = b.op("brc", places, out=b.temp(out, "int32"))
        b.op("gather", source, places, out=out)


def _double_bytes(b: Rewriter, op: Repeat) -> None:
    """A word that holds a small number in each half is two int16."""
    *rows, width = b.facts.largest_shape(op.source)
    width = layout.round_up(width, layout.block_elements("float16"))
    tile, shape = op.source, list(op.source.shape)
    for _ in range(op.times.bit_length() - 1):
        real, words = (
            Region.of(b.alloc([*rows, width], kind), extents=shape) for kind in ("float16", "int32")
        )
        b.op("cast", b.op("cast", tile, out=real), out=words)
        b.op("mul", words, 0x10001, out=words)
        b.release(real)
        width, shape = 2 * width, [*shape[:-1], 2 * shape[-1]]
        tile = Region.of(viewed(b, words, [*rows, width], "int16").buffer, extents=shape)
    b.op("copy", Region.of(tile.buffer, extents=op.out.shape), out=op.out)


def _into_blocks(b: Rewriter, op: Repeat) -> None:
    """The library spreads a column over rows. A row that is one block, or a long one, wastes no lanes."""
    dtype, times = op.out.dtype, op.times
    *rows, width = b.facts.largest_shape(op.source)
    run = times if times * layout.bits(dtype) >= 4 * layout.REPEAT_BYTES else layout.block_elements(dtype)
    column, count = _without_gaps(b, op.source), math.prod(rows) * width
    if run < times:
        longer = Region.of(b.alloc([count * times // run], dtype))
        b.emit(Repeat(column, longer, times // run, dim=0, span=b.span))
        column, count = longer, count * times // run
    runs = b.op("brc", column.seen_as([0, None]), out=Region.of(b.alloc([count, run], dtype)))
    _deliver(b, runs, [*rows, width * times], op.out)


def _without_gaps(b: Rewriter, tile: Region) -> Region:
    """The elements of the largest shape that `tile` may have, as one run that starts on a block."""
    *rows, width = b.facts.largest_shape(tile)
    block, count = layout.block_elements(tile.dtype), math.prod(rows) * width
    if not rows or layout.is_strided(tile) or (width % block == 0 and b.facts.starts_on_block(tile)):
        skipped, most = 0, 0
    else:  # take whole blocks, since a copy from the middle of one is scalar code
        skipped = b.bind(simplify(tile.mins[layout.inner_axis(tile.buffer)] % block), "skipped")
        most = min(b.facts.bounds(skipped)[1], block - 1)
    pitch = layout.round_up(width + most, block)
    window = tile.narrowed(tile.rank - 1, 0 - skipped, simplify(tile.shape[-1] + skipped))
    flat = viewed(b, dense(b, window, pitch), [math.prod(rows) * pitch])
    if not rows or (pitch == width and not most):
        return flat.narrowed(0, 0, count)
    out = Region.of(b.alloc([count], tile.dtype))
    numbers = _numbers(b, out)
    places = b.op("floordiv", numbers, width, out=b.temp(numbers))
    b.op("add", b.op("mul", places, pitch - width, out=places), numbers, out=places)
    return b.op("gather", flat, b.op("add", places, skipped, out=b.temp(places)) if most else places, out=out)


def _numbers(b: Rewriter, like: Region) -> Region:
    b.emit(Arange(numbers := b.temp(like, "int32"), 0, (1,), span=b.span))
    return numbers


def _deliver(b: Rewriter, result: Region, shape: list[int], out: Region) -> None:
    """`out` is a corner of the temporary `result`, if that is seen in `shape`."""
    b.op("copy", Region.of(viewed(b, result, shape).buffer, extents=out.shape), out=out)


RECIPES: dict[str, Rule] = {"repeat": _repeat}
