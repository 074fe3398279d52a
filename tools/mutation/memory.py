"""Memrefs over plain bytes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

_DTYPES = {"index": np.int64, "i1": np.bool_, "bf16": ml_dtypes.bfloat16}
_DTYPES |= {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}


@functools.cache
def numpy_type(name: str) -> np.dtype:
    if name in _DTYPES:
        return np.dtype(_DTYPES[name])
    kind = {"f": "float", "i": "int", "ui": "uint"}[name.rstrip("0123456789")]
    return np.dtype(kind + name.lstrip("fui"))


def poison(size: int) -> np.ndarray:
    """Fresh memory, which reads as NaN in every float type."""
    return np.full(size, 0xFF, np.uint8)


@dataclass(frozen=True)
class Ref:
    """`offset` and `strides` count elements from the start of `data`. Elements of i1 are single bits."""

    data: np.ndarray
    space: str
    element: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self) -> np.ndarray:
        return self._view(self._unpacked()).copy()

    def write(self, values: np.ndarray) -> None:
        data = self._unpacked()
        self._view(data)[...] = values
        if self.element == "i1":
            self.data[:] = np.packbits(data, bitorder="little")

    def element_at(self, indices: Sequence[int]) -> Ref:
        offset = self.offset + sum(map(operator.mul, indices, self.strides))
        return replace(self, offset=offset, shape=(), strides=())

    def bytes(self, count: int = 0) -> np.ndarray:
        """A view from its first byte to its last, or of `count` bytes. Not for i1."""
        size = numpy_type(self.element).itemsize
        last = self.element_at([max(extent - 1, 0) for extent in self.shape]).offset
        end = self.offset * size + count if count else (last + 1) * size
        if self.offset < 0 or end > len(self.data):
            raise IndexError("a memref leaves its memory")
        return self.data[self.offset * size : end]

    def _unpacked(self) -> np.ndarray:
        return np.unpackbits(self.data, bitorder="little") if self.element == "i1" else self.data

    def _view(self, data: np.ndarray) -> np.ndarray:
        dtype = numpy_type(self.element)
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        strides = [stride * dtype.itemsize for stride in self.strides]
        try:
            return np.ndarray(self.shape, dtype, data, self.offset * dtype.itemsize, strides)
        except (TypeError, ValueError) as error:
            raise IndexError(error) from None
