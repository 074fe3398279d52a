"""Reductions, scans and sorting."""

from __future__ import annotations

from typing import Any, get_args

from tvm import ir

from tilelang_ascend.statements.operands import (
    axis_of,
    conformed,
    extents_of,
    is_point,
    is_whole,
    on_chip,
    same_dtype,
)
from tilelang_ascend.tile_ir import Region, as_expr, const_int
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tile_ir.ops import OPS
from tilelang_ascend.tile_ir.signatures import Cast, IndexedMode, Reduce, ReduceMode, Scan, Sort
from tilelang_ascend.tracing.buffers import Tile, describe, temporary
from tilelang_ascend.tracing.builder import current, error, one_of, one_statement
from tilelang_ascend.tracing.dtypes import common_dtype
from tilelang_ascend.tracing.scalars import index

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
    _emit_sort("T.sort", source, source.shape[-1], dst, indices, bool(descending), shrink=not is_whole(src))


def topk(src: Any, dst: Any, indices: Tile | None = None, k: Any = None, largest: bool = True) -> None:
    """The `k` largest or smallest of each row, in order. By default they fill the rows of `dst`."""
    source, target = on_chip(src), on_chip(dst)
    if k is not None:
        count = current().without_loads(index(k, "k"))
    else:  # as for a reduction, one result for each row needs no axis of its own
        is_one_each = target.rank < source.rank and target.static_shape == source.static_shape[:-1]
        count = as_expr(1) if is_one_each and set(target.static_shape) != {1} else target.shape[-1]
    wanted, length = const_int(count), source.static_shape[-1]
    if wanted is not None and not 1 <= wanted <= (length or wanted):
        raise error(f"T.topk cannot take {wanted} elements from each row of {describe(source)}")
    _emit_sort(
        "T.topk", source, count, dst, indices, bool(largest), shrink=k is not None or not is_whole(src)
    )


def _emit_sort(
    name: str, source: Region, count: ir.Expr, dst: Any, indices: Any, descending: bool, shrink: bool
) -> None:
    if source.dtype not in OPS["sort"].dtypes:
        raise error(f"{name} takes floats, and integers of up to 32 bits, not {describe(source)}")
    shape, why = [*source.shape[:-1], count], f"{name} of {source.name}"
    given = [dst] if indices is None else [dst, indices]
    outs = [conformed(out, on_chip(out), shape, why, shrink) for out in given]
    same_dtype(name, source, outs[0])
    if indices is not None and outs[1].dtype != "int32":
        raise error(f"the indices must be int32, not {describe(outs[1])}")
    current().emit_op(Sort(source, outs[0], descending=descending).with_outs(outs))
