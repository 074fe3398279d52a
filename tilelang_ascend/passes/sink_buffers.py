"""For unplanned text, allocate each buffer in the innermost loop whose iterations it does not outlive.

The vendor's compiler doubles only what is allocated inside a loop, and TileLang-Ascend moves
allocations there for that reason.
"""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend.analysis.core_flow import CoreFlow, Node, Step, programs
from tilelang_ascend.analysis.liveness import Liveness
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import with_launch_body


def sink_buffers(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not options.auto_sync:
        return func
    return with_launch_body(func, *map(_sunk, programs(func)))


def _sunk(program: CoreFlow) -> tirx.Stmt:
    liveness = Liveness(program)
    moves: dict[Step, Node] = {}
    for storage in program.on_chip():
        assert storage.alloc is not None
        for life in liveness.lifetimes(storage, split=False):
            if len(life.block.loops) > len(storage.alloc.block.loops) and not storage.is_controlled:
                moves[storage.alloc] = life.first
    return program.with_moved(moves)
