"""Integer expressions: what is known of them, and constants that behave as run-time values do."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.analysis.widths import LARGEST_SIZE, Ranges
from tilelang_ascend.tile_ir import dtype_of
from tilelang_ascend.tile_ir.exprs import loads, nodes_of
from tilelang_ascend.tile_ir.numbers import constant, is_unsigned
from tilelang_ascend.tracing.builder import active, error
from tilelang_ascend.tracing.dtypes import BITS, limits

DIVISIONS = ("floordiv", "mod", "truncdiv", "truncmod")
_BUILDERS = {"min": tirx.min, "max": tirx.max, "truncdiv": tirx.truncdiv, "truncmod": tirx.truncmod}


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


def combined(name: str, x: ir.Expr, y: ir.Expr, dtype: str) -> ir.Expr:
    left, right = number_in(x), number_in(y)
    if name in DIVISIONS and right == 0:
        raise error("integer division by zero")
    if name.endswith("shift") and right is not None and right < 0:
        raise error(f"a shift cannot have a count of {right}")
    if left is not None and right is not None:
        return constant(OPERATORS[name](int(left), int(right)), dtype)
    if name.endswith("shift") and right is not None and right >= BITS[dtype]:  # which TVM refuses
        most = combined(name, x, constant(BITS[dtype] - 1, dtype), dtype)
        return combined(name, most, constant(1, dtype), dtype)
    if name == "sub" and is_unsigned(dtype):  # TVM refuses 0 - x
        return tirx.Sub(x, y)
    return _BUILDERS[name](x, y) if name in _BUILDERS else getattr(x, f"__{name}__")(y)


def ranges() -> Ranges:
    """What the open loops say of integers."""
    builder = active()

    def known(var: ir.Var) -> tuple[int, int] | None:
        if builder is None or var not in builder.variables:
            return 0, LARGEST_SIZE
        if dtype_of(var) != "int32":
            return None
        bound = builder.analyzer.const_int_bound(var)
        return max(int(bound.min_value), -(2**31)), min(int(bound.max_value), 2**31 - 1)

    return Ranges(known)


def has_data(expr: ir.Expr) -> bool:
    """Whether `expr` is made of more than sizes and loop variables."""
    return bool(loads(expr)) or any(
        dtype_of(var) != "int32" or ranges().of(var)[0] == -(2**31) for var in variables(expr)
    )


def is_arithmetic(expr: ir.Expr) -> bool:
    # TVM's rules are not IEEE-safe, and assume that narrow integers do not wrap.
    nodes = nodes_of((ir.Var, ir.TensorLoad, tirx.Cast, tirx.FloatImm), expr)
    return not any(
        isinstance(node, ir.TensorLoad) or dtype_of(node) not in ("int32", "int64", "bool") for node in nodes
    )
