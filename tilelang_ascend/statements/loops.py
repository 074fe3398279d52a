"""The kinds of loop, and the order of a grid's blocks."""

from __future__ import annotations

from typing import Any

from tilelang_ascend.tile_ir.annotations import KernelNotes, LoopNotes
from tilelang_ascend.tracing.builder import current, error
from tilelang_ascend.tracing.control import LoopRanges
from tilelang_ascend.tracing.jumps import jump
from tilelang_ascend.tracing.scalars import Scalar, constant_at_least, index, wrap


def _range(start: Any, stop: Any, step: Any) -> tuple[Any, Any, Any]:
    step = 1 if step is None else step
    return (0, start, step) if stop is None else (start, stop, step)


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> LoopRanges:
    return LoopRanges([_range(start, stop, step)])


def unroll(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> LoopRanges | range:
    """With static bounds, a copy of the body for each value, which is a Python integer there."""
    bounds = [wrap(index(bound, "a loop bound")) for bound in _range(start, stop, step)]
    return serial(*bounds) if any(isinstance(bound, Scalar) for bound in bounds) else range(*bounds)


def grid(*extents: Any) -> LoopRanges:
    return LoopRanges([(0, extent, 1) for extent in extents])


def Parallel(*extents: Any, coalesced_width: Any = None) -> LoopRanges:
    """Independent iterations over elements, which become vector instructions."""
    if not extents:
        raise error("T.Parallel needs at least one extent")
    return LoopRanges([(0, extent, 1) for extent in extents], is_parallel=True)


def vectorized(start: Any, stop: Any = None) -> LoopRanges:
    return LoopRanges([_range(start, stop, 1)], is_parallel=True)


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: int = 0,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
) -> LoopRanges:
    """A serial loop whose buffers get `num_stages` copies. With 0, the compiler chooses."""
    stages = constant_at_least(0, num_stages, "num_stages")
    return LoopRanges([_range(start, stop, 1)], notes=LoopNotes(num_stages=stages))


def loop_break() -> None:
    """`break`, as a call. In a macro that has no loop of its own open, it leaves the caller's."""
    raise jump("break")


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Visit output tiles in panels of this width, so that they share more of their inputs in L2."""
    width = constant_at_least(1, panel_size, "panel_size")
    if enable:
        current().attrs |= KernelNotes(swizzle=width).encoded()
