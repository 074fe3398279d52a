"""Compute integers in as few bits as their values, or the bits that are used of them, allow.

Python's integers make `(packed[j] >> 4) - 8` an int32 expression. In int16 it takes half the time, and half
the conversions. Bytes go the other way: the vector unit has no arithmetic on them, so a chain of such steps
is done in int16 and converted only once. Likewise 64 bits become 32.
"""

from __future__ import annotations

from typing import Any

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import is_choice, is_integer
from tilelang_ascend.analysis.widths import Ranges, fits
from tilelang_ascend.passes.vectorize.lanes import NestPosition
from tilelang_ascend.tile_ir import const_int, dtype_of
from tilelang_ascend.tile_ir.exprs import loads, operands, with_operands
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import constant, converted, is_float, is_unsigned
from tilelang_ascend.tile_ir.ops import COMPARISON_MODES

HIGH_PRODUCT = "high_product"
"""The name of a call that only the evaluator of tiles ever sees."""
ir.register_op_attr(f"tirx.ascend.{HIGH_PRODUCT}", "TCallEffectKind", 1)  # pure

_ON_LOW_BITS = (
    tirx.Add,
    tirx.Sub,
    tirx.Mul,
    tirx.BitwiseAnd,
    tirx.BitwiseOr,
    tirx.BitwiseXor,
    tirx.BitwiseNot,
)
_EXACT_IN_FLOAT16 = 2048


class _TooWide(Exception):
    """The bits that are needed depend on more than the working type holds."""


def narrowed(expr: ir.Expr, scope: NestPosition) -> ir.Expr:
    """The same value, with the same loads."""
    if isinstance(expr, ir.TensorLoad | tirx.Let) or not _has_data(expr, scope):
        return expr
    for dtype in ("int16", "int32"):
        try:
            if (found := _Narrowing(dtype, scope).of(expr)) is not None:
                return found
        except _TooWide:
            continue
    old = operands(expr)
    new = [narrowed(part, scope) for part in old]
    return expr if all(a.same_as(b) for a, b in zip(old, new, strict=True)) else with_operands(expr, new)


def _has_data(expr: ir.Expr, scope: NestPosition) -> bool:
    """Whether it comes from tiles. Scalars and functions of the lanes alone cost little in any type."""
    return bool(scope.lanes_in(loads(expr)))


def _cast(dtype: str, expr: ir.Expr) -> ir.Expr:
    """A cast before it that lost none of these bits is left out."""
    while isinstance(expr, tirx.Cast) and is_integer(expr.value) and not is_float(dtype):
        if bits(dtype_of(expr)) < bits(dtype):
            break
        expr = expr.value
    return converted(expr, dtype)


def _plus(expr: ir.Expr, term: int) -> ir.Expr:
    if isinstance(expr, tirx.Add) and (earlier := const_int(expr.b)) is not None:
        expr, term = expr.a, term + earlier
    return tirx.Add(expr, constant(term, dtype_of(expr))) if term else expr


class _Narrowing:
    def __init__(self, dtype: str, scope: NestPosition) -> None:
        self.dtype, self.width, self.scope = dtype, bits(dtype), scope
        self.ranges = Ranges(scope.facts.bounds)

    def of(self, expr: Any) -> ir.Expr | None:
        """`expr` anew, if it is a step after which only a narrow integer is needed."""
        dtype = dtype_of(expr)
        if isinstance(expr, tirx.Cast) and is_integer(expr.value) and self._gains(expr.value):
            if is_float(dtype):
                return self._as_float(expr.value, dtype)
            if is_integer(expr) and bits(dtype) <= self.width:
                return _cast(dtype, self._low(expr.value, bits(dtype)))
        elif type(expr) in COMPARISON_MODES and is_integer(expr.a) and self.width == 16:
            sides = operands(expr)
            is_small = all(max(map(abs, self.ranges.of(side))) <= _EXACT_IN_FLOAT16 for side in sides)
            if is_small and any(map(self._steps, sides)):
                return type(expr)(*(self._as_float(side, "float16") for side in sides))
        elif is_integer(expr) and bits(dtype) <= self.width:
            is_result = bits(dtype) < 32 or isinstance(expr, tirx.BitwiseAnd | tirx.RShift)
            return _cast(dtype, self._low(expr, bits(dtype))) if is_result and self._gains(expr) else None
        return None

    def _steps(self, expr: ir.Expr) -> list[Any]:
        """The integer arithmetic on tiles that ends in `expr`."""
        if isinstance(expr, ir.TensorLoad) or not is_integer(expr) or not _has_data(expr, self.scope):
            return []
        earlier = [step for part in operands(expr) for step in self._steps(part)]
        return earlier if isinstance(expr, tirx.Cast) else [*earlier, expr]

    def _gains(self, expr: ir.Expr) -> bool:
        steps = self._steps(expr)
        widths = [bits(dtype_of(step)) for step in steps]
        by_lanes = any(isinstance(step, tirx.RShift) and self.scope.lanes_in(step.b) for step in steps)
        return by_lanes or max(widths, default=0) > self.width or (self.width == 16 and widths.count(8) > 1)

    def _exact(self, expr: ir.Expr) -> ir.Expr:
        if not fits(self.ranges.of(expr), self.dtype):
            raise _TooWide
        return self._low(expr, self.width)

    def _as_float(self, expr: ir.Expr, dtype: str) -> ir.Expr:
        value = self._exact(expr)
        is_widened = isinstance(value, tirx.Cast) and bits(dtype_of(value.value)) < self.width
        return converted(value.value if is_widened else value, dtype)

    def _low(self, expr: Any, need: int) -> ir.Expr:
        """An expression of the working type whose lowest `need` bits are those of `expr`."""
        dtype = dtype_of(expr)
        if not _has_data(expr, self.scope):
            return converted(expr, self.dtype)
        is_cast = isinstance(expr, tirx.Cast) and is_integer(expr.value)
        is_step = is_cast or is_choice(expr) or not isinstance(expr, ir.TensorLoad | ir.Call | tirx.Cast)
        if not is_step or (bits(dtype) == self.width and not is_cast and not self._gains(expr)):
            return self._leaf(expr, need)
        wraps = isinstance(expr, tirx.BitwiseNot) and is_unsigned(dtype)
        if need > bits(dtype) and (wraps or self.ranges.may_wrap(expr)):
            return self._extended(self._low(expr, bits(dtype)), dtype)
        if is_cast:
            return self._low(expr.value, need)
        if is_choice(expr):
            condition, *arms = operands(expr)
            return tirx.Select(narrowed(condition, self.scope), *(self._low(arm, need) for arm in arms))
        if (field := self._field(expr)) is not None:
            return field
        if isinstance(expr, tirx.Add | tirx.Sub) and (term := const_int(expr.b)) is not None:
            return _plus(self._low(expr.a, need), term if isinstance(expr, tirx.Add) else -term)
        if isinstance(expr, tirx.BitwiseAnd):
            return self._masked(expr, need)
        if isinstance(expr, _ON_LOW_BITS):
            return with_operands(expr, [self._low(part, need) for part in operands(expr)])
        if isinstance(expr, tirx.RShift):
            return self._shifted_right(expr, need)
        if isinstance(expr, tirx.LShift):
            return tirx.LShift(self._low(expr.a, need), self._count(expr.b))
        if isinstance(expr, tirx.Min | tirx.Max | tirx.FloorDiv | tirx.FloorMod | tirx.Div | tirx.Mod):
            return with_operands(expr, [self._exact(part) for part in operands(expr)])
        raise _TooWide

    def _leaf(self, expr: ir.Expr, need: int) -> ir.Expr:
        dtype = dtype_of(expr)
        if bits(dtype) > self.width == 16:
            raise _TooWide
        expr = expr if isinstance(expr, ir.TensorLoad) else with_operands(expr, self._parts(expr))
        if dtype == "int8" and need <= 8:  # bytes without a sign are repeated faster
            expr = tirx.reinterpret("uint8", expr)
        return converted(expr, self.dtype)

    def _parts(self, expr: ir.Expr) -> list[ir.Expr]:
        return [narrowed(part, self.scope) for part in operands(expr)]

    def _extended(self, low: ir.Expr, dtype: str) -> ir.Expr:
        """The value that a narrower `dtype` has with the same low bits."""
        if is_unsigned(dtype):
            return tirx.BitwiseAnd(low, constant(2 ** bits(dtype) - 1, self.dtype))
        spare = constant(self.width - bits(dtype), self.dtype)
        return tirx.RShift(tirx.LShift(low, spare), spare)

    def _field(self, expr: Any) -> ir.Expr | None:
        """Some bits of each element, at a place that depends on the lane. The top one may be flipped.

        `and` would need a tile of masks. Instead they are moved to the top, and then down with their sign.
        """
        flipped = const_int(expr.b) if isinstance(expr, tirx.BitwiseXor) else 0
        masked = expr.a if flipped else expr
        if not isinstance(masked, tirx.BitwiseAnd) or not isinstance(shift := masked.a, tirx.RShift):
            return None
        size = (const_int(masked.b) or 0).bit_length()
        half, spare, (least, most) = 2**size // 2, self.width - size, self.ranges.of(shift.b)
        is_field = size and const_int(masked.b) == 2 * half - 1 and flipped in (0, half)
        if not (is_field and self.scope.lanes_in(shift.b) and 0 <= least <= most <= spare):
            return None
        top = self._aligned(self._low(shift.a, size + most), shift.b, spare)
        top = top if flipped else _plus(top, 2 ** (self.width - 1))
        return _plus(tirx.RShift(top, constant(spare, self.dtype)), half)

    def _aligned(self, word: ir.Expr, amount: ir.Expr, common: int) -> ir.Expr:
        """Shifted by `common`, this is `word >> amount`. No instruction takes a count for each lane."""
        factor = tirx.LShift(constant(1, "int32"), common - converted(amount, "int32"))
        return tirx.Mul(word, converted(factor, self.dtype))

    def _masked(self, expr: tirx.BitwiseAnd, need: int) -> ir.Expr:
        value, mask = (expr.b, expr.a) if _has_data(expr.b, self.scope) else (expr.a, expr.b)
        (least, most), (low, high) = self.ranges.of(mask), self.ranges.of(value)
        if least == most and (most + 1).bit_count() == 1 and 0 <= low <= high <= most:
            return self._low(value, need)
        used = min(need, most.bit_length()) if least >= 0 else need
        return tirx.BitwiseAnd(self._low(value, used), self._low(mask, need))

    def _count(self, amount: ir.Expr) -> ir.Expr:
        least, most = self.ranges.of(amount)
        if not 0 <= least <= most < self.width:
            raise _TooWide
        return self._exact(amount)

    def _shifted_right(self, expr: Any, need: int) -> ir.Expr:
        value, amount, dtype = expr.a, expr.b, dtype_of(expr)
        (least, most), (low, high) = self.ranges.of(amount), self.ranges.of(value)
        is_high = bits(dtype) == 2 * self.width and self.width <= least
        if is_high and (upper := self._upper_half(value)) is not None:
            half = "u" * is_unsigned(dtype) + self.dtype
            rest = converted(self._count(amount - constant(self.width, dtype)), half)
            return _cast(self.dtype, upper if most == self.width else tirx.RShift(_cast(half, upper), rest))
        count = self._count(amount)
        if need + most <= self.width:
            word, has_room = self._low(value, need + most), True
        elif bits(dtype) == self.width and not fits((low, high), self.dtype):
            return self._leaf(expr, need)
        else:
            word, has_room = self._exact(value), fits((low << most, high << most), self.dtype)
        if not (has_room and self.scope.lanes_in(amount)):
            return tirx.RShift(word, count)
        return tirx.RShift(self._aligned(word, amount, most), constant(most, self.dtype))

    def _upper_half(self, expr: Any) -> ir.Expr | None:
        """Of an expression that is twice as wide as the working type, if it can be had alone."""
        if isinstance(expr, tirx.LShift) and self.ranges.of(expr.b)[0] >= self.width:
            return self._low(tirx.LShift(expr.a, expr.b - constant(self.width, dtype_of(expr))), self.width)
        for dtype in ("uint32", "int32") if isinstance(expr, tirx.Mul) and self.width == 32 else ():
            if all(fits(self.ranges.of(factor), dtype) for factor in operands(expr)):
                factors = [_cast(dtype, self._low(factor, 32)) for factor in operands(expr)]
                return ir.Call(f"tirx.ascend.{HIGH_PRODUCT}", factors, ret_ty=dtype)
        return None
