"""Unit flags: a mark on each fractal of L0C, with which a product and a copy out wait for each other.

An instruction in mode 2 waits for its fractals: a product until they are empty, a copy until they are
full. In mode 3 it then turns them over. In program order, an instruction that had to wait never ends.
"""

from __future__ import annotations

import numpy as np

from tools.library_judge.machine.log import Log
from tools.library_judge.machine.memory import Box

_FRACTAL = 16 * 16 * 4
_KEEPS, _UPDATES = 2, 3


class UnitFlags:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._full: dict[int, str] = {}
        """The call that filled each."""

    def multiply(self, mode: int, box: Box) -> None:
        if mode < _KEEPS:
            return
        fractals = _fractals(box)
        if stuck := len(fractals & self._full.keys()):
            self._log.differ("unit-flag", f"a product waits for {stuck} fractals that no copy has emptied")
        if mode == _UPDATES:
            self._full |= dict.fromkeys(fractals, self._log.place)

    def copy_out(self, mode: int, box: Box) -> None:
        if mode < _KEEPS:
            return
        fractals = _fractals(box)
        if stuck := len(fractals - self._full.keys()):
            self._log.differ("unit-flag", f"a copy waits for {stuck} fractals that no product has filled")
        if mode == _UPDATES:
            self._full = {fractal: place for fractal, place in self._full.items() if fractal not in fractals}

    def end(self) -> None:
        for place in self._full.values():
            self._log.differ("unit-flag", "a product's fractals are left full for the next block", place)


def _fractals(box: Box) -> set[int]:
    """Of a box of rows, columns of fractals, and the 16 elements of each."""
    rows, columns = (np.arange(box.shape[axis]) * box.strides[axis] for axis in (0, 1))
    return set(((box.address + rows[:, None] + columns) // _FRACTAL).ravel().tolist())
