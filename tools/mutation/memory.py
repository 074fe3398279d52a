"""Memrefs over plain bytes."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

_DTYPES = {"index": np.int64, "i1": np.bool_, "bf16": ml_dtypes.bfloat16}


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
        index = self._index()
        if self.element == "i1":
            return (self.data[index // 8] >> index % 8 & 1).astype(bool)
        return self._elements()[index]

    def write(self, values: np.ndarray) -> None:
        if self.element == "i1":
            bits = np.unpackbits(self.data, bitorder="little")
            bits[self._index()] = values
            self.data[:] = np.packbits(bits, bitorder="little")
        else:
            self._elements()[self._index()] = values

    def _elements(self) -> np.ndarray:
        dtype = numpy_type(self.element)
        return self.data[: len(self.data) // dtype.itemsize * dtype.itemsize].view(dtype)

    def _index(self) -> np.ndarray:
        index = np.array(self.offset)
        for size, stride in zip(self.shape, self.strides, strict=True):
            index = index[..., None] + np.arange(size) * stride
        return index
