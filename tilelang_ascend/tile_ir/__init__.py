"""Tile-level TIR: the one form that front ends build, passes rewrite and the emitter prints.

A kernel is a stock PrimFunc. Its parameters are GM buffers and scalars, and its body is a `Launch`.
Inside are only AllocBuffer, Bind, For, IfThenElse, BufferStore, core sections and tile ops. An
AllocBuffer or a Bind holds to the end of its sequence, and each variable is bound once. Every store, and
every op but a flag or a barrier, has the span of the user's line, with lines and columns counted from 1.
`verify` checks all this, each op against its signature, and each annotation against annotations.py.

The classes here are typed views: read one from a node, change it, and turn it back into a node.
"""
# ruff: noqa: F401

from tilelang_ascend.tile_ir.annotations import allocate_temporary
from tilelang_ascend.tile_ir.buffers import Space, dtype_of, new_buffer, space_of, static_shape
from tilelang_ascend.tile_ir.exprs import as_expr, const_int, simplify, substitute
from tilelang_ascend.tile_ir.launch import (
    Core,
    Launch,
    core_of,
    core_section,
    declared_params,
    size_symbols,
    with_launch_body,
)
from tilelang_ascend.tile_ir.ops import OPS
from tilelang_ascend.tile_ir.region import Region
from tilelang_ascend.tile_ir.semantics import Overhang, Semantics
from tilelang_ascend.tile_ir.tile_op import TileOp, named_op
from tilelang_ascend.tile_ir.walk import (
    allocations,
    changed,
    children,
    ops_of,
    rewrite,
    rewrite_ops,
    seq,
    statements,
    tile_ops,
    walk,
    with_body,
)
