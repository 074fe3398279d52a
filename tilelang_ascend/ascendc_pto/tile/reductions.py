"""`T.reduce_sum`, `T.reduce_max` and `T.reduce_min`, whose source comes first."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from tilelang_ascend.ascendc_pto.tile.movement import matrix, shape_of
from tilelang_ascend.ascendc_pto.tile.runs import read, simplified, size_of, start_of, writing
from tilelang_ascend.errors import ArgumentError
from tilelang_ascend.statements import reductions
from tilelang_ascend.statements.operands import checked, on_chip
from tilelang_ascend.tile_ir import Region, const_int
from tilelang_ascend.tracing.buffers import Tile, describe
from tilelang_ascend.tracing.builder import error, one_of, one_statement
from tilelang_ascend.tracing.scalars import index

_MODES = {"reduce_sum": "sum", "reduce_max": "max", "reduce_min": "min"}


def _along_one_axis(reduce_type: str) -> Callable[..., Any]:
    def apply(buffer: Any, out: Any, dim: int = -1, *args: Any, **options: Any) -> Any:
        """`clear` and `real_shape` may also come by position, in either order."""
        given = [("clear" if isinstance(arg, bool) else "real_shape", arg) for arg in args]
        settings = dict(given) | options
        if len(settings) < len(args) + len(options) or settings.keys() - {"clear", "real_shape"}:
            raise ArgumentError(f"after dim, T.{reduce_type} takes clear and real_shape, each once")
        axis = _axis(len(getattr(buffer, "shape", (1,))), dim)
        return _reduce_with_clear(
            buffer, out, reduce_type, axis, settings.get("clear", True), settings.get("real_shape")
        )

    return apply


def _axis(rank: int, dim: Any) -> int:
    """0 for the columns, or -1 for the rows. With three axes, `dim` counts the last two."""
    choices = (0, -1) if rank == 1 else (0, 1, -1, -2)
    if not isinstance(dim, numbers.Integral) or dim not in choices:
        raise ArgumentError(f"dim must be one of {choices}, not {dim}")
    return 0 if rank > 1 and dim in (0, -2) else -1


def _reduce_with_clear(
    buffer: Any, out: Any, reduce_type: str, dim: int, clear: bool, real_shape: Any
) -> Any:
    source = matrix(buffer)
    if real_shape is not None:
        if not isinstance(real_shape, list | tuple) or len(real_shape) != 2:
            raise error(f"real_shape must be [rows, columns], not {real_shape!r}")
        for axis, extent in enumerate(map(simplified, real_shape)):
            if len(source.mins) == 2 and const_int(index(extent)) != 0:  # 0 stands for the whole axis
                source = checked(source.narrowed(axis, 0, index(extent)))
    kept, room = source.static_shape[dim + 1], size_of(out)
    if real_shape is None and len(source.mins) < 3 and kept and isinstance(room, int) and kept != room:
        raise error(f"{describe(source)} reduces to {kept} values, but they go to {describe(on_chip(out))}")
    reduce_into(source, out, _MODES[reduce_type], dim % 2, clear)


@one_statement
def reduce_into(source: Region, out: Any, mode: str, axis: int, clear: bool = True) -> None:
    """Reduce a matrix into the run at the start of `out`."""
    shape = shape_of(source)
    shape[axis] = 1
    with writing(start_of(out), shape, updates=not clear) as result:
        reductions.reduce(Tile(source), Tile(result), axis, mode, clear=clear)


def reduce(
    buffer: Any, out: Any, reduce_type: str, dim: int, real_shape: Any = None, clear: bool = True
) -> None:
    _along_one_axis(one_of("reduction", reduce_type, _MODES))(
        buffer, out, dim, clear=clear, real_shape=real_shape
    )


reduce_sum, reduce_max, reduce_min = map(_along_one_axis, _MODES)


@one_statement
def reduce_sum_experiment(dst: Any, src: Any, count: Any) -> None:
    reduce_into(read(start_of(src), [1, simplified(count)]), dst, "sum", 1)


@one_statement
def sum_experiment(dst: Any, src: Any, sumParams: Any) -> None:
    """`sumParams` has the number of rows, their pitch, and how much of each to sum."""
    rows, pitch, length = map(simplified, sumParams)
    source = read(start_of(src), [1, length] if const_int(index(rows)) == 1 else [rows, pitch])
    reduce_into(source if source.axes[1] is None else source.narrowed(1, 0, index(length)), dst, "sum", 1)
