"""Blocks of evenly spaced integers, and the masks that bound them, kept as a few numbers.

Nearly all offsets, pointers and masks are of these kinds. A rule computes on the few numbers. It returns None
where its result is of neither kind, or would wrap, and the op then runs on the lanes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.mlir import CMPI_PREDICATES, Op, ShapedType, Type
from ascend_sim.tensor.values import element_type, from_numbers, index_grid, shape_of

Shape = tuple[int, ...]
Rule = Callable[..., Any]


class Ramp:
    """The lane at `index` holds `start + sum(index * steps)`. An axis of one lane has a step of 0."""

    __slots__ = ("_lanes", "dtype", "high", "low", "shape", "start", "steps")

    def __init__(self, start: int, steps: Sequence[int], shape: Shape, dtype: np.dtype[Any]) -> None:
        self.start, self.steps, self.shape, self.dtype = start, steps, shape, dtype
        self._lanes: Array | None = None
        low = high = start
        for step, size in zip(steps, shape, strict=True):
            if step < 0:
                low += step * (size - 1)
            else:
                high += step * (size - 1)
        self.low, self.high = low, high

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if self._lanes is None:
            terms = (index_grid(self.shape, axis) * np.int64(step) for axis, step in enumerate(self.steps))
            total = sum((term for term in terms if term.any()), np.asarray(self.start, np.int64))
            self._lanes = _spread(np.asarray(total, self.dtype), self.shape)
        return self._lanes


class Box:
    """A mask that is on where every index is within the bounds of its axis."""

    __slots__ = ("_lanes", "bounds", "shape")

    def __init__(self, bounds: Sequence[tuple[int, int]], shape: Shape) -> None:
        self.bounds, self.shape = bounds, shape
        self._lanes: Array | None = None

    @classmethod
    def uniform(cls, is_on: bool, shape: Shape) -> Box:
        return cls([(0, size if is_on else 0) for size in shape], shape)

    @property
    def window(self) -> tuple[slice, ...]:
        return tuple(slice(*bound) for bound in self.bounds)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if self._lanes is None:
            self._lanes = np.zeros(self.shape, bool)
            self._lanes[self.window] = True
        return self._lanes


def _spread(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def may_be_compact(type: Type) -> bool:
    """Whether a value of `type` may be a `Ramp` or a `Box`."""
    return isinstance(type, ShapedType) and str(type.element) in ("i1", "i32", "i64") and type.rank > 0


def of_range(op: Op) -> Ramp:
    shape = shape_of(op.result.type)
    return Ramp(op.attrs["start"], [int(shape[0] > 1)], shape, np.dtype(np.int32))


def of_constant(op: Op) -> Ramp | Box | None:
    if not may_be_compact(op.result.type) or np.size(values := op.attrs["value"].values) != 1:
        return None
    return _splat(op)(int(from_numbers(values, element_type(op.result.type)).item()))


def rule_for(op: Op) -> Rule | None:
    if op.name not in _RULES or not may_be_compact(op.result.type):
        return None
    return _RULES[op.name](op)


def _maker(op: Op) -> Callable[[int, Sequence[int]], Ramp | None]:
    """Makes results of `op`, unless a lane would wrap."""
    shape, dtype = shape_of(op.result.type), element_type(op.result.type).storage
    limit = 1 << 8 * dtype.itemsize - 1

    def make(start: int, steps: Sequence[int]) -> Ramp | None:
        ramp = Ramp(start, steps, shape, dtype)
        return ramp if -limit <= ramp.low and ramp.high < limit and ramp.high - ramp.low < 1 << 63 else None

    return make


def _splat(op: Op) -> Rule:
    shape, dtype = shape_of(op.result.type), element_type(op.result.type).storage
    if dtype.kind == "b":
        choices = Box.uniform(False, shape), Box.uniform(True, shape)
        return lambda x: choices[bool(x)] if isinstance(x, int) else None
    steps = [0] * len(shape)
    return lambda x: Ramp(x, steps, shape, dtype) if isinstance(x, int) else None


def _move(op: Op) -> Rule:
    """Each axis of the result is one of the operand's, or repeats its lanes."""
    shape, before = shape_of(op.result.type), shape_of(op.operands[0].type)
    sources: list[int | None] = list(op.attrs["order"] if op.name == "tt.trans" else range(len(before)))
    if op.name == "tt.expand_dims":
        sources.insert(op.attrs["axis"], None)
    sources = [None if axis is None or before[axis] == 1 else axis for axis in sources]

    def move(x: Any) -> Ramp | Box | None:
        if type(x) is Ramp:
            return Ramp(x.start, [0 if axis is None else x.steps[axis] for axis in sources], shape, x.dtype)
        if type(x) is not Box:
            return None
        if any(start >= stop for start, stop in x.bounds):
            return Box.uniform(False, shape)
        pairs = zip(sources, shape, strict=True)
        return Box([(0, size) if axis is None else x.bounds[axis] for axis, size in pairs], shape)

    return move


def _add(op: Op) -> Rule:
    make, factor = _maker(op), -1 if op.name == "arith.subi" else op.attrs.get("itemsize", 1)

    def add(a: Any, b: Any) -> Ramp | None:
        if type(a) is not Ramp or type(b) is not Ramp:
            return None
        steps = (
            a.steps if b.low == b.high else [x + y * factor for x, y in zip(a.steps, b.steps, strict=True)]
        )
        return make(a.start + b.start * factor, steps)

    return add


def _multiply(op: Op) -> Rule:
    make = _maker(op)

    def multiply(a: Any, b: Any) -> Ramp | None:
        if type(a) is not Ramp or type(b) is not Ramp:
            return None
        if a.low == a.high:
            a, b = b, a
        return make(a.start * b.start, [step * b.start for step in a.steps]) if b.low == b.high else None

    return multiply


def _resize(op: Op) -> Rule | None:
    if element_type(op.result.type).bits == 1:
        return None
    make = _maker(op)
    return lambda x: make(x.start, x.steps) if type(x) is Ramp else None


def _remainder(op: Op) -> Rule:
    """Kernels wrap their offsets at the edge of a tensor, and most blocks are not at the edge."""
    return lambda a, b: a if type(a) is Ramp and type(b) is Ramp and a.low >= 0 and a.high < b.low else None


def _compare(op: Op) -> Rule | None:
    predicate = CMPI_PREDICATES[op.attrs["predicate"]]
    if predicate not in ("slt", "sle", "sgt", "sge"):
        return None
    shape = shape_of(op.result.type)
    is_turned, is_strict = predicate[1] == "g", predicate[2] == "t"
    on, off = Box.uniform(True, shape), Box.uniform(False, shape)

    def compare(a: Any, b: Any) -> Box | None:
        if type(a) is not Ramp or type(b) is not Ramp:
            return None
        if is_turned:
            a, b = b, a
        # A lane is on where this is not negative.
        room = Ramp(b.start - a.start - is_strict, list(map(operator.sub, b.steps, a.steps)), shape, a.dtype)
        if room.low >= 0 or room.high < 0:
            return on if room.low >= 0 else off
        axis, *others = (axis for axis, step in enumerate(room.steps) if step)
        if others:
            return None
        bounds, step = list(on.bounds), room.steps[axis]
        bounds[axis] = (0, room.start // -step + 1) if step < 0 else (-(room.start // step), shape[axis])
        return Box(bounds, shape)

    return compare


def _intersect(a: Any, b: Any) -> Box | None:
    if type(a) is not Box or type(b) is not Box:
        return None
    return Box([(max(x[0], y[0]), min(x[1], y[1])) for x, y in zip(a.bounds, b.bounds, strict=True)], a.shape)


_RULES: dict[str, Callable[[Op], Rule | None]] = {
    "tt.splat": _splat,
    **dict.fromkeys(("tt.broadcast", "tt.expand_dims", "tt.trans"), _move),
    **dict.fromkeys(("arith.addi", "arith.subi", "tt.addptr"), _add),
    "arith.muli": _multiply,
    **dict.fromkeys(("arith.extsi", "arith.trunci"), _resize),
    "arith.remsi": _remainder,
    "arith.cmpi": _compare,
    "arith.andi": lambda op: _intersect,
}
