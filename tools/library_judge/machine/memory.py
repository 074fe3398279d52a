"""Memories that know which bytes the running call may touch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tools.library_judge.verdict import Halt

BLOCK = 32
POISON = 0xFF
"""What on-chip memory starts with: a NaN in every float type, and -1 in every integer type."""

READ, WRITE = 1, 2
U8 = np.dtype("u1")
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_IN_EVERY_BYTE = {size: int.from_bytes(b"\x01" * size, "little") for size in _UNSIGNED}


class Box(NamedTuple):
    """Strided elements. The address and the strides are in bytes."""

    address: int
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: np.dtype[Any] = U8

    def __str__(self) -> str:
        shape = " x ".join(map(str, [*self.shape, self.dtype.itemsize]))
        return f"{shape} bytes at {self.address}, strides {list(self.strides)}"

    @property
    def span(self) -> tuple[int, int]:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        return self.address + low, self.address + sum(reaches) - low + self.dtype.itemsize

    def addresses(self) -> np.ndarray:
        """Of every byte."""
        found = np.array(self.address)
        for size, stride in zip((*self.shape, self.dtype.itemsize), (*self.strides, 1), strict=True):
            found = found[..., None] + np.arange(size) * stride
        return found.ravel()


def rows(address: int, count: int, pitch: int, length: int) -> Box:
    return Box(address, (count, length), (pitch, 1))


def dense(address: int, shape: Sequence[int], dtype: np.dtype[Any] = U8) -> Box:
    strides = [dtype.itemsize]
    for size in reversed(shape[1:]):
        strides.insert(0, strides[0] * size)
    return Box(address, shape, strides, dtype)


Trespass = Callable[["Memory", int, Callable[[], np.ndarray]], None]
"""Gets `READ` or `WRITE`, and what finds the addresses of the bytes that the call had no such right to."""


class Memory:
    def __init__(self, name: str, data: np.ndarray, trespass: Trespass | None = None) -> None:
        """With no `trespass`, the memory is the library's own, and any byte of it may be touched."""
        self.name, self.data, self._trespass = name, data, trespass
        self.rights = np.zeros(len(data) if trespass else 0, U8)

    def grant(self, box: Box, rights: int) -> None:
        """Add to the rights on an operand's elements. With 0, take them all away."""
        unsigned = _UNSIGNED[box.dtype.itemsize]
        cells = self._cells(self.rights, box._replace(dtype=unsigned))
        cells[...] = cells | unsigned.type(rights * _IN_EVERY_BYTE[unsigned.itemsize]) if rights else 0

    def holds(self, box: Box) -> bool:
        low, high = box.span
        return 0 in box.shape or 0 <= low <= high <= len(self.data)

    def read(self, box: Box) -> np.ndarray:
        return self._checked(box, READ)

    def write(self, box: Box, values: Any) -> None:
        self._checked(box, WRITE)[...] = values

    def unchecked(self, box: Box) -> np.ndarray:
        """For the kernel's own scalar code, which is no call."""
        return self._cells(self.data, box)

    def take(self, dtype: np.dtype[Any], elements: np.ndarray) -> np.ndarray:
        """Read scattered elements, numbered from address 0."""
        self._check_elements(dtype.itemsize, elements, READ)
        return self.data.view(dtype)[elements]

    def put(self, dtype: np.dtype[Any], elements: np.ndarray, values: Any) -> None:
        self._check_elements(dtype.itemsize, elements, WRITE)
        self.data.view(dtype)[elements] = values

    def _cells(self, array: np.ndarray, box: Box) -> np.ndarray:
        if 0 in box.shape:
            return np.empty(box.shape, box.dtype)
        if not self.holds(box):
            raise self._overrun(*box.span)
        return np.ndarray(box.shape, box.dtype, array, box.address, box.strides)

    def _checked(self, box: Box, right: int) -> np.ndarray:
        cells = self._cells(self.data, box)
        if self._trespass and cells.size:
            size = box.dtype.itemsize
            rights = np.ndarray(box.shape, _UNSIGNED[size], self.rights, box.address, box.strides)
            if ~int(np.bitwise_and.reduce(rights, axis=None)) & right * _IN_EVERY_BYTE[size]:
                self._blame(right, box.addresses)
        return cells

    def _check_elements(self, size: int, elements: np.ndarray, right: int) -> None:
        if not elements.size:
            return
        low, high = int(elements.min()) * size, (int(elements.max()) + 1) * size
        if low < 0 or high > len(self.data):
            raise self._overrun(low, high)
        rights = self.rights.view(_UNSIGNED[size])[elements]
        if ~int(np.bitwise_and.reduce(rights, axis=None)) & right * _IN_EVERY_BYTE[size]:
            self._blame(right, lambda: (elements.reshape(-1, 1) * size + np.arange(size)).ravel())

    def _blame(self, right: int, touched: Callable[[], np.ndarray]) -> None:
        assert self._trespass is not None
        self._trespass(self, right, lambda: (addresses := touched())[self.rights[addresses] & right == 0])

    def _overrun(self, low: int, high: int) -> Halt:
        return Halt("overrun", f"bytes {low:,} to {high:,} leave {self.name}, which has {len(self.data):,}")


def on_chip(name: str, size: int, trespass: Trespass | None = None) -> Memory:
    return Memory(name, np.full(size, POISON, U8), trespass)
