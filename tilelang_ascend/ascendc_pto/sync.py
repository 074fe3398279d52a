"""Flags and barriers, inside a core and between cores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tilelang_ascend.statements import sync
from tilelang_ascend.tile_ir.instructions import EVENT_IDS
from tilelang_ascend.tile_ir.sync_ops import (
    CoreFlagMode,
    CoreSignal,
    CoreWait,
    LaunchBarrier,
    SetFlag,
    WaitFlag,
)
from tilelang_ascend.tracing.builder import current, error, one_of, warn
from tilelang_ascend.tracing.scalars import index

_PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")
_MODES: dict[int, CoreFlagMode] = {0: "inter_block", 1: "inter_subblock", 2: "intra_block"}
_FlagTable = Mapping[str, Mapping[str, Iterable[Any]]]


def _pipe(name: Any, choices: tuple[str, ...] = _PIPES) -> str:
    return "PIPE_" + one_of("pipe", name.upper() if isinstance(name, str) else name, choices)


def _wrapped(flag: Any, count: int) -> Any:
    """Upstream's own examples use ids that are too large for the instruction, and run on devices."""
    bound = current().analyzer.const_int_bound(index(flag, "a flag's id"))
    if bound.min_value < 0 or bound.max_value < count:
        return flag
    if bound.max_value < 2**30:
        warn(f"the flag ids are 0 to {count - 1}, so this one is taken modulo {count}")
    return flag % count


def set_flag(src: str, dst: str, eventId: Any) -> None:
    """The pipe `src` signals `dst`, once what it was given so far is done."""
    sync.flag(SetFlag, _pipe(src), _pipe(dst), _wrapped(eventId, EVENT_IDS))


def wait_flag(src: str, dst: str, eventId: Any) -> None:
    """The pipe `dst` waits for a signal from `src`."""
    sync.flag(WaitFlag, _pipe(src), _pipe(dst), _wrapped(eventId, EVENT_IDS))


def init_flag(fmap: _FlagTable) -> None:
    """Set each flag of `{src: {dst: ids}}`, as a double buffer needs before its first round."""
    for flag in _listed(fmap):
        set_flag(*flag)


def clear_flag(fmap: _FlagTable) -> None:
    """Wait for each, after its last round."""
    for flag in _listed(fmap):
        wait_flag(*flag)


def _listed(table: _FlagTable) -> list[tuple[str, str, Any]]:
    if not isinstance(table, Mapping) or not all(isinstance(row, Mapping) for row in table.values()):
        raise error("flags are listed by their two pipes", 'write {"MTE3": {"MTE2": [0, 1]}}')
    return [(src, dst, flag) for src, row in table.items() for dst, flags in row.items() for flag in flags]


def pipe_barrier(pipe: str) -> None:
    """One pipe finishes what it was given before it starts anything else."""
    sync.pipe_barrier(_pipe(pipe, (*_PIPES, "ALL")))


def barrier_all() -> None:
    """All the pipes of this core do."""
    pipe_barrier("ALL")


def set_cross_flag(pipe: str, flag: Any, mode: int = 2) -> None:
    """Signal other cores, once `pipe` has finished what it was given so far."""
    if not isinstance(mode, int) or mode not in _MODES:
        raise error(
            f"{mode!r} is not a mode of a cross-core flag",
            "use 2 between a cube core and its vector cores, 1 between those two, or 0 among all of a kind",
        )
    sync.cross_core_flag(
        CoreSignal, _pipe(pipe, _PIPES[1:]), _wrapped(flag, sync.CROSS_CORE_IDS), _MODES[mode]
    )


def wait_cross_flag(flag: Any, pipe: str = "") -> None:
    """Wait for such a signal. Only the 950 can hold up one `pipe` alone."""
    sync.cross_core_flag(CoreWait, _pipe(pipe or "S"), _wrapped(flag, sync.CROSS_CORE_IDS), "intra_block")


def sync_all() -> None:
    """All the cores of all blocks meet. In a kernel with scopes, each scope must call it."""
    current().emit_op(LaunchBarrier())
