"""Recipes for div, mod, floordiv and floormod. The vector unit has only a rounded quotient of floats."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
from tvm import tirx

from tilelang_ascend.rewrite.dtypes import working_dtype
from tilelang_ascend.rewrite.pieces import in_dtype, in_strips
from tilelang_ascend.rewrite.rewriter import Operand, Rewriter, Rule
from tilelang_ascend.tile_ir import Region
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import constant, is_float, is_unsigned, value_of
from tilelang_ascend.tile_ir.signatures import BinaryOp

_LARGEST = float(np.finfo(np.float32).max)
# Each step takes 23 bits off the quotient, which has at most 128.
_REMAINDER_STEPS = 6
# A larger one has at most 277, and is taken off in stages of this factor, each of one step fewer.
_STAGE = 2.0**100


def _divide(b: Rewriter, op: BinaryOp) -> None:
    dtype, x, y, out = working_dtype(op), op.x, op.y, op.out
    divisor = value_of(y)
    is_power_of_two = isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1
    if is_float(dtype) and op.name != "div":
        remainder = functools.partial(_remainder, given_as=dtype)
        in_dtype(b, op, "float32", _floor_quotient if op.name == "floordiv" else remainder)
    elif (op.name.startswith("floor") or is_unsigned(dtype)) and is_power_of_two and bits(dtype) > 8:
        shift = int(divisor or 1).bit_length() - 1
        if op.name.endswith("div"):
            b.op("shr", x, shift, out=out)
        elif dtype not in ("int16", "int32"):
            b.op("and", x, 2**shift - 1, out=out)
        else:
            multiple = b.op("shr", x, shift, out=b.temp(out))
            b.op("sub", x, b.op("shl", multiple, shift, out=multiple), out=out)
    elif dtype == "int32":
        _divide_words(b, op)
    elif dtype == "uint32":
        _divide_unsigned_words(b, op)
    elif bits(dtype) <= 16 and not is_float(dtype):
        result = b.temp(out, "float32")
        _divide_short(b, replace(op, x=b.cast(x, "float32"), y=b.cast(y, "float32"), out=result))
        b.op("cast", b.cast(result, "int32"), out=out)
    else:
        b.keep(op)


def _by(divisor: Operand) -> dict[str, str]:
    """The mark of an op whose last operand is an integer divisor. The simulator follows where it is 0."""
    return {} if value_of(divisor) else {"mark": "divisor"}


def _divide_short(b: Rewriter, op: BinaryOp) -> None:
    """An f32 quotient of 16-bit integers is never rounded up to a whole number."""
    x, y, out, wants_quotient = op.x, op.y, op.out, op.name.endswith("div")
    quotient = b.op("div", x, y, out=out if wants_quotient else b.temp(out), **_by(y))
    b.op("floor" if op.name.startswith("floor") else "trunc", quotient, out=quotient)
    if not wants_quotient:
        b.op("sub", x, b.op("mul", quotient, y, out=quotient, **_by(y)), out=out)


def _divide_words(b: Rewriter, op: BinaryOp) -> None:
    """Two f32 estimates leave less than the divisor, of either sign. A third step corrects that sign."""
    x, y, out = op.x, op.y, op.out
    divisor, real, step = b.cast(y, "float32"), b.temp(out, "float32"), b.temp(out)
    quotient, rest = b.op("brc", 0, out=b.temp(out)), b.op("brc", x, out=b.temp(out))

    def rest_as_float() -> Region:
        return b.op("cast", rest, out=real)

    def take(count: Region) -> None:
        b.op("cast", count, out=step, round_mode="trunc")
        b.op("add", quotient, step, out=quotient)
        b.op("sub", rest, b.op("mul", step, y, out=step, **_by(y)), out=rest)

    def clamp(tile: Region, low: float, high: float) -> Region:
        return b.op("min", b.op("max", tile, low, out=tile), high, out=tile)

    for _ in range(2):
        take(b.op("div", rest_as_float(), divisor, out=real, **_by(y)))
    rest_as_float()
    if op.name.startswith("floor"):
        take(clamp(b.op("mul", real, divisor, out=real), -1, 0))
    else:
        overshot = clamp(b.op("mul", real, b.cast(x, "float32"), out=b.temp(real)), -1, 0)
        direction = clamp(b.op("mul", real, divisor, out=real), -1, 1)
        take(b.op("mul", direction, b.op("abs", overshot, out=overshot), out=real))
    b.op("copy", quotient if op.name.endswith("div") else rest, out=out)


def _divide_unsigned_words(b: Rewriter, op: BinaryOp) -> None:
    """Half the dividend can be divided with a sign. Twice that quotient is too small by at most 1."""
    x, y, out = op.x, op.y, op.out
    half = b.cast(b.op("shr", x, 1, out=b.temp(out)), "int32")
    # A divisor that has the top bit goes no times into that half, and nor does the least int32.
    divisor = (
        b.op("min", y, 2**31, out=b.temp(out))
        if isinstance(y, Region)
        else tirx.min(y, constant(2**31, "uint32"))
    )
    quotient = b.cast(b.op("div", half, b.cast(divisor, "int32"), out=b.temp(out, "int32")), "uint32")
    b.op("add", quotient, quotient, out=quotient)
    rest = b.op("sub", x, b.op("mul", quotient, y, out=b.temp(out)), out=b.temp(out))
    is_short = b.op("cmp", rest, y, out=b.temp(out, "bool"), mode="ge")
    if op.name.endswith("div"):
        b.op("select", is_short, b.op("add", quotient, 1, out=rest), quotient, out=out)
    else:
        b.op("select", is_short, b.op("sub", rest, y, out=quotient), rest, out=out)


def _halves(b: Rewriter, x: Region) -> tuple[Region, Region]:
    """Two terms of 12 bits each that add up to `x`, so that a product of two such terms is exact."""
    word = b.op("bitcast", x, out=b.temp(x, "int32"))
    b.op("shl", b.op("shr", word, 12, out=word), 12, out=word)
    high = b.op("bitcast", word, out=b.temp(x))
    return high, b.op("sub", x, high, out=b.temp(x))


def _finite_halves(b: Rewriter, y: Operand, like: Region) -> tuple[Region, Region]:
    """An infinite divisor goes no times into anything, and 0 times it must be 0."""
    finite = b.op("min", y, _LARGEST, out=b.temp(like))
    return _halves(b, b.op("max", finite, -_LARGEST, out=finite))


def _subtract_product(b: Rewriter, rest: Region, quotient: Region, divisor: tuple[Region, Region]) -> None:
    product = b.temp(rest)
    for left in _halves(b, quotient):
        for right in divisor:
            b.op("sub", rest, b.op("mul", left, right, out=product), out=rest)


def _have_opposite_signs(b: Rewriter, x: Region, y: Operand) -> Region:
    signed = b.op("brc", y, out=b.temp(x))
    mask = b.op("cmp", signed, 0, out=b.temp(x, "bool"), mode="lt")
    b.op("select", mask, b.op("neg", x, out=signed), x, out=signed)
    return b.op("cmp", signed, 0, out=mask, mode="lt")


def _floor_quotient(b: Rewriter, op: BinaryOp) -> None:
    """The division may round up to a whole number, as 1 / 0.1 does. The exact remainder shows it."""
    x, y, out = op.x, op.y, op.out
    rest = b.op("brc", x, out=b.temp(out))
    quotient = b.op("div", rest, y, out=b.temp(out))
    # As in NumPy, an infinity has no whole quotient, unless it is by zero. This is NaN there, and else 0.
    spoiler = b.op("sub", rest, rest, out=b.temp(out))
    if not value_of(y):
        is_zero = b.op("cmp", y, 0, out=b.temp(out, "bool"), mode="eq")
        b.op("select", is_zero, 0, spoiler, out=spoiler)
    b.op("sub", b.op("floor", quotient, out=quotient), spoiler, out=quotient)
    _subtract_product(b, rest, quotient, _finite_halves(b, y, out))
    is_over = _have_opposite_signs(b, rest, y)
    b.op("select", is_over, b.op("sub", quotient, 1, out=rest), quotient, out=out)


def _remainder(b: Rewriter, op: BinaryOp, given_as: str) -> None:
    """Exact, like C's fmod. A quotient that could overflow is first cut down by multiples of the divisor."""
    x, y, out = op.x, op.y, op.out
    dividend, size = b.op("brc", x, out=b.temp(out)), b.op("abs", y, out=b.temp(out))
    rest, other = b.op("abs", dividend, out=b.temp(out)), b.temp(out)
    may_overflow = given_as != "float16" and abs(value_of(y) or 0) < 1
    with b.loop(3 if may_overflow else 1) as stage:
        multiple = b.temp(out) if may_overflow else size
        for last in (0, 1) if may_overflow else ():
            factor = tirx.Select(stage <= last, constant(_STAGE, "float32"), constant(1, "float32"))
            b.op("mul", multiple if last else size, factor, out=multiple)
        halves = _finite_halves(b, multiple, out)
        with b.loop(_REMAINDER_STEPS - may_overflow):
            quotient = b.op("trunc", b.op("div", rest, multiple, out=other), out=other)
            _subtract_product(b, rest, quotient, halves)
    mask = b.op("cmp", rest, 0, out=b.temp(out, "bool"), mode="lt")
    b.op("select", mask, b.op("add", rest, size, out=other), rest, out=rest)
    sign = dividend
    if op.name == "floormod":
        sign = b.op("brc", y, out=b.temp(out))
        _with_sign(b, rest, dividend, other, out=rest)
        b.op("select", _have_opposite_signs(b, rest, y), b.op("add", rest, y, out=other), rest, out=rest)
    _with_sign(b, rest, sign, other, out=out)


def _with_sign(b: Rewriter, size: Region, sign: Region, work: Region, out: Region) -> None:
    """C's copysign, which unlike a comparison tells the two zeros apart."""
    b.op("or", b.op("abs", size, out=size), b.op("and", sign, -0.0, out=work), out=out)


RECIPES: dict[str, Rule] = dict.fromkeys(
    ("div", "mod", "floordiv", "floormod"), lambda b, op: in_strips(b, op, _divide)
)
