"""The values of the watched tiles, after each statement that writes them.

A tile's bytes move from slot to slot, are shared with other tiles, and lie on two cores that run at their own
pace. So memory is never read as a whole. Each write is kept as a patch to one statement's snapshot, and at
the end the snapshots are put in the order of the source, where each takes its other elements from the last.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.debugging.places import Moment, Place
from ascend_sim.dtypes import Array
from ascend_sim.source_map import SourceTile, TileWrite

_UNTOUCHED, _DEFINED, _UNDEFINED = range(3)
_BYTES_OF_BOOKKEEPING = 1500  # For each snapshot, so that many small ones meet the bound too.
_FRACTAL_SPACES = ("L1", "L0C")


class Snapshot(np.ma.MaskedArray):
    """A tile after one statement. Its undefined elements are masked.

    name, file, line, block   the tile, and the statement that wrote it
    loops                     the index of each loop around that statement, by name
    core                      0 or 1 if each vector core has a tile of its own, and otherwise None
    note                      what the compiler did with the statement, if that bears on these values
    """

    # An array that is computed from a snapshot has this class too, but no place.
    place: Place | None = None
    name = note = ""
    core: int | None = None

    file = property(lambda self: self.place and self.place.file)
    line = property(lambda self: self.place and self.place.line)
    block = property(lambda self: self.place and self.place.block)
    loops = property(lambda self: self.place and self.place.loops)
    location = property(lambda self: self.place and self.place.location)

    @property
    def undefined(self) -> Array:
        return np.ma.getmaskarray(self)

    @property
    def when(self) -> str:
        core = "" if self.core is None else f", vector core {self.core}"
        return f"{self.place.when}{core}" if self.place else ""

    def __repr__(self) -> str:
        note = f" ({self.note})" if self.note else ""
        return f"{self.name} after {self.location}, {self.when}{note}\n{self}" if self.place else str(self)


def shown_dtype(name: str) -> np.dtype[Any]:
    """NumPy's masked arrays cannot hold its extension types. These others hold their values exactly."""
    if name.startswith(("bfloat", "float8", "float4")):
        return np.dtype(np.float32)
    return np.dtype({"int4": "int8", "uint4": "uint8"}.get(name, name))


def positions(tile: SourceTile, write: TileWrite, core: int) -> Array:
    """For each element of a buffer's storage, its flat position in the tile, or -1 if it is padding."""
    found = np.arange(math.prod(tile.shape)).reshape(tile.shape)
    if write.halved is not None:
        found = np.split(found, 2, write.halved)[core]
    storage = tuple(write.storage)
    if write.space not in _FRACTAL_SPACES:
        return _placed(found, storage)
    *slots, across, down, height, width = storage
    found = np.atleast_2d(found)
    if write.band is not None:
        *batch, rows, columns = found.shape
        found = _placed(found, (*batch, rows + -rows % write.band, columns))
        found = found.reshape(*batch, -1, write.band, columns)
    matrices = _placed(found, (*slots, down * height, across * width))
    return np.ascontiguousarray(np.moveaxis(matrices.reshape(*slots, down, height, across, width), -2, -4))


def _placed(found: Array, shape: tuple[int, ...]) -> Array:
    """At the corner of an array of this shape, and repeated along that array's further axes."""
    padded = np.full(shape, -1)
    corner: Any = (..., *map(slice, found.shape))
    padded[corner] = found
    return padded


class Watched(NamedTuple):
    """One tile of one core. `number` tells it from others of its name."""

    number: int
    tile: SourceTile
    core: int | None


@dataclass
class _Draft:
    watched: Watched
    moment: Moment
    values: Array
    states: Array
    copy_of: Watched | None = None

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.states.nbytes + _BYTES_OF_BOOKKEEPING


_Key = tuple[int, int, tuple[float, ...], int, int]  # The launch, block, order, tile and core.


class Album:
    """Holds at most `max_bytes`. Past that it keeps the earliest snapshots, whatever order they come in."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.first_lost: Place | None = None
        self._cut: _Key | None = None
        self._drafts: dict[_Key, _Draft] = {}
        self._keys: list[_Key] = []
        self._nbytes = 0

    def is_full_at(self, launch: int, block: int) -> bool:
        return self._cut is not None and (launch, block) > self._cut[:2]

    def patch(
        self, launch: int, moment: Moment, watched: Watched, at: Any, values: Any, undefined: Any
    ) -> None:
        """`at` indexes the flattened tile."""
        if (draft := self._draft(launch, moment, watched)) is not None:
            draft.values[at], draft.moment = values, moment
            draft.states[at] = _DEFINED if undefined is None else np.where(undefined, _UNDEFINED, _DEFINED)

    def copy(self, launch: int, moment: Moment, watched: Watched, source: Watched) -> None:
        if (draft := self._draft(launch, moment, watched)) is not None:
            draft.copy_of = source

    def _draft(self, launch: int, moment: Moment, watched: Watched) -> _Draft | None:
        key = (launch, moment.place.block, moment.order, watched.number, watched.core or 0)
        if key not in self._drafts and (self._cut is None or key < self._cut):
            size, dtype = math.prod(watched.tile.shape), shown_dtype(watched.tile.dtype)
            draft = _Draft(watched, moment, np.zeros(size, dtype), np.zeros(size, np.uint8))
            self._drafts[key] = draft
            self._nbytes += draft.nbytes
            bisect.insort(self._keys, key)
            while self._nbytes > self.max_bytes:
                self._cut = self._keys.pop()
                lost = self._drafts.pop(self._cut)
                self._nbytes -= lost.nbytes
                self.first_lost = lost.moment.place
        return self._drafts.get(key)

    def snapshots(self) -> Sequence[Snapshot]:
        """In the order of the blocks, and in each block in the order of the source."""
        found, block = [], None
        latest: dict[tuple[int, int | None], Snapshot] = {}
        for key in self._keys:
            if key[:2] != block:
                block, latest = key[:2], {}
            draft = self._drafts.pop(key)
            found.append(_finished(draft, latest))
            latest[draft.watched.number, draft.watched.core] = found[-1]
        return found


def _finished(draft: _Draft, latest: Mapping[tuple[int, int | None], Snapshot]) -> Snapshot:
    source, tile = draft.copy_of or draft.watched, draft.watched.tile
    values, undefined = draft.values, draft.states != _DEFINED
    untouched, before = draft.states == _UNTOUCHED, latest.get((source.number, source.core))
    if before is not None and untouched.any():
        np.copyto(values, before.data.ravel(), where=untouched)
        np.copyto(undefined, before.undefined.ravel(), where=untouched)
    values[undefined] = 0  # Not the poison, which would pass for a NaN.
    snapshot = Snapshot(values.reshape(tile.shape), undefined.reshape(tile.shape))
    snapshot.name, snapshot.core = tile.name, draft.watched.core
    snapshot.place, snapshot.note = draft.moment.place, draft.moment.note
    return snapshot
