"""Scalar stores to GM, which stay in a core's data cache until `dcci` writes whole lines back.

Values go straight to memory here. This only reports where the cache would make that untrue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container

import numpy as np

from tools.library_judge.machine.log import Log
from tools.library_judge.machine.memory import Box

LINE = 64


class DataCaches:
    """Those of all the cores of a launch. A core is known by its name."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._dirty: dict[str, dict[int, str]] = defaultdict(dict)
        self._stored: dict[int, dict[str, str]] = defaultdict(dict)
        self._copied: list[tuple[str, Box]] = []

    def store(self, core: str, address: int) -> None:
        self._dirty[core][address // LINE] = self._stored[address // LINE][core] = self._log.place

    def flush(self, core: str, address: int | None) -> None:
        """One line, or all."""
        if address is None:
            self._dirty.pop(core, None)
        elif core in self._dirty:
            self._dirty[core].pop(address // LINE, None)

    def copy(self, core: str, box: Box, writes: bool) -> None:
        """A DMA reads or writes `box`, past the caches."""
        if writes:
            self._copied.append((core, box))
        for dirty in filter(None, self._dirty.values()):
            for line in _lines_among(box, dirty)[:1]:
                message = f"{self._log.place} copies a line of GM before this store to it is flushed"
                self._log.differ("data-cache", message, dirty[line])

    def end(self, core: str) -> None:
        for place in self._dirty.pop(core, {}).values():
            self._log.differ("data-cache", "a scalar store to GM is never flushed", place)

    def end_launch(self) -> None:
        if not self._stored:
            return
        writers = {line: set(cores) for line, cores in self._stored.items()}
        for core, box in self._copied:
            for line in _lines_among(box, self._stored):
                writers[line].add(core)
        for line, stores in self._stored.items():
            for core, place in stores.items():
                if others := writers[line] - {core}:
                    message = f"{core} makes a scalar store to a line of GM that {min(others)} writes too"
                    self._log.differ("data-cache", message, place)


def _lines_among(box: Box, lines: Container[int]) -> list[int]:
    return [line for line in np.unique(box.addresses() // LINE).tolist() if line in lines]
