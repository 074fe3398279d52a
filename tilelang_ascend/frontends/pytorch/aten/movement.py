"""Rules for the ops that only move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tvm import relax, te, tirx

from tilelang_ascend.frontends.pytorch.aten.site import (
    RuleContext,
    UnsupportedOpError,
    aten,
    number,
    rule,
    shape_of,
)
from tilelang_ascend.frontends.relax.exact import at_broadcast
from tilelang_ascend.tile_ir.numbers import like


@rule(
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.dims,
    aten.squeeze.dim,
    aten.alias.default,
    aten.detach.default,
)
def _reshape(site: RuleContext, x: relax.Expr, _: Any = None) -> relax.Expr:
    return site.view(x, site.shape)


@rule(aten.expand.default)
def _expand(site: RuleContext, x: relax.Expr, size: Any, implicit: bool = False) -> relax.Expr:
    is_reshape = math.prod(shape_of(x)) == math.prod(site.shape)
    return _reshape(site, x) if is_reshape else site.map(lambda x: x, (x, site.dtype))


@rule(aten.permute.default)
def _permute(site: RuleContext, x: relax.Expr, dims: Sequence[int]) -> relax.Expr:
    moved = [dim % len(dims) for dim in dims if shape_of(x)[dim] != 1]
    return _reshape(site, x) if moved == sorted(moved) else relax.op.permute_dims(x, dims)


@rule(aten.slice.Tensor)
def _slice(
    site: RuleContext, x: relax.Expr, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> relax.Expr:
    if shape_of(x) == site.shape:
        return x
    first, last, _ = slice(start, end).indices(shape_of(x)[dim])
    return relax.op.strided_slice(x, [dim % len(site.shape)], [first], [last], [step], assume_inbound=True)


@rule(aten.select.int)
def _select(site: RuleContext, x: relax.Expr, dim: int, index: int) -> relax.Expr:
    first = index % shape_of(x)[dim]
    row = relax.op.strided_slice(x, [dim % len(shape_of(x))], [first], [first + 1], assume_inbound=True)
    return _reshape(site, site.builder.emit(row))


@rule(aten.diagonal.default)
def _diagonal(site: RuleContext, x: relax.Expr, offset: int = 0, dim1: int = 0, dim2: int = 1) -> relax.Expr:
    rank = len(shape_of(x))
    starts = {dim1 % rank: max(-offset, 0), dim2 % rank: max(offset, 0)}

    def element(at: list[Any], source: te.Tensor) -> Any:
        others = iter(at)
        return source(*(at[-1] + starts[dim] if dim in starts else next(others) for dim in range(rank)))

    return site.compute(element, x)


@rule(aten.unfold.default)
def _unfold(site: RuleContext, x: relax.Expr, dimension: int, size: int, step: int) -> relax.Expr:
    if not shape_of(x):
        return _reshape(site, x)
    dim = dimension % len(shape_of(x))
    return site.compute(lambda at, x: x(*at[:dim], at[dim] * step + at[-1], *at[dim + 1 : -1]), x)


@rule(aten.cat.default)
def _cat(site: RuleContext, tensors: Sequence[relax.Expr], dim: int = 0) -> relax.Expr:
    parts = [site.cast(x, site.dtype) for x in tensors]
    return parts[0] if len(parts) == 1 else relax.op.concat(parts, dim)


@rule(aten.flip.default)
def _flip(site: RuleContext, x: relax.Expr, dims: Sequence[int]) -> relax.Expr:
    flipped = {dim % max(len(site.shape), 1) for dim in dims}
    return site.compute(
        lambda at, x: x(*(site.shape[dim] - 1 - i if dim in flipped else i for dim, i in enumerate(at))), x
    )


@rule(aten.repeat.default)
def _repeat(site: RuleContext, x: relax.Expr, repeats: Sequence[int]) -> relax.Expr:
    sizes = (1,) * (len(repeats) - len(shape_of(x))) + shape_of(x)
    pairs = [size for pair in zip(repeats, sizes, strict=True) for size in pair]
    return _reshape(site, site.compute(lambda at, x: x(*at[1::2]), site.view(x, sizes), shape=pairs))


@rule(aten.constant_pad_nd.default)
def _pad(site: RuleContext, x: relax.Expr, pad: Sequence[int], value: float = 0) -> relax.Expr:
    before = [0] * (len(site.shape) - len(pad) // 2) + list(pad[::2])[::-1]
    return padded(site, x, before, site.shape, number(value, site.dtype))


def padded(
    site: RuleContext, x: relax.Expr, before: Sequence[int], shape: Sequence[int], value: Any
) -> relax.Expr:
    """`x` at the offsets `before` in a tensor of `shape`."""

    def element(at: list[Any], source: te.Tensor) -> Any:
        inner, tests = [i - offset for i, offset in zip(at, before, strict=True)], []
        for i, offset, old, new in zip(at, before, shape_of(x), shape, strict=True):
            tests += [i >= offset] * (offset > 0) + [i < offset + old] * (offset + old < new)
        return tirx.if_then_else(tirx.all(*tests), source(*inner), value) if tests else source(*inner)

    return x if tuple(shape) == shape_of(x) and not any(before) else site.compute(element, x, shape=shape)


@rule(aten.slice_scatter.default)
def _slice_scatter(
    site: RuleContext, x: Any, part: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> relax.Expr:
    dim %= len(site.shape)
    first, last, _ = slice(start, end).indices(site.shape[dim])

    def element(at: list[Any], old: te.Tensor, new: te.Tensor) -> Any:
        i = at[dim] - first
        is_new = tirx.all(at[dim] >= first, at[dim] < last, *[tirx.EQ(i % step, like(0, i))] * (step > 1))
        return tirx.if_then_else(is_new, new(*at[:dim], i // step, *at[dim + 1 :]), old(*at))

    return site.compute(element, x, site.cast(part, site.dtype))


@rule(aten.select_scatter.default)
def _select_scatter(site: RuleContext, x: Any, part: Any, dim: int, index: int) -> relax.Expr:
    dim %= len(site.shape)

    def element(at: list[Any], old: te.Tensor, new: te.Tensor) -> Any:
        is_new = tirx.EQ(at[dim], like(index % site.shape[dim], at[dim]))
        return tirx.Select(is_new, new(*at[:dim], *at[dim + 1 :]), old(*at))

    return site.compute(element, x, site.cast(part, site.dtype))


@rule(aten.embedding.default)
def _embedding(
    site: RuleContext, weight: Any, indices: Any, padding_idx: int = -1, *for_gradients: bool
) -> relax.Expr:
    return site.pick(lambda at, table, rows: table(rows(*at[:-1]), at[-1]), weight, indices)


@rule(aten.index_select.default)
def _index_select(site: RuleContext, x: Any, dim: int, index: Any) -> relax.Expr:
    if not site.shape:
        raise UnsupportedOpError("a tensor with no axes")
    dim %= len(site.shape)
    picks = site.view(index, [site.shape[dim]])
    return site.pick(lambda at, x, picks: x(*at[:dim], picks(at[dim]), *at[dim + 1 :]), x, picks)


@rule(aten.gather.default)
def _gather(site: RuleContext, x: Any, dim: int, index: Any, sparse_grad: bool = False) -> relax.Expr:
    if not site.shape or len(shape_of(x)) != len(site.shape):
        raise UnsupportedOpError("a tensor with no axes")
    dim %= len(site.shape)
    return site.pick(lambda at, x, picks: x(*at[:dim], picks(*at), *at[dim + 1 :]), x, index)


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(site: RuleContext, x: Any, indices: Sequence[Any]) -> relax.Expr:
    """The indices broadcast together. Their axes come first, unless they index neighbouring axes."""
    dims = [dim for dim, each in enumerate(indices) if each is not None]
    if any(str(indices[dim].ty.dtype) not in ("int32", "int64") for dim in dims):
        raise UnsupportedOpError("a mask as an index")
    rank = max(len(shape_of(indices[dim])) for dim in dims)
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0

    def element(at: list[Any], source: te.Tensor, *tensors: te.Tensor) -> Any:
        place = at[:first] + at[first + rank :]
        for dim, tensor in zip(dims, tensors, strict=True):
            i, size = at_broadcast(tensor, at[first : first + rank]), shape_of(x)[dim]
            # One that misses the axis stays as it is, for the fault to name.
            from_end = tirx.Select(tirx.And(i < 0, i >= -size), i + size, i)
            place.insert(dim, i if site.stays_inside else from_end)
        return source(*place)

    return site.pick(element, x, *(indices[dim] for dim in dims))
