"""Make sizes, loop variables and indices int32, as the tile level has them. Relax makes them int64."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend.analysis.indices import map_accesses, subexpressions
from tilelang_ascend.schedule.views import DECLARED, reshaped
from tilelang_ascend.tir import as_expr, const_int, dtype_of, rewrite, size_symbols, substitute, walk
from tilelang_ascend.tir.exprs import operands

_ARITHMETIC = (
    tirx.Add,
    tirx.Sub,
    tirx.Mul,
    tirx.FloorDiv,
    tirx.FloorMod,
    tirx.Div,
    tirx.Mod,
    tirx.Min,
    tirx.Max,
)
_COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)


def narrow_index(index: ir.Expr) -> ir.Expr:
    if (value := const_int(index)) is not None:
        return as_expr(value)
    if isinstance(index, _ARITHMETIC) and dtype_of(index) == "int64" and _stays_small(index):
        return type(index)(narrow_index(index.a), narrow_index(index.b))
    if isinstance(index, tirx.Cast) and dtype_of(index) in ("int32", "int64") and _is_index(index.value):
        return narrow_index(index.value)
    return index.astype("int32")


def _is_index(expr: ir.Expr) -> bool:
    return dtype_of(expr) in ("int32", "int64")


def _stays_small(expr: ir.Expr) -> bool:
    """Whether `expr` is arithmetic on int32 values alone, so that it needs no more bits than an index."""
    if isinstance(expr, tirx.IntImm):
        return abs(expr.value) < 2**31
    if isinstance(expr, _ARITHMETIC) or (isinstance(expr, tirx.Cast) and dtype_of(expr) == "int64"):
        return all(map(_stays_small, operands(expr)))
    return dtype_of(expr) == "int32"


def narrow_signature(
    func: tirx.PrimFunc, body: Any, buffers: Sequence[ir.Var]
) -> tuple[Any, Any, list[ir.Var]]:
    """The function's parameters, `body` and `buffers`, all with int32 shapes."""
    sizes = {
        size: tirx.Cast("int64", tirx.Var(size.name, "int32"))
        for size in size_symbols(func)
        if dtype_of(size) == "int64"
    }
    declared = list(func.attrs[DECLARED]) if DECLARED in func.attrs else []
    new = {
        buffer: reshaped(buffer, [narrow_index(substitute(size, sizes)) for size in buffer.ty.shape])
        for buffer in (*func.params, *declared, *buffers)
        if tirx.is_buffer_var(buffer)
    }
    body = substitute(map_accesses(body, lambda buffer, at: (new.get(buffer, buffer), at)), sizes)
    params = [new.get(param, param) for param in func.params]
    func = tirx.PrimFunc(params, tirx.Evaluate(as_expr(0)), attrs=func.attrs, span=func.span)
    if declared:
        func = func.with_attr(DECLARED, [new.get(param, param) for param in declared])
    return func, body, [new[buffer] for buffer in buffers]


def narrow_body(body: tirx.Stmt, sizes: Collection[ir.Var]) -> tirx.Stmt:
    def loop(stmt: tirx.Stmt) -> list[tirx.Stmt] | None:
        if not isinstance(stmt, tirx.For):
            return None
        var = tirx.Var(stmt.loop_var.name, "int32")
        inner = substitute(stmt.body, {stmt.loop_var: var.astype(dtype_of(stmt.loop_var))})
        thread, notes = stmt.thread_binding, stmt.annotations
        return [
            tirx.For(
                var, as_expr(0), narrow_index(stmt.extent), stmt.kind, inner, thread, notes, span=stmt.span
            )
        ]

    def extent(stmt: tirx.Stmt) -> list[tirx.Stmt] | None:
        """An extent may use an outer loop's variable, which was replaced after it."""
        if not isinstance(stmt, tirx.For):
            return None
        thread, notes, count = stmt.thread_binding, stmt.annotations, narrow_index(stmt.extent)
        return [tirx.For(stmt.loop_var, stmt.min, count, stmt.kind, stmt.body, thread, notes, span=stmt.span)]

    body = rewrite(rewrite(body, loop), extent)
    counters = [*sizes, *(stmt.loop_var for stmt in walk(body) if isinstance(stmt, tirx.For))]
    return narrow_expressions(body, set(counters))


def narrow_expressions(node: Any, counters: set[ir.Var]) -> Any:
    """Narrow all indices, and the comparisons among `counters`. Other int64 arithmetic is data."""

    def comparison(test: ir.Expr) -> ir.Expr:
        sides = (test.a, test.b)
        if dtype_of(test.a) != "int64" or not all(map(_stays_small, sides)):
            return test
        leaves = [x for side in sides for x in subexpressions(side) if isinstance(x, ir.Var | ir.TensorLoad)]
        if all(isinstance(leaf, ir.Var) and leaf in counters for leaf in leaves):
            return type(test)(*map(narrow_index, sides))
        return test

    node = map_accesses(node, lambda buffer, indices: (buffer, [narrow_index(x) for x in indices]))
    return tvm_ffi.structural_map(node, (_COMPARISONS, comparison))
