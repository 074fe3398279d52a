"""Building the body of one vector function."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.rewrite.rewriter import Operand, Rewriter
from tilelang_ascend.rewrite.value_ranges import ValueRanges
from tilelang_ascend.tile_ir import Region, Space, TileOp, layout, vector_function

JOINS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "ori": "or", "xori": "xor"}
"""The op that adds a value to a reduction."""


class FunctionDraft:
    """`b` collects the body. The other methods give it names for what lies outside."""

    def __init__(self, dtypes: Iterable[str], facts: ValueRanges, span: ir.Span | None) -> None:
        widest = max(8, *map(layout.bits, dtypes))
        self.lanes = vector_function.REGISTER_BITS // min(widest, 32)  # 64-bit values take two registers
        self.b = Rewriter(Rewriter.keep, facts, "v", span, math.inf)
        self._span = span
        self._ins: list[tuple[ir.Var | None, Operand]] = []
        self._outs: list[tuple[ir.Var, Region]] = []

    def scalar(self, value: ir.Expr) -> ir.Expr:
        # The vendor does not see that a constant vector of NaNs is uniform, and fails on one of bf16.
        if isinstance(value, tirx.IntImm | tirx.FloatImm) and not math.isnan(value.value):
            return value
        for var, operand in self._ins:
            if not isinstance(operand, Region) and operand.same_as(value):
                return var
        var = tirx.Var("n", tile_ir.dtype_of(value))
        self._ins.append((var, value))
        return var

    def memory(self, region: Region, is_written: bool = False, is_flat: bool = False) -> Region:
        """A parameter for `region`. Its shape only tells which axes broadcast."""
        sizes = [2] if is_flat else [extent or 2 for extent in region.static_shape]
        buffer = tile_ir.new_buffer(region.name, sizes, region.dtype, Space.UB)
        (self._outs if is_written else self._ins).append((buffer, region))
        return Region.of(buffer)

    def register(self, dtype: str) -> Region:
        return Region.of(self.b.alloc([self.lanes], dtype))

    @contextmanager
    def strips(self, length: ir.Expr) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        """Loop over `length` elements a register at a time. Gives each strip's start and length."""
        known = tile_ir.const_int(length)
        with self.b.loop((length + (self.lanes - 1)) // self.lanes) as index:
            start = index * self.lanes
            is_full = known is not None and known % self.lanes == 0
            yield start, tile_ir.as_expr(self.lanes) if is_full else length - start

    def call(self) -> TileOp:
        return vector_function.call(tile_ir.seq(self.b.pieces), self.lanes, self._ins, self._outs, self._span)


def strip_of(
    memory: Region, rows: Sequence[ir.Expr | int], start: ir.Expr | int, length: ir.Expr | int
) -> Region:
    """Part of one row of a parameter. One that broadcasts along its rows gives a single element."""
    for dim, index in enumerate(rows):
        memory = memory.at(dim, index)
    last = memory.rank - 1
    return (memory if memory.static_shape[last] == 1 else memory.narrowed(last, start, length)).seen_as(
        [last]
    )
