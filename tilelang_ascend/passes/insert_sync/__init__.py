"""Order the pipes of each core with flags and barriers.

`hazards` says which accesses conflict, `ordering` finds the edges that those need, `event_ids` fits them
into the hardware's flags, and `statements` writes them into the section.
"""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend.analysis.core_flow import programs
from tilelang_ascend.options import Options
from tilelang_ascend.passes.insert_sync.event_ids import EventIds
from tilelang_ascend.passes.insert_sync.hazards import Hazards
from tilelang_ascend.passes.insert_sync.ordering import find_edges
from tilelang_ascend.passes.insert_sync.statements import with_sync
from tilelang_ascend.passes.insert_sync.unit_flags import unit_flags
from tilelang_ascend.tile_ir import with_launch_body


def insert_sync(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    sections = []
    for program in programs(func):
        ids = EventIds(program)
        flagged = unit_flags(program, options)
        edges = ids.assign(find_edges(program, Hazards(program, flagged, options)))
        sections.append(with_sync(program, edges, flagged, ids, options))
    return with_launch_body(func, *sections)
