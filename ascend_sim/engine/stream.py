"""Collects the events of one launch, interns their forms, and hands chunks to the consumers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ascend_sim import events
from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import Refusal
from ascend_sim.events import Consumer, Form, LaunchRecord

ROW_BYTES = events.ROW * 8
#: Generated code flushes at the top of a loop once this much is waiting.
CHUNK_BYTES = 8192 * ROW_BYTES

#: By number of operands: packs (form, *addresses) into a row.
PACKERS = [
    struct.Struct(f"=q16x{count}q{8 * (events.MAX_OPERANDS - count)}x").pack
    for count in range(events.MAX_OPERANDS + 1)
]


class EventStream:
    """Rows are appended to `pending` as bytes, without their core, which `flush` fills in."""

    def __init__(
        self, launch: LaunchRecord, consumers: Sequence[Consumer], after_chunk: Callable[[int], None]
    ) -> None:
        self.launch = launch
        self.consumers = consumers
        self.pending = bytearray()
        self._after_chunk = after_chunk
        self._ids: dict[Hashable, int] = {}
        self._switches: list[tuple[int, int]] = [(0, 0)]
        self._new_forms: list[list[int]] = []
        self._new_accesses: list[list[int]] = []
        self._accesses = self._flushed = 0

    def intern(self, form: Form) -> int:
        key = (form[:-1], tuple(form.params.items()))
        found = self._ids.get(key)
        if found is None:
            accesses = [_access_row(operand) for operand in form.operands]
            found = self._ids[key] = len(self.launch.forms)
            self.launch.forms.append(form)
            self._new_forms.append([*form[:7], self._accesses, len(accesses)])
            self._new_accesses += accesses
            self._accesses += len(accesses)
        return found

    def row(self, form: Form, *addresses: int) -> bytes:
        return PACKERS[len(addresses)](self.intern(form), *addresses)

    def note(self, notes: int) -> None:
        """Set the `NOTES` of the last row."""
        struct.pack_into("=q", self.pending, events.NOTES * 8 - ROW_BYTES, notes)

    def count(self) -> int:
        return self._flushed + len(self.pending) // ROW_BYTES

    def switch_to(self, core: int) -> None:
        self._switches.append((len(self.pending) // ROW_BYTES, core))

    def flush(self) -> None:
        rows = np.frombuffer(self.pending, np.int64).reshape(-1, events.ROW).copy()
        self.pending.clear()
        self._flushed += len(rows)
        starts, cores = zip(*self._switches, strict=True)
        self._switches = [(0, cores[-1])]
        if self.consumers:
            launch = self.launch
            launch.form_table = _extended(launch.form_table, self._new_forms)
            launch.access_table = _extended(launch.access_table, self._new_accesses)
            rows[:, events.CORE] = np.repeat(cores, np.diff([*starts, len(rows)]))
            if len(rows):
                for consumer in self.consumers:
                    consumer.feed(rows)
        self._after_chunk(len(rows))


def _extended(table: Array, rows: list[list[int]]) -> Array:
    if rows:
        table = np.concatenate([table, np.array(rows, np.int64)])
        rows.clear()
    return table


def _access_row(operand: events.Operand) -> list[int]:
    run, dims = operand.run, operand.dims
    if len(dims) > events.MAX_DIMS:
        raise Refusal(f"{operand.name} has more than {events.MAX_DIMS} strided dimensions")
    span = run + sum((count - 1) * stride for count, stride in dims)
    row = [operand.space, operand.mode, operand.owner, run, span, len(dims)]
    row += [number for dim in dims for number in dim]
    return row + [0] * (events.ACCESS_COLUMNS - len(row))
