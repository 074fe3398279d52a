"""Flags and barriers, inside a core and between cores."""

from __future__ import annotations

from typing import Any

from tilelang_ascend.statements import sync
from tilelang_ascend.tile_ir.signatures import SetFlag, WaitFlag
from tilelang_ascend.tracing.builder import one_of

_PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")


def _pipe(name: Any, choices: tuple[str, ...] = _PIPES) -> str:
    return "PIPE_" + one_of("pipe", name.upper() if isinstance(name, str) else name, choices)


def set_flag(src: str, dst: str, eventId: Any) -> None:
    """The pipe `src` signals `dst`, once what it was given so far is done."""
    sync.flag(SetFlag, _pipe(src), _pipe(dst), eventId)


def wait_flag(src: str, dst: str, eventId: Any) -> None:
    """The pipe `dst` waits for a signal from `src`."""
    sync.flag(WaitFlag, _pipe(src), _pipe(dst), eventId)


def pipe_barrier(pipe: str) -> None:
    """One pipe finishes what it was given before it starts anything else."""
    sync.pipe_barrier(_pipe(pipe, (*_PIPES, "ALL")))


def barrier_all() -> None:
    """All the pipes of this core do."""
    pipe_barrier("ALL")
