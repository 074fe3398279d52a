"""Doing an op piece by piece: in strips, a slice at a time, or an element at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.errors import warn
from tilelang_ascend.rewrite.dtypes import working_dtype
from tilelang_ascend.rewrite.rewriter import AnyProducer, Operand, Rewriter, Rule
from tilelang_ascend.tile_ir import Region, Space
from tilelang_ascend.tile_ir.numbers import converted, is_float, never_by_zero
from tilelang_ascend.tile_ir.ops import OPS
from tilelang_ascend.tile_ir.signatures import Compare, Deinterleave, Elementwise, Producer, Reduce, Scan

# A strip of a row starts on a block whatever its dtype, masks included.
_ROW_STRIP = 256
FEW = 32
"""A scalar loop over fewer elements is faster than the dozens of instructions that may stand for one op."""


def squeezed(op: AnyProducer) -> AnyProducer:
    """`op` without the axes on which all its regions have extent 1, bar those that it works along."""
    shapes = [region.static_shape for region in op.regions]
    rank, coupled = len(shapes[0]), op.coupled_dims
    kept = [dim for dim in range(rank) if dim in coupled or any(shape[dim] != 1 for shape in shapes)]
    return op if len(kept) == rank else _with_dims(op, kept or [rank - 1])


def _with_dims(op: AnyProducer, kept: list[int]) -> AnyProducer:
    return op.map_regions(lambda region: region.seen_as(kept)).renumbered(kept.index)


def in_strips(b: Rewriter, op: AnyProducer, recipe: Rule[AnyProducer], first_dim: int = 0) -> None:
    """Apply `recipe` to the whole op if its temporaries fit the budget, else to one strip at a time."""
    whole = b.trial()
    recipe(whole, op)
    tiles = [region for region in reversed(op.regions) if not region.space.is_global]
    tile = max(tiles, key=lambda region: math.prod(b.facts.largest_shape(region)))
    sizes, coupled = b.facts.largest_shape(tile), op.coupled_dims
    dim = next((d for d in range(first_dim, tile.rank) if sizes[d] > 1 and d not in coupled), None)
    step = 0 if dim is None else _strip_length(sizes, dim, whole.peak_bytes / b.budget)
    if dim is None or step >= sizes[dim]:
        b.keep(*whole.pieces)
        b.peak_bytes = max(b.peak_bytes, b.live_bytes + whole.peak_bytes)
        return

    def strip(start: ir.Expr | int, length: ir.Expr | int) -> None:
        part = op.map_regions(lambda r: r if r.static_shape[dim] == 1 else r.narrowed(dim, start, length))
        in_strips(b, part, recipe, dim + 1)

    extent = tile.shape[dim]
    static = tile_ir.const_int(extent)
    with b.loop(static // step if static is not None else (extent + (step - 1)) // step) as index:
        is_full = static is not None or step == 1
        strip(index * step, step if is_full else b.bind(tirx.min(extent - index * step, step), "strip"))
    if static is not None and static % step:
        strip(static - static % step, static % step)


def _strip_length(sizes: Sequence[int], dim: int, excess: float) -> int:
    if excess <= 1:
        return sizes[dim]
    # A power of two divides most tiles, and keeps the strips of a column on blocks.
    length = 2 ** int(math.log2(max(sizes[dim] / excess, 1)))
    return max(length, _ROW_STRIP) if math.prod(sizes[dim + 1 :]) == 1 else length


@contextmanager
def each_slice(b: Rewriter, op: AnyProducer, dims: Sequence[int]) -> Iterator[AnyProducer]:
    """Loop over `dims`, and give the op on one position of them, without those axes."""
    out = op.out
    rest = [dim for dim in range(out.rank) if dim not in dims]
    with b.loops([out.shape[dim] for dim in dims]) as position:

        def one(region: Region) -> Region:
            for dim, index in zip(dims, position, strict=True):
                region = region.at(dim, index)
            return region

        yield _with_dims(op.map_regions(one), rest)


def by_element(b: Rewriter, op: Producer, element: Callable[..., ir.Expr]) -> None:
    """An elementwise op as a scalar loop. `element` gets one value of each input."""
    out = op.out
    with b.loops(out.shape) as position:
        # Like a vector op, it must not branch on an element or trap on one: they may be undefined.
        values = (b.bind(x.load(position), "element") if isinstance(x, Region) else x for x in op.ins)
        b.store(out, position, never_by_zero(element(*values)))


def scan_by_element(b: Rewriter, op: Reduce | Scan, dim: int, join: str) -> None:
    """A reduction, or its running totals, as a scalar loop. `join` is an elementwise op."""
    source, out = op.source, op.out
    keep_all, reverse = isinstance(op, Scan), isinstance(op, Scan) and op.reverse
    element = OPS[join].element
    dtype = "float32" if is_float(out.dtype) else out.dtype
    length = source.shape[dim]
    assert element is not None
    with b.loops([1 if axis == dim else extent for axis, extent in enumerate(source.shape)]) as start:

        def at(step: ir.Expr | int) -> list[ir.Expr]:
            return [*start[:dim], length - 1 - step if reverse else step, *start[dim + 1 :]]

        with b.when(b.facts.proves(length > 0) or length > 0):
            total = variable(b, converted(source.load(at(0)), dtype))
            if keep_all:
                b.store(out, at(0), source.load(at(0)))
            with b.loop(length - 1) as step:
                b.store(total, [0], element(total.load([0]), converted(source.load(at(step + 1)), dtype)))
                if keep_all:
                    b.store(out, at(step + 1), converted(total.load([0]), out.dtype))
            if not keep_all:
                b.store(out, start, converted(total.load([0]), out.dtype))


def is_few(b: Rewriter, op: Producer) -> bool:
    return math.prod(b.facts.largest_shape(op.out)) < FEW


def warn_scalar(b: Rewriter, reason: str) -> None:
    warn(f"{b.label} runs as scalar code, one element at a time: {reason}", b.span)


def variable(b: Rewriter, initial: ir.Expr) -> Region:
    """A mutable scalar, to be read with `load([0])`."""
    region = Region.of(b.alloc([1], tile_ir.dtype_of(initial), Space.SCALAR))
    b.store(region, [0], initial)
    return region


def in_dtype(b: Rewriter, op: AnyProducer, dtype: str, compute: Rule[AnyProducer] = Rewriter.emit) -> None:
    """Convert the values that `op` computes on to `dtype`, do it with `compute`, and convert back."""
    own = working_dtype(op)
    values: list[Operand] = []
    for value in op.values:
        twin = next((new for old, new in zip(op.values, values, strict=False) if is_same(old, value)), None)
        values.append(b.cast(value, dtype) if twin is None else twin)
    if isinstance(op, Compare) or own == dtype:
        compute(b, op.with_values(values))
        return
    outs = list(op.outs)
    for position in range(len(outs) if isinstance(op, Deinterleave) else 1):
        # An elementwise result can take the place of a converted input.
        spare = (x for x in values if isinstance(x, Region) and not x.broadcast_dims(op.out))
        reused = next(spare, None) if isinstance(op, Elementwise) else None
        outs[position] = reused or b.temp(op.outs[position], dtype)
    compute(b, op.with_values(values).with_outs(outs))
    for result, out in zip(outs, op.outs, strict=True):
        if result is not out:
            b.op("cast", result, out=out)


def as_signed(b: Rewriter, op: AnyProducer, compute: Rule[AnyProducer]) -> None:
    """Do an op on unsigned integers with `compute`, on signed copies of their bits that it may change."""
    dtype = working_dtype(op).removeprefix("u")
    values: list[Operand] = []
    for value in op.values:
        twin = next((new for old, new in zip(op.values, values, strict=False) if is_same(old, value)), None)
        if twin is None and isinstance(value, Region):
            twin = b.op("bitcast", value, out=b.temp(value, dtype))
        values.append(converted(value, dtype) if twin is None else twin)
    result = op.out if isinstance(op, Compare) else b.temp(op.out, dtype)
    compute(b, op.with_values(values).with_outs([result]))
    if result is not op.out:
        b.op("bitcast", result, out=op.out)


def is_same(left: Operand, right: Operand) -> bool:
    """Whether two operands are regions that give the same element at each position."""
    if not (isinstance(left, Region) and isinstance(right, Region) and left.buffer.same_as(right.buffer)):
        return False
    spanned = [
        [a if n != 1 else None for a, n in zip(r.axes, r.static_shape, strict=True)] for r in (left, right)
    ]
    bounds = [[*r.mins, *r.extents] for r in (left, right)]
    return spanned[0] == spanned[1] and bool(tvm_ffi.structural_equal(*bounds))
