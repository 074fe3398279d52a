"""For unplanned text, allocate each buffer in the innermost loop whose iterations it does not outlive.

The vendor's compiler doubles only what is allocated inside a loop, and TileLang-Ascend moves
allocations there for that reason.
"""

from __future__ import annotations

from collections import defaultdict

from tvm import tirx

from tilelang_ascend.analysis.core_flow import Body, CoreFlow, programs, with_sections
from tilelang_ascend.analysis.liveness import Liveness
from tilelang_ascend.options import Options


def sink_buffers(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not options.auto_sync:
        return func
    return with_sections(func, map(_sunk, programs(func)))


def _sunk(program: CoreFlow) -> tirx.Stmt:
    liveness = Liveness(program)
    arrivals: dict[tuple[Body, int], list[tirx.Stmt]] = defaultdict(list)
    moved = set()
    for storage in program.on_chip():
        assert storage.alloc is not None
        for life in liveness.lifetimes(storage, split=False):
            if len(life.block.loops) > len(storage.alloc.block.loops) and not storage.is_controlled:
                moved.add(storage.alloc)
                arrivals[life.block, life.first.index].append(storage.alloc.stmt)
    return program.rebuild(
        lambda step: () if step in moved else [step.stmt],
        lambda block, index: arrivals.get((block, index), ()),
    )
