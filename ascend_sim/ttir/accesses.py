"""The ops of TTIR that make pointers, and those that load, store and update through them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.dtypes import as_unsigned
from ascend_sim.engine.memory import any_of
from ascend_sim.engine.tensor_form import partial
from ascend_sim.engine.translate import Translator
from ascend_sim.events import ATOMIC, READ, WRITE
from ascend_sim.mlir import Op, ShapedType
from ascend_sim.tensor.loops import Lanes
from ascend_sim.tensor.values import Mask, element_type, index_grid, shape_of
from ascend_sim.ttir import strided
from ascend_sim.ttir.flow import load_operands
from ascend_sim.ttir.meanings import MEANINGS, defined_numbers, emit, means
from ascend_sim.ttir.ramps import Box, Ramp, Shape
from ascend_sim.ttir.state import BLANK, MASKED_OFF, SourceRun

_PAD_NAN = 2

# By the numbers of Triton's RMWOp, from 1.
_UPDATES: tuple[Callable[..., Any], ...] = (
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.add, np.add, np.maximum, np.minimum),
    lambda old, new: np.where(as_unsigned(old) > as_unsigned(new), old, new),
    lambda old, new: np.where(as_unsigned(old) < as_unsigned(new), old, new),
    lambda old, new: new,
)


def _translate_advance(t: Translator, op: Op) -> None:
    def advance(run: SourceRun, op: Op, pointers: Lanes, offsets: Lanes) -> Lanes:
        steps = np.multiply(offsets[0], op.attrs["itemsize"], dtype=np.int64)
        return pointers[0] + steps, any_of(pointers[1], offsets[1])

    if isinstance(op.result.type, ShapedType):
        emit(t, op, advance)
    else:
        t.compute(op, f"{{0}} + {{1}} * {op.attrs['itemsize']:d}")


MEANINGS["tt.addptr"] = _translate_advance


@means("tt.ptr_to_int", "tt.int_to_ptr")
def _convert(run: SourceRun, op: Op, x: Lanes) -> Lanes:
    convert = run.address_of if op.name == "tt.ptr_to_int" else run.pointer_at
    distinct, places = np.unique(x[0], return_inverse=True)
    return np.array(list(map(convert, distinct.tolist())), np.int64)[places].reshape(x[0].shape), x[1]


class _Window(NamedTuple):
    """A block pointer, or a tensor descriptor. It counts in elements."""

    base: int
    shape: Sequence[int]
    strides: Sequence[int]
    offsets: Sequence[int]

    def moved(self, *steps: int) -> _Window:
        return self._replace(
            offsets=[offset + step for offset, step in zip(self.offsets, steps, strict=True)]
        )

    def block(self, shape: Shape, itemsize: int, checked: Sequence[int]) -> tuple[Ramp, Box]:
        """The pointers of a block, and its mask."""
        start = self.base + sum(map(operator.mul, self.offsets, self.strides)) * itemsize
        steps = [
            stride * itemsize if size > 1 else 0 for stride, size in zip(self.strides, shape, strict=True)
        ]
        bounds = [
            (max(-offset, 0), max(min(self.shape[axis] - offset, size), 0)) if axis in checked else (0, size)
            for axis, (offset, size) in enumerate(zip(self.offsets, shape, strict=True))
        ]
        return Ramp(start, steps, shape, np.dtype(np.int64)), Box(bounds, shape)


def _block_pointer(base: int, *numbers: int) -> _Window:
    rank = len(numbers) // 3
    return _Window(base, numbers[:rank], numbers[rank : 2 * rank], numbers[2 * rank :])


def _descriptor(base: int, *numbers: int) -> _Window:
    return _block_pointer(base, *numbers, *[0] * (len(numbers) // 2))


MEANINGS["tt.make_tensor_ptr"] = lambda t, op: t.call(op, _block_pointer)
MEANINGS["tt.make_tensor_descriptor"] = lambda t, op: t.call(op, _descriptor)
MEANINGS["tt.advance"] = lambda t, op: t.call(op, _Window.moved)


def _active(run: SourceRun, op: Op, pointers: Lanes, mask: Lanes | None) -> Mask:
    """The lanes that are on. Neither that nor their addresses may be undefined."""
    on, doubt = mask or (None, None)
    if doubt is not None or (
        pointers[1] is not None and (pointers[1] if on is None else pointers[1] & on).any()
    ):
        what = "a mask" if doubt is not None else "an address"
        raise run.undefined_use(op, op.operands, f"{what} depends on an undefined lane", "uses it")
    return on


def _read(run: SourceRun, op: Op, pointers: Lanes, mask: Lanes | None, other: Lanes | None) -> Lanes:
    on, dtype, shape = (
        _active(run, op, pointers, mask),
        element_type(op.result.type).storage,
        pointers[0].shape,
    )
    values = np.zeros(shape, dtype) if other is None else np.full(shape, other[0], dtype)
    undefined = None
    if on is not None and other is None and not on.all():
        run.causes[op], undefined = MASKED_OFF, ~on
    elif on is not None and other is not None and other[1] is not None:
        undefined = other[1] & ~on
    for part in run.locate(op, READ, pointers[0], on, dtype.itemsize):
        if op.attrs.get("isVolatile"):
            run.note_signal(op, run.order.number(op), part)
        elif part.storage.may_be_written:
            run.note_access(op, READ, part)
        values.reshape(-1)[part.which] = loaded = part.storage.read(part.at, dtype)
        run.has_read_data = run.has_read_data or bool(loaded.any())
        # A plain copy carries blank memory along, as it does in torch.
        if part.tensor.find_blanks and op not in run.flow.plain_copies:
            blank = np.zeros(shape, bool)
            blank.reshape(-1)[part.which] = part.tensor.find_blanks(loaded)
            if blank.any():
                run.causes[op], undefined = BLANK, any_of(undefined, blank)
    return values, undefined


def _require_defined(run: SourceRun, op: Op, undefined: Mask, on: Mask, name: str) -> None:
    if undefined is not None and (wrong := undefined if on is None else undefined & on).any():
        message = f"the value written to {name} is undefined"
        if wrong.ndim:
            count, first = np.count_nonzero(wrong), np.argwhere(wrong)[0].tolist()
            message = f"{count} of the {wrong.size} lanes written to {name} are undefined, from lane {first}"
        raise run.undefined_use(op, op.operands[1:], message, "writes the result")


def _write(run: SourceRun, op: Op, pointers: Lanes, values: Lanes, mask: Lanes | None = None) -> None:
    on = _active(run, op, pointers, mask)
    for part in run.locate(op, WRITE, pointers[0], on, values[0].itemsize):
        _require_defined(run, op, values[1], on, part.tensor.name)
        storage, new = part.storage, values[0].reshape(-1)[part.which]
        run.note_access(op, WRITE, part, storage.would_change(part.at, new))
        storage.write(part.at, new)


def _read_window(run: SourceRun, op: Op, window: _Window, checked: Sequence[int]) -> Lanes:
    dtype = element_type(op.result.type).storage
    pointers, mask = window.block(shape_of(op.result.type), dtype.itemsize, checked)
    padding = np.asarray(np.nan if op.attrs.get("padding") == _PAD_NAN else 0)
    if (values := strided.read(run, op, dtype, pointers, mask, padding)) is not None:
        return values, None
    return _read(run, op, (np.asarray(pointers), None), (np.asarray(mask), None), (padding, None))


def _write_window(run: SourceRun, op: Op, window: _Window, values: Lanes, checked: Sequence[int]) -> None:
    pointers, mask = window.block(values[0].shape, values[0].itemsize, checked)
    if not strided.write(run, op, pointers, partial(*values), mask):
        _write(run, op, (np.asarray(pointers), None), values, (np.asarray(mask), None))


@means("tt.load")
def _load(
    run: SourceRun, op: Op, pointers: Any, mask: Lanes | None = None, other: Lanes | None = None
) -> Lanes:
    if isinstance(pointers, _Window):
        return _read_window(run, op, pointers, op.attrs["boundaryCheck"])
    return _read(run, op, pointers, mask, None if load_operands(op)[1] is None else other)


@means("tt.store")
def _store(run: SourceRun, op: Op, pointers: Any, values: Lanes, mask: Lanes | None = None) -> None:
    if isinstance(pointers, _Window):
        _write_window(run, op, pointers, values, op.attrs["boundaryCheck"])
    else:
        _write(run, op, pointers, values, mask)


@means("tt.descriptor_load")
def _descriptor_load(run: SourceRun, op: Op, window: _Window, *at: Lanes) -> Lanes:
    return _read_window(run, op, window.moved(*defined_numbers(run, op, at)), range(len(at)))


@means("tt.descriptor_store")
def _descriptor_store(run: SourceRun, op: Op, window: _Window, values: Lanes, *at: Lanes) -> None:
    _write_window(run, op, window.moved(*defined_numbers(run, op, at)), values, range(len(at)))


@means("tt.index_select_simd")
def _index_select(run: SourceRun, op: Op, base: Lanes, index: Lanes, *rest: Lanes) -> Lanes:
    """Slices of a dense tensor along one axis. It has no mask, so slices past the end are undefined."""
    block, chosen = shape_of(op.result.type), op.attrs["dim"]
    numbers = defined_numbers(run, op, rest)
    elements, inside = np.zeros(block, np.int64), np.ones(block, bool)
    for axis, (size, offset) in enumerate(zip(numbers[: len(block)], numbers[len(block) :], strict=True)):
        at = index_grid(block, axis)
        if axis == chosen and index[1] is not None:
            inside &= ~index[1][at]
        elif axis != chosen:
            inside &= at + offset < size
        elements = elements * size + (index[0][at] if axis == chosen else at + offset)
    pointers = base[0] + elements * (element_type(op.result.type).bits // 8)
    return _read(run, op, (pointers, base[1]), (inside, None), None)


def _update(
    run: SourceRun,
    op: Op,
    pointers: Lanes,
    mask: Lanes | None,
    update: Callable[..., Any],
    *operands: Lanes,
) -> Lanes:
    on, dtype = _active(run, op, pointers, mask), operands[0][0].dtype
    olds = np.zeros(pointers[0].size, dtype)
    for part in run.locate(op, ATOMIC, pointers[0], on, dtype.itemsize):
        _require_defined(run, op, any_of(*(undefined for _, undefined in operands)), on, part.tensor.name)
        access, numbers = run.note_access(op, ATOMIC, part), np.arange(olds.size)[part.which]
        at = part.at.reshape(len(numbers), -1)
        if len(numbers) == 1:
            run.note_signal(op, access, part)
        # Lanes that share an element take turns, in their order.
        waiting = np.arange(len(numbers))
        while waiting.size:
            firsts = np.unique(at[waiting, 0], return_index=True)[1]
            units, turn = at[waiting[firsts]].reshape(-1), numbers[waiting[firsts]]
            olds[turn] = old = part.storage.read(units, dtype)
            if part.tensor.find_blanks and update is not _UPDATES[-1] and part.tensor.find_blanks(old).any():
                run.causes[op] = BLANK
                raise run.undefined_use(
                    op, op.results, f"an atomic updates undefined elements of {part.tensor.name}"
                )
            part.storage.write(units, update(old, *(values.reshape(-1)[turn] for values, _ in operands)))
            waiting = np.delete(waiting, firsts)
    if on is not None and not on.all():
        run.causes[op] = MASKED_OFF
    return olds.reshape(pointers[0].shape), None if on is None else ~on


@means("tt.atomic_rmw")
def _atomic(run: SourceRun, op: Op, pointers: Lanes, values: Lanes, mask: Lanes | None = None) -> Lanes:
    return _update(run, op, pointers, mask, _UPDATES[op.attrs["atomic_rmw_op"] - 1], values)


@means("tt.atomic_cas")
def _compare_and_swap(run: SourceRun, op: Op, pointers: Lanes, expected: Lanes, values: Lanes) -> Lanes:
    return _update(run, op, pointers, None, lambda old, a, b: np.where(old == a, b, old), expected, values)
