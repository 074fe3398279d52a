"""Memrefs, with the fields that MLIR's lowering to LLVM gives their descriptors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.mlir import MemRefType, Op, ScalarType, Value
from tools.library_judge.machine.memory import Box
from tools.library_judge.verdict import NotJudged


class Memref(NamedTuple):
    """The two pointers are in bytes, and the rest in elements."""

    allocated: int
    aligned: int
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]

    def words(self) -> list[int]:
        return [self.allocated, self.aligned, self.offset, *self.sizes, *self.strides]

    def box(self, element: ScalarType) -> Box:
        """Its elements, as unsigned integers. Of `i1`, the bytes that hold them."""
        sizes = [max(size, 0) for size in self.sizes]
        if element.bits >= 8:
            size = element.bits // 8
            strides = [stride * size for stride in self.strides]
            return Box(self.aligned + self.offset * size, sizes, strides, np.dtype(f"u{size}"))
        if not sizes or any(stride % 8 for stride in self.strides[:-1]):
            bits = (
                self.offset % 8 + 1 + sum((n - 1) * step for n, step in zip(sizes, self.strides, strict=True))
            )
            return Box(self.aligned + self.offset // 8, [-(-bits // 8) * all(sizes)], [1])
        length = -(-(self.offset % 8 + sizes[-1]) // 8) * bool(sizes[-1])
        strides = [stride // 8 for stride in self.strides[:-1]]
        return Box(self.aligned + self.offset // 8, [*sizes[:-1], length], [*strides, 1])


def whole(address: int, shape: Sequence[int], strides: Sequence[int | None] | None = None) -> Memref:
    """A new buffer. It is dense where `strides` do not say."""
    dense = [math.prod(shape[i + 1 :]) for i in range(len(shape))]
    steps = [d if s is None else s for s, d in zip(strides or dense, dense, strict=True)]
    return Memref(address, address, 0, list(shape), steps)


def type_of(value: Value) -> MemRefType:
    assert isinstance(value.type, MemRefType)
    return value.type


def _filled(shape: Sequence[int | None], dynamic: Sequence[int]) -> list[int]:
    given = iter(dynamic)
    return [next(given) if size is None else size for size in shape]


def _lists(op: Op, *names: str) -> Callable[[Sequence[Any]], list[list[int]]]:
    """Given the operands' values, the op's lists that are part constants and part operands."""
    lists = [
        [(op.operands.index(item), 0) if isinstance(item, Value) else (0, item) for item in op.mixed(name)]
        for name in names
    ]
    return lambda values: [[values[at] if at else constant for at, constant in items] for items in lists]


def _pointer_cast(op: Op) -> Callable[..., Any]:
    type = type_of(op.result)
    if len(op.group("addrs")) > 1:
        raise NotJudged("a buffer with several addresses is not modelled")
    return lambda address, *sizes: whole(address, _filled(type.shape, sizes), type.strides)


def _view(op: Op) -> Callable[..., Any]:
    shape = type_of(op.result).shape

    def view(source: Memref, shift: int, *sizes: int) -> Memref:
        return whole(source.aligned + shift, _filled(shape, sizes))._replace(allocated=source.allocated)

    return view


def _reinterpret(op: Op) -> Callable[..., Any]:
    lists = _lists(op, "offsets", "sizes", "strides")

    def reinterpret(*values: Any) -> Memref:
        offsets, sizes, strides = lists(values)
        return Memref(values[0].allocated, values[0].aligned, offsets[0], sizes, strides)

    return reinterpret


def _kept_axes(op: Op) -> list[int]:
    """Those of a subview's source that its result has. Where units leave a choice, strides decide."""
    source, result, kept = type_of(op.operands[0]), type_of(op.result), list[int]()
    for axis, (size, step) in enumerate(zip(op.mixed("sizes"), op.mixed("strides"), strict=True)):
        left = result.rank - len(kept)
        if not left:
            break
        outer = source.strides[axis]
        stride = None if outer is None or isinstance(step, Value) else outer * step
        matches = result.shape[len(kept)] == 1 and result.strides[len(kept)] in (None, stride)
        if size != 1 or matches or left == source.rank - axis:
            kept.append(axis)
    return kept


def _subview(op: Op) -> Callable[..., Any]:
    lists, kept = _lists(op, "offsets", "sizes", "strides"), _kept_axes(op)

    def subview(*values: Any) -> Memref:
        source, (starts, sizes, steps) = values[0], lists(values)
        offset = source.offset + sum(
            start * stride for start, stride in zip(starts, source.strides, strict=True)
        )
        strides = [source.strides[axis] * steps[axis] for axis in kept]
        return Memref(source.allocated, source.aligned, offset, [sizes[axis] for axis in kept], strides)

    return subview


def _collapse(op: Op) -> Callable[..., Any]:
    groups, static = op.attrs["reassociation"], type_of(op.result).strides

    def collapse(source: Memref) -> Memref:
        sizes = [math.prod(source.sizes[axis] for axis in group) for group in groups]
        inner = [max((a for a in group if source.sizes[a] != 1), default=group[-1]) for group in groups]
        strides = [
            source.strides[axis] if known is None else known
            for axis, known in zip(inner, static, strict=True)
        ]
        return source._replace(sizes=sizes, strides=strides)

    return collapse


def _expand(op: Op) -> Callable[..., Any]:
    groups, lists = op.attrs["reassociation"], _lists(op, "output_shape")

    def expand(*values: Any) -> Memref:
        source, (sizes,) = values[0], lists(values)
        strides = [
            stride * math.prod(sizes[axis + 1 : group[-1] + 1])
            for group, stride in zip(groups, source.strides, strict=True)
            for axis in group
        ]
        return source._replace(sizes=sizes, strides=strides or [1] * len(sizes))

    return expand


def _metadata(source: Memref) -> list[Any]:
    return [
        Memref(source.allocated, source.aligned, 0, [], []),
        source.offset,
        *source.sizes,
        *source.strides,
    ]


FUNCTIONS: dict[str, Callable[[Op], Callable[..., Any]]] = {
    "hivm.hir.pointer_cast": _pointer_cast,
    "memref.view": _view,
    "memref.reinterpret_cast": _reinterpret,
    "memref.subview": _subview,
    "memref.collapse_shape": _collapse,
    "memref.expand_shape": _expand,
    "memref.extract_strided_metadata": lambda op: _metadata,
    "memref.dim": lambda op: lambda source, axis: source.sizes[axis],
    "memref.cast": lambda op: lambda source: source,
    "hivm.hir.bitcast": lambda op: lambda source: source,
    "builtin.unrealized_conversion_cast": lambda op: lambda source: source,
}
"""For each op, what makes the function from its operands' values to its result, or its list of results."""
