"""`T.copy`. Its two sides need not have one shape: a load fills what its source lacks."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.ascendc_pto.tile.elementwise import convert_tile
from tilelang_ascend.statements import copies
from tilelang_ascend.statements.operands import checked, is_point, region_of, views
from tilelang_ascend.tile_ir import Region, Space, const_int, static_shape
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tile_ir.signatures import Copy, LoadOperand, Reshape
from tilelang_ascend.tracing.buffers import allocate, describe
from tilelang_ascend.tracing.builder import current, error, one_statement, warn
from tilelang_ascend.tracing.scalars import convert, index, wrap


@one_statement
def copy(
    src: Any, dst: Any, enable_relu: bool = False, transpose: Any = False, pad_value: Any = None
) -> None:
    """Copy a tile. Each side is a buffer, a slice, or the element at which the tile starts."""
    if transpose or _is_for_mma(region_of(src), region_of(dst)):
        _load_operand(src, dst, bool(transpose))
        return
    source, target = _beside(src, dst), _beside(dst, src)
    relu = bool(enable_relu) and source.space in (Space.L0C, Space.FRAGMENT)
    if enable_relu and not relu:
        warn("enable_relu has no effect: only a copy out of L0C applies it")
    if _is_reshaped(source, target):
        _through_reshape(source, target, pad_value)
        return
    source, target = _at_one_rank(source, target)
    if source.space.is_global and not target.space.is_global:
        _load(source, checked(target), pad_value)
        return
    common = [_least(*pair) for pair in zip(source.shape, target.shape, strict=True)]
    _move(checked(_sized(source, common)), checked(_sized(target, common)), relu)


def _move(source: Region, target: Region, relu: bool = False) -> None:
    in_ub = all(region.space in (Space.UB, Space.SHARED) for region in (source, target))
    if in_ub and source.dtype != target.dtype and not (is_float(source.dtype) and is_float(target.dtype)):
        convert_tile(source, target)
    else:
        current().emit_op(Copy(source, target, relu=relu))


def _beside(operand: Any, peer: Any) -> Region:
    """A tile that starts at an element lies over the last axes, and is as large as the other side."""
    if not is_point(operand) or is_point(peer):
        return region_of(operand)
    extents, region = list(region_of(peer).extents), region_of(operand)
    if len(region.mins) == 1 and len(extents) > 1:
        extents = [index(math.prod(map(wrap, extents)))]
    return region_of(operand, extents)


def _is_reshaped(source: Region, target: Region) -> bool:
    """Whether both hold one run of elements, equally long, in rows of different lengths."""
    shapes = source.static_shape, target.static_shape
    counts = {math.prod(n or 0 for n in shape) for shape in shapes}
    in_ub = all(x.space.is_global or x.space in (Space.UB, Space.SHARED) for x in (source, target))
    return in_ub and len(counts) == 1 and 0 not in counts and copies.paired(source, target) is None


def _through_reshape(source: Region, target: Region, pad_value: Any) -> None:
    builder = current()

    def staged(like: Region, dtype: str) -> Region:
        return allocate(like.name, like.shape, dtype, Space.UB, is_temporary=True)

    if source.space.is_global:
        loaded = staged(source, source.dtype)
        _load(*_at_one_rank(source, loaded), pad_value)
        source = loaded
    is_direct = not target.space.is_global and target.dtype == source.dtype
    shaped = target if is_direct else staged(target, source.dtype)
    builder.emit_op(Reshape(checked(source), checked(shaped)))
    if not is_direct:
        _move(*_at_one_rank(shaped, checked(target)))


def _at_one_rank(source: Region, target: Region) -> tuple[Region, Region]:
    """Both sides with the axes that correspond, whose extents may still differ."""
    if (pair := copies.paired(source, target)) is not None:
        return pair
    ranks = source.squeezed().rank, target.squeezed().rank
    rank = max(ranks)
    # A side with fewer long axes is a part of the other, such as one row of it.
    first, second = (
        x.squeezed() if own == rank else next(views(x, rank))
        for x, own in zip((source, target), ranks, strict=True)
    )
    held, given = (first, second) if target.space.is_global else (second, first)
    for room, wanted in zip(held.static_shape, given.static_shape, strict=True):
        if room == 1 and wanted not in (1, None) and ranks[0] != ranks[1]:
            raise error(
                f"cannot copy {describe(source)} to {describe(target)}: the shapes differ",
                "slice both sides to one shape; axes of extent 1 do not count",
            )
    return first, second


def _least(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return index(wrap(tirx.min(a, b)))


def _sized(region: Region, shape: list[ir.Expr]) -> Region:
    extents = list(region.extents)
    for axis, extent in zip(region.axes, shape, strict=True):
        if axis is not None:
            extents[axis] = extent
    return replace(region, extents=tuple(extents))


def _load(source: Region, target: Region, pad_value: Any) -> None:
    """Load as much as `target` holds, from a tensor that is taken to end where `source` does."""
    if None in source.axes and source.static_shape != target.static_shape:
        target = _sized(target, [a if axis is None else b for axis, a, b in _by_dim(source, target)])
    ends = list(source.buffer.ty.shape)
    if target.space is Space.L1:
        source, target, pad_value = *_with_whole_matrix(source, target), 0
    is_short = False
    for axis, have, want in _by_dim(source, target):
        if axis is not None and not current().analyzer.can_prove(have >= want):
            ends[axis], is_short = index(wrap(source.mins[axis]) + wrap(have)), True
    source = _sized(source, list(target.shape))
    if pad_value is None and not is_short:
        current().emit_op(Copy(source, target))
    else:
        filler = convert(0 if pad_value is None else pad_value, source.dtype)
        current().emit_op(Copy(source, target, filler=filler, ends=tuple(ends) if is_short else ()))


def _by_dim(source: Region, target: Region) -> list[tuple[int | None, ir.Expr, ir.Expr]]:
    return list(zip(source.axes, source.shape, target.shape, strict=True))


def _with_whole_matrix(source: Region, target: Region) -> tuple[Region, Region]:
    """A load to the very start of a buffer in L1 clears the rest of that matrix."""
    rank = len(target.mins)
    is_matrix = target.axes == (rank - 2, rank - 1) and None not in source.axes
    if not is_matrix or any(const_int(start) != 0 for start in target.mins):
        return source, target
    common = [_least(have, want) for _, have, want in _by_dim(source, target)]
    return _sized(source, common), _sized(target, [index(size) for size in static_shape(target.buffer)[-2:]])


def _is_for_mma(source: Region, target: Region) -> bool:
    is_from_l1 = source.space in (Space.L1, Space.SHARED)
    return target.space in (Space.L0A, Space.L0B) or (is_from_l1 and target.space is Space.FRAGMENT)


def _load_operand(src: Any, dst: Any, transposed: bool) -> None:
    """From L1 to L0A or L0B. An element stands for the matrix that starts there."""
    source, target = region_of(src), region_of(dst)
    if not _is_for_mma(source, target):
        raise error("only a copy from L1 to L0A or L0B can transpose", "in UB, use T.tile.transpose")
    if is_point(dst):
        target = region_of(dst, target.buffer.ty.shape[-2:])
    if min(len(source.mins), len(target.mins)) < 2 or source.dtype != target.dtype:
        raise error(
            f"a copy to L0 takes matrices of one dtype, not {describe(source)} and {describe(target)}"
        )
    if is_point(src):
        source = region_of(src, target.extents[-2:][:: -1 if transposed else 1])
    if any(const_int(extent) != 1 for extent in (*source.extents[:-2], *target.extents[:-2])):
        raise error("a copy to L0 moves one matrix", "index the other axes: x[i, :, :]")
    source, target = (replace(x, axes=(len(x.mins) - 2, len(x.mins) - 1)) for x in (source, target))
    current().emit_op(LoadOperand(checked(source), checked(target), transposed))
