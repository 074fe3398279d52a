"""Rules for convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relax, te, tirx

from tilelang_ascend.frontends.pytorch.aten.movement import padded
from tilelang_ascend.frontends.pytorch.aten.site import (
    RuleContext,
    UnsupportedOpError,
    aten,
    number,
    reduced_axis,
    reducer,
    rule,
    shape_of,
)


@dataclass(frozen=True)
class _Window:
    """A window that slides over the last axes of a tensor, with a number for each of those."""

    sizes: Sequence[int]
    strides: Sequence[int]
    padding: Sequence[int]
    dilations: Sequence[int]

    @staticmethod
    def of(rank: int, sizes: Any, strides: Any, padding: Any, dilations: Any = 1) -> _Window:
        lists = (
            [x] if isinstance(x, int) else list(x) for x in (sizes, strides or sizes, padding, dilations)
        )
        return _Window(*(x * rank if len(x) == 1 else x for x in lists))

    def padded(self, site: RuleContext, x: relax.Expr, value: Any) -> relax.Expr:
        """`x` with all that the windows reach."""
        rank, shape = len(self.sizes), shape_of(x)
        last = self.places([size - 1 for size in site.shape[-rank:]], [size - 1 for size in self.sizes])
        sizes = [
            max(end + 1, old + pad) for end, old, pad in zip(last, shape[-rank:], self.padding, strict=True)
        ]
        return padded(
            site, x, [0] * (len(shape) - rank) + list(self.padding), [*shape[:-rank], *sizes], value
        )

    def places(self, positions: Sequence[Any], offsets: Sequence[Any]) -> list[Any]:
        steps = zip(positions, self.strides, offsets, self.dilations, strict=True)
        return [position * stride + offset * dilation for position, stride, offset, dilation in steps]

    def reduced(
        self, site: RuleContext, mode: str, term: Callable[..., Any], *tensors: relax.Expr
    ) -> relax.Expr:
        """`term` takes the index of the other axes, the place, the offsets in the window, and the tensors."""

        def element(at: list[Any], *given: te.Tensor) -> Any:
            rank = len(self.sizes)
            offsets = [reduced_axis(size) for size in self.sizes]
            return reducer(mode)(term(at[:-rank], self.places(at[-rank:], offsets), offsets, *given), offsets)

        return site.compute(element, *tensors)


@rule(aten.convolution.default)
def _convolution(
    site: RuleContext,
    x: relax.Expr,
    weight: relax.Expr,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> relax.Expr:
    """The windows become the columns of a matrix, unless each channel has a filter of its own."""
    if transposed or "float" not in site.dtype:
        raise UnsupportedOpError("a transposed or integer convolution")
    (filters, depth, *sizes), (batch, _, *places) = shape_of(weight), site.shape
    rank = len(sizes)
    window = _Window.of(rank, sizes, stride, padding, dilation)
    x = window.padded(site, x, number(0, site.dtype))

    def product(at: list[Any], place: list[Any], offsets: list[Any], x: te.Tensor, w: te.Tensor) -> Any:
        return x(*at, *place).astype("float32") * w(at[1], 0, *offsets).astype("float32")

    def column(at: list[Any], x: te.Tensor) -> Any:
        return x(*at[:2], *window.places(at[-rank:], at[2:-rank]))

    if depth == 1 and filters == groups:
        total = window.reduced(site, "sum", product, x, weight)
    else:
        columns = site.compute(column, x, shape=[batch, groups * depth, *sizes, *places])
        columns = site.view(columns, [batch, groups, depth * math.prod(sizes), math.prod(places)])
        rows = site.view(weight, [groups, filters // groups, depth * math.prod(sizes)])
        total = site.view(site.builder.emit(relax.op.matmul(rows, columns, out_dtype="float32")), site.shape)
    if bias is None:
        return site.cast(total, site.dtype)
    return site.arithmetic(tirx.Add, total, site.view(bias, [filters] + [1] * rank))


def _element(at: list[Any], place: list[Any], offsets: list[Any], x: te.Tensor) -> Any:
    return x(*at, *place).astype("float32")


@rule(aten.max_pool2d.default)
def _max_pool(
    site: RuleContext,
    x: Any,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> relax.Expr:
    if "float" not in site.dtype:
        raise UnsupportedOpError("pooling of integers")
    window = _Window.of(2, size, stride, padding, dilation)
    x = window.padded(site, x, number(-math.inf, site.dtype))
    return site.cast(window.reduced(site, "max", _element, x), site.dtype)


@rule(aten.avg_pool2d.default)
def _average_pool(
    site: RuleContext,
    x: Any,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> relax.Expr:
    if "float" not in site.dtype:
        raise UnsupportedOpError("pooling of integers")
    window = _Window.of(2, size, stride, padding)
    total = window.reduced(site, "sum", _element, window.padded(site, x, number(0, site.dtype)))
    if divisor_override or not (ceil_mode or (any(window.padding) and not count_include_pad)):
        return site.arithmetic(tirx.Div, total, divisor_override or math.prod(window.sizes))

    def mean(at: list[Any], total: te.Tensor) -> Any:
        count = number(1, "float32")
        axes = zip(
            window.places(at[-2:], [0, 0]), window.sizes, window.padding, shape_of(x)[-2:], strict=True
        )
        for start, length, pad, extent in axes:
            low, high = (0, extent + 2 * pad) if count_include_pad else (pad, extent + pad)
            first = start.astype("int32")
            count *= (tirx.min(first + length, high) - tirx.max(first, low)).astype("float32")
        return tirx.Div(total(*at), count).astype(site.dtype)

    return site.compute(mean, total)
