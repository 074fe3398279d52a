"""Where a running op is in its author's terms. Without a source map, those are the terms of the HIVM."""

from __future__ import annotations

import functools
import linecache
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ascend_sim.findings import Site
from ascend_sim.mlir import Op
from ascend_sim.source_map import BLOCK, LAUNCH_BLOCK, WAVE, LaunchSource, LineOrigin, counter_name


@dataclass(frozen=True)
class Place:
    """One run of one statement."""

    file: str
    line: int
    block: int
    loops: Mapping[str, int]
    """The index of each loop around it, by name, from the outermost."""

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def source(self) -> str:
        """The text of the line, if it is Python and at hand."""
        if self.file.startswith("<"):  # A notebook's cell, which is no file.
            return linecache.getline(self.file, self.line).strip()
        return Site("", 0, self.file, self.line).source_text()

    @property
    def when(self) -> str:
        return ", ".join([f"block {self.block}", *(f"{name}={at}" for name, at in self.loops.items())])


class Moment(NamedTuple):
    """A place, with a key that sorts the places of a block in the order of the source."""

    place: Place
    order: tuple[float, ...]
    note: str = ""


class EnclosingLoop(NamedTuple):
    op: Op
    name: str


class Whereabouts(NamedTuple):
    """What the generated code knows as it comes to an op."""

    launch: int
    launch_block: int
    loops: Sequence[EnclosingLoop]
    counters: Sequence[Any]
    serial: int
    """Counts the ops of the call."""


class Locator:
    def __init__(self, source: LaunchSource | None) -> None:
        self.source = source
        self.blocks: dict[int, int] = {}
        """The author's blocks that have run, each with the block of the launch that ran it."""
        self._has_waves = source is not None and any(origin.is_wave for origin in source.map.origins)
        self._numbers: dict[tuple[int, int], int] = {}
        self.origin = functools.cache(self._origin)
        self.line = functools.cache(self._line)

    def _origin(self, op: Op) -> LineOrigin | None:
        if self.source is None or (at := self.source.map.lines[op.position.line - 1]) < 0:
            return None
        return self.source.map.origins[at]

    def _line(self, op: Op) -> tuple[str, int]:
        at = op.loc.position or op.position
        return at.filename, at.line

    def block(self, at: Whereabouts) -> int | None:
        """None for an op that has moved in front of the loop over blocks, and so serves several."""
        if self.source is None:
            return at.launch_block
        wave = 0
        if self._has_waves:
            if not (at.loops and (origin := self.origin(at.loops[0].op)) and origin.is_wave):
                return None
            wave = at.counters[0]
        return self._number(at.launch_block, wave)

    def _number(self, launch_block: int, wave: int) -> int:
        assert self.source is not None
        if (key := (launch_block, wave)) not in self._numbers:
            number = self.source.evaluate(self.source.map.block, {LAUNCH_BLOCK: launch_block, WAVE: wave})
            self._numbers[key], self.blocks[number] = number, launch_block
        return self._numbers[key]

    def of_op(self, op: Op, at: Whereabouts) -> Moment:
        origin = self.origin(op)
        if self.source is not None and origin is not None and origin.step in self.source.map.statements:
            return self.of_statement(origin.step, origin.late, at)
        block = self.block(at)
        pairs = zip(at.loops, at.counters, strict=True) if self.source is None else ()
        loops = _named([(loop.name, counter) for loop, counter in pairs if isinstance(counter, int)])
        place = Place(*self.line(op), self._number(at.launch_block, 0) if block is None else block, loops)
        return Moment(place, (math.inf, at.serial))

    def of_statement(
        self, step: int, late: Sequence[int], at: Whereabouts, block: int | None = None
    ) -> Moment:
        """An op that serves several blocks counts to `block`, or else to the first of them."""
        assert self.source is not None
        source, statement = self.source, self.source.map.statements[step]
        own = self.block(at)
        block = next(x for x in (own, block, self._number(at.launch_block, 0)) if x is not None)
        counters = self.counters(late, at)
        values = {BLOCK: block} | {counter_name(loop): counters.get(loop, 0) for loop in statement.loops}
        indices, left = [], ["the blocks of its core"] * (own is None)
        order: list[float] = []
        for number in statement.loops:
            loop = source.map.loops[number]
            # A sum of products is handed over after its loop, and anything else moves in front of it.
            order += [number, counters.get(number, math.inf if statement.is_product else -math.inf)]
            if number not in counters:
                left.append(f"the iterations of {loop.name}")
            elif loop.value is None:
                indices.append((loop.name, counters[number]))
            else:
                indices.append((loop.name, source.evaluate(loop.value, values)))
        note = f"the compiler writes it once for all {' and '.join(left)}" if left else ""
        return Moment(Place(statement.file, statement.line, block, _named(indices)), (*order, step), note)

    def counters(self, late: Sequence[int], at: Whereabouts) -> dict[int, int]:
        """By the step of each of the author's loops that is running."""
        assert self.source is not None
        found: dict[int, int] = {}
        for loop, counter in zip(at.loops, at.counters, strict=True):
            if (origin := self.origin(loop.op)) and origin.step in self.source.map.loops:
                found.setdefault(origin.step, counter - late.count(origin.step))
        return found


def _named(indices: Sequence[tuple[str, int]]) -> dict[str, int]:
    """Nested loops may share a name, as in a macro."""
    found: dict[str, int] = {}
    for name, index in indices:
        while name in found:
            name += "'"
        found[name] = int(index)
    return found
