"""Memory that `torch.empty` gave under `tilelang-ascend run`, and that nothing has written since.

It is filled with a pattern, which then follows every copy and view, and which any write removes.
Only storages that are tagged as coming from such memory are searched for it.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from tilelang_ascend.runtime.arrays import is_torch

# A NaN in f32, and two in f16 and bf16, that no arithmetic on numbers gives.
_PATTERN = np.array([0xFFA5, 0x7FF5], np.uint16)
_WORD = _PATTERN.view(np.uint32)[0]
_MARGIN = 4  # bytes
_TAG = "_may_be_blank"
_serials = itertools.count(1)


def tag(storage: Any) -> None:
    setattr(storage, _TAG, next(_serials))


def untag(storage: Any) -> None:
    setattr(storage, _TAG, 0)


def tag_of(storage: Any) -> int:
    """A number that no other storage has had, or 0 if this one holds no blanks."""
    return getattr(storage, _TAG, 0)


def tag_of_argument(value: Any) -> int:
    return tag_of(value.untyped_storage()) if is_torch(value) else 0


def fill(memory: np.ndarray) -> None:
    """`memory` is the bytes of a whole storage."""
    words, rest = divmod(memory.size, 4)
    memory[: 4 * words].view(np.uint32).fill(_WORD)
    memory[4 * words :] = _PATTERN.view(np.uint8)[:rest]


def fill_lanes(array: np.ndarray, where: np.ndarray) -> None:
    blank = np.empty(array.shape, array.dtype)
    fill(blank.reshape(-1).view(np.uint8))
    np.copyto(array, blank, where=where)


def describe(where: np.ndarray) -> str:
    first = [int(i) for i in np.unravel_index(where.argmax(), where.shape)]
    return f"{np.count_nonzero(where)} of {where.size} elements, the first at {first}"


def lanes(array: np.ndarray) -> np.ndarray:
    """Which elements hold the pattern."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if array.itemsize == 4:
        found = flat.view(np.uint32) == _WORD
    elif array.itemsize > 4:
        found = (flat.view(np.uint32).reshape(flat.size, array.itemsize // 4) == _WORD).all(axis=1)
    elif array.itemsize == 2 and "float" in array.dtype.name:
        found = (flat.view(np.uint16) == _PATTERN[0]) | (flat.view(np.uint16) == _PATTERN[1])
    else:
        found = _in_runs(flat.view(np.uint8)).reshape(flat.size, array.itemsize).all(axis=1)
    return found.reshape(array.shape)


def _in_runs(data: np.ndarray) -> np.ndarray:
    """A short integer may equal its part of the pattern by chance, so only the insides of runs count."""
    found = np.zeros(data.size, bool)
    for phase in range(4):  # A slice or a copy may start anywhere in the pattern.
        equal = data == np.tile(np.roll(_PATTERN.view(np.uint8), phase), data.size // 4 + 1)[: data.size]
        if data.size >= 4 and equal.any():
            padded = np.pad(equal, _MARGIN, constant_values=True)
            found |= functools.reduce(
                np.logical_and, (padded[i:][: data.size] for i in range(2 * _MARGIN + 1))
            )
    return found
