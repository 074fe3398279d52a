"""The ops of TTIR that compute. A block is a NumPy array, and a scalar a Python number, as elsewhere.

A run with noise rounds each inexact result a little differently, and makes other choices where Triton leaves
them open. See `mismatch`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial as bind
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array, DType, as_unsigned
from ascend_sim.engine.faults import Undefined
from ascend_sim.engine.memory import any_of
from ascend_sim.engine.tensor_form import partial
from ascend_sim.engine.translate import Translate, Translator
from ascend_sim.mlir import Op, ShapedType, Value, loop_nest
from ascend_sim.numerics.casts import cast
from ascend_sim.tensor import scalars
from ascend_sim.tensor.loops import Lanes, captured, run_body
from ascend_sim.tensor.values import Mask, checked_indices, element_type, shape_of
from ascend_sim.ttir.state import ZERO_DIVISOR, SourceRun, python_site

#: From the run, the op and its operands' lanes to the lanes of its results.
Meaning = Callable[..., Lanes | Sequence[Lanes] | None]

#: Op name -> its translator.
MEANINGS: dict[str, Translate] = {}

_EPSILON = {"f64": 2.0**-50, "f32": 2.0**-21, "f16": 2.0**-10, "bf16": 2.0**-7}
_ROUNDED = {f"arith.{name}" for name in ("addf", "subf", "mulf", "divf", "truncf", "remf")} | {"math.fma"}
_EXACT = {f"math.{name}" for name in ("absf", "floor", "ceil", "round", "roundeven", "trunc", "copysign")}
# Huawei's compiler expands these into formulas whose error does not shrink with the result.
_APPROXIMATED = {
    f"math.{name}" for name in ("sin", "cos", "tan", "tanh", "atan", "erf", "log1p", "log", "log2")
}
_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui")


def lanes(value: Any, dtype: DType) -> Lanes:
    if isinstance(value, np.ndarray):
        return np.asarray(value), getattr(value, "undefined", None)
    if type(value) is Undefined:
        return np.zeros((), dtype.storage), np.ones((), bool)
    return np.asarray(value, dtype.storage), None


def _held(result: Lanes, dtype: DType, is_block: bool) -> Any:
    array, mask = np.asarray(result[0]).astype(dtype.storage, copy=False), result[1]
    if is_block:
        return array if mask is None else partial(array, np.asarray(mask))
    if mask is not None and mask.any():
        return Undefined("an undefined lane")
    return float(array.reshape(())) if dtype.is_float else int(array.reshape(()))


def emit(t: Translator, op: Op, meaning: Meaning, operands: Sequence[Value] | None = None) -> None:
    """Operands that are no numbers, such as block pointers, are passed as they are."""
    operands = op.operands if operands is None else operands
    inputs = [None if str(value.type).startswith("!") else t.dtype(value) for value in operands]
    outputs = [(t.dtype(value), isinstance(value.type, ShapedType)) for value in op.results]

    def run(state: SourceRun, *given: Any) -> Any:
        pairs = zip(given, inputs, strict=True)
        found: Any = meaning(
            state, op, *(value if dtype is None else lanes(value, dtype) for value, dtype in pairs)
        )
        if len(outputs) == 1:
            return _held(found, *outputs[0])
        return [_held(each, *output) for each, output in zip(found or (), outputs, strict=True)]

    results = ", ".join(t[result] for result in op.results)
    t.line(f"{results}{' = ' * bool(results)}{t.constant(run)}(context.shared, {t.join(operands)})")
    t.doubt(*op.results)


def means(*names: str) -> Callable[[Meaning], Meaning]:
    def register(meaning: Meaning) -> Meaning:
        MEANINGS.update(dict.fromkeys(names, lambda t, op: emit(t, op, meaning)))
        return meaning

    return register


def _blurred(run: SourceRun, op: Op, values: Array, scale: Any = None) -> Array:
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


def _noisy(run: SourceRun, op: Op, arrays: Sequence[Array], values: Array) -> Array:
    if op.name in _APPROXIMATED:
        result, argument = (np.abs(each.astype(np.float64)) for each in (values, arrays[0]))
        slope = argument * (1 + result**2) if op.name in ("math.sin", "math.cos", "math.tan") else 0
        return _blurred(run, op, values, 16 * (1 + result) + slope)
    if op.name in _ROUNDED or op.name == "scalar.reciprocal":
        return _blurred(run, op, values)
    if op.name.startswith("math") and op.name not in _EXACT:
        return _blurred(
            run, op, values, (32 if values.itemsize > 2 else 1) * np.abs(values.astype(np.float64))
        )
    if op.name in ("arith.fptosi", "arith.fptoui"):
        whole = as_unsigned(values) if op.name == "arith.fptoui" else values
        return _either_way(run, values, ~(np.abs(arrays[0].astype(np.float64) - whole) < 1))
    if op.name in _SHIFTS:
        return _either_way(run, values, as_unsigned(arrays[1]) >= 8 * values.itemsize)
    return values


@means(*(scalars.NAMES - {"arith.constant"}))
def _elementwise(run: SourceRun, op: Op, *operands: Lanes) -> Lanes:
    arrays, masks = zip(*operands, strict=True)
    values, mask = scalars.evaluate(op, arrays)[0], any_of(*masks)
    if mask is not None:
        mask = _narrowed(op, operands, mask)
    if op.name in _DIVISIONS and not arrays[1].all():
        is_zero = arrays[1] == 0 if masks[1] is None else (arrays[1] == 0) & ~masks[1]
        if is_zero.any():
            run.causes[op], mask = ZERO_DIVISOR, any_of(mask, is_zero)
    return values if run.noise is None else _noisy(run, op, arrays, values), mask


def _narrowed(op: Op, operands: Sequence[Lanes], mask: Array) -> Mask:
    """`mask`, less the lanes at which an operand that is defined decides the result."""
    if op.name == "arith.select":
        chosen = (False if each is None else each for _, each in operands[1:])
        return any_of(operands[0][1], np.where(operands[0][0], *chosen))
    if op.name in ("arith.andi", "arith.muli", "arith.ori"):
        for values, undefined in operands:
            decides = (~values if op.name == "arith.ori" else values) == 0
            mask = mask & ~(decides if undefined is None else decides & ~undefined)
    return mask


@means("tt.clampf")
def _clamp(run: SourceRun, op: Op, x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    above, below = (np.maximum, np.minimum) if op.attrs["propagateNan"] else (np.fmax, np.fmin)
    return below(above(x[0], low[0]), high[0]), any_of(x[1], low[1], high[1])


@means("tt.mulhiui")
def _multiply_high(run: SourceRun, op: Op, a: Lanes, b: Lanes) -> Lanes:
    high = scalars.FUNCTIONS["arith.mului_extended"](as_unsigned(a[0]), as_unsigned(b[0]))[1]
    return high, any_of(a[1], b[1])


@means("tt.saturate")
def _saturate(run: SourceRun, op: Op, x: Lanes) -> Lanes:
    source, target = element_type(op.operands[0].type), element_type(op.result.type)
    return cast(x[0], source, target, "trunc", op.attrs["unsigned"]), x[1]


@means("tt.get_program_id", "tt.get_num_programs")
def _grid(run: SourceRun, op: Op) -> Lanes:
    return np.asarray((run.program if op.name == "tt.get_program_id" else run.grid)[op.attrs["axis"]]), None


MEANINGS["tt.make_range"] = lambda t, op: t.alias(
    op.result, t.constant(np.arange(op.attrs["start"], op.attrs["end"], dtype=np.int32))
)
# Programs run in order and one op after another, and the lowered kernel does the printing.
MEANINGS.update(
    dict.fromkeys(("tt.annotation", "tt.print", "gpu.barrier", "llvm.intr.assume"), lambda t, op: None)
)
MEANINGS["ub.poison"] = lambda t, op: emit(
    t, op, lambda run, op: (np.zeros(getattr(op.result.type, "shape", ())), np.ones((), bool))
)


@means("tt.assert")
def _assert(run: SourceRun, op: Op, condition: Lanes) -> None:
    failed = ~condition[0] if condition[1] is None else ~condition[0] & ~condition[1]
    if failed.any():
        where = f" at lane {np.argwhere(failed)[0].tolist()}" if failed.ndim else ""
        raise run.fault(
            "assertion", f"device assertion failed{where}: {op.attrs['message']}", [python_site(op)]
        )


# Ops that only move lanes, and so move their undefinedness in the same way.

_MOVES: dict[str, Callable[..., Any]] = {
    "tt.splat": lambda op, x: np.full(op.result.type.shape, x),
    "tt.broadcast": lambda op, x: np.broadcast_to(x, op.result.type.shape),
    "tt.expand_dims": lambda op, x: x.reshape(op.result.type.shape),
    "tt.reshape": lambda op, x: x.reshape(op.result.type.shape),
    "tt.trans": lambda op, x: x.transpose(op.attrs["order"]),
    "tt.flip": lambda op, x: np.flip(x, op.attrs["dim"]),
    "tt.cat": lambda op, a, b: np.concatenate([a, b]),
    "tt.join": lambda op, a, b: np.stack([a, b], axis=-1),
    "tt.split": lambda op, x: np.moveaxis(x, -1, 0),
}


@means(*_MOVES)
def _move(run: SourceRun, op: Op, *operands: Lanes) -> Any:
    move = _MOVES[op.name]
    values, mask = move(op, *(array for array, _ in operands)), None
    if any(each is not None for _, each in operands):
        mask = move(op, *(np.zeros(array.shape, bool) if each is None else each for array, each in operands))
    if len(op.results) == 1:
        return values, mask
    return [(part, None if mask is None else mask[index]) for index, part in enumerate(values)]


@means("tt.gather")
def _gather(run: SourceRun, op: Op, source: Lanes, indices: Lanes) -> Lanes:
    axis = op.attrs["axis"]
    at = checked_indices(np.where(indices[1], 0, indices[0]), source[0].shape[axis])
    mask = None if source[1] is None else np.take_along_axis(source[1], at, axis)
    return np.take_along_axis(source[0], at, axis), any_of(mask, indices[1])


@means("tt.sort")
def _sort(run: SourceRun, op: Op, x: Lanes) -> Lanes:
    axis = op.attrs["dim"]
    ordered = np.sort(x[0].astype(element_type(op.result.type).compute), axis)
    mask = None if x[1] is None else x[1].any(axis, keepdims=True)
    return np.flip(ordered, axis) if op.attrs["descending"] else ordered, mask


@means("tt.histogram")
def _histogram(run: SourceRun, op: Op, x: Lanes) -> Lanes:
    (bins,), values = shape_of(op.result.type), as_unsigned(x[0])
    return np.bincount(values[values < bins].astype(np.int64), minlength=bins), None if x[1] is None else x[
        1
    ].any()


# Products, reductions and scans


def _product(run: SourceRun, op: Op, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    is_float = element_type(op.result.type).is_float
    left, right = (each[0].astype(np.float32 if is_float else np.float64, copy=False) for each in (a, b))
    total = left @ right + c[0] if is_float else (left @ right).astype(np.int64) + c[0]
    if run.noise is not None:
        coarse = 1024 if op.attrs.get("inputPrecision") not in (None, 2) else 1  # 2 is "ieee".
        total = _blurred(run, op, total, coarse * (np.abs(left) @ np.abs(right)) + np.abs(c[0]))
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
    if run.noise is not None and combiner.name in _ROUNDED:
        scale = (
            fold(np.add, np.abs(terms))
            if combiner.name == "arith.addf"
            else np.abs(total) * terms.shape[axis] ** 0.5
        )
        total = _blurred(run, op, total, scale)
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
