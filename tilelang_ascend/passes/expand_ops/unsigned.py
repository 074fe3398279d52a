"""Recipes for uint16 and uint32, whose sign the A2's library does not know, and for high products."""

from __future__ import annotations

from tvm import ir, tirx

from tilelang_ascend.passes.expand_ops.formulas import evaluate
from tilelang_ascend.rewrite.dtypes import vector_dtype, working_dtype
from tilelang_ascend.rewrite.pieces import as_signed, in_strips
from tilelang_ascend.rewrite.rewriter import Rewriter, Rule
from tilelang_ascend.tile_ir import Region
from tilelang_ascend.tile_ir import signatures as s
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import converted, is_unsigned, limits
from tilelang_ascend.tile_ir.products import high_product_by_halves


def takes(b: Rewriter, op: s.Producer) -> bool:
    if working_dtype(op) not in ("uint16", "uint32") or vector_dtype(b, op):
        return False
    if isinstance(op, s.Reduce):  # the other modes become these
        return op.mode in ("sum", "prod", "max", "min", "xori", "ori") and not op.accumulate
    return isinstance(op, s.Compare | s.Scan) or op.name in ("max", "min")


def on_signed(b: Rewriter, op: s.Producer) -> None:
    is_ordered = getattr(op, "mode", op.name) in ("max", "min", "lt", "le", "gt", "ge")
    in_strips(b, op, lambda b, strip: as_signed(b, strip, _in_signed_order if is_ordered else Rewriter.emit))


def _in_signed_order(b: Rewriter, op: s.Producer) -> None:
    """With their top bits flipped, signed integers are in the order of the unsigned ones."""
    dtype = working_dtype(op)
    top = converted(limits(dtype)[0], dtype)
    tiles = {id(x): x for x in op.values if isinstance(x, Region)}
    for tile in tiles.values():
        b.op("add", tile, top, out=tile)
    b.emit(op.with_values([x if isinstance(x, Region) else x + top for x in op.values]))
    if not isinstance(op, s.Compare):
        b.op("add", op.out, top, out=op.out)


def _high_product(b: Rewriter, op: s.BinaryOp) -> None:
    out, width = op.out, bits(op.out.dtype)
    unsigned = is_unsigned(out.dtype)
    if width <= 16:
        product = b.op("mul", b.cast(op.x, "int32"), b.cast(op.y, "int32"), out=b.temp(out, "int32"))
        b.op("cast", b.op("shr", product, width, out=product), out=out)
        return

    def by_halves(b: Rewriter, op: s.Producer) -> None:
        names = [tirx.Var("x", x.dtype) if isinstance(x, Region) else x for x in op.values]
        tiles: dict[ir.Expr, Region] = {
            name: x for name, x in zip(names, op.values, strict=True) if isinstance(x, Region)
        }
        evaluate(b, [high_product_by_halves(names[0], names[1], unsigned)], tiles, [op.out])

    if width == 64 and not b.has_registers:
        b.keep(op)
    elif unsigned:
        as_signed(b, op, by_halves)
    else:
        by_halves(b, op)


RECIPES: dict[str, Rule] = {"mulhi": lambda b, op: in_strips(b, op, _high_product)}
