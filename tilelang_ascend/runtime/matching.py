"""Matches a call to a kernel's parameters, and works out its dynamic sizes.

It sees only shapes and numbers, so it serves the simulator and a device alike.
"""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ascend_sim.arrays import keeps_rows
from tilelang_ascend.errors import ArgumentError, warn
from tilelang_ascend.runtime import sizes
from tilelang_ascend.runtime.program import LaunchSignature, Parameter

Shape = tuple[int, ...]

_INT32_MAX = 2**31 - 1


def passed_positions(signature: LaunchSignature, out_idx: Sequence[int], args: Sequence[Any]) -> list[int]:
    """The parameter that each argument is for. The call makes those of `out_idx` itself."""
    positions = [i for i in range(len(signature.parameters)) if i not in out_idx]
    if len(args) != len(positions):
        expected = ", ".join(str(signature.parameters[i]) for i in positions)
        returned = ", ".join(signature.parameters[i].name for i in out_idx)
        raise ArgumentError(
            f"{signature.name} takes {len(positions)} arguments ({expected}), but got {len(args)}",
            hint=f"out_idx makes and returns {returned}" if returned else "pass outputs too, or set out_idx",
        )
    return positions


def checked_scalar(parameter: Parameter, value: Any) -> Any:
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    is_float = "float" in parameter.dtype
    kind: type = numbers.Real if is_float else numbers.Integral
    if not issubclass(type(value), kind):
        wanted = "a number" if is_float else "an integer"
        raise ArgumentError(f"{parameter} needs {wanted}, but got {type(value).__name__}")
    if is_float:
        return float(value)
    if parameter.dtype == "bool":
        return bool(value)
    limits = np.iinfo(parameter.dtype)
    if not limits.min <= int(value) <= limits.max:
        raise ArgumentError(f"{parameter} cannot hold {value}")
    return int(value)


def solve_sizes(signature: LaunchSignature, given: Mapping[int, Shape | float]) -> dict[str, int]:
    """`given` has, by position, the shape of each tensor and the value of each scalar."""
    pairs = [(signature.parameters[i], value) for i, value in given.items()]
    tensors = {i: shape for i, shape in given.items() if isinstance(shape, tuple)}
    values = sizes_from(signature, tensors, {p.name: value for p, value in pairs if isinstance(value, int)})
    if missing := [name for name in signature.size_names if name not in values]:
        shapes = "; ".join(f"{p} got {value}" for p, value in pairs if p.is_dynamic)
        raise ArgumentError(
            f"the size {missing[0]} does not follow from the arguments: {shapes or 'no input has it'}",
            hint="pass arrays of the declared shapes, and give each size to an axis of an input",
        )
    return values


def sizes_from(
    signature: LaunchSignature, given: Mapping[int, Shape], known: Mapping[str, int]
) -> dict[str, int]:
    """Each symbol from an axis where the ranks agree, and only failing that from an element count."""
    pairs, values = [(signature.parameters[i], value) for i, value in given.items()], dict(known)
    by_axis: list[tuple[sizes.Size, int]] = []
    by_count: list[tuple[sizes.Size, int]] = []
    for parameter, shape in pairs:
        if parameter.shape is None or not parameter.is_dynamic:
            continue
        axes = list(zip(parameter.shape, shape, strict=False))
        if len(shape) == len(parameter.shape) and all(e == n for e, n in axes if isinstance(e, int)):
            by_axis += axes
        by_count.append((functools.reduce(lambda a, b: ("*", a, b), parameter.shape), math.prod(shape)))
    for size, target in by_axis:
        if isinstance(size, str):
            values.setdefault(size, target)
    while solved := next(filter(None, (sizes.solve(s, n, values) for s, n in by_axis + by_count)), None):
        values |= solved
    return values


def evaluate(size: sizes.Size, values: Mapping[str, int]) -> int:
    try:
        return sizes.evaluate(size, values)
    except ZeroDivisionError:
        raise ArgumentError(f"{sizes.show(size)} divides by zero{_where(values)}") from None


def declared_shape(parameter: Parameter, values: Mapping[str, int]) -> Shape:
    shape = tuple(evaluate(extent, values) for extent in parameter.shape or ())
    if not all(0 <= extent <= _INT32_MAX for extent in shape):
        raise ArgumentError(f"{parameter} would have the shape {shape}{_where(values)}")
    return shape


def check_shape(
    parameter: Parameter, shape: Shape, given: Shape, values: Mapping[str, int], takes_views: bool = True
) -> None:
    if given == shape:
        return
    problem = f"{parameter} got an array of shape {given}"
    if not takes_views or math.prod(given) != math.prod(shape):
        raise ArgumentError(f"{problem}, but needs {shape}{_where(values) if parameter.is_dynamic else ''}")
    if not keeps_rows(given, shape):
        raise ArgumentError(
            f"{problem}, whose rows would be scrambled as {shape}",
            hint="transpose it, or reshape it if its elements really are in that order",
        )
    warn(f"{problem}; its elements are viewed as {shape}")


def _where(values: Mapping[str, int]) -> str:
    return " with " + ", ".join(f"{name} = {value}" for name, value in values.items()) if values else ""
