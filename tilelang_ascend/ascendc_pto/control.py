"""`T.Kernel`, `T.Scope`, and the loops that are this dialect's own."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilelang_ascend.ascendc_pto.targets import refuse_when_compiled
from tilelang_ascend.statements import loops
from tilelang_ascend.tile_ir import Core
from tilelang_ascend.tile_ir.semantics import VectorCores
from tilelang_ascend.tracing.builder import current, error, one_of, refuse_unknown
from tilelang_ascend.tracing.control import CoreScope, LoopRanges, launch
from tilelang_ascend.tracing.scalar_math import ceildiv, maximum, minimum
from tilelang_ascend.tracing.scalars import constant_at_least, folded, select

_SCOPES = {"C": Core.CUBE, "V": Core.VECTOR}
_THREADS = {None: VectorCores.BOTH, 1: VectorCores.ONCE, 2: VectorCores.SHARED}


@contextlib.contextmanager
def Kernel(*blocks: Any, threads: Any = None, **hints: Any) -> Iterator[Any]:
    """Launch blocks of a cube core and two vector cores. Yields `cid` and, without `threads`, `vid`."""
    refuse_unknown("T.Kernel", hints, ("is_npu", "prelude", "pipeline"))
    if len(blocks) != 1:
        raise error(f"a grid has one axis, not {len(blocks)}", "launch their product, and divide `cid`")
    count = threads[0] if isinstance(threads, tuple | list) and len(threads) == 1 else threads
    if not isinstance(count, int | None) or count not in _THREADS:
        raise error(f"`threads` counts the vector cores of a block, so it is 1 or 2, not {threads}")
    builder = current()
    builder.semantics = replace(builder.semantics, vector_cores=_THREADS[count])
    with launch(*blocks) as (cid, vid):
        yield (cid, vid) if count is None else cid


def Scope(name: str) -> CoreScope:
    """`with T.Scope("C")` and `with T.Scope("V")` run at the same time, each on its own cores."""
    return CoreScope(_SCOPES[one_of("scope", name, _SCOPES)])


def Parallel(*extents: Any, coalesced_width: Any = None) -> LoopRanges:
    """Independent iterations over elements, which become vector instructions."""
    if len(extents) > 2:
        refuse_when_compiled("T.Parallel has one or two extents here", "loop over the others with T.serial")
    return loops.Parallel(*extents)


def Pipelined(*args: Any, cross_interval: int = 1, **keywords: Any) -> LoopRanges:
    """A serial loop whose buffers get `num_stages` copies. `cross_interval` changes no result."""
    constant_at_least(1, cross_interval, "cross_interval")
    return loops.Pipelined(*args, **keywords)


@dataclass(frozen=True)
class _Waves(LoopRanges):
    """One loop over a core's tiles, which yields each tile's position in `ranges`."""

    wave_size: Any = 1
    first: Any = 0
    group_size: Any = 8

    @contextlib.contextmanager
    def opened(self, names: Sequence[str], *more: Any, **state: Any) -> Iterator[list[Any] | None]:
        sizes = [size for _, size, _ in self.ranges]
        waves = ceildiv(maximum(math.prod(sizes) - self.first, 0), self.wave_size)
        with LoopRanges([(0, waves, 1)]).opened(["wave"], *more, **state) as wave:
            yield wave and self._position(wave[0] * self.wave_size + self.first, sizes)

    def _position(self, tile: Any, sizes: list[Any]) -> list[Any]:
        """The last axis is cut into groups, and each group is finished before the next."""
        *outer, columns = sizes
        group, rows = minimum(self.group_size, columns), math.prod(outer)
        left, inside = tile // (rows * group) * group, tile % (rows * group)
        is_even = isinstance(rest := folded(columns % group), int) and rest == 0
        width = group if is_even else minimum(group, columns - left)
        row, position = inside // width, [left + inside % width]
        for size in reversed(outer):
            row, position = row // size, [row % size, *position]
        return [folded(each) for each in position]


def Persistent(domain: Sequence[Any], wave_size: Any, index: Any, group_size: Any = 8) -> LoopRanges:
    """The tiles `index`, `index + wave_size` and so on of a grid, counted in an order that suits L2."""
    if not isinstance(domain, tuple | list) or not domain:
        raise error("T.Persistent takes a list of extents", "write T.Persistent([rows, columns], cores, cid)")
    ranges = [(0, size, 1) for size in domain]
    return _Waves(ranges, wave_size=wave_size, first=index, group_size=group_size or 8)


def use_swizzle(
    cid: Any,
    m: Any,
    n: Any,
    k: Any,
    block_m: int,
    block_n: int,
    off: int = 1,
    dir: int = 0,
    in_loop: bool = False,
) -> Any:
    """The number of the output tile to compute `cid`th. A `cid` past the last tile stays as it is.

    The tiles are visited in a zigzag, through bands of `off` rows, or with `dir=1` of `off` columns.
    """
    rows, columns, height = ceildiv(m, block_m), ceildiv(n, block_n), constant_at_least(1, off, "off")
    across, along = (columns, rows) if dir else (rows, columns)
    band, inside = cid // (height * along), cid % (height * along)
    width = maximum(minimum(height, across - band * height), 1)
    lane, step = band * height + inside % width, inside // width
    step = select(band % 2 == 1, along - 1 - step, step)
    return select(cid < rows * columns, step * columns + lane if dir else lane * columns + step, cid)
