"""Order the pipes of each core with flags and barriers.

`hazards` says which accesses conflict, `ordering` finds the edges that those need, `event_ids` fits them
into the hardware's flags, and `statements` writes them into the section.
"""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend.analysis.core_flow import Access, programs
from tilelang_ascend.errors import Location, warn
from tilelang_ascend.options import Options
from tilelang_ascend.passes.insert_sync.edges import Gap
from tilelang_ascend.passes.insert_sync.event_ids import EventIds
from tilelang_ascend.passes.insert_sync.hazards import Hazards
from tilelang_ascend.passes.insert_sync.ordering import find_edges
from tilelang_ascend.passes.insert_sync.statements import with_sync
from tilelang_ascend.passes.insert_sync.unit_flags import unit_flags
from tilelang_ascend.tile_ir import Semantics, ops_of, with_launch_body
from tilelang_ascend.tile_ir.sync_ops import CoreSignal


def insert_sync(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    sections, semantics = [], Semantics.of(func)
    for program in programs(func):
        ids = EventIds(program)
        flagged = unit_flags(program, options)
        hazards = Hazards(program, flagged, options, semantics)
        edges = find_edges(program, hazards)
        if semantics.signals_late and options.auto_sync and any(ops_of(CoreSignal, program.section)):
            for edge in edges:
                if edge.src == "PIPE_MTE2" and not edge.carried:
                    edge.signal = max(edge.signal, Gap(edge.wait.node))
        if hazards.added_unasked:
            _warn_of(*min(hazards.added_unasked, key=lambda pair: pair[1].index))
        sections.append(with_sync(program, ids.assign(edges), flagged, ids, options))
    return with_launch_body(func, *sections)


def _warn_of(earlier: Access, later: Access) -> None:
    first, second = (access.pipe.removeprefix("PIPE_") for access in (earlier, later))
    warn(
        f"no barrier or flag orders this use of {later.storage.name} on {second} after the one on {first} at "
        f"{Location.of(earlier.step.stmt)}. Huawei's Ascend C compiler by default adds those that vector ops "
        "and the scalar unit need, so they are added here too, wherever this kernel lacks one",
        later.step.stmt,
    )
