"""The ways in which a statement may leave an axis of a buffer, as far as nothing proves that it does not."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend.analysis.evaluation import Unknown, evaluate
from tilelang_ascend.analysis.indices import (
    IndexFacts,
    all_of,
    conjuncts,
    is_choice,
    map_loads,
    same,
    variables,
)
from tilelang_ascend.analysis.uses import scalar_expressions
from tilelang_ascend.tile_ir import Region, Space, TileOp, as_expr, const_int, dtype_of, space_of
from tilelang_ascend.tile_ir.buffers import declared_strides
from tilelang_ascend.tile_ir.checks import Check
from tilelang_ascend.tile_ir.exprs import loads, operands
from tilelang_ascend.tile_ir.numbers import converted, is_unsigned
from tilelang_ascend.tile_ir.signatures import Gemm, VectorCall

_MOST_TRIED = 2**20


@dataclass(frozen=True, eq=False)
class Overrun:
    buffer: ir.Var
    axis: int
    indices: Sequence[ir.Expr]
    """Of the element, or of the first element of a tile."""
    index: ir.Expr
    """The one on `axis`, with all its bits."""
    extent: ir.Expr | None
    """Of a tile that must lie inside the axis. None if only `index` must."""
    guards: tuple[ir.Expr, ...]
    """The access is made only if all of these hold. Each may be evaluated only if those before it do."""
    is_before: bool

    @property
    def size(self) -> ir.Expr:
        return self.buffer.ty.shape[self.axis]

    @property
    def inside(self) -> ir.Expr:
        dtype = dtype_of(self.index)
        if self.is_before:
            return as_expr(True) if is_unsigned(dtype) else self.index >= 0
        if self.extent is None:
            return self.index < converted(self.size, dtype)
        if dtype == "int32":
            return self.index + self.extent <= self.size
        return tirx.And(self.extent <= self.size, self.index <= converted(self.size - self.extent, dtype))

    @property
    def condition(self) -> ir.Expr:
        return all_of([*self.guards, tirx.Not(self.inside)])

    @property
    def axis_name(self) -> str:
        return f"axis {self.axis} of {self.buffer.name}"

    def unless_inside(self, other: ir.Expr) -> Overrun:
        """The same, but no fault as long as the index `other` is inside."""
        if same(other, self.index):
            return self
        return replace(self, guards=(*self.guards, tirx.Not(replace(self, index=other).inside)))

    def check(self, span: ir.Span | None) -> Check:
        size = const_int(self.size)
        end = "past the end" if size is None else f"past the {size} elements"
        where = "before the start" if self.is_before else end
        shown = {"the index": self.index}
        if self.extent is not None and const_int(self.extent) != 1:
            shown["the length"] = self.extent
        if size is None or self.is_before:
            shown["the size"] = self.size
        message = f"this reaches {where} of {self.buffer.name} on axis {self.axis}"
        fix = f"correct the index, or skip the access with `if` where it is outside {self.axis_name}"
        return Check(self.condition, message, span, shown, fix)

    @property
    def is_outermost(self) -> bool:
        """Whether to leave the axis is to leave the buffer's memory."""
        is_first = all(const_int(size) == 1 for size in self.buffer.ty.shape[: self.axis])
        return is_first and not declared_strides(self.buffer)


def overruns(stmt: tirx.Stmt, facts: IndexFacts, guards: Sequence[ir.Expr] = ()) -> Iterator[Overrun]:
    """Those of `stmt` itself, in the order of its accesses. Tiles in GM are clipped instead."""
    for expr in scalar_expressions(stmt):
        if loads(expr):
            for load, tests in guarded_loads(expr, tuple(guards)):
                yield from _overruns(load.source, load.indices, None, tests, facts)
    if isinstance(stmt, tirx.BufferStore):
        yield from _overruns(stmt.buffer, stmt.indices, None, tuple(guards), facts)
    elif (op := TileOp.of(stmt)) is not None:
        regions = op.regions
        if isinstance(op, Gemm):
            regions = tuple(
                x.narrowed(0, 0, rows).narrowed(1, 0, columns) for x, (rows, columns) in op.corners()
            )
        for region in regions:
            if not region.space.is_global and not isinstance(op, VectorCall):
                yield from _overruns(region.buffer, region.mins, region.extents, tuple(guards), facts)


def starts_outside(region: Region, axis: int, facts: IndexFacts) -> Iterator[Overrun]:
    """The ways in which a region that is not empty may begin outside an axis."""
    extent = region.extents[axis]
    if const_int(extent) != 0:
        guards = () if const_int(extent) else (extent > 0,)
        yield from _unproven(region.buffer, axis, region.mins, None, guards, facts)


def guarded_loads(
    expr: ir.Expr, guards: tuple[ir.Expr, ...]
) -> Iterator[tuple[ir.TensorLoad, tuple[ir.Expr, ...]]]:
    parts = operands(expr)
    needs: list[list[ir.Expr]] = [[] for _ in parts]
    if is_choice(expr):
        needs[1:] = [parts[0]], [tirx.Not(parts[0])]
    elif isinstance(expr, tirx.And | tirx.Or):
        needs[1] = [parts[0] if isinstance(expr, tirx.And) else tirx.Not(parts[0])]
    for part, need in zip(parts, needs, strict=True):
        yield from guarded_loads(part, (*guards, *need))
    if isinstance(expr, ir.TensorLoad):
        yield expr, guards


def _overruns(
    buffer: ir.Var,
    starts: Sequence[ir.Expr],
    extents: Sequence[ir.Expr] | None,
    guards: tuple[ir.Expr, ...],
    facts: IndexFacts,
) -> Iterator[Overrun]:
    if space_of(buffer) is Space.SCALAR:
        return
    for axis, (start, size) in enumerate(zip(starts, buffer.ty.shape, strict=True)):
        extent = 1 if extents is None else extents[axis]
        first, count, limit = map(const_int, (start, extent, size))
        if count == 0 or (first is not None and count and limit and 0 <= first <= limit - count):
            continue
        # An empty range touches nothing, wherever it starts.
        tests = guards if count or first == 0 else (*guards, extent > 0)
        yield from _unproven(buffer, axis, starts, None if extents is None else extent, tests, facts)


def _unproven(
    buffer: ir.Var,
    axis: int,
    starts: Sequence[ir.Expr],
    extent: ir.Expr | None,
    guards: tuple[ir.Expr, ...],
    facts: IndexFacts,
) -> Iterator[Overrun]:
    index = starts[axis]
    if isinstance(index, tirx.Cast) and dtype_of(index.value) in ("uint32", "int64", "uint64"):
        index = index.value
    for is_before in (True, False):
        overrun = Overrun(buffer, axis, list(starts), index, extent, guards, is_before)
        if not facts.proves(inside := overrun.inside) and not _follows(inside, guards, facts):
            yield overrun


def _follows(claim: ir.Expr, guards: Sequence[ir.Expr], facts: IndexFacts) -> bool:
    claim, *tests = _with_loads_as_variables([claim, *guards])
    tests = [tvm_ffi.structural_map(test, (ir.Call, _as_logic)) for test in tests]
    # Each is simplified alone, since TVM learns nothing from `not a < b`.
    tests = [
        part for test in tests for each in conjuncts(test) for part in conjuncts(IndexFacts().simplify(each))
    ]
    known = facts.given(all_of(tests))
    return (bool(tests) and known.proves(claim)) or _holds_when_tried(claim, known)


def _as_logic(call: ir.Call) -> ir.Expr:
    """An `and` or an `or` that loads is written as a choice."""
    if not is_choice(call) or dtype_of(call) != "bool":
        return call
    test, yes, no = operands(call)
    return tirx.And(test, yes) if const_int(no) == 0 else tirx.Or(test, no) if const_int(yes) else call


def _with_loads_as_variables(exprs: list[ir.Expr]) -> list[ir.Expr]:
    """Within one statement, equal loads give equal values."""
    names: dict[int, ir.Var] = {}

    def name(load: ir.TensorLoad) -> ir.Expr:
        return names.setdefault(tvm_ffi.structural_hash(load), tirx.Var("loaded", dtype_of(load)))

    return [map_loads(expr, name) for expr in exprs]


def _holds_when_tried(claim: ir.Expr, facts: IndexFacts) -> bool:
    """Try every value of the variables, if they have few. That settles `j ^ 1`, or `j + 1` for even `j`."""
    used = variables(claim)
    used |= {var for test in facts.conditions if variables(test) & used for var in variables(test)}
    ranges = {var: facts.bounds(var) for var in used}
    ranges = {var: (low, high) for var, (low, high) in ranges.items() if high - low < _MOST_TRIED}
    if math.prod(high - low + 1 for low, high in ranges.values()) > _MOST_TRIED:
        return False
    grids = np.ix_(*(np.arange(low, high + 1) for low, high in ranges.values()))
    values: dict[ir.Var, Any] = dict(zip(ranges, grids, strict=True))
    try:
        holds = evaluate(claim, values)
    except Unknown:
        return False
    loops = [var < start + extent for var, (start, extent) in facts.ranges.items() if var in values]
    for test in (*facts.conditions, *loops):
        with contextlib.suppress(Unknown):
            holds = holds | ~evaluate(test, values)
    return bool(holds.all())
