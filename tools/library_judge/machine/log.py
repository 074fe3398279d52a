"""Collects a launch's differences, one of each kind for each place in the kernel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tools.library_judge.machine.memory import BLOCK, READ, WRITE, Box, Memory
from tools.library_judge.verdict import Difference, Verdict


class Log:
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.place = ""
        """What is running."""
        self.operands: list[tuple[str, Box]] = []
        """Its memrefs, if it is a call."""
        self._seen: set[tuple[str, str]] = set()

    def differ(self, kind: str, message: str, place: str | None = None) -> None:
        if self._is_new(kind, place or self.place):
            self.verdict.differences.append(Difference(kind, message, place or self.place))

    def note(self, kind: str, message: str) -> None:
        if self._is_new(f"note of {kind}", self.place):
            self.verdict.notes.append(Difference(kind, message, self.place))

    def trespass(self, memory: Memory, right: int, find_addresses: Callable[[], np.ndarray]) -> None:
        """On the chip, reading whole blocks and filling the last one are common. Values show any harm."""
        is_on_chip = memory.name != "GM"
        if right == READ and is_on_chip and ("note of stray-read", self.place) in self._seen:
            return
        addresses = find_addresses()
        if right == READ:
            report = self.note if is_on_chip else self.differ
            report("stray-read", self._described(memory, addresses, "read outside the operands"))
            return
        blocks = memory.rights[: len(memory.rights) // BLOCK * BLOCK].reshape(-1, BLOCK)
        is_padding = is_on_chip & (blocks[addresses // BLOCK] & WRITE).any(axis=1)
        if is_padding.all():
            self.note(
                "padding", self._described(memory, addresses, "written in the rest of a result's block")
            )
        else:
            where = "written outside the results and scratch"
            self.differ("stray-write", self._described(memory, addresses[~is_padding], where))

    def _described(self, memory: Memory, addresses: np.ndarray, fate: str) -> str:
        operands = "; ".join(f"{name} is {box}" for name, box in self.operands)
        return f"{len(addresses):,} bytes of {memory.name} from {addresses.min()} on are {fate}. {operands}"

    def _is_new(self, kind: str, place: str) -> bool:
        is_new = (kind, place) not in self._seen
        self._seen.add((kind, place))
        return is_new
