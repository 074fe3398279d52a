"""The A2's vector instructions that move elements: copies, broadcasts, gathers, transposes and sorts."""

from __future__ import annotations

from typing import Any

import numpy as np

from tools.library_judge.instructions.elementwise import read_bits
from tools.library_judge.instructions.lanes import (
    REPEAT_BYTES,
    Lanes,
    Operand,
    apply,
    count_of,
    counts,
    lanes_of,
    one_source,
    read,
    unmasked,
)
from tools.library_judge.instructions.table import TYPE, TYPES, field, instruction
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK, dense
from tools.library_judge.verdict import Halt, NotJudged

DType = np.dtype[Any]

_EVERY_LANE = 7
_PAIR = TYPES["u64"]
"""A sort works on pairs: a value in the low four bytes, and its index in the high four."""


def _rows(core: Core, dtype: DType, repeats: int) -> Lanes:
    """For the instructions that take a count as the length of each repeat."""
    if counts(core):
        return unmasked(count_of(core), repeats)
    width = REPEAT_BYTES // dtype.itemsize
    return Lanes(width, repeats, core.mask[1] << 64 | core.mask[0], width * repeats)


@instruction(f"VCOPY.{TYPE}")
def _copy(dtype: DType, core: Core, dst: int, src: int, config: int) -> None:
    result, source = one_source(config)
    lanes = _rows(core, dtype, field(config, 56, 8))
    apply(core, lanes, lambda x: x, Operand(dst, dtype, *result), [Operand(src, dtype, *source)])


@instruction(f"VBRCB.{TYPE}")
def _broadcast(dtype: DType, core: Core, dst: int, src: int, config: int) -> None:
    """Each repeat spreads eight elements over a block each."""
    core.require_aligned(src)
    repeats, per_block = field(config, 56, 8), BLOCK // dtype.itemsize
    values = core.ub.read(dense(src, (8 * repeats,), dtype)).repeat(per_block)
    result = Operand(dst, dtype, *one_source(config)[0])
    apply(core, unmasked(8 * per_block, repeats), lambda: values, result, [])


@instruction(f"VGATHER.{TYPE}")
def _gather(dtype: DType, core: Core, dst: int, offsets: int, config: int) -> None:
    lanes = lanes_of(core, dtype.itemsize, config)
    addresses = read(core, lanes, Operand(offsets, TYPES["u32"], 1, lanes.width // 8)) + field(config, 0, 32)
    if (addresses % dtype.itemsize).any():
        raise Halt("misaligned", "a gather's offset is no multiple of the element's size")
    values = core.ub.take(dtype, addresses.astype("i8") // dtype.itemsize)
    apply(core, lanes, lambda: values, Operand(dst, dtype, 1, field(config, 32, 8)), [])


@instruction(f"VREDUCEv2.{TYPE}")
def _compress(dtype: DType, core: Core, dst: int, src: int, bits: int, config: int) -> None:
    """Packs the lanes that a pattern picks: 0 has bits, 1 and 2 one lane of two, 3 to 6 one of four."""
    core.require_aligned(dst, src)
    repeats, pattern = field(config, 0, 8) | field(config, 56, 8) << 8, field(config, 16, 8)
    lanes = unmasked(count_of(core) if counts(core) else REPEAT_BYTES // dtype.itemsize, repeats)
    repeat, lane = np.nonzero(lanes.on())
    if pattern == 0:
        kept = read_bits(core, bits, repeat * field(config, 40, 8) * 8 * BLOCK + lane)
    else:
        kept = (
            lane >= 0
            if pattern == _EVERY_LANE
            else lane % 2 == pattern - 1
            if pattern < 3
            else lane % 4 == pattern - 3
        )
    elements = lanes.elements(Operand(src, dtype, field(config, 8, 8), field(config, 24, 16)))[kept]
    core.ub.write(dense(dst, elements.shape, dtype), core.ub.take(dtype, elements))
    core.registers["RSVD.CNT"] = len(elements)


@instruction("MOVEVA")
def _set_addresses(core: Core, register: int, place: int, first: int, second: int) -> None:
    core.registers.setdefault(f"VA{register}", [0] * 8)[place : place + 2] = first, second


@instruction(f"S.VNCHWCONV.{TYPE}")
def _transpose(dtype: DType, core: Core, to: int, source: int, config: int, *high_halves: int) -> None:
    """Transposes 16 blocks, listed in two address registers. Of bytes, it takes half of each block."""
    repeats, size = field(config, 56, 8), dtype.itemsize
    width = min(16, BLOCK // size)

    def elements(register: int, stride: int, high_half: int) -> np.ndarray:
        blocks = np.array(core.register(f"VA{register}") + core.register(f"VA{register + 1}"))
        core.require_aligned(*blocks.tolist())
        steps = np.arange(repeats) + (repeats == 1)  # A lone repeat is moved by its stride.
        starts = blocks + BLOCK * stride * steps[:, None] + 16 * high_half
        return starts[..., None] // size + np.arange(width)

    to_high, from_high = high_halves or (0, 0)
    written, taken = (
        elements(to, field(config, 0, 16), to_high),
        elements(source, field(config, 16, 16), from_high),
    )
    for results, sources in zip(written, taken, strict=True):
        core.ub.put(dtype, results, core.ub.take(dtype, sources).T.reshape(16, width))


def _in_order(pairs: np.ndarray, dtype: DType) -> np.ndarray:
    """Descending along the last axis, and stable. The library pads with -NaN, so that comes last."""
    sign = 8 * dtype.itemsize - 1
    magnitude = (pairs & (1 << sign) - 1).astype("i8")
    keys = np.where(pairs >> sign & 1, magnitude, -magnitude)
    return np.take_along_axis(pairs, np.argsort(keys, kind="stable"), -1)


@instruction(f"VBS32.{TYPE}")
def _sort(dtype: DType, core: Core, dst: int, src: int, indices: int, config: int) -> None:
    core.require_aligned(dst, src, indices)
    shape = (field(config, 56, 8), 32)
    values = core.ub.read(dense(src, shape, TYPES[f"u{8 * dtype.itemsize}"]))
    pairs = core.ub.read(dense(indices, shape, TYPES["u32"])).astype(_PAIR) << 32 | values
    core.ub.write(dense(dst, shape, _PAIR), _in_order(pairs, dtype))


@instruction(f"VMRGSORT.{TYPE}.V220")
def _merge(dtype: DType, core: Core, dst: int, starts: int, lengths: int, config: int) -> None:
    if field(config, 12, 1):
        raise NotJudged("a merge that stops at the first exhausted list is not modelled")
    core.require_aligned(dst)
    used = [i for i in range(4) if field(config, 8 + i, 1)]
    lists = np.concatenate([field(starts, 16 * i, 16) + np.arange(field(lengths, 16 * i, 16)) for i in used])
    elements = lists + len(lists) * np.arange(field(config, 0, 8))[:, None]
    core.ub.write(dense(dst, elements.shape, _PAIR), _in_order(core.ub.take(_PAIR, elements), dtype))
