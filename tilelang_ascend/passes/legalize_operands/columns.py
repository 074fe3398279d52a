"""Ops of three axes that broadcast a column, which the A2's library gets wrong in an arena.

For each matrix it makes a descriptor in which the allocation's pointer and the view's are swapped
(EltWise3D.cpp), so it works on the start of the arena. Its function for two axes is right.
"""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend.options import Options
from tilelang_ascend.rewrite.pieces import each_slice
from tilelang_ascend.rewrite.rewriter import Rewriter, apply_rule
from tilelang_ascend.tile_ir import Region, TileOp, layout, tile_ops
from tilelang_ascend.tile_ir.signatures import Elementwise


def one_matrix_at_a_time(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    def rule(b: Rewriter, op: TileOp) -> None:
        if isinstance(op, Elementwise) and _keeps_three_axes(op):
            with each_slice(b, op, [0]) as matrix:
                b.keep(matrix)
        else:
            b.keep(op)

    is_needed = any(isinstance(op, Elementwise) and _keeps_three_axes(op) for op in tile_ops(func.body))
    return apply_rule(func, options, rule) if is_needed else func


def _keeps_three_axes(op: Elementwise) -> bool:
    if op.out.rank != 3 or not op.info.inline_broadcast:
        return False
    has_column = any(2 in source.broadcast_dims(op.out) for source in op.sources)
    return has_column and not all(map(_has_even_rows, op.regions))


def _has_even_rows(region: Region) -> bool:
    """Whether all rows of all matrices lie one pitch apart, so that the vendor merges the first two axes."""
    (matrices, rows, _), (outer, inner, _) = region.static_shape, region.axes
    if outer is None or inner is None or 1 in (matrices, rows) or rows is None:
        return False
    strides = layout.padded_strides(region.buffer)
    return strides[outer] == rows * strides[inner]
