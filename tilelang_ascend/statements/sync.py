"""Flags and barriers, inside a core and between cores."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tvm import ir

from tilelang_ascend.tile_ir import const_int
from tilelang_ascend.tracing.builder import current, error, one_of
from tilelang_ascend.tracing.control import OTHER_BRANCH
from tilelang_ascend.tracing.scalars import index

_PIPES = ("PIPE_S", "PIPE_V", "PIPE_M", "PIPE_MTE1", "PIPE_MTE2", "PIPE_MTE3", "PIPE_FIX", "PIPE_ALL")
_EVENT_IDS = 8
_CROSS_CORE_IDS = 16


@contextlib.contextmanager
def rs(pipe: str) -> Iterator[None]:
    """Name the pipe for the flags inside. Other ops stay on their own pipes."""
    # Existing kernels put names that are no pipe around plain ops, so only a flag checks this one.
    with current().setting(pipe=pipe):
        yield


def _own_pipe(name: str) -> str:
    pipe = current().pipe
    if pipe is None:
        raise error(f"T.{name} needs to know its pipe", 'put it under `with T.rs("PIPE_MTE2"):` or the like')
    return one_of("pipe", pipe, _PIPES)


def _id(value: Any, count: int) -> ir.Expr:
    expr = index(value, "a flag's id")
    if not 0 <= (const_int(expr) or 0) < count:
        raise error(f"the flag id {value} does not exist", f"the ids are 0 to {count - 1}")
    return expr


def _flag(name: str, other: str, event_id: Any, more: tuple[Any, ...]) -> None:
    if more or isinstance(event_id, str):
        raise error(*OTHER_BRANCH)
    pipes = [_own_pipe(name), one_of("pipe", other, _PIPES)]
    src, dst = pipes if name == "set_flag" else reversed(pipes)
    current().emit_op(name, [], [], [_id(event_id, _EVENT_IDS)], src=src, dst=dst)


def set_flag(other: str, event_id: Any = 0, *more: Any) -> None:
    """This pipe signals `other`, once what it was given so far is done."""
    _flag("set_flag", other, event_id, more)


def wait_flag(other: str, event_id: Any = 0, *more: Any) -> None:
    """This pipe waits for a signal from `other`."""
    _flag("wait_flag", other, event_id, more)


def pipe_barrier(pipe: str) -> None:
    current().emit_op("pipe_barrier", pipe=one_of("pipe", pipe, _PIPES))


def _between_cores(name: str, ops: tuple[str, ...], flag: Any, mode: str) -> None:
    for op in ops:
        current().emit_op(op, [], [], [_id(flag, _CROSS_CORE_IDS)], pipe=_own_pipe(name), mode=mode)


def sync_block_set(id: Any) -> None:
    """The cube core signals both vector cores of its block, or a vector core signals the cube core."""
    _between_cores("sync_block_set", ("sync_block_set",), id, "intra_block")


def sync_block_wait(id: Any) -> None:
    """A vector core waits for the cube core, or the cube core for both vector cores."""
    _between_cores("sync_block_wait", ("sync_block_wait",), id, "intra_block")


def block_barrier(id: Any) -> None:
    """Wait for the cores of this kind in every block."""
    _between_cores("block_barrier", ("sync_block_set", "sync_block_wait"), id, "inter_block")


def subblock_barrier(id: Any) -> None:
    """Wait for the other vector core of this block."""
    _between_cores("subblock_barrier", ("sync_block_set", "sync_block_wait"), id, "inter_subblock")
