"""Flags and locks between cores. They only order the run, and are not judged."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from tools.library_judge.machine.core import Core

LOCKS = re.compile("sync_block_(un)?lock|free_lock_var")
"""These functions of the library spin, which the host cannot interleave."""


class Signals:
    """A flag reaches a core once all the cores that should send it have done so."""

    def __init__(self) -> None:
        self.moves = 0
        self._sent: Counter[tuple[str, int, int, bool, int]] = Counter()
        self._taken: Counter[tuple[str, str, int]] = Counter()
        self._turns: Counter[int] = Counter()

    def set(self, core: Core, flag: int, mode: str) -> None:
        self._sent[mode, flag, core.block, core.is_cube, core.sub_block] += 1
        self.moves += 1

    def wait(self, core: Core, flag: int) -> Iterator[None]:
        while not any(self._take(core, flag, mode, senders) for mode, senders in _senders(core)):
            yield
        self.moves += 1

    def lock(self, core: Core, function: str, address: int) -> Iterator[None]:
        """As SyncBlockLock.cpp does, the word at `address` counts the cores that have had their turn."""
        turn = core.block
        if "with_subblock" in function:
            turn = turn * len(core.vector_cores) + core.sub_block
        if "free" in function and self._turns[address] > turn:
            return
        while "unlock" not in function and self._turns[address] != turn:
            yield
        if "unlock" in function or "free" in function:
            self._turns[address] = turn + 1
        self.moves += 1

    def _take(self, core: Core, flag: int, mode: str, senders: Iterator[tuple[int, bool, int]]) -> bool:
        taken = self._taken[core.name, mode, flag]
        if min((self._sent[mode, flag, *sender] for sender in senders), default=0) <= taken:
            return False
        self._taken[core.name, mode, flag] += 1
        return True


def _senders(core: Core) -> Iterator[tuple[str, Iterator[tuple[int, bool, int]]]]:
    """For each mode, the block, the kind and the sub-block of the cores that `core` hears from."""
    alike = [other.sub_block for other in core.group if other.is_cube == core.is_cube]
    others = [other.sub_block for other in core.group if other.is_cube != core.is_cube]
    blocks = range(core.device.blocks)
    yield "INTRA_BLOCK_SYNCHRONIZATION", ((core.block, not core.is_cube, sub) for sub in others)
    yield "INTER_SUBBLOCK_SYNCHRONIZATION", ((core.block, core.is_cube, sub) for sub in alike)
    yield "INTER_BLOCK_SYNCHRONIZATION", ((block, core.is_cube, sub) for block in blocks for sub in alike)
