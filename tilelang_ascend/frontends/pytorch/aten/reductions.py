"""Rules for reductions and matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tvm import relax, te, tirx

from tilelang_ascend.frontends.pytorch.aten.site import (
    Rule,
    RuleContext,
    aten,
    reduced_axis,
    reducer,
    rule,
    scaled,
    shape_of,
    widened,
)
from tilelang_ascend.tile_ir import dtype_of
from tilelang_ascend.tile_ir.formulas import call
from tilelang_ascend.tile_ir.numbers import identity

# Less work than this is over before a second kernel could start.
_LONG = 2**17
_FEW_RESULTS = 12
_PARTS = (48, 96, 64, 40, 32, 50, 24, 25, 20, 16)


def _at_once(site: RuleContext, mode: str, x: relax.Expr, axes: Sequence[int]) -> relax.Expr:
    sizes = shape_of(x)

    def element(at: list[Any], source: te.Tensor) -> Any:
        reduced, kept = {axis: reduced_axis(sizes[axis]) for axis in axes}, iter(at)
        index = [reduced[axis] if axis in reduced else next(kept) for axis in range(len(sizes))]
        return reducer(mode)(source(*index), list(reduced.values()))

    return site.compute(element, x, shape=[size for axis, size in enumerate(sizes) if axis not in axes])


def _reduced(site: RuleContext, mode: str, x: relax.Expr, dims: Sequence[int]) -> relax.Expr:
    """A kernel cannot share a reduced axis between cores, so a long reduction with few results takes two."""
    shape = shape_of(x)
    axes = sorted(dim % len(shape) for dim in dims)
    results = math.prod(shape) // math.prod(shape[axis] for axis in axes)
    cuts = [(axis, parts) for axis in axes for parts in _PARTS if shape[axis] % parts == 0]
    if math.prod(shape) < _LONG or results >= _FEW_RESULTS or not cuts:
        return _at_once(site, mode, x, axes)
    cut, parts = cuts[0]
    x = site.view(x, [*shape[:cut], parts, shape[cut] // parts, *shape[cut + 1 :]])
    partial = _at_once(site, mode, x, [axis + (axis >= cut) for axis in axes])
    return _at_once(site, mode, partial, [cut - axes.index(cut)])


def _reduction(mode: str, average: bool = False) -> Rule:
    def build(site: RuleContext, x: relax.Expr, dim: Any = None, keepdim: bool = False) -> relax.Expr:
        axes = [dim] if isinstance(dim, int) else list(dim or range(len(shape_of(x))))
        count = math.prod(shape_of(x)) // math.prod(site.shape)
        x = site.cast(
            site.cast(x, site.dtype),
            "float32" if site.dtype == "bool" else widened(site.dtype),
        )
        total = site.view(_reduced(site, mode, x, axes), site.shape) if shape_of(x) else x
        return site.arithmetic(tirx.Div, total, count) if average else site.cast(total, site.dtype)

    return build


rule(aten.sum.dim_IntList, aten.sum.default)(_reduction("sum"))
rule(aten.mean.dim, aten.mean.default)(_reduction("sum", average=True))
rule(aten.prod.dim_int, aten.prod.default)(_reduction("prod"))
rule(aten.amax.default, aten.max.default)(_reduction("max"))
rule(aten.amin.default, aten.min.default)(_reduction("min"))


@rule(aten.any.dim, aten.any.dims, aten.any.default)
def _any(site: RuleContext, x: relax.Expr, dim: Any = None, keepdim: bool = False) -> relax.Expr:
    """For uint8 the result is uint8 too, but still 0 or 1."""
    flags = site.cast(x, "bool")
    if dim is not None and not isinstance(dim, int) and not dim:  # unlike a sum, over no axes means over none
        return site.cast(flags, site.dtype)
    return _reduction("max")(site, flags, dim, keepdim)


def _position(mode: str) -> Rule:
    """The first place that has the best value. A NaN is better than any other."""

    def build(site: RuleContext, x: relax.Expr, dim: int | None = None, keepdim: bool = False) -> relax.Expr:
        if dim is None or not shape_of(x):
            x, dim = site.view(x, [math.prod(shape_of(x))]), 0
        x, axis = site.cast(x, widened(str(x.ty.dtype))), dim % len(shape_of(x))

        def label(at: list[Any], values: te.Tensor, best: te.Tensor) -> Any:
            value, own = values(*at), at[axis].astype("int32")
            is_best = tirx.EQ(value, best(*at[:axis], *at[axis + 1 :]))
            if "float" in dtype_of(value):
                is_best = tirx.Or(is_best, call("isnan", value, dtype="bool"))
            return tirx.Select(is_best, own, identity("min", "int32"))

        labels = site.compute(label, x, _at_once(site, mode, x, [axis]), shape=shape_of(x))
        return site.view(site.cast(_at_once(site, "min", labels, [axis]), site.dtype), site.shape)

    return build


rule(aten.argmax.default)(_position("max"))
rule(aten.argmin.default)(_position("min"))


@rule(aten.mm.default, aten.bmm.default)
def _matmul(site: RuleContext, a: relax.Expr, b: relax.Expr) -> relax.Expr:
    return site.cast(site.builder.emit(relax.op.matmul(a, b, out_dtype=widened(site.dtype))), site.dtype)


@rule(aten.addmm.default)
def _addmm(site: RuleContext, bias: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> relax.Expr:
    product = site.builder.emit(relax.op.matmul(a, b, out_dtype=widened(site.dtype)))
    if beta == 0:  # PyTorch then ignores the bias, even a NaN
        return site.arithmetic(lambda p: scaled(p, alpha), product)
    return site.arithmetic(lambda p, c: tirx.Add(scaled(p, alpha), scaled(c, beta)), product, bias)
