"""Loads and stores whose pointers are a `Ramp` and whose mask is a `Box`, as strided copies.

They decline whatever could be a fault, by returning None. `accesses` then goes through it lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.tensor_form import Partial, partial
from ascend_sim.events import READ, WRITE
from ascend_sim.mlir import Op, ShapedType
from ascend_sim.tensor.values import element_type
from ascend_sim.ttir.flow import load_operands
from ascend_sim.ttir.ramps import Box, Ramp
from ascend_sim.ttir.state import MASKED_OFF, SourceRun
from ascend_sim.ttir.storage import Storage
from ascend_sim.ttir.tensors import HostTensor


class _Patch(NamedTuple):
    """The elements of one storage that an access touches."""

    tensor: HostTensor
    storage: Storage
    start: int
    steps: Sequence[int]
    shape: tuple[int, ...]
    window: Any
    """The lanes of the block that are on, or None for all."""

    def of(self, data: Array, dtype: np.dtype[Any]) -> Array:
        return np.ndarray(self.shape, dtype, data, self.start, self.steps)


def rule_for(op: Op) -> Callable[..., Any] | None:
    """It takes the run, and the op's operands."""
    if op.name not in ("tt.load", "tt.store") or not isinstance(op.operands[0].type, ShapedType):
        return None
    if op.name == "tt.store":
        return lambda run, pointers, values, mask=None: write(run, op, pointers, values, mask)
    dtype, has_other = element_type(op.result.type).storage, load_operands(op)[1] is not None
    return lambda run, pointers, mask=None, other=None: read(
        run, op, dtype, pointers, mask, other if has_other else None
    )


def read(run: SourceRun, op: Op, dtype: np.dtype[Any], pointers: Any, mask: Any, other: Any) -> Array | None:
    patch = _locate(run, pointers, mask, dtype.itemsize)
    if patch is None or type(other) is Partial or op.attrs.get("isVolatile"):
        return None
    values = patch.of(patch.storage.data, dtype)
    find_blanks = patch.tensor.find_blanks
    if find_blanks and op not in run.flow.plain_copies and find_blanks(values).any():
        return None
    if patch.storage.may_be_written:
        if not _claim(run, op, READ, patch, dtype.itemsize):
            return None
        values = values.copy()
    run.has_read_data = run.has_read_data or bool(values.any())
    if patch.window is None:
        return values
    block = np.zeros(pointers.shape, dtype) if other is None else np.full(pointers.shape, other, dtype)
    block[patch.window] = values
    if other is not None:
        return block
    run.causes[op] = MASKED_OFF
    return partial(block, ~np.asarray(mask))


def write(run: SourceRun, op: Op, pointers: Any, values: Any, mask: Any) -> bool | None:
    undefined, values = getattr(values, "undefined", None), np.asarray(values)
    patch = _locate(run, pointers, mask, values.itemsize)
    if patch is None or _overlaps_itself(patch, values.itemsize):
        return None
    window = ... if patch.window is None else patch.window
    if (undefined is not None and undefined[window].any()) or not _claim(
        run, op, WRITE, patch, values.itemsize
    ):
        return None
    patch.of(patch.storage.writable(), values.dtype)[...] = values[window]
    return True


def _locate(run: SourceRun, pointers: Any, mask: Any, size: int) -> _Patch | None:
    """None unless some lanes are on, and they are all elements of one tensor."""
    if type(pointers) is not Ramp or (mask is not None and type(mask) is not Box):
        return None
    active, window = pointers, None
    if mask is not None and (shape := tuple([stop - start for start, stop in mask.bounds])) != pointers.shape:
        if min(shape) <= 0:
            return None
        run.note_reach(pointers.low, pointers.high + size)
        skipped = sum(start * step for (start, _), step in zip(mask.bounds, pointers.steps, strict=True))
        steps = [step if count > 1 else 0 for step, count in zip(pointers.steps, shape, strict=True)]
        active, window = Ramp(pointers.start + skipped, steps, shape, pointers.dtype), mask.window
    tensor, base = run.tensor_at(active.low)
    if tensor is None or active.low < base or active.high + size > base + tensor.nbytes:
        return None
    offset = active.start - base
    if tensor.has_gaps and not _is_in_view(tensor, offset, active, size):
        return None
    storage = run.storages[tensor.storage_address]
    return _Patch(tensor, storage, tensor.start + offset, active.steps, active.shape, window)


def _is_in_view(tensor: HostTensor, offset: int, active: Ramp, size: int) -> bool:
    if size != tensor.itemsize or any(each % size for each in (offset, *active.steps)):
        return False
    steps = [step // size for step in active.steps]
    return bool(np.ndarray(active.shape, bool, tensor.is_member, offset // size, steps).all())


def _overlaps_itself(patch: _Patch, size: int) -> bool:
    covered = size
    for step, count in sorted(zip(map(abs, patch.steps), patch.shape, strict=True)):
        if count > 1 and step < covered:
            return True
        covered += step * (count - 1)
    return False


def _claim(run: SourceRun, op: Op, mode: int, patch: _Patch, size: int) -> bool:
    """Mark its runs of adjacent elements as accessed, unless another program has touched one."""
    shape, steps, storage = list(patch.shape), list(patch.steps), patch.storage
    if size in steps:
        axis = steps.index(size)
        size *= shape.pop(axis)
        del steps[axis]
    storage.refine(patch.start, size, *steps)
    unit = storage.unit
    shape.append(size // unit)
    steps.append(unit)

    def among(marks: Array) -> Array:
        strides = [step // unit * marks.itemsize for step in steps]
        return np.ndarray(shape, marks.dtype, marks, patch.start // unit * marks.itemsize, strides)

    return run.order.claim(storage.marks, storage.unit_count, mode, op, among)
