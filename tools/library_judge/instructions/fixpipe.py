"""Copies out of L0C."""

from __future__ import annotations

import numpy as np

from tools.library_judge.instructions.copies import store
from tools.library_judge.instructions.table import TYPES, ceil_div, field, instruction
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK, Box
from tools.library_judge.verdict import NotJudged

# The modes of conversion that need no scale, and the type that each gives.
_CONVERSIONS = {1: TYPES["f16"], 16: TYPES["bf16"]}


def _converted(core: Core, values: np.ndarray, options: int) -> np.ndarray:
    mode, activation = field(options, 34, 5) | field(options, 29, 1) << 5, field(options, 39, 3)
    if activation > 1:
        raise NotJudged("a leaky ReLU out of L0C is not modelled")
    if activation:
        values = np.maximum(values, 0)
    if mode in _CONVERSIONS:
        return values.astype(_CONVERSIONS[mode])
    if mode:
        core.register("QUANT.PRE")
        raise NotJudged(f"mode {mode} of requantising out of L0C is not modelled")
    return values


@instruction(r"FIX.L0C.TO.OUT.(f|s)\w+")
def _to_gm(kind: str, core: Core, dst: int, src: int, config: int, options: int) -> None:
    n, m, pitch = field(config, 4, 12), field(config, 16, 16), field(config, 32, 32)
    if field(options, 42, 1):
        raise NotJudged("splitting channels out of L0C is not modelled")
    core.require_aligned(src, to=64)
    box = Box(src, (m, ceil_div(n, 16), 16), (64, 64 * field(options, 0, 16), 4), TYPES[f"{kind}32"])
    values = _converted(core, core.l0c.read(box), options)
    size = values.dtype.itemsize
    if not field(options, 43, 1):
        store(core, Box(dst, box.shape, (16 * size, BLOCK * pitch, size), values.dtype), values)
    elif field(core.register("ND.PARA"), 0, 16) != 1:
        raise NotJudged("copying several matrices out of L0C at once is not modelled")
    elif m and n:
        store(core, Box(dst, (m, n), (pitch * size, size), values.dtype), values.reshape(m, -1)[:, :n])
