"""Decides which writes belong to a watched tile, and hands them to the album."""

from __future__ import annotations

import difflib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.debugging.places import Locator, Whereabouts
from ascend_sim.debugging.snapshots import Album, Watched, positions
from ascend_sim.dtypes import Array, dtype_of
from ascend_sim.engine.layout import Layout, layout_of
from ascend_sim.engine.memory import MemrefView
from ascend_sim.engine.shadow import POISON
from ascend_sim.events import GM, L0C, L1, SPACE_NAMES, UB
from ascend_sim.mlir import MemRefType, Op
from ascend_sim.source_map import Absence, SourceMap, SourceTile, TileWrite

NEW_BUFFERS = ("memref.alloc", "memref.alloca", "memref.view", "hivm.hir.pointer_cast")
_NEVER_HELD = "the compiler fused or removed this statement, so the tile never holds its result"

Key = str | int
"""A tile's name, or the number of a line that writes tiles."""


class Written(NamedTuple):
    """Elements that an op has given to the buffer of a `TileWrite`."""

    write: TileWrite
    core: int | None
    """The vector core that has them, in a block that has two."""
    positions: Array
    values: Array
    undefined: Array | None


class TileWatch:
    """Watches the author's tiles, through a source map."""

    def __init__(
        self,
        source: SourceMap,
        locator: Locator,
        album: Album,
        keys: Sequence[Key],
        blocks: Collection[int] | None,
    ) -> None:
        self.source, self.locator, self.album, self.blocks = source, locator, album, blocks
        self.names = list(dict.fromkeys(tile.name for tile in source.tiles.values()))
        self.lines = {statement.line for statement in source.statements.values() if statement.tiles}
        asked = {number for number, tile in source.tiles.items() if tile.name in keys}
        asked.update(tile for each in source.statements.values() if each.line in keys for tile in each.tiles)
        self.notes = [
            f"line {source.statements[each.statement].line} has no snapshot of "
            f"{source.tiles[each.tile].name}: the compiler merged it with another, or removed it"
            for each in source.absences
            if each.tile in asked and not each.witnesses
        ]
        written = {tile for each in source.statements.values() for tile in each.tiles}
        self.notes += [
            f"{source.tiles[number].name} is never held: nothing writes it, or its readers take its source"
            for number in sorted(asked - written)
        ]
        # A copy that was removed has the values of its source.
        self.tiles = asked
        while (
            more := {x.copy_of for x in source.absences if x.tile in asked and x.copy_of is not None} - asked
        ):
            asked |= more
        self._absences = [each for each in source.absences if each.tile in asked and each.witnesses]
        self._implied = functools.cache(self._implied_by)
        self._positions: dict[tuple[int, int], Array] = {}
        self._shared: dict[int, list[tuple[Whereabouts, Written]]] = defaultdict(list)

    def positions(self, write: TileWrite, core: int | None) -> Array:
        if (key := (id(write), core or 0)) not in self._positions:
            self._positions[key] = positions(self.source.tiles[write.tile], write, core or 0)
        return self._positions[key]

    def positions_of(self, write: TileWrite, core: int | None, tile: MemrefView) -> Array:
        """Of the elements of a view of the buffer."""
        flat, layout = self.positions(write, core), tile.layout
        strides = [stride * flat.itemsize for stride in layout.strides]
        # An op may go on past its buffer, to the end of a block or a fractal.
        reach = tile.offset + sum((n - 1) * by for n, by in zip(layout.shape, layout.strides, strict=True))
        if reach >= flat.size:
            flat = np.append(flat, np.full(reach + 1 - flat.size, -1))
        return np.ndarray(layout.shape, flat.dtype, flat, tile.offset * flat.itemsize, strides)

    def written(self, write: TileWrite, core: int | None, tile: MemrefView) -> Written:
        if tile.layout.dtype.name == write.element:
            return Written(write, core, self.positions_of(write, core, tile), tile.array, tile.undefined())
        # The op saw the bytes as another type, so read the buffer's own elements that they are part of.
        found, layout = self.positions(write, core).ravel(), tile.layout
        own = layout_of(layout.name, layout.space, dtype_of(write.element), found.shape, (1,))
        whole, touched = tile.buffer.tile(own, 0), np.full(len(tile.memory.data), POISON, np.uint8)
        tile.clear_in(touched)
        firsts = whole.start + np.arange(found.size) * own.bits // 8
        return Written(
            write, core, np.where(touched[firsts] == POISON, -1, found), whole.array, whole.undefined()
        )

    def positions_in_registers(self, write: TileWrite, core: int | None, count: int) -> Array | None:
        """Of `count` lanes that go through the write's part of the buffer row by row, if they fill it."""
        assert write.part is not None
        known = int(np.prod([extent for _, extent in write.part if extent >= 0]))
        cuts = [slice(start, start + (count // known if n < 0 else n)) for start, n in write.part]
        found = self.positions(write, core)[tuple(cuts)].ravel()
        return found if found.size == count else None

    def wants(self, tile: int, at: Whereabouts) -> bool:
        if tile not in self.tiles:
            return False
        block = self.locator.block(at)
        return block is None or (self._is_chosen(block) and not self.album.is_full_at(at.launch, block))

    def record(self, at: Whereabouts, written: Written) -> None:
        if self.locator.block(at) is not None:
            self._patch(at, written)
        else:
            self._shared[at.launch_block].append((at, written._replace(values=written.values.copy())))

    def record_unknown(self, at: Whereabouts, write: TileWrite, core: int | None) -> None:
        moment = self.locator.of_statement(write.statement, write.late, at)._replace(note=_NEVER_HELD)
        self.album.patch(at.launch, moment, self._of(write.tile, core), ..., 0, True)

    def witness(self, step: int, late: Sequence[int], at: Whereabouts, core: int | None) -> None:
        """The statement `step` is running, which shows that some that left no instruction have run too."""
        self.locator.block(at)  # Which notes that the block has run.
        for absence in self._implied(step):
            tile, loops = self.source.tiles[absence.tile], self.source.statements[absence.statement].loops
            if not self.wants(absence.tile, at) or (tile.per_core and core is None):
                continue
            if self.locator.block(at) is None or not self.locator.counters(late, at).keys() >= set(loops):
                continue
            moment, watched = (
                self.locator.of_statement(absence.statement, late, at),
                self._of(absence.tile, core),
            )
            if absence.copy_of is not None:
                source = self._of(absence.copy_of, core)
                note = f"the compiler removed this copy, so these are the values of {source.tile.name}"
                self.album.copy(at.launch, moment._replace(note=note), watched, source)
            elif absence.fill is not None:
                note = "the compiler folded this fill into a later statement, which starts from these values"
                self.album.patch(at.launch, moment._replace(note=note), watched, ..., absence.fill, None)
            else:
                self.album.patch(at.launch, moment._replace(note=_NEVER_HELD), watched, ..., 0, True)

    def finish(self) -> None:
        for block, launch_block in list(self.locator.blocks.items()):
            for at, written in self._shared.get(launch_block, ()) if self._is_chosen(block) else ():
                self._patch(at, written, block)

    def _is_chosen(self, block: int) -> bool:
        return self.blocks is None or block in self.blocks

    def _implied_by(self, step: int) -> list[Absence]:
        return [each for each in self._absences if each.witnesses[0] <= step <= each.witnesses[1]]

    def _of(self, number: int, core: int | None) -> Watched:
        tile = self.source.tiles[number]
        return Watched(number, tile, core if tile.per_core else None)

    def _patch(self, at: Whereabouts, written: Written, block: int | None = None) -> None:
        write, inside = written.write, written.positions >= 0
        moment = self.locator.of_statement(write.statement, write.late, at, block)
        undefined = None if written.undefined is None else written.undefined[inside]
        lanes = written.positions[inside], written.values[inside], undefined
        self.album.patch(at.launch, moment, self._of(write.tile, written.core), *lanes)


class BufferWatch:
    """Watches buffers as the text has them, where there is no source map. Each op is a statement."""

    def __init__(
        self,
        ops: Iterable[Op],
        locator: Locator,
        album: Album,
        keys: Sequence[Key],
        blocks: Collection[int] | None,
    ) -> None:
        self.locator, self.album, self.blocks = locator, album, blocks
        ops = list(ops)
        made = (op for op in ops if op.name in NEW_BUFFERS and isinstance(op.result.type, MemRefType))
        on_chip = (op for op in made if op.result.type.space != "gm")  # type: ignore[attr-defined]
        self.names = list(dict.fromkeys((op.loc.name or op.result.name).lstrip("%") for op in on_chip))
        writers = (
            op for op in ops if op.name.startswith(("hivm.hir.", "func.call", "memref.store", "memref.copy"))
        )
        self.lines = (
            {locator.line(op)[1] for op in writers} if any(isinstance(x, int) for x in keys) else set()
        )
        self.notes: list[str] = []
        self._keys = set(keys)
        self._layouts: dict[tuple[int, int, str], Layout] = {}

    def declare(self, tile: MemrefView) -> None:
        self._layouts[tile.layout.space, tile.buffer.start, tile.layout.name] = tile.layout

    def record(self, op: Op, at: Whereabouts, tile: MemrefView, core: int | None) -> None:
        name, space = tile.layout.name.lstrip("%"), tile.layout.space
        if space <= GM or self._keys.isdisjoint((name, self.locator.line(op)[1])):
            return
        if (self.blocks is not None and at.launch_block not in self.blocks) or self.album.is_full_at(*at[:2]):
            return
        whole = tile.buffer.tile(
            self._layouts.get((space, tile.buffer.start, tile.layout.name), tile.layout), 0
        )
        if not (whole.inside and whole.layout.count):
            whole = tile
        values, undefined = _unfolded(whole.array, space), _unfolded(whole.undefined(), space)
        kind = SourceTile(name, values.shape, whole.layout.dtype.storage.name, per_core=space == UB)
        watched = Watched(whole.start * len(SPACE_NAMES) + space, kind, core if space == UB else None)
        lanes = values.ravel(), None if undefined is None else undefined.ravel()
        self.album.patch(at.launch, self.locator.of_op(op, at), watched, ..., *lanes)

    def finish(self) -> None:
        pass


def _unfolded(fractals: Any, space: int) -> Any:
    if fractals is None or space not in (L1, L0C) or fractals.ndim < 4:
        return fractals
    *slots, across, down, height, width = fractals.shape
    return np.moveaxis(fractals, -4, -2).reshape(*slots, down * height, across * width)


def unknown_key(key: Key, watch: TileWatch | BufferWatch, tensors: Collection[str]) -> str:
    """Why `key` cannot be watched, or nothing."""
    if key in (watch.lines if isinstance(key, int) else watch.names):
        return ""
    if isinstance(key, int):
        return f"line {key} writes no tile"
    if key in tensors:
        return f"{key} is a tensor in GM, and not a tile. Watch the tile that is copied to it or from it"
    close = difflib.get_close_matches(key, watch.names, 1)
    guess = f" Did you mean {close[0]}?" if close else ""
    return f"there is no tile {key!r}.{guess} The tiles are: {', '.join(watch.names) or 'none'}"
