"""The scalar ops of `arith`, `math` and `ascend_sim.mlir.loop_nest` as TIR expressions.

Nodes are built directly, because TVM's operators fold by rules that change floats. MLIR's integers
have no sign, so they are held as signed ones, and the unsigned ops convert on the way in and out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from ascend_sim.mlir import CMPF_PREDICATES, CMPI_PREDICATES, Op, ScalarType, ShapedType, Type
from tilelang_ascend.analysis.indices import same
from tilelang_ascend.tile_ir import dtype_of
from tilelang_ascend.tile_ir.formulas import call, magnitude
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.math_functions import MATH_FUNCTIONS
from tilelang_ascend.tile_ir.numbers import constant, converted, is_float, like, limits, value_of, widened
from tilelang_ascend.tile_ir.ops import COMPARISONS

_DTYPES = {
    **{f"{sign}i{width}": f"int{width}" for sign in ("", "s") for width in (8, 16, 32, 64)},
    **{f"ui{width}": f"uint{width}" for width in (8, 16, 32, 64)},
    **{f"f{width}": f"float{width}" for width in (16, 32, 64)},
    **{"i1": "bool", "index": "int64", "bf16": "bfloat16"},
}
_FRACTION_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
_ROUNDING_MODES = ("rint", "floor", "ceil", "trunc", "round")  # By `arith.truncf`'s number.


def dtype_for(op: Op, type: Type) -> str:
    element = type.element if isinstance(type, ShapedType) else type
    if not isinstance(element, ScalarType) or element.name not in _DTYPES:
        raise op.unsupported(f"the type {element} cannot be compiled")
    return _DTYPES[element.name]


def is_nan(x: Expr) -> Expr:
    return call("isnan", widened(x), dtype="bool")


def unsigned(x: Expr) -> Expr:
    return converted(x, f"u{dtype_of(x)}") if dtype_of(x).startswith("int") else x


def _signed_bit(x: Expr, dtype: str) -> Expr:
    return tirx.Select(x, constant(-1, dtype), constant(0, dtype))


def _whole(x: Expr, mode: str) -> Expr:
    if mode in ("rint", "floor", "ceil", "trunc"):
        return call("nearbyint" if mode == "rint" else mode, x)
    inner = call("trunc", x)
    if mode == "round":
        steps_out = tirx.GE(magnitude(tirx.Sub(x, inner)), like(0.5, x))
    else:
        half = tirx.Mul(inner, like(0.5, x))
        steps_out = tirx.And(tirx.LT(magnitude(inner), magnitude(x)), tirx.EQ(call("trunc", half), half))
    step = tirx.Select(tirx.LT(x, like(0, x)), like(-1, x), like(1, x))
    return tirx.Select(steps_out, tirx.Add(inner, step), inner)


def _directed(x: Expr, dtype: str, mode: str) -> Expr:
    """Round to nearest, then step to the neighbour that `mode` asks for."""
    x, raw = widened(x), f"int{bits(dtype)}"
    nearest = tirx.Cast(dtype, x)

    def size(pattern: Expr) -> Expr:
        return magnitude(tirx.Cast(dtype_of(x), call("reinterpret", pattern, dtype=dtype)))

    def one_if(condition: Expr) -> Expr:
        return tirx.Select(condition, constant(1, raw), constant(0, raw))

    pattern, exact = call("reinterpret", nearest, dtype=raw), magnitude(x)
    inner = tirx.Sub(pattern, one_if(tirx.GT(size(pattern), exact)))
    outer = tirx.Add(pattern, one_if(tirx.LT(size(pattern), exact)))
    if mode == "round":
        is_tie = tirx.EQ(tirx.Sub(size(outer), exact), tirx.Sub(exact, size(inner)))
        chosen = tirx.Select(is_tie, outer, pattern)
    elif mode == "odd":
        chosen = tirx.BitwiseOr(inner, tirx.Sub(outer, inner))
    elif mode == "trunc":
        chosen = inner
    else:
        chosen = tirx.Select((tirx.LT if mode == "floor" else tirx.GT)(x, like(0, x)), outer, inner)
    return call("reinterpret", chosen, dtype=dtype)


def cast(x: Expr, dtype: str, mode: str = "rint", is_unsigned: bool = False, wrap: bool = True) -> Expr:
    """See `scalar.cast`. A TIR cast wraps between integers, and saturates from a float."""
    source = dtype_of(x)
    if dtype == "bool":
        return x if source == dtype else tirx.Not(tirx.EQ(x, like(0, x)))
    if source == "bool":
        return converted(x, dtype)
    x = unsigned(x) if is_unsigned else x
    if is_float(dtype):
        if source == dtype:
            return converted(_whole(widened(x), mode), dtype)
        known = value_of(x)
        is_exact = _FRACTION_BITS.get(source, bits(source)) <= _FRACTION_BITS[dtype]
        if mode == "rint" or is_exact or (known is not None and value_of(converted(x, dtype)) == known):
            return converted(x, dtype)
        return _directed(x, dtype, mode)
    target = f"u{dtype}" if is_unsigned and dtype.startswith("int") else dtype
    if is_float(source):
        whole = x if mode == "trunc" else _whole(widened(x), mode)
        return converted(tirx.Cast(f"int{max(bits(dtype), 32)}" if wrap else target, whole), dtype)
    if not wrap and bits(dtype) < bits(source):
        low, high = limits(target)
        x = tirx.Min(tirx.Max(x, like(low if dtype_of(x)[0] != "u" else 0, x)), like(high, x))
    return converted(x, dtype)


def _conversion(op: Op, x: Expr, dtype: str) -> Expr:
    is_unsigned, source = "ui" in op.name, dtype_of(x)
    if source == "bool" and not is_unsigned:
        return _signed_bit(x, dtype)
    if dtype == "bool" and not is_float(source):
        x = tirx.BitwiseAnd(x, like(1, x))
    mode = _ROUNDING_MODES[op.attrs.get("roundingmode", 0)] if is_float(dtype) else "trunc"
    return cast(x, dtype, mode, is_unsigned, wrap=not is_float(source))


def _compare(op: Op, a: Expr, b: Expr) -> Expr:
    if op.name == "arith.cmpi":
        word = CMPI_PREDICATES[op.attrs["predicate"]]
        a, b = (_signed_bit(x, "int16") if dtype_of(x) == "bool" else x for x in (a, b))
        return COMPARISONS[word[-2:]](*((unsigned(a), unsigned(b)) if word[0] == "u" else (a, b)))
    word = CMPF_PREDICATES[op.attrs["predicate"]]

    def ordered(word: str) -> Expr:
        if word == "false":
            return constant(False, "bool")
        if word == "ord":
            return tirx.Not(tirx.Or(is_nan(a), is_nan(b)))
        return tirx.Or(tirx.LT(a, b), tirx.GT(a, b)) if word == "one" else COMPARISONS[word[1:]](a, b)

    if word == "false" or word[0] == "o":
        return ordered(word)
    # Each unordered predicate is the negation of an ordered one.
    negated = {
        "ueq": "one",
        "une": "oeq",
        "ugt": "ole",
        "uge": "olt",
        "ult": "oge",
        "ule": "ogt",
        "uno": "ord",
    }
    return tirx.Not(ordered(negated.get(word, "false")))


def _select(condition: Expr, a: Expr, b: Expr) -> Expr:
    """Converters clamp sizes with selects. As a min or max, each operand is there once and has bounds."""
    if isinstance(condition, tirx.LT | tirx.GT) and dtype_of(condition.a) == dtype_of(a) == "int64":
        low, high = (
            (condition.a, condition.b) if isinstance(condition, tirx.LT) else (condition.b, condition.a)
        )
        if same([a, b], [low, high]):
            return tirx.Min(a, b)
        if same([a, b], [high, low]) or (same(b, low) and (value_of(a), value_of(high)) == (-1, 0)):
            return tirx.Max(a, b)
    return tirx.Select(condition, a, b)


def _ceil_divide(a: Expr, b: Expr) -> Expr:
    is_whole = tirx.EQ(tirx.Mod(a, b), like(0, a))
    return tirx.Add(tirx.FloorDiv(a, b), tirx.Select(is_whole, like(0, a), like(1, a)))


def _power(x: Expr, exponent: Expr) -> Expr:
    known = value_of(exponent)
    if known in (1, 2, 3, 4):
        return converted(reduce(tirx.Mul, [widened(x)] * int(known)), dtype_of(x))
    return call("pow", x, converted(exponent, dtype_of(x)))


def _skipping_nan(choose: Any) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: tirx.Select(is_nan(a), b, tirx.Select(is_nan(b), a, choose(a, b)))


def _either(on_bools: Any, on_bits: Any) -> Callable[..., Expr]:
    return lambda *operands: (on_bools if dtype_of(operands[0]) == "bool" else on_bits)(*operands)


def _exclusive_or(a: Expr, b: Expr) -> Expr:
    return tirx.Or(tirx.And(a, tirx.Not(b)), tirx.And(tirx.Not(a), b))


def _in_float32(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *operands: converted(function(*map(widened, operands)), dtype_of(operands[0]))


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{row.mlir: partial(call, name) for name, row in MATH_FUNCTIONS.items() if row.mlir},
    **dict.fromkeys(("arith.addf", "arith.addi"), _either(_exclusive_or, tirx.Add)),
    **dict.fromkeys(("arith.subf", "arith.subi"), _either(_exclusive_or, tirx.Sub)),
    **dict.fromkeys(("arith.mulf", "arith.muli"), _either(tirx.And, tirx.Mul)),
    **dict.fromkeys(("arith.divf", "arith.divsi", "arith.divui", "mathExt.divfhp"), tirx.Div),
    **dict.fromkeys(("arith.remsi", "arith.remui"), tirx.Mod),
    **dict.fromkeys(("arith.maximumf", "arith.maxui"), _either(tirx.Or, tirx.Max)),
    **dict.fromkeys(("arith.minimumf", "arith.minui"), _either(tirx.And, tirx.Min)),
    **dict.fromkeys(("arith.ceildivsi", "arith.ceildivui"), _ceil_divide),
    **dict.fromkeys(("arith.shrsi", "arith.shrui"), tirx.RShift),
    **dict.fromkeys(("math.absf", "math.absi"), magnitude),
    **dict.fromkeys(("math.powf", "math.fpowi", "math.ipowi"), _power),
    "arith.andi": _either(tirx.And, tirx.BitwiseAnd),
    "arith.ori": _either(tirx.Or, tirx.BitwiseOr),
    "arith.xori": _either(_exclusive_or, tirx.BitwiseXor),
    "arith.floordivsi": tirx.FloorDiv,
    "arith.maxsi": _either(tirx.And, tirx.Max),
    "arith.minsi": _either(tirx.Or, tirx.Min),
    "arith.maxnumf": _skipping_nan(tirx.Max),
    "arith.minnumf": _skipping_nan(tirx.Min),
    "arith.negf": lambda x: tirx.Mul(x, like(-1, x)),
    "arith.remf": _in_float32(partial(call, "fmod")),
    "arith.select": _select,
    "arith.shli": tirx.LShift,
    "math.fma": _in_float32(lambda a, b, c: tirx.Add(tirx.Mul(a, b), c)),
    "math.round": _in_float32(lambda x: _whole(x, "round")),
    "mathExt.ldexp": _in_float32(lambda x, power: tirx.Mul(x, call("exp2", power))),
    "scalar.isfinite": lambda x: tirx.LT(magnitude(widened(x)), like(float("inf"), widened(x))),
    "scalar.isinf": lambda x: tirx.EQ(magnitude(widened(x)), like(float("inf"), widened(x))),
    "scalar.isnan": is_nan,
    "scalar.not": _either(tirx.Not, tirx.BitwiseNot),
    "scalar.reciprocal": lambda x: tirx.Div(like(1, x), x),
    "scalar.relu": lambda x: tirx.Max(x, like(0, x)),
}
_CONVERSIONS = [
    "extsi",
    "extui",
    "extf",
    "trunci",
    "truncf",
    "sitofp",
    "uitofp",
    "fptosi",
    "fptoui",
    "index_cast",
    "index_castui",
]
_FOLDED: dict[str, Any] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.negf": np.negative,
    "math.sqrt": np.sqrt,
}
_EXTENDED = ("arith.mulsi_extended", "arith.mului_extended", "hfusion.mulext", "hfusion.mulextui")


def translate(op: Op, operands: Sequence[Expr]) -> list[Expr]:
    """The results of a scalar op."""
    name, dtype = op.name.removeprefix("arith."), dtype_for(op, op.results[0].type) if op.results else ""
    if op.name.startswith("affine.") and "map" in op.attrs and dtype == "int64":
        choices = [converted(each, dtype) for each in op.attrs["map"](*operands)]
        return [reduce(tirx.Min if op.name == "affine.min" else tirx.Max, choices)]
    if name == "constant":
        return [constant(op.attrs["value"], dtype)]
    literals = [value_of(operand) for operand in operands]
    if op.name in _FOLDED and dtype == "float64" and None not in literals:
        # The NPU has no float64, but converters write their constants' arithmetic in it.
        with np.errstate(all="ignore"):
            return [constant(_FOLDED[op.name](*literals), dtype)]
    if name == "bitcast":
        return [
            operands[0] if dtype_of(operands[0]) == dtype else call("reinterpret", *operands, dtype=dtype)
        ]
    if name in ("cmpi", "cmpf"):
        return [_compare(op, *operands)]
    if name in _CONVERSIONS:
        return [_conversion(op, operands[0], dtype)]
    if name == "scalar.cast":
        return [cast(operands[0], dtype, op.attrs["mode"], op.attrs["unsigned"], op.attrs["wrap"])]
    if "ui" in name:
        operands = [unsigned(operand) for operand in operands]
    if op.name in _EXTENDED and bits(dtype) < 64:
        wide = f"int{max(2 * bits(dtype), 32)}"
        product = tirx.Mul(*(converted(operand, wide) for operand in operands))
        return [
            converted(tirx.Mul(*operands), dtype),
            converted(tirx.RShift(product, constant(bits(dtype), wide)), dtype),
        ]
    if op.name not in FUNCTIONS:
        raise op.unsupported(
            "this op cannot be compiled" + (f" for {op.results[0].type}" if op.results else "")
        )
    return [converted(FUNCTIONS[op.name](*operands), dtype)]
