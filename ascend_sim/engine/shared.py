"""What the launches of one call of the simulator share: its settings, its GM and its findings."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from ascend_sim import events
from ascend_sim.chips import Chip
from ascend_sim.dtypes import Array
from ascend_sim.engine.budget import Budget
from ascend_sim.engine.estimating import Effort
from ascend_sim.engine.faults import Fault, Refusal, UndefinedUse
from ascend_sim.engine.layout import Layout
from ascend_sim.engine.memory import Buffer, Memory, MemrefView
from ascend_sim.events import GM, GM_SHIFT, Consumer
from ascend_sim.findings import FindingLog
from ascend_sim.mlir import Op

#: The most GM that a call may allocate for itself, in one workspace or host buffer.
MAX_SCRATCH_BYTES = 1 << 32


class Observer(Protocol):
    """Follows values as ops compute them, which a consumer of events cannot."""

    def report(self) -> None:
        """Log what it found in the launch that has just ended."""


_O = TypeVar("_O", bound=Observer)


class SharedState:
    def __init__(
        self,
        chip: Chip,
        effort: Effort | None,
        consumers: Callable[[FindingLog], Sequence[Consumer]],
        budget: Budget,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self.chip = chip
        self.effort = effort  # Of an estimate. None in a run on data.
        self.has_data = effort is None
        self.keeps_values = effort is not Effort.SCALARS  # On chip and in workspaces.
        self.given: list[str] = []  # The tensors whose contents an estimate has.
        self.left_out: list[str] = []
        self.consumers = consumers  # Makes those of one launch.
        self.budget = budget
        self.progress = progress
        self.log = FindingLog()
        self.observers: dict[object, Any] = {}
        self.report: Callable[[Fault], None] = lambda fault: None  # Logs a fault at the op that is running.
        self.buffers: list[events.GlobalBuffer] = []
        self.allocations: list[MemrefView] = []  # Those that an address may point into.
        self.memories: weakref.WeakSet[Memory] = weakref.WeakSet()
        self._globals: dict[Op, MemrefView] = {}

    def observer(self, kind: Callable[[FindingLog], _O]) -> _O:
        """The call's one observer of this kind, made when it is first wanted."""
        if kind not in self.observers:
            self.observers[kind] = kind(self.log)
        return self.observers[kind]

    def missing(self, error: UndefinedUse) -> Refusal:
        """Tells the caller of `estimate` which tensor to pass."""
        if error.origin in self.left_out:
            advice = f"Pass {error.origin} to estimate by its name, or use"
        elif self.left_out:
            advice = f"Pass estimate those of {', '.join(self.left_out)} that it is computed from, or use"
        else:
            advice = "Use"
        problem = f"cannot estimate without data: {error.use} depends on the contents of {error.origin}"
        return Refusal(f"{problem}. {advice} profile() with real inputs")

    def new_memory(self, name: str, data: Array | None, nbytes: int | None, visible: bool) -> Memory:
        base = len(self.buffers) << GM_SHIFT
        self.buffers.append(events.GlobalBuffer(name, nbytes, visible))
        memory = Memory(GM, data, not (visible and self.has_data), base)
        memory.on_leak = lambda fault: self.report(fault)
        self.memories.add(memory)
        return memory

    def register(self, tile: MemrefView) -> MemrefView:
        self.allocations.append(tile)
        return tile

    def scratch(self, layout: Layout, offset: int, has_data: bool = False) -> MemrefView:
        """Undefined GM that the caller does not see."""
        nbytes = layout.high + offset * layout.bits // 8
        if nbytes > MAX_SCRATCH_BYTES:
            raise Refusal(f"{layout.name} needs {nbytes} bytes, past the limit of {MAX_SCRATCH_BYTES}")
        data = np.empty(nbytes, np.uint8) if self.keeps_values or has_data else None
        return MemrefView(
            Buffer(self.new_memory(layout.name, data, nbytes, False), 0, nbytes), layout, offset
        )

    def global_buffer(self, declaration: Op, layout: Layout, values: Array | None) -> MemrefView:
        if declaration not in self._globals:
            tile = self._globals[declaration] = self.scratch(layout, 0, has_data=True)
            if values is not None and layout.count:
                tile.initialize(values)
        return self._globals[declaration]
