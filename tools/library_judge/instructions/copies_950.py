"""The 950's copies between GM, UB and L1. Their strides are in bytes, and rows may be packed."""

from __future__ import annotations

from typing import Any

import numpy as np

from tools.library_judge.instructions.copies import bursts, padded, store, write_fractals
from tools.library_judge.instructions.table import TYPE, field, instruction, scalar
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK, U8, Box, rows
from tools.library_judge.verdict import NotJudged

DType = np.dtype[Any]


def _on_chip_rows(core: Core, address: int, count: int, pitch: int, length: int) -> Box:
    """Rows start on a block, unless they are packed end to end."""
    core.require_aligned(address, *[pitch] * (count > 1 and pitch != length))
    return rows(address, count, pitch, length)


@instruction(f"MOV.OUT.TO.(UB|L1).ALIGN.V2.{TYPE}.DV")
def _load(target: str, dtype: DType, core: Core, dst: int, src: int, config: int, strides: int) -> None:
    count, length, pitch = field(config, 4, 21), field(config, 25, 21), field(strides, 40, 21)
    if not count or not length:
        return
    values = core.copy_in(rows(src, count, field(strides, 0, 40), length))
    if pitch == length:
        values = values.reshape(1, -1)
    pads = bool(field(config, 58, 1)) and "MOV.PAD.VAL" in core.registers
    values = padded(core, values, dtype, field(config, 46, 6), field(config, 52, 6), pads)
    box = _on_chip_rows(core, dst, len(values), pitch, values.shape[1])
    (core.ub if target == "UB" else core.l1).write(box, values)


@instruction("MOV.UB.TO.OUT.ALIGN.V2.DV")
def _store(core: Core, dst: int, src: int, config: int, strides: int) -> None:
    count, length = field(config, 4, 21), field(config, 25, 21)
    values = core.ub.read(_on_chip_rows(core, src, count, field(strides, 40, 21), length))
    store(core, rows(dst, count, field(strides, 0, 40), length), values)


@instruction(f"ST.DEV.{TYPE}")
def _store_past_the_cache(dtype: DType, core: Core, word: int, address: int, offset: int) -> None:
    core.copy_out(Box(address + offset, (1,), (0,), dtype), scalar(word, dtype))


@instruction("MOV.UB.TO.UB.v310")
def _move(core: Core, dst: int, src: int, config: int) -> None:
    core.require_aligned(dst, src)
    target, source = bursts(dst, src, field(config, 0, 16), config)
    core.ub.write(target, core.ub.read(source))


@instruction("MOV.UB.TO.L1.v310")
def _move_to_l1(core: Core, dst: int, src: int, config: int) -> None:
    core.require_aligned(dst, src)
    target, source = bursts(dst, src, field(config, 4, 12), config)
    core.l1.write(target, core.ub.read(source))


@instruction(f"ND.DMA.OUT.TO.UB.{TYPE}")
def _load_strided(dtype: DType, core: Core, dst: int, src: int, inner: int, outer: int) -> None:
    """Five loops over elements, with their strides in registers."""
    if field(outer, 40, 16) or core.registers.get("PAD.CNT.NDDMA"):
        raise NotJudged("a strided load that pads is not modelled")
    shape = [*(field(inner, start, 20) for start in (4, 24, 44)), field(outer, 0, 20), field(outer, 20, 20)]
    loops = [core.register(f"LOOP{i}.STRIDE.NDDMA") for i in range(5)]
    target, source = ([field(loop, *bits) * dtype.itemsize for loop in loops] for bits in ((0, 20), (20, 40)))
    core.ub.write(Box(dst, shape, target, dtype), core.copy_in(Box(src, shape, source, dtype)))


@instruction(f"MOV.OUT.TO.L1.MULTI.(?:ND2NZ.{TYPE}.V310|DN2NZ.{TYPE})")
def _to_fractals(
    plain: Any, transposed: Any, core: Core, dst: int, src: int, config: int, extent: int
) -> None:
    """DN2NZ reads the matrix by columns."""
    layout, is_transposed = core.register("MTE2.NZ.PARA"), isinstance(transposed, np.dtype)
    dtype = transposed if is_transposed else plain
    steps = (field(config, 4, 40), dtype.itemsize)
    for i in range(field(layout, 0, 16)):
        shape, start = (field(config, 48, 16), field(extent, 0, 21)), src + i * field(extent, 21, 40)
        matrix = core.copy_in(Box(start, shape, steps[::-1] if is_transposed else steps, dtype))
        to = dst + i * BLOCK * field(layout, 48, 16)
        write_fractals(
            core, to, np.ascontiguousarray(matrix).view(U8), field(layout, 32, 16), field(layout, 16, 16)
        )
