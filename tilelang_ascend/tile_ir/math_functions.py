"""The maths functions. One row gives a function to every front end, on every chip.

From a row come a tile op, `T.<name>` on scalars and host values, `T.v<op>` on tiles, TensorIR's intrinsic
and C's `<name>f`, and the rules for MLIR and PyTorch. The vector unit computes it in one of three ways:

    native     it has an instruction
    formula    an expression in `formulas.py`, which is the easiest way to add a function
    neither    a recipe in `passes/expand_ops/`, which orders the tile ops by hand to save temporaries
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from tvm import ir

from tilelang_ascend.tile_ir import formulas, hif8, hif8_formulas


@dataclass(frozen=True)
class MathFunction:
    name: str
    """As in C, TVM and `T`."""
    on_host: Callable[..., Any]
    """Its value on float64. It gives NaN or an infinity, and never raises."""
    formula: Callable[..., ir.Expr] | None = None
    _: KW_ONLY
    scratch: int
    """See `OpInfo.scratch`."""
    op: str
    """The tile op."""
    mlir: str | None
    """The scalar op that HFusion and linalg come down to, if they have one."""
    aten: str | None
    """PyTorch's op, if it has one."""
    arity: int = 1
    native: bool = False
    on_scalar_unit: bool = False
    """If not, scalar code goes through a tile of one element."""
    on_integers: bool = False
    in_libm: bool = True
    is_public: bool = True
    """If not, only passes use it, and no language has a name for it."""

    def value(self, *operands: float) -> float:
        with np.errstate(all="ignore"):
            return float(self.on_host(*map(np.float64, operands)))


MATH_FUNCTIONS: dict[str, MathFunction] = {}
_KNOWN_TO_TVM = set(ir.Op.list_op_names())


def _row(name: str, *how: Any, **columns: Any) -> None:
    """A row gives only the names that differ from `name`."""
    names: dict[str, Any] = {"op": name, "mlir": f"math.{name}", "aten": name}
    MATH_FUNCTIONS[name] = MathFunction(name, *how, **(names | columns))
    if (intrinsic := formulas.intrinsic_name(name)) not in _KNOWN_TO_TVM:
        ir.register_op_attr(intrinsic, "TCallEffectKind", 1)  # pure
        ir.register_op_attr(intrinsic, "TScriptPrinterName", name)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at the poles, and past 1e305
        return math.inf


def _erfinv(x: float) -> float:
    if not abs(x) < 1:
        return x * math.inf if abs(x) == 1 else math.nan
    y = -NormalDist().inv_cdf((1 - abs(x)) / 2) / math.sqrt(2)
    if abs(x) < 0.5:  # 1 - x has lost digits, which a step of Newton's method brings back
        y -= (math.erf(y) - abs(x)) * math.exp(y * y) * math.sqrt(math.pi) / 2
    return math.copysign(y, x)


def _logb(x: float) -> float:
    return math.frexp(x)[1] - 1 if 0 < abs(x) < math.inf else np.log(abs(x))


_row("exp", np.exp, scratch=0, native=True)
_row("log", np.log, scratch=0, native=True, op="ln")
_row("sqrt", np.sqrt, scratch=0, native=True, on_scalar_unit=True)
_row(
    "fabs",
    np.abs,
    scratch=0,
    native=True,
    on_scalar_unit=True,
    on_integers=True,
    op="abs",
    mlir="math.absf",
    aten="abs",
)

_row("floor", np.floor, scratch=2, on_integers=True)
_row("ceil", np.ceil, scratch=2, on_integers=True)
_row("trunc", np.trunc, scratch=2, on_integers=True)
_row("nearbyint", np.rint, scratch=2, on_integers=True, op="rint", mlir="math.roundeven", aten="round")
_row("pow", np.power, scratch=4, arity=2, on_integers=True, mlir="math.powf")
_row("fmod", np.fmod, scratch=4, arity=2, on_integers=True, op="mod", mlir="arith.remf")
_row("exp2", np.exp2, scratch=1)
_row("log2", np.log2, scratch=1)
_row("rsqrt", lambda x: 1 / np.sqrt(x), scratch=1, in_libm=False)
_row("sigmoid", lambda x: 1 / (1 + np.exp(-x)), scratch=1, mlir=None, in_libm=False)
_row("sin", np.sin, scratch=4)
_row("cos", np.cos, scratch=4)
_row("tanh", np.tanh, scratch=4)
_row("erf", math.erf, scratch=4)

_row("exp10", lambda x: 10**x, formulas.exp10, scratch=1, mlir=None, aten=None, in_libm=False)
_row("expm1", np.expm1, formulas.expm1, scratch=3)
_row("log10", np.log10, formulas.log10, scratch=1)
_row("log1p", np.log1p, formulas.log1p, scratch=4)
_row("logb", _logb, formulas.logb, scratch=4, mlir="mathExt.ilogb", aten=None)
_row("cbrt", np.cbrt, formulas.cbrt, scratch=4, aten=None)
_row("tan", np.tan, formulas.tan, scratch=4)
_row("asin", np.arcsin, formulas.asin, scratch=4)
_row("acos", np.arccos, formulas.acos, scratch=4)
_row("atan", np.arctan, formulas.atan, scratch=4)
_row("atan2", np.arctan2, formulas.atan2, scratch=4, arity=2)
_row("sinh", np.sinh, formulas.sinh, scratch=4)
_row("cosh", np.cosh, formulas.cosh, scratch=3)
_row("asinh", np.arcsinh, formulas.asinh, scratch=4)
_row("acosh", np.arccosh, formulas.acosh, scratch=4)
_row("atanh", np.arctanh, formulas.atanh, scratch=4)
_row("lgamma", _lgamma, formulas.lgamma, scratch=4, mlir="mathExt.lgamma")
_row("erfinv", _erfinv, formulas.erfinv, scratch=4, mlir="scalar.erfinv", in_libm=False)
_row("copysign", np.copysign, formulas.copysign, scratch=3, arity=2)

_PRIVATE: dict[str, Any] = {"scratch": 4, "mlir": None, "aten": None, "in_libm": False, "is_public": False}
_row("hif8_value", hif8.value_of_code, hif8_formulas.decoded, **_PRIVATE)
_row("hif8_code", hif8.code_of_value, hif8_formulas.encoded, **_PRIVATE)

PUBLIC_FUNCTIONS = {name: function for name, function in MATH_FUNCTIONS.items() if function.is_public}

_INTRINSICS = {formulas.intrinsic_name(name): function for name, function in MATH_FUNCTIONS.items()}
_INTRINSICS["tirx.round"] = MATH_FUNCTIONS["nearbyint"]  # TVM's takes ties to even too


def math_function_of(expr: ir.Expr) -> MathFunction | None:
    """The function that `expr` calls, if it calls one."""
    return _INTRINSICS.get(str(expr.op.name)) if isinstance(expr, ir.Call) else None
