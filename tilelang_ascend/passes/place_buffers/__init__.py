"""Give every buffer a memory, and every copy a route that the hardware has.

A cube core has L1 and L0C, a vector core has UB, and only GM lies between them. So a tile that both
use gets a home in one memory and a mirror in the other, and a copy between them goes through a
workspace buffer in GM. The kernel stays one sequential program; `split_cores` divides it later.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import is_split_by_hand
from tilelang_ascend.errors import CompileError
from tilelang_ascend.options import Options
from tilelang_ascend.passes.place_buffers.accumulators import clear_on_the_cube, isolate_accumulators
from tilelang_ascend.passes.place_buffers.corners import clobbered_accumulators
from tilelang_ascend.passes.place_buffers.memories import (
    choose_memories,
    mirror_for_cube_scalars,
    place_l0_operands,
)
from tilelang_ascend.passes.place_buffers.prints import hide_prints, reveal_prints
from tilelang_ascend.passes.place_buffers.routes import check_spaces, route_copies
from tilelang_ascend.tile_ir import Launch, Semantics, Space, allocations, ops_of, with_launch_body
from tilelang_ascend.tile_ir.annotations import BufferNotes
from tilelang_ascend.tile_ir.restructure import buffer_like
from tilelang_ascend.tile_ir.signatures import CubeOp, Move


def place_buffers(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    launch = Launch.of(func)
    by_hand = is_split_by_hand(launch.body)
    movable = {Space.SHARED, Space.FRAGMENT}
    if Semantics.of(func).allocators_are_hints and not by_hand:
        movable |= {Space.UB, Space.L1, Space.L0C}
    body, clobbered = _without_lost_lanes(func, by_hand)
    body = place_l0_operands(body)
    if not by_hand:
        body = _freed(body, _copied_out_of_l1(body))[0]
    body = choose_memories(hide_prints(isolate_accumulators(body, movable, clobbered)), movable)
    body = reveal_prints(body, launch.vector_core, options.prints_from_gm)
    body = route_copies(clear_on_the_cube(body), launch.vector_core, by_hand)
    check_spaces(body)
    if not by_hand:
        body = mirror_for_cube_scalars(body)
    return with_launch_body(func, body)


def _without_lost_lanes(func: tirx.PrimFunc, by_hand: bool) -> tuple[tirx.Stmt, Collection[ir.Var]]:
    """The body, and the accumulators that move to UB so that a gemm leaves their other lanes alone."""
    clobbers = clobbered_accumulators(func)
    body, moved = _freed(Launch.of(func).body, () if by_hand else clobbers)
    for buffer, clobber in clobbers.items():
        if buffer not in moved and not clobber.is_leftover:
            raise CompileError(
                f"this gemm covers part of {buffer.name}, but the cube also overwrites the rows below it "
                "and the columns just beside it, which hold an earlier result that is read later",
                clobber.gemm,
                hint="give the gemm an accumulator of its own, or copy out only the part that it covers",
            )
    return _with_lost_lanes_marked(body, clobbers.keys() - moved.keys()), set(moved.values())


def _with_lost_lanes_marked(body: tirx.Stmt, buffers: Collection[ir.Var]) -> tirx.Stmt:
    """A tail may read the lanes that it overwrote, and mask them. The simulator sees if it does not."""

    def marked(op: CubeOp) -> list[CubeOp] | None:
        return [replace(op, loses_lanes=True)] if op.out.buffer in buffers else None

    return tile_ir.rewrite_ops(CubeOp, body, marked) if buffers else body


def _copied_out_of_l1(body: tirx.Stmt) -> set[ir.Var]:
    """The library cannot do that safely, so these tiles need a home in UB."""
    copies = (op for op in ops_of(Move, body) if op.out.space.is_global)
    return {op.source.buffer for op in copies if op.source.space is Space.L1}


def _freed(body: tirx.Stmt, buffers: Collection[ir.Var]) -> tuple[tirx.Stmt, dict[ir.Var, ir.Var]]:
    """Let the compiler place `buffers`, apart from those with an address or in a channel."""
    allocs = allocations(body) if buffers else ()
    free = {
        alloc.buffer: buffer_like(alloc.buffer, Space.SHARED)
        for alloc in allocs
        if alloc.buffer in buffers and not BufferNotes.of(alloc).is_pinned
    }
    return tile_ir.substitute(body, free), free
