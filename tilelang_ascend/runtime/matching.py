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


def solve_sizes(
    signature: LaunchSignature, given: Mapping[int, Shape | float], strides: Mapping[int, Shape]
) -> dict[str, int]:
    """All by position: each tensor's shape or scalar's value, and the strides of the strided tensors."""
    pairs = [(signature.parameters[i], value) for i, value in given.items()]
    tensors = {i: shape for i, shape in given.items() if isinstance(shape, tuple)}
    values = sizes_from(signature, tensors, {p.name: value for p, value in pairs if isinstance(value, int)})
    values = with_strides(signature, tensors, strides, values)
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
    return _solved(by_axis + by_count, values)


def with_strides(
    signature: LaunchSignature,
    shapes: Mapping[int, Shape],
    strides: Mapping[int, Shape],
    known: Mapping[str, int],
) -> dict[str, int]:
    """`known`, and the symbols in the parameters' strides."""
    equations: list[tuple[sizes.Size, int]] = []
    for i, given in strides.items():
        parameter, axes = signature.parameters[i], _stepped_axes(shapes[i])
        if parameter.strides is None or len(given) != len(parameter.strides):
            raise ArgumentError(f"{parameter} got an array of shape {shapes[i]}")
        if not all(0 <= given[axis] <= _INT32_MAX for axis in axes):
            problem = f"{parameter} got an array with strides {given}"
            raise ArgumentError(problem, hint="a stride must be from 0 to 2**31 - 1, so pass a copy")
        equations += [(parameter.strides[axis], given[axis]) for axis in axes]
    return contiguous_where_free(signature.parameters, _solved(equations, known))


def contiguous_where_free(parameters: Sequence[Parameter], known: Mapping[str, int]) -> dict[str, int]:
    """A stride that no argument decides is the least that keeps its axis clear of the axes after it."""
    values = dict(known)
    for parameter in parameters:
        least: sizes.Size = 1
        for extent, stride in reversed(
            list(zip(parameter.shape or (), parameter.strides or (), strict=False))
        ):
            if sizes.symbols_in(least) <= values.keys():
                values = _solved([(stride, min(evaluate(least, values), _INT32_MAX))], values)
            least = ("max", least, ("*", extent, stride))
    return values


def _solved(equations: Sequence[tuple[sizes.Size, int]], known: Mapping[str, int]) -> dict[str, int]:
    values = dict(known)
    while solved := next(filter(None, (sizes.solve(size, n, values) for size, n in equations)), None):
        values |= solved
    return values


def _stepped_axes(shape: Shape) -> list[int]:
    """The stride of any other axis makes no difference, and libraries give it what value they like."""
    return [axis for axis, size in enumerate(shape) if size > 1 and 0 not in shape]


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


def declared_strides(parameter: Parameter, values: Mapping[str, int]) -> Shape:
    strides = tuple(evaluate(stride, values) for stride in parameter.strides or ())
    if not all(0 <= stride <= _INT32_MAX for stride in strides):
        raise ArgumentError(f"{parameter} would have the strides {strides}{_where(values)}")
    return strides


def check_strides(parameter: Parameter, shape: Shape, given: Shape, values: Mapping[str, int]) -> None:
    """For a strided parameter whose array has the right `shape`."""
    strides = declared_strides(parameter, values)
    if any(strides[axis] != given[axis] for axis in _stepped_axes(shape)):
        raise ArgumentError(
            f"{parameter} got an array with strides {given}, but needs {strides}{_where(values)}",
            hint="strides count elements. To take any value for one, make it a T.symbolic of its own",
        )


def check_shape(
    parameter: Parameter, shape: Shape, given: Shape, values: Mapping[str, int], takes_views: bool = True
) -> None:
    if given == shape:
        return
    problem = f"{parameter} got an array of shape {given}"
    if parameter.strides or not takes_views or math.prod(given) != math.prod(shape):
        raise ArgumentError(f"{problem}, but needs {shape}{_where(values) if parameter.is_dynamic else ''}")
    if not keeps_rows(given, shape):
        raise ArgumentError(
            f"{problem}, whose rows would be scrambled as {shape}",
            hint="transpose it, or reshape it if its elements really are in that order",
        )
    warn(f"{problem}; its elements are viewed as {shape}")


def _where(values: Mapping[str, int]) -> str:
    return " with " + ", ".join(f"{name} = {value}" for name, value in values.items()) if values else ""
