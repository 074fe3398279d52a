"""Where the language does not reuse memory, refuse buffers that do not fit side by side."""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.capacity import check_fit
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Semantics, Space, allocations, layout
from tilelang_ascend.tile_ir.annotations import BufferNotes


def check_footprint(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if Semantics.of(func).plans_memory or options.memory_planning:
        return func
    chip = options.chip
    own = [stmt for stmt in allocations(func.body) if not BufferNotes.of(stmt).temporary]
    for space, capacity in {
        Space.UB: chip.ub_bytes,
        Space.L1: chip.l1_bytes,
        Space.L0C: chip.l0c_bytes,
    }.items():
        sizes = {s: layout.size_bytes(s.buffer) for s in own if tile_ir.space_of(s.buffer) is space}
        check_fit(space, sizes, capacity, options)
    return func
