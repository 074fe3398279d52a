"""Operands of vector ops. An instruction reads rows that start on a block and have no gaps."""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend.rewrite.pieces import each_slice, in_strips, is_same, squeezed
from tilelang_ascend.rewrite.rewriter import Operand, Rewriter
from tilelang_ascend.tile_ir import Region, as_expr, const_int, dtype_of, layout, simplify, static_shape
from tilelang_ascend.tile_ir import signatures as s
from tilelang_ascend.tile_ir.numbers import converted

_MIRRORED: dict[s.Comparison, s.Comparison] = {
    "lt": "gt",
    "le": "ge",
    "gt": "lt",
    "ge": "le",
    "eq": "eq",
    "ne": "ne",
}
_INTERLEAVED = 1024
"""The most results of one interleave of several rows. Their scratch is 20 KiB."""


def legalize(b: Rewriter, op: s.Producer) -> None:
    if isinstance(op, s.Transpose):
        _transpose(b, op)
    elif isinstance(op, s.Reshape | s.GatherFlat):
        b.keep(op)
    elif isinstance(op, s.Broadcast):
        in_strips(b, squeezed(op), _broadcast)
    elif isinstance(op, s.Elementwise):
        in_strips(b, squeezed(op), _elementwise)
    else:
        in_strips(b, squeezed(op), _on_blocks)


def arange_on_one_axis(b: Rewriter, op: s.Arange) -> None:
    """On more, the A2's library divides by the last step, writes between rows, and waits for no pipe."""
    out, (offset, *steps) = op.out, map(as_expr, (op.offset, *op.steps))
    level = next((dim for dim, step in enumerate(steps) if const_int(step) == 0), None)
    dim = level or 0
    rest = [other for other in range(out.rank) if other != dim]

    def count(region: Region, start: ir.Expr) -> None:
        b.emit(
            replace(op, out=region.seen_as(rest), offset=start, steps=tuple(steps[other] for other in rest))
        )

    if level is not None and out.static_shape[dim] != 1:
        once = b.temp(out.at(dim, 0))
        count(once, offset)
        b.op("brc", once, out=out)
        return
    with b.loop(out.shape[dim]) as index:
        count(out.at(dim, index), offset + converted(index, dtype_of(offset)) * steps[dim])


def interleave_few_rows(b: Rewriter, op: s.Interleave) -> None:
    """The A2's library takes a block of scratch for each pair, and the vendor joins adjacent rows.

    If their number is known only at run time, it gives the joined row too little scratch.
    """
    op = squeezed(op)
    *outer, width = op.out.static_shape
    if not outer:
        legalize(b, op)
    elif len(outer) > 1 or outer[0] is None:
        with each_slice(b, op, [0]) as part:
            b.emit(part)
    else:
        step = min(max(_INTERLEAVED // (width or _INTERLEAVED), 1), outer[0])
        groups, rest = divmod(outer[0], step)
        with b.loop(groups) as index:
            legalize(
                b, op.map_regions(lambda x: x if step == outer[0] else x.narrowed(0, index * step, step))
            )
        if rest:
            legalize(b, op.map_regions(lambda x: x.narrowed(0, groups * step, rest)))


def _is_on_blocks(b: Rewriter, region: Region) -> bool:
    return b.facts.starts_on_block(region) and not layout.is_strided(region)


def _scalar_if_stray(b: Rewriter, operand: Operand) -> Operand:
    """One element in the middle of a block is cheaper to read as a scalar than to move."""
    if isinstance(operand, Region) and set(operand.static_shape) == {1} and not _is_on_blocks(b, operand):
        return b.bind(operand.load([0] * operand.rank))
    return operand


def _elementwise(b: Rewriter, op: s.Elementwise) -> None:
    out, info = op.out, op.info
    ins = [_scalar_if_stray(b, x) if isinstance(x, Region) and x.broadcast_dims(out) else x for x in op.ins]
    if not isinstance(ins[0], Region) and (info.commutative or isinstance(op, s.Compare)):
        ins.reverse()
        op = replace(op, mode=_MIRRORED[op.mode]) if isinstance(op, s.Compare) else op
    for position, x in enumerate(ins):
        if isinstance(x, Region):
            needs_spreading = bool(x.broadcast_dims(out)) and not info.inline_broadcast
        else:
            needs_spreading = position not in info.scalar_inputs
        if needs_spreading:
            ins[position] = b.op("brc", x, out=b.temp(out, dtype_of(x)))
    is_unchanged = all(new is old for new, old in zip(ins, op.ins, strict=True))
    _on_blocks(b, op if is_unchanged else op.with_ins(ins))


def _broadcast(b: Rewriter, op: s.Broadcast) -> None:
    """The library broadcasts along one axis at a time."""
    source, out = _scalar_if_stray(b, op.x), op.out
    if not isinstance(source, Region):
        _on_blocks(b, replace(op, x=source))
        return
    dims = source.broadcast_dims(out)
    if not dims:
        b.op("copy", source, out=out)
    elif len(dims) > 1:
        b.op("brc", b.op("brc", source, out=b.temp(out.at(dims[0], 0))), out=out)
    else:
        _on_blocks(b, op)


def _on_blocks(b: Rewriter, op: s.Producer) -> None:
    """Move stray operands through temporaries, and loop over the axes that the library cannot."""
    if outer := _outer_dims(op):
        with each_slice(b, op, outer) as part:
            b.emit(part)
        return
    ins = list(op.ins)
    for position, x in enumerate(op.ins):
        if isinstance(x, Region) and not _is_on_blocks(b, x):
            twin = next((k for k in range(position) if is_same(op.ins[k], x)), None)
            ins[position] = b.op("copy", x, out=b.temp(x)) if twin is None else ins[twin]
    out = op.out
    overruns = isinstance(op, s.Deinterleave) or (isinstance(op, s.Cast) and op.narrows_in_library)
    if not _is_on_blocks(b, out) or (overruns and not b.facts.ends_on_block(out)):
        result = b.temp(out)
        op = replace(op, tail_fill=False) if isinstance(op, s.Broadcast) else op
        b.keep(op.with_ins(ins).with_outs([result]))
        b.op("copy", result, out=out)
    else:
        b.keep(op if all(new is old for new, old in zip(ins, op.ins, strict=True)) else op.with_ins(ins))


def _outer_dims(op: s.Producer) -> list[int]:
    out = op.out
    if isinstance(op, s.Elementwise):
        columns = [x for x in op.sources if out.rank - 1 in x.broadcast_dims(out)]
        is_dynamic = None in out.static_shape
        # The scratch for a column can be sized only if the vendor has no axes to merge, or knows them all.
        is_irregular = any(is_dynamic or len(x.broadcast_dims(out)) > 1 for x in columns)
        return list(range(out.rank - (2 if is_irregular else 3)))
    free = [dim for dim in range(out.rank) if dim not in op.coupled_dims]
    has_shared_rows = isinstance(op, s.Gather) and op.source.static_shape[:-1] != out.static_shape[:-1]
    return free if has_shared_rows else free[:-1]


def _transpose(b: Rewriter, op: s.Transpose) -> None:
    """The instruction turns whole squares, so a ragged matrix is turned inside a larger one."""
    source, out = op.source, op.out
    side = max(16, layout.block_elements(out.dtype))

    def is_whole_squares(region: Region) -> bool:
        sizes = [static_shape(region.buffer)[axis or 0] for axis in region.axes]
        return _is_on_blocks(b, region) and all(n and n % side == 0 for n in (*region.static_shape, *sizes))

    rows, columns = (layout.round_up(n, side) for n in b.facts.largest_shape(source))
    dim = int(rows == side)
    step = (side, layout.round_up((b.limit or 0) // (8 * side), side))[dim]
    if b.limit and (rows, columns)[dim] > step and not all(map(is_whole_squares, op.regions)):
        with b.loop(simplify(tirx.ceildiv(source.shape[dim], step))) as index:
            start = index * step
            count = b.bind(simplify(tirx.min(source.shape[dim] - start, step)), "band")
            band = source.narrowed(dim, start, count)
            _transpose(b, replace(op, source=band, out=out.narrowed(1 - dim, start, count)))
        return
    if not is_whole_squares(source):
        padded = b.alloc([rows, columns], out.dtype)
        b.op("copy", source, out=Region.of(padded, extents=source.shape))
        source = Region.of(padded)
    if is_whole_squares(out):
        b.keep(replace(op, source=source))
        return
    turned = b.alloc([columns, rows], out.dtype)
    b.keep(replace(op, source=source, out=Region.of(turned)))
    b.op("copy", Region.of(turned, extents=out.shape), out=out)
