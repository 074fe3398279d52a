"""Mark the zeros that fill a clipped load, so that the simulator can tell if they change a result."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.uses import own_uses
from tilelang_ascend.errors import Location
from tilelang_ascend.options import Options
from tilelang_ascend.rewrite.pieces import is_same
from tilelang_ascend.tile_ir import Space, TileOp
from tilelang_ascend.tile_ir.signatures import BinaryOp, Broadcast, Elementwise


def mark_filler(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    """A schedule's fills are its own business, and a cube alone only ever sums products with the zeros."""
    ops = list(tile_ir.tile_ops(func.body))
    is_on_cube = all(region.space is not Space.UB for op in ops for region in op.regions)
    if is_on_cube or "ascend.from_language" not in func.attrs or not any(map(_is_fill, ops)):
        return func
    products = _running_products(func.body)

    def change(stmt: tirx.Stmt) -> list[TileOp] | None:
        op = Elementwise.of(stmt)
        if op is not None and stmt in products:
            return [replace(op, mark="running")]
        return [replace(op, mark="filler")] if op and _is_fill(op) else None

    return func.with_body(tile_ir.rewrite(func.body, change), func.span)


def _is_fill(op: TileOp) -> bool:
    return isinstance(op, Broadcast) and op.tail_fill


def _running_products(body: tirx.Stmt) -> set[tirx.Stmt]:
    """The multiplications in place that follow themselves, in a loop or unrolled. A zero wipes them out."""
    found: set[tirx.Stmt] = set()
    last_writer: dict[ir.Var, tirx.Stmt] = {}
    for stmt in tile_ir.walk(body):
        if isinstance(stmt, tirx.For):
            writers = Counter(var for inner in tile_ir.walk(stmt) for var in own_uses(inner).writes)
            products = filter(_multiplies_in_place, tile_ir.walk(stmt))
            found.update(each for each in products if all(writers[var] == 1 for var in own_uses(each).writes))
        for var in own_uses(stmt).writes:
            pair = last_writer.get(var, body), stmt
            if all(map(_multiplies_in_place, pair)) and Location.of(pair[0]) == Location.of(stmt):
                found.update(pair)
            last_writer[var] = stmt
    return found


def _multiplies_in_place(stmt: tirx.Stmt) -> bool:
    op = BinaryOp.of(stmt)
    if op is None or op.name != "mul":
        return False
    return sorted(is_same(x, op.out) for x in op.sources) == [False, True]
