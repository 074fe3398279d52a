"""Copies out of L0C: to GM, and on the 950 to UB and L1 too."""

from __future__ import annotations

import numpy as np

from tools.library_judge.instructions.casts import converted
from tools.library_judge.instructions.copies import store
from tools.library_judge.instructions.table import TYPES, ceil_div, field, instruction, scalar
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK, Box
from tools.library_judge.verdict import Halt, NotJudged

# The modes of conversion that need no scale, and the type that each gives.
_CONVERSIONS = {1: TYPES["f16"], 16: TYPES["bf16"]}
_REQUANTISE = 9
_BY_ROWS, _BY_COLUMNS = 1, 2


def _converted(core: Core, values: np.ndarray, options: int) -> np.ndarray:
    mode, activation = field(options, 34, 5) | field(options, 29, 1) << 5, field(options, 39, 3)
    if activation > 1:
        raise NotJudged("a leaky ReLU out of L0C is not modelled")
    if activation:
        values = np.maximum(values, 0)
    if not mode:
        return values
    if mode in _CONVERSIONS:
        return values.astype(_CONVERSIONS[mode])
    setting = core.register("QUANT.PRE")
    if mode != _REQUANTISE:
        raise NotJudged(f"mode {mode} of quantising out of L0C is not modelled")
    scale = scalar(field(setting, 13, 19) << 13, TYPES["f32"])
    return converted(values * scale, TYPES["s8" if field(setting, 46, 1) else "u8"], "r")


def _laid_out(core: Core, dst: int, values: np.ndarray, pitch: int, options: int) -> tuple[Box, np.ndarray]:
    """Where a matrix goes: as rows, or else as the columns of fractals that it was."""
    size = values.dtype.itemsize
    if field(options, 43, 1):
        if field(core.register("ND.PARA"), 0, 16) != 1:
            raise NotJudged("copying several matrices out of L0C at once is not modelled")
        return Box(dst, values.shape, (pitch * size, size), values.dtype), values
    if values.shape[1] % 16 or size == 1:
        raise NotJudged("copying part of a fractal, or fractals of bytes, out of L0C is not modelled")
    values = values.reshape(len(values), -1, 16)
    step = pitch * (size if core.chip.family == "950" else BLOCK)
    return Box(dst, values.shape, (16 * size, step, size), values.dtype), values


@instruction(r"FIX.L0C.TO.(OUT|UB|L1).(f|s)\w+(?:.EXT)?")
def _copy(target: str, kind: str, core: Core, dst: int, src: int, config: int, options: int) -> None:
    n, m, pitch = field(config, 4, 12), field(config, 16, 16), field(config, 32, 32)
    if field(options, 42, 1) or options >> 44:
        raise NotJudged(
            "a copy out of L0C that transposes, splits channels or goes on to compute is not modelled"
        )
    if not m or not n:
        return
    core.require_aligned(src, to=64)
    box = Box(src, (m, ceil_div(n, 16), 16), (64, 64 * field(options, 0, 16), 4), TYPES[f"{kind}32"])
    core.unit_flags.copy_out(field(options, 32, 2), box)
    values = _converted(core, core.l0c.read(box), options).reshape(m, -1)[:, :n]
    if target == "OUT":
        store(core, *_laid_out(core, dst, values, pitch, options))
        return
    core.require_aligned(dst)
    split = field(options, 16, 2)
    if target == "L1":
        core.l1.write(*_laid_out(core, dst, values, pitch, options))
    elif not split:
        core.vector_cores[field(options, 18, 1)].ub.write(*_laid_out(core, dst, values, pitch, options))
    elif field(options, 34, 5) or (m % 2 if split == _BY_ROWS else n % 32):
        raise Halt("misaligned", f"{m} x {n} elements of L0C cannot be converted or split in this way")
    else:
        for other, half in zip(
            core.vector_cores, np.split(values, 2, int(split == _BY_COLUMNS)), strict=True
        ):
            other.ub.write(*_laid_out(core, dst, half, pitch, options))
