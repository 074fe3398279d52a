"""Collects a launch's differences, one of each kind for each place in the kernel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tools.library_judge.machine.memory import READ, Memory
from tools.library_judge.verdict import Difference, Verdict


class Log:
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.place = ""
        """What is running."""
        self._seen: set[tuple[str, str]] = set()

    def differ(self, kind: str, message: str, place: str | None = None) -> None:
        if self._is_new(kind, place or self.place):
            self.verdict.differences.append(Difference(kind, message, place or self.place))

    def trespass(self, memory: Memory, right: int, find_addresses: Callable[[], np.ndarray]) -> None:
        kind = "stray-read" if right == READ else "stray-write"
        if not self._is_new(f"{kind} of {memory.name}", self.place):
            return
        addresses = np.unique(find_addresses())
        done = "read outside its operands" if right == READ else "written outside its results and scratch"
        message = f"{len(addresses):,} bytes of {memory.name}, from address {addresses[0]:,}, are {done}"
        # On the chip, whole blocks and fractals are read all the time. Where that matters, a value shows it.
        is_harmless = right == READ and memory.name != "GM"
        found = self.verdict.notes if is_harmless else self.verdict.differences
        found.append(Difference(kind, message, self.place))

    def _is_new(self, kind: str, place: str) -> bool:
        is_new = (kind, place) not in self._seen
        self._seen.add((kind, place))
        return is_new
