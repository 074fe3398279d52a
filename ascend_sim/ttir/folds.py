"""The ops of TTIR that combine the lanes of an axis: products, reductions and scans."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial as bind
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.memory import any_of
from ascend_sim.engine.translate import Translator
from ascend_sim.mlir import Op, Value, loop_nest
from ascend_sim.numerics import native
from ascend_sim.tensor import scalars
from ascend_sim.tensor.loops import Lanes, captured, run_body
from ascend_sim.tensor.values import element_type
from ascend_sim.ttir.meanings import MEANINGS, emit, means
from ascend_sim.ttir.noise import ROUNDED, blurred
from ascend_sim.ttir.state import SourceRun


def _as_f32(x: Array) -> Array:
    """NumPy takes longer to widen f16 than to multiply it."""
    if x.dtype != np.float16 or not native.HAS_F16:
        return x.astype(np.float32, copy=False)
    if not x.flags.c_contiguous and x.T.flags.c_contiguous:
        return _as_f32(x.T).T
    x, wide = np.ascontiguousarray(x), np.empty(x.shape, np.float32)
    native.widen_f16(x.ctypes.data, np.zeros(1, np.int64), x.size, wide.reshape(-1))
    return wide


def _product(run: SourceRun, op: Op, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    is_float = element_type(op.result.type).is_float
    # BLAS has no integers.
    left, right = (_as_f32(x) if is_float else x.astype(np.float64) for x, _ in (a, b))
    total = left @ right + c[0] if is_float else (left @ right).astype(np.int64) + c[0]
    if run.noise is not None:
        coarse = 1024 if op.attrs.get("inputPrecision") not in (None, 2) else 1  # 2 is "ieee".
        total = blurred(run, op, total, coarse * (np.abs(left) @ np.abs(right)) + np.abs(c[0]))
    rows = None if a[1] is None else a[1].any(-1, keepdims=True)
    columns = None if b[1] is None else b[1].any(-2, keepdims=True)
    return total, any_of(rows, columns, c[1])


means("tt.dot")(_product)


@means("tt.dot_scaled")
def _scaled_product(run: SourceRun, op: Op, a: Lanes, b: Lanes, c: Lanes, *scales: Lanes) -> Lanes:
    """Triton-Ascend's scales are signed exponents, each for a run of elements along K."""

    def scaled(x: Lanes, scale: Lanes) -> Lanes:
        repeats = x[0].shape[-1] // scale[0].shape[-1]
        factors = np.exp2(scale[0].astype(np.float32)).repeat(repeats, -1).astype(x[0].dtype)
        return x[0] * factors, any_of(x[1], None if scale[1] is None else scale[1].repeat(repeats, -1))

    def turned(x: Lanes) -> Lanes:
        return x[0].swapaxes(-1, -2), None if x[1] is None else x[1].swapaxes(-1, -2)

    return _product(
        run, op, scaled(a, scales[0]), turned(scaled(turned(b), scales[1])) if scales[1:] else b, c
    )


def _translate_fold(t: Translator, op: Op) -> None:
    *steps, last = op.body.ops
    is_single = len(steps) == 1 and last.operands == steps[0].results
    if is_single and steps[0].name in loop_nest.COMBINERS and set(steps[0].operands) == set(op.body.args):
        emit(t, op, bind(_fold_at_once, steps[0]))
        return
    outside = captured(op)
    emit(t, op, bind(_fold_in_pairs, outside), op.operands + outside)


MEANINGS["tt.reduce"] = MEANINGS["tt.scan"] = _translate_fold


def _fold_at_once(combiner: Op, run: SourceRun, op: Op, x: Lanes) -> Lanes:
    axis = op.attrs["axis"]

    def fold(function: Any, values: Array, dtype: Any = None) -> Array:
        if op.name == "tt.reduce":
            return np.asarray(function.reduce(values, axis, dtype))
        if op.attrs["reverse"]:
            return np.flip(function.accumulate(np.flip(values, axis), axis, dtype), axis)
        return function.accumulate(values, axis, dtype)

    terms = scalars.for_arithmetic(combiner, 0, x[0])
    total = fold(
        scalars.FUNCTIONS[combiner.name], terms, np.float64 if combiner.name == "arith.addf" else terms.dtype
    )
    if run.noise is not None and combiner.name in ROUNDED:
        scale = (
            fold(np.add, np.abs(terms))
            if combiner.name == "arith.addf"
            else np.abs(total) * terms.shape[axis] ** 0.5
        )
        total = blurred(run, op, total, scale)
    return scalars.stored(combiner, 0, total), None if x[1] is None else fold(np.logical_or, x[1])


def _fold_in_pairs(outside: Sequence[Value], run: SourceRun, op: Op, *operands: Lanes) -> Any:
    """Any associative function, on all lanes at once. The axis is moved to the front meanwhile."""
    axis, count = op.attrs["axis"], len(op.operands)
    known = dict(zip(outside, operands[count:], strict=True))
    # A reduction may take its terms in any order, which decides ties.
    backwards = op.attrs["reverse"] if op.name == "tt.scan" else run.noise_sign < 0
    order = slice(None, None, -1 if backwards else 1)
    parts = [
        np.moveaxis(each, axis, 0)[order]
        for values, mask in operands[:count]
        for each in (values, np.zeros(values.shape, bool) if mask is None else mask)
    ]

    def combined(first: slice, second: slice) -> list[Array]:
        arguments = [
            (parts[i][at], parts[i + 1][at]) for at in (first, second) for i in range(0, 2 * count, 2)
        ]
        known.update(zip(op.body.args, arguments, strict=True))
        run_body(op.body, known, ())
        results = (each for value in op.body.ops[-1].operands for each in known[value])
        return [np.broadcast_to(False if each is None else each, arguments[0][0].shape) for each in results]

    if op.name == "tt.scan":
        for step in (1 << power for power in range((len(parts[0]) - 1).bit_length())):
            later = combined(slice(None, -step), slice(step, None))
            parts = [np.concatenate([old[:step], new]) for old, new in zip(parts, later, strict=True)]
        parts = [np.moveaxis(part[order], 0, axis) for part in parts]
    else:
        while (even := len(parts[0]) // 2 * 2) > 0:
            halves = combined(slice(0, even, 2), slice(1, even, 2))
            parts = [np.concatenate([new, old[even:]]) for old, new in zip(parts, halves, strict=True)]
        parts = [part[0] for part in parts]
    results = list(zip(parts[::2], parts[1::2], strict=True))
    return results if count > 1 else results[0]
