"""An unscheduled function as a list of stages, each of which computes one whole buffer."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tvm import ir, s_tir, tirx

from tilelang_ascend.analysis.indices import Facts, accesses, loads, map_accesses, same, variables
from tilelang_ascend.analysis.updates import Update
from tilelang_ascend.errors import CompileError
from tilelang_ascend.schedule.blocks import span_of_block
from tilelang_ascend.schedule.grid import DISJOINT
from tilelang_ascend.schedule.int32 import narrow_expressions, narrow_index, narrow_signature
from tilelang_ascend.schedule.views import with_params
from tilelang_ascend.tir import (
    Region,
    as_expr,
    const_int,
    dtype_of,
    seq,
    simplify,
    size_symbols,
    statements,
    substitute,
)

# What a symbolic size counts as when tiles are chosen.
TYPICAL_SIZE = 4096


class Unschedulable(CompileError):
    def __init__(self, block: str, reason: str, where: Any = None) -> None:
        self.reason = f"block {block}: {reason}"
        hint = "split the function into several kernels, or give it a schedule of your own"
        super().__init__(f"cannot schedule {self.reason}", where, hint)


@dataclass(frozen=True, eq=False)
class Axis:
    var: ir.Var
    extent: ir.Expr

    @staticmethod
    def new(name: str, extent: Any) -> Axis:
        return Axis(tirx.Var(name, "int32"), simplify(extent))

    @property
    def size(self) -> int:
        return typical(self.extent)


@dataclass(frozen=True, eq=False)
class Stage:
    """`buffer[axes] = value`, or with `combine`, `init` combined with `value` over all of `reduced`."""

    name: str
    buffer: ir.Var
    axes: tuple[Axis, ...]
    value: ir.Expr
    span: ir.Span
    reduced: tuple[Axis, ...] = ()
    combine: type | None = None
    init: ir.Expr | None = None
    offsets: tuple[ir.Expr, ...] | None = None
    """Where the stage starts in its buffer, if it computes only a part."""

    @property
    def domain(self) -> tuple[Axis, ...]:
        return self.axes + self.reduced

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.domain)

    @property
    def inputs(self) -> set[ir.Var]:
        return {load.source for load in loads(self.value)}

    def with_value(self, value: ir.Expr, sizes: Sequence[ir.Var]) -> Stage:
        """With another value, whose indices are simplified."""
        facts = self.facts(sizes)
        return replace(self, value=map_accesses(value, lambda x, at: (x, [facts.simplify(i) for i in at])))

    def facts(self, sizes: Sequence[ir.Var]) -> Facts:
        facts = Facts(sizes)
        for axis in self.domain:
            facts = facts.in_loop(axis.var, 0, axis.extent)
        return facts

    def refusal(self, reason: str) -> Unschedulable:
        return Unschedulable(self.name, reason, self.span)


@dataclass(frozen=True, eq=False)
class Graph:
    source: tirx.PrimFunc
    """The function as its caller sees it."""
    params: tuple[ir.Var, ...]
    stages: tuple[Stage, ...]

    @property
    def sizes(self) -> list[ir.Var]:
        shapes = [param.ty.shape for param in self.source.params if tirx.is_buffer_var(param)]
        return list(variables(shapes))

    def is_param(self, buffer: ir.Var) -> bool:
        return any(buffer.same_as(param) for param in self.params)

    def readers(self, buffer: ir.Var) -> list[Stage]:
        return [stage for stage in self.stages if buffer in stage.inputs]

    def with_stages(self, stages: Sequence[Stage]) -> Graph:
        return replace(self, stages=tuple(stages))

    def redirected(
        self, old: ir.Var, new: ir.Var, indices: Callable[[Sequence[ir.Expr]], list[Any]]
    ) -> Graph:
        """With the loads of `old` made on `new`, and `new` as the parameter if `old` is one."""

        def change(buffer: ir.Var, at: Sequence[ir.Expr]) -> tuple[ir.Var, list[Any]] | None:
            return (new, indices(at)) if buffer.same_as(old) else None

        sizes = self.sizes
        stages = [
            x.with_value(map_accesses(x.value, change), sizes) if old in x.inputs else x for x in self.stages
        ]
        return Graph(self.source, tuple(new if x.same_as(old) else x for x in self.params), tuple(stages))


def typical(extent: ir.Expr) -> int:
    sizes = {var: tirx.IntImm(dtype_of(var), TYPICAL_SIZE) for var in variables(extent)}
    size = const_int(simplify(substitute(extent, sizes))) if len(sizes) < 3 else TYPICAL_SIZE**2
    return size if size is not None and (size > 0 or not sizes) else TYPICAL_SIZE


def read_graph(func: tirx.PrimFunc) -> Graph:
    if not isinstance(func.body, s_tir.SBlockRealize):
        raise Unschedulable("root", "the function has no blocks", func)
    root = func.body.block
    func, body, _ = narrow_signature(func, root.body, root.alloc_buffers)
    graph = Graph(func, tuple(func.params), ())
    counters = set(size_symbols(func))
    stages = [stage for nest in statements(body) for stage in _read_nest(nest, counters, func.span)]
    written: set[ir.Var] = set()
    for at, stage in enumerate(stages):
        if stage.buffer in written:
            raise stage.refusal(f"{stage.buffer.name} is written by an earlier block too")
        written.add(stage.buffer)
        old = [
            x for earlier in stages[: at + 1] for x in loads(earlier.value) if x.source.same_as(stage.buffer)
        ]
        here = [axis.var for axis in stage.axes]
        if old and (len(stages) > 1 or stage.reduced or not all(same(list(x.indices), here) for x in old)):
            raise stage.refusal(f"it overwrites {stage.buffer.name}, which has been read at other places")
        for buffer in stage.inputs - written:
            if not graph.is_param(buffer):
                raise stage.refusal(f"it reads {buffer.name}, which nothing has written")
    return graph.with_stages(stages)


def _read_nest(nest: tirx.Stmt, sizes: set[ir.Var], span: ir.Span | None) -> list[Stage]:
    loops = {}
    while isinstance(nest, tirx.For):
        loops[nest.loop_var] = nest
        nest = nest.body
    if not isinstance(nest, s_tir.SBlockRealize):
        raise Unschedulable("root", "it has a loop nest that is not one block", nest.span or span)
    block = nest.block
    name, span = str(block.name_hint), block.span or span or span_of_block(block.name_hint)

    def refuse(reason: str) -> Unschedulable:
        return Unschedulable(name, reason, span)

    spatial, reduced, values = {}, [], {}
    for axis, value in zip(block.iter_vars, nest.iter_values, strict=True):
        loop = loops.get(value) if isinstance(value, ir.Var) else None
        if loop is None and const_int(value) is not None:
            values[axis.var] = value
            continue
        if loop is None or const_int(nest.predicate) != 1:
            raise refuse("its loops have been scheduled already")
        new = Axis.new(axis.var.name.removeprefix("v_"), narrow_index(loop.extent))
        values[axis.var] = (new.var + narrow_index(loop.min)).astype(dtype_of(axis.var))
        if axis.iter_type == tirx.IterVar.DataPar:
            spatial[new.var] = new
        elif axis.iter_type == tirx.IterVar.CommReduce:
            reduced.append(new)
        else:
            raise refuse(f"its axis {axis.var.name} is neither spatial nor a reduction")
    counters = sizes | set(spatial) | {axis.var for axis in reduced}

    def stores(body: tirx.Stmt | None) -> list[tirx.BufferStore]:
        found, bound = [], dict(values)
        for stmt in statements(body):
            stmt = substitute(stmt, bound) if not isinstance(stmt, tirx.Bind) else stmt
            if isinstance(stmt, tirx.Bind):
                bound[stmt.var] = substitute(stmt.value, bound)
            elif isinstance(stmt, tirx.BufferStore):
                found.append(narrow_expressions(stmt, counters))
            else:
                raise refuse("its body has more than bindings and stores")
        return found

    updates, inits = stores(block.body), {store.buffer: store.value for store in stores(block.init)}
    outputs = {store.buffer for store in updates}
    result = []
    for store in updates:
        axes = [
            spatial.get(index)
            if isinstance(index, ir.Var)
            else Axis.new("unit", 1)
            if const_int(index) == 0
            else None
            for index in store.indices
        ]
        whole = [
            x
            for x, size in zip(axes, store.buffer.ty.shape, strict=True)
            if x and same(x.extent, simplify(size))
        ]
        left_out = [x for x in spatial.values() if x not in whole and const_int(x.extent) != 1]
        if len(set(whole)) != len(axes) or left_out:
            raise refuse(f"it does not write each element of {store.buffer.name} at its own axes")
        stage = Stage(
            name if len(updates) == 1 else store.buffer.name, store.buffer, tuple(whole), store.value, span
        )
        if reduced or inits:
            update = Update.of(store)
            if update is None or store.buffer not in inits:
                raise refuse(
                    "its reduction is not a sum, product, max, min, and, or or xor from an initial value"
                )
            init = inits[store.buffer]
            stage = replace(
                stage, value=update.term, reduced=tuple(reduced), combine=update.combine, init=init
            )
        if len(updates) > 1 and stage.inputs & outputs:
            raise refuse("its results depend on each other")
        units = {x.var: as_expr(0) for x in spatial.values() if x not in whole}
        result.append(replace(stage, value=substitute(stage.value, units)))
    return result


def block_names(graph: Graph) -> dict[Stage, str]:
    """A name for each stage's block. A schedule finds blocks by name, so no two are alike."""
    names: dict[Stage, str] = {}
    for stage in graph.stages:
        stem = re.sub(r"\W", "_", stage.name)
        options = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        names[stage] = next(name for name in options if name not in ("root", *names.values()))
    return names


def write_graph(graph: Graph) -> tirx.PrimFunc:
    """The function with one block for each stage."""
    nests = seq(_write_nest(stage, name) for stage, name in block_names(graph).items())
    own = [stage.buffer for stage in graph.stages if not graph.is_param(stage.buffer)]
    root = s_tir.SBlock([], [], [], "root", nests, alloc_buffers=own)
    func = with_params(graph.source, graph.params, s_tir.SBlockRealize([], True, root))
    if any(stage.offsets for stage in graph.stages):
        func = func.with_attr(DISJOINT, True)
    return func.with_attr("s_tir", True)


def _write_nest(stage: Stage, name: str) -> tirx.Stmt:
    axes = {axis.var: tirx.Var(f"v_{axis.var.name}", "int32") for axis in stage.domain}
    offsets = stage.offsets or [0] * len(stage.axes)
    place = [axes[axis.var] + offset for axis, offset in zip(stage.axes, offsets, strict=True)]
    value, init = substitute(stage.value, axes), None
    reads = [_touched(buffer, indices) for buffer, indices in accesses(value)]
    if stage.combine is not None:
        init = tirx.BufferStore(stage.buffer, stage.init, place, stage.span)
        value = stage.combine(tirx.BufferLoad(stage.buffer, place), value)
    kinds = [tirx.IterVar.DataPar] * len(stage.axes) + [tirx.IterVar.CommReduce] * len(stage.reduced)
    block = s_tir.SBlock(
        [
            tirx.IterVar(ir.Range(0, x.extent), axes[x.var], kind)
            for x, kind in zip(stage.domain, kinds, strict=True)
        ],
        [region for at, region in enumerate(reads) if not any(same(region, x) for x in reads[:at])],
        [_touched(stage.buffer, place)],
        name,
        tirx.BufferStore(stage.buffer, value, place, stage.span),
        init,
        span=stage.span,
    )
    loops = [tirx.Var(axis.var.name, "int32") for axis in stage.domain]
    nest = s_tir.SBlockRealize(loops, True, block)
    for var, axis in reversed(list(zip(loops, stage.domain, strict=True))):
        nest = tirx.For(var, as_expr(0), axis.extent, tirx.ForKind.SERIAL, nest)
    return nest


def _touched(buffer: ir.Var, indices: Sequence[ir.Expr]) -> ir.TensorRegion:
    """One element, but all of an axis whose index comes from memory."""
    pairs = [(0, size) if loads(at) else (at, 1) for at, size in zip(indices, buffer.ty.shape, strict=True)]
    return Region.of(buffer, [start for start, _ in pairs], [extent for _, extent in pairs]).to_expr()
