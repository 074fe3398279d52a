"""Index expressions as sums of terms, so that regions compare in plain integer arithmetic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import tvm_ffi
from tvm import ir, sym, tirx

from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.tile_ir import dtype_of
from tilelang_ascend.tile_ir.exprs import loads

VOLATILE = 1 << 30
"""The depth of a term that reads memory, and so may differ each time that it is evaluated."""


@dataclass(eq=False)
class Term:
    """A variable, or an expression that is not linear. Equal expressions share one Term."""

    expr: ir.Expr
    serial: int
    low: int
    high: int
    depth: int
    """The nesting depth of the innermost loop that changes it, or 0."""
    portable: bool
    """Whether it can be evaluated anywhere inside that loop: it uses no bound variable."""
    dividend: Linear | None = None
    divisor: int = 0
    """With `dividend`, set if this is a quotient or a remainder by a constant."""

    @property
    def is_remainder(self) -> bool:
        return self.dividend is not None and isinstance(self.expr, tirx.FloorMod)


class Linear(NamedTuple):
    const: int
    terms: tuple[tuple[Term, int], ...] = ()

    def plus(self, other: Linear, scale: int = 1) -> Linear:
        const = self.const + scale * other.const
        if not other.terms:
            return Linear(const, self.terms)
        factors = dict(self.terms)
        for term, factor in other.terms:
            factors[term] = factors.get(term, 0) + scale * factor
        kept = [pair for pair in factors.items() if pair[1]]
        return Linear(const, tuple(sorted(kept, key=lambda pair: pair[0].serial)))

    def minus(self, other: Linear) -> Linear:
        return self.plus(other, -1)

    @property
    def low(self) -> int:
        return self.const + sum(f * (t.low if f > 0 else t.high) for t, f in self.terms)

    @property
    def high(self) -> int:
        return self.const + sum(f * (t.high if f > 0 else t.low) for t, f in self.terms)

    @property
    def depth(self) -> int:
        return max((term.depth for term, _ in self.terms), default=0)

    def at_most(self, other: Linear) -> bool:
        """Whether `self <= other` always holds."""
        if self.terms == other.terms:
            return self.const <= other.const
        excess = self.minus(other)
        return excess.high <= 0 or excess._undivided().high <= 0

    def _undivided(self) -> Linear:
        """An upper bound with `x` in place of each `x // n * n`, so that it can cancel another `x`."""
        bound = self
        for term, factor in self.terms:
            if term.dividend is not None and not term.is_remainder and factor % term.divisor == 0:
                least = term.dividend.plus(Linear(1 - term.divisor))
                bound = bound.plus(Linear(0, ((term, -factor),)))
                bound = bound.plus(term.dividend if factor > 0 else least, factor // term.divisor)
        return bound


ZERO = Linear(0)


class Linearizer:
    """Turns the expressions of one function into Linears. Tell it of each variable as it is defined."""

    def __init__(self) -> None:
        self._analyzer = sym.Analyzer()
        self._depths: dict[ir.Var, int] = {}
        self._bound: dict[ir.Var, Linear | None] = {}
        self._terms: dict[int, Term] = {}
        self._order: dict[ir.Var, int] = {}
        self._count = 0

    def define_loop(self, loop: tirx.For, depth: int) -> Term:
        first, trips = self.linear(loop.min), self.linear(loop.extent)
        self.define_range(loop.loop_var, first.low, first.high + max(trips.high, 1) - 1, depth)
        return self._term(loop.loop_var)

    def define_range(self, var: ir.Var, low: int, high: int, depth: int = 0) -> None:
        self._depths[var] = depth
        self._order.setdefault(var, len(self._order))
        limit = 2 ** (var.ty.dtype.bits - 1) - 1
        self._analyzer.update(var, sym.ConstIntBound(max(low, -limit), min(high, limit)), True)

    def define_binding(self, bind: tirx.Bind, depth: int) -> None:
        self._depths[bind.var], self._bound[bind.var] = depth, None
        self._order[bind.var] = len(self._order)
        if dtype_of(bind.var) in ("int32", "int64"):
            value = self.linear(bind.value)
            self.define_range(bind.var, value.low, value.high, min(value.depth, depth))
            if value.depth != VOLATILE:
                self._bound[bind.var] = value

    def is_defined_since(self, var: ir.Var, loop: ir.Var) -> bool:
        """Whether `var` is the loop's variable, or was defined after it."""
        return self._order.get(var, -1) >= self._order[loop]

    def linear(self, expr: ir.Expr | int) -> Linear:
        if isinstance(expr, int):
            return Linear(expr)
        if isinstance(expr, tirx.IntImm):
            return Linear(int(expr.value))
        if isinstance(expr, tirx.Add | tirx.Sub):
            return self.linear(expr.a).plus(self.linear(expr.b), 1 if isinstance(expr, tirx.Add) else -1)
        if isinstance(expr, tirx.Mul):
            a, b = self.linear(expr.a), self.linear(expr.b)
            if not (a.terms and b.terms):
                return ZERO.plus(a, b.const) if a.terms else ZERO.plus(b, a.const)
        elif isinstance(expr, tirx.Cast) and (dtype_of(expr.value), dtype_of(expr)) == ("int32", "int64"):
            return self.linear(expr.value)
        elif isinstance(expr, ir.Var) and (value := self._bound.get(expr)) is not None:
            return value
        term = self._term(expr)
        return Linear(term.low) if term.low == term.high else Linear(0, ((term, 1),))

    def _term(self, expr: ir.Expr) -> Term:
        key = tvm_ffi.structural_hash(expr)
        known = self._terms.get(key)
        if known is not None and tvm_ffi.structural_equal(known.expr, expr):
            return known
        used, reads = variables(expr), loads(expr)
        bounds = self._analyzer.const_int_bound(expr)
        self._count += 1
        term = Term(
            expr,
            self._count,
            int(bounds.min_value),
            int(bounds.max_value),
            VOLATILE if reads else max((self._depths.get(var, 0) for var in used), default=0),
            portable=not reads and not any(var in self._bound for var in used),
        )
        if reads:
            return term
        divides = isinstance(expr, tirx.FloorDiv | tirx.FloorMod) and isinstance(expr.b, tirx.IntImm)
        if divides and expr.b.value > 0:
            term.dividend, term.divisor = self.linear(expr.a), int(expr.b.value)
        self._terms[key] = term
        return term
