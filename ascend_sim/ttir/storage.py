"""An allocation, as one run of a kernel as written sees it."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.events import READ
from ascend_sim.ttir.races import Marks


@dataclass
class Storage:
    """`data` is the caller's own memory, until the first write makes a copy."""

    data: Array
    unit: int = 4096
    """Accesses are marked in units of so many bytes: the most that divides every size and offset so far."""
    may_be_written: bool = False
    is_copy: bool = False
    marks: Marks = field(default_factory=dict)

    @property
    def unit_count(self) -> int:
        return -(-len(self.data) // self.unit)

    def refine(self, *sizes: int) -> None:
        if (unit := math.gcd(self.unit, *sizes)) < self.unit:
            factor, self.unit = self.unit // unit, unit
            self.marks = {mode: marks.repeat(factor)[: self.unit_count] for mode, marks in self.marks.items()}

    def last_writes(self, start: int, stop: int) -> Array:
        """For each unit of these bytes, the number of the last access that changed it, or 0."""
        units = range(self.unit_count)[start // self.unit : stop // self.unit]
        marks = (self.marks[mode][units.start : units.stop] for mode in self.marks.keys() - {READ})
        return functools.reduce(np.maximum, marks, np.zeros(len(units), np.int32))

    def writable(self) -> Array:
        if not self.is_copy:
            self.data, self.is_copy = self.data.copy(), True
        return self.data

    # These take the indices of units, once a unit is no larger than an element.

    def read(self, at: Array, dtype: np.dtype[Any]) -> Array:
        return self._units(self.data).take(at).view(dtype)

    def write(self, at: Array, values: Array) -> None:
        self._units(self.writable())[at] = self._as_units(values)

    def would_change(self, at: Array, values: Array) -> Array:
        return self._units(self.data).take(at) != self._as_units(values)

    def _units(self, data: Array) -> Array:
        return data[: len(data) // self.unit * self.unit].view(f"u{self.unit}")

    def _as_units(self, values: Array) -> Array:
        return np.ascontiguousarray(values).view(f"u{self.unit}")
