"""A tensor or vector at run time: a NumPy array in its storage type, which nothing ever changes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array, DType, dtype_of
from ascend_sim.engine.faults import Fault, Refusal, Undefined
from ascend_sim.engine.memory import POISON
from ascend_sim.engine.tensor_form import Partial, partial
from ascend_sim.mlir import ScalarType, ShapedType, Type

#: The most elements that a tensor may have.
MAX_ELEMENTS = 1 << 28

#: Which lanes of an array are undefined: None for none, or a mask that broadcasts to the array.
Mask = Array | None


def undefined_lanes(value: Any) -> Mask:
    return np.array(True) if type(value) is Undefined else getattr(value, "undefined", None)


def placed(into: Any, at: Any, source: Any, taken: Any) -> Array:
    """A copy of `into` whose elements `at` are the elements `taken` of `source`."""
    values = np.array(into)
    values[at] = np.asarray(source)[taken]
    old, new = undefined_lanes(into), undefined_lanes(source)
    mask = np.array(np.broadcast_to(False if old is None else old, values.shape))
    mask[at] = False if new is None else new[taken]
    return partial(values, mask)


def require_defined(value: Any, use: str) -> None:
    mask = undefined_lanes(value)
    if mask is not None:
        raise Fault(
            "uninitialized",
            f"{use} has {np.count_nonzero(mask)} undefined elements of {mask.size}, "
            f"the first at {np.argwhere(np.atleast_1d(mask))[0].tolist()}",
            "they come from a tensor.empty or a fresh buffer: fill that first",
        )


def element_type(type: Type) -> DType:
    element = type.element if isinstance(type, ShapedType) else type
    try:
        return dtype_of(element.name if isinstance(element, ScalarType) else "")
    except KeyError:
        raise Refusal(f"the type {element} is not supported") from None


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if min(shape, default=0) < 0:
        raise Fault("out-of-bounds", f"a tensor cannot have the sizes {list(shape)}")
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise Refusal(f"a tensor of the sizes {list(shape)} is past the limit of {MAX_ELEMENTS} elements")
    return tuple(shape)


def shape_of(type: Type, dynamic: Sequence[Any] = ()) -> tuple[int, ...]:
    """The sizes of `type`, with `dynamic` in the place of those that it leaves open."""
    assert isinstance(type, ShapedType)
    given = iter(dynamic)
    return checked_shape([int(next(given)) if size is None else size for size in type.shape])


def empty(shape: Sequence[int], dtype: DType) -> Array:
    poison = np.full(dtype.storage.itemsize, POISON if dtype.bits > 1 else 1, np.uint8).view(dtype.storage)
    return partial(np.broadcast_to(poison.reshape(()), shape), np.array(True))


def from_numbers(numbers: Any, dtype: DType) -> Array:
    """Python numbers as an array. Signless integers keep their low bits."""
    if dtype.is_float:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.array(numbers, np.float64).astype(dtype.storage)
    bits = np.array(np.array(numbers, object) & (1 << dtype.bits) - 1, np.uint64)
    return bits.astype(dtype.storage)


def as_array(value: Any, type: Type) -> Array:
    """An operand as a plain array. A scalar gets no axes."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    dtype = element_type(type)
    return np.asarray(empty((), dtype)) if isinstance(value, Undefined) else from_numbers(value, dtype)


def as_result(values: Any, type: Type) -> Any:
    """What an op computed, as the engine holds a value of `type`."""
    dtype, mask = element_type(type), undefined_lanes(values)
    array = np.asarray(values).astype(dtype.storage, copy=False)
    if not isinstance(type, ShapedType):
        if mask is not None:
            return Undefined(Partial.origin)
        return float(array) if dtype.is_float else int(array)
    sizes = zip(type.shape, array.shape, strict=False)
    if type.rank != array.ndim or any(wanted not in (None, size) for wanted, size in sizes):
        raise mismatch(f"the result has the sizes {list(array.shape)}, but its type is {type}")
    return partial(array, mask)


def mismatch(message: str) -> Fault:
    return Fault("out-of-bounds", message, "check the sizes of the arguments")


def require_same_shape(*arrays: Array) -> None:
    if len({array.shape for array in arrays}) > 1:
        raise mismatch(f"the operands' sizes differ: {' and '.join(str(list(a.shape)) for a in arrays)}")


def checked_indices(indices: Any, size: int) -> Any:
    """NumPy would count a negative index from the end."""
    wrong = (np.asarray(indices) < 0) | (np.asarray(indices) >= size)
    if wrong.any():
        raise Fault(
            "out-of-bounds", f"the index {np.asarray(indices)[wrong][0]} is outside an axis of size {size}"
        )
    return indices


def index_grid(shape: Sequence[int], axis: int) -> Array:
    """The index along `axis`, as an array that broadcasts to `shape`."""
    return np.arange(shape[axis]).reshape([-1 if each == axis else 1 for each in range(len(shape))])
