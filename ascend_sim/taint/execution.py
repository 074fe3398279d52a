"""One run of an instruction whose tags are followed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ascend_sim.engine.instruction import Call, Plan
from ascend_sim.engine.memory import MemrefView
from ascend_sim.events import READ
from ascend_sim.taint.rules import Lanes
from ascend_sim.taint.tags import Taint


class Execution:
    """A follower reads what it needs, calls `run`, and writes the tags."""

    def __init__(self, call: Call, plan: Plan, operands: Sequence[Any]) -> None:
        assert plan.compute is not None
        self.call, self.plan, self.op, self.taint = call, plan, call.op, call.context.shared.observer(Taint)
        self.tiles: Sequence[MemrefView] = operands[: len(plan.uses)]
        self.scalars = operands[len(plan.uses) :]
        pairs = [(use, tile) for use, tile in zip(plan.uses, self.tiles, strict=True) if use.role != "temp"]
        self.sources = [tile for use, tile in pairs if use.mode == READ]
        self.results = [tile for use, tile in pairs if use.mode != READ]
        self.blame = partial(self.taint.blame, call.op)
        self.notes: Any = None
        self._compute = partial(plan.compute, *operands)

    def run(self) -> None:
        self.notes = self._compute()

    def lanes(self, tile: MemrefView) -> Lanes:
        return Lanes(tile.read().copy(), self.taint.read(tile))

    def write(self, tags: Any, *tiles: MemrefView) -> None:
        for tile in tiles or self.results:
            self.taint.write(self.op, tile, tags)
