"""Mark the zeros that fill a clipped load, so that the simulator can tell if they change a result."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.uses import own_uses
from tilelang_ascend.options import Options
from tilelang_ascend.rewrite.pieces import is_same
from tilelang_ascend.tile_ir import Overhang, Region, Semantics, Space, TileOp
from tilelang_ascend.tile_ir.signatures import BinaryOp, Broadcast, Copy, Elementwise


def mark_filler(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    """A cube alone only ever sums products with the zeros."""
    ops = list(tile_ir.tile_ops(func.body))
    is_on_cube = all(region.space is not Space.UB for op in ops for region in op.regions)
    if is_on_cube or Semantics.of(func).overhang is not Overhang.CLIPPED or not any(map(_is_fill, ops)):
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
    """The multiplications in place that take in one part of a tile or tensor after another.

    They stand in a loop, or follow each other. A zero wipes such a product out.
    """
    found: set[tirx.Stmt] = set()
    last_writer: dict[ir.Var, tirx.Stmt] = {}
    factors: dict[tirx.Stmt, _Factor] = {}
    for stmt in tile_ir.walk(body):
        if isinstance(stmt, tirx.For):
            writers = Counter(var for inner in tile_ir.walk(stmt) for var in own_uses(inner).writes)
            products = filter(_factor_in_place, tile_ir.walk(stmt))
            found.update(each for each in products if all(writers[var] == 1 for var in own_uses(each).writes))
        if region := _factor_in_place(stmt):
            factors[stmt] = _Factor(region, last_writer.get(region.buffer))
        for var in own_uses(stmt).writes:
            before = last_writer.get(var, body)
            if stmt in factors and before in factors and factors[stmt].is_next_part_after(factors[before]):
                found.update((before, stmt))
            last_writer[var] = stmt
    return found


class _Factor(NamedTuple):
    region: Region
    writer: tirx.Stmt | None

    @property
    def whole(self) -> ir.Var:
        """The tensor that it was loaded from, or else its own tile."""
        return (copy.source if (copy := Copy.of(self.writer)) else self.region).buffer

    def is_next_part_after(self, other: _Factor) -> bool:
        is_repeated = self.writer == other.writer and is_same(self.region, other.region)
        return self.whole.same_as(other.whole) and not is_repeated


def _factor_in_place(stmt: tirx.Stmt) -> Region | None:
    """The tile `x` of a statement `out *= x`."""
    op = BinaryOp.of(stmt)
    if op is None or op.name != "mul" or len(op.sources) != 2:
        return None
    others = [x for x in op.sources if not is_same(x, op.out)]
    return others[0] if len(others) == 1 else None
