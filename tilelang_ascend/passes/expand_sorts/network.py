"""Sorting a row in place, with temporaries for only one block of it.

This is a bitonic network in which every comparator points the same way, so that elements past the row's
end can be left out. Comparators between blocks are vector ops. Those within a block are replaced by the
library's sort. With no room even for a short block, a block is one element, and it is all scalar code.
"""

from __future__ import annotations

from collections.abc import Callable

from tvm import ir, tirx

from tilelang_ascend.passes.expand_sorts.order import RUN, count_up, first, longest_row, rearrange
from tilelang_ascend.rewrite.pieces import warn_scalar
from tilelang_ascend.rewrite.rewriter import Rewriter
from tilelang_ascend.tile_ir import Region, as_expr, layout, simplify
from tilelang_ascend.tile_ir.numbers import is_float, widened
from tilelang_ascend.tile_ir.signatures import Sort


def sort_in_place(b: Rewriter, op: Sort, room: int) -> None:
    b.op("copy", op.source, out=op.out)
    if op.indices is not None:
        count_up(b, op.indices)
    (longest,), length = b.facts.largest_shape(op.out), op.out.shape[0]
    if not (most := longest_row(room)):
        warn_scalar(b, "UB has no room for the temporaries of the sort instruction")
        _merge_all(b, length, longest, lambda low, high: _exchange_elements(b, op, low, high))
        return
    most_blocks = 1 << (-(-longest // most) - 1).bit_length()
    size = layout.round_up(-(-longest // most_blocks), 2 * RUN)
    blocks = b.bind(simplify(tirx.ceildiv(length, size)), "blocks")

    def block(number: ir.Expr, is_full: bool = False) -> list[Region]:
        is_full = is_full or b.facts.is_multiple(length, size)
        count = size if is_full else b.bind(tirx.min(length - number * size, size), "count")
        return [out.narrowed(0, number * size, count) for out in op.outs]

    def sort_block(number: ir.Expr, is_mixed: bool = True) -> None:
        values, *places = block(number)
        rearrange(b, values, next(iter(places), None), op.descending, is_mixed)

    def reverse(number: ir.Expr) -> None:
        tiles = block(number, is_full=True)
        backwards = count_up(b, b.temp(tiles[0], "int32"), size - 1, -1)
        for tile in tiles:
            b.op("copy", b.op("gather", tile, backwards, out=b.temp(tile)), out=tile)

    def exchange(low: ir.Expr, high: ir.Expr) -> None:
        later = block(high)
        _exchange(b, [first(x, later[0].shape[0]) for x in block(low, is_full=True)], later, op.descending)

    with b.loop(blocks) as number:
        sort_block(number, is_mixed=False)
    _merge_all(b, blocks, most_blocks, exchange, reverse, sort_block)


def _merge_all(
    b: Rewriter,
    blocks: ir.Expr,
    most_blocks: int,
    exchange: Callable[[ir.Expr, ir.Expr], None],
    reverse: Callable[[ir.Expr], None] | None = None,
    sort_block: Callable[[ir.Expr], None] | None = None,
) -> None:
    """Each level merges pairs of sorted runs, of `half` blocks each. Only the last block may be short."""
    with b.loop((most_blocks - 1).bit_length()) as level:
        half = b.bind(as_expr(1) << level, "half")

        def has_pair(number: ir.Expr) -> ir.Expr:
            return number // (2 * half) * (2 * half) + half < blocks

        with b.loop(level + 1) as stage:
            distance = b.bind(half >> stage, "distance")
            with b.loop(blocks) as low, b.when(tirx.And(low % (2 * distance) < distance, has_pair(low))):
                # The first stage meets each element with its mirror image. The order inside a block does not
                # matter after that, as long as it is the same in all the blocks of a half.
                if reverse:
                    with b.when(stage < 1):
                        reverse(low)
                high = b.bind(tirx.Select(stage < 1, low ^ (2 * half - 1), low + distance), "partner")
                with b.when(high < blocks):
                    exchange(low, high)
        if sort_block:
            with b.loop(blocks) as number, b.when(has_pair(number)):
                sort_block(number)


def _exchange(b: Rewriter, low: list[Region], high: list[Region], descending: bool) -> None:
    """Of each pair of elements, the one that goes first ends in `low`. Each list is values, then places."""

    def compare(x: Region, y: Region, mode: str) -> Region:
        return b.op("cmp", x, y, out=b.temp(x, "bool"), mode=mode)

    def is_at_least(x: Region, y: Region) -> Region:
        mask = compare(x, y, "ge")
        return b.op("or", mask, compare(x, x, "ne"), out=mask) if is_float(x.dtype) else mask

    x, y = (low[0], high[0]) if descending else (high[0], low[0])
    stays = is_at_least(x, y)
    if len(low) > 1:
        loses_tie = is_at_least(y, x)
        b.op("and", loses_tie, compare(low[1], high[1], "ge"), out=loses_tie)
        b.op("and", stays, b.op("not", loses_tie, out=loses_tie), out=stays)
    for mine, other in zip(low, high, strict=True):
        winner = b.op("select", stays, mine, other, out=b.temp(mine))
        b.op("select", stays, other, mine, out=other)
        b.op("copy", winner, out=mine)


def _exchange_elements(b: Rewriter, op: Sort, low: ir.Expr, high: ir.Expr) -> None:
    """As `_exchange`."""

    def is_at_least(x: ir.Expr, y: ir.Expr) -> ir.Expr:
        x, y = widened(x), widened(y)
        return tirx.Or(x >= y, tirx.Not(tirx.EQ(x, x))) if is_float(op.out.dtype) else x >= y

    pairs = [[b.bind(out.load([at]), "element") for at in (low, high)] for out in op.outs]
    x, y = pairs[0] if op.descending else pairs[0][::-1]
    stays = is_at_least(x, y)
    if op.indices is not None:
        stays = tirx.And(stays, tirx.Not(tirx.And(is_at_least(y, x), pairs[1][0] > pairs[1][1])))
    stays = b.bind(stays, "stays")
    for out, (mine, other) in zip(op.outs, pairs, strict=True):
        b.store(out, [low], tirx.Select(stays, mine, other))
        b.store(out, [high], tirx.Select(stays, other, mine))
