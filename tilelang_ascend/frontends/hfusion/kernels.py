"""Tile-level kernels for the ops that have an instruction of their own. None means that it does not apply."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tvm import ir, tirx

from ascend_sim.chips import Chip
from tilelang_ascend.frontends.hfusion.graph import Tiled
from tilelang_ascend.schedule.auto.graph import typical
from tilelang_ascend.schedule.intrinsics import ACCUMULATORS
from tilelang_ascend.schedule.views import reshaped
from tilelang_ascend.tile_ir import (
    Launch,
    Region,
    Space,
    TileOp,
    allocate_temporary,
    as_expr,
    const_int,
    dtype_of,
    new_buffer,
    seq,
    simplify,
)
from tilelang_ascend.tile_ir.debug_ops import PrintValue
from tilelang_ascend.tile_ir.numbers import constant
from tilelang_ascend.tile_ir.ops import FLOATS, OPS
from tilelang_ascend.tile_ir.restructure import serial_loop
from tilelang_ascend.tile_ir.signatures import BinaryOp, Broadcast, Copy, Gemm, Scan, Sort

Maker = Callable[[Chip], Tiled]

_TILE_ELEMENTS = 4096
#: The longest row for the sort instruction: its scratch takes several times the row.
MAX_SORTED = 4096


class _Code:
    """Collects the statements of one sequence."""

    def __init__(self, span: ir.Span) -> None:
        self.span = span
        self.statements: list[tirx.Stmt] = []

    def alloc(self, name: str, shape: Sequence[int], dtype: str, space: Space = Space.UB) -> ir.Var:
        buffer = new_buffer(name, shape, dtype, space, self.span)
        self.statements.append(allocate_temporary(buffer, self.span))
        return buffer

    def bind(self, name: str, value: ir.Expr) -> ir.Var:
        var = ir.Var(name, dtype_of(value))
        self.statements.append(tirx.Bind(var, value, self.span))
        return var

    def op(self, op: TileOp) -> None:
        self.statements.append(replace(op, span=self.span).to_stmt())

    def loop(self, var: ir.Var, extent: Any, body: _Code) -> None:
        self.statements.append(serial_loop(var, simplify(extent), body.statements, self.span))

    def launch(self, block: ir.Var, blocks: Any) -> Launch:
        return Launch(block, simplify(blocks), _counter("vector_core"), seq(self.statements), self.span)


def _counter(name: str) -> ir.Var:
    return ir.Var(name, "int32")


def _tiles(size: ir.Expr, tile: int) -> ir.Expr:
    return simplify((size + tile - 1) // tile)


def _part(size: ir.Expr, start: ir.Expr, tile: int) -> ir.Expr:
    """How much of a tile is inside its axis."""
    return as_expr(tile) if const_int(simplify(size % tile)) == 0 else tirx.Min(size - start, as_expr(tile))


def _product(sizes: Sequence[ir.Expr]) -> ir.Expr:
    return simplify(math.prod(sizes))


def scan(name: str, source: ir.Var, output: ir.Var, axis: int, reverse: bool, span: ir.Span) -> Maker | None:
    """Each block scans some lanes, a tile at a time, and carries their totals from tile to tile."""
    dtype = dtype_of(source)
    wide = "float32" if dtype in FLOATS else dtype
    if wide not in OPS[name].native:
        return None
    shape = list(source.ty.shape)
    outer, length, inner = _product(shape[:axis]), shape[axis], _product(shape[axis + 1 :])
    along_rows = const_int(inner) == 1
    lanes, dim = (outer, 1) if along_rows else (inner, 0)

    def make(chip: Chip) -> Tiled:
        if along_rows:
            step = min(typical(length), _TILE_ELEMENTS)
            width = max(min(_TILE_ELEMENTS // step, typical(lanes) // chip.vector_cores), 1)
        else:
            width = min(typical(lanes), 256)
            step = min(typical(length), _TILE_ELEMENTS // -(-width // 8) // 8)
        sizes = [outer, length] if along_rows else [outer, length, inner]
        views = {buffer: reshaped(buffer, sizes) for buffer in (source, output)}
        block, number, groups = _counter("block"), _counter("tile"), _tiles(lanes, width)
        first = block % groups * width
        start = (_tiles(length, step) - 1 - number if reverse else number) * step
        count, used = _part(length, start, step), _part(lanes, first, width)

        def oriented(along: Any, across: Any) -> list[Any]:
            return [across, along] if along_rows else [along, across]

        def in_gm(buffer: ir.Var) -> Region:
            if along_rows:
                return Region.of(views[buffer], [first, start], [used, count])
            return Region.of(views[buffer], [block // groups, start, first], [1, count, used], [1, 2])

        code, body = _Code(span), _Code(span)
        neutral, carries = constant(name == "cumprod", wide), const_int(_tiles(length, step)) != 1
        tile, terms, totals = (
            body.alloc(n, oriented(step, width), t)
            for n, t in (("tile", dtype), ("terms", wide), ("totals", wide))
        )
        inside = Region.of(tile, None, oriented(count, used))
        if const_int(count) is None or const_int(used) is None:
            body.op(Broadcast(constant(name == "cumprod", dtype), Region.of(tile)))
        body.op(Copy(in_gm(source), inside))
        body.op(Copy(Region.of(tile), Region.of(terms)))
        body.op(Scan(name, Region.of(terms), Region.of(totals), reverse, dim=dim))
        if carries:
            carry = Region.of(code.alloc("carry", oriented(1, width), wide))
            code.op(Broadcast(neutral, carry))
            body.op(
                BinaryOp("mul" if name == "cumprod" else "add", Region.of(totals), carry, Region.of(totals))
            )
            body.op(Copy(Region.of(totals).narrowed(dim, 0 if reverse else step - 1, 1), carry))
        result = body.alloc("result", oriented(step, width), dtype)
        body.op(Copy(Region.of(totals), Region.of(result)))
        body.op(Copy(Region.of(result, None, oriented(count, used)), in_gm(output)))
        code.loop(number, _tiles(length, step), body)
        return Tiled(code.launch(block, groups if along_rows else outer * groups), views)

    return make


def sort(source: ir.Var, outputs: Sequence[ir.Var], descending: bool, span: ir.Span) -> Maker | None:
    """Each block sorts some rows."""
    *outer, last = source.ty.shape
    length, rows = const_int(last), _product(outer)
    if not length or length > MAX_SORTED or dtype_of(source) not in OPS["sort"].dtypes:
        return None

    def make(chip: Chip) -> Tiled:
        views = {buffer: reshaped(buffer, [rows, length]) for buffer in (source, *outputs)}
        height = max(min(MAX_SORTED // (length + 31), typical(rows) // chip.vector_cores), 1)
        code, block = _Code(span), _counter("block")
        used = _part(rows, block * height, height)
        tiles = [code.alloc(f"{buffer.name}_tile", [height, length], dtype_of(buffer)) for buffer in views]
        in_ub = [Region.of(tile, None, [used, length]) for tile in tiles]
        in_gm = [Region.of(view, [block * height, 0], [used, length]) for view in views.values()]
        code.op(Copy(in_gm[0], in_ub[0]))
        code.op(Sort(in_ub[0], in_ub[1], descending=descending).with_outs(in_ub[1:]))
        for tile, target in zip(in_ub[1:], in_gm[1:], strict=True):
            code.op(Copy(tile, target))
        return Tiled(code.launch(block, _tiles(rows, height)), views)

    return make


def group_matmul(
    weights: ir.Var, tokens: ir.Var, counts: ir.Var, output: ir.Var, span: ir.Span
) -> Maker | None:
    """Each block takes one expert and a strip of columns, and finds its tokens by adding up the counts."""
    dtype, (experts, depth, width) = dtype_of(weights), weights.ty.shape
    if dtype_of(tokens) != dtype or dtype not in ACCUMULATORS:
        return None
    if dtype_of(output) not in (ACCUMULATORS[dtype], *(("float16", "bfloat16") if dtype in FLOATS else ())):
        return None

    def make(chip: Chip) -> Tiled:
        m, n, k = (
            min(most, -(-typical(size) // 32) * 32)
            for most, size in ((128, tokens.ty.shape[0]), (128, width), (128, depth))
        )
        block, earlier, row_tile, k_tile = map(_counter, ("block", "earlier", "row_tile", "k_tile"))
        expert, column = block // _tiles(width, n), block % _tiles(width, n) * n
        code, adding, rows, inner = (_Code(span) for _ in range(4))
        zero = [as_expr(0)]

        def count_of(index: ir.Expr) -> ir.Expr:
            return tirx.BufferLoad(counts, [index]).astype("int32")

        total = code.alloc("before", [1], "int32", Space.SCALAR)
        code.statements.append(tirx.BufferStore(total, as_expr(0), zero, span))
        adding.statements.append(
            tirx.BufferStore(total, tirx.BufferLoad(total, zero) + count_of(earlier), zero, span)
        )
        code.loop(earlier, expert, adding)
        first, count = code.bind("first", tirx.BufferLoad(total, zero)), code.bind("count", count_of(expert))
        row, used = first + row_tile * m, tirx.Min(count - row_tile * m, as_expr(m))
        product = rows.alloc("product", [m, n], ACCUMULATORS[dtype], Space.L0C)
        a, b = inner.alloc("a", [m, k], dtype, Space.L1), inner.alloc("b", [k, n], dtype, Space.L1)
        deep, wide = _part(depth, k_tile * k, k), _part(width, column, n)
        matrix = Region.of(weights, [expert, k_tile * k, column], [1, deep, wide], [1, 2])
        inner.op(Copy(Region.of(tokens, [row, k_tile * k], [used, deep]), Region.of(a, None, [used, deep])))
        inner.op(Copy(matrix, Region.of(b, None, [deep, wide])))
        is_first = tirx.EQ(k_tile, as_expr(0))
        inner.op(Gemm(Region.of(a), Region.of(b), Region.of(product), is_first, used, deep, wide))
        rows.loop(k_tile, _tiles(depth, k), inner)
        rows.op(Copy(Region.of(product, None, [used, wide]), Region.of(output, [row, column], [used, wide])))
        code.loop(row_tile, _tiles(count, m), rows)
        return Tiled(code.launch(block, experts * _tiles(width, n)), {})

    return make


def on_one_core(statements: Sequence[tirx.Stmt], span: ir.Span) -> Maker:
    code = _Code(span)
    code.statements += statements
    return lambda chip: Tiled(code.launch(_counter("block"), 1), {})


def show(value: ir.Expr, message: str, hexadecimal: bool, span: ir.Span) -> Maker:
    operand = value
    if tirx.is_buffer_var(value):
        operand = Region.of(value) if len(value.ty.shape) else tirx.BufferLoad(value, [])
    return on_one_core([PrintValue(operand, message, hexadecimal, span=span).to_stmt()], span)
