"""How a vector instruction walks UB: repeats of eight 32-byte blocks, under the mask."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tools.library_judge.instructions.table import ceil_div, field
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK
from tools.library_judge.verdict import Halt

REPEAT_BYTES = 256
COUNT_MODE = 56
"""With this bit of CTRL, the mask is a count of elements, and the repeats follow from it."""


class Operand(NamedTuple):
    address: int
    dtype: np.dtype[Any]
    block_stride: int = 1
    repeat_stride: int = 8


class Lanes(NamedTuple):
    """The lanes that are on: those of `mask` in each repeat, and no more than `total` in all."""

    width: int
    repeats: int
    mask: int
    total: int

    def on(self) -> np.ndarray:
        """By repeat and lane."""
        return _on(self)

    def elements(self, operand: Operand) -> np.ndarray:
        """Of each lane that is on, numbered from address 0."""
        size = operand.dtype.itemsize
        return operand.address // size + _offsets(self, size, operand.block_stride, operand.repeat_stride)


@functools.lru_cache(maxsize=256)
def _on(lanes: Lanes) -> np.ndarray:
    row = np.array([lanes.mask >> lane & 1 for lane in range(lanes.width)], bool)
    return row & (np.arange(lanes.repeats * lanes.width) < lanes.total).reshape(lanes.repeats, lanes.width)


@functools.lru_cache(maxsize=256)
def _offsets(lanes: Lanes, size: int, block_stride: int, repeat_stride: int) -> np.ndarray:
    per_block = BLOCK // size
    repeat, lane = np.nonzero(lanes.on())
    return (repeat * repeat_stride + lane // per_block * block_stride) * per_block + lane % per_block


def unmasked(width: int, repeats: int) -> Lanes:
    return Lanes(width, repeats, -1, width * repeats)


def counts(core: Core) -> bool:
    return bool(field(core.ctrl, COUNT_MODE, 1))


def count_of(core: Core) -> int:
    if (count := field(core.mask[0], 0, 32)) > 8 * core.chip.ub_bytes:
        raise Halt("overrun", f"a vector instruction gets a count of {count:,} elements")
    return count


def lanes_of(core: Core, size: int, config: int) -> Lanes:
    """For elements of `size` bytes."""
    width, repeats = REPEAT_BYTES // size, field(config, 56, 8)
    if counts(core):
        return Lanes(width, ceil_div(count_of(core), width), -1, count_of(core))
    return Lanes(width, repeats, core.mask[1] << 64 | core.mask[0], width * repeats)


def one_source(config: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The block and repeat strides of the result, and of the source."""
    result = field(config, 0, 16), field(config, 32, 8) | field(config, 52, 4) << 8
    return result, (field(config, 16, 16), field(config, 40, 12))


def two_sources(config: int) -> list[tuple[int, int]]:
    return [(field(config, 8 * i, 8), field(config, 24 + 8 * i, 8)) for i in range(3)]


def read(core: Core, lanes: Lanes, operand: Operand) -> np.ndarray:
    core.require_aligned(operand.address)
    return core.ub.take(operand.dtype, lanes.elements(operand))


def apply(
    core: Core,
    lanes: Lanes,
    function: Callable[..., Any],
    result: Operand,
    sources: Sequence[Operand],
    extra: Sequence[np.ndarray] = (),
) -> None:
    """`function` gets each source's lanes, then those of `extra`. A repeat sees what earlier ones wrote."""
    core.require_aligned(result.address, *(source.address for source in sources))
    written = lanes.elements(result)
    inputs = [(source.dtype, lanes.elements(source)) for source in sources]
    parts = [slice(None)]
    if lanes.repeats > 1 and any(_feeds(lanes, result, source) for source in sources):
        ends = np.cumsum(lanes.on().sum(axis=1)).tolist()
        parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    for part in parts:
        values = [core.ub.take(dtype, elements[part]) for dtype, elements in inputs]
        core.ub.put(result.dtype, written[part], function(*values, *(array[part] for array in extra)))


def _feeds(lanes: Lanes, result: Operand, source: Operand) -> bool:
    """Whether a repeat may read what an earlier one wrote."""

    def end(operand: Operand) -> int:
        return operand.address + BLOCK * (
            (lanes.repeats - 1) * operand.repeat_stride + 7 * operand.block_stride + 1
        )

    if source == result:
        return not _distinct(lanes, result.dtype.itemsize, result.block_stride, result.repeat_stride)
    return source.address < end(result) and result.address < end(source)


@functools.lru_cache(maxsize=256)
def _distinct(lanes: Lanes, size: int, block_stride: int, repeat_stride: int) -> bool:
    offsets = _offsets(lanes, size, block_stride, repeat_stride)
    return len(np.unique(offsets)) == len(offsets)
