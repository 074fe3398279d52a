"""Which statement, in which block, last wrote each element of the caller's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ascend_sim.debugging.places import Place
from ascend_sim.dtypes import Array
from ascend_sim.engine.memory import Memory, MemrefView

_SPARE_PLACES = 1 << 16


class Authorship(NamedTuple):
    """For each element of an array, its writer's position in `places`, or -1."""

    numbers: Array
    places: Sequence[Place]


class WriterLog:
    def __init__(self) -> None:
        self._maps: dict[tuple[Memory, int], Array] = {}
        self._places: list[Place] = []
        self._numbers: dict[tuple[object, ...], int] = {}
        self._room = _SPARE_PLACES

    def note(self, tile: MemrefView, place: Place) -> None:
        """The two vector cores' halves of one statement get one number."""
        if len(self._places) > self._room:
            self._drop_overwritten()
        number = self._numbers.setdefault(_key(place), len(self._places))
        if number == len(self._places):
            self._places.append(place)
        self._lanes(tile)[...] = number

    def of(self, argument: MemrefView) -> Authorship:
        return Authorship(self._lanes(argument), self._places)

    def _lanes(self, tile: MemrefView) -> Array:
        layout = tile.layout
        if (key := (tile.memory, layout.bits)) not in self._maps:
            self._maps[key] = np.full(len(tile.memory.data) * 8 // layout.bits + 1, -1, np.int32)
        first = tile.buffer.start * 8 // layout.bits + tile.offset
        strides = [4 * stride for stride in layout.strides]
        return np.ndarray(layout.shape, np.int32, self._maps[key], 4 * first, strides)

    def _drop_overwritten(self) -> None:
        """So that memory follows the size of the arrays, and not the number of writes."""
        is_kept = np.zeros(len(self._places) + 1, bool)
        for numbers in self._maps.values():
            is_kept[numbers] = True
        renumbered = np.append(np.cumsum(is_kept[:-1], dtype=np.int32) - 1, -1)
        for numbers in self._maps.values():
            numbers[...] = renumbered[numbers]
        self._places = [place for place, kept in zip(self._places, is_kept, strict=False) if kept]
        self._numbers = {_key(place): number for number, place in enumerate(self._places)}
        self._room = 2 * len(self._places) + _SPARE_PLACES


def _key(place: Place) -> tuple[object, ...]:
    return place.file, place.line, place.block, *place.loops.values()
