"""What a nest needs to know of the function around it."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
from tvm import ir, tirx

from tilelang_ascend.analysis.uses import own_uses, uses
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Space, children, dtype_of, ops_of, space_of, static_shape, walk
from tilelang_ascend.tile_ir.layout import BLOCK_BYTES, bits, round_up
from tilelang_ascend.tile_ir.signatures import Gemm

VECTOR_SPACES = (Space.UB, Space.SHARED, Space.FRAGMENT)


@dataclass(frozen=True)
class Surroundings:
    written: frozenset[ir.Var]
    """The buffers that the function writes anywhere."""
    spare_bytes: int
    """How much UB the temporaries of one store may take."""
    keeps_rows: bool = False
    """Strips should hold every row, or the two vector cores could not take half of the rows each."""


def survey(func: tirx.PrimFunc, options: Options) -> dict[ir.Var, Surroundings]:
    """The room around each loop, by its variable."""
    places: dict[ir.Var, tuple[int, int]] = {}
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
            places[stmt.loop_var] = (start, end)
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
    begun, ended = changes.cumsum(axis=1)
    written = uses(func.body).writes
    has_gemm = any(ops_of(Gemm, func.body)) or any(
        isinstance(stmt, tirx.AllocBuffer) and space_of(stmt.buffer) == Space.L0C for stmt in walk(func.body)
    )

    def spare(start: int, end: int) -> int:
        if options.temporary_bytes:
            return options.temporary_bytes
        capacity = options.ub_bytes
        # Beside a gemm, the two vector cores may each take half of every tile, and it is not yet
        # known which buffers are in UB.
        if has_gemm:
            return 2 * capacity
        alive = int(begun[end] - ended[start])
        return max(capacity - alive, capacity // 8)

    return {var: Surroundings(written, spare(*place), has_gemm) for var, place in places.items()}


def bytes_of(buffer: ir.Var) -> int:
    """With each row padded to whole blocks, as it may be."""
    *rows, last = static_shape(buffer)
    return math.prod(rows) * round_up(-(-last * bits(dtype_of(buffer)) // 8), BLOCK_BYTES)
