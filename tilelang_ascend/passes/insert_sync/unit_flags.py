"""Unit flags: ordering the cube and the fixpipe on each 512 bytes of L0C, in place of events.

A flagged gemm waits until a piece is empty, and the last one of a tile marks it full. A flagged copy
waits until it is full, and marks it empty. So the copy trails the last gemm, and the next tile's first
gemm trails the copy. A piece that is filled and not drained would hang the core, so only tiles that are
always computed whole and copied whole, exactly once, qualify.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from tvm import ir, tirx

from tilelang_ascend.analysis.affine import VOLATILE
from tilelang_ascend.analysis.core_flow import CoreFlow, Loop, Step, Storage
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Space, const_int, layout, static_shape
from tilelang_ascend.tile_ir.signatures import Gemm, Move, UnitFlagMode


class UnitFlag(NamedTuple):
    mode: UnitFlagMode
    """keep, update, or update_if `condition` holds."""
    condition: ir.Expr = True


def unit_flags(program: CoreFlow, options: Options) -> dict[Step, UnitFlag]:
    flags: dict[Step, UnitFlag] = {}
    if options.optimize and options.auto_sync:
        for storage in program.on_chip():
            if storage.space is Space.L0C:
                found = _for_tile(program, storage)
                # If the library takes every mode for an update, only one gemm may fill a tile.
                all_update = all(x.mode == "update" for x in found.values())
                if all_update or not options.chip.has.update_only_unit_flags:
                    flags |= found
    return flags


def _for_tile(program: CoreFlow, tile: Storage) -> dict[Step, UnitFlag]:
    *gemms, drain = (access.step for access in tile.accesses)
    shape = static_shape(tile.buffer)
    assert tile.alloc is not None
    if not gemms or len(shape) != 2:
        return {}
    # An int8 gemm fills columns 32 at a time, and the copy would not drain those beyond the tile.
    if shape[0] % layout.FRACTAL_ROWS or shape[1] % layout.fractal_columns(tile.buffer):
        return {}
    if any(access.box != tile.whole for access in tile.accesses) or drain.block is not tile.alloc.block:
        return {}
    if not isinstance(drain.op, Move) or not drain.op.out.space.is_global:
        return {}
    if drain.op.out.static_shape != shape or not all(_fills(program, step, shape) for step in gemms):
        return {}
    lasts, block = [], gemms[-1].block
    while block is not drain.block:
        loop = block.owner
        if (
            not isinstance(loop, Loop)
            or loop.trips.low < 1
            or VOLATILE in (loop.first.depth, loop.trips.depth)
        ):
            return {}
        lasts.append(tirx.EQ(loop.stmt.loop_var, loop.stmt.min + loop.stmt.extent - 1))
        block = loop.block
    last = UnitFlag("update_if", functools.reduce(tirx.And, lasts)) if lasts else UnitFlag("update")
    return {**dict.fromkeys(gemms, UnitFlag("keep")), gemms[-1]: last, drain: UnitFlag("update")}


def _fills(program: CoreFlow, step: Step, shape: tuple[int, ...]) -> bool:
    op = step.op
    return (
        isinstance(op, Gemm) and (const_int(op.m), const_int(op.n)) == shape and program.linear(op.k).low > 0
    )
