"""Ops that number or rearrange the elements of tiles."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, get_args

from tvm import ir

from tilelang_ascend.statements.operands import (
    axis_of,
    conformed,
    extents_of,
    is_point,
    is_whole,
    may_equal,
    on_chip,
    same_dtype,
)
from tilelang_ascend.tile_ir import Region, Space, const_int
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tile_ir.signatures import (
    Arange,
    BinaryOp,
    Cast,
    ChannelChoice,
    Concat,
    Deinterleave,
    Flip,
    Gather,
    Interleave,
    Pad,
    Reshape,
    Transpose,
)
from tilelang_ascend.tracing.buffers import describe, shape_text, temporary
from tilelang_ascend.tracing.builder import current, error, one_of, one_statement
from tilelang_ascend.tracing.dtypes import BITS
from tilelang_ascend.tracing.scalars import convert, index, is_scalar, scalar, type_of, wrap


def _result(name: str, sources: Sequence[Any], regions: Sequence[Region], dst: Any, shape: Any) -> Region:
    """The destination of an op whose result has `shape`."""
    extents = [index(extent) for extent in shape]
    is_partial = any(
        not is_whole(x) or x.region.static_shape != region.static_shape
        for x, region in zip(sources, regions, strict=True)
    )
    target = on_chip(dst, extents if is_point(dst) else None)
    same_dtype(name, *regions, target)
    return conformed(dst, target, extents, f"the result of {name}", shrink=is_partial)


def _per_axis(what: str, values: Any, region: Region) -> tuple[ir.Expr, ...]:
    items = list(values) if isinstance(values, tuple | list) else [values]
    if len(items) != len(region.axes):
        raise error(f"{what} has {len(items)} entries, but {describe(region)} has {len(region.axes)} axes")
    return tuple(current().without_loads(index(item, f"an entry of {what}")) for item in items)


def _check_alike(name: str, regions: Sequence[Region], but: int | None = None) -> None:
    first = regions[0].static_shape
    for region in regions[1:]:
        shape = region.static_shape
        if len(shape) != len(first) or any(
            i != but and not may_equal(n, first[i]) for i, n in enumerate(shape)
        ):
            raise error(
                f"{name} cannot join {describe(regions[0])} and {describe(region)}: the shapes differ"
            )


@one_statement
def arange(dst: Any, strides: Any, offset: Any = 0) -> None:
    """dst[i, j] = offset + i * strides[0] + j * strides[1]."""
    target = on_chip(dst)
    steps = _per_axis("strides", strides, target)
    if not is_scalar(offset) or type_of(scalar(offset)) not in ("uint32", "int64", "uint64"):
        current().emit_op(Arange(target, index(offset, "the offset"), steps))
    elif is_float(target.dtype):  # The 950 counts in 32 bits.
        start = current().without_loads(convert(offset, target.dtype))
        counted = temporary("counted", target, target.dtype)
        current().emit_op(Arange(counted, 0, steps))
        current().emit_op(BinaryOp("add", counted, start, target))
    else:
        current().emit_op(Arange(target, convert(offset, "int64"), steps))


@one_statement
def gather(src: Any, dst: Any, indices: Any, size: Any = None) -> None:
    """dst[i, j] = src[i, indices[i, j]]."""
    extents = extents_of(size)
    source, positions = on_chip(src, extents), on_chip(indices, extents)
    if is_float(positions.dtype) or positions.dtype == "bool":
        raise error(
            f"the indices must be integers, not {describe(positions)}", "the order is (src, dst, indices)"
        )
    _check_alike("T.gather", [source, positions], but=len(source.axes) - 1)
    target = _result(
        "T.gather", [None if extents or not is_whole(indices) else src], [source], dst, positions.shape
    )
    if BITS[positions.dtype] == 64:  # Narrowing wraps an integer, but saturates a float.
        for dtype in ("float32", "int32"):
            narrower = temporary(positions.name, positions, dtype)
            current().emit_op(Cast(positions, narrower))
            positions = narrower
    current().emit_op(Gather(source, positions, target))


def transpose(src: Any, dst: Any, permutation: Any = None, size: Any = None) -> None:
    """Axis i of `dst` is axis `permutation[i]` of `src`. By default the last two swap."""
    source = on_chip(src, extents_of(size))
    rank = len(source.axes)
    if permutation is None:
        permutation = [*range(rank - 2), *reversed(range(rank)[-2:])]
    order = tuple(axis_of(axis, source) for axis in permutation)
    if sorted(order) != list(range(rank)):
        raise error(f"{list(permutation)} is not a permutation of the {rank} axes of {source.name}")
    target = _result("T.transpose", [src], [source], dst, [source.shape[axis] for axis in order])
    current().emit_op(Transpose(source, target, permutation=order))


def flip(src: Any, dst: Any, axis: int = -1, size: Any = None) -> None:
    source = on_chip(src, extents_of(size))
    target = _result("T.flip", [src], [source], dst, source.shape)
    current().emit_op(Flip(source, target, dim=axis_of(axis, source)))


def reshape(src: Any, dst: Any) -> None:
    """Copy the elements of `src`, in row-major order, into a tile of another shape."""
    source, target = on_chip(src), on_chip(dst)
    same_dtype("T.reshape", source, target)
    counts = [const_int(index(math.prod(map(wrap, region.shape)))) for region in (source, target)]
    if not may_equal(*counts):
        raise error(f"{describe(source)} has {counts[0]} elements, but {describe(target)} has {counts[1]}")
    is_whole_buffers = is_whole(src) and is_whole(dst)
    if is_whole_buffers and source.buffer.same_as(target.buffer):
        return
    builder = current()
    builder.emit_op(Reshape(source, target))
    if builder.semantics.reshape_aliases and is_whole_buffers and source.space == target.space == Space.UB:
        builder.aliases.append(builder.statements[-1])


def concat(*args: Any, dim: Any = None, size: Any = None) -> None:
    """`T.concat(a, b, ..., dst, dim)`."""
    if dim is None and args:
        *operands, dim = args
    else:
        operands = list(args)
    if len(operands) < 2:
        raise error("T.concat takes its sources, then the destination, then the axis")
    *sources, dst = operands
    regions = [on_chip(source, extents_of(size)) for source in sources]
    axis = axis_of(dim, regions[0])
    _check_alike("T.concat", regions, but=axis)
    shape = list(regions[0].shape)
    shape[axis] = sum(wrap(region.shape[axis]) for region in regions)
    current().emit_op(Concat(tuple(regions), _result("T.concat", sources, regions, dst, shape), dim=axis))


def pad(src: Any, dst: Any, pad_value: Any, low: Any, high: Any, size: Any = None) -> None:
    """Surround `src` with `low[i]` and `high[i]` copies of `pad_value` on each axis i."""
    source = on_chip(src, extents_of(size))
    before, after = _per_axis("low", low, source), _per_axis("high", high, source)
    if any((const_int(count) or 0) < 0 for count in before + after):
        raise error(f"the padding {shape_text(before)}, {shape_text(after)} is negative", "to crop, slice")
    shape = [wrap(a) + wrap(n) + wrap(b) for a, n, b in zip(before, source.shape, after, strict=True)]
    target = _result("T.pad", [src], [source], dst, shape)
    current().emit_op(Pad(source, convert(pad_value, source.dtype), target, before))


def interleave(*args: Any, channel_nums: int = 2, size: Any = None) -> None:
    """`T.interleave(a, b, dst)`: along the last axis, dst is a[0], b[0], a[1], b[1] and so on."""
    if len(args) < 3:
        raise error("T.interleave takes two or more sources, then the destination")
    *sources, dst = args
    regions = [on_chip(source, extents_of(size)) for source in sources]
    _check_alike("T.interleave", regions)
    *rows, width = regions[0].shape
    target = _result("T.interleave", sources, regions, dst, [*rows, wrap(width) * len(regions)])
    current().emit_op(Interleave(tuple(regions), target))


def deinterleave(
    src: Any, *dsts: Any, channel_nums: int = 2, index_mode: str = "ALL_CHANNELS", size: Any = None
) -> None:
    """The inverse of `T.interleave`: into a tile for each channel, or for the one that `index_mode` names."""
    choice = one_of("index_mode", index_mode, get_args(ChannelChoice))
    source = on_chip(src, extents_of(size))
    expected = channel_nums if index_mode == "ALL_CHANNELS" else 1
    if len(dsts) != expected or channel_nums < 2:
        raise error(f"{index_mode} of {channel_nums} channels needs {expected} destinations, not {len(dsts)}")
    *rows, width = source.shape
    if (const_int(width) or 0) % channel_nums:
        raise error(f"the last axis of {describe(source)} is not a multiple of {channel_nums} channels")
    shape = [*rows, wrap(width) // channel_nums]
    first, *others = [_result("T.deinterleave", [src], [source], dst, shape) for dst in dsts]
    current().emit_op(Deinterleave(source, first, operator.index(channel_nums), choice, tuple(others)))
