"""Recipes for div, mod, floordiv and floormod. The vector unit has only a rounded quotient of floats."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tilelang_ascend.legalize.builder import Builder, Operand, Rule
from tilelang_ascend.legalize.dtypes import working_dtype
from tilelang_ascend.legalize.pieces import in_dtype, in_strips
from tilelang_ascend.tir import Region, TileOp
from tilelang_ascend.tir.layout import bits
from tilelang_ascend.tir.numbers import is_float, value_of

_LARGEST = float(np.finfo(np.float32).max)
# Each step takes 23 bits off the quotient, which has at most 128.
_REMAINDER_STEPS = 6


def _divide(b: Builder, op: TileOp) -> None:
    dtype, (x, y), out = working_dtype(op), op.ins, op.outs[0]
    divisor = value_of(y)
    is_power_of_two = isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1
    if is_float(dtype) and op.name != "div":
        in_dtype(b, op, "float32", _floor_quotient if op.name == "floordiv" else _remainder)
    elif op.name.startswith("floor") and is_power_of_two and dtype in ("int16", "int32"):
        shift = int(divisor or 1).bit_length() - 1
        if op.name == "floordiv":
            b.op("shr", x, shift, out=out)
        else:
            multiple = b.op("shr", x, shift, out=b.temp(out))
            b.op("sub", x, b.op("shl", multiple, shift, out=multiple), out=out)
    elif dtype == "int32":
        _divide_words(b, op)
    elif bits(dtype) <= 16 and not is_float(dtype):
        result = b.temp(out, "float32")
        _divide_short(b, replace(op, ins=(b.cast(x, "float32"), b.cast(y, "float32")), outs=(result,)))
        b.op("cast", b.cast(result, "int32"), out=out, round_mode="rint")
    else:
        b.keep(op)


def _divide_short(b: Builder, op: TileOp) -> None:
    """An f32 quotient of 16-bit integers is never rounded up to a whole number."""
    (x, y), out, wants_quotient = op.ins, op.outs[0], op.name.endswith("div")
    quotient = b.op("div", x, y, out=out if wants_quotient else b.temp(out))
    b.op("floor" if op.name.startswith("floor") else "trunc", quotient, out=quotient)
    if not wants_quotient:
        b.op("sub", x, b.op("mul", quotient, y, out=quotient), out=out)


def _divide_words(b: Builder, op: TileOp) -> None:
    """Two f32 estimates leave less than the divisor, of either sign. A third step corrects that sign."""
    (x, y), out = op.ins, op.outs[0]
    divisor, real, step = b.cast(y, "float32"), b.temp(out, "float32"), b.temp(out)
    quotient, rest = b.op("brc", 0, out=b.temp(out)), b.op("brc", x, out=b.temp(out))

    def rest_as_float() -> Region:
        return b.op("cast", rest, out=real, round_mode="rint")

    def take(count: Region) -> None:
        b.op("cast", count, out=step, round_mode="trunc")
        b.op("add", quotient, step, out=quotient)
        b.op("sub", rest, b.op("mul", step, y, out=step), out=rest)

    def clamp(tile: Region, low: float, high: float) -> Region:
        return b.op("min", b.op("max", tile, low, out=tile), high, out=tile)

    for _ in range(2):
        take(b.op("div", rest_as_float(), divisor, out=real))
    rest_as_float()
    if op.name.startswith("floor"):
        take(clamp(b.op("mul", real, divisor, out=real), -1, 0))
    else:
        overshot = clamp(b.op("mul", real, b.cast(x, "float32"), out=b.temp(real)), -1, 0)
        direction = clamp(b.op("mul", real, divisor, out=real), -1, 1)
        take(b.op("mul", direction, b.op("abs", overshot, out=overshot), out=real))
    b.op("copy", quotient if op.name.endswith("div") else rest, out=out)


def _halves(b: Builder, x: Region) -> tuple[Region, Region]:
    """Two terms of 12 bits each that add up to `x`, so that a product of two such terms is exact."""
    word = b.op("bitcast", x, out=b.temp(x, "int32"))
    b.op("shl", b.op("shr", word, 12, out=word), 12, out=word)
    high = b.op("bitcast", word, out=b.temp(x))
    return high, b.op("sub", x, high, out=b.temp(x))


def _finite_halves(b: Builder, y: Operand, like: Region) -> tuple[Region, Region]:
    """An infinite divisor goes no times into anything, and 0 times it must be 0."""
    finite = b.op("min", y, _LARGEST, out=b.temp(like))
    return _halves(b, b.op("max", finite, -_LARGEST, out=finite))


def _subtract_product(b: Builder, rest: Region, quotient: Region, divisor: tuple[Region, Region]) -> None:
    product = b.temp(rest)
    for left in _halves(b, quotient):
        for right in divisor:
            b.op("sub", rest, b.op("mul", left, right, out=product), out=rest)


def _have_opposite_signs(b: Builder, x: Region, y: Operand) -> Region:
    signed = b.op("brc", y, out=b.temp(x))
    mask = b.op("cmp", signed, 0, out=b.temp(x, "bool"), mode="lt")
    b.op("select", mask, b.op("neg", x, out=signed), x, out=signed)
    return b.op("cmp", signed, 0, out=mask, mode="lt")


def _floor_quotient(b: Builder, op: TileOp) -> None:
    """The division may round up to a whole number, as 1 / 0.1 does. The exact remainder shows it."""
    (x, y), out = op.ins, op.outs[0]
    rest = b.op("brc", x, out=b.temp(out))
    quotient = b.op("div", rest, y, out=b.temp(out))
    _subtract_product(b, rest, b.op("floor", quotient, out=quotient), _finite_halves(b, y, out))
    is_over = _have_opposite_signs(b, rest, y)
    b.op("select", is_over, b.op("sub", quotient, 1, out=rest), quotient, out=out)


def _remainder(b: Builder, op: TileOp) -> None:
    """Exact, like C's fmod. It is NaN if the quotient overflows."""
    (x, y), out = op.ins, op.outs[0]
    dividend, size = b.op("brc", x, out=b.temp(out)), b.op("abs", y, out=b.temp(out))
    rest, halves, other = b.op("abs", dividend, out=b.temp(out)), _finite_halves(b, size, out), b.temp(out)
    with b.loop(_REMAINDER_STEPS):
        _subtract_product(b, rest, b.op("trunc", b.op("div", rest, size, out=other), out=other), halves)
    mask = b.op("cmp", rest, 0, out=b.temp(out, "bool"), mode="lt")
    b.op("select", mask, b.op("add", rest, size, out=other), rest, out=rest)
    b.op("cmp", dividend, 0, out=mask, mode="lt")
    b.op("select", mask, b.op("neg", rest, out=other), rest, out=rest)
    if op.name == "floormod":
        b.op("select", _have_opposite_signs(b, rest, y), b.op("add", rest, y, out=other), rest, out=rest)
    b.op("copy", rest, out=out)


RECIPES: dict[str, Rule] = dict.fromkeys(
    ("div", "mod", "floordiv", "floormod"), lambda b, op: in_strips(b, op, _divide)
)
