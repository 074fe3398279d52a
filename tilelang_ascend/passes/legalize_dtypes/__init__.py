"""Give every op a dtype that it has a library function for, by converting around it."""

from __future__ import annotations

import functools
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend.errors import CompileError
from tilelang_ascend.options import Options
from tilelang_ascend.passes.legalize_dtypes.casts import convert
from tilelang_ascend.passes.legalize_dtypes.masks import store_in_bytes, unpackable_masks
from tilelang_ascend.rewrite.dtypes import check_dtypes, vector_dtype, working_dtype
from tilelang_ascend.rewrite.pieces import by_element, in_dtype, in_strips, is_few, squeezed, warn_scalar
from tilelang_ascend.rewrite.rewriter import Rewriter, apply_rule
from tilelang_ascend.tile_ir import Region, Space, TileOp, layout
from tilelang_ascend.tile_ir.numbers import constant
from tilelang_ascend.tile_ir.ops import COMPARISONS
from tilelang_ascend.tile_ir.signatures import (
    Atomic,
    Broadcast,
    Cast,
    Compare,
    Copy,
    CubeOp,
    Elementwise,
    Move,
    Producer,
    Select,
    Shift,
)

_FROM_L0C = {"float32": ("float32", "float16", "bfloat16"), "int32": ("int32",)}


def legalize_dtypes(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    return apply_rule(
        store_in_bytes(func, options, unpackable_masks(func)), options, _legalize, in_functions=True
    )


def _legalize(b: Rewriter, op: TileOp) -> None:
    if isinstance(op, CubeOp) or not isinstance(op, Producer):
        b.keep(op)
        return
    check_dtypes(b, op)
    if isinstance(op, Move):
        _copy(b, op)
    elif isinstance(op, Cast):
        in_strips(b, squeezed(op), convert)
    elif isinstance(op, Elementwise) and any(_cannot_broadcast(x, op.out) for x in op.sources):
        in_strips(b, op, _broadcast_in_float16)
    elif isinstance(op, Broadcast) and isinstance(op.x, Region) and not op.x.broadcast_dims(op.out):
        _copy(b, Copy(op.x, op.out, span=op.span))
    elif (dtype := vector_dtype(b, op)) is None:
        if not is_few(b, op):
            warn_scalar(b, f"the vector unit has no {op.name} for {working_dtype(op)}")
        in_strips(b, op, _by_element)
    elif isinstance(op, Shift) and isinstance(op.y, Region) and op.round:
        warn_scalar(b, "the vector unit rounds only a shift of a whole tile by one amount")
        _by_element(b, op)
    elif dtype == working_dtype(op):
        b.keep(op)
    else:
        in_strips(b, op, functools.partial(in_dtype, dtype=dtype))


def _copy(b: Rewriter, op: Move) -> None:
    source, out = op.source, op.out
    stored = tuple(layout.stored_dtype(region.buffer) for region in op.regions)
    if source.space is Space.UB and out.space is Space.L1:
        b.keep(replace(op, source=b.cast(source, out.dtype)))
    elif any(layout.is_fractal(region.buffer) for region in op.regions):
        _check_cube_copy(op)
        b.keep(op)
    elif isinstance(op, Atomic) and out.dtype not in op.info.native:
        raise CompileError(
            f"there is no atomic {op.kind} on {out.dtype}",
            op,
            f"T.atomic_{op.kind} takes a tensor of {', '.join(sorted(op.info.native))}",
        )
    elif source.space is out.space and source.dtype != out.dtype:
        b.op("cast", source, out=out)
    elif stored == ("bool", "bool"):
        b.op("or", source, source, out=out)
    elif stored[0] == stored[1]:
        b.keep(op)
    else:
        in_strips(b, op, _convert_beside_gm)


def _check_cube_copy(op: Move) -> None:
    source, out = op.source, op.out
    unchanged = (source.dtype,) if 8 <= layout.bits(source.dtype) <= 32 else ()
    possible = _FROM_L0C.get(source.dtype, ()) if source.space is Space.L0C else unchanged
    if out.dtype not in possible:
        route = f"a copy from {source.space.name} to {out.space.name}"
        raise CompileError(
            f"{route} cannot turn {source.dtype} into {out.dtype}",
            op,
            hint=f"it can write {', '.join(possible)}" if possible else "the cube takes 8 to 32 bits",
        )


def _convert_beside_gm(b: Rewriter, op: Move) -> None:
    source, out = op.source, op.out
    if source.space.is_global:
        loaded = b.temp(out, layout.stored_dtype(source.buffer))
        b.keep(replace(op, out=loaded))
        b.op("copy", loaded, out=out)
    else:
        b.keep(replace(op, source=b.cast(b.cast(source, out.dtype), layout.stored_dtype(out.buffer))))


def _cannot_broadcast(source: Region, out: Region) -> bool:
    """Bits and bytes are spread as f16. The vendor would do that too, but in buffers that no flag guards."""
    return layout.bits(source.dtype) <= 8 and bool(source.broadcast_dims(out))


def _broadcast_in_float16(b: Rewriter, op: Elementwise) -> None:
    out = op.out

    def spread(source: Region, target: Region) -> Region:
        wide = b.op("brc", b.cast(source, "float16"), out=b.temp(out, "float16"))
        return b.op("cast", wide, out=target)

    if isinstance(op, Broadcast):
        spread(op.x, out)
        return
    narrow = {id(x): spread(x, b.temp(out, x.dtype)) for x in op.sources if _cannot_broadcast(x, out)}
    b.emit(op.with_ins(narrow.get(id(x), x) for x in op.ins))


def _by_element(b: Rewriter, op: Producer) -> None:
    """Scalar code cannot reach the bits of a mask, so it works on bytes."""
    if isinstance(op, Compare):
        flags = b.temp(op.out, "int8")
        compare = COMPARISONS[op.mode]
        by_element(b, replace(op, out=flags), lambda x, y: tirx.Cast("int8", compare(x, y)))
        b.op("cast", flags, out=op.out)
    elif isinstance(op, Select):
        on_bytes = replace(op, mask=b.cast(op.mask, "int8"))
        by_element(b, on_bytes, lambda flag, x, y: tirx.Select(tirx.NE(flag, constant(0, "int8")), x, y))
    elif isinstance(op, Shift) and op.round:
        by_element(b, op, _shift_to_nearest)
    else:
        assert op.info.element is not None, op.name
        by_element(b, op, op.info.element)


def _shift_to_nearest(x: ir.Expr, amount: ir.Expr) -> ir.Expr:
    zero, one = (constant(number, str(x.ty.dtype)) for number in (0, 1))
    last_out = tirx.BitwiseAnd(tirx.RShift(x, tirx.Max(amount, one) - one), one)
    return tirx.RShift(x, amount) + tirx.Select(amount > zero, last_out, zero)
