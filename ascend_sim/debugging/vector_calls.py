"""Observes a call of a vector function op by op, since several statements may have been fused into it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ascend_sim.debugging.anomalies import CONSTANT, INTERMEDIATE, SCALAR, Destination, Held
from ascend_sim.debugging.registers import KeptOp, KeptRegisters, LaneSet
from ascend_sim.debugging.scene import Scene, home_of, root_of
from ascend_sim.debugging.watching import TileWatch, Written
from ascend_sim.dtypes import Array
from ascend_sim.engine.instruction import memref_operands
from ascend_sim.engine.memory import MemrefView, any_of
from ascend_sim.events import READ
from ascend_sim.mlir import MemRefType, Op, ShapedType, Value
from ascend_sim.registers.call import VectorPlan
from ascend_sim.source_map import TileWrite

_RELABELLING = ("vector.broadcast", "vector.shape_cast")


class ObservedCall:
    def __init__(self, scene: Scene, call: Op, plan: VectorPlan) -> None:
        self._scene, self._call, self._plan = scene, call, plan
        self._writes: dict[Op, TileWrite] = {
            op: write
            for op in plan.function.walk()
            if (origin := scene.locator.origin(op))
            for write in origin.writes
            if write.part is not None
        }
        self._kept = KeptRegisters(plan, {op: write.row for op, write in self._writes.items() if write.row})
        # Of the ops that give one statement's tile, only the last gives its result.
        last = {(write.statement, write.tile): op for op, write in self._writes.items()}
        self._final = {op for op in last.values() if not scene.is_reworked(call, self._writes[op])}
        given = memref_operands(call)
        parameters = (arg for arg in plan.function.body.args if isinstance(arg.type, MemRefType))
        # An operand that is passed twice counts as its first use.
        self._operand_of = dict(zip(parameters, map(given.index, given), strict=True))
        self._memory: Mapping[Value, MemrefView] = {}

    def __call__(self, *operands: Any) -> Any:
        plan = self._plan
        assert plan.compute is not None
        pairs = list(zip(plan.uses, operands, strict=False))
        self._kept.run(operands[0].memory, operands[len(pairs) :])
        notes = plan.compute(*operands)
        tiles = {use.index: tile for use, tile in pairs}
        self._memory = {value: tiles[index] for value, index in self._operand_of.items() if index in tiles}
        for each in self._kept.ops:
            values = self._kept.values(each.result)
            self._search(each, values, self._record(each, values))
        for use, tile in pairs:
            if use.mode != READ:
                self._scene.wrote(self._call, tile)
        return notes

    def _record(self, each: KeptOp, values: Array) -> Destination | None:
        """If the op gives a statement's result, hand that to the watch, and say where it belongs."""
        scene, watch, write = self._scene, self._scene.watch, self._writes.get(each.op)
        if write is None or not isinstance(watch, TileWatch):
            return None
        core, tile = scene.vector_core(), watch.source.tiles[write.tile]
        positions = watch.positions_in_registers(write, core, values.size)
        watch.witness(write.statement, write.late, scene.at, core)
        if watch.wants(write.tile, scene.at) and positions is None:
            watch.record_unknown(scene.at, write, core)
        elif watch.wants(write.tile, scene.at) and positions is not None:
            watch.record(scene.at, Written(write, core, positions, values, self._kept.undefined(each.result)))
        return Destination(tile.name, tile.shape, positions) if each.op in self._final else None

    def _search(self, each: KeptOp, values: Array, destination: Destination | None) -> None:
        scene, op, memory = self._scene, each.op, self._touched_by(each.op)
        home = op.result if op.results else memory and home_of(memory)
        if not op.operands or scene.finder.is_ordinary(values, home):  # A constant counts where it is used.
            return
        fillers = [lanes for tile in self._memory.values() if (lanes := scene.filler(tile)) is not None]
        result = self._held(each.result, fillers)._replace(home=home)
        sources = [self._held(source, fillers) for source in each.sources]
        if memory is not None and op.results:  # A load.
            sources = [result._replace(home=home_of(memory))]
        elif memory is not None and (found := scene.destination(self._call, memory)) is not None:
            destination = Destination(found.name)
        scene.step(op, sources, result, destination)

    def _held(self, lanes: LaneSet, fillers: Sequence[Array]) -> Held:
        """Registers have no tags here. A lane is filler if it is so in an operand of the same size."""
        values = self._kept.values(lanes)
        filler = (each.reshape(values.shape) for each in fillers if each.size == values.size)
        return Held(
            self._name(lanes.value), values, any_of(self._kept.undefined(lanes), *filler), lanes.value
        )

    def _name(self, value: Value) -> str:
        op, watch = value.owner, self._scene.watch
        if not isinstance(op, Op):
            return INTERMEDIATE if isinstance(value.type, ShapedType) else SCALAR
        if op in self._writes and isinstance(watch, TileWatch):
            return watch.source.tiles[self._writes[op].tile].name if op in self._final else INTERMEDIATE
        if op.name in _RELABELLING:
            return self._name(op.operands[0])
        if (memory := self._touched_by(op)) is not None:
            return self._scene.name(op, memory)
        return INTERMEDIATE if op.operands else CONSTANT

    def _touched_by(self, op: Op) -> MemrefView | None:
        memrefs = (value for value in op.operands if isinstance(value.type, MemRefType))
        return next((self._memory.get(root_of(value)) for value in memrefs), None)
