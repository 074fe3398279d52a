"""A device prints one value at a time. Once a print has its core, it becomes one op for each value."""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.prints import is_print
from tilelang_ascend.options import Options
from tilelang_ascend.rewrite.rewriter import dtype_of
from tilelang_ascend.tile_ir import Region, TileOp
from tilelang_ascend.tile_ir.numbers import converted


def split_prints(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not any(map(is_print, tile_ir.walk(func.body))):
        return func
    return tile_ir.rewrite_ops(func, lambda op: _parts(op) if "texts" in op.attrs else None)


def _parts(op: TileOp) -> list[TileOp]:
    """The simulator joins the parts into one line. A last text that has no value gets a zero to stand by."""
    (*texts, last), formats = op.attrs["texts"], op.attrs["formats"]
    parts = []
    for value, text, spec in zip(op.ins, texts, formats, strict=False):
        if not isinstance(value, Region) and dtype_of(value) in ("uint8", "uint16", "uint32"):
            value = converted(value, "int64")  # HIVM's integers have no sign
        attrs = {"message": text, "part": "value", "format": spec}
        parts.append(TileOp("print", (value,), attrs=attrs, span=op.span))
    if len(op.ins) > len(formats):
        value, attrs = op.ins[-1], {"message": last, "hex": op.attrs["hex"]}
    else:
        value, attrs = tile_ir.as_expr(0), {"message": last, "part": "text"}
    return [*parts, TileOp("print", (value,), attrs=attrs, span=op.span)]
