"""Scalar ops. An integer is a signed Python int, or 0 or 1 for `i1`. A float is a NumPy scalar."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from ascend_sim.mlir import CMPF_PREDICATES, CMPI_PREDICATES, Op, ScalarType, Type
from tools.library_judge.verdict import NotJudged

_FLOATS = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
}


@functools.cache
def dtype_of(type: Type) -> np.dtype[Any]:
    if not isinstance(type, ScalarType) or (type.is_float and type.name not in _FLOATS) or 1 < type.bits < 8:
        raise NotJudged(f"values of {type} are not modelled")
    return np.dtype(_FLOATS.get(type.name) or f"i{max(type.bits // 8, 1)}")


@functools.cache
def caster(type: Type) -> Callable[[Any], Any]:
    """Makes any number a value of `type`."""
    dtype = dtype_of(type)
    assert isinstance(type, ScalarType)
    if type.is_float:
        return dtype.type
    half, mask = (1 << type.bits - 1) * (type.bits > 1), (1 << type.bits) - 1
    return lambda value: (int(value) + half & mask) - half


def word_of(value: Any, type: Type) -> int:
    """The value's bits."""
    return int.from_bytes(np.array(value, dtype_of(type)).tobytes(), "little")


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _to_integer(value: Any) -> int:
    if not np.isfinite(value):
        raise NotJudged("scalar code converts a NaN or an infinity to an integer")
    return int(value)


def _same(value: Any) -> Any:
    return value


_SIGNED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("addi", "addf"), operator.add),
    **dict.fromkeys(("subi", "subf"), operator.sub),
    **dict.fromkeys(("muli", "mulf"), operator.mul),
    **dict.fromkeys(("index_cast", "extsi", "trunci", "extf", "truncf"), _same),
    **dict.fromkeys(("fptosi", "fptoui"), _to_integer),
    **dict.fromkeys(("absi", "absf"), abs),
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": lambda a, b: a << (b & 127),
    "shrsi": lambda a, b: a >> (b & 127),
    "divsi": _quotient,
    "remsi": lambda a, b: a - b * _quotient(a, b),
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "minsi": min,
    "maxsi": max,
    "sitofp": np.int64,
    "divf": operator.truediv,
    "remf": np.fmod,
    "negf": operator.neg,
    "minimumf": np.minimum,
    "maximumf": np.maximum,
    "minnumf": np.fmin,
    "maxnumf": np.fmax,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "roundeven": np.rint,
    "select": lambda condition, yes, no: yes if condition else no,
}
_UNSIGNED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("extui", "index_castui"), _same),
    "shrui": lambda a, b: a >> (b & 127),
    "divui": operator.floordiv,
    "remui": operator.mod,
    "ceildivui": lambda a, b: -(-a // b),
    "minui": min,
    "maxui": max,
    "uitofp": np.uint64,
}


def function_of(op: Op) -> Callable[..., Any] | None:
    """What an op of `arith`, `math` or `affine` computes from its operands."""
    name, result = op.name.partition(".")[2], op.result.type
    if name == "constant":
        constant = caster(result)(op.attrs["value"])
        return lambda: constant
    if op.name.startswith("affine."):
        return _affine(op)
    source = op.operands[-1].type
    if name == "select":
        return _SIGNED[name]
    if name == "bitcast":
        return lambda value: caster(result)(np.array(value, dtype_of(source)).view(dtype_of(result))[()])
    if name == "cmpf":
        return _float_comparison(CMPF_PREDICATES[op.attrs["predicate"]])
    function, is_unsigned = _SIGNED.get(name) or _UNSIGNED.get(name), name in _UNSIGNED
    if name == "cmpi":
        predicate = CMPI_PREDICATES[op.attrs["predicate"]]
        function, is_unsigned = getattr(operator, predicate[-2:]), predicate[0] == "u"
    if function is None or not isinstance(source, ScalarType):
        return None
    cast, mask = caster(result), (1 << source.bits) - 1
    if is_unsigned:
        return lambda *values: cast(function(*(value & mask for value in values)))
    if source.bits == 1:  # As a signed number, true is -1.
        return lambda *values: cast(function(*(-value for value in values)))
    return lambda *values: cast(function(*values))


def _affine(op: Op) -> Callable[..., int] | None:
    choose = {"affine.apply": min, "affine.min": min, "affine.max": max}.get(op.name)
    return choose and (lambda *values: choose(op.attrs["map"](*values)))


def _float_comparison(predicate: str) -> Callable[[Any, Any], int]:
    if predicate in ("true", "false", "ord", "uno"):
        ordered, unordered = predicate in ("true", "ord"), predicate in ("true", "uno")
        return lambda a, b: int(unordered if a != a or b != b else ordered)
    compare = getattr(operator, predicate[1:])
    return lambda a, b: int(predicate[0] == "u" if a != a or b != b else compare(a, b))
