"""Turn each handover between two pipes into a flag that the author does not use."""

from __future__ import annotations

from collections import defaultdict

from tvm import tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.options import Options
from tilelang_ascend.rewrite.value_ranges import ValueRanges, rewrite_with_facts
from tilelang_ascend.tile_ir import TileOp, ops_of
from tilelang_ascend.tile_ir.instructions import LIBRARY_ID
from tilelang_ascend.tile_ir.sync_ops import PipeBarrier, PipeFlag, PipeHandover, SetFlag, WaitFlag


def lower_handovers(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not any(ops_of(PipeHandover, func.body)):
        return func
    taken: dict[tuple[str, str], set[int]] = defaultdict(set)

    def note(stmt: tirx.Stmt, facts: ValueRanges) -> None:
        if (op := PipeFlag.of(stmt)) is not None:
            low, high = facts.bounds(op.id)
            taken[op.src, op.dst].update(range(max(low, 0), min(high + 1, LIBRARY_ID)))

    def lowered(op: PipeHandover) -> list[TileOp]:
        if options.auto_sync:  # Then every conflict gets a flag of its own.
            return []
        event = min({*range(LIBRARY_ID)} - taken[op.src, op.dst], default=None)
        if event is None:
            return [PipeBarrier("PIPE_ALL", span=op.span)]
        return [kind(event, op.src, op.dst, span=op.span) for kind in (SetFlag, WaitFlag)]

    rewrite_with_facts(func, note)
    return func.with_body(tile_ir.rewrite_ops(PipeHandover, func.body, lowered), func.span)
