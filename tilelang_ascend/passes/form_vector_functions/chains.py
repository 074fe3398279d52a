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
from tilelang_ascend.rewrite.rewriter import Operand
from tilelang_ascend.rewrite.value_ranges import ValueRanges
from tilelang_ascend.tile_ir import Region, Space, TileOp, dtype_of, layout
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.numbers import identity
from tilelang_ascend.tile_ir.origin import span_with, step_of
from tilelang_ascend.tile_ir.signatures import Arange, Copy, CrossLane, Elementwise, Producer, Reduce


def touched_buffers(op: TileOp) -> set[ir.Var]:
    return {region.buffer for region in op.regions}


def _tile(op: Producer) -> Region:
    """The operand that has the shape of the op's loops."""
    return op.source if isinstance(op, Reduce) else op.out


def _sum_dtype(op: Reduce) -> str:
    """Each lane adds up a long row alone, which f16 is too coarse for."""
    return "float32" if (op.out.dtype, op.mode) == ("float16", "sum") else op.out.dtype


def _is_one_row(region: Region, tile: Region) -> bool:
    """Whether the region can be taken as one long row, in step with the other operands."""
    return region.is_contiguous() and not len(region.buffer.ty.strides) and not region.broadcast_dims(tile)


def _stores_unaligned_rows(ops: list[Producer]) -> bool:
    """Whether these ops go row by row, into a tile that was left dense to be written as one run.

    The vendor's passes fail on such a store if it also narrows.
    """
    results = [op.out.buffer for op in ops if not isinstance(op, Reduce)]
    return any(layout.strides(buffer) != layout.padded_strides(buffer) for buffer in results) and not all(
        not isinstance(op, CrossLane) and all(_is_one_row(region, op.out) for region in op.regions)
        for op in ops
    )


class Chain:
    def __init__(self, first: Producer) -> None:
        self.ops = [first]
        self.written = {first.out.buffer}

    @staticmethod
    def takes(op: Producer) -> bool:
        if any(region.space is not Space.UB for region in op.regions):
            return False
        is_aligned_copy = isinstance(op, Copy) and op.on_blocks
        return isinstance(op, Elementwise | Reduce | Arange) or is_aligned_copy

    def touches(self, buffer: ir.Var) -> bool:
        return any(buffer in touched_buffers(op) for op in self.ops)

    def join(self, op: Producer) -> bool:
        """Add `op`, unless a position of it would depend on another position of the ops before."""
        if not tvm_ffi.structural_equal(_tile(op).shape, _tile(self.ops[0]).shape):
            return False
        if _stores_unaligned_rows([*self.ops, op]):
            return False
        if any(load.source in self.written for x in op.scalars for load in loads(x)):
            return False
        for earlier in self.ops:
            pairs = [(mine, earlier.out) for mine in op.regions] + [(op.out, x) for x in earlier.sources]
            results = [each.out for each in (op, earlier) if isinstance(each, Reduce)]
            for left, right in pairs:
                is_lanewise = is_same(left, right) and not any(x is left or x is right for x in results)
                if left.buffer.same_as(right.buffer) and not is_lanewise:
                    return False
        self.ops.append(op)
        self.written.add(op.out.buffer)
        return True

    def lowered(self, live: Collection[ir.Var], facts: ValueRanges) -> list[TileOp]:
        """The vector function. It stores only to the buffers that are `live` after it."""
        needed, kept = set(live), []
        for op in reversed(self.ops):
            if op.out.buffer in needed:
                kept.append(op)
                needed.remove(op.out.buffer)
                needed.update(source.buffer for source in op.sources)
        if all(isinstance(op, Copy) for op in kept):
            return list(reversed(kept))  # the library has this one
        return [_Lowering(kept[::-1], live, facts).call()]


class _Lowering:
    def __init__(self, ops: list[Producer], live: Collection[ir.Var], facts: ValueRanges) -> None:
        self.ops = ops
        self.reductions = [op for op in ops if isinstance(op, Reduce)]
        dtypes = [dtype_of(x) for op in ops for x in (*op.ins, *op.outs)] + list(
            map(_sum_dtype, self.reductions)
        )
        dtypes += ["int32"] * any(isinstance(op, Arange) for op in ops)
        stores = {op.out.name: step for op in ops if (step := step_of(op))}
        self.f = FunctionDraft(dtypes, facts, span_with(ops[0], stores=tuple(stores.items())))
        self.loaded = self._read_from_memory()
        last_writes = {op.out.buffer: op.out for op in ops if not isinstance(op, Reduce)}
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
            known.append(op.out)
        return loaded

    def _can_flatten(self) -> bool:
        """Short rows waste lanes, so tiles with no gaps are taken as one long row."""
        tile = _tile(self.ops[0])
        if tile.rank == 1 or any(isinstance(op, CrossLane) for op in self.ops):
            return False
        return all(_is_one_row(region, tile) for region in self.loaded + self.stored)

    def call(self) -> TileOp:
        f, b, shape = self.f, self.f.b, _tile(self.ops[0]).shape
        *outer, length = map(f.scalar, [tile_ir.as_expr(math.prod(shape))] if self.is_flat else shape)
        sources = [f.memory(region, is_flat=self.is_flat) for region in self.loaded]
        stores = [f.memory(region, True, self.is_flat) for region in self.stored]
        with b.loops(outer) as rows:
            totals: dict[Reduce, Region] = {}
            for op in self.reductions:
                totals[op] = b.op("brc", identity(op.mode, _sum_dtype(op)), out=f.register(_sum_dtype(op)))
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
                for each in self.ops:
                    self._compute(each, [*rows, start], count, totals)
                for region, memory in zip(self.stored, stores, strict=True):
                    b.op("copy", self._register(region), out=strip_of(memory, rows, start, count))
            for op, total in totals.items():
                out = strip_of(f.memory(op.out, True), rows, 0, 1)
                result = out if total.dtype == out.dtype else Region.of(b.alloc([1], total.dtype))
                b.keep(replace(op, source=total, out=result, dims=(0,)))
                if result is not out:
                    b.op("cast", result, out=out)
        return f.call()

    def _described(self, out: Region) -> tuple[object, ...] | None:
        """As `Step.register`. The last item only tells the ops of one statement apart."""
        shape = tile_ir.static_shape(out.buffer)
        starts, extents = ([tile_ir.const_int(x) for x in each] for each in (out.mins, out.extents))
        kept = [axis for axis in out.axes if axis is not None]
        if extents.count(None) > 1 or kept != sorted(kept):
            return None
        return (
            out.name,
            shape,
            out.dtype,
            [(x, -1 if n is None else n) for x, n in zip(starts, extents, strict=True)],
            tile_ir.const_int(math.prod(out.shape) if self.is_flat else out.shape[-1]),
            len(self.registers),
        )

    def _define(self, region: Region, register: Region) -> None:
        self.registers.insert(0, (region, register))

    def _register(self, region: Region) -> Region:
        return next(register for known, register in self.registers if is_same(known, region))

    def _operand(self, operand: Operand) -> Operand:
        return self._register(operand) if isinstance(operand, Region) else self.f.scalar(operand)

    def _compute(
        self, op: Producer, position: list[ir.Expr], count: ir.Expr, totals: dict[Reduce, Region]
    ) -> None:
        f, b = self.f, self.f.b
        b.span = op.span
        if isinstance(op, Reduce):
            total, terms = totals[op], self._register(op.source)
            b.op(JOINS[op.mode], total, b.cast(terms, total.dtype), out=total.narrowed(0, 0, count))
            return
        if isinstance(op, Arange):
            offset, *steps = map(f.scalar, (op.offset, *op.steps))
            offset += sum(index * step for index, step in zip(position, steps, strict=True))
            op = replace(op, offset=offset, steps=(steps[-1],))
        in_registers, result = op.with_ins(map(self._operand, op.ins)), f.register(op.out.dtype)
        b.keep(
            replace(in_registers.with_outs([result]), span=span_with(op, register=self._described(op.out)))
        )
        self._define(op.out, result)
