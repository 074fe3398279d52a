"""Recipes for reductions and running totals. The library does one axis at a time, into a fresh result."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.errors import CompileError
from tilelang_ascend.rewrite.dtypes import vector_dtype
from tilelang_ascend.rewrite.pieces import (
    each_slice,
    in_dtype,
    in_strips,
    scan_by_element,
    squeezed,
    warn_scalar,
)
from tilelang_ascend.rewrite.rewriter import Rewriter, Rule
from tilelang_ascend.tile_ir import Region, layout, simplify
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tile_ir.signatures import Arange, Reduce, Scan

# The elementwise op that joins two partial results.
_JOINS = {
    **{"sum": "add", "abssum": "add", "cumsum": "add", "prod": "mul", "cumprod": "mul"},
    **{"max": "max", "absmax": "max", "min": "min", "any": "or", "ori": "or", "all": "and", "xori": "xor"},
}
_ON_BOOLS = {
    "sum": "any",
    "max": "any",
    "ori": "any",
    "abssum": "any",
    "absmax": "any",
    "min": "all",
    "prod": "all",
}


def _reduce(b: Rewriter, op: Reduce) -> None:
    source, mode = op.source, op.mode
    if "with_index" in mode:
        if op.indices is None:
            b.emit(_with(op, mode=mode[:3]))
        else:
            in_strips(b, squeezed(op), _reduce_with_index)
        return
    if mode in ("ori", "xori") and is_float(source.dtype):
        raise CompileError(f"there is no {mode!r} reduction of {source.dtype}", op)
    dims = tuple(sorted(dim for dim in op.dims if source.static_shape[dim] != 1))
    op = squeezed(_with(op, dims=dims, mode=_ON_BOOLS.get(mode, mode) if source.dtype == "bool" else mode))
    in_strips(b, op, _folding(b, op) or _reduce_strip)


def _with(op: Reduce, source: Region | None = None, out: Region | None = None, **attrs: Any) -> Reduce:
    return replace(op, source=source or op.source, out=out or op.out, indices=None, **attrs)


def _reduce_strip(b: Rewriter, op: Reduce) -> None:
    source, out, mode, dims = op.source, op.out, op.mode, op.dims
    has_steps = len(dims) > 1 or op.accumulate or mode.startswith("abs")
    if op.accumulate:
        partial = b.temp(out)
        b.emit(_with(op, out=partial, accumulate=False))
        b.join(_JOINS[mode], out, partial, out=out)
    elif has_steps and source.dtype == "bfloat16":  # so that it is rounded once
        in_dtype(b, op, "float32")
    elif mode in ("any", "all"):
        ones = b.cast(b.cast(source, "bool"), "float16")
        result = b.temp(out, "float16")
        b.emit(_with(op, ones, result, mode="max" if mode == "any" else "min"))
        b.op("copy", result, out=out)
    elif source.dtype == "bool":
        in_dtype(b, op, "int16")
    elif mode.startswith("abs"):
        b.emit(_with(op, b.op("abs", source, out=b.temp(source)), mode=mode.removeprefix("abs")))
    elif not dims:
        b.op("copy", source, out=out)
    elif len(dims) > 1:
        partial = b.temp(source.at(dims[-1], 0))
        b.emit(_with(op, out=partial, dims=dims[-1:]))
        b.emit(_with(op, partial, dims=dims[:-1]))
    elif vector_dtype(b, op) is None:
        warn_scalar(b, f"the vector unit cannot reduce {source.dtype}")
        scan_by_element(b, op, dims[0], _JOINS[mode])
    else:
        b.keep(op)


def _folding(b: Rewriter, op: Reduce) -> Rule | None:
    """Where UB is short, a recipe that joins one chunk of the axis after another into a small tile.

    The library does the same, but in scratch that is half the size of the whole source, or more.
    """
    source, dims, join = op.source, op.dims, _JOINS[op.mode]
    sizes = b.facts.largest_shape(source)
    if not b.limit or 4 * math.prod(sizes) <= b.limit or len(dims) != 1 or op.accumulate:
        return None
    if join in ("and", "or", "xor") or source.dtype == "bool" or vector_dtype(b, op) is None:
        return None
    dim, width = dims[0], 1
    if dim == source.rank - 1:
        fitting = b.limit // (8 * math.prod(sizes[:-1]))
        width = max(1 << fitting.bit_length() >> 1, layout.REPEAT_BYTES // 4)

    def fold(b: Rewriter, op: Reduce) -> None:
        source, out, mode = op.source, op.out, op.mode
        dtype, length = "float32" if is_float(source.dtype) else source.dtype, source.shape[dim]

        def chunk(start: int | ir.Expr) -> Region:
            count = 1 if width == 1 else b.bind(simplify(tirx.min(length - start, width)), "chunk")
            part = source.narrowed(dim, start, count)
            return b.op("abs", part, out=b.temp(part)) if mode.startswith("abs") else part

        first = chunk(0)
        total = b.op("copy", first, out=b.temp(first, dtype))
        with b.loop(simplify((length - 1) // width)) as index:
            part = chunk((index + 1) * width)
            so_far = total.narrowed(dim, 0, part.shape[dim])
            b.join(join, so_far, b.cast(part, dtype), out=so_far)
        if width > 1:
            result = b.temp(out, dtype)
            b.keep(_with(op, total, result, mode=mode.removeprefix("abs")))
            total = result
        b.op("copy", total, out=out)

    return fold


def _reduce_with_index(b: Rewriter, op: Reduce) -> None:
    """The extreme, then the first or last place that holds it. A NaN is the extreme, as in NumPy."""
    source, values, places, mode, dims = op.source, op.out, op.indices, op.mode, op.dims
    assert places is not None
    if len(dims) != 1 or op.accumulate:
        raise CompileError(f"{mode} reduces one axis, into a cleared result", op)
    b.emit(_with(op, mode=mode[:3]))
    is_extreme = b.op("cmp", source, values, out=b.temp(source, "bool"), mode="eq")
    if is_float(source.dtype):
        b.op(
            "or",
            is_extreme,
            b.op("cmp", source, source, out=b.temp(source, "bool"), mode="ne"),
            out=is_extreme,
        )
    counts, leftmost = b.temp(source, "float32"), mode.endswith("left")
    steps = (int(dim == dims[0]) for dim in range(source.rank))
    b.emit(Arange(counts, 0, tuple(steps), span=op.span))
    b.op("select", is_extreme, counts, 2**24 if leftmost else -1, out=counts)
    found = b.temp(values, "float32")
    b.emit(_with(op, counts, found, mode="min" if leftmost else "max"))
    b.op("copy", found, out=places)


def _scan(b: Rewriter, op: Scan) -> None:
    source, out = op.source, op.out
    if source.static_shape[op.dim] == 1:
        b.op("copy", source, out=out)
    else:
        in_strips(b, squeezed(op), _scan_strip)


def _scan_strip(b: Rewriter, op: Scan) -> None:
    """The library runs down the rows of a matrix."""
    source, out, dim, join = op.source, op.out, op.dim, _JOINS[op.name]
    others = [axis for axis in range(out.rank) if axis != dim]
    if not others or vector_dtype(b, op) is None:
        scan_by_element(b, op, dim, join)
    elif len(others) > 1:
        with each_slice(b, op, others[:-1]) as matrix:
            b.emit(matrix)
    elif source.dtype in ("float16", "bfloat16"):  # a long total stops growing in 11 bits
        in_dtype(b, op, "float32")
    elif dim == 1:
        turned = Region.of(b.alloc(b.facts.largest_shape(out)[::-1], out.dtype), extents=out.shape[::-1])
        b.op("transpose", source, out=turned, permutation=(1, 0))
        b.emit(replace(op, source=turned, out=turned, dim=0))
        b.op("transpose", turned, out=out, permutation=(1, 0))
    elif op.reverse:
        last = out.shape[0] - 1
        with b.when(last >= 0):
            b.op("copy", source.at(0, last), out=out.at(0, last))
        with b.loop(last) as step:
            row = last - 1 - step
            b.join(join, out.at(0, row + 1), source.at(0, row), out=out.at(0, row))
    else:
        b.keep(op)


RECIPES: dict[str, Rule] = {"reduce": _reduce, "cumsum": _scan, "cumprod": _scan}
