"""Ops that are given an instruction's own repeats, masks and strides.

A repeat is 8 blocks of 32 bytes. `mask` is how many of its elements take part, and strides count blocks.
HIVM has no such ops, so each becomes ops on a matrix with a row for each repeat.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilelang_ascend.ascendc_pto.tile.masks import unpacked
from tilelang_ascend.ascendc_pto.tile.movement import integers, shape_of, take
from tilelang_ascend.ascendc_pto.tile.reductions import reduce_into
from tilelang_ascend.ascendc_pto.tile.runs import (
    emit,
    read,
    scalar_operand,
    scratch,
    simplified,
    size_of,
    start_of,
    write,
    writing,
)
from tilelang_ascend.statements import reductions, shapes
from tilelang_ascend.tile_ir import Region
from tilelang_ascend.tile_ir.layout import bits, block_elements
from tilelang_ascend.tracing.buffers import Tile, temporary
from tilelang_ascend.tracing.builder import error, one_of, one_statement
from tilelang_ascend.tracing.scalars import constant_at_least, index

_BLOCKS = 8
_ORDERS = ("ORDER_VALUE_INDEX", "ORDER_INDEX_VALUE", "ORDER_ONLY_VALUE", "ORDER_ONLY_INDEX")


def _strides(*strides: Any) -> list[int]:
    return [constant_at_least(0, stride, "a stride") for stride in strides]


def _repeats(count: Any) -> int:
    return constant_at_least(1, count, "the number of repeats")


def _lanes(mask: Any, dtype: str) -> int:
    lanes = constant_at_least(1, mask, "the mask")
    if lanes > _BLOCKS * block_elements(dtype):
        raise error(f"the mask is {lanes}, but a repeat has {_BLOCKS * block_elements(dtype)} of {dtype}")
    return lanes


def _rows(src: Any, repeats: int, lanes: int, block_stride: Any, repeat_stride: Any) -> Region:
    """What each repeat reads, as a row."""
    source, block = start_of(src), block_elements(start_of(src).dtype)
    across, down = (stride * block for stride in _strides(block_stride, repeat_stride))
    if (across == block or lanes <= block) and (repeats == 1 or lanes <= down <= size_of(src) // repeats):
        rows = read(source, [repeats, lanes if repeats == 1 else down])
        return rows if lanes == shape_of(rows)[1] else rows.narrowed(1, 0, lanes)
    blocks = -(-lanes // block)
    places = [lane // block * across + lane % block for lane in range(lanes)]
    positions = scratch("positions", [repeats, blocks, block], "int32")
    shapes.arange(Tile(positions), [down, across, 1])
    indices = read(positions, [repeats, blocks * block]).narrowed(1, 0, lanes)
    return take(
        source, (repeats - 1) * down + max(places) + 1, indices, temporary("rows", indices, source.dtype)
    )


def _scatter(dst: Any, values: Region, runs: Sequence[tuple[int, int]]) -> None:
    """Deal `values`, in order, to runs in `dst`. Each run is a position and a length."""
    merged: list[list[int]] = []
    for position, length in runs:
        if merged and sum(merged[-1]) == position:
            merged[-1][1] += length
        else:
            merged.append([position, length])
    if len(merged) == 1 and merged[0][0] == 0:
        write(start_of(dst), values)
        return
    flat, taken = read(values, [math.prod(shape_of(values))]), 0
    with writing(start_of(dst), [max(map(sum, merged))], updates=True) as out:
        for position, length in merged:
            emit("copy", flat.narrowed(0, taken, length), out=out.narrowed(0, position, length))
            taken += length


def _block_runs(dtype: str, repeats: int, lanes: int, across: Any, down: Any) -> list[tuple[int, int]]:
    block, (across, down) = block_elements(dtype), _strides(across, down)
    return [
        ((repeat * down + lane // block * across) * block, min(block, lanes - lane))
        for repeat in range(repeats)
        for lane in range(0, lanes, block)
    ]


def whole_reduce(mode: str) -> Callable[..., None]:
    @one_statement
    def apply(
        dst: Any,
        src: Any,
        mask: Any,
        repeattimes: Any,
        dstrepstride: Any,
        srcblkstride: Any,
        srcrepstride: Any,
        ReduceOrder: str = "ORDER_ONLY_VALUE" if mode == "sum" else _ORDERS[0],
    ) -> None:
        """One result for each repeat. An extreme's index is an integer in the bits of an element."""
        order = one_of("order", ReduceOrder, _ORDERS[2:3] if mode == "sum" else _ORDERS)
        dtype, shape = start_of(src).dtype, [simplified(repeattimes), simplified(mask)]
        if not all(isinstance(extent, int) for extent in shape):
            if order != "ORDER_ONLY_VALUE" or _strides(dstrepstride, srcblkstride) != [1, 1]:
                raise error("with a run-time mask or number of repeats, this gives only values, side by side")
            rows = read(start_of(src), [shape[0], _strides(srcrepstride)[0] * block_elements(dtype)])
            reduce_into(rows.narrowed(1, 0, index(shape[1])), dst, mode, 1)
            return
        repeats = _repeats(repeattimes)
        rows = _rows(src, repeats, _lanes(mask, dtype), srcblkstride, srcrepstride)
        values = scratch("reduced", [repeats, 1], dtype)
        if order == "ORDER_ONLY_VALUE":
            results = emit("reduce", rows, out=values, dims=(1,), mode=mode)
        else:
            places = scratch("places", [repeats, 1], "int32")
            reductions.reduce(Tile(rows), Tile(values), 1, f"{mode}_with_index_left", indices=Tile(places))
            results = _with_places(read(values, [repeats]), read(places, [repeats]), order)
        (pitch,), width = _strides(dstrepstride), math.prod(shape_of(results)) // repeats
        _scatter(dst, results, [(repeat * pitch * width, width) for repeat in range(repeats)])

    return apply


def _with_places(values: Region, places: Region, order: str) -> Region:
    (count,), dtype = shape_of(values), values.dtype
    if order == "ORDER_ONLY_INDEX":
        return emit("reinterpret", places, out=scratch("places", [count * 32 // bits(dtype)], dtype))
    narrow = emit("cast", places, out=scratch("places", [count], f"int{bits(dtype)}"))
    parts = [values, emit("bitcast", narrow, out=scratch("places", [count], dtype))]
    parts = parts if order == "ORDER_VALUE_INDEX" else parts[::-1]
    return emit("interleave", *parts, out=scratch("records", [2 * count], dtype))


def block_reduce(mode: str) -> Callable[..., None]:
    @one_statement
    def apply(
        dst: Any, src: Any, repeat: Any, mask: Any, dstPepStride: Any, srcBlkStride: Any, srcRepStride: Any
    ) -> None:
        """One result for each block. `dstPepStride` counts groups of 8 results."""
        dtype, repeats = start_of(src).dtype, _repeats(repeat)
        lanes, block = _lanes(mask, dtype), block_elements(dtype)
        rows, blocks = _rows(src, repeats, lanes, srcBlkStride, srcRepStride), -(-lanes // block)
        if lanes % block:
            neutral = {"sum": 0, "max": -math.inf, "min": math.inf}[mode]
            padded = emit("brc", neutral, out=scratch("rows", [repeats, blocks * block], dtype))
            emit("copy", rows, out=padded.narrowed(1, 0, lanes))
            rows = padded
        each = emit("reshape", rows, out=scratch("blocks", [repeats * blocks, block], dtype))
        results = emit(
            "reduce", each, out=scratch("reduced", [repeats * blocks, 1], dtype), dims=(1,), mode=mode
        )
        (pitch,) = _strides(dstPepStride)
        _scatter(dst, results, [(row * pitch * _BLOCKS, blocks) for row in range(repeats)])

    return apply


@one_statement
def reduce_sum_mask_experiment(dst: Any, src: Any, mask: Any, repeatTime: Any, srcRepStride: Any) -> None:
    """The sum of all that the repeats read."""
    dtype, repeats = start_of(src).dtype, _repeats(repeatTime)
    sums = scratch("sums", [repeats, 1], dtype)
    emit("reduce", _rows(src, repeats, _lanes(mask, dtype), 1, srcRepStride), out=sums, dims=(1,), mode="sum")
    reduce_into(read(sums, [1, repeats]), dst, "sum", 1)


@one_statement
def brcb(dst: Any, src: Any, repeat_times: Any, dst_blk_stride: Any, dst_repeat_stride: Any) -> None:
    """Fill a block with each element."""
    source, repeats = start_of(src), simplified(repeat_times)
    column, block = read(source, [repeats * _BLOCKS, 1]), block_elements(source.dtype)
    shape = [repeats * _BLOCKS, block]
    if _strides(dst_blk_stride, dst_repeat_stride) == [1, _BLOCKS]:
        with writing(start_of(dst), shape) as out:
            emit("brc", column, out=out)
        return
    runs = _block_runs(source.dtype, _repeats(repeats), _BLOCKS * block, dst_blk_stride, dst_repeat_stride)
    _scatter(dst, emit("brc", column, out=scratch("blocks", shape, source.dtype)), runs)


@one_statement
def fill_experiment(
    dst: Any, value: Any, mask: Sequence[int], repeatTimes: Any, dstBlockStride: Any, dstRepeatStride: Any
) -> None:
    """Here `mask[0]` has a bit for each of a repeat's first 64 elements."""
    dtype, chosen = start_of(dst).dtype, [lane for lane in range(64) if int(mask[0]) >> lane & 1]
    block, (across, down) = block_elements(dtype), _strides(dstBlockStride, dstRepeatStride)
    runs = [
        ((repeat * down + lane // block * across) * block + lane % block, 1)
        for repeat in range(_repeats(repeatTimes))
        for lane in chosen
    ]
    if runs:
        _scatter(
            dst, emit("brc", scalar_operand(value, dtype), out=scratch("value", [len(runs)], dtype)), runs
        )


def _blocks_at(src: Any, offsets: Any, count: int) -> Region:
    """A row for each of `count` blocks, whose offsets are in bytes."""
    table, block = start_of(src), block_elements(start_of(src).dtype)
    starts = emit("cast", integers(offsets, [count, 1]), out=scratch("starts", [count, 1], "int32"))
    emit("shr", starts, (bits(table.dtype) // 8).bit_length() - 1, out=starts)
    within, indices = scratch("lanes", [1, block], "int32"), scratch("indices", [count, block], "int32")
    shapes.arange(Tile(within), [0, 1])
    flat = read(emit("add", starts, within, out=indices), [count * block])
    return take(table, size_of(src), flat, scratch("blocks", [count * block], table.dtype))


@one_statement
def gatherb(
    dst: Any, src0: Any, offset: Any, repeat_time: Any, dst_blk_stride: Any, dst_rep_stride: Any
) -> None:
    """Gather whole blocks."""
    dtype, repeats = start_of(src0).dtype, _repeats(repeat_time)
    runs = _block_runs(dtype, repeats, _BLOCKS * block_elements(dtype), dst_blk_stride, dst_rep_stride)
    _scatter(dst, _blocks_at(src0, offset, repeats * _BLOCKS), runs)


@one_statement
def bilinear_interpolation(
    dst: Any,
    src0: Any,
    src0_offset: Any,
    src1: Any,
    mask: Any,
    h_repeat: Any,
    repeat_mode: bool,
    dst_blk_stride: Any,
    v_r_offset: Any,
    v_repeat: Any,
) -> None:
    """Each of `v_repeat` results sums `h_repeat` gathered repeats, with a weight for each repeat or block."""
    dtype, terms, results = start_of(src0).dtype, _repeats(h_repeat), _repeats(v_repeat)
    block, lanes = block_elements(dtype), _lanes(mask, dtype)
    width, weights = _BLOCKS * block, results * terms * (_BLOCKS if repeat_mode else 1)
    picked = read(
        _blocks_at(src0, src0_offset, results * terms * _BLOCKS),
        [weights, results * terms * width // weights],
    )
    emit("mul", picked, read(start_of(src1), [weights, 1]), out=picked)
    sums = scratch("sums", [results, 1, width], dtype)
    emit("reduce", read(picked, [results, terms, width]), out=sums, dims=(1,), mode="sum")
    (pitch,), first = _strides(v_r_offset), _block_runs(dtype, 1, lanes, dst_blk_stride, 0)
    runs = [(row * pitch + position, length) for row in range(results) for position, length in first]
    kept = emit("copy", sums.narrowed(2, 0, lanes), out=scratch("sums", [results, 1, lanes], dtype))
    _scatter(dst, kept, runs)


@one_statement
def gathermask_experiment(
    dst: Any,
    src0: Any,
    src1Pattern: Any,
    reduceMode: bool,
    mask: Any,
    GatherMaskParams: Any,
    rsvdCnt: Any = 0,
) -> None:
    """Pack together the elements whose bit is set. With `reduceMode`, a repeat has `mask` elements."""
    across, repeats, down, pattern_stride = GatherMaskParams
    dtype, repeats, pattern = start_of(src0).dtype, _repeats(repeats), start_of(src1Pattern)
    lanes = constant_at_least(1, mask, "the mask") if reduceMode else _BLOCKS * block_elements(dtype)
    count, pitch = repeats * lanes, _strides(pattern_stride)[0] * block_elements("bool")
    values = scratch("values", [count], dtype)
    emit("reshape", _rows(src0, repeats, lanes, across, down), out=values)
    flags = unpacked(pattern, [length := (repeats - 1) * pitch + lanes])
    positions = scratch("positions", [repeats, lanes], "int32")
    shapes.arange(Tile(positions), [pitch, 1])
    ones = emit("cast", flags, out=scratch("chosen", [length], "float32"))
    chosen = take(ones, length, read(positions, [count]), scratch("chosen", [count], "float32"))
    # A stable sort puts the chosen ones first, in their order.
    kept = min(count, size_of(dst))
    ranked, order = (scratch("order", [kept], each) for each in ("float32", "int32"))
    reductions.topk(Tile(chosen), Tile(ranked), Tile(order))
    is_chosen = emit("cmp", ranked, 0, out=scratch("bits", [kept], "bool"), mode="gt")
    with writing(start_of(dst), [kept], updates=True) as out:
        emit("select", is_chosen, take(values, count, order, scratch("values", [kept], dtype)), out, out=out)
