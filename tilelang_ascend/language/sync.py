"""Flags and barriers. Each takes its own pipe from the `T.rs` around it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from tilelang_ascend.language import other_branch
from tilelang_ascend.statements.sync import cross_core_flag, flag
from tilelang_ascend.tile_ir.sync_ops import CoreSignal, CoreWait, PipeFlag, SetFlag, WaitFlag
from tilelang_ascend.tracing.builder import error

_PIPE: ContextVar[str | None] = ContextVar("pipe", default=None)


@contextlib.contextmanager
def rs(pipe: str) -> Iterator[None]:
    """Name the pipe for the flags inside. Other ops stay on their own pipes."""
    # Existing kernels put names that are no pipe around plain ops, so only a flag checks this one.
    token = _PIPE.set(pipe)
    try:
        yield
    finally:
        _PIPE.reset(token)


def _own_pipe(name: str) -> str:
    if (pipe := _PIPE.get()) is None:
        raise error(f"T.{name} needs to know its pipe", 'put it under `with T.rs("PIPE_MTE2"):` or the like')
    return pipe


def _flag(kind: type[PipeFlag], other: str, event_id: Any, more: tuple[Any, ...]) -> None:
    other_branch.refuse("flag id", event_id)
    if more:
        raise error(f"T.{kind.name} takes the other pipe and an id, and nothing more")
    pipes = _own_pipe(kind.name), other
    src, dst = pipes if kind is SetFlag else reversed(pipes)
    flag(kind, src, dst, event_id)


def set_flag(other: str, event_id: Any = 0, *more: Any) -> None:
    """This pipe signals `other`, once what it was given so far is done."""
    _flag(SetFlag, other, event_id, more)


def wait_flag(other: str, event_id: Any = 0, *more: Any) -> None:
    """This pipe waits for a signal from `other`."""
    _flag(WaitFlag, other, event_id, more)


def sync_block_set(id: Any) -> None:
    """The cube core signals both vector cores of its block, or a vector core signals the cube core."""
    cross_core_flag(CoreSignal, _own_pipe("sync_block_set"), id, "intra_block")


def sync_block_wait(id: Any) -> None:
    """A vector core waits for the cube core, or the cube core for both vector cores."""
    cross_core_flag(CoreWait, _own_pipe("sync_block_wait"), id, "intra_block")


def block_barrier(id: Any) -> None:
    """Wait for the cores of this kind in every block."""
    for kind in (CoreSignal, CoreWait):
        cross_core_flag(kind, _own_pipe("block_barrier"), id, "inter_block")


def subblock_barrier(id: Any) -> None:
    """Wait for the other vector core of this block."""
    for kind in (CoreSignal, CoreWait):
        cross_core_flag(kind, _own_pipe("subblock_barrier"), id, "inter_subblock")
