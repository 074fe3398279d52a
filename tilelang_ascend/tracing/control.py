"""The launch, loops and core sections."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.tile_ir import Core, Launch, const_int, core_section, seq, substitute, walk
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tracing.aliases import with_aliases_honoured
from tilelang_ascend.tracing.builder import current, error, warn
from tilelang_ascend.tracing.scalar_math import ceildiv
from tilelang_ascend.tracing.scalars import Scalar, index, wrap

OTHER_BRANCH = (
    "this kernel is written for the ascendc_pto branch of TileLang-Ascend, a different language",
    "port it to the npuir language: for example, T.tile.add(dst, a, b) becomes T.vadd(a, b, dst)",
)


@dataclass(frozen=True)
class LoopRanges:
    """What a `for` statement runs over: one nested loop for each (start, stop, step)."""

    ranges: Sequence[tuple[Any, Any, Any]]
    is_parallel: bool = False
    annotations: dict[str, int] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Any]:
        raise error("a T loop works only in a `for` statement of a kernel or a @T.macro")

    @contextlib.contextmanager
    def opened(self, names: Sequence[str]) -> Iterator[list[Any] | None]:
        """Yields the loop variables, or None if the loop never runs."""
        builder = current()
        span = builder.span
        axes = [_axis(name, *each) for name, each in zip(names, self.ranges, strict=True)]
        if any((count := const_int(extent)) is not None and count <= 0 for _, _, extent, _ in axes):
            yield None
            return
        in_parallel = self.is_parallel or builder.in_parallel
        with builder.block(in_parallel=in_parallel, depth=builder.depth + 1) as body:
            yield [value for *_, value in axes]
        loop = seq(body)
        # A loop over whole tiles has nothing left to vectorise.
        is_parallel = self.is_parallel and not any(isinstance(s, tirx.Evaluate) for s in walk(loop))
        kind = tirx.ForKind.PARALLEL if is_parallel else tirx.ForKind.SERIAL
        for var, start, extent, _ in reversed(axes):
            loop = tirx.For(var, start, extent, kind, loop, None, self.annotations, span=span)
        with builder.setting(span=span):
            builder.emit(loop)


def _axis(name: str, start: Any, stop: Any, step: Any) -> tuple[ir.Var, ir.Expr, ir.Expr, Any]:
    """A loop's variable, minimum and extent, and the value that the user's name takes."""
    builder = current()
    start, stop, step = (wrap(builder.without_loads(index(x, "a loop bound"))) for x in (start, stop, step))
    var = builder.new_variable(name, "int32")
    if isinstance(step, int) and step == 0:
        raise error("a loop cannot have a step of 0")
    if isinstance(step, int) and step == 1:
        low, extent, value = index(start), index(stop - start), Scalar(var)
    else:
        distance, stride = (
            (start - stop, -step) if isinstance(step, int) and step < 0 else (stop - start, step)
        )
        count = (distance + stride - 1) // stride if isinstance(step, int) else ceildiv(distance, stride)
        low, extent, value = index(0), index(count), Scalar(var) * step + start
    if const_int(extent) is None or const_int(extent) > 0:  # type: ignore[operator]
        builder.analyzer.bind(var, ir.Range.from_min_extent(low, extent))
    return var, low, extent, value


def _range(start: Any, stop: Any, step: Any) -> tuple[Any, Any, Any]:
    step = 1 if step is None else step
    return (0, start, step) if stop is None else (start, stop, step)


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> LoopRanges:
    return LoopRanges([_range(start, stop, step)])


def unroll(start: Any, stop: Any = None, step: Any = None, **_: Any) -> LoopRanges | range:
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
    stages = const_int(index(num_stages, "num_stages"))
    if stages is None or stages < 0:
        raise error(f"num_stages must be a constant of at least 0, not {num_stages}")
    return LoopRanges([_range(start, stop, 1)], annotations={"num_stages": stages} if stages else {})


class GridIndices(tuple[Any, ...]):
    """What `T.Kernel` yields: an index for each grid axis, then the vector core, which may be left out."""


@contextlib.contextmanager
def Kernel(*blocks: Any, is_npu: bool = False, threads: Any = None, **_: Any) -> Iterator[GridIndices]:
    """Launch `blocks[0]` blocks. Further grid axes are loops inside each block."""
    builder = current()
    span = builder.span
    if builder.launch is not None or builder.in_kernel or builder.depth:
        raise error(
            "a function has one T.Kernel, outside any loop or run-time branch",
            "put each launch in a function of its own",
        )
    if len(blocks) == 1 and isinstance(blocks[0], tuple | list):
        blocks = tuple(blocks[0])
    sizes = [index(size, "a grid size") for size in blocks or (1,)]
    for size in sizes:
        if (count := const_int(size)) is not None and count <= 0:
            raise error(f"the grid has {count} blocks", "round the count up, with T.ceildiv(size, block)")
    bound = {s.var: s.value for s in builder.statements if isinstance(s, tirx.Bind)}
    if loads(substitute(sizes[0], bound)):
        raise error("the number of blocks cannot come from a tensor", "pass it as a scalar: `n: T.int32`")
    block, vector_core = builder.new_variable("cid", "int32"), builder.new_variable("vid", "int32")
    builder.analyzer.bind(block, ir.Range.from_min_extent(index(0), sizes[0]))
    builder.analyzer.bind(vector_core, ir.Range.from_min_extent(index(0), index(2)))
    with builder.block(in_kernel=True) as body:
        if len(sizes) == 1:
            yield GridIndices((Scalar(block), Scalar(vector_core)))
        else:
            with grid(*sizes[1:]).opened([f"b{axis}" for axis in "yzw"[: len(sizes) - 1]]) as inner:
                yield GridIndices((Scalar(block), *(inner or ()), Scalar(vector_core)))
    whole = with_aliases_honoured(seq([*builder.statements, *body]), builder.aliases)
    builder.launch = Launch(block, sizes[0], vector_core, whole, span)


class Scope:
    """`with T.Scope("Cube")` and `with T.Scope("Vector")` run at the same time, each on its own cores."""

    def __init__(self, name: str) -> None:
        if name in ("C", "V"):
            raise error(f'T.Scope("{name}"): {OTHER_BRANCH[0]}', OTHER_BRANCH[1])
        if str(name).lower() not in list(Core):
            raise error(f"{name!r} is not a kind of core", 'use T.Scope("Cube") or T.Scope("Vector")')
        self.core = Core(name.lower())

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        builder = current()
        span = builder.span
        if builder.core not in (None, self.core):
            raise error("a Cube scope and a Vector scope cannot be nested", "put one after the other")
        is_nested = builder.core is not None
        with builder.block(core=self.core) as body:
            yield
        builder.emit(seq(body) if is_nested else core_section(self.core, seq(body), span))


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Visit output tiles in panels of this width, so that they share more of their inputs in L2."""
    width = const_int(index(panel_size, "panel_size"))
    if width is None or width < 1:
        raise error(f"panel_size must be a constant of at least 1, not {panel_size}")
    if enable:
        current().attrs["ascend.swizzle"] = width


def annotate_layout(layouts: Any) -> None:
    warn("T.annotate_layout has no effect: the compiler chooses each buffer's layout")


def func_attr(attrs: dict[str, Any]) -> None:
    current().attrs.update(attrs)


def meta_var(value: Any) -> Any:
    """TVMScript's mark for a compile-time value. Here every Python value is one."""
    return value


def evaluate(value: Any) -> None:
    """TVMScript's way to run a call for its effect, which has happened by now."""


class GemmWarpPolicy(enum.IntEnum):
    """Accepted from GPU kernels. The cube has no warps."""

    Square = 0
    FullRow = 1
    FullCol = 2
