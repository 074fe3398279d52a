"""Play the flags of the channels between cores while compiling, as far as the kernel's text decides them.

A core's waits and sets do not depend on timing, so if one order of the cores gets stuck, all orders do.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.evaluation import Unknown, evaluate
from tilelang_ascend.analysis.uses import is_scalar_definition, own_uses, slice_for, uses
from tilelang_ascend.errors import CompileError, Location
from tilelang_ascend.passes.lower_channels.misuses import HINT
from tilelang_ascend.tile_ir import Core, Launch
from tilelang_ascend.tile_ir.early_exit import running_condition
from tilelang_ascend.tile_ir.restructure import keep_only
from tilelang_ascend.tile_ir.sync_ops import CoreFlag, CoreSignal, CoreWait

_MOST_STEPS = 5000  # for the whole kernel, to keep compiling quick
_CORES = ((Core.CUBE, 0), (Core.VECTOR, 0), (Core.VECTOR, 1))
_PEERS = ((1, 2), (0,), (0,))


def refuse_deadlocks(launch: Launch) -> None:
    body = keep_only(launch.body, slice_for(launch.body, lambda stmt: _flag_of(stmt) is not None))
    blocks = (tile_ir.const_int(launch.blocks) or 1) if launch.block in uses(body).reads else 1
    steps = iter(range(_MOST_STEPS))
    # The last block is the likeliest to differ from the first.
    for block in dict.fromkeys([0, blocks - 1, *range(min(blocks, _MOST_STEPS))]):
        programs = [
            _flags(body, core, {launch.block: block, launch.vector_core: vid}, steps) for core, vid in _CORES
        ]
        with contextlib.suppress(Unknown):
            if waits := _play(programs):
                raise _explained(waits)


def _flag_of(stmt: tirx.Stmt) -> CoreFlag | None:
    op = CoreFlag.of(stmt)
    return op if op is not None and op.channel is not None else None


def _flags(
    body: tirx.Stmt, core: Core, values: dict[ir.Var, Any], steps: Iterator[int]
) -> Iterator[CoreFlag]:
    """The sets and waits of one core, in order. It raises Unknown where they depend on the arguments."""
    for stmt in tile_ir.statements(body):
        if next(steps, None) is None:
            raise Unknown
        if isinstance(stmt, tirx.For):
            start, extent = (int(evaluate(x, values)) for x in (stmt.min, stmt.extent))
            for values[stmt.loop_var] in range(start, start + extent):
                if (running := running_condition(stmt)) is not None and not evaluate(running, values):
                    break
                yield from _flags(stmt.body, core, values, steps)
        elif isinstance(stmt, tirx.IfThenElse):
            arm = stmt.then_case if evaluate(stmt.condition, values) else stmt.else_case
            yield from _flags(arm, core, values, steps)
        elif isinstance(stmt, tirx.AttrStmt) and tile_ir.core_of(stmt) in (None, core):
            yield from _flags(stmt.body, core, values, steps)
        elif is_scalar_definition(stmt):
            (var,) = own_uses(stmt).writes
            try:
                values[var] = evaluate(stmt.value, values)
            except Unknown:
                values.pop(var, None)
        elif (flag := _flag_of(stmt)) is not None:
            yield flag


def _play(programs: list[Iterator[CoreFlag]]) -> list[CoreWait]:
    """The waits at which cores are stuck when none can go on."""
    pending: Counter[tuple[int, int, int | None]] = Counter()  # by sender, receiver and id
    at = [next(program, None) for program in programs]
    has_moved = True
    while has_moved:
        has_moved = False
        for core, op in enumerate(at):
            if op is None:
                continue
            flag = tile_ir.const_int(op.id)
            if isinstance(op, CoreSignal):
                pending.update((core, peer, flag) for peer in _PEERS[core])
            elif all(pending[peer, core, flag] for peer in _PEERS[core]):
                pending.subtract((peer, core, flag) for peer in _PEERS[core])
            else:
                continue
            at[core], has_moved = next(programs[core], None), True
    return [op for op in at if isinstance(op, CoreWait)]


def _explained(waits: list[CoreWait]) -> CompileError:
    # A full channel is the likelier cause of a circle. Tiles left over are only a result of the others.
    first, *others = sorted(waits, key=lambda wait: (wait.awaits == "drain", wait.awaits == "tile"))
    message = str(first.if_stuck)
    other = next((wait for wait in others if wait.if_stuck != first.if_stuck), None)
    if other is not None and other.awaits != "drain":
        message += f"\nits other end waits for the channel {other.channel}, at {Location.of(other)}"
    return CompileError(message, first, HINT)
