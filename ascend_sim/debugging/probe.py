"""Looks at the operands of each op of one call, before and after it runs. It changes nothing."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ascend_sim.debugging.anomalies import (
    CONSTANT,
    INTERMEDIATE,
    NAN,
    AnomalyFinder,
    Destination,
    Held,
    Reach,
)
from ascend_sim.debugging.places import EnclosingLoop, Locator, Moment, Whereabouts
from ascend_sim.debugging.registers import KeptOp, KeptRegisters, LaneSet
from ascend_sim.debugging.watching import BufferWatch, TileWatch, Written
from ascend_sim.debugging.writers import WriterLog
from ascend_sim.dtypes import Array
from ascend_sim.engine.context import Context
from ascend_sim.engine.cores import CoreState
from ascend_sim.engine.faults import Undefined
from ascend_sim.engine.instruction import Call, Plan, memref_operands
from ascend_sim.engine.memory import MemrefView, any_of
from ascend_sim.events import ADDRESS, AIC, GM, L0C, L1, READ, ROW, SPACE_NAMES, UB, WRITE
from ascend_sim.mlir import Block, MemRefType, Op, ShapedType, Value
from ascend_sim.ops.elementwise import FUNCTIONS
from ascend_sim.ops.fractal import to_matrix
from ascend_sim.registers.call import VectorPlan
from ascend_sim.source_map import TileWrite
from ascend_sim.taint.tags import Taint, is_filler

_BY_LANE = {*FUNCTIONS, "vcast", "vbrc", "vreduce", "store", "atomic_rmw"}
_CHOICES = ("hivm.hir.vsel", "arith.select")
_RELABELLING = ("vector.broadcast", "vector.shape_cast")


class Probe:
    def __init__(self, locator: Locator, watch: TileWatch | BufferWatch, writers: WriterLog | None) -> None:
        self.locator, self.watch, self.writers = locator, watch, writers
        self.finder = AnomalyFinder()
        self.launches: list[Context] = []
        self.nans_read: dict[str, int] = {}
        """The caller's arrays that the kernel has read a NaN from, each with the first line that did."""
        self._serials = itertools.count()
        self._tile_names = set(watch.names)

    def report(self) -> None:
        """It has no findings."""

    # What the generated code calls

    def for_launch(self, context: Context) -> Probe:
        self.launches.append(context)
        return self

    def arrive(self, core: CoreState, loops: Sequence[EnclosingLoop], counters: Sequence[Any]) -> Probe:
        self._core = core
        self._at = Whereabouts(len(self.launches), core.block, loops, counters, next(self._serials))
        return self

    def declared(self, tile: MemrefView) -> None:
        if isinstance(self.watch, BufferWatch):
            self.watch.declare(tile)

    def around(self, call: Call, plan: Plan) -> Callable[..., Any]:
        """The plan's computation, observed."""
        if isinstance(plan, VectorPlan):
            return functools.partial(self._call, call, plan, KeptRegisters(plan))
        return functools.partial(self._scatter if plan.emits else self._execute, call, plan)

    def stored(self, op: Op, value: Any, memref: MemrefView, *indices: int) -> None:
        offset = memref.offset + sum(i * by for i, by in zip(indices, memref.layout.strides, strict=True))
        self._wrote(op, memref.buffer.tile(memref.layout.reshaped((), ()), offset))

    def computed(self, op: Op, is_named: bool, result: float, *operands: Any) -> None:
        """Scalar arithmetic has given a NaN or an infinity."""
        sources = list(map(_scalar, op.operands, operands))
        reach, destination = _reach(op), Destination("a scalar") if is_named else None
        self.finder.step(op, reach, sources, _scalar(op.result, result), destination, self._when)

    # Tile instructions

    def _execute(self, call: Call, plan: Plan, *operands: Any) -> Any:
        assert plan.compute is not None
        op = call.op
        pairs = [(use, tile) for use, tile in zip(plan.uses, operands, strict=False) if use.role != "temp"]
        sources = [tile for use, tile in pairs if use.mode != WRITE and use.layout.count]
        results = [tile for use, tile in pairs if use.mode != READ and use.layout.count]
        floats = [tile for tile in results if tile.layout.dtype.is_float]
        before = {x: self._held(op, x, copy=True) for x in sources if any(_overlap(x, y) for y in floats)}
        notes = plan.compute(*operands)
        for tile in floats:
            if not self.finder.is_ordinary(tile.read(), _home(tile)):
                tiles = [before.get(each) or self._held(op, each) for each in sources]
                for source, each in zip(sources, tiles, strict=True):
                    if source.memory.is_callers and each.lanes_that_are(NAN).any():
                        self.nans_read.setdefault(each.name, self.locator.line(op)[1])
                held = _in_order(op, tiles, operands[len(plan.uses) :])
                self.finder.step(
                    op, _reach(op), held, self._held(op, tile), self._destination(op, tile), self._when
                )
        for tile in results:
            self._wrote(op, tile)
        return notes

    def _scatter(self, call: Call, plan: Plan, base: MemrefView, *operands: Any) -> Any:
        """An op that goes by a tile of offsets. The elements that it touches in GM are in its events."""
        assert plan.compute is not None
        pending = call.context.stream.pending
        start = len(pending)
        notes = plan.compute(base, *operands)
        if plan.uses[0].mode == READ:
            self._wrote(call.op, operands[0])
            return notes
        for row in np.frombuffer(bytes(pending[start:]), np.int64).reshape(-1, ROW).tolist():
            offset = (row[ADDRESS] - base.address) * 8 // base.layout.bits
            self._wrote(call.op, MemrefView(base.buffer, base.layout, base.offset + offset))
        return notes

    def _wrote(self, op: Op, tile: MemrefView) -> None:
        at, watch, core = self._at, self.watch, self._core_of(tile)
        is_callers = tile.layout.space == GM and tile.memory.is_callers
        if is_callers and self.writers is not None:
            self.writers.note(tile, self.locator.of_op(op, at).place)
        if isinstance(watch, BufferWatch):
            watch.record(op, at, tile, core)
        elif is_callers and (origin := self.locator.origin(op)):
            watch.witness(origin.step, origin.late, at, core)
        elif (write := self._write(op, tile)) is not None:
            self.locator.block(at)  # Which notes that the block has run.
            watch.witness(write.statement, write.late, at, core)
            if watch.wants(write.tile, at):
                positions = watch.positions_of(write, core, tile)
                watch.record(at, Written(write, core, positions, tile.array, tile.undefined()))

    def _write(self, op: Op, tile: MemrefView) -> TileWrite | None:
        origin, layout = self.locator.origin(op), tile.layout
        writes = origin.writes if origin else ()
        return next(
            (x for x in writes if (x.name, x.space) == (layout.name, SPACE_NAMES[layout.space])), None
        )

    def _core_of(self, tile: MemrefView | None = None) -> int | None:
        """The vector core that has the tile, or else that is running. None unless the block has two."""
        core = self._core
        if len(core.vectors) < 2:
            return None
        if tile is not None and tile.layout.space == UB:
            return int(tile.memory is core.vectors[1].memories[UB])
        return None if core.unit == AIC else core.sub_block

    # NaNs and infinities

    def _when(self, op: Op) -> tuple[int, Moment]:
        return self._at.launch, self.locator.of_op(op, self._at)

    def _name(self, op: Op, name: str, is_callers: bool = False) -> str:
        if isinstance(self.watch, BufferWatch) or is_callers:
            return name
        origin = self.locator.origin(op)
        name = origin.names.get(name, name) if origin else name
        return name if name in self._tile_names else INTERMEDIATE

    def _held(self, op: Op, tile: MemrefView, copy: bool = False) -> Held:
        name, values = self._name(op, tile.layout.name, tile.memory.is_callers), _as_matrix(tile, tile.read())
        ignored = _as_matrix(tile, any_of(tile.undefined(), self._filler(tile)))
        return Held(name, values.copy() if copy else values, ignored, _home(tile), tile.offset)

    def _filler(self, tile: MemrefView) -> Array | None:
        taint = self.launches[-1].shared.observers.get(Taint)
        is_tagged = taint is not None and taint.has(tile.memory) and not tile.memory.is_callers
        return is_filler(taint.read(tile)) if is_tagged else None  # type: ignore[union-attr]

    def _destination(self, op: Op, tile: MemrefView) -> Destination | None:
        """None for a temporary of vector work, whose lanes may yet be dropped."""
        watch, write, origin = self.watch, self._write(op, tile), self.locator.origin(op)
        if write is not None and isinstance(watch, TileWatch):
            own, positions = (
                watch.source.tiles[write.tile],
                watch.positions_of(write, self._core_of(tile), tile),
            )
            return Destination(own.name, own.shape, _as_matrix(tile, positions))
        if origin is not None and tile.layout.space == UB:
            return None
        return Destination(self._name(op, tile.layout.name, tile.memory.is_callers))

    # Vector functions

    def _call(self, call: Call, plan: VectorPlan, kept: KeptRegisters, *operands: Any) -> Any:
        assert plan.compute is not None
        tiles = operands[: len(plan.uses)]
        kept.run(tiles[0].memory, operands[len(tiles) :])
        notes = plan.compute(*operands)
        by_operand = {use.index: tile for use, tile in zip(plan.uses, tiles, strict=True)}
        memrefs = [arg for arg in plan.function.body.args if isinstance(arg.type, MemRefType)]
        given = memref_operands(call.op)
        numbers = map(given.index, given)  # An operand that is passed twice counts as its first use.
        arguments = {arg: by_operand[n] for arg, n in zip(memrefs, numbers, strict=True) if n in by_operand}
        for each in kept.ops:
            self._inside(call.op, kept, each, arguments)
        for use, tile in zip(plan.uses, tiles, strict=True):
            if use.mode != READ:
                self._wrote(call.op, tile)
        return notes

    def _inside(
        self, call: Op, kept: KeptRegisters, each: KeptOp, arguments: Mapping[Value, MemrefView]
    ) -> None:
        op, watch, core = each.op, self.watch, self._core_of()
        values, destination = kept.values(each.result), None
        if (write := self._register_write(op)) is not None and isinstance(watch, TileWatch):
            tile, positions = (
                watch.source.tiles[write.tile],
                watch.positions_in_registers(write, core, values.size),
            )
            destination = Destination(tile.name, tile.shape, positions)
            watch.witness(write.statement, write.late, self._at, core)
            if positions is not None and watch.wants(write.tile, self._at):
                watch.record(self._at, Written(write, core, positions, values, kept.undefined(each.result)))
        memory = next(filter(None, (arguments.get(_viewed(value)) for value in op.operands)), None)
        home = op.result if op.results else memory and _home(memory)
        if self.finder.is_ordinary(values, home):
            return
        fillers = [lanes for tile in arguments.values() if (lanes := self._filler(tile)) is not None]

        def held(lanes: LaneSet) -> Held:
            own = kept.values(lanes)
            filler = (x.reshape(own.shape) for x in fillers if x.size == own.size)
            name = self._register_name(lanes.value, arguments)
            return Held(name, own, any_of(kept.undefined(lanes), *filler), lanes.value)

        result, sources = held(each.result)._replace(home=home), list(map(held, each.sources))
        if memory is not None and op.results:  # A load.
            sources = [result._replace(home=_home(memory))]
        elif memory is not None and (found := self._destination(call, memory)) is not None:
            destination = Destination(found.name)
        self.finder.step(op, _reach(op), sources, result, destination, self._when)

    def _register_write(self, op: Op) -> TileWrite | None:
        origin = self.locator.origin(op)
        return next((write for write in origin.writes if write.part is not None), None) if origin else None

    def _register_name(self, value: Value, arguments: Mapping[Value, MemrefView]) -> str:
        op = value.owner
        if not isinstance(op, Op):
            return (
                "a scalar"
                if isinstance(op, Block) and not isinstance(value.type, ShapedType)
                else INTERMEDIATE
            )
        if (write := self._register_write(op)) is not None and isinstance(self.watch, TileWatch):
            return self.watch.source.tiles[write.tile].name
        if op.name in _RELABELLING:
            return self._register_name(op.operands[0], arguments)
        memory = next(filter(None, (arguments.get(_viewed(value)) for value in op.operands)), None)
        return self._name(op, memory.layout.name) if memory else INTERMEDIATE if op.operands else CONSTANT


def _reach(op: Op) -> Reach:
    if op.name in _CHOICES:
        return Reach.CHOICE
    is_lanewise = op.name.startswith(
        ("arith.", "math.", "vector.multi", "vector.transfer", "vector.broadcast")
    )
    return Reach.LANE if is_lanewise or op.name.removeprefix("hivm.hir.") in _BY_LANE else Reach.ANY


def _scalar(value: Value, number: Any) -> Held:
    is_constant = isinstance(value.owner, Op) and not value.owner.operands
    is_undefined = type(number) is Undefined
    values = np.asarray(0.0 if is_undefined else float(number))
    return Held(CONSTANT if is_constant else "a scalar", values, np.asarray(is_undefined), value)


def _in_order(op: Op, tiles: Sequence[Held], scalars: Sequence[Any]) -> list[Held]:
    """An op's sources: as it lists them if it takes tiles and scalars alike, and else the tiles first."""
    values = op.group("src") if op.name.startswith("hivm.hir.v") else []
    is_tile = [isinstance(value.type, ShapedType) for value in values]
    if is_tile.count(True) != len(tiles) or is_tile.count(False) != len(scalars):
        return [*tiles, *(_scalar(op.operands[-1], x)._replace(name="a scalar") for x in scalars)]
    own: tuple[Iterator[Any], Iterator[Any]] = iter(tiles), iter(scalars)
    return [
        next(own[0]) if tile else _scalar(x, next(own[1])) for x, tile in zip(values, is_tile, strict=True)
    ]


def _home(tile: MemrefView) -> tuple[int, int]:
    return tile.layout.space, tile.memory.base + tile.buffer.start


def _overlap(a: MemrefView, b: MemrefView) -> bool:
    return a.memory is b.memory and a.span()[0] < b.span()[1] and b.span()[0] < a.span()[1]


def _as_matrix(tile: MemrefView, lanes: Any) -> Any:
    is_blocked = lanes is not None and tile.layout.space in (L1, L0C) and lanes.ndim == 3
    return to_matrix(lanes, lanes.size) if is_blocked else lanes


def _viewed(value: Value) -> Value:
    while isinstance(value.owner, Op) and isinstance(value.type, MemRefType) and value.owner.operands:
        value = value.owner.operands[0]
    return value
