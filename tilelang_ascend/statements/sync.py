"""Flags and barriers, inside a core and between cores."""

from __future__ import annotations

from typing import Any, get_args

from tvm import ir

from tilelang_ascend.tile_ir import const_int
from tilelang_ascend.tile_ir.signatures import Pipe
from tilelang_ascend.tracing.builder import current, error, one_of
from tilelang_ascend.tracing.scalars import index

_PIPES = get_args(Pipe)
_EVENT_IDS = 8
_CROSS_CORE_IDS = 16


def _id(value: Any, count: int) -> ir.Expr:
    expr = index(value, "a flag's id")
    if not 0 <= (const_int(expr) or 0) < count:
        raise error(f"the flag id {value} does not exist", f"the ids are 0 to {count - 1}")
    return expr


def flag(op: str, src: str, dst: str, event_id: Any) -> None:
    """`op` is "set_flag", on the pipe `src` once its work so far is done, or "wait_flag", on `dst`."""
    src, dst = one_of("pipe", src, _PIPES), one_of("pipe", dst, _PIPES)
    current().emit_op(op, [], [], [_id(event_id, _EVENT_IDS)], src=src, dst=dst)


def pipe_barrier(pipe: str) -> None:
    current().emit_op("pipe_barrier", pipe=one_of("pipe", pipe, _PIPES))


def cross_core_flag(op: str, pipe: str, flag_id: Any, mode: str) -> None:
    """`op` is "sync_block_set" or "sync_block_wait", and `mode` says between which cores."""
    one_of("pipe", pipe, _PIPES)
    current().emit_op(op, [], [], [_id(flag_id, _CROSS_CORE_IDS)], pipe=pipe, mode=mode)
