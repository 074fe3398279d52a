"""A run with noise rounds each inexact result a little differently. `mismatch` says why.

It also makes other choices where Triton leaves a result open.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array, as_unsigned
from ascend_sim.mlir import Op
from ascend_sim.tensor.values import element_type
from ascend_sim.ttir.state import SourceRun

_EPSILON = {"f64": 2.0**-50, "f32": 2.0**-21, "f16": 2.0**-10, "bf16": 2.0**-7}
ROUNDED = {f"arith.{name}" for name in ("addf", "subf", "mulf", "divf", "truncf", "remf")} | {"math.fma"}
_EXACT = {f"math.{name}" for name in ("absf", "floor", "ceil", "round", "roundeven", "trunc", "copysign")}
# Huawei's compiler expands these into formulas whose error does not shrink with the result.
_APPROXIMATED = {
    f"math.{name}" for name in ("sin", "cos", "tan", "tanh", "atan", "erf", "log1p", "log", "log2")
}
_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui")


def blurred(run: SourceRun, op: Op, values: Array, scale: Any = None) -> Array:
    """`values`, each off by about one rounding of `scale`, which is the value itself by default."""
    dtype = element_type(op.result.type)
    if run.noise is None or dtype.name not in _EPSILON:
        return values
    wide = values.astype(np.float64)
    signs = run.noise.choice([-run.noise_sign, run.noise_sign], np.shape(wide))
    error = signs * _EPSILON[dtype.name] * (np.abs(wide) if scale is None else scale)
    return np.where(np.isfinite(error), wide + error, wide)


def _either_way(run: SourceRun, values: Array, unspecified: Array) -> Array:
    """Integers that may come out as anything where they are `unspecified`."""
    if values.dtype == bool:
        return values
    limits = np.iinfo(values.dtype)
    return np.where(unspecified, values.dtype.type(limits.max if run.noise_sign > 0 else limits.min), values)


def noisy(run: SourceRun, op: Op, arrays: Sequence[Array], values: Array) -> Array:
    if op.name in _APPROXIMATED:
        result, argument = (np.abs(each.astype(np.float64)) for each in (values, arrays[0]))
        slope = argument * (1 + result**2) if op.name in ("math.sin", "math.cos", "math.tan") else 0
        return blurred(run, op, values, 16 * (1 + result) + slope)
    if op.name in ROUNDED or op.name == "scalar.reciprocal":
        return blurred(run, op, values)
    if op.name.startswith("math") and op.name not in _EXACT:
        return blurred(
            run, op, values, (32 if values.itemsize > 2 else 1) * np.abs(values.astype(np.float64))
        )
    if op.name in ("arith.fptosi", "arith.fptoui"):
        whole = as_unsigned(values) if op.name == "arith.fptoui" else values
        return _either_way(run, values, ~(np.abs(arrays[0].astype(np.float64) - whole) < 1))
    if op.name in _SHIFTS:
        return _either_way(run, values, as_unsigned(arrays[1]) >= 8 * values.itemsize)
    return values
