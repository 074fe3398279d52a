"""Integers that are known while compiling, with the widths and the edge cases that they have at run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tvm import ir, tirx

from tilelang_ascend.language.dtypes import limits
from tilelang_ascend.tir import dtype_of


def _truncdiv(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "floordiv", "mod")},
    **{name: getattr(operator, f"__{name}__") for name in ("and", "or", "xor", "rshift")},
    "lshift": lambda a, b: a << min(b, 64),
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - _truncdiv(a, b) * b,
    "min": min,
    "max": max,
}
"""By the names that `scalars.binary` takes."""


def number_in(expr: ir.Expr) -> int | float | None:
    """The value of a literal, else None."""
    if isinstance(expr, tirx.Cast) and dtype_of(expr) == "uint64" and isinstance(expr.value, tirx.IntImm):
        return expr.value.value % 2**64  # TVM's literals are signed
    return expr.value if isinstance(expr, tirx.IntImm | tirx.FloatImm) else None


def saturated(value: float, dtype: str) -> int:
    """A float cut towards zero, or the nearest integer that `dtype` has. A NaN gives 0."""
    low, high = limits(dtype)
    return 0 if math.isnan(value) else int(min(max(value, low), high))
