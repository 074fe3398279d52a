"""The `tensor` and `bufferization` dialects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import Fault
from ascend_sim.engine.memory import MemrefView
from ascend_sim.engine.tensor_form import partial
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.mlir import Op, ShapedType
from ascend_sim.mlir.symbols import bound_size
from ascend_sim.tensor.dispatch import computes, emit, mixed, moves
from ascend_sim.tensor.loops import Lanes, captured, lanes_of, run_body
from ascend_sim.tensor.values import (
    checked_indices,
    checked_shape,
    element_type,
    empty,
    index_grid,
    mismatch,
    placed,
    require_defined,
    shape_of,
    undefined_lanes,
)


@computes("tensor.empty")
def _empty(op: Op, given: SimpleNamespace) -> Array:
    return empty(shape_of(op.result.type, given.dynamicSizes), element_type(op.result.type))


@translates("bufferization.alloc_tensor", arrays=True)
def _alloc_tensor(t: Translator, op: Op) -> None:
    if (source := op.operand("copy")) is not None:
        t.line(f"{t[op.result]} = {t[source]}")
        return
    sizes = op.group("dynamic_sizes")
    if not isinstance(op.result.type, ShapedType) or op.result.type.shape.count(None) != len(sizes):
        raise op.invalid("needs a size for each dynamic axis")
    emit(
        t, op, lambda op, sizes: [empty(shape_of(op.result.type, sizes), element_type(op.result.type))], sizes
    )


@translates("tensor.dim", arrays=True)
def _dim(t: Translator, op: Op) -> None:
    t.call(op, lambda tensor, axis: tensor.shape[checked_indices(axis, tensor.ndim)])


@translates("tensor.rank", arrays=True)
def _rank(t: Translator, op: Op) -> None:
    t.call(op, lambda tensor: tensor.ndim)


@translates("tensor.cast", "bufferization.to_tensor", arrays=True)
def _same_elements(t: Translator, op: Op) -> None:
    emit(t, op, lambda op, operands: operands)


@translates("bufferization.materialize_in_destination", arrays=True)
def _materialize(t: Translator, op: Op) -> None:
    emit(t, op, lambda op, operands: operands[:1], destinations=op.operands[1:], unread=op.operands[1:])


@translates("bufferization.to_memref", arrays=True)
def _to_memref(t: Translator, op: Op) -> None:
    dtype = t.dtype(op.result)

    def holding(tensor: Array) -> MemrefView:
        tile = MemrefView.holding(np.asarray(tensor), dtype, op.result.name)
        tile.mark(undefined_lanes(tensor))
        return tile

    t.call(op, holding)


@translates("symbol.bind_symbolic_shape", "bufferization.dealloc_tensor", arrays=True)
def _no_effect(t: Translator, op: Op) -> None:
    pass


@translates("symbol.symbolic_int", "hfusion.symbolic_dim", arrays=True)
def _symbol(t: Translator, op: Op) -> None:
    bound = bound_size(op)
    if bound is not None:
        t.line(f"{t[op.result]} = {t[bound[0]]}.shape[{bound[1]:d}]")
    elif "int_expressions" in op.attrs:
        t.line(f"{t[op.result]} = {op.attrs['int_expressions'].to_python([t[v] for v in op.operands])[0]}")
    else:
        raise op.unsupported("no argument's size is bound to this symbol, so it has no value")


def _elements(array: Array, indices: Sequence[Array]) -> tuple[int, ...]:
    return tuple(int(checked_indices(index, size)) for index, size in zip(indices, array.shape, strict=True))


@moves("tensor.extract", "tensor")
def _extract(op: Op, given: SimpleNamespace) -> Array:
    return np.asarray(given.tensor[_elements(given.tensor, given.indices)])


@moves("tensor.insert", "scalar dest")
def _insert(op: Op, given: SimpleNamespace) -> Array:
    result = np.array(given.dest)
    result[_elements(result, given.indices)] = given.scalar
    return result


@moves("tensor.from_elements", "elements")
def _from_elements(op: Op, given: SimpleNamespace) -> Array:
    return np.array(given.elements).reshape(shape_of(op.result.type))


@moves("tensor.splat vector.splat", "input")
def _splat(op: Op, given: SimpleNamespace) -> Array:
    return np.broadcast_to(given.input, shape_of(op.result.type, getattr(given, "dynamicSizes", ())))


def _window(op: Op, given: SimpleNamespace, whole: Array, part: Any) -> tuple[tuple[Any, ...], list[int]]:
    """The index of a slice of `whole`, and the sizes of the slice once its unit axes are dropped."""
    lists = [mixed(op, f"static_{name}", getattr(given, name)) for name in ("offsets", "sizes", "strides")]
    window: list[Any] = []
    for offset, size, stride, extent in zip(*lists, whole.shape, strict=True):
        last = offset + (size - 1) * stride
        if (
            size < 0
            or (size and not (0 <= offset < extent and 0 <= last < extent))
            or (size > 1 and not stride)
        ):
            message = f"the slice at {lists[0]} of sizes {lists[1]} and strides {lists[2]}"
            raise Fault("out-of-bounds", f"{message} is outside a tensor of sizes {list(whole.shape)}")
        stop = last + 1 if stride >= 0 else last - 1 if last else None
        window.append(slice(offset, stop, stride or 1) if size else slice(0))
    wanted, kept = list(part.shape), []
    for static, size in zip(op.attrs["static_sizes"], lists[1], strict=True):
        if static != 1 or (wanted and wanted[0] == 1):
            kept.append(size)
            wanted.pop(0)
    return (*window, ...), kept


@moves("tensor.extract_slice", "source")
def _extract_slice(op: Op, given: SimpleNamespace) -> Array:
    window, shape = _window(op, given, given.source, op.result.type)
    return given.source[window].reshape(shape)


@moves("tensor.insert_slice", "source dest")
def _insert_slice(op: Op, given: SimpleNamespace) -> Array:
    window, shape = _window(op, given, given.dest, op.operands[0].type)
    if list(given.source.shape) != shape:
        raise mismatch(f"a tensor of sizes {list(given.source.shape)} does not fit a slice of sizes {shape}")
    result = np.array(given.dest)
    result[window] = given.source.reshape(result[window].shape)
    return result


def _reshaped(array: Array, shape: Sequence[int]) -> Array:
    if math.prod(checked_shape(shape)) != array.size:
        raise mismatch(f"a tensor of sizes {list(array.shape)} cannot take the sizes {list(shape)}")
    return array.reshape(shape)


@moves("tensor.collapse_shape", "src")
def _collapse(op: Op, given: SimpleNamespace) -> Array:
    groups = op.attrs["reassociation"]
    return _reshaped(given.src, [math.prod(given.src.shape[axis] for axis in group) for group in groups])


@moves("tensor.expand_shape", "src")
def _expand(op: Op, given: SimpleNamespace) -> Array:
    shape = mixed(op, "static_output_shape", given.output_shape)
    joined = [math.prod(shape[axis] for axis in group) for group in op.attrs["reassociation"]]
    if joined != list(given.src.shape):
        raise mismatch(f"the axes of a tensor of sizes {list(given.src.shape)} do not split into {shape}")
    return _reshaped(given.src, shape)


@moves("tensor.reshape", "source")
def _reshape(op: Op, given: SimpleNamespace) -> Array:
    return _reshaped(given.source, given.shape.tolist())


@moves("tensor.concat", "inputs")
def _concat(op: Op, given: SimpleNamespace) -> Array:
    axis = op.attrs["dim"]
    if len({tuple(np.delete(array.shape, axis)) for array in given.inputs}) > 1:
        raise mismatch(f"cannot join tensors of sizes {[list(array.shape) for array in given.inputs]}")
    return np.concatenate(given.inputs, axis)


@translates("tensor.pad", "tensor.generate", arrays=True)
def _generate(t: Translator, op: Op) -> None:
    outside = captured(op)
    is_pad = op.name == "tensor.pad"

    def generated(shape: Sequence[int], captures: Sequence[Any]) -> Lanes:
        known = dict(zip(outside, map(lanes_of, captures, outside), strict=True))
        known.update((index, (index_grid(shape, axis), None)) for axis, index in enumerate(op.body.args))
        run_body(op.body, known, ())
        values, mask = known[op.body.ops[-1].operands[0]]
        return np.broadcast_to(values, shape), mask

    def evaluate(op: Op, operands: Sequence[Any]) -> list[Array]:
        sizes, captures = operands[is_pad : len(op.operands)], operands[len(op.operands) :]
        for size in sizes:
            require_defined(size, "a size")
        if not is_pad:
            values, mask = generated(shape_of(op.result.type, sizes), captures)
            return [partial(np.array(values), mask)]
        source = operands[0]
        low, high = mixed(op, "static_low", sizes), mixed(op, "static_high", sizes[len(op.group("low")) :])
        if min(low + high, default=0) < 0:
            raise Fault("out-of-bounds", f"the padding {low} and {high} must not be negative")
        shape = checked_shape([sum(parts) for parts in zip(low, source.shape, high, strict=True)])
        inner = [slice(start, start + size) for start, size in zip(low, source.shape, strict=True)]
        return [placed(partial(*generated(shape, captures)), (*inner, ...), source, ...)]

    emit(t, op, evaluate, op.operands + outside)
