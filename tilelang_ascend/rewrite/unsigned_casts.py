"""Conversions between floats and unsigned integers of 16 bits or more, made of signed ones."""

from __future__ import annotations

from tilelang_ascend.rewrite.rewriter import Rewriter
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import limits
from tilelang_ascend.tile_ir.signatures import Cast


def float_to_unsigned(b: Rewriter, op: Cast) -> None:
    """The value up to the top bit fits once it is negated, and the rest saturates just below that bit."""
    out, top = op.out, 2.0 ** (bits(op.out.dtype) - 1)
    signed, real = out.dtype.removeprefix("u"), b.temp(out, "float32")
    b.op("cast", b.cast(op.source, "float32"), out=real, round_mode=op.round_mode)
    first = b.op("min", b.op("max", real, 0, out=real), top, out=b.temp(real))
    rest = b.op("cast", b.op("sub", real, first, out=real), out=b.temp(out, signed))
    b.op("sub", rest, b.cast(b.op("mul", first, -1, out=first), signed), out=rest)
    b.op("bitcast", rest, out=out)


def widen_unsigned(b: Rewriter, op: Cast) -> None:
    """To a float, or to a wider integer."""
    source, out, mode = op.source, op.out, op.round_mode
    signed = b.cast(source, source.dtype.removeprefix("u"))
    if source.dtype != "uint64":
        value = b.op("cast", signed, out=b.temp(source, f"int{2 * bits(source.dtype)}"))
        b.op("and", value, limits(source.dtype)[1], out=value)
        b.op("cast", value, out=out, round_mode=mode)
        return
    # With the top bit set, convert half of it. The bit that is lost still says that it is not exact.
    half = b.op("shr", source, 1, out=b.temp(source))
    b.op("or", half, b.op("and", source, 1, out=b.temp(source)), out=half)
    large = b.op("cast", b.cast(half, "int64"), out=b.temp(out, "float32"), round_mode=mode)
    small = b.op("cast", signed, out=b.temp(large), round_mode=mode)
    is_large = b.op("cmp", small, 0, out=b.temp(out, "bool"), mode="lt")
    result = out if out.dtype == "float32" else small
    b.op("select", is_large, b.op("add", large, large, out=large), small, out=result)
    if result is not out:
        b.op("cast", result, out=out, round_mode=mode)
