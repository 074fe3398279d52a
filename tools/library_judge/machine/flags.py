"""A core's event flags, which the kernel and the library share.

Pipes run in program order here, so races are not judged. What shows is the library using an id that
the kernel holds, or waiting for one that the kernel never set.
"""

from __future__ import annotations

from tools.library_judge.machine.log import Log

PIPES = {0: "S", 1: "V", 2: "M", 3: "MTE1", 4: "MTE2", 5: "MTE3", 6: "ALL", 10: "FIX"}

Flag = tuple[str, str, int]


class Flags:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._pending: dict[Flag, int] = {}

    def set(self, flag: Flag, by_library: bool) -> None:
        pending = self._pending.get(flag, 0)
        if by_library and pending:
            state = "is set already" if pending > 0 else "the kernel is waiting for"
            self._log.differ("flag", f"the library sets {_named(flag)}, which {state}")
        self._pending[flag] = pending + 1

    def wait(self, flag: Flag, by_library: bool) -> None:
        pending = self._pending.get(flag, 0)
        if by_library and pending <= 0:
            self._log.differ("flag", f"the library waits for {_named(flag)}, which nothing has set")
        self._pending[flag] = pending - 1


def _named(flag: Flag) -> str:
    return "the flag {} to {}, id {}".format(*flag)
