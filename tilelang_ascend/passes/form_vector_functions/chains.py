"""A run of elementwise ops and row reductions that one loop over registers can do."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import tvm_ffi
from tvm import ir

from tilelang_ascend import tile_ir
from tilelang_ascend.passes.form_vector_functions.function import JOINS, FunctionDraft, strip_of
from tilelang_ascend.rewrite.pieces import is_same
from tilelang_ascend.rewrite.rewriter import Operand, dtype_of
from tilelang_ascend.rewrite.value_ranges import ValueRanges
from tilelang_ascend.tile_ir import Region, Space, TileOp, layout
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.numbers import identity
from tilelang_ascend.tile_ir.ops import Family


def touched_buffers(op: TileOp) -> set[ir.Var]:
    return {region.buffer for region in op.regions}


def _tile(op: TileOp) -> Region:
    """The operand that has the shape of the op's loops."""
    return op.sources[0] if op.name == "reduce" else op.outs[0]


def _sum_dtype(op: TileOp) -> str:
    """Each lane adds up a long row alone, which f16 is too coarse for."""
    return "float32" if (op.outs[0].dtype, op.attrs["mode"]) == ("float16", "sum") else op.outs[0].dtype


def _is_one_row(region: Region, tile: Region) -> bool:
    """Whether the region can be taken as one long row, in step with the other operands."""
    return region.is_contiguous() and not len(region.buffer.ty.strides) and not region.broadcast_dims(tile)


def _stores_unaligned_rows(ops: list[TileOp]) -> bool:
    """Whether these ops go row by row, into a tile that was left dense to be written as one run.

    The vendor's passes fail on such a store if it also narrows.
    """
    results = [op.outs[0].buffer for op in ops if op.name != "reduce"]
    return any(layout.strides(buffer) != layout.padded_strides(buffer) for buffer in results) and not all(
        op.family is not Family.VECTOR and all(_is_one_row(region, op.outs[0]) for region in op.regions)
        for op in ops
    )


class Chain:
    def __init__(self, first: TileOp) -> None:
        self.ops = [first]
        self.written = {first.outs[0].buffer}

    @staticmethod
    def takes(op: TileOp) -> bool:
        if not op.regions or any(region.space is not Space.UB for region in op.regions):
            return False
        is_aligned_copy = op.name == "copy" and bool(op.attrs.get("on_blocks"))
        return op.family is Family.ELEMENTWISE or op.name in ("reduce", "arange") or is_aligned_copy

    def touches(self, buffer: ir.Var) -> bool:
        return any(buffer in touched_buffers(op) for op in self.ops)

    def join(self, op: TileOp) -> bool:
        """Add `op`, unless a position of it would depend on another position of the ops before."""
        if not tvm_ffi.structural_equal(_tile(op).shape, _tile(self.ops[0]).shape):
            return False
        if _stores_unaligned_rows([*self.ops, op]):
            return False
        if any(
            load.source in self.written
            for x in (*op.ins, *op.params)
            if not isinstance(x, Region)
            for load in loads(x)
        ):
            return False
        for earlier in self.ops:
            pairs = [(mine, earlier.outs[0]) for mine in op.regions] + [
                (op.outs[0], x) for x in earlier.sources
            ]
            results = [each.outs[0] for each in (op, earlier) if each.name == "reduce"]
            for left, right in pairs:
                is_lanewise = is_same(left, right) and not any(x is left or x is right for x in results)
                if left.buffer.same_as(right.buffer) and not is_lanewise:
                    return False
        self.ops.append(op)
        self.written.add(op.outs[0].buffer)
        return True

    def lowered(self, live: Collection[ir.Var], facts: ValueRanges) -> list[TileOp]:
        """The vector function. It stores only to the buffers that are `live` after it."""
        needed, kept = set(live), []
        for op in reversed(self.ops):
            if op.outs[0].buffer in needed:
                kept.append(op)
                needed.remove(op.outs[0].buffer)
                needed.update(source.buffer for source in op.sources)
        if all(op.name == "copy" for op in kept):
            return list(reversed(kept))  # the library has this one
        return [_Lowering(kept[::-1], live, facts).call()]


class _Lowering:
    def __init__(self, ops: list[TileOp], live: Collection[ir.Var], facts: ValueRanges) -> None:
        self.ops = ops
        self.reductions = [op for op in ops if op.name == "reduce"]
        dtypes = [dtype_of(x) for op in ops for x in (*op.ins, *op.outs)] + list(
            map(_sum_dtype, self.reductions)
        )
        dtypes += ["int32"] * any(op.name == "arange" for op in ops)
        self.f = FunctionDraft(dtypes, facts, ops[0].span)
        self.loaded = self._read_from_memory()
        last_writes = {op.outs[0].buffer: op.outs[0] for op in ops if op.name != "reduce"}
        self.stored = [out for buffer, out in last_writes.items() if buffer in live]
        self.is_flat = self._can_flatten()
        self.registers: list[tuple[Region, Region]] = []
        """What each tile now is, the latest first."""

    def _read_from_memory(self) -> list[Region]:
        known: list[Region] = []
        loaded = []
        for op in self.ops:
            for source in op.sources:
                if not any(is_same(source, region) for region in known):
                    known.append(source)
                    loaded.append(source)
            known.append(op.outs[0])
        return loaded

    def _can_flatten(self) -> bool:
        """Short rows waste lanes, so tiles with no gaps are taken as one long row."""
        tile = _tile(self.ops[0])
        if tile.rank == 1 or any(op.family is Family.VECTOR for op in self.ops):
            return False
        return all(_is_one_row(region, tile) for region in self.loaded + self.stored)

    def call(self) -> TileOp:
        f, b, shape = self.f, self.f.b, _tile(self.ops[0]).shape
        *outer, length = map(f.scalar, [tile_ir.as_expr(math.prod(shape))] if self.is_flat else shape)
        sources = [f.memory(region, is_flat=self.is_flat) for region in self.loaded]
        stores = [f.memory(region, True, self.is_flat) for region in self.stored]
        with b.loops(outer) as rows:
            totals = {}
            for op in self.reductions:
                totals[op] = b.op(
                    "brc", identity(op.attrs["mode"], _sum_dtype(op)), out=f.register(_sum_dtype(op))
                )
            # What is the same all along a row is loaded once.
            strips = []
            for region, memory in zip(self.loaded, sources, strict=True):
                if memory.static_shape[-1] == 1:
                    self._define(
                        region, b.op("copy", strip_of(memory, rows, 0, 1), out=f.register(region.dtype))
                    )
                else:
                    strips.append((region, memory))
            with f.strips(length) as (start, count):
                for region, memory in strips:
                    self._define(
                        region,
                        b.op("copy", strip_of(memory, rows, start, count), out=f.register(region.dtype)),
                    )
                for op in self.ops:
                    self._compute(op, [*rows, start], count, totals.get(op))
                for region, memory in zip(self.stored, stores, strict=True):
                    b.op("copy", self._register(region), out=strip_of(memory, rows, start, count))
            for op, total in totals.items():
                out = strip_of(f.memory(op.outs[0], True), rows, 0, 1)
                result = out if total.dtype == out.dtype else Region.of(b.alloc([1], total.dtype))
                b.keep(replace(op, ins=(total,), outs=(result,), attrs={**op.attrs, "dims": (0,)}))
                if result is not out:
                    b.op("cast", result, out=out, round_mode="rint")
        return f.call()

    def _define(self, region: Region, register: Region) -> None:
        self.registers.insert(0, (region, register))

    def _register(self, region: Region) -> Region:
        return next(register for known, register in self.registers if is_same(known, region))

    def _operand(self, operand: Operand) -> Operand:
        return self._register(operand) if isinstance(operand, Region) else self.f.scalar(operand)

    def _compute(self, op: TileOp, position: list[ir.Expr], count: ir.Expr, total: Region | None) -> None:
        f, b = self.f, self.f.b
        b.span, ins = op.span, tuple(map(self._operand, op.ins))
        if total is not None:
            valid = total.narrowed(0, 0, count)
            b.op(JOINS[op.attrs["mode"]], total, b.cast(ins[0], total.dtype), out=valid)
            return
        params: tuple[ir.Expr, ...] = ()
        if op.name == "arange":
            offset, *steps = map(f.scalar, op.params)
            params = (
                offset + sum(index * step for index, step in zip(position, steps, strict=True)),
                steps[-1],
            )
        result = f.register(op.outs[0].dtype)
        b.keep(replace(op, ins=ins, outs=(result,), params=params))
        self._define(op.outs[0], result)
