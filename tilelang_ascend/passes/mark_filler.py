"""Mark the zeros that fill a clipped load, so that the simulator can tell if they change a result."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tvm import tirx

from tilelang_ascend import tir
from tilelang_ascend.analysis.uses import own_uses
from tilelang_ascend.legalize.pieces import is_same
from tilelang_ascend.options import Options
from tilelang_ascend.tir import Space, TileOp


def mark_filler(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    """A schedule's fills are its own business, and a cube alone only ever sums products with the zeros."""
    ops = list(tir.tile_ops(func.body))
    is_on_cube = all(region.space is not Space.UB for op in ops for region in op.regions)
    if is_on_cube or "ascend.from_language" not in func.attrs or not any(map(_is_fill, ops)):
        return func
    products = _running_products(func.body)

    def change(stmt: tirx.Stmt) -> list[TileOp] | None:
        op = TileOp.of(stmt)
        if op is None or not (_is_fill(op) or stmt in products):
            return None
        return [replace(op, attrs={**op.attrs, "mark": "filler" if _is_fill(op) else "running"})]

    return func.with_body(tir.rewrite(func.body, change), func.span)


def _is_fill(op: TileOp) -> bool:
    return bool(op.attrs.get("tail_fill"))


def _running_products(body: tirx.Stmt) -> set[tirx.Stmt]:
    """The multiplications in place that alone write their tile in a loop. A zero wipes out what they hold."""
    found = set()
    for loop in (stmt for stmt in tir.walk(body) if isinstance(stmt, tirx.For)):
        writers = Counter(var for stmt in tir.walk(loop) for var in own_uses(stmt).writes)
        for stmt in tir.walk(loop):
            op = TileOp.of(stmt)
            if op is not None and op.name == "mul" and writers[op.outs[0].buffer] == 1:
                found.update(stmt for x in op.sources if is_same(x, op.outs[0]))
    return found
