"""Loops that may stop early: the one form that `while`, `break` and `return` leave in the tile IR.

Such a loop has the note `stops_early` and the extent `Select(running, trips, 0)`, which is read again before
each iteration. `running` loads only mutable scalars, and `trips` loads nothing. An iteration always runs to
its end, so whatever a pass puts into the body stays balanced. To a pass that knows nothing of this, it is a
loop of at most `trips` iterations whose length it cannot foresee, which is true.
"""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend.tile_ir.annotations import LoopNotes
from tilelang_ascend.tile_ir.exprs import as_expr, const_int
from tilelang_ascend.tile_ir.walk import changed

ENDLESS = 2**31 - 1
"""The `trips` of a loop that only `running` ends."""


def only_while(running: ir.Expr, loop: tirx.For) -> tirx.For:
    """`loop`, which starts no iteration once `running` is false."""
    if (before := running_condition(loop)) is not None:
        running = tirx.And(before, running)
    extent = tirx.Select(running, most_trips(loop.extent) if before is not None else loop.extent, as_expr(0))
    return changed(loop, extent=extent, annotations=replace(LoopNotes.of(loop), stops_early=True).encoded())


def running_condition(stmt: tirx.Stmt) -> ir.Expr | None:
    """None unless `stmt` is a loop that may stop early."""
    return stmt.extent.condition if isinstance(stmt, tirx.For) and LoopNotes.of(stmt).stops_early else None


def most_trips(extent: ir.Expr) -> ir.Expr:
    """The extent of any loop, as it is wherever the body runs."""
    may_be_skipped = isinstance(extent, tirx.Select) and const_int(extent.false_value) == 0
    return extent.true_value if may_be_skipped else extent
