"""Recipes for shifts. The A2's instruction shifts a whole tile by one amount, and always keeps the sign."""

from __future__ import annotations

from dataclasses import replace

from tvm import tirx

from tilelang_ascend.rewrite.dtypes import vector_dtype
from tilelang_ascend.rewrite.pieces import as_signed, in_dtype, in_strips
from tilelang_ascend.rewrite.rewriter import Operand, Rewriter, Rule
from tilelang_ascend.tile_ir import Region, dtype_of, simplify
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import constant, converted, is_unsigned, value_of
from tilelang_ascend.tile_ir.signatures import Shift


def _shift(b: Rewriter, op: Shift) -> None:
    """As in NumPy, a negative amount, or one of the width or more, shifts every bit out."""
    amount, out = op.y, op.out
    width = bits(out.dtype)
    is_inside: Operand
    if isinstance(amount, Region):
        excess = b.op("shr", amount, width.bit_length() - 1, out=b.temp(amount))
        is_inside = b.op("cmp", excess, 0, out=b.temp(amount, "bool"), mode="eq")
        amount = b.op("select", is_inside, amount, width - 1, out=excess)
    else:
        is_inside = simplify(tirx.And(amount >= 0, amount < width))
        if b.facts.proves(is_inside):
            _within_width(b, op)
            return
        amount = simplify(tirx.Select(is_inside, amount, constant(width - 1, dtype_of(amount))))
    _within_width(b, replace(op, y=amount))
    if op.name == "shl" or is_unsigned(out.dtype) or op.round:  # no sign fills the bits
        if isinstance(is_inside, Region):
            b.op("mul", out, b.op("select", is_inside, 1, 0, out=excess), out=out)
        else:
            b.op("mul", out, simplify(tirx.Cast(out.dtype, is_inside)), out=out)


def _within_width(b: Rewriter, op: Shift) -> None:
    dtype, by_tile = op.out.dtype, isinstance(op.y, Region)
    if op.round or bits(dtype) == 64 or b.has_registers or (vector_dtype(b, op) and not by_tile):
        b.keep(op)
    elif bits(dtype) == 8:
        in_dtype(b, op, "int16", _within_width)
    elif is_unsigned(dtype):
        as_signed(b, op, _within_width if op.name == "shl" else _right_with_zeros)
    elif op.name == "shl":
        b.op("mul", op.x, _power_of_two(b, op.y), out=op.out)
    else:
        _right_by_tile(b, op)


def _power_of_two(b: Rewriter, exponent: Region) -> Region:
    """From the bits of a float. It is negative at first, since the cast cannot give the top bit alone."""
    dtype = exponent.dtype
    real, bias, place = ("float16", 32 + 15, 10) if dtype == "int16" else ("float32", 256 + 127, 23)
    word = b.op("add", exponent, bias, out=b.temp(exponent))
    b.op("cast", b.op("bitcast", b.op("shl", word, place, out=word), out=b.temp(word, real)), out=word)
    return b.op("neg", word, out=word)


def _right_by_tile(b: Rewriter, op: Shift) -> None:
    """Each 16 bits are multiplied by a power of two in float32, which is exact, and rounded down."""
    x, out = op.x, op.out
    word = b.op("sub", 127, b.cast(op.y, "int32"), out=b.temp(op.y, "int32"))
    factor = b.op("bitcast", b.op("shl", word, 23, out=word), out=b.temp(word, "float32"))
    real = b.temp(out, "float32")

    def scale(part: Operand, result: Region) -> Region:
        b.op("mul", b.op("cast", part, out=real), factor, out=real)
        return b.op("cast", real, out=result, round_mode="floor")

    if out.dtype == "int16":
        scale(x, out)
        return
    low = b.op("and", x, 2**16 - 1, out=b.temp(out))
    high = b.op("sub", x, low, out=b.temp(out))
    b.op("add", scale(high, high), scale(low, low), out=out)


def _right_with_zeros(b: Rewriter, op: Shift) -> None:
    """Shift with the sign, and clear the bits that came in."""
    amount, out, width = op.y, op.out, bits(op.out.dtype)
    kept: Operand
    if isinstance(amount, Region):
        kept = _power_of_two(b, b.op("sub", width - 1, amount, out=b.temp(amount)))
        b.op("sub", b.op("add", kept, kept, out=kept), 1, out=kept)
    elif (known := value_of(amount)) is not None:
        kept = constant(2 ** (width - int(known)) - 1, out.dtype)
    else:
        ones = constant(-1, f"uint{width}")
        kept = converted(tirx.RShift(ones, converted(amount, dtype_of(ones))), out.dtype)
    _within_width(b, op)
    b.op("and", out, kept, out=out)


RECIPES: dict[str, Rule] = dict.fromkeys(("shl", "shr"), lambda b, op: in_strips(b, op, _shift))
