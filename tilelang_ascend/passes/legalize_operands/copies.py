"""Copies to, from and within UB.

The library takes any start, by moving stray elements with scalar code. That reaches GM through the data
cache, so it is left only loads of tensors that never change. Nor does it step along the last axis, or stop
a load in the middle of a block.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.rewrite.pieces import FEW, by_element, each_slice, in_strips, is_same, squeezed
from tilelang_ascend.rewrite.rewriter import Rewriter
from tilelang_ascend.rewrite.views import SQUARE
from tilelang_ascend.tile_ir import Region, Space, TileOp, layout
from tilelang_ascend.tile_ir.ops import OPS
from tilelang_ascend.tile_ir.signatures import Copy, Move

_LONGEST_COLUMN = 256
"""That is turned into a row, which takes temporaries of 32 times its size."""


def reloaded_buffers(func: tirx.PrimFunc) -> set[ir.Var]:
    """The buffers in which a load may stop just before something that was written earlier."""
    row_ends: dict[ir.Var, ir.Expr | None] = {}
    found = set()
    for stmt in tile_ir.walk(func.body):
        if isinstance(stmt, tirx.BufferStore):
            row_ends[stmt.buffer] = None
        elif (op := TileOp.of(stmt)) is not None:
            for out in op.outs:
                axis = layout.inner_axis(out.buffer)
                end = out.extents[axis] if tile_ir.const_int(out.mins[axis]) == 0 else None
                earlier = row_ends.setdefault(out.buffer, end)
                if end is None or earlier is None or not tvm_ffi.structural_equal(earlier, end):
                    row_ends[out.buffer] = None
                    if isinstance(op, Move) and op.source.space.is_global:
                        found.add(out.buffer)
    return found


def legalize(b: Rewriter, op: Move, reloaded: Collection[ir.Var], written: Collection[ir.Var]) -> None:
    op = squeezed(op)
    source, out = op.source, op.out
    if out.rank > 3:
        with each_slice(b, op, range(out.rank - 3)) as part:
            b.emit(part)
    elif source.space is out.space:
        _within_ub(b, op)
    elif layout.is_strided(source if source.space is Space.UB else out):
        in_strips(b, op, _through_temporary)
    elif any(map(layout.is_strided, op.regions)):
        with each_slice(b, op, range(out.rank - 1)) as column:
            in_strips(b, column, _load_column if out.space is Space.UB else _store_column)
    elif out.space.is_global and not b.facts.starts_on_block(source):
        in_strips(b, op, _store_from_mid_block)
    elif source.buffer in written and not b.facts.starts_on_block(out):
        in_strips(b, op, _through_temporary)
    elif (
        out.buffer not in reloaded
        or out.space.is_global
        or (isinstance(op, Copy) and op.pad)
        or b.facts.ends_on_block(out)
    ):
        b.keep(op)
    elif out.static_shape[-1] != 1 and b.facts.starts_on_block(out):
        _load_exactly(b, op)
    else:
        in_strips(b, op, _through_temporary)


def _within_ub(b: Rewriter, op: Move) -> None:
    source, out = op.source, op.out
    if is_same(source, out):
        return
    is_stray_element = set(out.static_shape) == {1} and not all(map(b.facts.starts_on_block, op.regions))
    if _is_long_column(b, source) and not layout.is_strided(out):
        _copy_column(b, source, out)
    elif is_stray_element or layout.is_strided(source) or layout.is_strided(out):
        by_element(b, op, lambda value: value)
    else:
        b.keep(op)


def _is_long_column(b: Rewriter, source: Region) -> bool:
    if b.limit or source.rank != 1 or not layout.is_strided(source):
        return False
    block, (length,) = layout.block_elements(source.dtype), b.facts.largest_shape(source)
    is_alone = tile_ir.static_shape(source.buffer)[layout.inner_axis(source.buffer)] % block == 1
    return layout.bits(source.dtype) in (16, 32) and FEW <= length <= _LONGEST_COLUMN and not is_alone


def _copy_column(b: Rewriter, source: Region, out: Region) -> None:
    """Turn the blocks that it lies in, which makes it a row."""
    axis, block = layout.inner_axis(source.buffer), layout.block_elements(source.dtype)
    place = b.bind(tile_ir.simplify(source.mins[axis] % block), "place")
    width = tile_ir.simplify(tirx.min(source.buffer.ty.shape[axis] - (source.mins[axis] - place), block))
    blocks = replace(source, axes=(*source.axes, axis)).narrowed(1, 0 - place, width)
    rows = layout.round_up(b.facts.largest_shape(source)[0], SQUARE)
    squares, turned = (Region.of(b.alloc(shape, source.dtype)) for shape in ([rows, SQUARE], [SQUARE, rows]))
    b.keep(Copy(blocks, Region.of(squares.buffer, extents=blocks.shape), span=b.span))
    b.op("transpose", squares, out=turned, permutation=(1, 0))
    b.op("copy", Region.of(turned.buffer, [place, 0], [1, out.shape[0]], [1]), out=out)


def _through_temporary(b: Rewriter, op: Move) -> None:
    source, out = op.source, op.out
    if out.space is Space.UB:
        loaded = b.temp(out)
        b.emit(Copy(source, loaded, span=op.span))
        b.op("copy", loaded, out=out)
    else:
        b.emit(replace(op, source=b.op("copy", source, out=b.temp(source))))


def _store_from_mid_block(b: Rewriter, op: Move) -> None:
    """Store each row up to the next block through a temporary, and the rest directly."""
    source, dim = op.source, op.source.rank - 1
    length, block = source.shape[dim], layout.block_elements(source.dtype)
    if b.facts.proves(length <= block):
        _through_temporary(b, op)
        return
    start = source.mins[layout.inner_axis(source.buffer)]
    head = b.bind(tile_ir.simplify(tirx.min((block - start % block) % block, length)), "head")
    with b.when(head > 0):
        _through_temporary(b, op.map_regions(lambda region: region.narrowed(dim, 0, head)))
    b.keep(op.map_regions(lambda region: region.narrowed(dim, head, region.shape[dim] - head)))


def _block_for_each(b: Rewriter, row: Region) -> Region:
    """A temporary in which each element of `row` has a block, as a strided copy gives it."""
    block = layout.block_elements(row.dtype)
    return Region.of(b.alloc([*b.facts.largest_shape(row), block], row.dtype), extents=[*row.shape, block])


def _load_column(b: Rewriter, op: Move) -> None:
    out = op.out
    spread = _block_for_each(b, out)
    firsts = spread.at(1, 0).seen_as([0])
    b.keep(Copy(op.source, firsts, span=op.span))
    if out.dtype in OPS["deinterleave"].native and out.static_shape != (1,):
        b.op(
            "deinterleave",
            spread,
            out=out.seen_as([0, None]),
            channels=int(spread.shape[1]),
            index_mode="CHANNEL_0",
        )
    else:
        b.op("copy", firsts, out=out)


def _store_column(b: Rewriter, op: Move) -> None:
    source = op.source
    spread = _block_for_each(b, source)
    firsts = spread.at(1, 0).seen_as([0])
    if layout.bits(source.dtype) > 8:
        b.op("brc", source.seen_as([0, None]), out=spread)
    else:
        b.op("copy", source, out=firsts)
    b.keep(replace(op, source=firsts))


def _load_exactly(b: Rewriter, op: Move) -> None:
    """Load whole blocks directly, and the rest of each row through a temporary."""
    out, dim = op.out, op.out.rank - 1
    axis, length, block = layout.inner_axis(out.buffer), out.shape[-1], layout.block_elements(out.dtype)
    reaches_end = tile_ir.as_expr(out.mins[axis] + length == out.buffer.ty.shape[axis])
    rest = b.bind(
        tile_ir.simplify(tirx.Select(reaches_end, tirx.IntImm(tile_ir.dtype_of(length), 0), length % block)),
        "rest",
    )
    if tile_ir.const_int(length - rest) != 0:
        b.keep(op.map_regions(lambda region: region.narrowed(dim, 0, region.shape[dim] - rest)))
    with b.when(rest > 0):
        tail = op.map_regions(lambda region: region.narrowed(dim, length // block * block, rest))
        _through_temporary(b, tail)
