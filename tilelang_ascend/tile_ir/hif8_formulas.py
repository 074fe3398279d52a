"""Converts between HiF8's codes and its values, as formulas for the vector unit. Both are float32 here."""

from __future__ import annotations

import math

from tvm import tirx
from tvm.ir import Expr

from tilelang_ascend.tile_ir.formulas import call
from tilelang_ascend.tile_ir.hif8 import AT_INFINITY, INFINITY, LEAST_EXPONENT, RANGES, SIGN

Add, Sub, Mul, Select = tirx.Add, tirx.Sub, tirx.Mul, tirx.Select


def _f(value: float) -> Expr:
    return tirx.FloatImm("float32", value)


def _i(value: int) -> Expr:
    return tirx.IntImm("int32", value)


def _and(x: Expr, mask: int) -> Expr:
    """For a whole number."""
    return tirx.Cast("float32", tirx.BitwiseAnd(tirx.Cast("int32", x), _i(mask)))


def decoded(code: Expr) -> Expr:
    size = _and(code, SIGN - 1)
    is_short = tirx.LT(size, _f(32))  # Then the exponent's sign is a bit lower, or there is none.
    flag = Select(is_short, Select(tirx.LT(size, _f(24)), _f(0), _f(8)), _and(code, 16))
    positive = Sub(size, flag)
    steps = Add(positive, _f(-8))
    for first, start, stride in RANGES[1:]:
        steps = Select(
            tirx.LT(size, _f(first)), steps, Add(Mul(positive, _f(stride)), _f(start - stride * first))
        )
    eighths = Select(tirx.LT(flag, _f(1)), steps, Sub(steps, Mul(_and(steps, -8), _f(2))))
    eighths = Select(tirx.LT(size, _f(8)), Mul(Add(size, _f(LEAST_EXPONENT)), _f(8)), eighths)
    bits = tirx.LShift(tirx.Cast("int32", Add(eighths, _f(127 * 8))), _i(20))
    value = Select(tirx.EQ(size, _f(INFINITY)), _f(math.inf), call("reinterpret", bits, dtype="float32"))
    value = Select(tirx.LT(code, _f(SIGN)), value, Mul(value, _f(-1)))
    return Select(tirx.EQ(code, _f(0)), _f(0), Select(tirx.EQ(code, _f(SIGN)), _f(math.nan), value))


def encoded(x: Expr) -> Expr:
    """To the nearest, with ties away from zero."""
    magnitude = call("fabs", x)
    bits = call("reinterpret", tirx.Min(magnitude, _f(AT_INFINITY)), dtype="int32")
    sixteenths = tirx.Cast("float32", tirx.RShift(bits, _i(19)))  # Lower bits decide no rounding.
    size = call("fabs", Add(_and(sixteenths, -16), _f(-127 * 16)))
    unit = _f(16)
    for exponent, width in ((16, 8), (8, 4), (4, 2)):
        unit = Select(tirx.LT(size, _f(16 * exponent)), _f(width), unit)
    raised = tirx.Cast("int32", Add(sixteenths, Mul(unit, _f(0.5))))
    rounded = tirx.Cast("float32", tirx.BitwiseAnd(raised, tirx.Cast("int32", Mul(unit, _f(-1)))))
    eighths = Add(Mul(rounded, _f(0.5)), _f(-127 * 8))
    whole = _and(eighths, -8)
    steps = Add(call("fabs", whole), Sub(eighths, whole))
    code = Add(steps, _f(8))
    for first, start, stride in RANGES[1:]:
        code = Select(
            tirx.LT(steps, _f(start)), code, Add(Mul(steps, _f(1 / stride)), _f(first - start / stride))
        )
    flag = Select(tirx.LT(steps, _f(16)), _f(8), _f(16))
    code = Select(tirx.LT(eighths, _f(0)), Add(code, flag), code)
    denormal = tirx.Max(Add(Mul(eighths, _f(1 / 8)), _f(-LEAST_EXPONENT)), _f(1))
    code = Select(tirx.LT(eighths, _f(-15 * 8)), denormal, code)
    code = Select(tirx.LT(x, _f(0)), Add(code, _f(SIGN)), code)
    code = Select(tirx.LT(magnitude, _f(2.0**LEAST_EXPONENT)), _f(0), code)
    return Select(tirx.EQ(x, x), code, _f(SIGN))
