"""Writes out the maths functions that have formulas, so that the scheduler sees what they cost."""

from __future__ import annotations

from typing import Any

import tvm_ffi
from tvm import ir

from tilelang_ascend.analysis.indices import call_name
from tilelang_ascend.tile_ir import dtype_of
from tilelang_ascend.tile_ir.formulas import call
from tilelang_ascend.tile_ir.math_functions import MATH_FUNCTIONS, math_function_of
from tilelang_ascend.tile_ir.numbers import converted
from tilelang_ascend.tile_ir.ops import FLOATS

# `tirx.call_pure_extern` with one of these is how TensorIR calls a function that TVM lacks.
_C_NAMES = {name + suffix: function for name, function in MATH_FUNCTIONS.items() for suffix in ("", "f")}


def expanded(node: Any) -> Any:
    """An expression or statement, with these functions written out."""
    return tvm_ffi.structural_map(node, (ir.Call, _expand))


def _expand(expr: ir.Call) -> ir.Expr:
    is_extern, operands = call_name(expr) == "call_pure_extern", list(expr.args)
    function = _C_NAMES.get(str(operands.pop(0).value)) if is_extern else math_function_of(expr)
    if function is None or not (is_extern or function.formula):
        return expr
    if len(operands) != function.arity or dtype_of(expr) not in FLOATS:
        return expr
    wide = [converted(operand, "float32") for operand in operands]
    value = function.formula(*wide) if function.formula else call(function.name, *wide)
    return converted(value, dtype_of(expr))
