"""Conversions between any two dtypes, as chains of those that the hardware has."""

from __future__ import annotations

from dataclasses import replace

from tilelang_ascend.errors import CompileError
from tilelang_ascend.rewrite.rewriter import Rewriter
from tilelang_ascend.rewrite.unsigned_casts import float_to_unsigned, widen_unsigned
from tilelang_ascend.tile_ir import Region
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import is_float, is_unsigned
from tilelang_ascend.tile_ir.ops import EIGHT_BIT_FLOATS
from tilelang_ascend.tile_ir.signatures import Cast

# The conversions that the library has. The first kind is exact, and takes only the mode "rint".
_EXACT = {
    "bool": ("float16", "bfloat16", "float32", "int16", "int32"),
    "int8": ("float16",),
    "uint8": ("float16",),
    "int16": ("float32",),
    "int32": ("int64",),
    "float16": ("float32",),
    "bfloat16": ("float32",),
    **dict.fromkeys(EIGHT_BIT_FLOATS, ("float32",)),
}
_ROUNDING = {
    "int16": ("float16",),
    "int32": ("float32",),
    "int64": ("float32",),
    "float16": ("int8", "uint8", "int16", "int32"),
    "bfloat16": ("int32",),
    "float32": ("float16", "bfloat16", "float32", "int16", "int32", "int64"),
}
_WRAPPING = {"int64": "int32", "int32": "int16"}


def convert(b: Rewriter, op: Cast) -> None:
    source, out, mode = op.source, op.out, op.round_mode
    start, end = source.dtype, out.dtype
    if mode == "odd" and (start, end) != ("float32", "float16") and end in _ROUNDING.get(start, ()):
        raise CompileError(f'round_mode="odd" converts float32 to float16, not {start} to {end}', op)
    if end in EIGHT_BIT_FLOATS:
        if mode != "rint":
            raise CompileError(f'a conversion to {end} rounds only with "rint", not "{mode}"', op)
        b.keep(replace(op, source=b.cast(source, "float32")))
    elif start in EIGHT_BIT_FLOATS and end != "float32":
        b.op("cast", b.cast(source, "float32"), out=out, round_mode=mode)
    elif start == end and not is_float(start):
        b.op("copy", source, out=out)
    elif end == "bool":
        b.op("cmp", source, 0, out=out, mode="ne")
    elif end in _EXACT.get(start, ()):
        b.keep(replace(op, round_mode="rint"))
    elif end in _ROUNDING.get(start, ()):
        b.keep(op)
    elif not is_float(start) and not is_float(end) and bits(end) <= bits(start):
        _narrow_integer(b, op)
    elif start == "float32" and bits(end) == 8:
        # Round once, to whole numbers. Those that fit a byte are exact in f16, and the rest saturate.
        b.op("cast", b.cast(b.cast(source, "int16", mode), "float16"), out=out)
    elif is_unsigned(start) and bits(start) > 8:
        widen_unsigned(b, op)
    elif is_float(start) and is_unsigned(end) and bits(end) > 8:
        float_to_unsigned(b, op)
    else:
        b.op("cast", b.cast(source, _next_step(start, end), mode), out=out, round_mode=mode)


def _next_step(start: str, end: str) -> str:
    """A dtype on the way, such that the value is rounded to the end's precision only once."""
    if is_unsigned(end) and bits(end) > 8:
        return end.removeprefix("u")
    return "float16" if bits(start) <= 8 else "float32"


def _narrow_integer(b: Rewriter, op: Cast) -> None:
    """Keep the low bits."""
    source, out = op.source, op.out
    signed = source.dtype.removeprefix("u")
    if bits(source.dtype) == bits(out.dtype):
        b.op("bitcast", source, out=out)
    elif source.dtype != signed:
        b.op("cast", b.cast(source, signed), out=out)
    elif out.dtype == _WRAPPING.get(signed):
        b.keep(replace(op, round_mode="truncwithoverflow"))
    elif signed == "int64" or bits(out.dtype) > 8:
        b.op("cast", b.cast(source, _WRAPPING[signed]), out=out)
    else:
        _low_byte(b, source, out)


def _low_byte(b: Rewriter, source: Region, out: Region) -> None:
    """The library's own wrapping to a byte needs large scratch. Bring the value into range instead."""
    low = b.temp(source)
    if is_unsigned(out.dtype):
        b.op("and", source, 255, out=low)
    else:
        b.op("add", b.op("and", b.op("add", source, 128, out=low), 255, out=low), -128, out=low)
    b.op("cast", b.cast(low, "float16"), out=out)
