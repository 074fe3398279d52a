"""Turns the expression of a shape or a grid into a `Size`, which a call evaluates without TVM."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.errors import CompileError
from tilelang_ascend.runtime.sizes import Size

_OPERATORS = {
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.FloorDiv: "//",
    tirx.FloorMod: "%",
    tirx.Min: "min",
    tirx.Max: "max",
}


def host_size(expr: ir.Expr, names: Mapping[ir.Var, str], where: Any) -> Size:
    if isinstance(expr, tirx.IntImm):
        return int(expr.value)
    if isinstance(expr, ir.Var) and expr in names and "int" in tile_ir.dtype_of(expr):
        return names[expr]
    if isinstance(expr, tirx.Cast) and "int" in tile_ir.dtype_of(expr):
        return _wrapped(host_size(expr.value, names, where), tile_ir.dtype_of(expr))
    if type(expr) in (*_OPERATORS, tirx.Div, tirx.Mod):
        a, b = host_size(expr.a, names, where), host_size(expr.b, names, where)
        if type(expr) in _OPERATORS:
            return _OPERATORS[type(expr)], a, b
        quotient = _towards_zero(a, b)
        return quotient if isinstance(expr, tirx.Div) else ("-", a, ("*", quotient, b))
    raise CompileError(
        f"`{expr}` is not known before the launch, so it cannot give a shape or a grid",
        where,
        hint="use integer parameters and the sizes of tensors, with + - * // % T.min T.max T.ceildiv",
    )


def _wrapped(size: Size, dtype: str) -> Size:
    """A cast to 8 or 16 bits wraps. A wider value that does not fit is refused where it is used."""
    limits = np.iinfo(dtype)
    if limits.bits >= 32:
        return size
    return "+", ("%", ("-", size, limits.min), 2**limits.bits), limits.min


def _towards_zero(a: Size, b: Size) -> Size:
    def magnitude(x: Size) -> Size:
        return "max", x, ("-", 0, x)

    sign: Size = ("max", ("min", ("*", a, b), 1), -1)
    return "*", sign, ("//", magnitude(a), magnitude(b))
