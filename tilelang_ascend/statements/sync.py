"""Flags and barriers, inside a core and between cores."""

from __future__ import annotations

from typing import Any, get_args

from tvm import ir

from tilelang_ascend.tile_ir import const_int
from tilelang_ascend.tile_ir.instructions import EVENT_IDS
from tilelang_ascend.tile_ir.sync_ops import CoreFlag, CoreFlagMode, Pipe, PipeBarrier, PipeFlag, PipeHandover
from tilelang_ascend.tracing.builder import current, error, one_of
from tilelang_ascend.tracing.scalars import index

CROSS_CORE_IDS = 16


def _id(value: Any, count: int) -> ir.Expr:
    expr = index(value, "a flag's id")
    if not 0 <= (const_int(expr) or 0) < count:
        raise error(f"the flag id {value} does not exist", f"the ids are 0 to {count - 1}")
    return expr


def _pipe(name: Any) -> Pipe:
    return one_of("pipe", name, get_args(Pipe))


def flag(kind: type[PipeFlag], src: str, dst: str, event_id: Any) -> None:
    """A `SetFlag` runs on the pipe `src` once its work so far is done, and a `WaitFlag` on `dst`."""
    pipes = _pipe(src), _pipe(dst)
    current().emit_op(kind(_id(event_id, EVENT_IDS), *pipes))


def handover(src: str, dst: str) -> None:
    current().emit_op(PipeHandover(_pipe(src), _pipe(dst)))


def pipe_barrier(pipe: str) -> None:
    current().emit_op(PipeBarrier(_pipe(pipe)))


def cross_core_flag(kind: type[CoreFlag], pipe: str, flag_id: Any, mode: CoreFlagMode) -> None:
    """A `CoreSignal` or a `CoreWait`. `mode` says between which cores."""
    current().emit_op(kind(_id(flag_id, CROSS_CORE_IDS), _pipe(pipe), mode))
