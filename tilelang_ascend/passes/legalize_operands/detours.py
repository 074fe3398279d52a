"""Detours around legal ops that the A2's library gets wrong."""

from __future__ import annotations

from dataclasses import replace

from tvm import tirx

from tilelang_ascend.options import Options
from tilelang_ascend.rewrite.pieces import each_slice
from tilelang_ascend.rewrite.rewriter import Rewriter, apply_rule
from tilelang_ascend.tile_ir import Region, Space, TileOp, const_int, layout, tile_ops
from tilelang_ascend.tile_ir.signatures import Broadcast, Cast, Elementwise


def take_detours(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    is_needed = any(_keeps_three_axes(op) or _converts_offset_mask(op) for op in tile_ops(func.body))
    return apply_rule(func, options, _rule) if is_needed else func


def _rule(b: Rewriter, op: TileOp) -> None:
    if isinstance(op, Elementwise) and _keeps_three_axes(op):
        _as_loop(b, op)
    elif isinstance(op, Cast) and _converts_offset_mask(op):
        b.keep(replace(op, source=b.op("copy", op.source, out=b.temp(op.source))))
    else:
        b.keep(op)


def _converts_offset_mask(op: TileOp) -> bool:
    """For one run of bits, the library counts the source's offset in bytes (Cast1D.cpp)."""
    if not isinstance(op, Cast) or op.source.dtype != "bool":
        return False
    return op.source.is_contiguous() and any(const_int(start) != 0 for start in op.source.mins)


def _as_loop(b: Rewriter, op: Elementwise) -> None:
    """The functions for three axes are mostly a loop over those for two, but with faults of their own.

    They take a view for the start of its arena if a column is broadcast, ignore the sources' pitch if the
    result's rows are one block (EltWise3D.cpp), and broadcast whole pitches for rows (BrcFirstAxis.cpp).
    """
    spread = {dim for source in op.sources for dim in source.broadcast_dims(op.out)}
    sizes = b.facts.largest_shape(op.out)
    # A column's elements must stay adjacent, and a broadcast must keep the axis that it spreads along.
    dims = [0] if 2 in spread else [d for d in (0, 1) if not (isinstance(op, Broadcast) and d in spread)]
    with each_slice(b, op, [min(dims, key=sizes.__getitem__)]) as matrix:
        b.keep(matrix)


def _keeps_three_axes(op: TileOp) -> bool:
    """Whether it combines or broadcasts tiles, and the vendor can merge no two of its axes."""
    if not isinstance(op, Elementwise) or op.out.rank != 3 or op.out.space is not Space.UB:
        return False
    if len(op.sources) < 2 and not any(source.broadcast_dims(op.out) for source in op.sources):
        return False
    return not any(all(_follows(region, op.out, dim) for region in op.regions) for dim in (0, 1))


def _follows(region: Region, out: Region, dim: int) -> bool:
    """Whether a step along `dim` leads to where the next axis ends, or the region broadcasts along both."""
    sizes, (outer, inner) = region.static_shape[dim : dim + 2], region.axes[dim : dim + 2]
    if sizes != out.static_shape[dim : dim + 2] or outer is None or inner is None:
        return sizes == (1, 1)
    strides = layout.padded_strides(region.buffer)
    return sizes[1] is not None and strides[outer] == sizes[1] * strides[inner]
