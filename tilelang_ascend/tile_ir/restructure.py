"""Builders for passes that move, repeat or drop whole statements."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend.tile_ir.buffers import Space, dtype_of, new_buffer, space_of
from tilelang_ascend.tile_ir.exprs import as_expr, const_int, simplify, substitute
from tilelang_ascend.tile_ir.origin import renaming
from tilelang_ascend.tile_ir.region import Region
from tilelang_ascend.tile_ir.tile_op import TileOp
from tilelang_ascend.tile_ir.walk import Piece, children, rewrite_ops, seq, statements, walk, with_body


def with_children(stmt: tirx.Stmt, inner: Sequence[tirx.Stmt]) -> tirx.Stmt:
    """`stmt` with `inner` in place of `children(stmt)`."""
    if isinstance(stmt, tirx.SeqStmt):
        return seq(inner)
    if isinstance(stmt, tirx.IfThenElse):
        return tirx.IfThenElse(stmt.condition, inner[0], inner[1] if len(inner) > 1 else None, stmt.span)
    return with_body(stmt, inner[0]) if inner else stmt


def rewrite_sequences(body: tirx.Stmt, change: Callable[[list[tirx.Stmt]], Iterable[Piece]]) -> tirx.Stmt:
    """Apply `change` to the list of statements of every body, innermost first."""
    inner = [with_children(s, [rewrite_sequences(c, change) for c in children(s)]) for s in statements(body)]
    return seq(change(inner))


def keep_only(stmt: tirx.Stmt, kept: Collection[tirx.Stmt]) -> tirx.Stmt:
    if stmt not in kept:
        return seq([])
    return with_children(stmt, [keep_only(child, kept) for child in children(stmt)])


def when(condition: ir.Expr, pieces: Iterable[Piece], span: ir.Span | None) -> tirx.Stmt:
    return tirx.IfThenElse(as_expr(condition), seq(pieces), None, span)


def serial_loop(
    var: ir.Var, count: int | ir.Expr, pieces: Iterable[Piece], span: ir.Span | None
) -> tirx.Stmt:
    return tirx.For(var, as_expr(0), as_expr(count), tirx.ForKind.SERIAL, seq(pieces), span=span)


def buffer_like(
    buffer: ir.Var,
    space: Space | None = None,
    shape: Sequence[int] | None = None,
    suffix: str = "",
    dtype: str | None = None,
    strides: Sequence[int] | None = None,
) -> ir.Var:
    """A new buffer that differs from `buffer` only as stated. Without `strides` it has no padding."""
    name, shape = f"{buffer.name}{suffix}", buffer.ty.shape if shape is None else shape
    return new_buffer(name, shape, dtype or dtype_of(buffer), space or space_of(buffer), buffer.span, strides)


def in_slot(stmt: tirx.Stmt, buffer: ir.Var, ring: ir.Var, slot: ir.Expr) -> tirx.Stmt:
    """`stmt` with its tile ops using `ring[slot]` in place of `buffer`."""

    def moved(region: Region) -> Region:
        if not region.buffer.same_as(buffer):
            return region
        axes = [None if axis is None else axis + 1 for axis in region.axes]
        return Region.of(ring, (slot, *region.mins), (1, *region.extents), axes)

    def change(op: TileOp) -> list[TileOp] | None:
        is_user = any(region.buffer.same_as(buffer) for region in op.regions)
        return [replace(op.map_regions(moved), span=renaming(op, {buffer: ring}))] if is_user else None

    return rewrite_ops(TileOp, stmt, change)


def with_fresh_variables(stmt: tirx.Stmt) -> tirx.Stmt:
    """A copy of `stmt` that binds variables and buffers of its own."""
    fresh = {}
    for inner in walk(stmt):
        if isinstance(inner, tirx.AllocBuffer):
            fresh[inner.buffer] = buffer_like(inner.buffer)
        elif isinstance(inner, tirx.For | tirx.Bind):
            var = inner.loop_var if isinstance(inner, tirx.For) else inner.var
            fresh[var] = ir.Var(var.name, var.ty, var.span)
    return substitute(stmt, fresh)


def same_place(a: Region, b: Region) -> bool:
    """Whether two regions of one buffer provably have the same bounds."""
    return all(
        const_int(simplify(x - y)) == 0 for x, y in zip(a.mins + a.extents, b.mins + b.extents, strict=True)
    )


def bounding_shape(region: Region) -> tuple[int, ...]:
    """A static shape that holds an on-chip region, whatever its run-time extents."""
    whole = region.buffer.ty.shape
    return tuple(
        int(whole[axis]) if extent is None and axis is not None else extent or 1
        for axis, extent in zip(region.axes, region.static_shape, strict=True)
    )


def for_each_matrix(region: Region, make: Callable[[Region], Piece], span: ir.Span | None) -> tirx.Stmt:
    """`make(matrix)` for each matrix, which is the last two axes, that `region` covers."""
    rank = len(region.mins)
    outer = [axis for axis in range(rank - 2) if const_int(region.extents[axis]) != 1]
    slots = {axis: ir.Var("slot", "int32") for axis in outer}
    matrix = replace(
        region,
        mins=tuple(low + slots[axis] if axis in slots else low for axis, low in enumerate(region.mins)),
        extents=(as_expr(1),) * (rank - 2) + region.extents[-2:],
        axes=tuple(range(rank))[-2:],
    )
    stmt = seq([make(matrix)])
    for axis in reversed(outer):
        stmt = serial_loop(slots[axis], region.extents[axis], [stmt], span)
    return stmt
