"""Flat elementwise ops. They match their operands element by element, whatever the shapes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang_ascend.ascendc_pto.targets import refuse_unless_pto
from tilelang_ascend.ascendc_pto.tile.runs import (
    Count,
    emit,
    in_step,
    is_equal,
    room_after,
    same_size,
    scalar_operand,
    simplified,
    size_of,
    tile_or_scalar,
)
from tilelang_ascend.statements.operands import on_chip
from tilelang_ascend.tile_ir import Region
from tilelang_ascend.tile_ir.numbers import is_float, limits
from tilelang_ascend.tile_ir.signatures import RoundMode
from tilelang_ascend.tracing.buffers import Tile, temporary
from tilelang_ascend.tracing.builder import current, one_of, one_statement, warn
from tilelang_ascend.tracing.dtypes import BITS
from tilelang_ascend.tracing.scalars import Scalar

_ROUND_MODES: dict[str, RoundMode] = {
    "CAST_NONE": "rint",
    "CAST_RINT": "rint",
    "CAST_FLOOR": "floor",
    "CAST_CEIL": "ceil",
    "CAST_ROUND": "round",
    "CAST_TRUNC": "trunc",
    "CAST_ODD": "odd",
}


@one_statement
def _flat(op: str, dst: Any, sources: list[Any], count: Count) -> None:
    for out, *ins in in_step(dst, sources, count):
        emit(op, *ins, out=out)


def _scalar(value: Any, dst: Any) -> Any:
    return scalar_operand(value, on_chip(dst).dtype)


def _counted(count: Any, dst: Any) -> Count:
    """The target "pto" takes the size of the tile for the count, so its kernels may give any."""
    count, region = simplified(count), on_chip(dst)
    room = room_after(region)
    if not isinstance(count, int) or room is None or count <= room or is_equal(count, size_of(dst)):
        return count
    refuse_unless_pto(
        f"this takes {count} elements, and {region.name} has only {room} from there on",
        'with target="ascendc" it would run into the next buffer',
    )
    return size_of(dst)


def unary(name: str, op: str = "") -> Callable[..., None]:
    def apply(dst: Any, src0: Any = None, *, src: Any = None) -> None:
        source = src if src0 is None else src0
        _flat(op or name, dst, [source], same_size(name, dst, source))

    return apply


def binary(name: str, op: str = "") -> Callable[..., None]:
    @one_statement
    def apply(dst: Any, src0: Any, src1: Any) -> None:
        # A whole buffer may be longer than the others, but a slice may not.
        count = same_size(name, dst, src0, *[src1] * (isinstance(src1, Tile) and not src1.is_whole))
        _flat(op or name, dst, [src0, tile_or_scalar(src1, on_chip(dst).dtype)], count)

    return apply


def shift(name: str, op: str) -> Callable[..., None]:
    def apply(dst: Any, src0: Any, scalarValue: Any) -> None:
        _flat(op, dst, [src0, _scalar(scalarValue, dst)], same_size(name, dst, src0))

    return apply


def fill(buffer: Any, value: Any) -> None:
    _flat("brc", buffer, [_scalar(value, buffer)], size_of(buffer))


def clear(buffer: Any) -> None:
    fill(buffer, 0)


def leaky_relu(dst: Any, src0: Any, scalar_value: Any) -> None:
    _flat("leaky_relu", dst, [src0, _scalar(scalar_value, dst)], same_size("leaky_relu", dst, src0))


def axpy(dst: Any, src0: Any, scalar_value: Any) -> None:
    """dst += src0 * scalar_value."""
    _add_product(dst, [src0, _scalar(scalar_value, dst)], same_size("axpy", dst, src0))


def mul_add_dst(dst: Any, src0: Any, src1: Any) -> None:
    """dst += src0 * src1."""
    _add_product(dst, [src0, src1], same_size("mul_add_dst", dst, src0, src1))


@one_statement
def _add_product(dst: Any, factors: list[Any], count: Count) -> None:
    for out, *ins in in_step(dst, factors, count, updates=True):
        is_narrow = [isinstance(x, Region) and (x.dtype, out.dtype) == ("float16", "float32") for x in ins]
        ins = [_widened(x, out.dtype) if narrow else x for x, narrow in zip(ins, is_narrow, strict=True)]
        emit("mul_add", *ins, out, out=out)


def _widened(source: Region, dtype: str) -> Region:
    return emit("cast", source, out=temporary(source.name, source, dtype))


def clamp_max(out: Any, buffer: Any, scalar_value: Any, count: Any) -> None:
    _flat("min", out, [buffer, _scalar(scalar_value, out)], _counted(count, out))


def clamp_min(out: Any, buffer: Any, scalar_value: Any, count: Any) -> None:
    _flat("max", out, [buffer, _scalar(scalar_value, out)], _counted(count, out))


@one_statement
def clamp(out: Any, buffer: Any, min_scalar: Any, max_scalar: Any, count: Any) -> None:
    upper = _scalar(max_scalar, out)
    clamp_min(out, buffer, min_scalar, count)
    _flat("min", out, [out, upper], _counted(count, out))


def round_(out: Any, buffer: Any, count: Any) -> None:
    """To whole numbers, with ties to even."""
    _flat("rint", out, [buffer], _counted(count, out))


def sub_experiment(dst: Any, src0: Any, src1: Any, count: Any) -> None:
    _flat("sub", dst, [src0, src1], simplified(count))


def abs_experiment(dst: Any, src: Any, count: Any) -> None:
    _flat("abs", dst, [src], simplified(count))


def mins_experiment(dst: Any, src: Any, scalarValue: Any, count: Any) -> None:
    clamp_max(dst, src, scalarValue, count)


@one_statement
def cast(dst: Any, src: Any, mode: str, count: Any) -> None:
    one_of("rounding mode", mode, _ROUND_MODES)
    for out, source in in_step(dst, [src], _counted(count, dst)):
        if mode == "CAST_NONE" and source.dtype == out.dtype:
            emit("copy", source, out=out)
        else:
            convert_tile(source, out, _ROUND_MODES[mode])


def set_deq_scale(scale: Any) -> None:
    """The factor by which the conversions from int32 to float16 after it multiply."""
    current().settings["deq_scale"] = scalar_operand(Scalar(scalar_operand(scale, "float16")), "float32")


def convert_tile(source: Region, out: Region, mode: RoundMode = "rint") -> None:
    """As Ascend C converts: narrower integers saturate, and int32 to float16 is scaled."""
    if (source.dtype, out.dtype) == ("int32", "float16"):
        source = _widened(source, "float32")
        if (scale := current().settings.get("deq_scale")) is None:
            warn("a device multiplies int32 by a scale to give float16; call T.set_deq_scale(1.0) first")
        else:
            emit("mul", source, scale, out=source)
    elif not is_float(source.dtype) and not is_float(out.dtype) and 1 < BITS[out.dtype] < BITS[source.dtype]:
        low, high = limits(out.dtype)
        inside = emit("min", source, high, out=temporary(source.name, source, source.dtype))
        source = emit("max", inside, max(low, limits(source.dtype)[0]), out=inside)
    emit("cast", source, out=out, round_mode=mode)
