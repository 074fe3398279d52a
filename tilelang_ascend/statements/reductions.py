"""Reductions, scans and sorting."""

from __future__ import annotations

from typing import Any, get_args

from tilelang_ascend.statements.operands import (
    axis_of,
    conformed,
    extents_of,
    is_point,
    is_whole,
    on_chip,
    same_dtype,
)
from tilelang_ascend.tile_ir import Region, as_expr
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tile_ir.signatures import Cast, IndexedMode, Reduce, ReduceMode, Scan, Sort
from tilelang_ascend.tracing.buffers import Tile, describe, temporary
from tilelang_ascend.tracing.builder import current, error, one_of, one_statement
from tilelang_ascend.tracing.dtypes import common_dtype

_COMBINED_BY = {"sum": "add", "abssum": "add", "prod": "mul", "max": "max", "absmax": "max", "min": "min"}


def reduce(
    src: Any,
    dst: Any,
    dims: Any,
    reduce_mode: str,
    size: Any = None,
    clear: bool = True,
    *,
    indices: Any = None,
) -> None:
    """Reduce the axes `dims`. In `dst` they have extent 1, or are left out.

    With `clear=False` the result is combined with what `dst` holds. The `*_with_index_*` modes also
    write each extreme's position to the int32 tile `indices`.
    """
    mode = one_of("reduce_mode", reduce_mode, get_args(ReduceMode))
    extents = extents_of(size)
    source = on_chip(src, extents)
    axes = sorted({axis_of(dim, source) for dim in (dims if isinstance(dims, tuple | list) else [dims])})
    if not axes:
        raise error("dims is empty, so there is nothing to reduce")
    if not clear and mode not in _COMBINED_BY:
        raise error(f"clear=False does not work with {mode!r}", f"it does with {', '.join(_COMBINED_BY)}")
    if mode in ("xori", "ori") and is_float(source.dtype):
        raise error(f"{mode!r} needs an integer tile, not {describe(source)}")
    shape = [as_expr(1) if axis in axes else extent for axis, extent in enumerate(source.shape)]

    def result(out: Any) -> Region:
        region = on_chip(out, shape if is_point(out) else None)
        why = f"{source.name} reduced along {axes}"
        # A partial tile fills a corner of the destination.
        return conformed(out, region, shape, why, shrink=extents is not None or not is_whole(src))

    outs = [result(dst)]
    if indices is not None:
        outs.append(result(indices))
        if mode not in get_args(IndexedMode) or outs[1].dtype != "int32" or len(axes) != 1:
            raise error(
                "indices must be an int32 tile, for one axis and a mode such as 'max_with_index_left'"
            )
        same_dtype("T.reduce", source, outs[0])
    elif mode in get_args(IndexedMode):
        mode = mode[:3]
    _emit_reduce(source, outs, tuple(axes), mode, accumulate=not clear)


@one_statement
def _emit_reduce(
    src: Region, outs: list[Region], dims: tuple[int, ...], mode: ReduceMode, accumulate: bool
) -> None:
    """Reduce in the wider of the two dtypes."""
    builder, dst = current(), outs[0]
    dtype = common_dtype(src.dtype, dst.dtype)
    src = _converted(src, dtype)
    if dtype == dst.dtype:
        builder.emit_op(Reduce(src, dst, dims, mode, accumulate, *outs[1:]))
        return
    wide = _converted(dst, dtype) if accumulate else temporary("reduced", dst, dtype)
    builder.emit_op(Reduce(src, wide, dims, mode, accumulate))
    builder.emit_op(Cast(wide, dst))


def _converted(region: Region, dtype: str) -> Region:
    if region.dtype == dtype:
        return region
    result = temporary(f"{region.name}_{dtype}", region, dtype)
    current().emit_op(Cast(region, result))
    return result


def _scan(op: str, src: Any, dst: Any, dim: Any, reverse: bool) -> None:
    source = on_chip(src)
    out = src if dst is None else dst
    target = conformed(
        out, on_chip(out), source.shape, f"the {op} of {source.name}", shrink=not is_whole(src)
    )
    same_dtype(f"T.{op}", source, target)
    current().emit_op(Scan(op, source, target, dim=axis_of(dim, source), reverse=bool(reverse)))


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False) -> None:
    """Inclusive running sums along `dim`; in place without `dst`."""
    _scan("cumsum", src, dst, dim, reverse)


def cumprod(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False) -> None:
    _scan("cumprod", src, dst, dim, reverse)


def sort(
    src: Any, dst: Any, indices: Tile | None = None, descending: bool = False, sort_axis: int = -1
) -> None:
    """Sort along the last axis. `indices` gets each value's position in `src`."""
    source = on_chip(src)
    if axis_of(sort_axis, source) != len(source.axes) - 1:
        raise error("T.sort works along the last axis", "move the axis there with T.transpose")
    given = [dst] if indices is None else [dst, indices]
    outs = [conformed(out, on_chip(out), source.shape, f"{source.name} sorted") for out in given]
    same_dtype("T.sort", source, outs[0])
    if indices is not None and outs[1].dtype != "int32":
        raise error(f"the indices must be int32, not {describe(outs[1])}")
    current().emit_op(Sort(source, outs[0], descending=bool(descending)).with_outs(outs))
