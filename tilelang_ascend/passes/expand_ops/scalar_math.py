"""Scalar exp, sin and the like. The scalar unit has none, so they go through a tile of one element."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.errors import CompileError
from tilelang_ascend.rewrite.pieces import variable
from tilelang_ascend.rewrite.rewriter import Rewriter
from tilelang_ascend.rewrite.value_ranges import ValueRanges
from tilelang_ascend.tile_ir import Core, Region, TileOp, with_launch_body
from tilelang_ascend.tile_ir.exprs import as_choice, loads, nodes_of, operands, with_operands
from tilelang_ascend.tile_ir.math_functions import math_function_of
from tilelang_ascend.tile_ir.numbers import constant, is_float, value_of
from tilelang_ascend.tile_ir.walk import Piece

_FLOAT_DIVISIONS: dict[type, tuple[str, Callable[..., Any]]] = {
    tirx.Mod: ("mod", np.fmod),
    tirx.FloorDiv: ("floordiv", np.floor_divide),
    tirx.FloorMod: ("floormod", np.mod),
}


def move_math_to_vector_unit(func: tirx.PrimFunc) -> tirx.PrimFunc:
    if not _has_math(func.body):
        return func
    facts, launch = ValueRanges(func), tile_ir.Launch.of(func)

    def section(stmt: Any) -> tirx.Stmt:
        core = tile_ir.core_of(stmt)
        return tile_ir.rewrite(stmt, lambda inner: _Hoister(facts, core, inner.span).statement(inner))

    body = tile_ir.seq(map(section, tile_ir.statements(launch.body)))
    return with_launch_body(func, body)


def _function_of(expr: ir.Expr) -> tuple[str, Callable[..., Any]] | None:
    """The tile op for `expr` and its value on constants, if the scalar unit cannot compute it."""
    if isinstance(expr, ir.Call):
        row = math_function_of(expr)
        return None if row is None or row.on_scalar_unit else (row.op, row.on_host)
    return _FLOAT_DIVISIONS.get(type(expr)) if is_float(tile_ir.dtype_of(expr)) else None


def _has_math(node: Any) -> bool:
    return any(map(_function_of, nodes_of((ir.Call, *_FLOAT_DIVISIONS), node)))


class _Hoister:
    """Computes the math in one statement's expressions just before it."""

    def __init__(self, facts: ValueRanges, core: Core | None, span: ir.Span | None) -> None:
        self.b = Rewriter(Rewriter.keep, facts, "scalar", span, math.inf)
        self.core = core

    def statement(self, stmt: Any) -> list[Piece] | None:
        changed: Piece
        if isinstance(stmt, tirx.IfThenElse):
            changed = tirx.IfThenElse(self.value(stmt.condition), stmt.then_case, stmt.else_case, stmt.span)
        elif tile_ir.children(stmt) or not _has_math(stmt):
            return None
        elif isinstance(stmt, tirx.Bind):
            changed = tirx.Bind(stmt.var, self.value(stmt.value), stmt.span)
        elif isinstance(stmt, tirx.BufferStore):
            indices = [self.value(index) for index in stmt.indices]
            changed = tirx.BufferStore(stmt.buffer, self.value(stmt.value), indices, stmt.span)
        elif (op := TileOp.of(stmt)) is not None:
            changed = op.map_scalars(self.value).map_regions(
                lambda region: replace(region, mins=tuple(map(self.value, region.mins)))
            )
        else:
            return None
        return [*self.b.pieces, changed]

    def value(self, expr: Any) -> ir.Expr:
        if not _has_math(expr):
            return expr
        parts = operands(expr)
        if isinstance(expr, tirx.And | tirx.Or) and loads(expr.b):
            return self._choice(*as_choice(expr))
        if isinstance(expr, ir.Call) and str(expr.op.name).endswith("if_then_else"):
            return self._choice(*parts)
        parts = [self.value(part) for part in parts]
        function = _function_of(expr)
        return with_operands(expr, parts) if function is None else self._computed(*function, parts)

    def _choice(self, condition: ir.Expr, yes: ir.Expr, no: ir.Expr) -> ir.Expr:
        """The arms may read memory that only the condition makes safe to read."""
        b, test = self.b, self.value(condition)
        if (known := value_of(test)) is not None:
            return self.value(yes if known else no)
        result = variable(b, constant(0, tile_ir.dtype_of(yes)))
        with b.when(test):
            b.store(result, [0], self.value(yes))
        with b.otherwise():
            b.store(result, [0], self.value(no))
        return b.bind(result.load([0]))

    def _computed(self, name: str, fold: Callable[..., Any], arguments: list[ir.Expr]) -> ir.Expr:
        b, dtype = self.b, tile_ir.dtype_of(arguments[0])
        known = [value_of(argument) for argument in arguments]
        if None not in known:
            with np.errstate(all="ignore"):
                return constant(fold(*np.array(known, np.float64)), dtype)
        if self.core is Core.CUBE:
            raise CompileError(
                f"a cube core cannot compute {name}",
                b.span,
                hint="pass the value in, or use it in vector code",
            )
        tile = Region.of(b.alloc([1], dtype))
        b.store(tile, [0], arguments[0])
        b.op(name, tile, *arguments[1:], out=tile)
        return b.bind(tile.load([0]), name)
