"""Lets ops on arrays read and write memrefs, with the engine's bounds checks and events."""

from __future__ import annotations

from typing import Any

import numpy as np

from ascend_sim import events
from ascend_sim.dtypes import Array
from ascend_sim.engine.context import Context
from ascend_sim.engine.faults import Refusal
from ascend_sim.engine.instruction import ByLayout, Call, InstructionSite, Plan
from ascend_sim.engine.memory import MemrefView
from ascend_sim.engine.tensor_form import Partial, partial
from ascend_sim.engine.translate import Translator
from ascend_sim.mlir import Op, Value
from ascend_sim.tensor.values import mismatch, undefined_lanes

_SPACES = tuple(range(len(events.SPACE_NAMES)))


class BufferOperand:
    """One memref operand of one op, in one launch."""

    def __init__(self, context: Context, reading: InstructionSite, writing: InstructionSite) -> None:
        if not context.has_data:
            raise Refusal("tensor-level text has no timing. Compile it to HIVM on memrefs first")
        self._reads = ByLayout(context, reading)
        self._writes = ByLayout(context, writing)

    def read(self, tile: MemrefView) -> Array:
        self._reads[(tile.layout,)].bind([tile])()
        if not tile.layout.count:
            return np.zeros(tile.layout.shape, tile.layout.dtype.storage)
        return partial(np.array(tile.array), tile.undefined())

    def write(self, tile: MemrefView, values: Array) -> None:
        if values.shape != tile.layout.shape:
            raise mismatch(
                f"{list(values.shape)} elements do not fit {tile.layout.name}, which is {tile.layout}"
            )
        self._writes[(tile.layout,)].bind([tile])(values)


def access(t: Translator, op: Op, memref: Value, atomic: bool = False) -> str:
    """The name, in the generated code, of the `BufferOperand` to an operand of `op`."""
    alone = Op(op.name, op.source, op.offset, [memref])

    def reading(call: Call) -> Plan:
        use = call.use(memref, "src", events.ATOMIC if atomic else events.READ, _SPACES)
        pipe = events.PIPE_MTE3 if atomic else events.PIPE_MTE2
        return call.single(pipe if use.layout.space == events.GM else events.PIPE_V, [use], lambda tile: None)

    def writing(call: Call) -> Plan:
        use = call.use(memref, "dst", events.ATOMIC if atomic else events.WRITE, _SPACES)
        return call.single(events.PIPE_MTE3 if use.layout.space == events.GM else events.PIPE_V, [use], _put)

    sites = [InstructionSite(alone, planner, (), t.site(op), 0, t.unit) for planner in (reading, writing)]
    return t.linked(lambda context: BufferOperand(context, *sites))


def _put(tile: MemrefView, values: Any) -> int:
    tile.mark(undefined_lanes(values), values if isinstance(values, Partial) else None)  # type: ignore[arg-type]
    return tile.put(np.asarray(values))
