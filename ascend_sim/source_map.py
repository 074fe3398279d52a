"""What a compiler can tell the debugger of a HIVM text: the author's statements, loops, tiles and blocks.

It travels beside the text, so a traced launch runs the very text of any other. A statement, a loop and a
tile each have a *step*, which is its number in the order of the source.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_VERSION = 1

#: An integer expression, which only the compiler's runtime can evaluate. It may use the names below.
Formula = Any
LAUNCH_BLOCK, WAVE, BLOCK = "@launch_block", "@wave", "@block"


def counter_name(loop: int) -> str:
    return f"@{loop}"


class SourceTile(NamedTuple):
    name: str
    shape: Sequence[int]
    dtype: str
    per_core: bool
    """Whether each vector core has one of its own, with its own values."""


class SourceLoop(NamedTuple):
    name: str
    value: Formula | None
    """The value of the author's variable, if the counter is not that already."""


class SourceStatement(NamedTuple):
    file: str
    line: int
    loops: Sequence[int]
    tiles: Sequence[int]
    """Those that it writes."""
    is_product: bool


class Absence(NamedTuple):
    """A write to a tile that no instruction makes. It has happened if any of `witnesses` runs."""

    statement: int
    tile: int
    witnesses: Sequence[int]
    """The first and the last of a range of steps. Empty if nothing can tell."""
    copy_of: int | None
    fill: float | None


class TileWrite(NamedTuple):
    """The buffer `name`, in the memory `space`, gets what `statement` writes to `tile`.

    The tile lies at the buffer's corner, and any further leading axes count slots.
    """

    statement: int
    late: Sequence[int]
    tile: int
    name: str
    space: str
    element: str
    """The buffer's type, as MLIR names it. An op may see the same bytes as another."""
    storage: Sequence[int]
    """The buffer's shape with its padding, and in fractals if it has them."""
    halved: int | None
    """The tile's axis of which each vector core holds half."""
    band: int | None
    """If the buffer holds the tile as several matrices: how many rows each has."""
    part: Sequence[Sequence[int]] | None = None
    """For a value in registers, the start and the extent on each axis. One extent may be -1, for unknown."""
    row: int | None = None
    """For such a value, the length of the rows that its registers go along, if that is known."""


class LineOrigin(NamedTuple):
    """What some lines of HIVM come from."""

    step: int
    late: Sequence[int]
    """The loops that they run one iteration behind."""
    is_wave: bool
    """Whether this is the loop that runs several of the author's blocks on one core."""
    names: Mapping[str, str]
    """The author's names for buffers that stand in for others."""
    writes: Sequence[TileWrite]


@dataclass(frozen=True)
class SourceMap:
    tiles: Mapping[int, SourceTile]
    loops: Mapping[int, SourceLoop]
    statements: Mapping[int, SourceStatement]
    absences: Sequence[Absence]
    origins: Sequence[LineOrigin]
    lines: Sequence[int]
    """For each line of the text, its place in `origins`, or -1."""
    blocks: Formula
    block: Formula

    def to_text(self, hivm: str) -> str:
        return json.dumps([_stamp(hivm), vars(self)], separators=(",", ":"))

    @staticmethod
    def from_text(text: str, hivm: str) -> SourceMap | None:
        """None if it was made for another text, or by a release whose maps differ."""
        stamp, data = json.loads(text)
        if stamp != _stamp(hivm):
            return None
        for key, kind in ("tiles", SourceTile), ("loops", SourceLoop), ("statements", SourceStatement):
            data[key] = {int(step): kind(*fields) for step, fields in data[key].items()}
        data["absences"] = [Absence(*fields) for fields in data["absences"]]
        data["origins"] = [
            LineOrigin(*fields)._replace(writes=[TileWrite(*write) for write in fields[-1]])
            for fields in data["origins"]
        ]
        return SourceMap(**data)


class LaunchSource(NamedTuple):
    """A map, with what evaluates its formulas for the sizes of one launch."""

    map: SourceMap
    evaluate: Callable[[Formula, Mapping[str, int]], int]


def _stamp(hivm: str) -> list[int]:
    return [_VERSION, zlib.crc32(hivm.encode())]
