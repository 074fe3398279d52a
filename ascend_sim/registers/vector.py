"""`vector`, `arith` and `math` inside a vector function, as the vendor lowers them to the 950."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import Fault
from ascend_sim.engine.memory import MemrefView
from ascend_sim.mlir import Op, VectorType
from ascend_sim.mlir.affine import Dim
from ascend_sim.numerics import casts, native_vector
from ascend_sim.registers.trace import CONSTANT, Register, Trace
from ascend_sim.registers.tracer import handles, register_of, shape_of
from ascend_sim.tensor import scalars

_NATIVE = {
    "arith.addf": native_vector.ADD,
    "arith.subf": native_vector.SUBTRACT,
    "arith.mulf": native_vector.MULTIPLY,
    "arith.divf": native_vector.DIVIDE,
    "arith.extf": native_vector.COPY,
    "arith.truncf": native_vector.COPY,
    "math.exp": native_vector.EXP,
    # The hardware has one maximum and one minimum.
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf"), native_vector.MAXIMUM),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf"), native_vector.MINIMUM),
}
_SLOW = ("arith.divf", "math.exp", "math.log", "math.sqrt", "math.rsqrt")
REDUCERS: dict[str, np.ufunc] = {
    **{"add": np.add, "mul": np.multiply, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **dict.fromkeys(("maximumf", "maxnumf", "maxsi", "maxui"), np.maximum),
    **dict.fromkeys(("minimumf", "minnumf", "minsi", "minui"), np.minimum),
}


def _named(op: Op, operands: Sequence[Any]) -> dict[str, Any]:
    """The operands by group: a list for `indices`, else one value or None."""
    rest = iter(operands)
    groups = {name: list(itertools.islice(rest, len(values))) for name, values in op.groups().items()}
    return {name: each if name == "indices" else each[0] if each else None for name, each in groups.items()}


def offset_of(tile: MemrefView, indices: Sequence[int]) -> int:
    return sum(index * stride for index, stride in zip(indices, tile.layout.strides, strict=True))


def _offsets(op: Op, tile: MemrefView, indices: Sequence[int], vector: Any) -> int | Array:
    """Where the lanes of a transfer lie."""
    start, stride = offset_of(tile, indices), tile.layout.strides[-1] if indices else 0
    if "permutation_map" in op.attrs and vector.shape:
        along = op.attrs["permutation_map"].results[int(np.argmax(vector.shape))]
        stride = tile.layout.strides[along.position] if isinstance(along, Dim) else 0
    return start if stride == 1 else start + np.arange(max(vector.shape, default=1)) * stride


def _within(trace: Trace, op: Op, tile: MemrefView, indices: Sequence[int], lanes: int, mask: Any) -> Any:
    """A transfer that is not `in_bounds` stops at the end of its axis."""
    if not op.name.startswith("vector.transfer") or all(op.attrs.get("in_bounds") or [False]) or not indices:
        return mask
    along = (
        op.attrs["permutation_map"].results[-1] if "permutation_map" in op.attrs else Dim(len(indices) - 1)
    )
    if not isinstance(along, Dim):
        return mask
    inside = trace.first_lanes(tile.layout.shape[along.position] - indices[along.position], lanes)
    return inside if mask is None else trace.select(inside, mask, trace.first_lanes(0, lanes))


@handles("vector.transfer_read", "vector.load", "vector.maskedload")
def _read(trace: Trace, op: Op, *operands: Any, mask: Register | None = None) -> Register:
    named = _named(op, operands)
    tile, indices, (dtype, lanes) = operands[0], named["indices"], shape_of(op, op.result)
    offsets = _offsets(op, tile, indices, op.result.type)
    trace.counts["vf_loads"] += 1
    if isinstance(offsets, int) or offsets.min() != offsets.max():
        value = trace.load(tile, offsets, lanes)
    else:
        value = trace.filled(trace.load(tile, int(offsets[0]), 1), dtype, lanes)
    mask = _within(trace, op, tile, indices, lanes, mask or named.get("mask"))
    # The vendor drops the padding value: the other lanes hold whatever follows in UB.
    return value if mask is None else trace.select(mask, value, trace.undefined(dtype, lanes))


@handles("vector.transfer_write", "vector.store", "vector.maskedstore")
def _write(trace: Trace, op: Op, *operands: Any, mask: Register | None = None) -> None:
    named = _named(op, operands)
    tile, value = named.get("source") or named["base"], named.get("vector") or named["valueToStore"]
    vector = (op.group("vector") or op.group("valueToStore"))[0].type
    mask = _within(trace, op, tile, named["indices"], value.lanes, mask or named.get("mask"))
    trace.counts["vf_stores"] += 1
    trace.store(tile, _offsets(op, tile, named["indices"], vector), value, mask)


@handles("memref.load")
def _load(trace: Trace, op: Op, tile: MemrefView, *indices: int) -> Register:
    trace.counts["vf_loads"] += 1
    return trace.load(tile, offset_of(tile, indices), 1)


@handles("memref.store")
def _store(trace: Trace, op: Op, value: Any, tile: MemrefView, *indices: int) -> None:
    trace.counts["vf_stores"] += 1
    trace.store(tile, offset_of(tile, indices), register_of(trace, op, 0, value), None)


def gather(trace: Trace, op: Op, tile: MemrefView, start: int, offsets: Register, mask: Register) -> Register:
    """Lanes outside `mask` are not defined."""
    trace.counts["vf_loads"] += 1
    trace.counts["vf_slow_ops"] += 1
    mask = trace.resized(mask, offsets.lanes)
    if offsets.values is not None and mask.values is not None:
        return trace.load(
            tile, start + np.where(mask.values, offsets.values.astype(np.int64), 0), offsets.lanes
        )
    # The indices are data, so the whole rest of the memref is read.
    count = tile.layout.high * 8 // tile.layout.bits - start
    name = tile.layout.name

    def take(table: Array, at: Array, allowed: Array) -> Array:
        return np.take_along_axis(table, np.where(allowed, at, 0).clip(0, count - 1).astype(np.int64), 1)

    def spread(values: Sequence[Array], masks: Sequence[Array]) -> Array:
        return masks[1] | masks[2] | take(masks[0], *values[1:])

    def checked(table: Array, at: Array, allowed: Array) -> Array:
        if (wrong := at[allowed & ((at < 0) | (at >= count))]).size:
            message = f"the index {wrong[0]} is outside {name}, which has {count} elements"
            if wrong[0] in (-(2**31), 2**31 - 1):
                message += ". It may stand for an index that does not fit 32 bits"
            raise Fault("out-of-bounds", message)
        return take(table, at, allowed)

    function = trace.function((op, count), checked, spread=spread, by_lane=False)
    table = trace.load(tile, start, max(count, 1))
    return trace.apply(
        function,
        (table, offsets, mask),
        tile.layout.dtype,
        offsets.lanes,
        (table.lanes, mask.limit, mask.lanes),
    )


@handles("vector.gather")
def _gather(trace: Trace, op: Op, tile: MemrefView, *rest: Any) -> Register:
    *indices, offsets, mask, other = rest
    return trace.select(mask, gather(trace, op, tile, offset_of(tile, indices), offsets, mask), other)


@handles("vector.scatter", "ave.hir.vscatter")
def _scatter(trace: Trace, op: Op, tile: MemrefView, *rest: Any) -> None:
    *indices, offsets, mask, value = rest
    if offsets.values is None:
        raise op.unsupported("a scatter whose indices are data is not supported")
    trace.counts["vf_stores"] += 1
    trace.counts["vf_slow_ops"] += 1
    trace.store(tile, offset_of(tile, indices) + offsets.values.astype(np.int64), value, mask)


@handles("vector.create_mask", "vector.constant_mask")
def _mask(trace: Trace, op: Op, *sizes: int) -> Register:
    # Every axis but one has a single lane, so the largest size is that axis's.
    sizes = sizes or op.attrs["mask_dim_sizes"]
    assert isinstance(op.result.type, VectorType)
    counts = [min(size, lanes or 1) for size, lanes in zip(sizes, op.result.type.shape, strict=False)]
    return trace.first_lanes(max(counts, default=1) if min(sizes) > 0 else 0, shape_of(op, op.result)[1])


@handles("vector.broadcast", "vector.splat")
def _broadcast(trace: Trace, op: Op, value: Any) -> Register:
    dtype, lanes = shape_of(op, op.result)
    trace.counts["vf_ops"] += 1
    return (
        value if isinstance(value, Register) and value.lanes == lanes else trace.filled(value, dtype, lanes)
    )


@handles(
    "vector.shape_cast",
    "vector.transpose",
    "builtin.unrealized_conversion_cast",
    "ave.hir.vector.layout_cast",
)
def _relabel(trace: Trace, op: Op, value: Any) -> Register:
    dtype, lanes = shape_of(op, op.result)
    value = register_of(trace, op, 0, value)
    return trace.resized(value, lanes) if value.dtype is dtype else _bitcast(trace, op, value)


@handles("vector.bitcast")
def _bitcast(trace: Trace, op: Op, value: Register) -> Register:
    dtype, lanes = shape_of(op, op.result)
    size = dtype.storage.itemsize
    if lanes * dtype.bits != value.lanes * value.dtype.bits or min(dtype.bits, value.dtype.bits) < 8:
        raise op.unsupported(f"{op.name} to {op.result.type} is not supported")

    def spread(_: Any, masks: Sequence[Array]) -> Any:
        return masks[0].repeat(value.size, 1).reshape(-1, lanes, size).any(2)

    def apply(values: Array) -> Array:
        return np.ascontiguousarray(values).view(dtype.storage)

    function = trace.function(op, apply, spread=spread, by_lane=size == value.size)
    return trace.apply(function, (value,), dtype, lanes)


@handles("vector.step")
def _step(trace: Trace, op: Op) -> Register:
    dtype, lanes = shape_of(op, op.result)
    trace.counts["vf_ops"] += 1
    return trace.constant(np.arange(lanes), dtype)


@handles("vector.extract", "vector.extractelement")
def _extract(trace: Trace, op: Op, value: Register, *dynamic: int) -> Register:
    if shape_of(op, op.result)[1] == value.lanes:
        return value
    lane = max([*op.attrs.get("static_position", ()), *dynamic], default=0)
    if not 0 <= lane < value.lanes:
        raise Fault("out-of-bounds", f"a register of {value.lanes} lanes has no lane {lane}")
    return trace.shuffle((op, lane), np.array([lane]), (value,)) if lane else trace.resized(value, 1)


@handles("vector.reduction", "vector.multi_reduction")
def _reduce(trace: Trace, op: Op, value: Register, *start: Any, mask: Register | None = None) -> Register:
    kind = str(op.attrs["kind"])
    if shape_of(op, op.result)[1] != 1 or kind not in REDUCERS:
        raise op.unsupported("only a reduction of a whole register is supported")
    ufunc, unsigned = REDUCERS[kind], kind.endswith("ui")
    trace.counts["vf_slow_ops"] += 1
    total = trace.reduce(op, ufunc, value, mask or trace.first_lanes(value.lanes, value.lanes), unsigned)
    if not start:
        return total
    view = value.dtype.raw if unsigned else value.dtype.compute
    function = trace.function((op, "start"), lambda a, b: ufunc(a.astype(view), b.astype(view)))
    return trace.apply(function, (total, register_of(trace, op, 1, start[0])), value.dtype, 1)


@handles("arith.constant")
def _constant(trace: Trace, op: Op) -> Register:
    dtype, lanes = shape_of(op, op.result)
    values = op.attrs["value"].values
    if len(values) > 1:
        return trace.constant(np.array(values), dtype)
    value = trace.filled(values[0], dtype, lanes)
    return trace.filler(op, value) if "tile.filler" in op.attrs else value


@handles("arith.select")
def _select(trace: Trace, op: Op, *operands: Any) -> Register:
    lanes = shape_of(op, op.result)[1]
    trace.counts["vf_ops"] += 1
    mask, chosen, other = (register_of(trace, op, at, value, lanes) for at, value in enumerate(operands))
    return trace.select(mask, chosen, other, op)


@handles("affine.apply")
def _affine(trace: Trace, op: Op, *operands: Any) -> Any:
    if not any(isinstance(value, Register) for value in operands):
        return op.attrs["map"](*operands)[0]
    inputs = [register_of(trace, op, index, value) for index, value in enumerate(operands)]
    return trace.apply(
        trace.function(op, lambda *arrays: op.attrs["map"](*arrays)[0]), inputs, inputs[0].dtype, 1
    )


@handles(*(scalars.NAMES - {"arith.constant", "arith.select"}), "vector.fma")
def _pointwise(trace: Trace, op: Op, *operands: Any) -> Any:
    inputs = [register_of(trace, op, index, value) for index, value in enumerate(operands)]
    mode = str(op.attrs.get("round_mode", ""))
    exact = mode in ("", "rint") and "roundingmode" not in op.attrs
    results = []
    for index, value in enumerate(op.results):
        dtype, source = shape_of(op, value)[0], inputs[0].dtype

        def apply(*arrays: Array, index: int = index, dtype: Any = dtype, source: Any = source) -> Array:
            if op.name == "vector.fma":
                a, b, c = (array.astype(np.float64) for array in arrays)
                return a * b + c
            if mode and len(arrays) == 1 and (source.is_float or dtype.is_float):
                return casts.cast(arrays[0], source, dtype, mode, "ui" in op.name)
            if op.name == "arith.trunci" and op.attrs.get("enable_saturate"):
                return casts.narrow(arrays[0], dtype, op.attrs.get("unsigned_mode"))
            return scalars.evaluate(op, arrays)[index]

        operation = _NATIVE.get(op.name) if exact else None
        result = trace.arithmetic(operation, trace.function((op, index), apply), inputs, dtype)
        if result.kind != CONSTANT:
            result.flops = source.is_float and source is dtype
            if op.name == "arith.andi":
                result.limit = min(register.limit for register in inputs)
        results.append(result)
    trace.counts["vf_slow_ops" if op.name in _SLOW else "vf_ops"] += isinstance(op.result.type, VectorType)
    return results[0] if len(results) == 1 else results
