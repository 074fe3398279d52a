"""Affine expressions, maps and sets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Dim:
    position: int


@dataclass(frozen=True, slots=True)
class Symbol:
    position: int


@dataclass(frozen=True, slots=True)
class Binary:
    """`op` is "+", "*", "mod", "floordiv" or "ceildiv". `a - b` is held as `a + b * -1`."""

    op: str
    lhs: AffineExpr
    rhs: AffineExpr


AffineExpr = int | Dim | Symbol | Binary


def evaluate(expr: AffineExpr, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
    """The value of `expr`. The inputs may be ints, NumPy arrays or anything with arithmetic."""
    if isinstance(expr, int):
        return expr
    if isinstance(expr, Dim):
        return dims[expr.position]
    if isinstance(expr, Symbol):
        return symbols[expr.position]
    lhs, rhs = evaluate(expr.lhs, dims, symbols), evaluate(expr.rhs, dims, symbols)
    if expr.op == "+":
        return lhs + rhs
    if expr.op == "*":
        return lhs * rhs
    if expr.op == "mod":
        return lhs % rhs
    return lhs // rhs if expr.op == "floordiv" else -(-lhs // rhs)


def to_python(expr: AffineExpr, dims: Sequence[str], symbols: Sequence[str] = ()) -> str:
    """`expr` as Python source over the given variable names."""
    if isinstance(expr, int):
        return f"({expr:d})"
    if isinstance(expr, Dim):
        return dims[expr.position]
    if isinstance(expr, Symbol):
        return symbols[expr.position]
    lhs, rhs = to_python(expr.lhs, dims, symbols), to_python(expr.rhs, dims, symbols)
    if expr.op == "ceildiv":
        return f"(-(-{lhs} // {rhs}))"
    operator = {"mod": "%", "floordiv": "//"}.get(expr.op, expr.op)
    return f"({lhs} {operator} {rhs})"


@dataclass(frozen=True, slots=True)
class AffineMap:
    num_dims: int
    num_symbols: int
    results: tuple[AffineExpr, ...]

    @classmethod
    def of_dims(cls, num_dims: int, positions: Sequence[int]) -> AffineMap:
        return cls(num_dims, 0, tuple(Dim(position) for position in positions))

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        """The results for an op's operands: the dimensions, then the symbols."""
        dims, symbols = operands[: self.num_dims], operands[self.num_dims :]
        return tuple(evaluate(result, dims, symbols) for result in self.results)

    def to_python(self, operands: Sequence[str]) -> list[str]:
        """Each result as Python source, given the names of the dimensions, then the symbols."""
        dims, symbols = operands[: self.num_dims], operands[self.num_dims :]
        return [to_python(result, dims, symbols) for result in self.results]


@dataclass(frozen=True, slots=True)
class IntegerSet:
    """Holds where each result of `map` is zero (if its `is_equality`) or not negative."""

    map: AffineMap
    is_equality: tuple[bool, ...]
