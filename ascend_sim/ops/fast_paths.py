"""Hands an elementwise op or a reduction to `native_vector`, when its operands are rows of f16 or f32."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import Undefined
from ascend_sim.engine.layout import Layout
from ascend_sim.engine.memory import MemrefView, any_of
from ascend_sim.numerics import native, native_vector

_TYPES = ("f16", "f32") if native.HAS_F16 else ("f32",)


def merged_axes(layouts: Sequence[Layout]) -> list[tuple[int, list[int]]]:
    """The fewest axes that walk all of these together: each one's size in the last, and every stride."""
    axes: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(layouts[-1].shape):
        strides = [layout.strides[axis] if layout.shape[axis] == size else 0 for layout in layouts]
        if axes and axes[-1][1] == [stride * size for stride in strides]:
            axes[-1] = (axes[-1][0] * size, strides)
        elif size != 1:
            axes.append((size, strides))
    return axes


def _as_rows(layouts: Sequence[Layout]) -> tuple[int, int, list[tuple[int, int]]] | None:
    """Rows, columns, and each layout's strides along them, if two axes will do. The last is the result."""
    axes = merged_axes(layouts)
    if not axes or axes[-1][1][-1] != 1:
        axes.append((1, [1] * len(layouts)))
    if len(axes) > 2:
        return None
    rows, pitches = axes[0] if len(axes) == 2 else (1, [0] * len(layouts))
    return rows, axes[-1][0], list(zip(pitches, axes[-1][1], strict=True))


def natively(
    operation: int, sources: Sequence[Layout], scalars: int, result: Layout, general: Callable[..., None]
) -> Callable[..., None]:
    """A faster equal of `general`, for tile `sources` followed by `scalars`; or else `general` itself."""
    layouts = [*sources, result]
    found = _as_rows(layouts) if sources and all(layout.dtype.name in _TYPES for layout in layouts) else None
    if found is None:
        return general
    rows, cols, strides = found
    second = strides[1] if len(sources) == 2 else (0, 0)
    if strides[0][1] != 1 or second[1] not in (0, 1):
        return general
    size, out_size = sources[0].bits // 8, result.bits // 8
    pitches = (strides[0][0] * size, second[0] * size, strides[-1][0] * out_size)
    job = np.array([operation, rows, cols, size, out_size, *pitches, second[1] == 0], np.int64)
    combine = native_vector.combine

    def hazard(index: int) -> tuple[int, int, int | None]:
        """Between which distances from a source the result would spoil it, and one that is safe even so."""
        layout = sources[index]
        in_step = strides[index] == strides[-1] and size == out_size
        return layout.low - result.high, layout.high - result.low, 0 if in_step else None

    (low0, high0, safe0), (low1, high1, safe1) = hazard(0), hazard(len(sources) - 1)

    def binary(a: MemrefView, b: MemrefView, dst: MemrefView) -> None:
        first, second, out = a.pointer, b.pointer, dst.pointer
        if (low0 < out - first < high0 and out - first != safe0) or (
            low1 < out - second < high1 and out - second != safe1
        ):
            return general(a, b, dst)
        if a.clean and b.clean and dst.clean:
            return combine(job, first, second, out)
        left, right = a.undefined(), b.undefined()
        combine(job, first, second, out)
        if left is None:
            return dst.mark(right, b)
        return dst.mark(any_of(left, right), a)

    held = np.zeros(1, sources[0].dtype.storage)
    address = held.ctypes.data

    def unary(a: MemrefView, dst: MemrefView, *scalar: Any) -> None:
        distance = dst.pointer - a.pointer
        if (low0 < distance < high0 and distance != safe0) or (scalars and type(scalar[0]) is Undefined):
            return general(a, dst, *scalar)
        if scalars:
            held[0] = scalar[0]
        if a.clean and dst.clean:
            return combine(job, a.pointer, address, dst.pointer)
        undefined = a.undefined()
        combine(job, a.pointer, address, dst.pointer)
        return dst.mark(undefined, a)

    return binary if len(sources) == 2 else unary


def row_reducer(
    operation: int | None, layout: Layout, axes: Sequence[int]
) -> Callable[[MemrefView], Array] | None:
    """A function that reduces a tile over `axes`, if they are one run of floats. It reuses its result."""
    if operation is None or layout.dtype.name not in _TYPES:
        return None
    reduced = layout.reshaped([size if axis in axes else 1 for axis, size in enumerate(layout.shape)])
    kept = [1 if axis in axes else size for axis, size in enumerate(layout.shape)]
    starts, count = reduced.runs
    if len(starts) > 1:
        return None
    offsets = (np.arange(size) * stride for size, stride in zip(kept, layout.byte_strides, strict=True))
    rows, is_half = functools.reduce(np.add.outer, offsets).ravel(), layout.bits == 16
    out = np.empty(len(rows), np.float32)
    shaped = out.reshape(kept)

    def reduce(tile: MemrefView) -> Array:
        native_vector.reduce_rows(operation, tile.pointer, rows, count, is_half, out)
        return shaped

    return reduce
