"""The memory behind a pointer argument."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ascend_sim.dtypes import Array


@dataclass(frozen=True, eq=False)
class HostTensor:
    """A strided view of `storage`, which is the bytes of a whole allocation. `strides` count elements."""

    name: str
    storage: Array
    start: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    find_blanks: Callable[[Array], Array] | None = None
    """If the storage may hold memory that nothing has written: which of some loaded values are that."""
    holds_blanks: Callable[[], bool] = lambda: False
    """Whether it holds any. That may take a look at every element."""

    @cached_property
    def storage_address(self) -> int:
        return int(self.storage.ctypes.data)

    @property
    def address(self) -> int:
        return self.storage_address + self.start

    @cached_property
    def nbytes(self) -> int:
        """From its first element to the end of its last."""
        reach = sum((size - 1) * stride for size, stride in self._axes)
        return (reach + 1) * self.itemsize if math.prod(self.shape) else 0

    @cached_property
    def _axes(self) -> list[tuple[int, int]]:
        """The sizes and strides of the axes that move through memory, from the smallest stride."""
        pairs = zip(self.shape, self.strides, strict=True)
        return sorted(((size, stride) for size, stride in pairs if size > 1 and stride), key=lambda a: a[1])

    @cached_property
    def has_gaps(self) -> bool:
        covered = 1
        for size, stride in self._axes:
            if stride > covered:
                return bool(self.nbytes)
            covered += (size - 1) * stride
        return False

    @cached_property
    def is_member(self) -> Array:
        """For each element of its span, whether it belongs to the view."""
        marks = np.zeros(self.nbytes // self.itemsize, bool)
        np.ndarray(self.shape, bool, marks, 0, self.strides)[...] = True
        return marks

    def element(self, offset: int) -> str:
        """How a message names the element that is `offset` bytes from the first."""
        flat = rest = offset // self.itemsize
        index = [0] * len(self.shape)
        for axis in sorted(range(len(index)), key=lambda axis: -self.strides[axis]):
            if self.strides[axis] and rest >= 0:
                index[axis] = min(rest // self.strides[axis], self.shape[axis] - 1)
                rest -= index[axis] * self.strides[axis]
        if rest or not self.nbytes:
            return f"{self.name} {'-' if flat < 0 else '+'} {abs(flat)}"
        return f"{self.name}[{', '.join(map(str, index)) or 0}]"
