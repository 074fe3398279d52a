"""Fills, copies and logic on one-byte elements in UB, which the A2's library does on 16-bit lanes."""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.options import Options
from tilelang_ascend.rewrite.pieces import by_element, each_slice
from tilelang_ascend.rewrite.rewriter import Rewriter, apply_rule, with_bound_scalars
from tilelang_ascend.rewrite.value_ranges import ValueRanges
from tilelang_ascend.tile_ir import Region, Space, TileOp, layout
from tilelang_ascend.tile_ir.numbers import converted
from tilelang_ascend.tile_ir.signatures import Broadcast, Producer

_PAIRED = ("copy", "bitcast", "and", "or", "not", "brc")


def keep_inside_slices(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    """The ops are otherwise legal by now."""
    return apply_rule(func, options, _rule) if any(map(_is_paired, tile_ir.tile_ops(func.body))) else func


def _is_paired(op: TileOp) -> bool:
    is_in_ub = all(region.space is Space.UB for region in op.regions)
    return op.name in _PAIRED and isinstance(op, Producer) and is_in_ub and layout.bits(op.out.dtype) == 8


def _rule(b: Rewriter, op: TileOp) -> None:
    if not (isinstance(op, Producer) and _is_paired(op)):
        b.keep(op)
    elif isinstance(op, Broadcast):
        _fill(b, op)
    elif b.facts.ends_on_block(op.out):  # an extra byte is padding
        b.keep(op)
    else:
        _with_last_byte_apart(b, op)


def _fill(b: Rewriter, op: Broadcast) -> None:
    """The library fills rows as one run, and an odd last byte without waiting for any pipe."""
    out = op.out
    if _is_even_run(b.facts, out):
        b.keep(op)
        return
    with each_slice(b, with_bound_scalars(b, replace(op, tail_fill=False)), range(out.rank - 1)) as row:
        _with_last_byte_apart(b, row)


def _is_even_run(facts: ValueRanges, out: Region) -> bool:
    return out.is_contiguous() and any(facts.is_multiple(extent, 2) for extent in out.shape)


def _end(region: Region) -> ir.Expr:
    axis = layout.inner_axis(region.buffer)
    return region.mins[axis] + region.extents[axis]


def _with_last_byte_apart(b: Rewriter, op: Producer) -> None:
    out, dim = op.out, op.out.rank - 1
    length = out.shape[dim]
    if b.facts.is_multiple(_end(out), 2):
        b.keep(op)
        return

    def element(*values: ir.Expr) -> ir.Expr:
        if op.name == "not":
            return tirx.BitwiseXor(values[0], converted(-1 if out.dtype == "int8" else 255, out.dtype))
        return op.info.element(*values) if op.info.element else converted(values[0], out.dtype)

    if tile_ir.const_int(length) == 1:
        by_element(b, op, element)
        return
    odd = b.bind(tile_ir.simplify(tirx.min(_end(out) % 2, length)), "odd")
    b.keep(op.map_regions(lambda region: region.narrowed(dim, 0, tile_ir.simplify(region.shape[dim] - odd))))
    with b.when(odd > 0):
        by_element(b, op.map_regions(lambda region: region.narrowed(dim, length - 1, 1)), element)
