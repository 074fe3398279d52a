"""Looks at the operands of each op of one call, before and after it runs. It changes nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ascend_sim.debugging.anomalies import CONSTANT, NAN, SCALAR, Destination, Held
from ascend_sim.debugging.places import EnclosingLoop
from ascend_sim.debugging.scene import Scene, home_of
from ascend_sim.debugging.vector_calls import ObservedCall
from ascend_sim.debugging.watching import BufferWatch
from ascend_sim.engine.context import Context
from ascend_sim.engine.cores import CoreState
from ascend_sim.engine.faults import Undefined
from ascend_sim.engine.instruction import Call, Plan
from ascend_sim.engine.memory import MemrefView
from ascend_sim.events import ADDRESS, READ, ROW, WRITE
from ascend_sim.mlir import Op, ShapedType, Value
from ascend_sim.registers.call import VectorPlan


class Probe:
    """What the generated code calls."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.nans_read: dict[str, int] = {}
        """The caller's arrays that the kernel has read a NaN from, each with the first line that did."""

    def report(self) -> None:
        """It has no findings."""

    def for_launch(self, context: Context) -> Probe:
        self.scene.block_counts.append(context.launch.block_dim)
        return self

    def arrive(self, core: CoreState, loops: Sequence[EnclosingLoop], counters: Sequence[Any]) -> Probe:
        self.scene.arrive(core, loops, counters)
        return self

    def declared(self, tile: MemrefView) -> None:
        if isinstance(self.scene.watch, BufferWatch):
            self.scene.watch.declare(tile)

    def around(self, call: Call, plan: Plan) -> Callable[..., Any]:
        """The plan's computation, observed."""
        if isinstance(plan, VectorPlan):
            return ObservedCall(self.scene, call.op, plan)
        return functools.partial(self._scatter if plan.emits else self._execute, call, plan)

    def stored(self, op: Op, value: Any, memref: MemrefView, *indices: int) -> None:
        offset = memref.offset + sum(i * by for i, by in zip(indices, memref.layout.strides, strict=True))
        self.scene.wrote(op, memref.buffer.tile(memref.layout.reshaped((), ()), offset))

    def computed(self, op: Op, is_named: bool, result: float, *operands: Any) -> None:
        """Scalar arithmetic has given a NaN or an infinity."""
        sources = list(map(_scalar, op.operands, operands))
        self.scene.step(op, sources, _scalar(op.result, result), Destination(SCALAR) if is_named else None)

    def _execute(self, call: Call, plan: Plan, *operands: Any) -> Any:
        assert plan.compute is not None
        scene, op = self.scene, call.op
        pairs = [(use, tile) for use, tile in zip(plan.uses, operands, strict=False) if use.role != "temp"]
        sources = [tile for use, tile in pairs if use.mode != WRITE and use.layout.count]
        results = [tile for use, tile in pairs if use.mode != READ and use.layout.count]
        floats = [tile for tile in results if tile.layout.dtype.is_float]
        before = {x: scene.held(op, x).copied() for x in sources if any(_overlap(x, y) for y in floats)}
        notes = plan.compute(*operands)
        for tile in floats:
            if scene.finder.is_ordinary(tile.read(), home_of(tile)):
                continue
            tiles = [before.get(source) or scene.held(op, source) for source in sources]
            for source, held in zip(sources, tiles, strict=True):
                if source.memory.is_callers and held.lanes_that_are(NAN).any():
                    self.nans_read.setdefault(held.name, scene.locator.line(op)[1])
            in_order = _in_order(op, tiles, operands[len(plan.uses) :])
            scene.step(op, in_order, scene.held(op, tile), scene.destination(op, tile))
        for tile in results:
            scene.wrote(op, tile)
        return notes

    def _scatter(self, call: Call, plan: Plan, base: MemrefView, *operands: Any) -> Any:
        """An op that goes by a tile of offsets. The elements that it touches in GM are in its events."""
        assert plan.compute is not None
        pending = call.context.stream.pending
        start = len(pending)
        notes = plan.compute(base, *operands)
        if plan.uses[0].mode == READ:
            self.scene.wrote(call.op, operands[0])
            return notes
        for row in np.frombuffer(bytes(pending[start:]), np.int64).reshape(-1, ROW).tolist():
            offset = (row[ADDRESS] - base.address) * 8 // base.layout.bits
            self.scene.wrote(call.op, MemrefView(base.buffer, base.layout, base.offset + offset))
        return notes


def _scalar(value: Value, number: Any) -> Held:
    is_constant = isinstance(value.owner, Op) and value.owner.name == "arith.constant"
    is_undefined = type(number) is Undefined
    values = np.asarray(0.0 if is_undefined else float(number))
    return Held(CONSTANT if is_constant else SCALAR, values, np.asarray(is_undefined), value)


def _in_order(op: Op, tiles: Sequence[Held], scalars: Sequence[Any]) -> list[Held]:
    """An op's sources: as it lists them if it takes tiles and scalars alike, and else the tiles first."""
    values = op.group("src") if op.name.startswith("hivm.hir.v") else []
    is_tile = [isinstance(value.type, ShapedType) for value in values]
    if is_tile.count(True) != len(tiles) or is_tile.count(False) != len(scalars):
        return [*tiles, *(_scalar(op.operands[-1], x)._replace(name=SCALAR) for x in scalars)]
    next_tile, next_scalar = iter(tiles).__next__, iter(scalars).__next__
    return [
        next_tile() if tile else _scalar(x, next_scalar()) for x, tile in zip(values, is_tile, strict=True)
    ]


def _overlap(a: MemrefView, b: MemrefView) -> bool:
    return a.memory is b.memory and a.span()[0] < b.span()[1] and b.span()[0] < a.span()[1]
