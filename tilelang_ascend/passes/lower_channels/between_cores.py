"""The flags of a channel whose two ends are on different kinds of core."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from tvm import tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.flag_ids import FREE_IDS, unused_flag_ids
from tilelang_ascend.analysis.uses import uses
from tilelang_ascend.errors import CompileError
from tilelang_ascend.passes.lower_channels.misuses import CONSUMED_EARLY, LEFT_OVER, OVERFILLED
from tilelang_ascend.tile_ir import Core, Space
from tilelang_ascend.tile_ir.annotations import BufferNotes
from tilelang_ascend.tile_ir.restructure import rewrite_sequences
from tilelang_ascend.tile_ir.sync_ops import CoreSignal, CoreWait, Pipe
from tilelang_ascend.tile_ir.walk import Piece

_MOST_PENDING = 15  # what a cross-core counter holds
_LOAD_PIPE: Pipe = "PIPE_MTE2"
_STORE_PIPES: dict[Core, Pipe] = {Core.CUBE: "PIPE_FIX", Core.VECTOR: "PIPE_MTE3"}


def add_channel_flags(body: tirx.Stmt, ring: tirx.AllocBuffer) -> tuple[tirx.Stmt, bool]:
    """`body` with the flags that the channel needs, and whether it needs any."""
    ends: dict[str | None, dict[Core | None, list[tirx.Stmt]]] = defaultdict(lambda: defaultdict(list))
    for slot, core in _slots(body, BufferNotes.of(ring).channel, None):
        ends[BufferNotes.of(slot).role][core].append(slot)
    producers, consumers = ends["produce"], ends["consume"]
    if len(producers.keys() | consumers.keys()) < 2:
        return body, False
    _check(ring, producers, consumers)
    (producer,), (consumer,) = producers, consumers
    assert producer is not None and consumer is not None
    full, free = _unused_ids(body, ring)
    # Each slot waits for one flag before its first use, and sets the other after its last.
    protocol = {slot.buffer: (free, full, _STORE_PIPES[producer]) for slot in producers[producer]}
    protocol |= {slot.buffer: (full, free, _LOAD_PIPE) for slot in consumers[consumer]}
    depth = tile_ir.static_shape(ring.buffer)[0]
    name = str(ring.buffer.name)
    misuses = {"room": OVERFILLED.format(depth), "tile": CONSUMED_EARLY, "drain": LEFT_OVER}

    def signal(flag: int, pipe: Pipe, at: tirx.Stmt) -> CoreSignal:
        return CoreSignal(flag, pipe, channel=name, span=at.span)

    def wait(flag: int, pipe: Pipe, at: tirx.Stmt, awaits: Literal["room", "tile", "drain"]) -> CoreWait:
        if_stuck = f"the channel {name} {misuses[awaits]}"
        return CoreWait(flag, pipe, channel=name, awaits=awaits, if_stuck=if_stuck, span=at.span)

    def bracket(stmts: list[tirx.Stmt]) -> list[Piece]:
        before: dict[int, list[Piece]] = defaultdict(list)
        last_set: dict[int, int] = defaultdict(int)
        for place, stmt in enumerate(stmts):
            if isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in protocol:
                awaited, signalled, pipe = protocol[stmt.buffer]
                users = [i for i, later in enumerate(stmts) if stmt.buffer in uses(later).touched]
                # The counters say how many slots are done, not which: they must be given up in order.
                last_set[signalled] = max(last_set[signalled], place + 1, *(i + 1 for i in users))
                before[place + 1].append(wait(awaited, pipe, stmt, "room" if awaited == free else "tile"))
                before[last_set[signalled]].append(signal(signalled, pipe, stmt))
            elif stmt.same_as(ring):
                credits = [signal(free, _LOAD_PIPE, ring)] * depth
                debts = [wait(free, _STORE_PIPES[producer], ring, "drain")] * depth
                before[place + 1].append(tile_ir.core_section(consumer, tile_ir.seq(credits), ring.span))
                stmts = [*stmts, tile_ir.core_section(producer, tile_ir.seq(debts), ring.span)]
        return [
            piece for place, stmt in enumerate([*stmts, tile_ir.seq([])]) for piece in (*before[place], stmt)
        ]

    return rewrite_sequences(body, bracket), True


def _slots(stmt: tirx.Stmt, number: int | None, core: Core | None) -> Iterator[tuple[tirx.Stmt, Core | None]]:
    if BufferNotes.of(stmt).slot_of == number:
        yield stmt, core
    for child in tile_ir.children(stmt):
        yield from _slots(child, number, tile_ir.core_of(stmt) or core)


def _check(ring: tirx.AllocBuffer, *ends: dict[Core | None, list[tirx.Stmt]]) -> None:
    name = ring.buffer.name
    if any(len(end) != 1 or None in end for end in ends):
        raise CompileError(
            f"the channel {name} must be produced by one kind of core and consumed by one kind",
            ring,
            "put all its produce() calls under one kind of T.Scope, and all its consume() calls under one",
        )
    if tile_ir.space_of(ring.buffer) is not Space.WORKSPACE:
        raise CompileError(
            f"the channel {name} passes between the cube and the vector cores, which share only GM",
            ring,
            'give it scope="workspace", and copy into and out of its slots',
        )
    if tile_ir.static_shape(ring.buffer)[0] > _MOST_PENDING:
        raise CompileError(f"a channel between cores has a depth of at most {_MOST_PENDING}", ring)


def _unused_ids(body: tirx.Stmt, ring: tirx.AllocBuffer) -> list[int]:
    if len(free := unused_flag_ids(body)) < 2:
        raise CompileError(
            f"no two cross-core flags are left for the channel {ring.buffer.name}",
            ring,
            f"a channel between cores takes 2 of the {len(FREE_IDS)} ids, "
            "and the kernel's own must be constants",
        )
    return free[:2]
