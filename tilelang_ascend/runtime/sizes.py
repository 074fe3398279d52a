"""Shapes and grids that depend on a call's arguments, in a form that needs no TVM and fits in JSON."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Size: TypeAlias = int | str | tuple[str, "Size", "Size"]
"""A number, a symbol's name, or (operator, left, right)."""

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}
_LARGEST = 2**40


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    if isinstance(size, tuple):
        return _OPERATORS[size[0]](evaluate(size[1], values), evaluate(size[2], values))
    return values[size] if isinstance(size, str) else size


def symbols_in(size: Size) -> set[str]:
    if isinstance(size, tuple):
        return symbols_in(size[1]) | symbols_in(size[2])
    return {size} if isinstance(size, str) else set()


def solve(size: Size, target: int, values: Mapping[str, int]) -> dict[str, int]:
    """The value of the one unknown symbol that makes `size` equal `target`, if only one value does."""
    unknown = symbols_in(size) - values.keys()
    if len(unknown) != 1:
        return {}
    (name,) = unknown

    def at(value: int) -> int:
        return evaluate(size, {**values, name: value})

    try:
        low, high = 0, _LARGEST
        while low < high:  # extents grow with their symbols
            middle = (low + high) // 2
            low, high = (middle + 1, high) if at(middle) < target else (low, middle)
        return {name: low} if at(low) == target != at(low + 1) else {}
    except ZeroDivisionError:
        return {}


def show(size: Size) -> str:
    if not isinstance(size, tuple):
        return str(size)
    name, left, right = size
    return (
        f"{name}({show(left)}, {show(right)})" if name.isalpha() else f"({show(left)} {name} {show(right)})"
    )


def from_json(value: Any) -> Size:
    if isinstance(value, list) and len(value) == 3 and value[0] in _OPERATORS:
        return (value[0], from_json(value[1]), from_json(value[2]))
    if isinstance(value, int | str):
        return value
    raise ValueError(f"{value!r} is not a size")
