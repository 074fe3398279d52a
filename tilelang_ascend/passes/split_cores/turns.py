"""Make the blocks take turns at the atomics whose old values are used.

An atomic store gives nothing back, so the old value is a load before it, under the library's lock. That lock
is a counter that passes from each block to the next (SyncBlockLock.cpp). So every block must take it exactly
once, outside all loops and branches, and one stretch of the program holds all such atomics.
"""

from __future__ import annotations

import math

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.errors import CompileError, warn
from tilelang_ascend.passes.split_cores.flags import WHOLE_CORE, FlagIds, flag_ops
from tilelang_ascend.tile_ir import Core, Launch, ops_of
from tilelang_ascend.tile_ir.restructure import bounding_shape, when
from tilelang_ascend.tile_ir.signatures import Atomic, Copy, Producer
from tilelang_ascend.tile_ir.sync_ops import CoreSignal, CoreWait, Lock, Unlock
from tilelang_ascend.tile_ir.walk import Piece

_FEW_ELEMENTS = 256


def refuse_fetches_on_cube(body: tirx.Stmt) -> None:
    for section in (stmt for stmt in tile_ir.walk(body) if tile_ir.core_of(stmt) is Core.CUBE):
        for fetch in _fetches(section):
            raise CompileError(
                f"{_call(fetch, section)} cannot return the old value on a cube core, which has no lock",
                fetch,
                'leave the result unused, or make the call under T.Scope("Vector")',
            )


def taking_turns(programs: dict[Core, tirx.Stmt], launch: Launch, is_shared: bool) -> dict[Core, tirx.Stmt]:
    """With `is_shared`, the two vector cores of a block share one program's work."""
    program, is_mixed = programs.get(Core.VECTOR, tile_ir.seq([])), len(programs) > 1
    if not (fetches := _fetches(program)) or (tile_ir.const_int(launch.blocks) == 1 and not is_mixed):
        return programs
    tensors, span = {fetch.source.buffer for fetch in fetches}, fetches[0].span
    stmts = tile_ir.statements(program)
    places = [
        place
        for place, stmt in enumerate(stmts)
        if _fetches(stmt) or any(op.out.buffer in tensors for op in ops_of(Atomic, stmt))
    ]
    held = tile_ir.seq(stmts[places[0] : places[-1] + 1])
    waits, call = list(ops_of(CoreWait, held)), _call(fetches[0], program)
    for wait in waits:
        if wait.mode == "inter_block" or not is_shared:
            raise CompileError(
                f"{call} returns the old value under a lock, which this core would hold while it waits here",
                wait,
                "put all the atomics on that tensor before the wait, or all after it, outside its loop",
            )
    if tile_ir.const_int(launch.blocks) != 1 and any(map(_is_heavy, ops_of(Producer, held))):
        warn(
            f"{call} returns the old value under a lock, so the blocks run one at a time from the first such "
            "atomic to the last, with the loops around them; move other work on tiles out of that stretch",
            fetches[0],
        )
    lock, unlock = Lock(is_mixed, span=span), Unlock(is_mixed, span=span)
    pieces: list[Piece] = [lock, held, unlock]
    if waits:  # The two cores wait for each other inside, so the second holds the lock for both.
        vid, flag = launch.vector_core, FlagIds(tile_ir.seq(programs.values())).take()
        meet = [
            x
            for kind in (CoreSignal, CoreWait)
            for x in flag_ops(kind, flag, WHOLE_CORE, span, "inter_subblock")
        ]
        pieces = [lock, when(vid == 0, [unlock], span), *meet, held, *meet, when(vid == 1, [unlock], span)]
    return programs | {Core.VECTOR: tile_ir.seq([*stmts[: places[0]], *pieces, *stmts[places[-1] + 1 :]])}


def _fetches(body: tirx.Stmt) -> list[Copy]:
    return [op for op in ops_of(Copy, body) if op.fetches]


def _call(fetch: Copy, body: tirx.Stmt) -> str:
    tensor: ir.Var = fetch.source.buffer
    return f"T.atomic_{next(op.kind for op in ops_of(Atomic, body) if op.out.buffer.same_as(tensor))}"


def _is_heavy(op: Producer) -> bool:
    """Whether it is more than an atomic or a few numbers."""
    if isinstance(op, Atomic) or (isinstance(op, Copy) and op.fetches):
        return False
    tile = next(region for region in reversed(op.regions) if not region.space.is_global)
    return math.prod(bounding_shape(tile)) > _FEW_ELEMENTS
