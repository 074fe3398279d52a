"""Replays the program of a vector function on UB.

Undefined lanes are followed by running the same moves over the shadow of UB and of the registers,
which is needed only if an input has any.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import carray

from ascend_sim.dtypes import Array, DType
from ascend_sim.engine.faults import Undefined
from ascend_sim.engine.memory import Memory, scalar_as
from ascend_sim.engine.shadow import POISON
from ascend_sim.numerics.native import compiled, move_bytes, pointer
from ascend_sim.numerics.native_vector import LANES, combine_lanes
from ascend_sim.registers.trace import Register, RegisterOp

#: A step is (kind, target, source, count, extra, detail). Counts are bytes for moves, and else lanes.
LOAD, STORE, MOVE, REPEAT, COMBINE = range(5)
COLUMNS = 6
SLOT = 64  # Registers start at multiples of this.

#: The slot of each execution's register, with their element type and lanes.
Column = tuple[Array, DType, int]


@dataclass(frozen=True)
class Batch:
    function: RegisterOp
    inputs: Sequence[Column]
    result: Column


@dataclass(frozen=True)
class RegisterPhase:
    steps: Array
    batches: Sequence[Batch]


@dataclass(frozen=True)
class RegisterReplay:
    phases: Sequence[RegisterPhase]
    values: Array  # The register file, with its constants.
    undefined: Array
    parameters: Sequence[tuple[int, int, DType]]  # Which scalar goes where.
    places: Mapping[Register, int]  # In the file, if the trace keeps its registers.


@compiled
def _run(steps: Array, file: int, memory: int, on_shadow: bool) -> None:
    for step in range(len(steps)):
        kind, target, source, count = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
        extra, detail = steps[step, 4], steps[step, 5]
        if kind <= MOVE:
            move_bytes(
                target + (memory if kind == STORE else file),
                source + (memory if kind == LOAD else file),
                count,
            )
        elif kind == REPEAT:
            if extra == 4:
                carray(pointer(file + target), count, np.uint32)[:] = carray(
                    pointer(file + source), 1, np.uint32
                )[0]
            else:
                for lane in range(count):
                    move_bytes(file + target + lane * extra, file + source, extra)
        else:
            from_half, to_half = detail & 16 != 0, detail & 32 != 0
            size, out_size = 2 if from_half else 4, 2 if to_half else 4
            if on_shadow:
                _spread(file + target, file + source, file + extra, count, size, out_size)
                continue
            for lane in range(0, count, LANES):
                a, b, out = (
                    file + source + lane * size,
                    file + extra + lane * size,
                    file + target + lane * out_size,
                )
                combine_lanes(detail & 15, a, b, out, False, from_half, to_half)


@compiled
def _spread(target: int, first: int, second: int, lanes: int, size: int, out_size: int) -> None:
    a, b = carray(pointer(first), lanes * size, np.uint8), carray(pointer(second), lanes * size, np.uint8)
    out = carray(pointer(target), lanes * out_size, np.uint8)
    for lane in range(lanes):
        seen = 0
        for byte in range(lane * size, (lane + 1) * size):
            seen |= a[byte] | b[byte]
        for byte in range(lane * out_size, (lane + 1) * out_size):
            out[byte] = POISON if seen else 0


def move(steps: Array, file: Array, memory: Array) -> None:
    """Run the steps of a phase on another register file and another UB."""
    _run(steps, file.ctypes.data, memory.ctypes.data, False)


class RegisterFile:
    """A register file for one `RegisterReplay`."""

    def __init__(self, replay: RegisterReplay) -> None:
        self.replay = replay
        self.values, self.undefined = replay.values.copy(), replay.undefined.copy()
        self.makes_undefined = bool(replay.undefined.any())
        self._file = self.values.ctypes.data

    def set_parameters(self, scalars: Sequence[Any]) -> None:
        for index, at, dtype in self.replay.parameters:
            unknown, end = type(scalars[index]) is Undefined, at + dtype.storage.itemsize
            self.values[at:end].view(dtype.storage)[0] = scalar_as(
                0 if unknown else scalars[index], dtype.storage
            )
            self.undefined[at:end] = POISON if unknown else 0

    def run(self, memory: Memory, scalars: Sequence[Any], track: bool) -> None:
        self.set_parameters(scalars)
        for phase in self.replay.phases:
            _run(phase.steps, self._file, memory.pointer, False)
            if track and memory.shadow is not None:
                _run(phase.steps, self.undefined.ctypes.data, memory.shadow.bits.ctypes.data, True)
            for batch in phase.batches:
                self._batch(batch, track)

    def _batch(self, batch: Batch, track: bool) -> None:
        slots, dtype, lanes = batch.result
        inputs = [rows(self.values, kind.storage, count)[at] for at, kind, count in batch.inputs]
        if track:
            masks = [rows(self.undefined, kind.raw, count)[at] != 0 for at, kind, count in batch.inputs]
            if not batch.function.by_lane:
                inputs = [
                    np.where(mask, values.dtype.type(0), values)
                    for values, mask in zip(inputs, masks, strict=True)
                ]
            rows(self.undefined, dtype.raw, lanes)[slots] = batch.function.spread(
                inputs, masks
            ) * ~dtype.raw.type(0)
        rows(self.values, dtype.storage, lanes)[slots] = batch.function.apply(*inputs)


def rows(file: Array, dtype: np.dtype[Any], lanes: int) -> Array:
    """Row i is the register at slot i."""
    count = (len(file) - lanes * dtype.itemsize) // SLOT + 1
    return np.ndarray((count, lanes), dtype, file, 0, (SLOT, dtype.itemsize))
