"""The first k elements of a long row in sorted order, without sorting all of it."""

from __future__ import annotations

import math
from dataclasses import replace

from tvm import tirx

from tilelang_ascend.passes.expand_sorts.order import (
    RUN,
    SortRule,
    count_up,
    first,
    last_in_order,
    longest_row,
    rearrange,
)
from tilelang_ascend.rewrite.rewriter import Rewriter
from tilelang_ascend.rewrite.views import SQUARE, spread_over_banks, viewed
from tilelang_ascend.tile_ir import Region, layout, simplify
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tile_ir.signatures import Sort

_GROUP = SQUARE
_MOST_GROUPS_AT_ONCE = 496
_BYTES_PER_GROUP = 10 * _GROUP
"""While its best element is sought."""
_FIXED_COST = 512
"""Grouping takes so many instructions that this many more elements could be sorted instead."""
_NO_PLACE = 2**24 - 1


def is_worth_grouping(b: Rewriter, op: Sort, room: int) -> bool:
    length, wanted = (b.facts.largest_shape(region)[-1] for region in (op.source, op.out))
    groups, candidates = length // _GROUP, wanted * _GROUP
    fits = 2 * max(4 * groups + SQUARE * _BYTES_PER_GROUP, 12 * candidates) <= room
    return fits and layout.bits(op.out.dtype) > 8 and 1.25 * (groups + candidates) + _FIXED_COST < length


def by_groups(b: Rewriter, op: Sort, room: int, sort: SortRule) -> None:
    """Cut the row into groups. The k groups with the best elements hold the k best of all.

    That is so for ties too, since the groups are runs of neighbours, and the earlier of two wins a tie.
    """
    source, dtype, descending = op.source, op.source.dtype, op.descending
    room += b.live_bytes
    length, (most,) = source.shape[0], b.facts.largest_shape(op.out)
    bests = _best_of_each_group(b, source, descending, room - b.live_bytes)
    count = b.bind(simplify(tirx.min(op.out.shape[0], bests.shape[0])), "groups")
    unused, chosen, numbers = (
        Region.of(b.alloc([max(most, 2)], kind), extents=[count])
        for kind in (bests.dtype, "int32", "float32")
    )
    sort(b, Sort(bests, unused, chosen, descending), room - b.live_bytes)
    b.release(bests, unused)
    sort(b, Sort(b.op("cast", chosen, out=numbers), numbers), room - b.live_bytes)
    b.op("mul", b.op("cast", numbers, out=chosen), _GROUP, out=chosen)

    table = Region.of(b.alloc([max(most, 2), _GROUP], "int32"), extents=[count, _GROUP])
    within = count_up(b, Region.of(b.alloc([_GROUP], "int32")))
    b.op("add", b.op("brc", chosen.seen_as([0, None]), out=table), within.seen_as([None, 0]), out=table)
    places = first(viewed(b, table, [max(most, 2) * _GROUP]), count * _GROUP)
    candidates = b.temp(places, dtype)
    if b.facts.is_multiple(length, _GROUP):
        b.op("gather", source, places, out=candidates)
    else:  # the last group is short
        inside = b.op("min", places, length - 1, out=b.temp(places))
        exists = b.op("cmp", inside, places, out=b.temp(places, "bool"), mode="eq")
        b.op("gather", source, inside, out=candidates)
        b.op("select", exists, candidates, last_in_order(dtype, descending), out=candidates)
        b.release(inside, exists)
    winners = None if op.indices is None else b.temp(op.indices)
    sort(b, replace(op, source=candidates, indices=winners), room - b.live_bytes)
    if op.indices is not None and winners is not None:
        b.op("gather", places, winners, out=op.indices)


def _best_of_each_group(b: Rewriter, source: Region, descending: bool, room: int) -> Region:
    """Each group is turned into a column, since whole rows combine far faster than the elements of one."""
    dtype = "float32" if source.dtype == "bfloat16" else source.dtype
    length, groups = source.shape[0], -(-b.facts.largest_shape(source)[0] // _GROUP)
    fitting = min(max(room // 2 // _BYTES_PER_GROUP - SQUARE, SQUARE), _MOST_GROUPS_AT_ONCE)
    at_once = spread_over_banks(-(-groups // -(-groups // fitting)))
    bests, step = Region.of(b.alloc([layout.round_up(groups, at_once)], dtype)), at_once * _GROUP
    with b.scope(), b.loop(simplify(tirx.ceildiv(length, step))) as number:
        part, count = (
            Region.of(b.alloc([step], dtype)),
            b.bind(simplify(tirx.min(length - number * step, step))),
        )
        with b.when(count < step):
            b.op("brc", last_in_order(dtype, descending), out=part)
        b.op("copy", source.narrowed(0, number * step, count), out=first(part, count))
        columns = Region.of(b.alloc([_GROUP, at_once], dtype))
        b.op("transpose", viewed(b, part, [at_once, _GROUP]), out=columns, permutation=(1, 0))
        _best_of_columns(
            b, columns, bests.narrowed(0, number * at_once, at_once).seen_as([None, 0]), descending
        )
    return first(bests, simplify(tirx.ceildiv(length, _GROUP)))


def _best_of_columns(b: Rewriter, columns: Region, out: Region, descending: bool) -> None:
    """A NaN wins any maximum or minimum. That suits only the first."""
    if descending or not is_float(out.dtype):
        b.op("reduce", columns, out=out, dims=(0,), mode="max" if descending else "min")
        return
    is_number = b.op("cmp", columns, columns, out=b.temp(columns, "bool"), mode="eq")
    b.op("reduce", b.op("select", is_number, columns, math.inf, out=columns), out=out, dims=(0,), mode="min")
    b.op("select", is_number, 1, 0, out=columns)
    has_number = b.op("reduce", columns, out=b.temp(out), dims=(0,), mode="max")
    b.op("select", b.cast(has_number, "bool"), out, math.nan, out=out)


def in_chunks(b: Rewriter, op: Sort, room: int, sort: SortRule) -> None:
    """Sort the first k, and merge one chunk after another into them.

    A window holds a block of the results, and after it the chunk. Sorting it leaves what the next block gets.
    """
    source, descending = op.source, op.descending
    if any(out.buffer.same_as(source.buffer) for out in op.outs):
        results = [b.temp(out) for out in op.outs]
        in_chunks(b, op.with_outs(results), room - 8 * b.facts.largest_shape(op.out)[0], sort)
        for result, out in zip(results, op.outs, strict=True):
            b.op("copy", result, out=out)
        return
    length, wanted, (most,) = source.shape[0], op.out.shape[0], b.facts.largest_shape(op.out)
    with b.scope():
        sort(b, replace(op, source=first(source, wanted)), room)
    width = max(longest_row(room, extra_bytes=8), 2 * RUN)
    head = min(layout.round_up(most, RUN), width // 2)
    step, aligned = width - head, simplify(wanted // RUN * RUN + RUN)
    with b.loop(simplify(tirx.ceildiv(tirx.max(length - aligned, 0), step) + 1)) as number:
        # The first chunk only reaches the next whole run, so that the others start on blocks.
        start = b.bind(tirx.max(aligned + (number - 1) * step, wanted), "start")
        count = b.bind(tirx.min(aligned + number * step, length) - start, "count")
        window = [Region.of(b.alloc([width], out.dtype)) for out in op.outs]
        padding = last_in_order(source.dtype, descending), _NO_PLACE
        for tile, value in zip(window, padding, strict=False):
            b.op("brc", value, out=tile)
        with b.when(count > 0):
            b.op("copy", source.narrowed(0, start, count), out=window[0].narrowed(0, head, count))
            for places in window[1:]:
                count_up(b, places.narrowed(0, head, count), start)
            with b.loop(1 if most <= head else simplify(tirx.ceildiv(wanted, head))) as block:
                size = b.bind(simplify(tirx.min(wanted - block * head, head)), "size")
                parts = [out.narrowed(0, block * head, size) for out in op.outs]
                for part, tile, value in zip(parts, window, padding, strict=False):
                    b.op("brc", value, out=first(tile, head))
                    b.op("copy", part, out=first(tile, size))
                rearrange(b, window[0], next(iter(window[1:]), None), descending, is_mixed=most > head)
                for part, tile in zip(parts, window, strict=True):
                    b.op("copy", first(tile, size), out=part)
