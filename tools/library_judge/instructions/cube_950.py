"""The 950's loads of L0A and L0B, and its products. Here L0A has its fractals by columns too."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tools.library_judge.instructions.cube import FRACTAL, accumulate, by_columns, load, poisoned, sizes
from tools.library_judge.instructions.table import TYPE, TYPES, ceil_div, field, instruction
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK, U8, Box, dense, rows
from tools.library_judge.verdict import NotJudged

DType = np.dtype[Any]

_GROUP = 32
"""Elements along k that share a scale. The scales' address is their matrix's, divided by 16."""


def _window(config: int) -> tuple[int, int, int, int]:
    """The first row and column of fractals, and how many of each."""
    return field(config, 0, 16), field(config, 16, 16), field(config, 32, 8), field(config, 40, 8)


@instruction(f"LOAD.L1.TO.L0(A|B).2Dv2.{TYPE}")
def _load(
    side: str, dtype: DType, core: Core, dst: int, src: int, config: int, strides: int, transposes: int
) -> None:
    core.require_aligned(src)
    row, column, height, width = _window(config)
    if not height or not width:
        return
    dtype, per_block = TYPES[f"u{8 * dtype.itemsize}"], BLOCK // dtype.itemsize
    pitch = FRACTAL * field(strides, 0, 16)
    start = src + column * pitch + row * FRACTAL
    matrix = core.l1.read(Box(start, (16 * height, width, per_block), (BLOCK, pitch, dtype.itemsize), dtype))
    if transposes:
        matrix = poisoned(matrix.reshape(16 * height, -1).T, 16, per_block)
        matrix = matrix.reshape(len(matrix), -1, per_block)
    load(
        core,
        side,
        Box(dst, matrix.shape, (BLOCK, FRACTAL * field(strides, 16, 16), dtype.itemsize), dtype),
        matrix,
    )


@instruction("LOAD.L1.TO.L0(A|B).MX.2Dv2.v")
def _load_scales(side: str, core: Core, dst: int, src: int, config: int, strides: int) -> None:
    """A block has two scales for each of 16 rows, and the blocks lie by rows."""
    core.require_aligned(src)
    row, column, height, width = _window(config)
    pitch = BLOCK * field(strides, 0, 16)
    values = core.l1.read(rows(src + row * pitch + column * BLOCK, height, pitch, BLOCK * width))
    core.scales[side].write(rows(dst, height, BLOCK * field(strides, 16, 16), BLOCK * width), values)


@instruction(f"MAD.{TYPE}(?:2f32|e4m3|e5m2)?.c310")
def _multiply(dtype: DType, core: Core, dst: int, left: int, right: int, config: int) -> None:
    m, k, n = sizes(config)
    if m == 1 and not field(config, 61, 1):
        raise NotJudged("the product of a single row has a layout of its own, which is not modelled")
    if m and k and n:
        a, b = by_columns(core, "A", left, dtype, m, k), by_columns(core, "B", right, dtype, n, k)
        accumulate(core, dst, a, b, config)


def _scaled(core: Core, side: str, address: int, dtype: Any, count: int, k: int) -> np.ndarray:
    if isinstance(dtype, np.dtype):
        values = by_columns(core, side, address, dtype, count, k)
    else:
        pairs = by_columns(core, side, address, U8, count, ceil_div(k, 2))
        values = (
            np.stack([pairs & 15, pairs >> 4], -1)
            .reshape(len(pairs), -1)[:, :k]
            .view(ml_dtypes.float4_e2m1fn)
        )
    blocks = core.scales[side].read(dense(address // 16, (len(values) // 16, ceil_div(k, 2 * _GROUP), 16, 2)))
    scales = blocks.transpose(0, 2, 1, 3).reshape(len(values), -1).view(ml_dtypes.float8_e8m0fnu)
    return values.astype("f8") * scales.astype("f8").repeat(_GROUP, axis=1)[:, :k]


@instruction("MMAD.MX.(e4m3|e5m2|e2m1x2)(e4m3|e5m2|e2m1x2)")
def _multiply_scaled(a: Any, b: Any, core: Core, dst: int, left: int, right: int, config: int) -> None:
    m, k, n = sizes(config)
    if m and k and n:
        accumulate(core, dst, _scaled(core, "A", left, a, m, k), _scaled(core, "B", right, b, n, k), config)
