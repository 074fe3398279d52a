"""A byte for each lane: what it is in the top three bits, and in the rest which ops made it so."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import site_of
from ascend_sim.engine.memory import Memory, MemrefView
from ascend_sim.events import GM
from ascend_sim.findings import Finding, FindingLog
from ascend_sim.mlir import Op

#: A lane that holds data.
REAL = 0
#: A constant, or a copy of a value that many lanes share. Beside filler it stands for no data either.
SPREAD = 1
#: A lane past the edge of the data, or one computed from it. It may be stored, whatever it holds by now.
FILLER = 1 << 5
#: Filler that is the outcome of comparing filler with data.
RIVAL = 2 << 5
#: Data that filler has raised in a maximum, or lowered in a minimum. Losing a later one mends it.
HIGH, LOW = 3 << 5, 4 << 5
#: Data that filler has changed.
WRONG = 5 << 5
#: An integer quotient or remainder by zero, or a value computed from one.
QUOTIENT = 6 << 5

KIND, CAUSE = 0xE0, 0x1F

_MASK_HINT = (
    "slice the tile to the part that was loaded, or overwrite the rest with a value that changes nothing, "
    "as in x[i, j] = T.if_then_else(start + j < N, x[i, j], -T.infinity(dtype)) for a maximum, or 0 for a sum"
)
_GUARD_HINT = "guard the division, as in T.if_then_else(b[i] != 0, a[i] // b[i], 0)"


class Cause(NamedTuple):
    origin: Op
    spoiler: Op | None = None  # Where filler got into data.


class Taint:
    """The tags of one call. A memory has a map, with a tag in each byte of a lane, only once it needs one."""

    def __init__(self, log: FindingLog) -> None:
        self.is_on = False  # Whether any lane may have a tag.
        self.addresses = REAL, REAL  # The tags of where the next copy reads and writes.
        self._log = log
        self._maps: dict[Memory, Array] = {}
        self._bit_maps: dict[Memory, Array] = {}  # For masks, with a tag for each bit.
        self._causes: list[Cause] = []
        self._numbers: dict[Cause, int] = {}
        # The caller's bytes that were given a wrong value, and have not been read or written since.
        self._exposed: dict[Memory, Array] = {}
        self._stores: dict[tuple[Memory, int], tuple[Op, str]] = {}

    def forget(self, memories: Iterable[Memory]) -> None:
        for memory in memories:
            self._maps.pop(memory, None)
            self._bit_maps.pop(memory, None)
        self.is_on = bool(self._maps or self._bit_maps)

    def tag(self, kind: int, origin: Op, spoiler: Op | None = None) -> int:
        cause = Cause(origin, spoiler)
        if cause not in self._numbers:
            self._numbers[cause] = self._number(cause)
        self.is_on = True
        return kind | self._numbers[cause]

    def _number(self, cause: Cause) -> int:
        """Unrolled code repeats its lines, so causes on the same lines share a number."""
        places = [[op and op.loc.position for op in each] for each in (*self._causes, cause)]
        if places[-1] in places[:-1]:
            return places.index(places[-1])
        if len(self._causes) <= CAUSE:
            self._causes.append(cause)
        return len(self._causes) - 1

    def blame(self, op: Op, tags: Array, kind: int, lanes: Any) -> Array:
        """`tags`, with the filler among `lanes` made `kind` by `op`."""
        lanes = lanes & is_filler(tags)
        if not np.any(lanes):
            return tags
        tags, table = np.broadcast_to(tags, lanes.shape), np.zeros(256, np.uint8)
        for tag in np.unique(tags[lanes]):
            table[tag] = self.tag(kind, self._causes[tag & CAUSE].origin, op)
        return np.where(lanes, table[tags], tags)

    # Memory

    def has(self, memory: Memory) -> bool:
        return memory in self._maps or memory in self._bit_maps

    def map_of(self, memory: Memory) -> Array:
        if memory not in self._maps:
            self._maps[memory] = np.zeros(len(memory.data), np.uint8)
        return self._maps[memory]

    def read(self, tile: MemrefView) -> Array:
        """A copy of its tags."""
        memory, layout = tile.memory, tile.layout
        found = (self._bit_maps if layout.bits < 8 else self._maps).get(memory)
        if found is None or not layout.count:
            return np.zeros(layout.shape, np.uint8)
        if memory in self._exposed and layout.bits >= 8:
            _lanes(self._exposed[memory], tile)[...] = 0  # It is a workspace, and the tags go on from here.
        return _lanes(found, tile).astype(np.uint8)

    def write(self, op: Op, tile: MemrefView, tags: Any) -> None:
        memory, layout = tile.memory, tile.layout
        maps, worst = self._bit_maps if layout.bits < 8 else self._maps, np.max(tags, initial=0)
        if worst < FILLER and memory.space == GM:
            tags = worst = REAL
        if not layout.count or (memory not in maps and not worst):
            return
        if memory not in maps:
            maps[memory] = np.zeros(len(memory.data) * (8 if layout.bits < 8 else 1), np.uint8)
        lanes = _lanes(maps[memory], tile)
        lanes[...] = in_every_byte(tags, lanes.dtype)
        if memory.is_callers and layout.bits >= 8 and (worst >= HIGH or memory in self._exposed):
            if memory not in self._exposed:
                self._exposed[memory] = np.zeros(len(memory.data), np.uint8)
            wrong = np.where(np.less(tags, HIGH), 0, tags)
            _lanes(self._exposed[memory], tile)[...] = wrong
            for tag in np.unique(wrong) if worst >= HIGH else ():
                self._stores[memory, int(tag)] = op, layout.name

    # Findings

    def report(self) -> None:
        """At the end of a launch: the wrong values that it leaves to the caller."""
        for memory, exposed in self._exposed.items():
            where = np.flatnonzero(exposed)
            for tag, count in zip(*np.unique(exposed[where], return_counts=True), strict=True):
                op, name = self._stores[memory, int(tag)]
                what = f"{count} element{'s' * (int(count) > 1)} of {name}"
                self.fault(int(tag), what, op, "stores the result")
        self._exposed.clear()

    def fault(self, tag: int, what: str, op: Op, role: str) -> None:
        origin, spoiler = self._causes[tag & CAUSE]
        steps: list[tuple[Op | None, str]]
        if tag & KIND == QUOTIENT:
            kind, message, fix = "division-by-zero", "an integer division by zero reaches", _GUARD_HINT
            steps = [(origin, "divides by zero")]
        else:
            kind, message, fix = "filler", "the zeros that fill a clipped load change", _MASK_HINT
            steps = [(origin, "fills what this load leaves out"), (spoiler, "mixes the filler into data")]
        sites = tuple(replace(site_of(each), role=text) for each, text in (*steps, (op, role)) if each)
        self._log.add(Finding(kind, f"{message} {what}", sites, fix=fix))


def has_marks(ops: Iterable[Op]) -> bool:
    return any(name in op.attrs for op in ops for name in ("tile.filler", "tile.divisor"))


def is_filler(tags: Any) -> Any:
    return (tags >= FILLER) & (tags < HIGH)


def lone(tag: int) -> Array:
    """The tags of one lane."""
    return np.asarray(tag, np.uint8)


def in_every_byte(tags: Any, raw: np.dtype[Any]) -> Array:
    """So that moving a lane's bytes moves its tag, and a narrower type finds no stale one."""
    return np.asarray(tags, raw) * (~raw.type(0) // raw.type(0xFF))


def _lanes(tags: Array, tile: MemrefView) -> Array:
    layout = tile.layout
    if layout.bits >= 8:
        return np.ndarray(layout.shape, layout.dtype.raw, tags, tile.start, layout.byte_strides)
    first = tile.buffer.start * 8 + tile.offset * layout.bits
    return np.ndarray(layout.shape, np.uint8, tags, first, [step * layout.bits for step in layout.strides])
