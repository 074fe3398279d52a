"""The ops that get a vector function of their own: reductions down columns, and gathers of all kinds."""

from __future__ import annotations

from dataclasses import replace

from tvm import ir

from tilelang_ascend.passes.form_vector_functions.function import JOINS, FunctionDraft, strip_of
from tilelang_ascend.rewrite.pieces import scan_by_element, warn_scalar
from tilelang_ascend.rewrite.rewriter import Rewriter, Rule
from tilelang_ascend.tile_ir import Region, Space, TileOp, layout
from tilelang_ascend.tile_ir.numbers import identity
from tilelang_ascend.tile_ir.signatures import (
    Arange,
    Copy,
    Deinterleave,
    Gather,
    GatherFlat,
    Interleave,
    Reduce,
    Transpose,
)


def lower_alone(b: Rewriter, op: TileOp) -> None:
    """Lower an op that cannot join a chain, and mark the copies that can."""
    if isinstance(op, Copy) and all(region.space is Space.UB for region in op.regions):
        b.keep(replace(op, on_blocks=all(map(b.facts.starts_on_block, op.regions))))
    else:
        _RECIPES.get(op.name, Rewriter.keep)(b, op)


def _reduce(b: Rewriter, op: Reduce) -> None:
    source, out, (dim,), mode = op.source, op.out, op.dims, op.mode
    if dim < source.rank - 1:
        f = FunctionDraft([out.dtype], b.facts, op.span)
        matrix, result = f.memory(source), f.memory(out, True)
        with f.strips(f.scalar(source.shape[1])) as (start, count):
            total = f.b.op("brc", identity(mode, out.dtype), out=f.register(out.dtype))
            with f.b.loop(f.scalar(source.shape[0])) as row:
                f.b.join(JOINS[mode], total, strip_of(matrix, [row], start, count), out=total)
            f.b.op("copy", total, out=strip_of(result, [0], start, count))
        b.keep(f.call())
    elif mode in ("sum", "max", "min"):
        b.keep(op)
    else:
        warn_scalar(b, "the lanes of a register reduce only to their sum, maximum or minimum")
        scan_by_element(b, op, dim, JOINS[mode])


def _counting(f: FunctionDraft, first: ir.Expr | int, step: ir.Expr | int) -> Region:
    indices = f.register("int32")
    f.b.keep(Arange(indices, first, (step,), span=f.b.span))
    return indices


def _gather_with_steps(b: Rewriter, source: Region, out: Region, first: int, steps: list[int]) -> None:
    """out[i, j] is the element `first + i * steps[0] + j * steps[1]` after the first one of `source`."""
    f = FunctionDraft([out.dtype, "int32"], b.facts, b.span)
    flat, result = f.memory(source, is_flat=True), f.memory(out, True)
    *outer, length = map(f.scalar, out.shape)
    with f.b.loops(outer) as rows, f.strips(length) as (start, count):
        offset = first + sum(index * step for index, step in zip([*rows, start], steps, strict=True))
        f.b.op("gather", flat, _counting(f, offset, steps[-1]), out=strip_of(result, rows, start, count))
    b.keep(f.call())


def _steps(region: Region) -> list[int]:
    strides = layout.strides(region.buffer)
    return [0 if axis is None else strides[axis] for axis in region.axes]


def _transpose(b: Rewriter, op: Transpose) -> None:
    source, out = op.source, op.out
    if layout.bits(out.dtype) in (16, 32):
        _gather_with_steps(b, source, out, 0, _steps(source)[::-1])
        return
    warn_scalar(b, f"the vector unit cannot gather {out.dtype}")
    with b.loops(out.shape) as position:
        b.store(out, position, source.load(position[::-1]))


def _deinterleave(b: Rewriter, op: Deinterleave) -> None:
    source, out = op.source, op.out
    *steps, _ = _steps(source)
    if out.rank > 1 and out.static_shape[-1] == 1:
        out = out.seen_as(range(out.rank - 1))
    else:
        steps.append(op.channels)
    _gather_with_steps(b, source, out, int(op.index_mode == "CHANNEL_1"), steps)


def _gather(b: Rewriter, op: Gather) -> None:
    source, indices, out = op.source, op.indices, op.out
    f = FunctionDraft([out.dtype, "int32"], b.facts, op.span)
    table = f.memory(source, is_flat=isinstance(op, GatherFlat))
    picks, result = f.memory(indices), f.memory(out, True)
    *outer, length = map(f.scalar, out.shape)
    with f.b.loops(outer) as rows, f.strips(length) as (start, count):
        whole_row = strip_of(table, rows, 0, table.shape[-1])
        f.b.op(
            "gather", whole_row, strip_of(picks, rows, start, count), out=strip_of(result, rows, start, count)
        )
    b.keep(f.call())


def _interleave(b: Rewriter, op: Interleave) -> None:
    out = op.out
    f = FunctionDraft([out.dtype, "int32"], b.facts, op.span)
    channels, result = [f.memory(source) for source in op.parts], f.memory(out, True)
    *outer, length = map(f.scalar, out.shape)
    with f.b.loops(outer) as rows, f.strips(length) as (start, count):
        places = _counting(f, start, 1)
        halves = f.b.op("shr", places, 1, out=f.register("int32"))
        even, odd = (
            f.b.op(
                "gather",
                strip_of(x, rows, 0, x.shape[-1]),
                halves,
                out=f.register(out.dtype).narrowed(0, 0, count),
            )
            for x in channels
        )
        is_odd = f.b.op(
            "cmp", f.b.op("and", places, 1, out=f.register("int32")), 0, out=f.register("bool"), mode="ne"
        )
        f.b.op("select", is_odd, odd, even, out=strip_of(result, rows, start, count))
    b.keep(f.call())


_RECIPES: dict[str, Rule] = {
    "reduce": _reduce,
    "transpose": _transpose,
    "deinterleave": _deinterleave,
    "gather": _gather,
    "gather_flat": _gather,
    "interleave": _interleave,
}
