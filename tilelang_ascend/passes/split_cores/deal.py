"""Give a core to the flags and barriers that stand in no section, and whose pipes do not decide it."""

from __future__ import annotations

from collections import defaultdict

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import core_needed, cores_needed
from tilelang_ascend.tile_ir import Core, TileOp, core_section, ops_of
from tilelang_ascend.tile_ir.restructure import with_children
from tilelang_ascend.tile_ir.sync_ops import (
    CoreFlag,
    CoreSignal,
    CoreWait,
    LaunchBarrier,
    PipeBarrier,
    PipeFlag,
    Sync,
)

# The ids that Ascend C's SyncAll takes, and so the ones that its users leave free.
_AMONG_CUBES, _TO_CUBE, _FROM_CUBE = 11, 12, 13


def deal_sync(body: tirx.Stmt, follows_last_op: bool) -> tirx.Stmt:
    """With `follows_last_op`, a barrier goes where the op before it does. If not, to all that work near."""
    last: Core | None = None
    waiters = _waiters(body)

    def owners(op: Sync, near: set[Core]) -> set[Core]:
        if isinstance(op, CoreWait) and len(found := waiters[tile_ir.const_int(op.id)] & cores) == 1:
            return found
        if isinstance(op, PipeFlag) or getattr(op, "pipe", "") == "PIPE_MTE3":  # A cube core stores by FIX.
            return {Core.VECTOR if Core.VECTOR in cores else Core.CUBE}
        return {last} if last and (follows_last_op or isinstance(op, CoreFlag)) else near

    def dealt(stmt: tirx.Stmt, near: set[Core]) -> tirx.Stmt:
        nonlocal last
        if core := tile_ir.core_of(stmt) or core_needed(stmt):
            last = core
            return stmt
        if (op := Sync.of(stmt)) is not None and not isinstance(op, LaunchBarrier):
            chosen = owners(op, near)
            return tile_ir.seq(core_section(core, stmt, stmt.span) for core in Core if core in chosen)
        inner = tile_ir.children(stmt)
        near = cores_needed(stmt) or near if inner else near
        return with_children(stmt, [dealt(child, near) for child in inner])

    cores = cores_needed(body) or {Core.VECTOR}
    return dealt(body, cores) if any(ops_of(Sync, body)) else body


def _waiters(body: tirx.Stmt) -> dict[int | None, set[Core]]:
    """For each constant id of a cross-core flag, the cores that are sent it."""
    found: dict[int | None, set[Core]] = defaultdict(set)
    for stmt in tile_ir.walk(body):
        if (op := CoreSignal.of(stmt)) is not None and (flag := tile_ir.const_int(op.id)) is not None:
            sender = {Core.VECTOR} if op.pipe == "PIPE_MTE3" else cores_needed(stmt)
            found[flag] |= (set(Core) - sender if op.mode == "intra_block" else sender) or set(Core)
    return found


def lower_launch_barriers(body: tirx.Stmt) -> tirx.Stmt:
    """The vector cores report to their cube core, the cube cores meet, and each releases its own two."""

    def section(core: Core, span: ir.Span | None, *ops: TileOp) -> tirx.Stmt:
        return core_section(core, tile_ir.seq([PipeBarrier("PIPE_ALL", span=span), *ops]), span)

    def lowered(op: LaunchBarrier) -> list[tirx.Stmt]:
        at = op.span
        cube = (
            CoreWait(_TO_CUBE, "PIPE_S", span=at),
            CoreSignal(_AMONG_CUBES, "PIPE_FIX", "inter_block", span=at),
            CoreWait(_AMONG_CUBES, "PIPE_S", "inter_block", span=at),
            CoreSignal(_FROM_CUBE, "PIPE_FIX", span=at),
        )
        vector = CoreSignal(_TO_CUBE, "PIPE_MTE3", span=at), CoreWait(_FROM_CUBE, "PIPE_S", span=at)
        return [section(Core.CUBE, at, *cube), section(Core.VECTOR, at, *vector)]

    return tile_ir.rewrite_ops(LaunchBarrier, body, lowered) if any(ops_of(LaunchBarrier, body)) else body
