"""About how much of UB is in use at each point of a kernel, before its memory is planned."""

from __future__ import annotations

import itertools
import math

import numpy as np
from tvm import ir, tirx

from tilelang_ascend.analysis.uses import own_uses, uses
from tilelang_ascend.tile_ir import Space, children, dtype_of, space_of, static_shape
from tilelang_ascend.tile_ir.layout import BLOCK_BYTES, bits, round_up

VECTOR_SPACES = (Space.UB, Space.SHARED, Space.FRAGMENT)


class Occupancy:
    """A buffer counts, with one slot, from its first use to its last."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        self.loops: dict[ir.Var, tuple[int, int]] = {}
        """When each loop starts and ends, by its variable."""
        lives: dict[ir.Var, list[int]] = {}
        depths: dict[ir.Var, int] = {}
        clock = itertools.count()

        def visit(stmt: tirx.Stmt, depth: int) -> None:
            start = next(clock)
            if isinstance(stmt, tirx.AllocBuffer) and space_of(stmt.buffer) in VECTOR_SPACES:
                lives[stmt.buffer], depths[stmt.buffer] = [], depth
            for child in children(stmt):
                visit(child, depth + isinstance(stmt, tirx.For))
            end = next(clock)
            if isinstance(stmt, tirx.For):
                self.loops[stmt.loop_var] = (start, end)
            # A buffer from outside a loop may carry a value all the way round it.
            for buffer in (uses if isinstance(stmt, tirx.For) else own_uses)(stmt).touched & lives.keys():
                if depths[buffer] <= depth:
                    lives[buffer] += [start, end]

        visit(func.body, 0)
        # By time: the bytes of the buffers that have been used by then, and of those last used before.
        changes = np.zeros((2, next(clock) + 1), np.int64)
        for buffer, times in lives.items():
            if times:
                changes[(0, 1), (min(times), max(times) + 1)] += bytes_of(buffer)
        self._begun, self._ended = changes.cumsum(axis=1)

    def during(self, loop: ir.Var) -> int:
        """The bytes of all the buffers that are in use at some time in the loop of this variable."""
        start, end = self.loops[loop]
        return int(self._begun[end] - self._ended[start])

    @property
    def peak(self) -> int:
        return int((self._begun - self._ended).max())


def bytes_of(buffer: ir.Var) -> int:
    """With each row padded to whole blocks, as it may be."""
    *rows, last = static_shape(buffer)
    return math.prod(rows) * round_up(-(-last * bits(dtype_of(buffer)) // 8), BLOCK_BYTES)
