"""Expressions on 64-bit integers, as expressions on their two int32 words."""

from __future__ import annotations

from typing import Any, NamedTuple

from tvm import ir, tirx

from tilelang_ascend.tile_ir import const_int, dtype_of
from tilelang_ascend.tile_ir.exprs import operands
from tilelang_ascend.tile_ir.numbers import constant, is_unsigned, value_of
from tilelang_ascend.tile_ir.products import high_product_by_halves

_ZERO = constant(0, "int32")


class Words(NamedTuple):
    low: ir.Expr
    high: ir.Expr


def words_of_scalar(value: ir.Expr) -> Words:
    if (known := value_of(value)) is not None:
        return Words(constant(known, "int32"), constant(int(known) >> 32, "int32"))
    return Words(tirx.Cast("int32", value), tirx.Cast("int32", value >> constant(32, dtype_of(value))))


def in_words(expr: Any, known: dict[ir.Expr, Words]) -> Words:
    """`known` has the words of the variables, and gets those of each part, so that parts stay shared."""
    if expr not in known:
        is_leaf = isinstance(expr, ir.Var) or value_of(expr) is not None
        parts = [] if is_leaf else [in_words(part, known) for part in operands(expr)]
        unsigned = is_unsigned(dtype_of(expr))
        known[expr] = words_of_scalar(expr) if is_leaf else _step(type(expr), parts, unsigned)
    return known[expr]


def holds(mode: str, x: Words, y: Words, unsigned: bool) -> ir.Expr:
    """A comparison."""
    if mode in ("eq", "ne"):
        return (tirx.EQ if mode == "eq" else tirx.NE)(_or(x.low - y.low, x.high - y.high), _ZERO)
    is_less = _is_less(*((x, y) if mode in ("lt", "ge") else (y, x)), unsigned)
    return (tirx.NE if mode in ("lt", "gt") else tirx.EQ)(is_less, _ZERO)


def _step(kind: type, parts: list[Words], unsigned: bool) -> Words:
    if kind is tirx.BitwiseNot:
        return Words(*(~word for word in parts[0]))
    x, y = parts
    if kind is tirx.Add:
        low = x.low + y.low
        return Words(low, x.high + y.high - _most_of(x.low, y.low, ~low))
    if kind is tirx.Sub:
        return _difference(x, y)
    if kind is tirx.Mul:
        carried = _ZERO if _has_zero_low(parts) else high_product_by_halves(x.low, y.low, unsigned=True)
        return Words(x.low * y.low, carried + x.low * y.high + x.high * y.low)
    if kind in (tirx.Min, tirx.Max):
        takes_x = _is_less(*((x, y) if kind is tirx.Min else (y, x)), unsigned)
        return Words(*(other + _and(mine - other, takes_x) for mine, other in zip(x, y, strict=True)))
    if kind in (tirx.LShift, tirx.RShift):
        return _shifted(x, _count(y), kind is tirx.LShift, unsigned)
    return Words(*map({tirx.BitwiseAnd: _and, tirx.BitwiseOr: _or, tirx.BitwiseXor: _xor}[kind], x, y))


def _has_zero_low(parts: list[Words]) -> bool:
    return any(const_int(part.low) == 0 for part in parts)


def _and(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    for one, other in ((x, y), (y, x)):
        if const_int(one) in (0, -1):
            return other if const_int(one) else one
    return x & y


def _or(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    return y if const_int(x) == 0 else x if const_int(y) == 0 else x | y


def _xor(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    return y if const_int(x) == 0 else x if const_int(y) == 0 else x ^ y


def _most_of(x: ir.Expr, y: ir.Expr, z: ir.Expr) -> ir.Expr:
    """-1 if at least two of them are negative, else 0. This is how the top bit of an adder carries."""
    return _or(_and(x, y), _and(_or(x, y), z)) >> 31


def _difference(x: Words, y: Words) -> Words:
    low = x.low - y.low
    return Words(low, x.high - y.high + _most_of(~x.low, y.low, low))


def _is_less(x: Words, y: Words, unsigned: bool) -> ir.Expr:
    """-1 or 0."""
    signs = (~x.high, y.high) if unsigned else (x.high, ~y.high)
    return _most_of(*signs, _difference(x, y).high)


def _count(amount: Words) -> ir.Expr:
    """From 0 to 64, which like any count outside that range shifts every bit out."""
    low, high = map(const_int, amount)
    if low is not None and high is not None:
        return constant(low if high == 0 and 0 <= low < 64 else 64, "int32")
    return tirx.Select(tirx.EQ(_or(amount.high, amount.low >> 6), _ZERO), amount.low, constant(64, "int32"))


def _shifted(x: Words, count: ir.Expr, is_left: bool, unsigned: bool) -> Words:
    if is_left:
        spilled = _or(_right(x.low, 32 - count), _left(x.low, count - 32))
        return Words(_left(x.low, count), _or(_left(x.high, count), spilled))
    if not unsigned and (known := const_int(count)) is not None:
        low = _shifted(x, count, False, True).low if known < 32 else x.high >> min(known - 32, 31)
        return Words(low, x.high >> min(known, 31))
    sign = _ZERO if unsigned else x.high >> 31
    low, high = (_xor(word, sign) for word in x)
    spilled = _or(_left(high, 32 - count), _right(high, count - 32)) if const_int(count) != 32 else high
    return Words(_xor(_or(_right(low, count), spilled), sign), _xor(_right(high, count), sign))


def _left(word: ir.Expr, count: ir.Expr) -> ir.Expr:
    known = const_int(count)
    return tirx.LShift(word, count) if known is None else word << known if 0 <= known < 32 else _ZERO


def _right(word: ir.Expr, count: ir.Expr) -> ir.Expr:
    """Zeros come in."""
    if (known := const_int(count)) is None:
        shifted = tirx.RShift(tirx.reinterpret("uint32", word), tirx.reinterpret("uint32", count))
        return tirx.reinterpret("int32", shifted)
    return _and(word >> known, constant(2 ** (32 - known) - 1, "int32")) if 0 <= known < 32 else _ZERO
