"""The A2's reductions within a repeat. Sums are rounded once: the chip's order of adding is not modelled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tools.library_judge.instructions.lanes import Operand, lanes_of, read
from tools.library_judge.instructions.table import TYPE, TYPES, bits_of, field, instruction
from tools.library_judge.machine.core import Core

DType = np.dtype[Any]

_NEUTRAL = {"ADD": 0.0, "MAX": -np.inf, "MIN": np.inf}
_REDUCE: dict[str, Callable[..., Any]] = {"ADD": np.sum, "MAX": np.max, "MIN": np.min}
_VALUE_INDEX, _INDEX_VALUE, _ONLY_VALUE, _ONLY_INDEX = range(4)


def _repeats(name: str, dtype: DType, core: Core, src: int, config: int) -> tuple[np.ndarray, np.ndarray]:
    """The values by repeat and lane, with a neutral one where a lane is off; and which lanes are on."""
    lanes = lanes_of(core, dtype.itemsize, config)
    values = np.full((lanes.repeats, lanes.width), _NEUTRAL[name])
    values[lanes.on()] = read(core, lanes, Operand(src, dtype, field(config, 16, 16), field(config, 32, 16)))
    return values, lanes.on()


def _write(core: Core, dtype: DType, address: int, stride: int, values: np.ndarray) -> None:
    core.require_aligned(address, to=dtype.itemsize)
    core.ub.put(dtype, address // dtype.itemsize + stride * np.arange(len(values)), values)


@instruction(f"VCADD.{TYPE}.order")
def _sum(dtype: DType, core: Core, dst: int, src: int, config: int, into_register: int) -> None:
    sums = _repeats("ADD", dtype, core, src, config)[0].sum(axis=1)
    if into_register:
        core.registers["ACC.VAL"] = bits_of(sums.sum().astype(dtype))
    else:
        _write(core, dtype, dst, field(config, 0, 16), sums)


@instruction(f"VC(MAX|MIN).{TYPE}.order.v220")
def _extreme(name: str, dtype: DType, core: Core, dst: int, src: int, config: int, order: int) -> None:
    values, stride = _repeats(name, dtype, core, src, config)[0], field(config, 0, 16)
    if not values.size:
        return
    find = np.argmax if name == "MAX" else np.argmin
    overall = int(find(values))
    core.registers["MAX.MIN.CNT"] = overall << 32 | bits_of(values.flat[overall].astype(dtype))
    extremes, places, size = _REDUCE[name](values, axis=1), find(values, axis=1), dtype.itemsize
    if order == _ONLY_VALUE:
        _write(core, dtype, dst, stride, extremes)
    elif order == _ONLY_INDEX:
        _write(core, TYPES["u32"], dst, stride, places)
    else:
        _write(core, dtype, dst + size * (order == _INDEX_VALUE), 2 * stride, extremes)
        _write(core, TYPES[f"u{8 * size}"], dst + size * (order == _VALUE_INDEX), 2 * stride, places)


@instruction(f"VC(G|P)(ADD|MAX|MIN).{TYPE}")
def _groups(kind: str, name: str, dtype: DType, core: Core, dst: int, src: int, config: int) -> None:
    """One result for each block, or for each pair of lanes."""
    values, on = _repeats(name, dtype, core, src, config)
    groups = 8 if kind == "G" else values.shape[1] // 2
    shape = (len(values), groups, values.shape[1] // groups)
    repeat, group = np.nonzero(on.reshape(shape).any(axis=2))
    core.require_aligned(dst, to=8 * dtype.itemsize)
    elements = dst // dtype.itemsize + repeat * field(config, 0, 16) * groups + group
    core.ub.put(dtype, elements, _REDUCE[name](values.reshape(shape), axis=2)[repeat, group])
