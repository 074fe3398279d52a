"""Turns the operands that users write into regions whose axes line up."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tvm import ir

from tilelang_ascend.tile_ir import Region, as_expr, const_int
from tilelang_ascend.tracing.buffers import Element, Tile, Variable, describe, shape_text
from tilelang_ascend.tracing.builder import current, error, warn
from tilelang_ascend.tracing.scalars import index, show


def is_point(operand: Any) -> bool:
    return isinstance(operand, Element) and not isinstance(operand, Variable)


def is_whole(operand: Any) -> bool:
    return isinstance(operand, Tile) and operand.is_whole


def extents_of(size: Any) -> list[ir.Expr] | None:
    """A `size=` argument. An empty list is the same as none."""
    if size is None:
        return None
    sizes = size if isinstance(size, tuple | list) else [size]
    return [current().without_loads(index(each, "a size")) for each in sizes] or None


def region_of(operand: Any, size: Sequence[ir.Expr] | None = None) -> Region:
    """What `operand` names. `size` gives the extents of its last axes, from its first element on."""
    if is_point(operand):
        region = operand.region()
    elif isinstance(operand, Tile):
        region = operand.region
    else:
        raise error(f"expected a buffer or a slice of one, got {operand!r}")
    if size is None:
        return region
    rank, extents = len(region.mins), list(size)
    while len(extents) > rank and (units := [i for i, x in enumerate(extents) if const_int(x) == 1]):
        del extents[units[0]]
    if len(extents) > rank:
        raise error(f"a tile of shape {shape_text(size)} has more axes than {region.name}, which has {rank}")
    extents = [as_expr(1)] * (rank - len(extents)) + extents
    if is_whole(operand) and not region.space.is_global:
        # A size of [1, n] also describes an (n, 1) buffer.
        axes = [axis for axis, extent in enumerate(region.static_shape) if extent != 1]
        long = [axis for axis, extent in enumerate(extents) if const_int(extent) != 1]
        if len(axes) == len(long):
            moved = dict(zip(axes, long, strict=True))
            extents = [extents[moved[axis]] if axis in moved else as_expr(1) for axis in range(rank)]
    return replace(region, extents=tuple(extents))


def checked(region: Region) -> Region:
    """`region`, unless it is certain to reach outside an on-chip buffer."""
    shape = region.buffer.ty.shape
    for axis, (start, extent, limit) in enumerate(zip(region.mins, region.extents, shape, strict=True)):
        first, count = const_int(start), const_int(extent)
        if count is not None and count < 0:
            raise error(f"the slice of {region.name} has a length of {count} on axis {axis}")
        if region.space.is_global:
            continue
        if (first or 0) < 0 or (first or 0) + (count or 0) > int(limit):
            raise error(
                f"{show(extent)} elements from index {show(start)} on axis {axis} do not fit "
                f"{region.name}, whose shape is {shape_text(shape)}",
                "allocate a larger buffer, or take a smaller slice",
            )
    return region


def on_chip(operand: Any, size: Sequence[ir.Expr] | None = None) -> Region:
    """An operand of a vector op."""
    region = checked(region_of(operand, size))
    if region.space.is_global:
        raise error(
            f"{region.name} is in global memory, and vector ops work only on on-chip buffers",
            "move the tile with T.copy, to or from a T.alloc_ub or T.alloc_shared buffer",
        )
    return region


def may_equal(a: int | None, b: int | None) -> bool:
    """Whether two extents, None if known only at run time, can be equal."""
    return a is None or b is None or a == b


def resized(region: Region, shape: Sequence[ir.Expr]) -> Region:
    """`region` with `shape`, from the same first element."""
    extents = list(region.extents)
    for axis, extent in zip(region.axes, shape, strict=True):
        if axis is not None:
            extents[axis] = extent
    return checked(replace(region, extents=tuple(extents)))


def views(region: Region, rank: int) -> Iterator[Region]:
    """The ways to see `region` with `rank` axes, by dropping or adding unit axes, leftmost first."""
    axes, surplus = region.axes, len(region.axes) - rank
    if surplus >= 0:
        units = [i for i, extent in enumerate(region.static_shape) if extent == 1]
        for dropped in itertools.combinations(units, surplus):
            yield replace(region, axes=tuple(a for i, a in enumerate(axes) if i not in dropped))
        return
    for added in itertools.combinations(range(rank), -surplus):
        rest = iter(axes)
        yield replace(region, axes=tuple(None if i in added else next(rest) for i in range(rank)))


def conformed(
    operand: Any, region: Region, shape: Sequence[ir.Expr], why: str, shrink: bool = False
) -> Region:
    """`region` seen with `shape`. A whole buffer takes run-time extents, and with `shrink` smaller ones."""
    wanted = [const_int(extent) for extent in shape]
    options = [*views(region, len(shape)), *views(region.squeezed(), len(shape))]
    for view in options:
        pairs = list(zip(view.static_shape, wanted, strict=True))
        if all(may_equal(a, b) and (a == 1) == (b == 1) for a, b in pairs):
            return resized(view, shape) if is_whole(operand) else view
    for view in options:
        pairs = list(zip(view.static_shape, wanted, strict=True))
        if all(may_equal(a, b) or (shrink and is_whole(operand) and a > b) for a, b in pairs):  # type: ignore[operator]
            return resized(view, shape) if is_whole(operand) else view
    raise error(f"{why} has the shape {shape_text(shape)}, but it goes to {describe(region)}")


def broadcast(sources: Sequence[tuple[Any, Region]], out: Any, dst: Region) -> tuple[list[Region], Region]:
    """Elementwise operands at one rank. Beside a slice, whole buffers take its extents."""
    slices = [region for operand, region in sources if not is_whole(operand)]
    is_sliced = not is_whole(out)
    regions = [_aligned(region, dst, is_sliced if is_whole(x) else is_whole(out)) for x, region in sources]
    shape = list(dst.shape)
    for (operand, _), region in zip(sources, regions, strict=True):
        if is_whole(out) and not is_whole(operand):
            shape = [old if n == 1 else new for old, new, n in _by_axis(shape, region)]
    if is_whole(out) and slices:
        dst = resized(dst, shape)
    result = []
    for (operand, _), region in zip(sources, regions, strict=True):
        if is_whole(operand) and (slices or is_sliced):
            region = resized(region, [own if n == 1 else new for new, own, n in _by_axis(shape, region)])
        if not all(
            a == 1 or may_equal(a, b) for a, b in zip(region.static_shape, dst.static_shape, strict=True)
        ):
            raise _mismatch(region, dst)
        result.append(region)
    return result, dst


def _by_axis(shape: Sequence[ir.Expr], region: Region) -> Iterator[tuple[ir.Expr, ir.Expr, int | None]]:
    return zip(shape, region.shape, region.static_shape, strict=True)


def _aligned(src: Region, dst: Region, may_differ: bool) -> Region:
    """`src` at the rank of `dst`: the view that matches it best."""
    wanted = dst.static_shape
    options = list(views(src, len(wanted)))

    def fits(view: Region) -> bool:
        return all(a == 1 or may_equal(a, b) for a, b in zip(view.static_shape, wanted, strict=True))

    def only_units_added(view: Region) -> bool:
        return all(axis is not None or n == 1 for axis, n in zip(view.axes, wanted, strict=True))

    for view in options:
        if fits(view) and only_units_added(view):
            return view
    # As in NumPy, missing axes are the leading ones.
    if options and fits(options[0]):
        if any(map(fits, options[1:])) and any(n != 1 for n in src.static_shape):
            warn(
                f"{describe(src)} could be repeated along several axes of {describe(dst)}, and is taken as "
                f"{shape_text(options[0].shape)}; give it the same rank to say which you mean"
            )
        return options[0]
    if options and may_differ:
        return next(filter(only_units_added, options), options[0])
    raise _mismatch(src, dst)


def _mismatch(src: Region, dst: Region) -> Exception:
    return error(
        f"{describe(src)} does not match {describe(dst)}",
        "each axis of an input must have the output's extent, or 1 to be repeated: a column is (rows, 1)",
    )


def same_dtype(name: str, *regions: Region) -> str:
    for region in regions[1:]:
        if region.dtype != regions[0].dtype:
            raise error(
                f"{name} needs tiles of one dtype, but {regions[0].name} is {regions[0].dtype} "
                f"and {region.name} is {region.dtype}",
                "convert one of them first, with T.vcast",
            )
    return regions[0].dtype


def axis_of(dim: Any, region: Region) -> int:
    """An axis number, which may count from the end."""
    axis, rank = const_int(index(dim, "an axis")), len(region.axes)
    if axis is None or not -rank <= axis < rank:
        raise error(f"{describe(region)} has no axis {dim}", f"use a constant from {-rank} to {rank - 1}")
    return axis % rank
