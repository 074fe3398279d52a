"""Which steps towards an index may not fit their types.

TVM reasons as if integers never wrapped, and its bounds hide a narrowing cast. These are plain intervals
of Python's integers.

An index is followed back through arithmetic, casts and names, until a step says that wrapping is meant:
a mask, an exclusive or, a remainder or a right shift of an unsigned hash, or a cast to a small type.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.indices import is_choice, is_integer
from tilelang_ascend.analysis.uses import scalar_expressions
from tilelang_ascend.tile_ir import Space, TileOp, const_int, dtype_of
from tilelang_ascend.tile_ir.debug_ops import Assert
from tilelang_ascend.tile_ir.exprs import loads, operands, with_operands
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import is_float, limits
from tilelang_ascend.tile_ir.signatures import CubeOp

Range: TypeAlias = tuple[int, int]
"""The least and the greatest value."""

RING = (tirx.Add, tirx.Sub, tirx.Mul, tirx.LShift)
"""The low bits of their results follow from the low bits of their operands."""
_QUOTIENTS = (tirx.FloorDiv, tirx.Div)
_REMAINDERS = (tirx.FloorMod, tirx.Mod)
_MONOTONIC: dict[type, Callable[[int, int], int]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Min: min,
    tirx.Max: max,
    tirx.LShift: lambda a, b: a << min(max(b, 0), 64),
    tirx.RShift: lambda a, b: a >> min(max(b, 0), 64),
}
LARGEST_SIZE = 2**31 - 1
_MOST_ROUNDS = 8


def fits(values: Range, dtype: str) -> bool:
    low, high = limits(dtype)
    return low <= values[0] and values[1] <= high


class Ranges:
    """The values that integer expressions may have. `known` gives those of a variable, or None."""

    def __init__(self, known: Callable[[ir.Var], Range | None] = lambda var: None) -> None:
        self._known = known

    def of(self, expr: ir.Expr) -> Range:
        if isinstance(expr, tirx.IntImm):
            return expr.value, expr.value
        values, dtype = self.unwrapped(expr), dtype_of(expr)
        return values if fits(values, dtype) else limits(dtype)

    def may_wrap(self, expr: ir.Expr) -> bool:
        """Whether the last step of `expr` may."""
        return not fits(self.unwrapped(expr), dtype_of(expr))

    def unwrapped(self, expr: Any) -> Range:
        """The values of the last step of `expr`, before they are cut to its type."""
        kind = type(expr)
        if kind is tirx.IntImm:
            return expr.value, expr.value
        if kind in _MONOTONIC:
            corners = [_MONOTONIC[kind](*x) for x in itertools.product(self.of(expr.a), self.of(expr.b))]
            return min(corners), max(corners)
        if kind in _QUOTIENTS or kind in _REMAINDERS:
            return _divided(kind, (self.unwrapped if rounds_up(expr) else self.of)(expr.a), self.of(expr.b))
        if kind is tirx.Cast:
            return (-(2**128), 2**128) if is_float(dtype_of(expr.value)) else self.of(expr.value)
        if kind is tirx.BitwiseAnd:
            if masks := [high for low, high in map(self.of, operands(expr)) if low >= 0]:
                return 0, min(masks)
        elif kind in (tirx.BitwiseOr, tirx.BitwiseXor):
            lows, highs = zip(*map(self.of, operands(expr)), strict=True)
            if min(lows) >= 0:
                return 0, 2 ** max(highs).bit_length() - 1
        elif isinstance(expr, ir.Var):
            if values := self._known(expr):
                return values
        elif isinstance(expr, ir.TensorLoad):
            if tile_ir.space_of(expr.source) is Space.SCALAR and (values := self._known(expr.source)):
                return values
        elif is_choice(expr):
            lows, highs = zip(*map(self.of, operands(expr)[1:]), strict=True)
            return min(lows), max(highs)
        return limits(dtype_of(expr))


def rounds_up(expr: Any) -> bool:
    """Whether `expr` is like `(n + 15) // 16`, whose sum the printer gives the extra bit that it may need."""
    if not isinstance(expr, tirx.FloorDiv | tirx.FloorMod) or not isinstance(expr.a, tirx.Add):
        return False
    return dtype_of(expr) == "int32" and 0 < (const_int(expr.a.b) or 0) < (const_int(expr.b) or 0)


def _divided(kind: type, dividend: Range, divisor: Range) -> Range:
    (low, high), (least, most) = dividend, divisor
    if kind in _REMAINDERS:
        largest = max(abs(least), abs(most), 1) - 1
        is_positive = least >= 0 if kind is tirx.FloorMod else low >= 0
        return 0 if is_positive else -largest, largest
    divisors = [x for x in (least, most, -1, 1) if x and least <= x <= most] or [1]
    corners = [a // b for a in (low, high) for b in divisors]
    return min(corners), max(corners) + (kind is tirx.Div and max(corners) < 0)


def exact_operands(expr: Any) -> list[ir.Expr] | None:
    """The operands that must not wrap if `expr` must not. None if wrapping here is meant, or no concern."""
    kind = type(expr)
    if kind is tirx.Cast:
        source, target = dtype_of(expr.value), dtype_of(expr)
        if not is_integer(expr.value):  # a float saturates
            return None
        return [expr.value] if bits(target) >= 32 or fits(limits(source), target) else None
    if kind in (*_REMAINDERS, tirx.RShift):
        modulus = const_int(expr.b) if kind is tirx.FloorMod else None
        is_hash = dtype_of(expr) in ("uint32", "uint64")
        return None if is_hash or (modulus and modulus > 0 and modulus.bit_count() == 1) else operands(expr)
    if kind in _MONOTONIC or kind in _QUOTIENTS or kind is tirx.BitwiseOr:
        return operands(expr)
    if kind is tirx.BitwiseAnd:  # `x & -16` rounds down, and keeps the high bits
        return [x for x, mask in ((expr.a, expr.b), (expr.b, expr.a)) if (const_int(mask) or 0) < 0] or None
    return operands(expr)[1:] if is_choice(expr) else None


def exact_steps(index: ir.Expr) -> Iterator[ir.Expr]:
    """`index`, and the parts of it that must not wrap. Names and loads are not followed."""
    yield index
    for operand in exact_operands(index) or ():
        yield from exact_steps(operand)


def widened(index: ir.Expr) -> ir.Expr:
    """`index` with its steps on 8 and 16 bits done on 32, where they have room."""
    parts = exact_operands(index)
    if isinstance(index, tirx.Cast) and parts:
        inner = widened(parts[0])
        if dtype_of(inner) != dtype_of(parts[0]) or bits(dtype_of(index)) < 32:
            return inner if bits(dtype_of(index)) < 32 else inner.astype(dtype_of(index))
        return index if inner.same_as(parts[0]) else tirx.Cast(dtype_of(index), inner)
    is_narrow = bits(dtype_of(index)) < 32
    if not parts:
        return index.astype("int32") if is_narrow else index
    new = [widened(x) if any(map(x.same_as, parts)) else x for x in operands(index)]
    if is_narrow:
        new = [x.astype("int32") if is_integer(x) else x for x in new]
    elif all(a.same_as(b) for a, b in zip(new, operands(index), strict=True)):
        return index
    return tirx.if_then_else(*new) if isinstance(index, ir.Call) else with_operands(index, new)


def huge_constant(expr: Any) -> int | None:
    """A factor or a term that multiplying `expr` out may give, and that its type cannot hold.

    TVM cannot simplify such an expression, as `x * 65536 * 65536` is.
    """

    def sizes(part: Any) -> tuple[int, int]:
        """Of the largest factor of a variable, and of the constant term."""
        if isinstance(part, tirx.IntImm):
            return 0, part.value
        if isinstance(part, tirx.Min | tirx.Max) or is_choice(part):
            (f, c), (g, d) = map(sizes, operands(part)[-2:])
            return max(f, g), min(c, d, key=abs)
        if not isinstance(part, RING):
            return 1, 0
        (f, c), (g, d) = sizes(part.a), sizes(part.b)
        if isinstance(part, tirx.Add | tirx.Sub):
            return max(f, g), c + d if isinstance(part, tirx.Add) else c - d
        d = d if isinstance(part, tirx.Mul) else 1 << min(max(d, 0), 64)
        return max(f * g, f * abs(d), g * abs(c)), c * d

    if not isinstance(expr, RING) or dtype_of(expr) not in ("int32", "int64"):
        return None
    return next((n for n in sizes(expr) if not fits((n, n), dtype_of(expr))), None)


class Widths(Ranges):
    """The ranges in a kernel, and the steps towards its indices, sizes and loop bounds that may wrap."""

    def __init__(self, func: tirx.PrimFunc | None = None) -> None:
        self._ranges: dict[ir.Var, Range] = {}
        self._doubtful: set[int] = set()
        super().__init__(self._ranges.get)
        if func is not None:
            self._survey(func)

    def must_fit(self, expr: ir.Expr) -> bool:
        """Whether the last step of `expr` is one of those. A guard that repeats an index shares its steps."""
        return bool(self._doubtful) and tvm_ffi.structural_hash(expr) in self._doubtful

    def _survey(self, func: tirx.PrimFunc) -> None:
        pending = [size for param in func.params if tirx.is_buffer_var(param) for size in param.ty.shape]
        sizes = [*tile_ir.size_symbols(func), *(size for size in pending if isinstance(size, ir.Var))]
        self._ranges.update(dict.fromkeys(sizes, (0, LARGEST_SIZE)))
        definitions: dict[ir.Var, list[ir.Expr]] = defaultdict(list)
        statements = list(tile_ir.walk(func.body))
        copies = {
            x.var: x.value
            for x in statements
            if isinstance(x, tirx.Bind) and isinstance(x.value, ir.TensorLoad)
        }
        for stmt in statements:
            if isinstance(stmt, tirx.BufferStore) and tile_ir.space_of(stmt.buffer) is Space.SCALAR:
                definitions[stmt.buffer].append(stmt.value)
        for scalar in filter(is_integer, definitions):
            self._settle(scalar, [tile_ir.substitute(value, copies) for value in definitions[scalar]])
        for stmt in statements:
            if isinstance(stmt, tirx.For):
                low, high = self.of(stmt.min)[0], self.of(stmt.min)[1] + self.of(stmt.extent)[1] - 1
                self._note(stmt.loop_var, (low, min(max(low, high), LARGEST_SIZE - 1)))
            elif isinstance(stmt, tirx.Bind) and is_integer(stmt.var):
                self._note(stmt.var, self.of(stmt.value))
                definitions[stmt.var].append(stmt.value)
            pending += _indices(stmt)
        seen: set[int] = set()
        while pending:
            expr = pending.pop()
            if isinstance(expr, tirx.IntImm) or (key := tvm_ffi.structural_hash(expr)) in seen:
                continue
            seen.add(key)
            if isinstance(expr, ir.Var | ir.TensorLoad):
                pending += definitions.get(expr if isinstance(expr, ir.Var) else expr.source, ())
            elif (parts := exact_operands(expr)) is not None:
                pending += [expr.a.a] if rounds_up(expr) else parts
                if self.may_wrap(expr):
                    self._doubtful.add(key)

    def _settle(self, scalar: ir.Var, stored: list[ir.Expr]) -> None:
        """Find a range that no store leaves, as for the slot of a double buffer. A scalar starts at 0."""
        self._ranges[scalar] = 0, 0
        for _ in range(_MOST_ROUNDS):
            before = self._ranges[scalar]
            for value in stored:
                self._note(scalar, self.of(value))
            if self._ranges[scalar] == before:
                return
        del self._ranges[scalar]

    def _note(self, var: ir.Var, values: Range) -> None:
        """Both cores of a mixed kernel may define one variable."""
        low, high = self._ranges.get(var, (math.inf, -math.inf))
        self._ranges[var] = int(min(low, values[0])), int(max(high, values[1]))


def _indices(stmt: tirx.Stmt) -> Iterator[ir.Expr]:
    """The indices, sizes and loop bounds of `stmt` itself."""
    for load in loads(scalar_expressions(stmt)):
        yield from load.indices
    if isinstance(stmt, tirx.BufferStore):
        yield from stmt.indices
    elif isinstance(stmt, tirx.For):
        yield from (stmt.min, stmt.min + stmt.extent)
    elif (op := TileOp.of(stmt)) is not None:
        for region in op.regions:
            yield from (*region.mins, *region.extents)
        if isinstance(op, CubeOp) or (isinstance(op, Assert) and op.finding):
            yield from filter(is_integer, op.params)
