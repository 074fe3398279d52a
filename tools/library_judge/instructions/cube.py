"""The A2's loads of L0A and L0B, and the product.

A fractal is 16 rows of one block. L0A has them by rows, L0B has those of B's transpose by columns,
and L0C has 16 x 16 elements to a fractal, by columns.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from tools.library_judge.instructions.table import TYPE, TYPES, ceil_div, field, instruction
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK, POISON, U8, Box, Memory, dense, rows
from tools.library_judge.verdict import NotJudged

DType = np.dtype[Any]

FRACTAL = 16 * BLOCK
_HF32 = 1 << 46 | 1 << 49
"""CTRL's bit for products with a shortened mantissa: on the 950, and on A2."""


def _l0(core: Core, side: str) -> Memory:
    return core.l0a if side == "A" else core.l0b


def load(core: Core, side: str, box: Box, values: np.ndarray) -> None:
    core.require_aligned(box.address, to=FRACTAL)
    _l0(core, side).write(box, values)
    if values.size:
        core.l0_reach[side] = max(core.l0_reach.get(side, 0), box.span[1])


def poisoned(matrix: np.ndarray, *units: int) -> np.ndarray:
    """Rounded up to whole fractals, whose other elements have no known value."""
    shape = [ceil_div(size, unit) * unit for size, unit in zip(matrix.shape, units, strict=True)]
    whole = np.full((shape[0], shape[1] * matrix.itemsize), POISON, U8).view(matrix.dtype)
    whole[: len(matrix), : matrix.shape[1]] = matrix
    return whole


def operand(core: Core, side: str, box: Box) -> np.ndarray:
    """What a product reads. The library loads one half of L0A or L0B while the cube reads the other."""
    memory, reach = _l0(core, side), core.l0_reach.pop(side, 0)
    half = len(memory.data) // 2
    if box.span[1] <= half < reach:
        core.log.differ(
            "overrun", f"{reach:,} bytes are loaded into a half of {memory.name}, which has {half:,}"
        )
    return memory.read(box)


@instruction("LOAD.L1.TO.L0(A|B).2D.V220.(?:s8|f16|bf16|f32).addr")
def _load_fractals(
    side: str, core: Core, dst: int, src: int, config: int, transposes: int, descends: int
) -> None:
    if transposes or descends:
        raise NotJudged("a plain load of L0 that transposes or descends is not modelled")
    core.require_aligned(src)
    count = field(config, 16, 8)
    values = core.l1.read(
        rows(src + FRACTAL * field(config, 0, 16), count, FRACTAL * field(config, 24, 16), FRACTAL)
    )
    load(core, side, rows(dst, count, FRACTAL * (field(config, 44, 16) + 1), FRACTAL), values)


@instruction("LOAD.L1.TO.L0(A|B).2D.TRANSPOSE.s8")
def _load_transposed(side: str, core: Core, dst: int, src: int, config: int, fractal_gap: int) -> None:
    """Transposes squares of 32 x 32 bytes, each into two fractals."""
    core.require_aligned(src)
    for i in range(field(config, 16, 8)):
        start = src + 2 * FRACTAL * (field(config, 0, 16) + i * field(config, 24, 16))
        square = core.l1.read(dense(start, (BLOCK, BLOCK))).T.reshape(2, FRACTAL)
        to = dst + i * FRACTAL * (field(config, 44, 16) + 1)
        load(core, side, rows(to, 2, FRACTAL * (field(fractal_gap, 0, 16) + 1), FRACTAL), square)


@instruction(f"LOAD.L1.TO.L0(A|B).3DV2.{TYPE}")
def _load_image(side: str, dtype: DType, core: Core, dst: int, src: int, extent: int, window: int) -> None:
    """The load for convolutions, which the library uses with a window of 1 x 1 on an image of one row."""
    core.require_aligned(src)
    image = core.register("FMATRIX.B" if field(window, 47, 1) else "FMATRIX")
    unit_window = sum(1 << start for start in (0, 6, 12, 20, 28, 36))
    if field(window, 0, 46) != unit_window or extent >> 32 or image >> 16 != 1:
        raise NotJudged("a load for a convolution is not modelled")
    dtype, per_block = TYPES[f"u{8 * dtype.itemsize}"], BLOCK // dtype.itemsize
    width, height, pixels = field(extent, 0, 16), field(extent, 16, 16), field(image, 0, 16)
    columns, real = ceil_div(width, per_block), min(height, pixels)
    matrix = np.zeros((ceil_div(height, 16) * 16, columns * per_block), dtype)
    box = Box(src, (real, columns, per_block), (BLOCK, BLOCK * pixels, dtype.itemsize), dtype)
    matrix[:real] = core.l1.read(box).reshape(real, columns * per_block)
    if side == "B" or field(window, 46, 1):
        matrix = poisoned(matrix.T, 16, per_block)
    fractals = matrix.reshape(len(matrix) // 16, 16, -1, per_block)
    fractals = fractals.transpose((0, 2, 1, 3) if side == "A" else (2, 0, 1, 3))
    load(core, side, dense(dst, fractals.shape, dtype), fractals)


@instruction("MOV.L1.TO.BT")
def _load_bias(core: Core, dst: int, src: int, config: int) -> None:
    if field(config, 4, 12) != 1:
        raise NotJudged("a bias in several bursts is not modelled")
    source = TYPES["f16" if field(config, 3, 1) else "u32"]
    values = core.l1.read(dense(src, (64 * field(config, 16, 16) // source.itemsize,), source))
    core.bias.write(dense(dst, values.shape, TYPES["f32"] if field(config, 3, 1) else source), values)


def by_columns(core: Core, side: str, address: int, dtype: DType, count: int, k: int) -> np.ndarray:
    """A matrix of `count` rows, rounded up to 16, and `k` columns, whose fractals lie by columns."""
    count, per_block = ceil_div(count, 16) * 16, BLOCK // dtype.itemsize
    fractals = operand(core, side, dense(address, (ceil_div(k, per_block), count, per_block), dtype))
    return fractals.transpose(1, 0, 2).reshape(count, -1)[:, :k]


def accumulate(core: Core, dst: int, a: np.ndarray, b: np.ndarray, config: int) -> None:
    """Adds `a @ b.T` to L0C, or to the bias, or to zeros. Both have whole fractals of rows."""
    if core.ctrl & _HF32:
        raise NotJudged("a product in HF32 is not modelled")
    core.require_aligned(dst, to=2 * FRACTAL)
    dtype = TYPES["s32" if a.dtype.kind == "i" else "f32"]
    box = Box(dst, (len(a), len(b) // 16, 16), (64, 64 * len(a), 4), dtype)
    core.unit_flags.multiply(field(config, 55, 2), box)
    sums = np.zeros(box.shape, dtype)
    if field(config, 62, 1):
        sums += core.bias.read(dense(0, box.shape[1:], dtype))
    elif not field(config, 63, 1):
        sums += core.l0c.read(box)
    _add_products(sums.reshape(len(a), len(b)), a.astype(dtype, order="C"), b.T.astype(dtype, order="C"))
    core.l0c.write(box, sums)


@numba.njit(cache=True)
def _add_products(sums: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """Along K in order, as the simulator sums one product. The chip's own order is unknown."""
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            factor = a[i, k]
            for j in range(b.shape[1]):
                sums[i, j] += factor * b[k, j]


def sizes(config: int) -> tuple[int, int, int]:
    """m, k and n."""
    return field(config, 0, 12), field(config, 12, 12), field(config, 24, 12)


@instruction(f"MAD.{TYPE}(?:2f32)?")
def _multiply(dtype: DType, core: Core, dst: int, left: int, right: int, config: int) -> None:
    m, k, n = sizes(config)
    if m == 1:
        raise NotJudged("the product of a single row has a layout of its own, which is not modelled")
    if m and k and n:
        per_block = BLOCK // dtype.itemsize
        columns = ceil_div(ceil_div(k, 16) * 16 if field(config, 58, 1) else k, per_block)
        fractals = operand(core, "A", dense(left, (ceil_div(m, 16), columns, 16, per_block), dtype))
        a = fractals.transpose(0, 2, 1, 3).reshape(-1, columns * per_block)[:, :k]
        accumulate(core, dst, a, by_columns(core, "B", right, dtype, n, k), config)
