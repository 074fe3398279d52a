"""The upstream `vector` dialect. A vector is held like a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array, as_unsigned
from ascend_sim.engine.faults import Fault
from ascend_sim.engine.memory import MemrefView, any_of
from ascend_sim.engine.tensor_form import partial
from ascend_sim.engine.translate import ARRAY_TRANSLATORS, Translator, translates
from ascend_sim.mlir import AffineMap, MemRefType, Op, ShapedType, Value
from ascend_sim.mlir.affine import Dim
from ascend_sim.mlir.loop_nest import KINDS
from ascend_sim.tensor import loops, scalars
from ascend_sim.tensor.buffers import BufferOperand, access
from ascend_sim.tensor.dispatch import computes, emit, mixed, moves, widened
from ascend_sim.tensor.values import (
    as_array,
    as_result,
    checked_indices,
    element_type,
    index_grid,
    placed,
    require_defined,
    shape_of,
    undefined_lanes,
)


@computes("vector.create_mask vector.constant_mask")
def _mask(op: Op, given: SimpleNamespace) -> Array:
    shape = shape_of(op.result.type)
    bounds = op.attrs["mask_dim_sizes"] if op.name == "vector.constant_mask" else given.operands
    if len(bounds) != max(len(shape), 1):
        raise op.invalid("needs a bound for each axis")
    mask = np.full(shape, bounds[0] > 0)
    for axis in range(len(shape)):
        mask &= index_grid(shape, axis) < bounds[axis]
    return mask


@computes("vector.step")
def _step(op: Op, given: SimpleNamespace) -> Array:
    return np.arange(shape_of(op.result.type)[0])


@moves("vector.broadcast", "source")
def _broadcast(op: Op, given: SimpleNamespace) -> Array:
    return np.broadcast_to(given.source, shape_of(op.result.type))


@moves("vector.shape_cast", "source")
def _shape_cast(op: Op, given: SimpleNamespace) -> Array:
    return given.source.reshape(shape_of(op.result.type))


@computes("vector.bitcast")
def _bitcast(op: Op, given: SimpleNamespace) -> Array:
    if min(element_type(value.type).bits for value in (*op.operands, op.result)) < 8:
        raise op.unsupported("elements below 8 bits are not supported")
    return np.array(given.source, order="C").view(element_type(op.result.type).storage)


@moves("vector.transpose", "vector")
def _transpose(op: Op, given: SimpleNamespace) -> Array:
    return given.vector.transpose(op.attrs["permutation"])


def _position(op: Op, given: SimpleNamespace, vector: Array) -> tuple[Any, ...]:
    """The part of `vector` that an extraction or insertion means."""
    if "offsets" in op.attrs:
        sizes = op.attrs.get("sizes") or (1,) * (vector.ndim - given.source.ndim) + given.source.shape
        for offset, size, extent in zip(op.attrs["offsets"], sizes, vector.shape, strict=False):
            checked_indices([offset, offset + size - 1], extent)
        return tuple(
            slice(offset, offset + size) for offset, size in zip(op.attrs["offsets"], sizes, strict=True)
        )
    if "static_position" in op.attrs:
        position = mixed(op, "static_position", given.dynamic_position)
    else:
        position = [] if given.position is None else [int(given.position)]
    return (*map(checked_indices, position, vector.shape), ...)


@moves("vector.extract vector.extractelement vector.extract_strided_slice", "vector")
def _extract(op: Op, given: SimpleNamespace) -> Array:
    return given.vector[_position(op, given, given.vector)]


@moves("vector.insert vector.insertelement vector.insert_strided_slice", "source dest")
def _insert(op: Op, given: SimpleNamespace) -> Array:
    result = np.array(given.dest)
    result[_position(op, given, result)] = given.source
    return result


# Arithmetic


def _combine(op: Op, terms: Array, axes: Sequence[int], start: Array | None, active: Array | None) -> Array:
    """`terms`, in their compute type, reduced over `axes` by the op's kind, and combined with `start`."""
    kind = str(op.attrs["kind"])
    function: Any = scalars.FUNCTIONS[KINDS[kind]]
    if terms.dtype == bool:
        terms = terms.astype(np.uint8)
    terms = as_unsigned(terms) if kind.endswith("ui") else terms
    neutral = scalars.identity(function, terms.dtype)
    where = True if active is None else active
    total = function.reduce(terms, tuple(axes), terms.dtype, initial=neutral, where=where)
    total = total if start is None else function(total, start.astype(terms.dtype))
    return np.asarray(total & 1 if element_type(op.result.type).name == "i1" else total)


def _guard(op: Op) -> list[Value]:
    """The mask of the `vector.mask` around `op`, if there is one."""
    parent = op.parent_op
    return parent.operands[:1] if parent is not None and parent.name == "vector.mask" else []


@translates("vector.reduction", "vector.multi_reduction", arrays=True)
def _reduction(t: Translator, op: Op) -> None:
    def evaluate(op: Op, operands: Sequence[Any]) -> list[Array]:
        terms = widened(np.asarray(operands[0]), op.result)
        start = as_array(operands[1], op.result.type) if len(op.operands) > 1 else None
        active = np.asarray(operands[-1]) if _guard(op) else None
        axes = tuple(op.attrs.get("reduction_dims", (0,)))
        mask = undefined_lanes(operands[0])
        mask = None if mask is None else np.asarray((mask if active is None else mask & active).any(axes))
        mask = any_of(mask, *map(undefined_lanes, operands[1 : len(op.operands)]))
        return [partial(_combine(op, terms, axes, start, active), mask)]

    emit(t, op, evaluate, op.operands + _guard(op))


@computes("vector.contract")
def _contract(op: Op, given: SimpleNamespace) -> Array:
    maps, acc = op.attrs["indexing_maps"], widened(given.acc, op.result)
    extents = loops.extents_of(maps, [given.lhs, given.rhs, acc])
    a, b = (
        loops.spread(x.astype(acc.dtype), map, extents)
        for x, map in zip((given.lhs, given.rhs), maps, strict=False)
    )
    kept = [index.position for index in maps[2].results]
    reduced = [axis for axis in range(len(extents)) if axis not in kept]
    terms = loops.contract(a, b, reduced) if op.attrs["kind"] == "add" else a * b
    return _combine(op, terms.transpose(kept + reduced), range(len(kept), len(extents)), acc, None)


@computes("vector.outerproduct")
def _outer_product(op: Op, given: SimpleNamespace) -> Array:
    product = np.multiply.outer(widened(given.lhs, op.result), widened(given.rhs, op.result))
    return _combine(op, product, (), given.acc, None)


@translates("vector.fma", arrays=True)
def _fma(t: Translator, op: Op) -> None:
    loops.translate_nest(t, Op("math.fma", op.source, op.offset, op.operands, op.results))


@translates("vector.mask", arrays=True)
def _masked(t: Translator, op: Op) -> None:
    for inner in op.body.ops[:-1]:
        if ARRAY_TRANSLATORS.get(inner.name) not in (_reduction, _transfer) or op.operand("passthru"):
            raise inner.unsupported("only transfers and reductions can be masked, with no pass-through value")
    t.assign(op.results, t.block(op.body).operands)


# Memory


class _Transfer:
    """Where the lanes of a vector lie in a memref or tensor."""

    def __init__(self, op: Op, source: ShapedType, vector: ShapedType) -> None:
        self.shape = shape_of(vector)
        last = AffineMap.of_dims(source.rank, range(max(source.rank - vector.rank, 0), source.rank))
        self.map: AffineMap = op.attrs.get("permutation_map", last)
        self.is_flat = not op.name.startswith("vector.transfer")
        self.in_bounds = op.attrs.get("in_bounds", (True,) * vector.rank)
        #: For each axis of the source, the axis of the vector that steps along it.
        self.axes = {
            index.position: axis for axis, index in enumerate(self.map.results) if isinstance(index, Dim)
        }
        if len(self.map.results) != vector.rank or len(self.in_bounds) != vector.rank:
            raise op.invalid(f"{vector} does not suit {source}")

    def lanes(
        self, sizes: Sequence[int], start: Sequence[int], mask: Any, offsets: Any
    ) -> tuple[Array, list[Array]]:
        """Which lanes are moved, and the indices of those lanes."""
        require_defined(mask, "the mask")
        active = np.ones(self.shape, bool)
        if mask is not None:
            # A transfer's mask has the axes of the source, in their order.
            order = AffineMap.of_dims(len(self.shape), [self.axes[axis] for axis in sorted(self.axes)])
            active &= loops.spread(np.asarray(mask), order, self.shape)
        indices = []
        for axis, (first, size) in enumerate(zip(start, sizes, strict=True)):
            steps: Any = index_grid(self.shape, self.axes[axis]) if axis in self.axes else 0
            if offsets is not None:
                steps = np.asarray(offsets, np.int64) if axis == len(sizes) - 1 else 0
            indices.append(np.broadcast_to(first + steps, self.shape))
            if axis in self.axes and not self.in_bounds[self.axes[axis]]:
                active &= indices[-1] < size
        if (undefined := undefined_lanes(offsets)) is not None:
            require_defined(partial(active, undefined & active), "the vector of indices")
        return active, [index[active] for index in indices]

    def window(self, tile: MemrefView, indices: list[Array]) -> tuple[MemrefView, tuple[Array, ...]]:
        """The smallest part of a memref that holds these elements, and their indices in that part."""
        layout = tile.layout
        offsets = sum(
            (index * stride for index, stride in zip(indices, layout.strides, strict=True)), np.zeros(1, int)
        )
        if self.is_flat:  # These ops run on past the end of a row.
            first, last = int(offsets.min()), int(offsets.max())
            return tile.buffer.tile(layout.reshaped([last - first + 1], [1]), tile.offset + first), (
                offsets - first,
            )
        for index, size in zip(indices, layout.shape, strict=True):
            checked_indices(index, size)
        sizes = [int(index.max() - index.min()) + 1 for index in indices]
        first = sum(int(index.min()) * stride for index, stride in zip(indices, layout.strides, strict=True))
        part = tile.buffer.tile(layout.reshaped(sizes), tile.offset + first)
        return part, tuple(index - index.min() for index in indices)


@translates(
    *(
        f"vector.{name}"
        for name in [
            "transfer_read",
            "transfer_write",
            "load",
            "store",
            "maskedload",
            "maskedstore",
            "gather",
            "scatter",
        ]
    ),
    arrays=True,
)
def _transfer(t: Translator, op: Op) -> None:
    (source,) = op.group("source") or op.group("base")
    stored = op.group("vector") or op.group("valueToStore")
    (vector,) = stored or op.results
    if not isinstance(source.type, ShapedType) or not isinstance(vector.type, ShapedType):
        raise op.invalid("moves data between a vector and a memref or tensor")
    if len(op.group("indices")) != source.type.rank:
        raise op.invalid(f"{source.type} needs {source.type.rank} indices")
    transfer, dtype = _Transfer(op, source.type, vector.type), t.dtype(vector)
    fill = op.group("padding") + op.group("pass_thru")

    def run(
        memory: BufferOperand | None, whole: Any, start: Sequence[int], mask: Any, offsets: Any, other: Any
    ) -> Any:
        sizes = whole.layout.shape if memory else whole.shape
        active, indices = transfer.lanes(sizes, start, mask, offsets)
        if not stored:
            filler = np.zeros((), dtype.storage) if other is None else as_array(other, fill[0].type)
            other = partial(np.broadcast_to(filler, transfer.shape), undefined_lanes(other))
        if not active.any():
            return whole if stored else other
        if memory is None:
            at = tuple(map(checked_indices, indices, sizes))
            return placed(whole, at, other, active) if stored else placed(other, active, whole, at)
        part, at = transfer.window(whole, indices)
        if not stored:
            return as_result(placed(other, active, memory.read(part), at), vector.type)
        if not part.inside:
            memory.read(part)  # Raises the engine's fault.
            raise Fault("out-of-bounds", f"this store is outside {part.layout.name}")
        memory.write(part, placed(partial(part.array, part.undefined()), at, other, active))
        return None

    def optional(values: list[Value]) -> str:
        return t[values[0]] if values else "None"

    memory = access(t, op, source) if isinstance(source.type, MemRefType) else "None"
    start = "".join(f"{t.defined(index)}, " for index in op.group("indices"))
    masks, offsets = op.group("mask") or _guard(op), op.group("index_vec")
    rest = ", ".join(map(optional, (masks, offsets, stored or fill)))
    call = f"{t.constant(run)}({memory}, {t[source]}, ({start}), {rest})"
    t.line(f"{t[op.result]} = {call}" if op.results else call)
