"""Recipes for the ops that rearrange elements, mostly as copies of slices."""

from __future__ import annotations

import math
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.errors import CompileError
from tilelang_ascend.rewrite.dtypes import vector_dtype
from tilelang_ascend.rewrite.pieces import is_few, squeezed, warn_scalar
from tilelang_ascend.rewrite.rewriter import Rewriter, Rule
from tilelang_ascend.tile_ir import Region, layout
from tilelang_ascend.tile_ir import signatures as s
from tilelang_ascend.tile_ir.checks import Check
from tilelang_ascend.tile_ir.numbers import converted


def _spanned(region: Region) -> list[int]:
    return [dim for dim, extent in enumerate(region.static_shape) if extent != 1]


def _has_library_function(b: Rewriter, op: s.AlongRows, is_supported: bool = True) -> bool:
    """For the ops that the library does a row at a time. A row of one element is not worth a call."""
    if any(region.rank > 1 and region.static_shape[-1] == 1 for region in op.regions):
        return False
    if not is_supported:
        warn_scalar(b, "the vector unit handles two channels, in rows of a fixed length")
    elif vector_dtype(b, op) is None:
        warn_scalar(b, f"the vector unit has no {op.name} for {op.out.dtype}")
    return is_supported and vector_dtype(b, op) is not None


def _concat(b: Rewriter, op: s.Concat) -> None:
    dim, offset = op.dim, tile_ir.as_expr(0)
    for source in op.parts:
        out = op.out
        b.op(
            "copy", source, out=out if out.axes[dim] is None else out.narrowed(dim, offset, source.shape[dim])
        )
        offset = offset + source.shape[dim]


def _pad(b: Rewriter, op: s.Pad) -> None:
    source, inside = op.source, op.out
    b.op("brc", op.filler, out=inside)
    for dim in _spanned(inside):
        inside = inside.narrowed(dim, op.starts[dim], source.shape[dim])
    b.op("copy", source, out=inside)


def _flip(b: Rewriter, op: s.Flip) -> None:
    op = squeezed(op)
    source, out, axis = op.source, op.out, op.dim
    if axis == out.rank - 1 and out.static_shape[axis] != 1:
        b.keep(op)
        return
    with b.loop(out.shape[axis]) as index:
        b.op("copy", source.at(axis, out.shape[axis] - 1 - index), out=out.at(axis, index))


def _transpose(b: Rewriter, op: s.Transpose) -> None:
    """The library turns a matrix. Loop over the other axes, and copy where the last axis stays last."""
    source, out, order = op.source, op.out, op.permutation
    dims = _spanned(out) or [out.rank - 1]
    turned = max(dims, key=lambda dim: order[dim])
    if turned != dims[-1]:
        inner = [turned, dims[-1]]
    else:
        inner = dims[-1:]
        for dim in reversed(dims[:-1]):
            inner = [dim, *inner] if order[dim] < order[inner[0]] else inner
    outer = [dim for dim in dims if dim not in inner]
    with b.loops([out.shape[dim] for dim in outer]) as position:
        for dim, index in zip(outer, position, strict=True):
            source, out = source.at(order[dim], index), out.at(dim, index)
        source, out = source.seen_as(sorted(order[dim] for dim in inner)), out.seen_as(inner)
        if turned == dims[-1]:
            b.op("copy", source, out=out)
        else:
            b.keep(replace(op, source=source, out=out, permutation=(1, 0)))


def _reshape(b: Rewriter, op: s.Reshape) -> None:
    source, out = (region.squeezed() for region in op.regions)
    if source.rank == out.rank and all(map(b.facts.equal, source.shape, out.shape)):
        b.op("copy", source, out=out)
        return
    if None in source.static_shape + out.static_shape:
        raise CompileError("a reshape needs shapes that are known at compile time", op)
    if _is_unpadded(b, source) and _is_unpadded(b, out):
        b.keep(replace(op, source=source, out=out))
        return
    # Copy the longest runs that lie within a row on both sides.
    run = math.gcd(int(source.shape[-1]), int(out.shape[-1]))
    with b.loop(math.prod(map(int, out.shape)) // run) as index:
        b.op("copy", _run_at(source, index * run, run), out=_run_at(out, index * run, run))


def _is_unpadded(b: Rewriter, region: Region) -> bool:
    """Whether a region will be one aligned run of elements, whatever `lay_out_buffers` decides."""
    has_whole_rows = layout.padded_strides(region.buffer) == layout.strides(region.buffer)
    return (
        has_whole_rows
        and region.dtype != "bool"
        and region.is_contiguous()
        and b.facts.starts_on_block(region)
    )


def _run_at(region: Region, flat_index: ir.Expr, length: int) -> Region:
    shape = [int(extent) for extent in region.shape]
    for dim, extent in enumerate(shape):
        index = tile_ir.simplify(flat_index // math.prod(shape[dim + 1 :]) % extent)
        region = region.narrowed(dim, index, length if dim == len(shape) - 1 else 1)
    return region.seen_as([len(shape) - 1])


def _arange(b: Rewriter, op: s.Arange) -> None:
    out = op.out
    offset, *steps = map(tile_ir.as_expr, (op.offset, *op.steps))
    dims = _spanned(out) or [out.rank - 1]
    out, steps = out.seen_as(dims), [steps[dim] for dim in dims]
    is_scalar = vector_dtype(b, op) is None
    if is_scalar and not is_few(b, op):
        strides, sizes = [*map(tile_ir.const_int, steps)], b.facts.largest_shape(out)
        reach = sum(abs(2**31 if n is None else n) * size for n, size in zip(strides, sizes, strict=True))
        if not b.limit and (reach < 2**31 or layout.bits(out.dtype) < 64):
            narrow = tuple(converted(step, "int32") for step in steps)
            b.emit(replace(op, out=(counted := b.temp(out, "int32")), offset=0, steps=narrow))
            b.op("add", b.op("cast", counted, out=out), converted(offset, out.dtype), out=out)
            return
        warn_scalar(b, f"the vector unit cannot count in {out.dtype}")
    looped = out.rank if is_scalar else max(out.rank - 3, 0)
    with b.loops(out.shape[:looped]) as position:
        for dim, index in enumerate(position):
            out, offset = out.at(dim, index), offset + converted(index, tile_ir.dtype_of(offset)) * steps[dim]
        if is_scalar:
            b.store(out, [0] * looped, converted(offset, out.dtype))
        else:
            rest = out.seen_as(range(looped, out.rank))
            b.keep(replace(op, out=rest, offset=offset, steps=tuple(steps[looped:])))


def _gather(b: Rewriter, op: s.Gather) -> None:
    op = squeezed(op)
    source, indices, out = op.source, op.indices, op.out
    if _has_library_function(b, op):
        b.keep(replace(op, indices=b.cast(indices, "int32")))
        return
    with b.loops(out.shape) as position:
        pick, size = b.bind(converted(indices.load(position), "int32"), "index"), source.shape[-1]
        message = f"this gathers from outside a row of {source.name}"
        shown = {"the index": pick, "the size": size}
        b.keep(*Check(tirx.Or(pick < 0, pick >= size), message, op.span, shown).statements())
        b.store(out, position, source.load([*position[:-1], pick]))


def _interleave(b: Rewriter, op: s.Interleave) -> None:
    op = squeezed(op)
    out, count = op.out, len(op.parts)
    if _has_library_function(b, op, count == 2 and out.static_shape[-1] is not None):
        b.keep(op)
        return
    with b.loops(op.parts[0].shape) as position:
        for channel, source in enumerate(op.parts):
            b.store(out, [*position[:-1], position[-1] * count + channel], source.load(position))


def _deinterleave(b: Rewriter, op: s.Deinterleave) -> None:
    """The library takes out one channel at a time."""
    op = squeezed(op)
    source, count = op.source, op.channels
    first = int(op.index_mode == "CHANNEL_1")
    for channel, out in enumerate(op.outs, first):
        if _has_library_function(b, op, count == 2):
            b.keep(s.Deinterleave(source, out, 2, "CHANNEL_1" if channel else "CHANNEL_0", span=op.span))
            continue
        with b.loops(out.shape) as position:
            b.store(out, position, source.load([*position[:-1], position[-1] * count + channel]))


RECIPES: dict[str, Rule] = {
    "concat": _concat,
    "pad": _pad,
    "flip": _flip,
    "transpose": _transpose,
    "reshape": _reshape,
    "arange": _arange,
    "gather": _gather,
    "interleave": _interleave,
    "deinterleave": _deinterleave,
}
