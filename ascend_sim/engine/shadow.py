"""Which bits of a memory are undefined.

The truth is a map with a bit for each bit of the memory. Keeping that up for every operand would double
the work, so what is commonly asked is answered from a summary, and changes to the map are put off
until somebody looks at it. In most kernels nobody does.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import Protocol

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.layout import Layout

#: What fresh memory holds, and its shadow: a NaN in every float type, and -1 in every integer type.
POISON = 0xFF
_MAX_NOTES = 64
_MAX_EDGES = 4096


class ShadowedTile(Protocol):
    """What a shadow needs of a `MemrefView`."""

    layout: Layout
    clean: bool

    def span(self) -> tuple[int, int]: ...

    def clear_in(self, bits: Array, /) -> None: ...


class Shadow:
    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes
        self._bits: Array | None = None
        self._written: list[ShadowedTile] = []  # On-chip tiles that are clean, and not yet in what follows.
        # Byte ranges that are yet to be marked: a tile's as defined, or else all as undefined.
        self._deferred: list[tuple[int, int, ShadowedTile | None]] = []
        # The summary. It may lack what is true, but never says what is false.
        self._edges: list[int] = []  # Sorted starts and ends of ranges that are defined.
        self._clean: list[tuple[int, int, ShadowedTile]] = []  # The tiles whose `clean` is set.
        self._blank: list[tuple[int, int]] = []  # Ranges that are undefined.

    @property
    def bits(self) -> Array:
        """The map. Whoever makes bits undefined in it must call `doubt`, and whoever defines any, `touch`."""
        if self._written:
            self._settle()
        if self._bits is None:
            self._bits = np.full(self._nbytes, POISON, np.uint8)
        if self._deferred:
            for start, end, tile in self._deferred:
                if tile is None:
                    self._bits[start:end] = POISON
                else:
                    tile.clear_in(self._bits)
            self._deferred.clear()
        return self._bits

    @property
    def is_untouched(self) -> bool:
        """Whether all is still undefined. Asking does not make the map."""
        return self._bits is None and not self._written and not self._deferred

    def covers(self, start: int, end: int) -> bool:
        """Whether these bytes are known to be defined."""
        if self._written:
            self._settle()
        at = bisect_right(self._edges, start)
        return at & 1 == 1 and end <= self._edges[at]

    def note_written(self, tile: ShadowedTile) -> None:
        """`define` and `remember`, put off: a short block often ends before anybody asks."""
        tile.clean = True
        self._written.append(tile)
        if len(self._written) > _MAX_NOTES:
            self._settle()

    def _settle(self) -> None:
        tiles, self._written = self._written, []
        for tile in tiles:
            span = tile.span()
            self.define(tile, *span)
            self.remember(tile, *span)

    def define(self, tile: ShadowedTile, start: int, end: int) -> None:
        """`tile`, which spans these bytes, has been written."""
        if not self.covers(start, end):
            self._defer(start, end, tile)
            self.touch()
            if tile.layout.is_solid:
                self._set_edges(start, end, True)

    def remember(self, tile: ShadowedTile, start: int, end: int) -> None:
        """Set the `clean` of a tile that is defined, until any of these bytes may not be."""
        if len(self._clean) > _MAX_NOTES:
            self._clean.pop(0)[2].clean = False
        self._clean.append((start, end, tile))
        tile.clean = True

    def touch(self) -> None:
        self._blank.clear()

    def doubt(self, start: int, end: int) -> None:
        """Some of these bytes may have become undefined."""
        self._settle()
        self._set_edges(start, end, False)
        kept = []
        for note in self._clean:
            if note[0] < end and start < note[1]:
                note[2].clean = False
            else:
                kept.append(note)
        self._clean = kept

    def forget(self, start: int, end: int) -> None:
        """Make these bytes undefined."""
        if self._written:
            self._settle()
        if (start, end) not in self._blank:
            self.doubt(start, end)
            self._deferred = [change for change in self._deferred if change[0] < start or change[1] > end]
            self._defer(start, end, None)
            self._blank = [(start, end), *self._blank[:_MAX_NOTES]]

    def reset(self, end: int) -> None:
        """Make everything undefined, given that nothing from `end` on has been written."""
        for _, _, tile in self._clean:
            tile.clean = False
        for tile in self._written:
            tile.clean = False
        self._written = []
        self._edges, self._clean, self._blank, self._deferred = [], [], [], [(0, end, None)]

    def _defer(self, start: int, end: int, tile: ShadowedTile | None) -> None:
        if len(self._deferred) > _MAX_NOTES:
            self.bits  # noqa: B018  Applies them.
        self._deferred.append((start, end, tile))

    def _set_edges(self, start: int, end: int, defined: bool) -> None:
        edges = self._edges
        if len(edges) > _MAX_EDGES:
            edges.clear()
        low, high = bisect_left(edges, start), bisect_right(edges, end)
        edges[low:high] = [start] * (low & 1 != defined) + [end] * (high & 1 != defined)
