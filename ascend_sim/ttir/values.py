"""The ops of TTIR that compute lane by lane, and those that move lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array, as_unsigned
from ascend_sim.engine.memory import any_of
from ascend_sim.engine.translate import ARRAY_TRANSLATORS, TRANSLATORS, Translator
from ascend_sim.mlir import Op, ShapedType
from ascend_sim.numerics.casts import cast
from ascend_sim.tensor import scalars
from ascend_sim.tensor.loops import Lanes
from ascend_sim.tensor.values import Mask, checked_indices, element_type, shape_of
from ascend_sim.ttir import ramps
from ascend_sim.ttir.meanings import MEANINGS, defined_numbers, emit, means
from ascend_sim.ttir.noise import noisy
from ascend_sim.ttir.shortcuts import element_at, slicer
from ascend_sim.ttir.sites import python_site
from ascend_sim.ttir.state import ZERO_DIVISOR, SourceRun

_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")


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
    return values if run.noise is None else noisy(run, op, arrays, values), mask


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
    factors = (each if op.attrs.get("is_signed") else as_unsigned(each) for each, _ in (a, b))
    return scalars.FUNCTIONS["arith.mului_extended"](*factors)[1], any_of(a[1], b[1])


@means("tt.saturate")
def _saturate(run: SourceRun, op: Op, x: Lanes) -> Lanes:
    source, target = element_type(op.operands[0].type), element_type(op.result.type)
    return cast(x[0], source, target, "trunc", op.attrs["unsigned"]), x[1]


MEANINGS["tt.get_program_id"] = lambda t, op: t.compute(op, f"context.shared.program[{op.attrs['axis']:d}]")
MEANINGS["tt.get_num_programs"] = lambda t, op: t.compute(op, f"context.shared.grid[{op.attrs['axis']:d}]")
MEANINGS["tt.make_range"] = lambda t, op: t.alias(op.result, t.constant(ramps.of_range(op)))
# Programs run in order and one op after another, and the lowered kernel does the printing.
MEANINGS.update(
    dict.fromkeys(("tt.annotation", "tt.print", "gpu.barrier", "llvm.intr.assume"), lambda t, op: None)
)
MEANINGS["ub.poison"] = lambda t, op: emit(
    t, op, lambda run, op: (np.zeros(getattr(op.result.type, "shape", ())), np.ones((), bool))
)


def _translate_constant(t: Translator, op: Op) -> None:
    if not isinstance(op.result.type, ShapedType):
        TRANSLATORS[op.name](t, op)
    elif compact := ramps.of_constant(op):
        t.alias(op.result, t.constant(compact))
    else:
        ARRAY_TRANSLATORS[op.name](t, op)


MEANINGS["arith.constant"] = _translate_constant


def _translate_signal(t: Translator, op: Op) -> None:
    """A flag between the cube and the vector cores only keeps the order that a program is written in."""
    if op.attrs["op_name"] not in ("sync_block_set", "sync_block_wait"):
        raise op.unsupported(f"tl.{op.attrs['op_name']} makes programs wait for each other")


MEANINGS["tt.custom"] = _translate_signal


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
    at = indices[0] if indices[1] is None else np.where(indices[1], 0, indices[0])
    checked_indices(at, source[0].shape[axis])
    mask = None if source[1] is None else np.take_along_axis(source[1], at, axis)
    return np.take_along_axis(source[0], at, axis), any_of(mask, indices[1])


@means("tt.sort")
def _sort(run: SourceRun, op: Op, x: Lanes) -> Lanes:
    axis = op.attrs["dim"]
    ordered = np.sort(x[0].astype(element_type(op.result.type).compute), axis)
    mask = None if x[1] is None else np.asarray(x[1].any(axis, keepdims=True))
    return np.flip(ordered, axis) if op.attrs["descending"] else ordered, mask


@means("tt.histogram")
def _histogram(run: SourceRun, op: Op, x: Lanes) -> Lanes:
    (bins,), values = shape_of(op.result.type), as_unsigned(x[0])
    counts = np.bincount(values[values < bins].astype(np.int64), minlength=bins)
    return counts, None if x[1] is None else np.asarray(x[1].any())


@means("tensor.extract")
def _extract(run: SourceRun, op: Op, source: Lanes, *indices: Lanes) -> Lanes:
    at = element_at(source[0].shape, defined_numbers(run, op, indices))
    return source[0][at], None if source[1] is None else source[1][at]


@means("tensor.extract_slice")
def _extract_slice(run: SourceRun, op: Op, source: Lanes, *offsets: Lanes) -> Lanes:
    at = slicer(op, op.operands[0])(defined_numbers(run, op, offsets))
    return source[0][at], None if source[1] is None else source[1][at]


@means("tensor.insert_slice")
def _insert_slice(run: SourceRun, op: Op, part: Lanes, whole: Lanes, *offsets: Lanes) -> Lanes:
    at = slicer(op, op.operands[1])(defined_numbers(run, op, offsets))
    values, mask = whole[0].copy(), np.full(whole[0].shape, False if whole[1] is None else whole[1])
    values[at], mask[at] = part[0], False if part[1] is None else part[1]
    return values, mask
