"""Elementwise ops on tiles. Sources come first and the destination last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

from tilelang_ascend.statements.operands import broadcast, extents_of, is_point, on_chip, same_dtype
from tilelang_ascend.tile_ir import Region, named_op
from tilelang_ascend.tile_ir.ops import OPS
from tilelang_ascend.tile_ir.signatures import (
    Bitcast,
    Broadcast,
    Cast,
    Compare,
    Comparison,
    RoundMode,
    Select,
)
from tilelang_ascend.tracing.buffers import Tile, describe, temporary
from tilelang_ascend.tracing.builder import current, error, one_of, one_statement
from tilelang_ascend.tracing.dtypes import BITS, dtype_name
from tilelang_ascend.tracing.scalars import binary, convert, is_scalar, select


def _operands(sources: Sequence[Any], out: Any, size: Any = None) -> tuple[list[Any], Region]:
    """Each source as an aligned region or a scalar, and the destination."""
    extents = extents_of(size)
    dst = on_chip(out, extents)
    is_single = all(extent == 1 for extent in dst.static_shape)

    def is_tile(source: Any) -> bool:
        if is_point(source) and extents is None:
            region = source.region() if is_single else None
            return region is not None and not region.space.is_global and region.dtype == dst.dtype
        return is_point(source) or not is_scalar(source)

    tiles = {i: on_chip(x, _clipped(x, extents)) for i, x in enumerate(sources) if is_tile(x)}
    pairs = [(None if extents else sources[i], region) for i, region in tiles.items()]
    regions, dst = broadcast(pairs, None if extents else out, dst)
    aligned = dict(zip(tiles, regions, strict=True))
    return [aligned.get(i, source) for i, source in enumerate(sources)], dst


def _clipped(source: Any, extents: Any) -> Any:
    """`size=` for one source: an axis that it repeats stays 1."""
    if extents is None or not isinstance(source, Tile) or len(source.shape) != len(extents):
        return extents
    region = source.region
    return [a if n == 1 else b for a, n, b in zip(region.shape, region.static_shape, extents, strict=True)]


def _typed(operand: Any, dtype: str) -> Any:
    return operand if isinstance(operand, Region) else convert(operand, dtype)


def _tiles(operands: Sequence[Any]) -> list[Region]:
    return [x for x in operands if isinstance(x, Region)]


@one_statement
def apply(op: str, sources: Sequence[Any], out: Any, size: Any = None, **attrs: Any) -> None:
    operands, dst = _operands(sources, out, size)
    dtype = same_dtype(f"T.v{op}", *_tiles(operands), dst)
    if dtype not in OPS[op].dtypes:
        hint = f"convert it with T.vcast, to one of {', '.join(sorted(OPS[op].dtypes))}"
        raise error(f"T.v{op} is not defined on {dtype}, the dtype of {dst.name}", hint)
    if not _tiles(operands):
        current().emit_op(Broadcast(convert(operands[0], dtype), dst))
        operands[0] = dst
    ins = [_typed(x, dtype) for x in operands]
    current().emit_op(named_op(op, ins, [dst], span=current().span, **attrs))


@one_statement
def vclamp(src: Any, dst: Any, min_val: Any, max_val: Any) -> None:
    out = dst
    if isinstance(max_val, Tile) and max_val.region.buffer.same_as(on_chip(dst).buffer):
        # The bound must outlive the first step.
        out = Tile(temporary("clamp", on_chip(dst), on_chip(dst).dtype))
    apply("max", [src, min_val], out)
    apply("min", [out, max_val], dst)


def vbrc(src: Any, dst: Any) -> None:
    """Fill `dst` with a scalar, or repeat a tile along its axes of extent 1."""
    [source], target = _operands([src], dst)
    if isinstance(source, Region):
        same_dtype("T.vbrc", source, target)
    current().emit_op(Broadcast(_typed(source, target.dtype), target))


def fill(buffer: Any, value: Any) -> None:
    if not is_scalar(value):
        raise error(f"T.fill(buffer, value) needs a scalar value, not {value!r}")
    vbrc(value, buffer)


def clear(buffer: Any) -> None:
    vbrc(0, buffer)


def vcast(src: Any, dst: Any, size: Any = None, round_mode: str = "rint") -> None:
    if isinstance(size, str):
        size, round_mode = None, size
    mode = one_of("round_mode", round_mode, get_args(RoundMode))
    if is_point(src) and not size:
        src = Tile(src.region())
    [source], target = _operands([src], dst, size)
    if not isinstance(source, Region):
        raise error("T.vcast converts a tile", "convert a scalar with T.cast(value, dtype)")
    current().emit_op(Cast(source, target, mode))


def vbitcast(src: Any, dtype: Any, size: Any = None) -> Tile:
    """The bits of `src` as another dtype of the same width: in a new buffer, or in the tile `dtype`."""
    source = on_chip(src, extents_of(size))
    if isinstance(dtype, Tile):
        result = dtype
    else:
        result = Tile(temporary(current().name_or(f"{source.name}_bits"), source, dtype_name(dtype)))
    if BITS[source.dtype] != BITS[result.dtype]:
        raise error(f"{source.dtype} and {result.dtype} differ in width", "to convert values, use T.vcast")
    [aligned], target = _operands([Tile(source)], result)
    current().emit_op(Bitcast(aligned, target))
    return result


@one_statement
def vcmp(A: Any, B: Any, C: Any, cmp_mod: str) -> None:
    """Compare into a bool tile. As in IEEE 754, only "ne" holds for a NaN."""
    mode = one_of("comparison", cmp_mod, get_args(Comparison))
    (x, y), dst = _operands([A, B], C)
    if not _tiles([x, y]):
        vbrc(binary(cmp_mod, A, B), C)
        return
    dtype = same_dtype("T.vcmp", *_tiles([x, y]))
    mask = dst if dst.dtype == "bool" else temporary("mask", dst, "bool")
    current().emit_op(Compare(_typed(x, dtype), _typed(y, dtype), mask, mode))
    if mask is not dst:
        current().emit_op(Select(mask, convert(1, dst.dtype), convert(0, dst.dtype), dst))


@one_statement
def vselect(Cond: Any, A: Any, B: Any, Out: Any) -> None:
    """Out = A where Cond holds, else B."""
    (mask, yes, no), dst = _operands([Cond, A, B], Out)
    dtype = same_dtype("T.vselect", *_tiles([yes, no]), dst)
    if not isinstance(mask, Region):
        if _tiles([yes, no]):
            raise error(f"the condition of T.vselect must be a tile like {describe(dst)}", "use an `if`")
        vbrc(select(mask, yes, no), Out)
        return
    if mask.dtype != "bool":
        values, mask = mask, temporary("mask", mask, "bool")
        current().emit_op(Compare(values, convert(0, values.dtype), mask, "ne"))
    current().emit_op(Select(mask, _typed(yes, dtype), _typed(no, dtype), dst))
