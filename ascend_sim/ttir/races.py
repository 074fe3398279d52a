"""Finds accesses of different programs to one element that nothing orders.

Programs run one after another, and their accesses are numbered from 1 as they happen. So an access belongs
to another program exactly if its number is below the first of this one.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.events import ATOMIC, READ, WRITE
from ascend_sim.mlir import Op

_CONFLICTS = {READ: (WRITE, ATOMIC), WRITE: (WRITE, ATOMIC, READ), ATOMIC: (WRITE, READ)}

#: For each kind of access, and each element of a storage: the last write, or the first of the others since.
Marks = dict[int, Array]


class AccessOrder:
    def __init__(self) -> None:
        self.ops: list[Op | None] = [None]  # By number.
        self._firsts: list[int] = []  # By program.
        self._last_atomic: dict[Hashable, int] = {}
        self._follows: dict[int, list[tuple[int, int]]] = defaultdict(list)  # By program: (own, earlier).
        self._has_listened = False

    def begin_program(self) -> None:
        self._firsts.append(len(self.ops))
        self._has_listened = False

    def program_of(self, access: int) -> int:
        return bisect_right(self._firsts, access) - 1

    def number(self, op: Op) -> int:
        self.ops.append(op)
        return len(self.ops) - 1

    def signal(self, element: Hashable, access: int, listens: bool) -> None:
        """An atomic on one element, as of a lock or a counter. It `listens` if its old value is used."""
        if earlier := self._last_atomic.get(element):
            self._follows[len(self._firsts) - 1].append((access, earlier))
        self._last_atomic[element] = access
        self._has_listened |= listens

    def conflict(
        self, marks: Marks, size: int, mode: int, access: int, at: Array, changes: Array | None = None
    ) -> tuple[int, int] | None:
        """Note an access to the elements `at`. If it races, returns the earlier access and an element.

        A write races only where it `changes` a value.
        """
        for other in _CONFLICTS[mode]:
            if other not in marks or not (earlier := marks[other][at]).any():
                continue
            foreign = (earlier > 0) & (earlier < self._firsts[-1])
            if changes is not None:
                foreign &= changes
            if not foreign.any():
                continue
            for number in np.unique(earlier[foreign]).tolist():
                if not self._is_ordered(number):
                    return number, int(at[foreign & (earlier == number)][0])
            if mode == WRITE:
                marks[other][at[foreign]] = 0
        _mark(marks, size, mode, access, lambda marks: marks, at)
        return None

    def claim(self, marks: Marks, size: int, mode: int, op: Op, among: Callable[[Array], Array]) -> bool:
        """Note an access to the elements that `among` views, unless `conflict` would have to judge it."""
        for other in _CONFLICTS[mode]:
            if other not in marks or not np.count_nonzero(earlier := among(marks[other])):
                continue
            if ((earlier > 0) & (earlier < self._firsts[-1])).any():
                return False
        _mark(marks, size, mode, self.number(op), among, ...)
        return True

    def _is_ordered(self, access: int) -> bool:
        """Whether a chain of atomics leads from `access` to what this program does now."""
        if not self._has_listened:
            return False
        target = self.program_of(access)
        known: dict[int, int] = {}
        pending = [len(self.ops)]
        while pending:
            latest = pending.pop()
            program = self.program_of(latest)
            if program == target and latest >= access:
                return True
            if program > target and known.get(program, 0) < latest:
                known[program] = latest
                pending += (earlier for own, earlier in self._follows[program] if own <= latest)
        return False


def _mark(marks: Marks, size: int, mode: int, access: int, among: Callable[[Array], Array], at: Any) -> None:
    if mode not in marks:
        marks[mode] = np.zeros(size, np.int32)
    own = among(marks[mode])
    own[at] = access if mode == WRITE else np.where(first := own[at], first, access)
