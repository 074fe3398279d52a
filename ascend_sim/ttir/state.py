"""One run of a kernel as written: its pointers, and the faults that it raises.

A pointer is an i64. Its top 16 bits number the tensor that it came from, from 1, and the rest is a biased
offset in bytes. So every op that moves integers moves pointers too, and none loses track of their tensors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascend_sim import api
from ascend_sim.chips import Chip
from ascend_sim.dtypes import Array
from ascend_sim.engine.budget import Budget
from ascend_sim.engine.shared import SharedState
from ascend_sim.errors import KernelFault, UnsupportedError
from ascend_sim.events import ATOMIC, READ, WRITE
from ascend_sim.findings import Finding, Site
from ascend_sim.mlir import Op, Value
from ascend_sim.ttir.flow import ValueFlow
from ascend_sim.ttir.races import AccessOrder
from ascend_sim.ttir.sites import python_site
from ascend_sim.ttir.storage import Storage
from ascend_sim.ttir.tensors import HostTensor

_SHIFT = 48
_BIAS = 1 << _SHIFT - 1
_MAX_POLLS = 1000
_VERBS = {READ: "reads", WRITE: "writes", ATOMIC: "atomically updates"}

#: The ways in which lanes become undefined: the kind of finding, what the op did, and the fix.
MASKED_OFF = (
    "uninitialized",
    "masks lanes off, and has no `other` for them",
    "give the load an `other`, or apply its mask wherever its lanes are used",
)
BLANK = (
    "uninitialized",
    "reads memory that nothing has written",
    "make the tensor with torch.zeros, not empty",
)
ZERO_DIVISOR = ("division-by-zero", "divides by zero", "guard the divisor, as in a // tl.where(b != 0, b, 1)")

#: Gives the live tensor that an address points into.
Resolver = Callable[[int], HostTensor | None]


@dataclass(frozen=True)
class Lanes:
    """The lanes of one access that point into one tensor."""

    tensor: HostTensor
    storage: Storage
    which: Any
    """An index into the flattened block."""
    at: Array
    """Their units in the storage."""


class SourceRun(SharedState):
    def __init__(
        self,
        chip: Chip,
        flow: ValueFlow,
        grid: Sequence[int],
        resolve: Resolver,
        noise: int | None,
    ) -> None:
        super().__init__(chip, None, lambda log: (), Budget(None, api.is_recording()), None)
        self.flow, self.grid, self.resolve = flow, tuple(grid), resolve
        self.tensors: list[HostTensor] = []
        self.storages: dict[int, Storage] = {}
        self.reach: dict[HostTensor, tuple[int, int]] = {}
        """The offsets that masked-off lanes point at, if any is outside its tensor."""
        self.order = AccessOrder()
        self.has_read_data = False  # Anything but zeros.
        self.program: tuple[int, ...] = ()
        self.causes: dict[Op, tuple[str, str, str]] = {}
        self._last_poll: Any = None
        self._repeats = 0
        # Seeds come in pairs that err in opposite directions.
        self.noise = None if noise is None else np.random.default_rng(noise // 2)
        self.noise_sign = -1 if noise and noise % 2 else 1

    @property
    def written(self) -> list[int]:
        """The addresses of the storages that it has written to."""
        return [address for address, storage in self.storages.items() if storage.is_copy]

    def begin_program(self, block: int) -> None:
        self.program = self._ids(block)
        self.order.begin_program()
        self.causes = {}

    def _ids(self, block: int) -> tuple[int, ...]:
        _, y, z = self.grid
        return block // (y * z), block // z % y, block % z

    def _name(self, ids: Sequence[int]) -> str:
        return f"program {ids[0] if self.grid[1:] == (1, 1) else tuple(ids)}"

    # Pointers

    def pointer_to(self, tensor: HostTensor, may_be_written: bool) -> int:
        storage = self.storages.setdefault(tensor.storage_address, Storage(tensor.storage))
        storage.may_be_written |= may_be_written
        self.tensors.append(tensor)
        return (len(self.tensors) << _SHIFT) + _BIAS

    def tensor_at(self, pointer: int) -> tuple[HostTensor | None, int]:
        """The tensor that `pointer` came from, and the pointer to its first element."""
        number = pointer >> _SHIFT
        tensor = self.tensors[number - 1] if 0 < number <= len(self.tensors) else None
        return tensor, (number << _SHIFT) + _BIAS

    def address_of(self, pointer: int) -> int:
        tensor, base = self.tensor_at(pointer)
        return pointer if tensor is None else tensor.address + pointer - base

    def pointer_at(self, address: int) -> int:
        """An address in no tensor stays as it is, and is a fault only if it is used."""
        holders = [tensor for tensor in self.tensors if 0 <= address - tensor.address < tensor.nbytes]
        if outside := self.resolve(address):
            holders.append(outside)
        if not holders:
            return address % _BIAS
        tensor = max(holders, key=lambda tensor: tensor.nbytes)
        if tensor is outside:
            self.pointer_to(tensor, True)
        return (self.tensors.index(tensor) + 1 << _SHIFT) + _BIAS + address - tensor.address

    def locate(self, op: Op, mode: int, pointers: Array, mask: Array | None, size: int) -> Iterator[Lanes]:
        """Check the lanes that `mask` leaves on, each of `size` bytes."""
        flat = pointers.reshape(-1)
        low, high = int(flat.min()), int(flat.max())
        which: Any = slice(None)
        if mask is not None and not mask.all():
            self.note_reach(low, high + size)
            which = np.flatnonzero(mask)
            if not which.size:
                return
            flat = flat[which]
            low, high = int(flat.min()), int(flat.max())
        if low >> _SHIFT != high >> _SHIFT:
            for number in np.unique(flat >> _SHIFT):
                part = pointers >> _SHIFT == number
                yield from self.locate(op, mode, pointers, part if mask is None else part & mask, size)
            return
        tensor, base = self.tensor_at(low)
        if tensor is None:
            what = "is null" if abs(low) < 1 << 24 else f"holds {low:#x}, which is in no live tensor"
            message = f"{self._name(self.program)} {_VERBS[mode]} through a pointer that {what}"
            raise self.fault("out-of-bounds", message, [python_site(op)], "test the pointer, or mask it off")
        if low < base or high + size > base + tensor.nbytes or tensor.has_gaps:
            self._check_bounds(op, mode, tensor, flat - base, size, which, pointers.shape)
        storage = self.storages[tensor.storage_address]
        storage.refine(size, low - base + tensor.start, high - low)
        at = flat - (base - tensor.start) >> storage.unit.bit_length() - 1
        if size > storage.unit:
            at = np.add.outer(at, np.arange(size // storage.unit)).reshape(-1)
        yield Lanes(tensor, storage, which, at)

    def note_reach(self, low: int, end: int) -> None:
        """An access has lanes that are off. Its pointers run from `low` to `end`."""
        tensor, base = self.tensor_at(low)
        if tensor and low >> _SHIFT == end >> _SHIFT and (low < base or end > base + tensor.nbytes):
            first, last = self.reach.get(tensor, (0, tensor.nbytes))
            self.reach[tensor] = min(first, low - base), max(last, end - base)

    def _check_bounds(
        self, op: Op, mode: int, tensor: HostTensor, offsets: Array, size: int, which: Any, shape: Any
    ) -> None:
        wrong = outside = (offsets < 0) | (offsets + size > tensor.nbytes)
        if tensor.has_gaps:
            for byte in {0, size - 1}:
                wrong = wrong | ~tensor.is_member[np.where(outside, 0, offsets + byte) // tensor.itemsize]
        if not wrong.any():
            return
        first = int(wrong.argmax())
        offset = int(offsets[first])
        message = f"{self._name(self.program)} {_VERBS[mode]} {tensor.element(offset)}, which is "
        if outside[first]:
            message += f"outside that tensor of shape {list(tensor.shape)}"
            fix = "mask the lanes past the end, as in mask=offsets < n, or correct the offsets or the grid"
        else:
            message += (
                f"in a gap of that view of shape {list(tensor.shape)} and strides {list(tensor.strides)}"
            )
            fix = "use the view's strides and mask its rows, or pass a contiguous tensor"
        if shape:
            lane = np.unravel_index(np.arange(math.prod(shape))[which][first], shape)
            count = np.count_nonzero(wrong)
            message += (
                f". That goes for {count} of {math.prod(shape)} lanes, from lane {list(map(int, lane))}"
            )
        raise self.fault("out-of-bounds", message, [python_site(op)], fix, tensor, (offset, offset + size))

    # Faults

    def note_access(self, op: Op, mode: int, lanes: Lanes, changes: Array | None = None) -> int:
        """Raises if it races. Returns the access's number."""
        storage, tensor, access = lanes.storage, lanes.tensor, self.order.number(op)
        found = self.order.conflict(storage.marks, storage.unit_count, mode, access, lanes.at, changes)
        if not found:
            return access
        earlier, offset = self.order.ops[found[0]], found[1] * storage.unit - tensor.start
        assert earlier is not None
        other, own = self._name(self._ids(self.order.program_of(found[0]))), self._name(self.program)
        verb = _VERBS[next(each for each, marks in storage.marks.items() if marks[found[1]] == found[0])]
        raise self.fault(
            "race",
            f"{own} {_VERBS[mode]} {tensor.element(offset)}, which {other} {verb}, in no set order",
            [python_site(earlier, f"{verb} it in {other}"), python_site(op, f"{_VERBS[mode]} it in {own}")],
            "programs run in any order: give each its own elements, use an atomic such as tl.atomic_add, "
            "or use two kernels",
            tensor,
            (offset, offset + tensor.itemsize),
        )

    def note_signal(self, op: Op, access: int, lanes: Lanes) -> None:
        """Before an atomic on one element, or a volatile load. Programs wait for each other with those."""
        storage, unit = lanes.storage, int(lanes.at[0])
        self.order.signal((id(storage), unit), access, bool(self.flow.users[op.result]))
        poll = op, id(storage), unit, storage.read(lanes.at, np.dtype(np.uint8)).tobytes()
        self._repeats = self._repeats + 1 if self._last_poll == (poll, access - 1) else 0
        self._last_poll = poll, access
        if self._repeats > _MAX_POLLS and getattr(op.parent_op, "name", "") == "scf.while":
            at, element = python_site(op), lanes.tensor.element(unit * storage.unit - lanes.tensor.start)
            message = (
                f"{self._name(self.program)} waits here for {element} to change. No earlier program "
                "changes it, and the simulator starts the next program only when this one has ended"
            )
            raise UnsupportedError(message, at.filename or "", at.line or 0, source_line=at.source_text())

    def undefined_use(self, op: Op, operands: Sequence[Value], message: str, role: str = "") -> KernelFault:
        """Names the ops at which the undefined lanes of `operands` may have begun."""
        sources = self.flow.sources(operands)
        causes = [(each, cause) for each, cause in self.causes.items() if each.result in sources]
        kind, _, fix = causes[0][1] if causes else ("uninitialized", "", "give the value a start")
        sites = [python_site(each, cause[1]) for each, cause in causes]
        return self.fault(kind, message, [*sites, python_site(op, role)], fix)

    def fault(
        self,
        kind: str,
        message: str,
        sites: Sequence[Site],
        fix: str = "",
        tensor: HostTensor | None = None,
        span: tuple[int, int] | None = None,
    ) -> KernelFault:
        buffer = f"GM {tensor.name}" if tensor else ""
        return KernelFault(
            [Finding(kind, message, tuple(sites), self._name(self.program), (), buffer, span, fix)]
        )
