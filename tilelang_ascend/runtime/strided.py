"""The arrays of `T.StridedTensor` parameters.

A kernel gets such an array's own memory, flat, from its first element to its last.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilelang_ascend.errors import ArgumentError
from tilelang_ascend.runtime.program import Parameter


def strides_of(parameter: Parameter, array: np.ndarray) -> tuple[int, ...]:
    """In elements."""
    if not array.flags.aligned or any(
        n > 1 and x % array.itemsize for n, x in zip(array.shape, array.strides, strict=True)
    ):
        raise ArgumentError(
            f"{parameter} got an array whose elements are not aligned to their size", hint="pass a copy"
        )
    return tuple(stride // array.itemsize for stride in array.strides)


def reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of memory lie from the first to the last."""
    return (
        1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)) if math.prod(shape) else 0
    )


def memory_of(array: np.ndarray) -> np.ndarray:
    count = reach(array.shape, array.strides)  # in bytes, up to the start of the last element
    return _restrided(array, [-(-count // array.itemsize)], [1])


def view_in(memory: np.ndarray, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    """The inverse of `memory_of`."""
    return _restrided(memory, shape, strides)


def laid_out(values: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    """A copy that has these strides."""
    array = view_in(np.zeros(reach(values.shape, strides), values.dtype), values.shape, strides)
    array[...] = values
    return array


def _restrided(array: np.ndarray, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    words = array.view(f"u{array.itemsize}")  # `as_strided` would lose a dtype such as bfloat16
    return as_strided(words, shape, [stride * array.itemsize for stride in strides]).view(array.dtype)
