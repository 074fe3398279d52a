"""A gather's positions, such that one that overflows is outside, where the simulator reports it.

The lanes are independent and no branch is taken, so an undefined or unwanted index stays harmless.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import IndexFacts, is_choice, is_integer
from tilelang_ascend.analysis.widths import RING, Range, Ranges, exact_operands, fits
from tilelang_ascend.tile_ir import dtype_of
from tilelang_ascend.tile_ir.exprs import operands
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import constant, limits

# No row on the chip is longer, and float32 holds every integer up to it.
_LONGEST_ROW = 2**24


def unwrapped_positions(index: ir.Expr, facts: IndexFacts) -> ir.Expr:
    """`index` as an int32. It is the very same expression if that cannot wrap."""
    ranges = Ranges(facts.bounds)
    wide = index.value if isinstance(index, tirx.Cast) and bits(dtype_of(index.value)) == 64 else index
    positions = index
    if bits(dtype_of(wide)) == 64 and is_integer(wide) and not fits(ranges.of(wide), "int32"):
        positions = tirx.Cast("int32", tirx.Cast("float32", wide))  # which saturates
    if tests := list(_overflows(wide, ranges, is_position=True)):
        outside = constant(limits("int32")[1], "int32")
        positions = tirx.Select(functools.reduce(tirx.Or, tests), outside, positions.astype("int32"))
    return positions


def _overflows(expr: ir.Expr, ranges: Ranges, is_position: bool = False) -> Iterator[ir.Expr]:
    """Tests that a step of `expr` has wrapped. Sums and products are judged whole, by an estimate."""
    if not is_integer(expr) or (parts := exact_operands(expr)) is None:
        return
    if is_choice(expr):
        test = operands(expr)[0]
        for taken, arm in zip((test, tirx.Not(test)), parts, strict=True):
            yield from (tirx.And(taken, x) for x in _overflows(arm, ranges, is_position))
        return
    if not _is_modular(expr):
        for part in parts:
            yield from _overflows(part, ranges)
        return
    dtype, (low, high) = dtype_of(expr), _Unbounded(ranges).of(expr)
    turn = 2 ** bits(dtype)
    # A position that wraps matters only if it may come round into the row.
    if not (fits((low, high), dtype) or (is_position and _LONGEST_ROW - turn <= low and high < turn)):
        estimate, (least, most) = _estimate(expr), limits(dtype)
        yield tirx.Or(estimate < _real(least), estimate >= _real(most))
    for term in _terms(expr):
        yield from _overflows(term, ranges)


def _is_modular(expr: ir.Expr) -> bool:
    """Whether `expr` is right in all its bits, whichever steps just below it wrap."""
    if isinstance(expr, tirx.Cast):
        return is_integer(expr.value) and 32 <= bits(dtype_of(expr)) <= bits(dtype_of(expr.value))
    return isinstance(expr, RING)


def _terms(expr: ir.Expr) -> list[ir.Expr]:
    return [term for part in operands(expr) for term in _terms(part)] if _is_modular(expr) else [expr]


class _Unbounded(Ranges):
    def __init__(self, bounded: Ranges) -> None:
        super().__init__()
        self._bounded = bounded

    def of(self, expr: ir.Expr) -> Range:
        return self.unwrapped(expr) if _is_modular(expr) else self._bounded.of(expr)


def _estimate(expr: Any) -> ir.Expr:
    if not _is_modular(expr):
        return expr.astype("float32")
    if isinstance(expr, tirx.Cast):
        return _estimate(expr.value)
    if not isinstance(expr, tirx.LShift):
        return type(expr)(_estimate(expr.a), _estimate(expr.b))
    if isinstance(expr.b, tirx.IntImm):
        return tirx.Mul(_estimate(expr.a), _real(2**expr.b.value))
    count = tirx.Min(_estimate(expr.b), _real(64))
    return tirx.Mul(_estimate(expr.a), tirx.exp(tirx.Mul(count, _real(0.6931472))))


def _real(value: float) -> ir.Expr:
    return constant(value, "float32")
