"""Turn each sort or top-k into ops that fit beside the kernel's own buffers.

    order      a row that the library's sort can take whole
    network    a longer row, sorted in place a block at a time
    selection  the first few of a long row

Every way gives the same result: equal values keep their order, and a NaN is the largest value.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from tvm import tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.occupancy import Occupancy, bytes_of
from tilelang_ascend.options import Options
from tilelang_ascend.passes.expand_sorts import network, order, selection
from tilelang_ascend.rewrite.dtypes import check_dtypes
from tilelang_ascend.rewrite.pieces import each_slice, in_strips, is_same, squeezed
from tilelang_ascend.rewrite.rewriter import Rewriter, apply_rule
from tilelang_ascend.tile_ir import TileOp, simplify
from tilelang_ascend.tile_ir.numbers import identity
from tilelang_ascend.tile_ir.signatures import Sort

# Left for the temporaries that later passes add, and for the gaps between buffers.
_MARGIN = 2048


def expand_sorts(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not any(tile_ir.ops_of(Sort, func.body)):
        return func
    for step in (_move_to_result, _expand):
        room = options.ub_bytes - Occupancy(func).peak - _MARGIN
        if options.temporary_bytes:
            room = min(room, 4 * options.temporary_bytes)
        func = apply_rule(func, options, functools.partial(_each_sort, step, room))
    return func


def _each_sort(step: order.SortRule, room: int, b: Rewriter, op: TileOp) -> None:
    if not isinstance(op, Sort):
        b.keep(op)
        return
    check_dtypes(b, op)
    step(b, squeezed(op), room - b.live_bytes)


def _is_whole_sort(b: Rewriter, op: Sort) -> bool:
    return b.facts.equal(op.source.shape[-1], op.out.shape[-1])


def _fits_at_once(b: Rewriter, op: Sort, room: int) -> bool:
    """Until the library is done, its temporaries can lie where the results will."""
    unused = (out for out in op.outs if out.is_whole() and not out.buffer.same_as(op.source.buffer))
    lent = 0 if b.limit else sum(bytes_of(out.buffer) for out in unused)
    length = b.facts.largest_shape(op.source)[-1]
    return order.bytes_needed(b, op, length, lent if op.out.rank == 1 else 0) <= room


def _move_to_result(b: Rewriter, op: Sort, room: int) -> None:
    """A long row is sorted in place. If nothing else needs the source, its bytes are then free."""
    if _is_whole_sort(b, op) and not _fits_at_once(b, op, room) and not is_same(op.source, op.out):
        op = replace(op, source=b.op("copy", op.source, out=op.out))
    b.keep(op)


def _expand(b: Rewriter, op: Sort, room: int) -> None:
    last = op.out.rank - 1
    length, wanted = op.source.shape[last], op.out.shape[last]
    if not (_is_whole_sort(b, op) or b.facts.proves(wanted <= length)):
        b.op("brc", identity("max" if op.descending else "min", op.out.dtype), out=op.out)
        if op.indices is not None:
            b.op("brc", -1, out=op.indices)
        wanted = b.bind(simplify(tirx.min(wanted, length)), "count")
        op = op.with_outs(out.narrowed(last, 0, wanted) for out in op.outs)
    with b.when(b.facts.proves(wanted > 0) or wanted > 0):
        _sort_rows(b, op, room)


def _sort_rows(b: Rewriter, op: Sort, room: int) -> None:
    """The results are no longer than the source, and not empty."""
    *rows, length = b.facts.largest_shape(op.source)
    if length == 1:
        b.op("copy", op.source, out=op.out)
        if op.indices is not None:
            b.op("brc", 0, out=op.indices)
        return
    by_groups = selection.is_worth_grouping(b, op, room)
    if not by_groups and _fits_at_once(b, op, room):
        b.budget = max(room - order.bytes_needed(b, op, length, 0), 1) / 2 if rows else math.inf
        in_strips(b, op, order.sort_at_once)
        return
    with each_slice(b, op, range(len(rows))) as row:
        if by_groups:
            selection.by_groups(b, row, room, _sort_rows)
        elif _is_whole_sort(b, op):
            network.sort_in_place(b, row, room)
        else:
            selection.in_chunks(b, row, room, _sort_rows)
