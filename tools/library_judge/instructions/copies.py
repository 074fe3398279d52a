"""The A2's copies between GM, UB and L1, and what the 950's share with them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tools.library_judge.instructions.table import TYPE, TYPES, ceil_div, field, instruction, scalar
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK, POISON, U8, Box, rows
from tools.library_judge.verdict import NotJudged

DType = np.dtype[Any]

# CTRL has the type of atomic writes in bits 6 to 8, with 0 for none, and the operation in bits 9 and 10.
ATOMIC_TYPE, ATOMIC_KIND = 6, 9
ATOMIC_TYPES = ("", "f32", "f16", "s16", "s32", "s8", "bf16")
ATOMIC_KINDS = {"add": np.add, "max": np.maximum, "min": np.minimum}


def store(core: Core, box: Box, values: np.ndarray) -> None:
    """Write rows to GM, atomically if CTRL says so."""
    if name := ATOMIC_TYPES[field(core.ctrl, ATOMIC_TYPE, 3)]:
        combine = list(ATOMIC_KINDS.values())[field(core.ctrl, ATOMIC_KIND, 2)]
        old, new = (np.ascontiguousarray(x).view(TYPES[name]) for x in (core.copy_in(box), values))
        values = combine(old, new).view(box.dtype)
    core.copy_out(box, values)


def padded(core: Core, values: np.ndarray, dtype: DType, left: int, right: int, pads: bool) -> np.ndarray:
    """Rows that end on a block. What fills the last block has a known value only if the copy pads."""
    start, length = left * dtype.itemsize, values.shape[1]
    width = ceil_div(start + length + right * dtype.itemsize, BLOCK) * BLOCK
    if width == length:
        return values
    result = np.full((len(values), width), POISON, U8)
    if pads:
        result.view(dtype)[...] = scalar(core.register("MOV.PAD.VAL"), dtype)
    result[:, start : start + length] = values
    return result


@instruction(f"MOV.OUT.TO.UB.ALIGN.{TYPE}.V220")
def _load(dtype: DType, core: Core, dst: int, src: int, config: int, gaps: int) -> None:
    core.require_aligned(dst)
    count, length = field(config, 4, 12), field(config, 16, 21)
    left, right = field(config, 48, 6), field(config, 54, 6)
    values = core.copy_in(rows(src, count, length + field(gaps, 0, 32), length))
    values = padded(core, values, dtype, left, right, bool(left or right))
    width = values.shape[1]
    core.ub.write(rows(dst, count, width + BLOCK * field(gaps, 32, 32), width), values)


@instruction(f"MOV.UB.TO.OUT.ALIGN.{TYPE}.V220")
def _store(dtype: DType, core: Core, dst: int, src: int, config: int, gaps: int) -> None:
    core.require_aligned(src)
    count, length = field(config, 4, 12), field(config, 16, 21)
    values = core.ub.read(rows(src, count, BLOCK * (ceil_div(length, BLOCK) + field(gaps, 0, 32)), length))
    store(core, rows(dst, count, length + field(gaps, 32, 32), length), values)


def bursts(dst: int, src: int, count: int, config: int) -> tuple[Box, Box]:
    """The target and the source of a copy of whole blocks."""
    length = BLOCK * field(config, 16, 16)
    source_gap, target_gap = BLOCK * field(config, 32, 16), BLOCK * field(config, 48, 16)
    return rows(dst, count, length + target_gap, length), rows(src, count, length + source_gap, length)


@instruction("MOV.UB.TO.UB.v220")
def _move(core: Core, dst: int, src: int, config: int) -> None:
    core.require_aligned(dst, src)
    to, taken = bursts(dst, src, field(config, 4, 12), config)
    core.ub.write(to, core.ub.read(taken))


@instruction("MOV.OUT.TO.L1.v220")
def _load_l1(core: Core, dst: int, src: int, config: int, pad_mode: int) -> None:
    if pad_mode:
        raise NotJudged("a padded load of L1 is not modelled")
    core.require_aligned(dst)
    to, taken = bursts(dst, src, field(config, 4, 12), config)
    core.l1.write(to, core.copy_in(taken))


def write_fractals(core: Core, dst: int, matrix: np.ndarray, column_stride: int, row_stride: int) -> None:
    """Rows of bytes go to L1 in columns one block wide, the last filled with zeros."""
    core.require_aligned(dst)
    count, columns = len(matrix), ceil_div(matrix.shape[1], BLOCK)
    whole = np.zeros((count, columns * BLOCK), U8)
    whole[:, : matrix.shape[1]] = matrix
    box = Box(dst, (count, columns, BLOCK), (BLOCK * row_stride, BLOCK * column_stride, 1))
    core.l1.write(box, whole.reshape(box.shape))


@instruction(f"MOV.OUT.TO.L1.MULTI.ND2NZ.{TYPE}s?")
def _to_fractals(dtype: DType, core: Core, dst: int, src: int, config: int, strides: int) -> None:
    size = dtype.itemsize
    for i in range(field(config, 4, 12)):
        start = src + i * size * field(config, 48, 16)
        box = rows(start, field(config, 16, 16), size * field(strides, 0, 16), size * field(config, 32, 16))
        to = dst + i * size * field(strides, 48, 16)
        write_fractals(core, to, core.copy_in(box), field(strides, 16, 16), field(strides, 32, 16))


@instruction(rf"CREATE.CBUF.MATRIX.(?:v\d.)?{TYPE}(?:.h|.ori)?")
def _fill_l1(dtype: DType, core: Core, dst: int, config: int, word: int) -> None:
    """The value is always of 16 bits, which is why the library has no fill of float32 but zero."""
    core.require_aligned(dst)
    count, blocks, gap = field(config, 0, 15), field(config, 16, 15), field(config, 32, 15)
    box = Box(dst, (count, blocks * BLOCK // 2), ((blocks + gap) * BLOCK, 2), TYPES["u16"])
    core.l1.write(box, scalar(word, box.dtype))
