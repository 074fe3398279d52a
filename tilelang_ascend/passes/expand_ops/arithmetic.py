"""Recipes for arithmetic, rounding, comparisons and bit operations."""

from __future__ import annotations

from typing import get_args

from tilelang_ascend.rewrite.dtypes import vector_dtype, working_dtype
from tilelang_ascend.rewrite.pieces import in_dtype, in_strips
from tilelang_ascend.rewrite.rewriter import Operand, Rewriter, Rule
from tilelang_ascend.rewrite.unsigned_casts import float_to_unsigned, widen_unsigned
from tilelang_ascend.tile_ir import Region, dtype_of
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import is_float, is_unsigned, value_of
from tilelang_ascend.tile_ir.ops import FLOATS, OPS
from tilelang_ascend.tile_ir.signatures import (
    BinaryOp,
    Cast,
    Compare,
    MulAdd,
    RoundMode,
    Select,
    UnaryOp,
)

_ROUNDINGS: dict[str, RoundMode] = {mode: mode for mode in get_args(RoundMode) if mode != "odd"}


def _stripwise(recipe: Rule) -> Rule:
    return lambda b, op: in_strips(b, op, recipe)


def _neg(b: Rewriter, op: UnaryOp) -> None:
    b.op("mul", op.x, -1, out=op.out)


def _abs(b: Rewriter, op: UnaryOp) -> None:
    x, out = op.x, op.out
    if is_float(x.dtype):
        b.keep(op)
    elif is_unsigned(x.dtype):
        b.op("copy", x, out=out)
    else:
        b.op("max", x, b.op("neg", x, out=b.temp(out)), out=out)


def _relu(b: Rewriter, op: UnaryOp) -> None:
    if is_float(working_dtype(op)) or working_dtype(op) in op.info.native:
        b.keep(op)
    else:
        b.op("max", op.x, 0, out=op.out)


def _leaky_relu(b: Rewriter, op: BinaryOp) -> None:
    x, out = op.x, op.out
    sloped = b.op("mul", x, op.y, out=b.temp(out))
    slope = None if isinstance(op.y, Region) else value_of(op.y)
    if slope is not None and slope > 0:
        b.op("max" if slope <= 1 else "min", x, sloped, out=out)
    else:
        b.op("select", b.op("cmp", x, 0, out=b.temp(out, "bool"), mode="ge"), x, sloped, out=out)


def _silu(b: Rewriter, op: UnaryOp) -> None:
    b.op("mul", op.x, b.op("sigmoid", op.x, out=b.temp(op.out)), out=op.out)


def _mul_add(b: Rewriter, op: MulAdd) -> None:
    b.op("add", b.op("mul", op.x, op.y, out=b.temp(op.out)), op.z, out=op.out)


def _xor(b: Rewriter, op: BinaryOp) -> None:
    """The library's own does the same, but in scratch that we could not size."""
    out = op.out
    if vector_dtype(b, op):
        b.keep(op)
        return
    x, y = (v if isinstance(v, Region) else b.op("brc", v, out=b.temp(out)) for v in op.ins)
    both = b.op("and", x, y, out=b.temp(out))
    b.op("or", x, y, out=out)
    if is_float(out.dtype) or out.dtype not in OPS["sub"].native:
        b.op("and", out, b.op("not", both, out=both), out=out)
    else:
        b.op("sub", out, both, out=out)


def _round(b: Rewriter, op: UnaryOp) -> None:
    """The hardware rounds by converting f32 to f32."""
    if not is_float(working_dtype(op)):
        b.op("copy", op.x, out=op.out)
        return
    conversion = Cast(op.x, op.out, _ROUNDINGS[op.name], span=op.span)
    in_dtype(b, conversion, "float32", Rewriter.keep)


def _cast(b: Rewriter, op: Cast) -> None:
    """As on the hardware, converting a float to its own dtype rounds it to a whole number."""
    source, out, mode = op.source, op.out, op.round_mode
    if source.dtype == "uint64" and out.dtype in FLOATS:  # these two take ops that have recipes here
        in_strips(b, op, widen_unsigned)
    elif source.dtype in FLOATS and out.dtype == "uint64":
        in_strips(b, op, float_to_unsigned)
    elif source.dtype != out.dtype:
        b.keep(op)
    elif mode in _ROUNDINGS and (mode != "rint" or out.dtype == "float32"):
        b.op(mode, source, out=out)
    else:
        b.op("copy", source, out=out)


def _compare(b: Rewriter, op: Compare) -> None:
    x, y, out, mode = op.x, op.y, op.out, op.mode
    dtype = dtype_of(x)
    if mode == "ne" and is_float(dtype):  # the instruction is reported to be false on NaN
        b.op("not", b.op("cmp", x, y, out=out, mode="eq"), out=out)
    elif dtype == "int32" and mode not in ("eq", "ne") and not b.has_registers:  # A2 has only equality
        extreme = b.op("max" if mode in ("lt", "ge") else "min", x, y, out=b.temp(out, dtype))
        b.op("cmp", extreme, x, out=out, mode="eq" if mode in ("ge", "le") else "ne")
    else:
        b.keep(op)


def _select(b: Rewriter, op: Select) -> None:
    condition, yes, no = op.mask, op.yes, op.no
    if isinstance(condition, Region):
        b.keep(op)
    elif (known := value_of(condition)) is not None:
        b.op("brc", yes if known else no, out=op.out)
    else:
        with b.when(condition):
            b.op("brc", yes, out=op.out)
        with b.otherwise():
            b.op("brc", no, out=op.out)


def whole_power(b: Rewriter, x: Operand, exponent: int, out: Region) -> None:
    """x to a constant power, from 0 up, by squaring."""
    if exponent < 2:
        b.op("brc", x if exponent else 1, out=out)
        return
    steps = [factor for digit in f"{exponent:b}"[1:] for factor in ([None, x] if digit == "1" else [None])]
    partial, work = x, out if exponent.bit_count() == 1 else b.temp(out)
    for number, factor in enumerate(steps, 1):
        target = out if number == len(steps) else work
        partial = b.op("mul", partial, partial if factor is None else factor, out=target)


def integer_power(b: Rewriter, op: BinaryOp) -> None:
    """A negative power truncates to 0, unless the base is 1 or -1."""
    x, y, out = op.x, op.y, op.out
    known = value_of(y)
    if known is not None and known >= 0:
        whole_power(b, x, int(known), out)
        return
    base, rest = b.op("brc", x, out=b.temp(out)), b.op("brc", y, out=b.temp(out))
    half, factor = b.temp(out), b.temp(out)
    if not is_unsigned(out.dtype):
        mask = b.temp(out, "bool")
        b.op("cmp", b.op("abs", base, out=factor), 1, out=mask, mode="eq")
        b.op("select", mask, base, 0, out=factor)
        b.op("select", b.op("cmp", rest, 0, out=mask, mode="lt"), factor, base, out=base)
    b.op("brc", 1, out=out)
    with b.loop(bits(out.dtype)):
        # out *= 1 + (base - 1) * (the exponent's lowest bit)
        b.op("shr", rest, 1, out=half)
        b.op("sub", rest, b.op("add", half, half, out=factor), out=rest)
        b.op("mul", b.op("sub", base, 1, out=factor), rest, out=factor)
        b.op("mul", out, b.op("add", factor, 1, out=factor), out=out)
        b.op("mul", base, base, out=base)
        b.op("copy", half, out=rest)


RECIPES: dict[str, Rule] = {
    "neg": _neg,
    "abs": _stripwise(_abs),
    "relu": _relu,
    "leaky_relu": _stripwise(_leaky_relu),
    "silu": _stripwise(_silu),
    "mul_add": _stripwise(_mul_add),
    "xor": _stripwise(_xor),
    "cast": _cast,
    "cmp": _stripwise(_compare),
    "select": _select,
    **dict.fromkeys(_ROUNDINGS, _stripwise(_round)),
}
