"""Masks that are packed into an integer buffer: one bit for each element, the lowest bit first."""

from __future__ import annotations

import math
from typing import Any

from tilelang_ascend.ascendc_pto.tile.runs import (
    Count,
    emit,
    natural_shape,
    read,
    same_size,
    scratch,
    size_of,
    start_of,
    tile_or_scalar,
    writing,
)
from tilelang_ascend.tile_ir import Region, static_shape
from tilelang_ascend.tile_ir.layout import REPEAT_BYTES, bits
from tilelang_ascend.tracing.buffers import Tile
from tilelang_ascend.tracing.builder import error, one_of, one_statement, warn

_COMPARISONS = ("EQ", "NE", "GT", "GE", "LT", "LE")
_SELECT_MODES = ("VSEL_CMPMASK_SPR", "VSEL_TENSOR_SCALAR_MODE", "VSEL_TENSOR_TENSOR_MODE")


def _operand(value: Any, shape: list[Count]) -> Any:
    return read(start_of(value), shape) if isinstance(value, Tile) else value


def _shapes(data: Any, count: Count) -> tuple[list[Count], list[int]]:
    """The shape in which to work on `data`, and the largest that it can be."""
    region = start_of(data)
    shape = natural_shape(region, count)
    if isinstance(count, int):
        return shape, shape
    whole = [size for size in static_shape(region.buffer) if size != 1] or [1]
    is_across_rows = len(shape) == 1 and region.squeezed().rank > 1
    return shape, [math.prod(whole)] if is_across_rows else whole[-len(shape) :]


def _words(mask: Region, lanes: int) -> int:
    return -(-lanes // bits(mask.dtype))


def unpacked(mask: Region, shape: list[int]) -> Region:
    """The first bits of `mask`, as a bool tile."""
    lanes = math.prod(shape)
    words = _words(mask, lanes)
    packed = read(mask, natural_shape(mask, words))
    if lanes == words * bits(mask.dtype):
        return emit("reinterpret", packed, out=scratch("bits", shape, "bool"))
    longer = emit("reinterpret", packed, out=scratch("bits", [words * bits(mask.dtype)], "bool"))
    return read(longer, shape)


@one_statement
def compare(dst: Any, src0: Any, src1: Any, mode: str) -> None:
    one_of("comparison", mode, _COMPARISONS)
    count, mask = size_of(src0), start_of(dst)
    if not isinstance(count, int):
        raise error("T.tile.compare needs a size that is known at compile time", "compare the whole buffer")
    shape, words = natural_shape(start_of(src0), count), _words(mask, count)
    x = _operand(src0, shape)
    if count * bits(x.dtype) // 8 % REPEAT_BYTES:
        warn(f"upstream compares only multiples of {REPEAT_BYTES} bytes, and this has {count} of {x.dtype}")
    y = _operand(tile_or_scalar(src1, x.dtype), shape)
    lanes = words * bits(mask.dtype)
    flags = scratch("bits", shape if lanes == count else [lanes], "bool")
    if lanes != count:
        emit("brc", False, out=flags)
    with writing(flags, shape) as out:
        emit("cmp", x, y, out=out, mode=mode.lower())
    with writing(mask, natural_shape(mask, words)) as out:
        emit("reinterpret", flags, out=out)


@one_statement
def select(dst: Any, selMask: Any, src0: Any, src1: Any, selMode: str) -> None:
    """dst = src0 where the mask has a 1, else src1."""
    one_of("mode of selection", selMode, _SELECT_MODES)
    count, mask = same_size("select", dst, src0), start_of(selMask)
    shape, largest = _shapes(dst, count)
    yes = _operand(src0, shape)
    no = _operand(tile_or_scalar(src1, yes.dtype), shape)
    lanes = REPEAT_BYTES * 8 // bits(yes.dtype)
    if selMode == "VSEL_CMPMASK_SPR" and math.prod(largest) > lanes:
        warn(f"VSEL_CMPMASK_SPR uses the mask's first {lanes} bits again for every {lanes} elements")
        flags = _repeated(mask, lanes, largest)
    else:
        if not isinstance(count, int):  # The mask need be only as long as what is selected.
            largest[0] = min(largest[0], size_of(selMask) * bits(mask.dtype) // math.prod(largest[1:]))
        flags = unpacked(mask, largest)
    if not isinstance(count, int) and flags.static_shape[0] != 1:
        flags = flags.narrowed(0, 0, yes.shape[0])
    with writing(start_of(dst), shape) as out:
        emit("select", flags, yes, no, out=out)


def _repeated(mask: Region, lanes: int, shape: list[int]) -> Region:
    """The first `lanes` bits of `mask`, over and over. One row will do if all rows are alike."""
    if shape[-1] % lanes == 0:
        shape = [*[1] * (len(shape) - 1), shape[-1]]
    once = emit("cast", unpacked(mask, [1, lanes]), out=scratch("bits", [1, lanes], "float16"))
    often = emit("brc", once, out=scratch("bits", [-(-math.prod(shape) // lanes), lanes], "float16"))
    return emit("cmp", read(often, shape), 0, out=scratch("bits", shape, "bool"), mode="ne")
