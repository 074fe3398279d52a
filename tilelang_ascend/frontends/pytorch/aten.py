"""ATen ops as Relax expressions.

PyTorch's own decompositions reduce a model to the few ops here. TVM's importer knows more ops, but
drops arguments such as attention's `scale` and does not follow PyTorch's type promotion, which would
give wrong values silently. Each rule below binds all of its op's arguments by name, so an argument
that it does not know makes the op run eagerly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tvm import relax, te, tirx

aten, prims = torch.ops.aten, torch.ops.prims
DTYPES = ("float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")


class UnsupportedOpError(Exception):
    """The op, as it is called, has no rule."""


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _widened(dtype: str) -> str:
    """PyTorch computes on 16-bit floats in float32, and rounds once."""
    return "float32" if "float" in dtype else dtype


@dataclass(frozen=True)
class Site:
    """Where a rule builds, and the shape and dtype that PyTorch gives the op's result."""

    builder: relax.BlockBuilder
    name: str
    shape: tuple[int, ...]
    dtype: str
    promoted: str
    """The dtype in which PyTorch would compare the first two arguments."""

    def map(self, formula: Callable[..., Any], *operands: tuple[Any, str]) -> relax.Expr:
        """An elementwise op on (tensor or number, dtype to compute in) pairs, with broadcasting."""
        tensors = [x for x, _ in operands if isinstance(x, relax.Expr)]

        def compute(*placeholders: te.Tensor) -> te.Tensor:
            def element(*index: tirx.Var) -> Any:
                unused = iter(placeholders)
                values = [
                    _element(next(unused), index).astype(dtype)
                    if isinstance(x, relax.Expr)
                    else _number(x, dtype)
                    for x, dtype in operands
                ]
                return formula(*values).astype(self.dtype)

            return te.compute(self.shape, element, name=self.name)

        return self.builder.emit_te(compute, *tensors, primfunc_name_hint=self.name)

    def arithmetic(self, formula: Callable[..., Any], *operands: Any) -> relax.Expr:
        if self.dtype == "bool":
            raise UnsupportedOpError("arithmetic on bool")
        return self.map(formula, *((x, _widened(self.dtype)) for x in operands))

    def cast(self, x: relax.Expr, dtype: str) -> relax.Expr:
        return x if str(x.ty.dtype) == dtype else self.builder.emit(relax.op.astype(x, dtype))


def _element(tensor: te.Tensor, index: Sequence[tirx.Var]) -> Any:
    trailing = index[len(index) - len(tensor.shape) :]
    return tensor(*(0 if int(extent) == 1 else i for i, extent in zip(trailing, tensor.shape, strict=True)))


def _number(value: Any, dtype: str) -> Any:
    if not isinstance(value, bool | int | float):
        raise UnsupportedOpError(f"an operand of type {type(value).__name__}")
    exact = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return tirx.const(exact.to(getattr(torch, dtype)).item(), dtype)


def _shape(x: relax.Expr) -> tuple[int, ...]:
    return tuple(map(int, x.ty.shape))


Rule = Callable[..., relax.Expr]
RULES: dict[Any, Rule] = {}


def _rule(*ops: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _arithmetic(formula: Callable[..., Any]) -> Rule:
    return lambda site, *operands: site.arithmetic(formula, *operands)


def _comparison(formula: Callable[..., Any]) -> Rule:
    return lambda site, a, b: site.map(formula, (a, site.promoted), (b, site.promoted))


def _logical(formula: Callable[..., Any]) -> Rule:
    return lambda site, *operands: site.map(formula, *((x, "bool") for x in operands))


def _bitwise(on_bool: Callable[..., Any], on_integers: Callable[..., Any]) -> Rule:
    def rule(site: Site, *operands: Any) -> relax.Expr:
        return site.map(
            on_bool if site.dtype == "bool" else on_integers, *((x, site.dtype) for x in operands)
        )

    return rule


def _constant(like: Any, value: float) -> Any:
    return tirx.const(value, str(like.ty.dtype))


for _name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sigmoid", "sin", "cos", "tanh", "erf", "abs"):
    RULES[getattr(aten, _name).default] = _arithmetic(getattr(tirx, _name))
for _name, _formula in {
    "floor": tirx.floor,
    "ceil": tirx.ceil,
    "trunc": tirx.trunc,
    "round": tirx.nearbyint,
}.items():
    RULES[getattr(aten, _name).default] = _arithmetic(_formula)
for _name, _formula in {
    "eq": tirx.EQ,
    "ne": tirx.NE,
    "lt": tirx.LT,
    "le": tirx.LE,
    "gt": tirx.GT,
    "ge": tirx.GE,
}.items():
    _rule(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(_comparison(_formula))
_rule(aten.neg.default)(_arithmetic(lambda x: x * _constant(x, -1)))
_rule(aten.reciprocal.default)(_arithmetic(lambda x: _constant(x, 1) / x))
_rule(aten.relu.default)(_arithmetic(lambda x: tirx.Max(x, _constant(x, 0))))
_rule(aten.mul.Tensor, aten.mul.Scalar)(_arithmetic(tirx.Mul))
_rule(aten.div.Tensor, aten.div.Scalar)(_arithmetic(tirx.Div))
_rule(aten.maximum.default)(_arithmetic(tirx.Max))
_rule(aten.minimum.default)(_arithmetic(tirx.Min))
_rule(aten.logical_not.default)(_logical(tirx.Not))
_rule(aten.logical_and.default)(_logical(tirx.And))
_rule(aten.logical_or.default)(_logical(tirx.Or))
_rule(aten.bitwise_not.default)(_bitwise(tirx.Not, tirx.bitwise_not))
_rule(aten.bitwise_and.Tensor, aten.bitwise_and.Scalar)(_bitwise(tirx.And, tirx.bitwise_and))
_rule(aten.bitwise_or.Tensor, aten.bitwise_or.Scalar)(_bitwise(tirx.Or, tirx.bitwise_or))


@_rule(aten.add.Tensor, aten.add.Scalar)
def _add(site: Site, a: Any, b: Any, alpha: float = 1) -> relax.Expr:
    return site.arithmetic(lambda a, b: tirx.Add(a, b if alpha == 1 else b * _constant(b, alpha)), a, b)


@_rule(aten.sub.Tensor, aten.sub.Scalar)
def _sub(site: Site, a: Any, b: Any, alpha: float = 1) -> relax.Expr:
    return site.arithmetic(lambda a, b: tirx.Sub(a, b if alpha == 1 else b * _constant(b, alpha)), a, b)


@_rule(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def _pow(site: Site, base: Any, exponent: Any) -> relax.Expr:
    if not isinstance(exponent, relax.Expr) and exponent in (2, 3, 4):
        return site.arithmetic(lambda x: math.prod([x] * (int(exponent) - 1), start=x), base)
    if "float" not in site.dtype:
        raise UnsupportedOpError("an integer power")
    return site.arithmetic(tirx.pow, base, exponent)


@_rule(aten.clamp.default, aten.clamp.Tensor)
def _clamp(site: Site, x: Any, min: Any = None, max: Any = None) -> relax.Expr:
    x = x if min is None else site.arithmetic(tirx.Max, x, min)
    return x if max is None else site.arithmetic(tirx.Min, x, max)


@_rule(aten.where.self)
def _where(site: Site, condition: Any, a: Any, b: Any) -> relax.Expr:
    return site.map(tirx.Select, (condition, "bool"), (a, site.dtype), (b, site.dtype))


@_rule(aten._to_copy.default, aten.clone.default, prims.convert_element_type.default)
def _convert(site: Site, x: relax.Expr, dtype: Any = None) -> relax.Expr:
    return site.cast(x, site.dtype)


@_rule(aten.full.default, aten.full_like.default)
def _full(site: Site, like: Any, value: float) -> relax.Expr:
    return site.map(lambda value: value, (value, site.dtype))


_rule(aten.scalar_tensor.default)(lambda site, value: _full(site, None, value))


@_rule(
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.dims,
    aten.squeeze.dim,
    aten.alias.default,
    aten.detach.default,
)
def _reshape(site: Site, x: relax.Expr, _: Any = None) -> relax.Expr:
    return x if _shape(x) == site.shape else relax.op.reshape(x, site.shape)


@_rule(aten.arange.start_step)
def _arange(site: Site, start: float, end: float, step: float = 1) -> relax.Expr:
    def compute() -> te.Tensor:
        dtype = _widened(site.dtype)
        first, stride = _number(start, dtype), _number(step, dtype)
        return te.compute(
            site.shape, lambda i: (i.astype(dtype) * stride + first).astype(site.dtype), name=site.name
        )

    return site.builder.emit_te(compute, primfunc_name_hint=site.name)


@_rule(aten.expand.default)
def _expand(site: Site, x: relax.Expr, size: Any, implicit: bool = False) -> relax.Expr:
    is_reshape = math.prod(_shape(x)) == math.prod(site.shape)
    return _reshape(site, x) if is_reshape else site.map(lambda x: x, (x, site.dtype))


@_rule(aten.permute.default)
def _permute(site: Site, x: relax.Expr, dims: Sequence[int]) -> relax.Expr:
    moved = [dim % len(dims) for dim in dims if _shape(x)[dim] != 1]
    return _reshape(site, x) if moved == sorted(moved) else relax.op.permute_dims(x, dims)


@_rule(aten.slice.Tensor)
def _slice(
    site: Site, x: relax.Expr, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> relax.Expr:
    if _shape(x) == site.shape:
        return x
    first, last, _ = slice(start, end).indices(_shape(x)[dim])
    return relax.op.strided_slice(x, [dim % len(site.shape)], [first], [last], [step], assume_inbound=True)


@_rule(aten.select.int)
def _select(site: Site, x: relax.Expr, dim: int, index: int) -> relax.Expr:
    first = index % _shape(x)[dim]
    row = relax.op.strided_slice(x, [dim % len(_shape(x))], [first], [first + 1], assume_inbound=True)
    return _reshape(site, site.builder.emit(row))


@_rule(aten.cat.default)
def _cat(site: Site, tensors: Sequence[relax.Expr], dim: int = 0) -> relax.Expr:
    parts = [site.cast(x, site.dtype) for x in tensors]
    return parts[0] if len(parts) == 1 else relax.op.concat(parts, dim)


@_rule(aten.embedding.default)
def _embedding(
    site: Site, weight: Any, indices: Any, padding_idx: int = -1, *for_gradients: bool
) -> relax.Expr:
    return relax.op.take(weight, indices, axis=0)


@_rule(aten.index_select.default)
def _index_select(site: Site, x: Any, dim: int, index: Any) -> relax.Expr:
    return _reshape(site, site.builder.emit(relax.op.take(x, index, axis=dim)))


def _reduction(reduce: Callable[..., relax.Expr], average: bool = False) -> Rule:
    def rule(site: Site, x: relax.Expr, dim: Any = None, keepdim: bool = False) -> relax.Expr:
        axes = [dim] if isinstance(dim, int) else list(dim or range(len(_shape(x))))
        count = math.prod(_shape(x)) // math.prod(site.shape)
        x = site.cast(
            site.cast(x, site.dtype),
            "float32" if site.dtype == "bool" else _widened(site.dtype),
        )
        total = site.builder.emit(reduce(x, axes, keepdim)) if _shape(x) else x
        return site.arithmetic(tirx.Div, total, count) if average else site.cast(total, site.dtype)

    return rule


_rule(aten.sum.dim_IntList, aten.sum.default)(_reduction(relax.op.sum))
_rule(aten.mean.dim, aten.mean.default)(_reduction(relax.op.sum, average=True))
_rule(aten.amax.default, aten.max.default)(_reduction(relax.op.max))
_rule(aten.amin.default, aten.min.default)(_reduction(relax.op.min))
_rule(aten.any.dim, aten.any.dims, aten.any.default)(_reduction(relax.op.max))


@_rule(aten.mm.default, aten.bmm.default)
def _matmul(site: Site, a: relax.Expr, b: relax.Expr) -> relax.Expr:
    return site.cast(site.builder.emit(relax.op.matmul(a, b, out_dtype=_widened(site.dtype))), site.dtype)


@_rule(aten.addmm.default)
def _addmm(site: Site, bias: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> relax.Expr:
    def scaled(x: Any, factor: float) -> Any:
        return x if factor == 1 else x * _constant(x, factor)

    product = site.builder.emit(relax.op.matmul(a, b, out_dtype=_widened(site.dtype)))
    if beta == 0:  # PyTorch then ignores the bias, even a NaN
        return site.arithmetic(lambda p: scaled(p, alpha), product)
    return site.arithmetic(lambda p, c: scaled(p, alpha) + scaled(c, beta), product, bias)
