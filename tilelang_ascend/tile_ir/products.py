"""The high half of a product of two integers, as scalar expressions."""

from __future__ import annotations

from tvm import ir, tirx

from tilelang_ascend.tile_ir.buffers import dtype_of
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import constant, converted, is_unsigned


def high_product(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    """In a type of twice the width if there is one. That is how people write it too."""
    dtype = dtype_of(x)
    if bits(dtype) == 64:
        return high_product_by_halves(x, y, is_unsigned(dtype))
    wide = f"{'u' * is_unsigned(dtype)}int{max(2 * bits(dtype), 32)}"
    product = tirx.Mul(converted(x, wide), converted(y, wide))
    return tirx.Cast(dtype, tirx.RShift(product, constant(bits(dtype), wide)))


def high_product_by_halves(x: ir.Expr, y: ir.Expr, unsigned: bool) -> ir.Expr:
    """From the four products of halves. `unsigned` says how to read the operands, whatever their dtype."""
    dtype = dtype_of(x)
    half, low = constant(bits(dtype) // 2, dtype), constant(2 ** (bits(dtype) // 2) - 1, dtype)

    def upper(value: ir.Expr, is_signed: bool = not unsigned) -> ir.Expr:
        shifted = tirx.RShift(value, half)
        return shifted if is_signed or is_unsigned(dtype) else tirx.BitwiseAnd(shifted, low)

    x0, x1, y0, y1 = tirx.BitwiseAnd(x, low), upper(x), tirx.BitwiseAnd(y, low), upper(y)
    middle = tirx.Add(tirx.Mul(x1, y0), upper(tirx.Mul(x0, y0), is_signed=False))
    other = tirx.Add(tirx.Mul(x0, y1), tirx.BitwiseAnd(middle, low))
    return tirx.Add(tirx.Add(tirx.Mul(x1, y1), upper(middle)), upper(other))
