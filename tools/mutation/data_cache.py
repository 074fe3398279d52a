"""A scalar unit's data cache, at its least helpful: a line stays, and stays dirty, until a `dcci`."""

from __future__ import annotations

import dataclasses

import numpy as np

from ascend_sim.mlir import Op, Value
from tools.mutation.memory import Ref

_LINE_BYTES = 64


def argument_of(memref: Value) -> Value:
    while isinstance(memref.owner, Op) and memref.owner.operands:
        memref = memref.owner.operands[0]
    return memref


def uncached_arguments(function: Op) -> set[Value]:
    """Those that it writes or copies. The vendor's compiler takes their scalar loads past the cache."""
    users = (op for op in function.walk() if op.name.startswith("hivm.hir.") or op.name == "memref.store")
    return {argument_of(operand) for op in users for operand in op.operands}


class DataCache:
    def __init__(self) -> None:
        self._lines: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}  # In GM, and the copy.
        self._dirty: set[tuple[int, int]] = set()

    def cached(self, element: Ref, is_store: bool) -> Ref:
        """An element of GM, in the copy of its line. Each tensor is taken to start on a line."""
        per_line = _LINE_BYTES // len(element.bytes())
        line, offset = divmod(element.offset, per_line)
        key = (element.data.ctypes.data, line)
        if key not in self._lines:
            home = element.data[line * _LINE_BYTES :][:_LINE_BYTES]
            self._lines[key] = home, home.copy()
        if is_store:
            self._dirty.add(key)
        return dataclasses.replace(element, data=self._lines[key][1], offset=offset)

    def flush(self) -> None:
        for key in self._dirty:
            home, copy = self._lines[key]
            home[:] = copy
        self._lines.clear()
        self._dirty.clear()
