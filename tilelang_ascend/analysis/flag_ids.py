"""The budget of cross-core flag ids, which the author, the passes and the front ends all draw on."""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend.tile_ir import const_int, ops_of, simplify
from tilelang_ascend.tile_ir.sync_ops import CoreFlag

FREE_IDS = range(14)
BARRIER_IDS = (14, 15)
"""The vendor's compiler keeps these for barriers on all cores, and so do we."""


def unused_flag_ids(*bodies: tirx.Stmt) -> list[int]:
    """In rising order. An id that is not constant may be any, and so leaves none."""
    taken = {const_int(simplify(op.id)) for body in bodies for op in ops_of(CoreFlag, body)}
    return [] if None in taken else [flag for flag in FREE_IDS if flag not in taken]
