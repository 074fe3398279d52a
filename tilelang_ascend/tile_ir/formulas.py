"""Maths functions written with other ones, as float32 expressions. `math_functions.py` has their rows.

A formula may use arithmetic, comparisons, `Select`, and any function that has no formula itself. Both arms
of a `Select` are computed. Nodes are built directly, because TVM's operators fold in ways that change floats.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm import ir, tirx
from tvm.ir import Expr

from tilelang_ascend.tile_ir.buffers import dtype_of
from tilelang_ascend.tile_ir.numbers import constant, is_float, like

Add, Sub, Mul, Div, Select = tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Select


def intrinsic_name(name: str) -> str:
    """What TVM registers a function as."""
    return f"prim.{name}" if name in ("ceil", "log2") else f"tirx.{name}"


def call(name: str, *operands: Expr, dtype: str | None = None) -> Expr:
    """Unlike TVM's functions of the same names, it neither folds nor converts."""
    return ir.Call(intrinsic_name(name), list(operands), ret_ty=dtype or dtype_of(operands[0]))


def magnitude(x: Expr) -> Expr:
    return call("fabs", x) if is_float(dtype_of(x)) else tirx.Max(x, tirx.Sub(like(0, x), x))


def _number(value: float) -> Expr:
    return constant(value, "float32")


def _below(x: Expr, limit: float) -> Expr:
    return tirx.LT(x, _number(limit))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The coefficients start with the constant term."""
    total = _number(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = Add(Mul(total, x), _number(coefficient))
    return total


def _bits(x: Expr) -> Expr:
    return call("reinterpret", x, dtype="int32")


def copysign(size: Expr, sign: Expr) -> Expr:
    top = tirx.BitwiseAnd(_bits(sign), constant(-(2**31), "int32"))
    return call("reinterpret", tirx.BitwiseOr(_bits(magnitude(size)), top), dtype="float32")


def cbrt(x: Expr) -> Expr:
    return copysign(call("pow", magnitude(x), _number(1 / 3)), x)


def exp10(x: Expr) -> Expr:
    return call("pow", _number(10), x)


def log10(x: Expr) -> Expr:
    return Mul(call("log", x), _number(1 / math.log(10)))


def log1p(x: Expr) -> Expr:
    """Near 0, 1 + x would lose the digits of x, so use the series of 2 atanh(x / (2 + x))."""
    s = Div(x, Add(x, _number(2)))
    series = Mul(s, _polynomial(Mul(s, s), [2 / n for n in (1, 3, 5, 7, 9)]))
    return Select(_below(magnitude(x), 0.3), series, call("log", Add(x, _number(1))))


def expm1(x: Expr) -> Expr:
    series = Mul(x, _polynomial(x, [1 / math.factorial(n) for n in range(1, 9)]))
    return Select(_below(magnitude(x), 0.5), series, Sub(call("exp", x), _number(1)))


def _half_exp(x: Expr) -> Expr:
    """exp(x) / 2, which stays finite a little longer than exp(x)."""
    root = call("exp", Mul(x, _number(0.5)))
    return Mul(Mul(root, _number(0.5)), root)


def sinh(x: Expr) -> Expr:
    series = Mul(x, _polynomial(Mul(x, x), [1 / math.factorial(n) for n in (1, 3, 5, 7, 9)]))
    return Select(_below(magnitude(x), 0.8), series, Sub(_half_exp(x), _half_exp(Mul(x, _number(-1)))))


def cosh(x: Expr) -> Expr:
    return Add(_half_exp(x), _half_exp(Mul(x, _number(-1))))


def tan(x: Expr) -> Expr:
    return Div(call("sin", x), call("cos", x))


def _angle(opposite: Expr, adjacent: Expr) -> Expr:
    """atan(opposite / adjacent) for sides that are not negative (Abramowitz and Stegun 4.4.49)."""
    longer = tirx.Max(tirx.Max(opposite, adjacent), _number(2.0**-149))
    ratio = Div(tirx.Min(opposite, adjacent), longer)
    terms = [1, -0.3333314528, 0.1999355085, -0.1420889944, 0.1065626393, -0.0752896400, 0.0429096138]
    small = Mul(ratio, _polynomial(Mul(ratio, ratio), [*terms, -0.0161657367, 0.0028662257]))
    is_steep = tirx.GT(opposite, adjacent)
    return Add(
        Mul(small, Select(is_steep, _number(-1), _number(1))),
        Select(is_steep, _number(math.pi / 2), _number(0)),
    )


def atan(x: Expr) -> Expr:
    return copysign(_angle(magnitude(x), _number(1)), x)


def atan2(y: Expr, x: Expr) -> Expr:
    largest = _number(3.4028234e38)  # So that two infinities make a ratio of 1.
    angle = _angle(tirx.Min(magnitude(y), largest), tirx.Min(magnitude(x), largest))
    turn = Select(_below(copysign(_number(1), x), 0), _number(math.pi), _number(0))
    return copysign(Sub(turn, angle), y)


def _cosine_of_asin(x: Expr) -> Expr:
    return call("sqrt", Mul(Sub(_number(1), x), Add(_number(1), x)))


def asin(x: Expr) -> Expr:
    return copysign(_angle(magnitude(x), _cosine_of_asin(x)), x)


def acos(x: Expr) -> Expr:
    return atan2(_cosine_of_asin(x), x)


def asinh(x: Expr) -> Expr:
    size, square = magnitude(x), Mul(x, x)
    series = Mul(x, _polynomial(square, [1, -1 / 6, 3 / 40, -15 / 336, 105 / 3456, -945 / 42240]))
    middle = call("log", Add(size, call("sqrt", Add(square, _number(1)))))
    large = Add(call("log", size), _number(math.log(2)))
    return Select(_below(size, 0.3), series, copysign(Select(_below(size, 1e6), middle, large), x))


def acosh(x: Expr) -> Expr:
    excess = Sub(x, _number(1))
    near = log1p(Add(excess, Mul(call("sqrt", excess), call("sqrt", Add(x, _number(1))))))
    return Select(_below(x, 1e6), near, Add(call("log", x), _number(math.log(2))))


def atanh(x: Expr) -> Expr:
    size = magnitude(x)
    return copysign(Mul(log1p(Div(Mul(size, _number(2)), Sub(_number(1), size))), _number(0.5)), x)


def logb(x: Expr) -> Expr:
    """From the exponent's bits, since log2 of a number just under a power of two rounds up to it."""
    size = magnitude(x)
    is_subnormal = _below(size, 2.0**-126)
    scaled = Mul(size, Select(is_subnormal, _number(2.0**24), _number(1)))
    field = tirx.Cast("float32", tirx.RShift(_bits(scaled), constant(23, "int32")))
    exponent = Sub(field, Select(is_subnormal, _number(127 + 24), _number(127)))
    is_regular = tirx.And(tirx.GT(size, like(0, x)), _below(size, math.inf))
    return Select(is_regular, exponent, call("log", size))


def lgamma(x: Expr) -> Expr:
    """Stirling's series four steps further up, and for x < 0 the reflection formula."""
    size = magnitude(x)
    z = Add(size, _number(4))
    inverse = Div(_number(1), z)
    series = Mul(inverse, _polynomial(Mul(inverse, inverse), [1 / 12, -1 / 360, 1 / 1260]))
    steps = Mul(size, inverse)
    for step in (1, 2, 3):
        steps = Mul(steps, Mul(Add(size, _number(step)), inverse))
    main = Mul(Sub(size, _number(0.5)), Sub(call("log", z), _number(1)))
    positive = Add(main, Sub(Add(series, _number(math.log(2 * math.pi) / 2 - 4.5)), call("log", steps)))
    sine = call("sin", Mul(Sub(x, call("nearbyint", x)), _number(math.pi)))
    is_negative = _below(x, 0)
    reflection = Select(is_negative, call("log", Div(_number(math.pi), magnitude(Mul(x, sine)))), _number(0))
    value = Add(Mul(positive, Select(is_negative, _number(-1), _number(1))), reflection)
    # Near 0 the products above underflow, and the pole is all that matters.
    value = Select(_below(size, 2.0**-30), Mul(call("log", size), _number(-1)), value)
    is_infinite = tirx.Or(tirx.EQ(size, _number(math.inf)), _below(x, -(2.0**23)))  # all poles from there on
    return Select(is_infinite, _number(math.inf), value)


def erfinv(x: Expr) -> Expr:
    """x times a polynomial in w = -log(1 - x^2), or near 1 in the root of w, as Giles does it.

    The coefficients are minimax fits of the relative error. The last one is positive, so 1 gives infinity.
    """
    w = Mul(call("log", Mul(Sub(_number(1), x), Add(_number(1), x))), _number(-1))
    middle = [1.50140941, 0.246640727, -4.17770771e-3, -1.25370768e-3, 2.18602232e-4, -4.39671794e-6]
    middle += [-3.52886559e-6, 3.43720131e-7, 2.85349415e-8]
    tail = [2.83297682, 1.00167513, 9.44568403e-3, -7.63940951e-3, 5.68317156e-3, -3.5869889e-3]
    tail += [1.49585947e-3, -7.66183293e-5, -3.18725826e-4, 1.28964617e-4]
    near, far = _polynomial(Sub(w, _number(2.5)), middle), _polynomial(Sub(call("sqrt", w), _number(3)), tail)
    return Mul(Select(_below(w, 5), near, far), x)
