"""Collects a launch's differences, and decides what a byte outside a call's operands means."""

from __future__ import annotations

import numpy as np

from tools.library_judge.machine.memory import BLOCK, READ, WRITE, Memory
from tools.library_judge.verdict import Difference, Verdict


class Log:
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.place = ""
        """What is running."""
        self.may_pad = False
        """Whether that may fill the rest of the 32-byte block in which a row of its result ends."""
        self._seen: set[tuple[str, str]] = set()

    def differ(self, kind: str, message: str, place: str | None = None) -> None:
        self._add(self.verdict.differences, kind, message, place or self.place)

    def trespass(self, memory: Memory, right: int, addresses: np.ndarray) -> None:
        if right == READ:
            # Whole blocks and fractals are read all the time. If that matters, the poison shows it.
            found, kind = (
                (self.verdict.differences if memory.name == "GM" else self.verdict.notes),
                "stray-read",
            )
        elif self.may_pad and memory.name != "GM" and not len(beyond := _beyond_padding(memory, addresses)):
            found, kind = self.verdict.notes, "padding"
        else:
            found, kind = self.verdict.differences, "stray-write"
            addresses = beyond if self.may_pad and memory.name != "GM" else addresses
        if (kind, self.place) not in self._seen:
            where = f"{len(np.unique(addresses)):,} bytes of {memory.name}, from address {addresses.min():,},"
            verb, operands = ("read", "operands") if right == READ else ("written", "results and scratch")
            self._add(found, kind, f"{where} are {verb} outside the call's {operands}", self.place)

    def _add(self, found: list[Difference], kind: str, message: str, place: str) -> None:
        if (kind, place) not in self._seen:
            self._seen.add((kind, place))
            found.append(Difference(kind, message, place))


def _beyond_padding(memory: Memory, addresses: np.ndarray) -> np.ndarray:
    return addresses[memory.rights[addresses // BLOCK * BLOCK] & WRITE == 0]
