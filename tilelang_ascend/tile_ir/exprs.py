"""Scalar expressions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import tvm_ffi
from tvm import ir, sym, tirx

_OPPOSITES = {tirx.LT: tirx.GE, tirx.LE: tirx.GT, tirx.GT: tirx.LE, tirx.GE: tirx.LT}
_OPPOSITES |= {tirx.EQ: tirx.NE, tirx.NE: tirx.EQ}


def as_expr(value: Any) -> ir.Expr:
    """An index or a condition as an expression. Integers are int32 where they fit."""
    if isinstance(value, ir.Expr):
        return value
    if isinstance(value, bool):
        return tirx.IntImm("bool", value)
    if hasattr(value, "asobject"):  # TVM defers `a == b` and `a != b`
        return value.asobject()
    return tirx.IntImm("int32" if -(2**31) <= value < 2**31 else "int64", int(value))


def const_int(value: Any) -> int | None:
    """The value of an integer literal, else None."""
    if isinstance(value, int):
        return value
    return int(value.value) if isinstance(value, tirx.IntImm) else None


def simplify(value: Any) -> ir.Expr:
    """Simplify an index or a condition. Never pass a float: TVM's rules are not IEEE-safe."""
    expr = as_expr(value)
    return expr if isinstance(expr, tirx.IntImm | ir.Var) else sym.Analyzer().simplify(expr)


def nodes_of(kinds: type | tuple[type, ...], node: Any) -> list[Any]:
    """The nodes of these classes in an expression, a statement or a list of them, innermost first."""
    found: list[Any] = []
    tvm_ffi.structural_walk(node, (kinds, found.append))
    return found


def is_exact(expr: ir.Expr) -> bool:
    """Whether `expr` is free of floats, on which TVM's rewrite rules do not follow IEEE 754."""
    leaves = nodes_of((ir.Var, tirx.FloatImm, tirx.Cast), expr)
    return not any("float" in str(leaf.ty.dtype) for leaf in leaves)


def substitute(node: Any, values: Mapping[ir.Var, ir.Expr]) -> Any:
    """`node` with variables or buffers replaced, in regions and definitions too, but not in annotations."""
    if not values:
        return node
    return tvm_ffi.structural_map(node, (ir.Var, lambda var: values.get(var, var)))


def loads(node: Any) -> list[ir.TensorLoad]:
    """The reads of memory, or of mutable scalars, in an expression, a statement or a list of them."""
    is_leaf = isinstance(node, tirx.IntImm | tirx.FloatImm | ir.Var | int)
    return [] if is_leaf else nodes_of(ir.TensorLoad, node)


def operands(expr: Any) -> list[ir.Expr]:
    """The expressions directly inside a scalar expression."""
    if isinstance(expr, ir.Var | tirx.IntImm | tirx.FloatImm | ir.StringImm):
        return []
    if isinstance(expr, ir.Call):
        return list(expr.args)
    if isinstance(expr, ir.TensorLoad):
        return list(expr.indices)
    if isinstance(expr, tirx.Select):
        return [expr.condition, expr.true_value, expr.false_value]
    if isinstance(expr, tirx.Cast):
        return [expr.value]
    if isinstance(expr, tirx.Let):
        return [expr.value, expr.body]
    return [getattr(expr, field) for field in "ab" if hasattr(expr, field)]


def as_choice(expr: tirx.And | tirx.Or) -> list[ir.Expr]:
    """The condition and the two arms of the choice that evaluates `expr.b` only if it matters."""
    if isinstance(expr, tirx.And):
        return [expr.a, expr.b, as_expr(False)]
    return [expr.a, as_expr(True), expr.b]


def negated(condition: ir.Expr) -> ir.Expr:
    """`not condition`, with the `not` moved into comparisons of integers, from which TVM can then learn."""
    kind = type(condition)
    if kind is tirx.Not:
        return condition.a
    if kind in (tirx.And, tirx.Or):
        return (tirx.Or if kind is tirx.And else tirx.And)(negated(condition.a), negated(condition.b))
    if kind in _OPPOSITES and "int" in str(condition.a.ty.dtype):  # a NaN fails a test and its opposite
        return _OPPOSITES[kind](condition.a, condition.b)
    return tirx.Not(condition)


def with_operands(expr: Any, parts: list[ir.Expr]) -> ir.Expr:
    """The same kind of expression on other `operands`."""
    if isinstance(expr, ir.Call):
        return ir.Call(expr.op, parts, ret_ty=expr.ty, span=expr.span)
    if isinstance(expr, ir.TensorLoad):
        return tirx.BufferLoad(expr.source, parts)
    if isinstance(expr, tirx.Cast):
        return tirx.Cast(expr.ty, *parts)
    return type(expr)(*parts)


class IntegerFacts(ABC):
    """The questions that TVM's analyser answers soundly. A subclass says what it is told."""

    @abstractmethod
    def _ask(self, question: Callable[[sym.Analyzer], Any]) -> Any: ...

    def proves(self, condition: Any) -> bool:
        expr = as_expr(condition)
        if (known := const_int(expr)) is not None:
            return bool(known)
        # No stronger: TVM's SYMBOLIC_BOUND proves that the last tile of ceildiv(M, 32) ends inside M.
        return bool(self._ask(lambda analyzer: analyzer.can_prove(expr)))

    def bounds(self, expr: ir.Expr) -> tuple[int, int]:
        """The least and the greatest value that an integer, or the buffer of a mutable one, may have."""
        if tirx.is_buffer_var(expr):
            expr = expr[0]
        if (known := const_int(expr)) is not None:
            return known, known
        found = self._ask(lambda analyzer: analyzer.const_int_bound(expr))
        return int(found.min_value), int(found.max_value)
