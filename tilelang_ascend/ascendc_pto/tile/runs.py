"""Operands as Ascend C sees them: a first element, and a count of those that follow it in row-major order.

The tile IR has rectangles. Nearly every run is one. Any other goes through a temporary.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilelang_ascend.statements.operands import is_point, on_chip
from tilelang_ascend.tile_ir import Region, Space, const_int, named_op, static_shape
from tilelang_ascend.tile_ir.ops import OPS
from tilelang_ascend.tile_ir.sync_ops import PipeBarrier
from tilelang_ascend.tracing.buffers import Tile, allocate, describe
from tilelang_ascend.tracing.builder import current, error, warn
from tilelang_ascend.tracing.scalar_math import cast
from tilelang_ascend.tracing.scalars import convert, index, is_scalar, wrap

Count = Any
"""An int, or a Scalar that is known only at run time."""


def simplified(value: Any, what: str = "a count") -> Count:
    return wrap(current().without_loads(index(value, what)))


def size_of(operand: Any) -> Count:
    return simplified(math.prod(map(wrap, on_chip(operand).extents)))


def is_equal(a: Count, b: Count) -> bool:
    return const_int(index(a - b)) == 0


def same_size(name: str, first: Any, *others: Any) -> Count:
    count = size_of(first)
    for other in others:
        if const_int(index(size_of(other) - count)):
            raise error(
                f"T.tile.{name} needs as many elements in {describe(on_chip(other))} as in "
                f"{describe(on_chip(first))}",
                "it does not broadcast; T.tile.broadcast does",
            )
    return count


def scalar_operand(value: Any, dtype: str) -> Any:
    """A number, a scalar, or a buffer of one element."""
    if isinstance(value, Tile) and size_of(value) == 1:
        value = value[(0,) * len(value.region.mins)]
    if not is_scalar(value):
        raise error(f"expected a scalar, got {value!r}")
    return current().without_loads(convert(cast(value, dtype), dtype))  # As in C, any number converts.


def tile_or_scalar(value: Any, dtype: str) -> Any:
    """The last input of a binary op. Upstream drains every pipe before it reads an element for that."""
    if isinstance(value, Tile):
        return value
    if is_point(value) and not value.region().space.is_global:
        current().emit_op(PipeBarrier("PIPE_ALL"))
        if not is_equal(_offset(value.region()), wrap(value.indices[0])):
            warn(
                f"upstream reads an element of {value.buffer.name} by its first index alone here, and so "
                "gets another one; assign the element to a name first"
            )
    return scalar_operand(value, dtype)


def emit(name: str, *ins: Any, out: Region, **attributes: Any) -> Region:
    """Emit an op and return `out`. Numbers take the dtype of the tiles."""
    values = [x for x in ins[name == "select" :] if isinstance(x, Region)]
    dtype = (*values, out)[0].dtype
    for other in values + [out] * (not OPS[name].signature.converts):  # type: ignore[attr-defined]
        if other.dtype != dtype and name != "gather":
            raise error(
                f"this needs tiles of one dtype, not {describe(values[0])} and {describe(other)}",
                "convert one of them first, with T.tile.cast",
            )
    if name not in ("brc", "cast", "reinterpret") and dtype not in OPS[name].dtypes:
        raise error(f"this is not defined on {dtype}", f"it takes {', '.join(sorted(OPS[name].dtypes))}")
    operands = [convert(x, dtype) if isinstance(x, int | float) else x for x in ins]
    current().emit_op(named_op(name, operands, [out], span=current().span, **attributes))
    return out


def scratch(name: str, shape: Sequence[int], dtype: str) -> Region:
    return allocate(name, shape, dtype, Space.UB, is_temporary=True)


def start_of(operand: Any) -> Region:
    """The operand's own region, which says where its run starts."""
    region = on_chip(operand)
    if not region.is_contiguous():
        warn(
            f"{describe(region)} is not one run of elements. As on a device, this takes that many from the "
            "slice's start, across the ends of rows; to keep the rectangle, loop over its rows"
        )
    return region


def rectangles(region: Region, count: Count) -> list[Region]:
    """The run of `count` elements from the start of `region`, in rectangles.

    There are none if it starts within a row and leaves that row.
    """
    sizes = static_shape(region.buffer)
    axes = [axis for axis, size in enumerate(sizes) if size != 1] or [len(sizes) - 1]
    outer = _outer_axis(region, count, axes)
    inner = [axis for axis in axes if axis > outer]
    if any(const_int(region.mins[axis]) != 0 for axis in inner):
        return []
    found, mins = [], list(region.mins)
    for axis in (outer, *inner):
        step = math.prod(sizes[axis + 1 :])
        length, count = simplified(count // step), simplified(count % step)
        if const_int(index(length)) != 0:
            extents = [*[1] * axis, index(length), *sizes[axis + 1 :]]
            found.append(Region.of(region.buffer, mins, extents).squeezed())
        mins[axis] = index(wrap(mins[axis]) + length)
    return found


def _outer_axis(region: Region, count: Count, axes: list[int]) -> int:
    """The innermost axis along which the whole run fits. A run-time count is taken to fit the slice."""
    sizes = static_shape(region.buffer)
    if not isinstance(count, int):
        return next((axis for axis in axes if const_int(region.extents[axis]) != 1), axes[-1])
    for axis in reversed(axes):
        starts = [const_int(start) or 0 for start in region.mins[axis:]]
        skipped = sum(start * math.prod(sizes[at + 1 :]) for at, start in enumerate(starts, axis))
        if count <= math.prod(sizes[axis:]) - skipped:
            return axis
    raise error(
        f"this takes {count} elements, and {region.name} has only {math.prod(sizes) - skipped} from there on",
        "on a device it would run into the next buffer",
    )


def _offset(region: Region) -> Count:
    sizes = static_shape(region.buffer)
    return sum(wrap(start) * math.prod(sizes[axis + 1 :]) for axis, start in enumerate(region.mins))


def room_after(region: Region) -> int | None:
    """The fewest elements that the buffer has from the region's start on, if the loops around show that."""
    total = math.prod(static_shape(region.buffer))
    latest = int(current().analyzer.const_int_bound(index(_offset(region))).max_value)
    return total - latest if latest < total else None


def _view(region: Region, shape: Sequence[Count]) -> Region | None:
    """The run as a region of `shape`, if it is one."""
    parts = rectangles(region, simplified(math.prod(shape)))
    long = [extent for extent in shape if const_int(index(extent)) != 1]
    if len(parts) != 1:
        return None
    own = [(a, wrap(n)) for a, n in zip(parts[0].axes, parts[0].shape, strict=True) if const_int(n) != 1]
    if len(own) != len(long) or not all(
        is_equal(n, extent) for (_, n), extent in zip(own, long, strict=True)
    ):
        return None
    axes = iter(axis for axis, _ in own)
    seen = [None if const_int(index(extent)) == 1 else next(axes) for extent in shape]
    return replace(parts[0], axes=tuple(seen if own else [*seen[:-1], len(region.mins) - 1]))


def _largest(count: Count, limit: int) -> int:
    return max(min(int(current().analyzer.const_int_bound(index(count)).max_value), limit), 1)


def _staged(region: Region, count: Count) -> tuple[Region, Region, Region]:
    """Whole rows that hold the run, a copy of them along one axis, and the run in that copy."""
    sizes = static_shape(region.buffer)
    axes = [axis for axis, size in enumerate(sizes) if size != 1] or [len(sizes) - 1]
    outer = _outer_axis(region, count, axes)
    step, first = math.prod(sizes[outer + 1 :]), const_int(region.mins[outer])
    mins = [*region.mins[:outer], first or 0, *[0] * (len(sizes) - outer - 1)]
    skipped = simplified(_offset(region) - _offset(Region.of(region.buffer, mins)))
    rows = -(-_largest(skipped + count, (sizes[outer] - (first or 0)) * step) // step)
    cover = Region.of(region.buffer, mins, [*[1] * outer, rows, *sizes[outer + 1 :]])
    flat = emit("reshape", cover, out=scratch(region.name, [rows * step], region.dtype))
    return cover, flat, flat.narrowed(0, index(skipped), index(count))


def _static(shape: Sequence[Count]) -> list[int]:
    if not all(isinstance(extent, int) for extent in shape):
        raise error("with a size that is known only at run time, the operands must have rows of one length")
    return list(shape)


def read(region: Region, shape: Sequence[Count]) -> Region:
    """The run from the start of `region`, in `shape`."""
    if (view := _view(region, shape)) is not None:
        return view
    count = simplified(math.prod(shape))
    parts = rectangles(region, count)
    run = parts[0] if len(parts) == 1 and isinstance(count, int) else _staged(region, count)[2]
    return _view(run, shape) or emit("reshape", run, out=scratch(region.name, _static(shape), region.dtype))


@contextlib.contextmanager
def writing(region: Region, shape: Sequence[Count], updates: bool = False) -> Iterator[Region]:
    """A region of `shape` to write, which becomes the run from the start of `region`."""
    if (view := _view(region, shape)) is not None:
        yield view
        return
    count = simplified(math.prod(shape))
    parts = rectangles(region, count)
    if len(parts) == 1 and isinstance(count, int):
        yield (result := read(region, shape) if updates else scratch(region.name, shape, region.dtype))
        emit("reshape", result, out=parts[0])
        return
    cover, flat, run = _staged(region, count)
    with writing(run, shape if len(shape) == 1 else _static(shape), updates) as result:
        yield result
    emit("reshape", flat, out=cover)


def write(region: Region, values: Region) -> None:
    """Make `values` the run from the start of `region`."""
    shape = [wrap(extent) for extent in values.shape]
    parts = rectangles(region, count := simplified(math.prod(shape)))
    if len(parts) == 1 and isinstance(count, int):
        emit("reshape", values, out=parts[0])
        return
    with writing(region, shape) as out:
        emit("copy", values, out=out)


def natural_shape(region: Region, count: Count) -> list[Count]:
    """The shape in which a run needs no temporary, or else one axis."""
    parts = rectangles(region, count)
    return [wrap(extent) for extent in parts[0].shape] if len(parts) == 1 else [count]


def in_step(dst: Any, sources: Sequence[Any], count: Count, updates: bool = False) -> Iterator[list[Any]]:
    """The operands of a flat op, destination first, in parts of one shape. Scalars pass through."""
    out = start_of(dst)
    ins = [start_of(x) if isinstance(x, Tile) or is_point(x) else x for x in sources]
    parts = [rectangles(x, count) for x in (out, *ins) if isinstance(x, Region)]
    rows = {tuple(part.static_shape for part in each) for each in parts}
    if const_int(index(count)) == 0:
        return
    if len(rows) == 1 and parts[0]:
        for first, *others in zip(*parts, strict=True):
            tiles = iter(others)
            yield [first, *(next(tiles) if isinstance(x, Region) else x for x in ins)]
        return
    shape = natural_shape(out, count) if isinstance(count, int) else [count]
    values = [read(x, shape) if isinstance(x, Region) else x for x in ins]
    with writing(out, shape, updates) as result:
        yield [result, *values]
