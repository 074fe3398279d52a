"""The values of integer expressions, for one value of each variable or for arrays of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tvm import ir, tirx

from tilelang_ascend.tile_ir import Space, dtype_of, space_of
from tilelang_ascend.tile_ir.exprs import operands

_FUNCTIONS: dict[type, Callable[..., Any]] = {
    tirx.Add: np.add,
    tirx.Sub: np.subtract,
    tirx.Mul: np.multiply,
    tirx.FloorDiv: np.floor_divide,
    tirx.FloorMod: np.mod,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.BitwiseAnd: np.bitwise_and,
    tirx.BitwiseOr: np.bitwise_or,
    tirx.BitwiseXor: np.bitwise_xor,
    tirx.LShift: np.left_shift,
    tirx.RShift: np.right_shift,
    tirx.EQ: np.equal,
    tirx.NE: np.not_equal,
    tirx.LT: np.less,
    tirx.LE: np.less_equal,
    tirx.GT: np.greater,
    tirx.GE: np.greater_equal,
    tirx.And: np.logical_and,
    tirx.Or: np.logical_or,
    tirx.Not: np.logical_not,
    tirx.Select: np.where,
    tirx.Cast: np.asarray,
}


class Unknown(Exception):
    """The expression needs memory, floats, or a variable that has no value."""


def evaluate(expr: ir.Expr, values: Mapping[ir.Var, Any]) -> np.ndarray:
    """`values` has the variables and the mutable scalars. Dividing by zero gives zero."""
    dtype = dtype_of(expr)
    if "float" in dtype:
        raise Unknown
    if isinstance(expr, tirx.IntImm):
        return np.asarray(expr.value, dtype)
    if isinstance(expr, ir.TensorLoad) and space_of(expr.source) is Space.SCALAR:
        expr = expr.source
    if isinstance(expr, ir.Var) and expr in values:
        return np.asarray(values[expr], dtype)
    if type(expr) not in _FUNCTIONS:
        raise Unknown
    with np.errstate(all="ignore"):
        result = _FUNCTIONS[type(expr)](*(evaluate(operand, values) for operand in operands(expr)))
    return np.asarray(result).astype(dtype)
