"""Loads and stores of GM at a tile of element offsets.

Their footprints depend on data, so each element that they touch in GM is an event of its own.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from ascend_sim import events
from ascend_sim.dtypes import Array
from ascend_sim.engine.estimating import forget
from ascend_sim.engine.faults import Undefined
from ascend_sim.engine.instruction import Call, Plan, PlannedEvent, Use, describe, out_of_bounds
from ascend_sim.engine.memory import MemrefView, any_of, scalar_as
from ascend_sim.engine.stream import PACKERS
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.events import GM, PIPE_V, READ, WRITE, Form
from ascend_sim.mlir import Op, ShapedType


class _Groups(NamedTuple):
    """What an op does to GM, and what it calls its operands."""

    mode: int
    base: str
    offsets: str
    values: str


_OPS = {
    "hivm.hir.indirect_load": _Groups(READ, "src", "offsets", "dst"),
    "hivm.hir.indirect_store": _Groups(WRITE, "dst", "offsets", "src"),
    "hivm.hir.gather_load": _Groups(READ, "base", "indices", "dst"),
    "hivm.hir.scatter_store": _Groups(WRITE, "base", "indices", "data"),
}


@translates(*_OPS)
def _translate(t: Translator, op: Op) -> None:
    planner = partial(_plan, Form(events.INSTRUCTION, t.site(op), PIPE_V), t.unit)
    t.instruction(op, planner, ignored=("burst_len",))


def _plan(form: Form, unit: int, call: Call) -> Plan:
    groups = _OPS[call.op.name]
    if not call.context.shared.keeps_values:
        Undefined(call.read(groups.offsets).layout.name).reject("an address")
    base = call.use(call.op.group(groups.base)[0], "src" if groups.mode == READ else "dst", groups.mode, [GM])
    values = (call.write if groups.mode == READ else call.read)(groups.values)
    call.same_type(base, values)
    if base.layout.bits < 8:
        raise call.refuse(f"addressing elements of {base.layout.dtype.name}")
    inputs = {
        name: call.fit(call.read(name), values.layout.shape)
        for name in (groups.offsets, "mask", "other")
        if any(isinstance(value.type, ShapedType) for value in call.op.group(name))
    }
    call.require(not inputs[groups.offsets].layout.dtype.is_float, "its offsets must be integers")
    element = base.viewed(base.layout.reshaped((), ()))
    memory = _Elements(call, form, unit, element)

    def compute(base: MemrefView, values: MemrefView, *rest: MemrefView) -> None:
        tiles = dict(zip(inputs, rest, strict=False))
        chosen, offsets = _addresses(tiles[groups.offsets], tiles.get("mask"))
        if not base.memory.has_data:
            memory.visit(base, offsets)
            if groups.mode == READ:
                forget(values, base)
            return
        if groups.mode == WRITE:
            memory.scatter(base, offsets, values, chosen)
            return
        other = tiles.get("other")
        # Without `other`, the lanes that are masked off are not written.
        kept = values if other is None else other
        result = np.array(kept.array)
        undefined = np.array(np.broadcast_to(any_of(kept.undefined(), False), chosen.shape))
        if len(rest) > len(inputs):
            result[...], undefined[...] = scalar_as(rest[-1], result.dtype), False
        result[chosen], undefined[chosen] = memory.gather(base, offsets)
        values.put(result)
        values.mark(undefined, base)

    on_chip = [*inputs.values(), values]
    steps = [PlannedEvent(events.INSTRUCTION, PIPE_V, on_chip)]
    return Plan(steps, [element, values, *inputs.values()], compute, emits=True)


def _addresses(offsets: MemrefView, mask: MemrefView | None) -> tuple[Array, Array]:
    """Which lanes take part, and their offsets."""
    chosen = np.ones(offsets.layout.shape, bool) if mask is None else mask.array != 0
    if mask is not None and mask.undefined() is not None:
        Undefined(mask.origin).reject("a mask of addresses")
    if (lanes := offsets.undefined()) is not None and lanes[chosen].any():
        Undefined(offsets.origin).reject("an address")
    return chosen, offsets.array[chosen].astype(np.int64)


class _Elements:
    """Single elements of GM, counted from the start of a memref."""

    def __init__(self, call: Call, form: Form, unit: int, element: Use) -> None:
        self.mode = element.mode
        self.stream = call.context.stream
        self.form = None
        if element.layout.space == GM:
            self.form = self.stream.intern(form._replace(operands=(describe(call.context, unit, element),)))

    def visit(self, base: MemrefView, offsets: Array) -> None:
        """Only the events of a gather or a scatter, in the same order."""
        for offset in dict.fromkeys((np.sort(offsets) if self.mode == READ else offsets).tolist()):
            self._touch(base, offset)

    def gather(self, base: MemrefView, offsets: Array) -> tuple[Array, Array]:
        """The values, and which of them are undefined."""
        distinct, places = np.unique(offsets, return_inverse=True)
        tiles = [self._touch(base, offset) for offset in distinct.tolist()]
        values = np.array([tile.array for tile in tiles], base.layout.dtype.storage)
        return values[places], np.array([tile.undefined() is not None for tile in tiles], bool)[places]

    def scatter(self, base: MemrefView, offsets: Array, source: MemrefView, chosen: Array) -> None:
        values, lanes = source.array[chosen], source.undefined()
        undefined = np.zeros(len(values), bool) if lanes is None else lanes[chosen]
        # Of several lanes with one offset, the last is stored.
        for offset, lane in {offset: lane for lane, offset in enumerate(offsets.tolist())}.items():
            tile = self._touch(base, offset)
            tile.mark(True if undefined[lane] else None, source)
            if tile.put(values[lane]):
                self.stream.note(events.OVERWROTE)

    def _touch(self, base: MemrefView, offset: int) -> MemrefView:
        tile = MemrefView(base.buffer, base.layout, base.offset + offset)
        if not tile.inside:
            raise out_of_bounds(tile, self.mode)
        if self.form is not None:
            self.stream.pending.extend(PACKERS[1](self.form, tile.address))
        return tile
