"""Give every buffer a memory, and every copy a route that the hardware has.

A cube core has L1 and L0C, a vector core has UB, and only GM lies between them. So a tile that both
use gets a home in one memory and a mirror in the other, and a copy between them goes through a
workspace buffer in GM. The kernel stays one sequential program; `split_cores` divides it later.
"""

from __future__ import annotations

from dataclasses import replace

from tvm import tirx

from tilelang_ascend.analysis.cores import is_split_by_hand
from tilelang_ascend.options import Options
from tilelang_ascend.passes.place_buffers.accumulators import clear_on_the_cube, isolate_accumulators
from tilelang_ascend.passes.place_buffers.homes import assign_homes, mirror_for_cube_scalars
from tilelang_ascend.passes.place_buffers.routes import check_spaces, route_copies
from tilelang_ascend.tir import Launch, Space


def place_buffers(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    launch = Launch.of(func)
    by_hand = is_split_by_hand(launch.body)
    movable = {Space.SHARED, Space.FRAGMENT}
    if options.mode == "developer" and not by_hand:
        movable |= {Space.UB, Space.L1, Space.L0C}  # in that mode an allocator's name is only a hint
    body = assign_homes(isolate_accumulators(launch.body, movable), movable)
    body = route_copies(clear_on_the_cube(body), launch.vector_core, by_hand)
    check_spaces(body)
    if not by_hand:
        body = mirror_for_cube_scalars(body)
    return func.with_body(replace(launch, body=body).to_stmt(), func.span)
