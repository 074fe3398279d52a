"""The `hfusion` ops that are no loop nest, and `linalg.softmax`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array, as_unsigned
from ascend_sim.engine.memory import MemrefView, any_of
from ascend_sim.engine.tensor_form import partial
from ascend_sim.engine.translate import TRANSLATORS, Translator, translates
from ascend_sim.mlir import MemRefType, Op, Value
from ascend_sim.tensor.buffers import BufferOperand, access
from ascend_sim.tensor.dispatch import computes, moves, widened
from ascend_sim.tensor.loops import translate_nest
from ascend_sim.tensor.values import (
    checked_indices,
    element_type,
    index_grid,
    mismatch,
    require_same_shape,
    undefined_lanes,
)

_SCANS: dict[str, np.ufunc] = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummax": np.maximum,
    "cummin": np.minimum,
}
_ATOMICS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "umax": lambda old, new: np.maximum(as_unsigned(old), as_unsigned(new)),
    "umin": lambda old, new: np.minimum(as_unsigned(old), as_unsigned(new)),
    "xchg": lambda old, new: new,
    "none": lambda old, new: new,
}


@computes("hfusion.arange", into="init")
def _arange(op: Op, given: SimpleNamespace) -> Array:
    shape = given.init.shape
    steps = sum(stride * index_grid(shape, axis) for axis, stride in enumerate(given.strides))
    return np.broadcast_to(steps + (0 if given.offset is None else given.offset), shape)


def _scan(op: Op, function: np.ufunc, values: Array) -> Array:
    (axis,) = op.attrs["cum_dims"]
    if op.attrs.get("reverse"):
        return np.flip(function.accumulate(np.flip(values, axis), axis, values.dtype), axis)
    return function.accumulate(values, axis, values.dtype)


@computes(
    " ".join(f"hfusion.{name}" for name in _SCANS), spread=lambda op, mask: _scan(op, np.logical_or, mask)
)
def _cumulative(op: Op, given: SimpleNamespace) -> Array:
    return _scan(op, _SCANS[op.name.removeprefix("hfusion.")], widened(given.input, op.result))


@moves("hfusion.flip", "input")
def _flip(op: Op, given: SimpleNamespace) -> Array:
    return np.flip(given.input, op.attrs["flip_axis"])


@moves("hfusion.interleave", "input")
def _interleave(op: Op, given: SimpleNamespace) -> Array:
    require_same_shape(*given.input)
    *outer, last = given.input[0].shape
    return np.stack(given.input, axis=-1).reshape(*outer, 2 * last)


@moves("hfusion.deinterleave", "input")
def _deinterleave(op: Op, given: SimpleNamespace) -> list[Array]:
    if given.input.shape[-1] % 2:
        raise mismatch(f"the last size of {list(given.input.shape)} must be even")
    channel = op.attrs["channelIndex"]
    return [given.input[..., each::2] for each in ((0, 1) if channel < 0 else (channel,))]


@moves("hfusion.gather", "src init", into="init")
def _gather(op: Op, given: SimpleNamespace) -> Array:
    axis = op.attrs["axis"]
    if tuple(np.delete(given.src.shape, axis)) != tuple(np.delete(given.index.shape, axis)):
        raise mismatch(f"the sizes {list(given.src.shape)} and {list(given.index.shape)} differ off the axis")
    return np.take_along_axis(given.src, checked_indices(given.index, given.src.shape[axis]), axis)


@computes("hfusion.sort", spread=lambda op, mask: mask.any(op.attrs["sort_axis"], keepdims=True))
def _sort(op: Op, given: SimpleNamespace) -> list[Array]:
    """Equal values keep their order."""
    axis, keys = op.attrs["sort_axis"], widened(given.src, op.operands[0])
    if op.attrs.get("descending"):
        order = keys.shape[axis] - 1 - np.flip(np.argsort(np.flip(keys, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(keys, axis, kind="stable")
    return [np.take_along_axis(given.src, order, axis), order][: len(op.results)]


@computes("hfusion.reduce_with_index", into="inits", spread=lambda op, mask: mask.any(op.attrs["dimensions"]))
def _reduce_with_index(op: Op, given: SimpleNamespace) -> list[Array]:
    """As in the vendor's compiler, the destinations' old contents play no part, and a NaN wins."""
    (axis,), kind = op.attrs["dimensions"], op.attrs["reduce_kind"]
    source = given.inputs[0]
    require_same_shape(*given.inputs)
    if not source.shape[axis]:
        raise mismatch("there is no element to pick, since the reduced axis has size 0")
    keys = widened(source, op.operands[0])
    keys = as_unsigned(keys) if kind.endswith("ui") else keys
    best = (np.max if kind.startswith("max") else np.min)(keys, axis, keepdims=True)
    is_best = (keys == best) | (keys != keys)
    labels = np.broadcast_to(
        given.inputs[1] if len(given.inputs) > 1 else index_grid(keys.shape, axis), keys.shape
    )
    if op.attrs["tie_break_left"]:
        at = np.where(is_best, labels, np.iinfo(labels.dtype).max).min(axis)
    else:
        at = np.where(is_best, labels, np.iinfo(labels.dtype).min).max(axis)
    return [best.squeeze(axis), at]


@computes("hfusion.histogram")
def _histogram(op: Op, given: SimpleNamespace) -> Array:
    """Values are unsigned, and those past the last bin are not counted."""
    values, bins = as_unsigned(given.input), op.attrs["num_bins"]
    counted = values < bins
    if given.mask is not None:
        require_same_shape(values, given.mask)
        counted &= given.mask
    return np.bincount(values[counted].astype(np.int64), minlength=bins)


@computes("hfusion.group_matmul", into="outputs")
def _group_matmul(op: Op, given: SimpleNamespace) -> Array:
    """Each expert's run of tokens [count, K] times its weights [K, N]."""
    weights, tokens, counts = given.inputs
    compute = element_type(op.operands[3].type).compute
    if len(counts) != len(weights) or tokens.shape[1] != weights.shape[1]:
        raise mismatch(
            f"{list(tokens.shape)} tokens and {len(counts)} counts do not suit {list(weights.shape)} weights"
        )
    if counts.min(initial=0) < 0 or counts.sum() != len(tokens):
        raise mismatch(f"the counts {counts.tolist()[:16]} do not divide up {len(tokens)} tokens")
    result = np.zeros((len(tokens), weights.shape[2]), compute)
    for expert, end, count in zip(weights, np.cumsum(counts), counts, strict=True):
        result[end - count : end] = tokens[end - count : end].astype(compute) @ expert.astype(compute)
    return result


@computes(
    "linalg.softmax", into="output", spread=lambda op, mask: mask.any(op.attrs["dimension"], keepdims=True)
)
def _softmax(op: Op, given: SimpleNamespace) -> Array:
    values = widened(given.input, op.operands[0])
    axis = checked_indices(op.attrs["dimension"], values.ndim)
    powers = np.exp(values - values.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


# Atomics


def _updated(op: Op, kind: str, old: Array, operands: Sequence[Array]) -> Array:
    require_same_shape(old, *operands)
    plain = [np.asarray(array) for array in (old, *operands)]
    if kind == "cas":
        raw = element_type(op.operands[0].type).raw
        new = np.where(plain[0].view(raw) == plain[1].view(raw), plain[2], plain[0])
    elif op.operand("mask") is not None:
        new = np.where(plain[2], plain[1], plain[0])
    else:
        with np.errstate(all="ignore"):
            new = _ATOMICS[kind](*(widened(array, op.operands[0]) for array in plain))
    replaces = kind in ("xchg", "none") and len(operands) == 1
    mask = any_of(*map(undefined_lanes, operands if replaces else (old, *operands)))
    return partial(np.asarray(new).astype(old.dtype), mask)


def _read(t: Translator, op: Op, value: Value) -> str:
    return f"{access(t, op, value)}.read({t[value]})" if isinstance(value.type, MemRefType) else t[value]


@translates("hfusion.atomic_cas", "hfusion.atomic_xchg", "hfusion.atomic_rmw", "hfusion.store", arrays=True)
def _atomic(t: Translator, op: Op) -> None:
    """A memref is updated, and the old values are returned. A tensor cannot change, so its new value is."""
    kind = str(op.attrs.get("atomic_kind", op.name.rpartition("_")[2] if "_" in op.name else "none"))
    if op.name == "hfusion.store" and kind == "none":
        translate_nest(t, op)
        return
    (target,) = op.group("dst") or op.group("outputs")
    sources = op.group("input") + op.group("inputs") + op.group("mask")
    if (kind == "cas") != (op.name == "hfusion.atomic_cas") or kind not in (*_ATOMICS, "cas"):
        raise op.unsupported(
            f"this op has no atomic kind '{kind}'; a compare-and-swap needs hfusion.atomic_cas"
        )
    if kind in ("and", "or", "xor", "umax", "umin") and t.dtype(target).is_float:
        raise op.invalid(f"'{kind}' is not defined on {target.type}")

    def on_memref(memory: BufferOperand, tile: MemrefView, *operands: Array) -> Array:
        old = memory.read(tile)
        memory.write(tile, _updated(op, kind, old, operands))
        return old

    def on_tensor(old: Array, *operands: Any) -> Array:
        return _updated(op, kind, old, operands)

    operands = ", ".join([t[target], *(_read(t, op, value) for value in sources)])
    if isinstance(target.type, MemRefType):
        call = f"{t.constant(on_memref)}({access(t, op, target, atomic=True)}, {operands})"
    else:
        call = f"{t.constant(on_tensor)}({operands})"
    if any(isinstance(result.type, MemRefType) for result in op.results):
        raise op.unsupported("the result must be a tensor")
    t.line(f"{t[op.result]} = {call}" if op.results else call)


# The rest mean what an HIVM op means.


@translates("hfusion.print", "hfusion.assert", arrays=True)
def _debug(t: Translator, op: Op) -> None:
    attrs = {
        "debugtype": op.name.removeprefix("hfusion."),
        "prefix": op.attrs.get("prefix", op.attrs.get("msg")),
        "hex": op.attrs.get("hex", False),
    }
    TRANSLATORS["hivm.hir.debug"](t, Op("hivm.hir.debug", op.source, op.offset, op.operands, attrs=attrs))


@translates("hfusion.barrier", "gpu.barrier", arrays=True)
def _barrier(t: Translator, op: Op) -> None:
    name = "hivm.hir.pipe_barrier"
    TRANSLATORS[name](t, Op(name, op.source, op.offset, attrs={"pipe": "PIPE_ALL"}))
