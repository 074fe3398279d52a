"""`VCONV`, with its roundings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tools.library_judge.instructions.lanes import Operand, apply, lanes_of, one_source
from tools.library_judge.instructions.table import TYPE, field, instruction
from tools.library_judge.machine.core import Core

DType = np.dtype[Any]

_WRAPS = 59
"""With this bit of CTRL, an integer that does not fit loses its high bits. Without, it saturates."""

_TO_INTEGER: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "r": np.rint,
    "a": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "f": np.floor,
    "c": np.ceil,
    "z": np.trunc,
}


@instruction(f"VCONV.{TYPE}2{TYPE}([rafczo]?)(?:.1)?.v220")
def _convert(
    source: DType, target: DType, rounding: str, core: Core, dst: int, src: int, config: int
) -> None:
    def convert(values: np.ndarray) -> np.ndarray:
        return converted(values, target, rounding or "r", bool(field(core.ctrl, _WRAPS, 1)))

    lanes = lanes_of(core, max(source.itemsize, target.itemsize), config)
    result, operand = one_source(config)
    apply(core, lanes, convert, Operand(dst, target, *result), [Operand(src, source, *operand)])


def converted(values: np.ndarray, target: DType, rounding: str, wraps: bool = False) -> np.ndarray:
    from_integer = values.dtype.kind in "iu"
    if target.kind in "iu":
        if from_integer:
            return (values if wraps else _saturated(values.astype("i8"), target)).astype(target)
        whole = np.nan_to_num(_TO_INTEGER[rounding](values.astype("f8")))
        if wraps:
            return _saturated(whole, np.dtype("i8")).astype(target)
        return _saturated(whole, target)
    if values.dtype == target:
        return _TO_INTEGER[rounding](values.astype("f8")).astype(target)
    nearest = values.astype(target)
    return nearest if rounding == "r" else _directed(values, nearest, rounding)


def _saturated(values: np.ndarray, target: DType) -> np.ndarray:
    limits = np.iinfo(target)
    inside = np.where((values > limits.min) & (values < limits.max), values, 0).astype(target)
    return np.select(
        [values <= limits.min, values >= limits.max], [*map(target.type, (limits.min, limits.max))], inside
    )


def _directed(values: np.ndarray, nearest: np.ndarray, rounding: str) -> np.ndarray:
    """The other roundings choose between the nearest float and its neighbour on the value's far side."""

    def wide(array: np.ndarray) -> np.ndarray:
        return (array if array.dtype.kind in "iu" else array.astype("f8")).astype(np.longdouble)

    exact, near = wide(values), wide(nearest)
    other = np.nextafter(nearest, np.where(exact > near, np.inf, -np.inf).astype(nearest.dtype))
    far = wide(other)
    takes_other = {
        "f": far < near,
        "c": far > near,
        "z": abs(far) < abs(near),
        "a": (abs(far - exact) == abs(near - exact)) & (abs(far) > abs(near)),
        "o": nearest.view(f"u{nearest.dtype.itemsize}") & 1 == 0,
    }[rounding]
    return np.where(takes_other & (exact != near) & ~np.isnan(exact), other, nearest)
