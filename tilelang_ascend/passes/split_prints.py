"""A device prints one value at a time. Once a print has its core, it becomes one op for each value."""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.prints import is_print
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Region, dtype_of
from tilelang_ascend.tile_ir.debug_ops import Print, PrintValue
from tilelang_ascend.tile_ir.numbers import converted


def split_prints(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not any(map(is_print, tile_ir.walk(func.body))):
        return func
    return func.with_body(tile_ir.rewrite_ops(Print, func.body, _parts), func.span)


def _parts(op: Print) -> list[PrintValue]:
    """The simulator joins the parts into one line. A last text that has no value gets a zero to stand by."""
    (*texts, last), formats = op.texts, op.formats
    parts = []
    for value, text, spec in zip(op.shown, texts, formats, strict=False):
        if not isinstance(value, Region) and dtype_of(value) in ("uint8", "uint16", "uint32"):
            value = converted(value, "int64")  # HIVM's integers have no sign
        parts.append(PrintValue(value, text, format=spec, part="value", span=op.span))
    if len(op.shown) > len(formats):
        return [*parts, PrintValue(op.shown[-1], last, op.hex, span=op.span)]
    return [*parts, PrintValue(tile_ir.as_expr(0), last, part="text", span=op.span)]
