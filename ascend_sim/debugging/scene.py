"""The op that is running, and what its operands are to their author."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ascend_sim.debugging.anomalies import INTERMEDIATE, AnomalyFinder, Destination, Held, Reach
from ascend_sim.debugging.places import EnclosingLoop, Locator, Moment, Whereabouts
from ascend_sim.debugging.watching import NEW_BUFFERS, BufferWatch, TileWatch
from ascend_sim.debugging.writers import WriterLog
from ascend_sim.dtypes import Array
from ascend_sim.engine.cores import CoreState
from ascend_sim.engine.memory import MemrefView, any_of
from ascend_sim.engine.shared import SharedState
from ascend_sim.events import AIC, GM, L0C, L1, SPACE_NAMES, UB
from ascend_sim.mlir import Op, Value
from ascend_sim.ops.elementwise import FUNCTIONS
from ascend_sim.ops.fractal import to_matrix
from ascend_sim.source_map import TileWrite
from ascend_sim.taint.tags import Taint, is_filler

_BY_LANE = {f"hivm.hir.{name}" for name in (*FUNCTIONS, "vcast", "vbrc", "vreduce", "store", "atomic_rmw")}
_BY_LANE_IN_REGISTERS = ("arith.", "math.", "vector.multi_reduction", "vector.transfer", "vector.broadcast")
_CHOICES = ("hivm.hir.vsel", "arith.select")


class Scene:
    def __init__(
        self, shared: SharedState, locator: Locator, watch: TileWatch | BufferWatch, writers: WriterLog | None
    ) -> None:
        self.locator, self.watch, self.writers = locator, watch, writers
        self.finder = AnomalyFinder()
        self.block_counts: list[int] = []
        """Of each launch so far."""
        self._shared = shared
        self._serials = itertools.count()
        self._tile_names = set(watch.names)
        self._reworked: dict[tuple[Op, int, int], bool] = {}
        self._borrowed: dict[tuple[int, int], bool] = {}  # Whether a tile now holds a step of some statement.

    def arrive(self, core: CoreState, loops: Sequence[EnclosingLoop], counters: Sequence[Any]) -> None:
        self._core = core
        self.at = Whereabouts(len(self.block_counts), core.block, loops, counters, next(self._serials))

    def vector_core(self, tile: MemrefView | None = None) -> int | None:
        """The one that has the tile, or else that is running. None unless the block has two."""
        core = self._core
        if len(core.vectors) < 2:
            return None
        if tile is not None and tile.layout.space == UB:
            return int(tile.memory is core.vectors[1].memories[UB])
        return None if core.unit == AIC else core.sub_block

    def wrote(self, op: Op, tile: MemrefView) -> None:
        at, watch, core = self.at, self.watch, self.vector_core(tile)
        is_callers = tile.layout.space == GM and tile.memory.is_callers
        if is_callers and self.writers is not None:
            self.writers.note(tile, self.locator.of_op(op, at).place)
        if isinstance(watch, BufferWatch):
            watch.record(op, at, tile, core)
        elif is_callers and (origin := self.locator.origin(op)):
            watch.witness(origin.step, origin.late, at, core)
        elif (write := self._write(op, tile)) is not None:
            self._borrowed[home_of(tile)] = self.is_reworked(op, write)
            watch.witness(write.statement, write.late, at, core)
            if watch.wants(write.tile, at):
                watch.record(at, watch.written(write, core, tile))

    def step(self, op: Op, sources: Sequence[Held], result: Held, destination: Destination | None) -> None:
        """Look for NaNs and infinities in what `op` has made."""
        self.finder.step(op, _reach(op), sources, result, destination, self._when)

    def name(self, op: Op, tile: MemrefView) -> str:
        name = tile.layout.name
        if isinstance(self.watch, BufferWatch) or tile.memory.is_callers:
            return name
        origin = self.locator.origin(op)
        name = origin.names.get(name, name) if origin else name
        return name if name in self._tile_names and not self._borrowed.get(home_of(tile)) else INTERMEDIATE

    def held(self, op: Op, tile: MemrefView) -> Held:
        ignored = _as_matrix(tile, any_of(tile.undefined(), self.filler(tile)))
        return Held(self.name(op, tile), _as_matrix(tile, tile.read()), ignored, home_of(tile), tile.offset)

    def filler(self, tile: MemrefView) -> Array | None:
        taint = self._shared.observers.get(Taint)
        # A read of the caller's tags would count as the kernel's own.
        if taint is None or not taint.has(tile.memory) or tile.memory.is_callers:
            return None
        return is_filler(taint.read(tile))

    def destination(self, op: Op, tile: MemrefView) -> Destination | None:
        """None for a temporary of vector work, whose lanes may yet be dropped."""
        watch, origin = self.watch, self.locator.origin(op)
        if isinstance(watch, BufferWatch) or origin is None or tile.memory.is_callers:
            return Destination(self.name(op, tile))
        if (write := self._write(op, tile)) is not None:
            if self.is_reworked(op, write):
                return None
            own = watch.source.tiles[write.tile]
            if tile.layout.dtype.name != write.element:
                return Destination(own.name)
            positions = watch.positions_of(write, self.vector_core(tile), tile)
            return Destination(own.name, own.shape, _as_matrix(tile, positions))
        if tile.layout.space == UB:
            return None
        statement = watch.source.statements.get(origin.step)
        return Destination(
            watch.source.tiles[statement.tiles[0]].name if statement and statement.tiles else INTERMEDIATE
        )

    def is_reworked(self, op: Op, write: TileWrite) -> bool:
        """Whether the statement only keeps a step of its work in the tile, and goes on with it after `op`."""
        if (key := (op, write.statement, write.tile)) not in self._reworked:
            self._reworked[key] = self._goes_on(op, write)
        return self._reworked[key]

    def _goes_on(self, op: Op, write: TileWrite) -> bool:
        assert op.parent is not None
        for later in itertools.islice(op.parent.ops, op.parent.ops.index(op) + 1, None):
            is_call = later.name == "func.call"
            if not (is_call or later.name.startswith("hivm.hir.v")):
                continue
            origin = self.locator.origin(later)
            if origin is None or not any(
                (x.statement, x.tile) == (write.statement, write.tile) for x in origin.writes
            ):
                if origin is None or origin.step != write.statement:
                    return False
            elif any(
                _name_of(root_of(x)) == write.name for x in later.operands if is_call or x in op.operands
            ):
                return True
        return False

    def _write(self, op: Op, tile: MemrefView) -> TileWrite | None:
        origin, place = self.locator.origin(op), (tile.layout.name, SPACE_NAMES[tile.layout.space])
        return next((x for x in origin.writes if (x.name, x.space) == place), None) if origin else None

    def _when(self, op: Op) -> tuple[int, Moment]:
        return self.at.launch, self.locator.of_op(op, self.at)


def home_of(tile: MemrefView) -> tuple[int, int]:
    return tile.layout.space, tile.memory.base + tile.buffer.start


def root_of(memref: Value) -> Value:
    """The buffer or the argument that a memref is a view of."""
    while isinstance(op := memref.owner, Op) and op.operands and op.name not in NEW_BUFFERS:
        memref = op.operands[0]
    return memref


def _name_of(buffer: Value) -> str | None:
    return buffer.owner.loc.name if isinstance(buffer.owner, Op) else None


def _reach(op: Op) -> Reach:
    if op.name in _CHOICES:
        return Reach.CHOICE
    return Reach.LANE if op.name in _BY_LANE or op.name.startswith(_BY_LANE_IN_REGISTERS) else Reach.ANY


def _as_matrix(tile: MemrefView, lanes: Any) -> Any:
    is_blocked = lanes is not None and tile.layout.space in (L1, L0C) and lanes.ndim == 3
    return to_matrix(lanes, lanes.size) if is_blocked else lanes
