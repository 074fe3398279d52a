"""What `estimate` computes: as little as it takes to know every branch, loop bound and address.

The contents of a tensor that it was not given are undefined, and so is all that follows from them. If such
a value comes to steer the kernel, the estimate starts again at the next `Effort`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

from ascend_sim.engine.memory import MemrefView
from ascend_sim.events import READ, WRITE

#: A tensor that was left out gets memory up to this size, in case the kernel reads back what it wrote there.
MAX_KEPT_BYTES = 1 << 24


class Effort(enum.IntEnum):
    SCALARS = 0
    """Only scalar code runs, on the tensors that were given. On-chip memory has no data."""
    KNOWN_TILES = 1
    """An instruction runs too, unless one of its sources is wholly undefined."""
    KNOWN_LANES = 2
    """Every instruction on chip runs, since some of its lanes may not need that source."""


def if_known(compute: Callable[..., Any], modes: Sequence[int], effort: Effort) -> Callable[..., Any]:
    """`compute`, on tiles that it uses in these `modes`; or, if that is of no use, undefined results."""

    def guarded(*operands: Any) -> Any:
        tiles: list[tuple[MemrefView, int]] = [
            (tile, mode) for tile, mode in zip(operands, modes, strict=False) if tile.layout.count
        ]
        unknown = next((tile for tile, _ in tiles if not tile.memory.has_data), None)
        if unknown is None and effort is not Effort.KNOWN_LANES:
            unknown = next((tile for tile, mode in tiles if mode != WRITE and tile.is_blank()), None)
        if unknown is None:
            return compute(*operands)
        for tile, mode in tiles:
            if mode != READ:
                forget(tile, unknown)
        return None

    return guarded


def forget(tile: MemrefView, source: MemrefView) -> None:
    """`tile` now holds something that depends on `source`, which is not known."""
    if tile.is_blank():
        if tile.memory.has_data:
            tile.buffer.whole.origin = source.origin
    else:
        tile.mark(True, source)
