"""Which integers come from the caller's data, as against from the loops and the shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.tile_ir import Space, allocations


class DataFlow:
    """Data is what tensors and tiles hold, and the scalar arguments that are no tensor's size."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        self._values: dict[ir.Var, set[ir.Var]] = defaultdict(set)
        """For each variable, those that are computed from it."""
        self._counts: dict[ir.Var, set[ir.Var]] = defaultdict(set)
        """For each variable, those of the loops whose length it decides."""
        self._starts: dict[ir.Var, ir.Expr] = {}
        self._visit(func.body, set())
        tensors = [param for param in func.params if tirx.is_buffer_var(param)]
        allocated = [stmt.buffer for stmt in allocations(func.body)]
        memory = [*tensors, *(buffer for buffer in allocated if tile_ir.space_of(buffer) is not Space.SCALAR)]
        sources = {*func.params, *memory} - variables([[x.ty.shape, x.ty.strides] for x in tensors])
        self._loaded = _reached(memory, self._values)
        self._data = _reached(sources, self._values)
        self._steered = _reached(sources, self._values, self._counts)

    def is_loaded(self, expr: Any) -> bool:
        return not self._loaded.isdisjoint(variables(expr))

    def is_data(self, expr: Any) -> bool:
        return not self._data.isdisjoint(variables(expr))

    def is_steered(self, expr: Any) -> bool:
        """Whether `expr` is data, or counts in a loop or a grid whose length is."""
        return not self._steered.isdisjoint(variables(expr))

    def in_first_turn(self, expr: ir.Expr) -> ir.Expr:
        """`expr` in the first turn of each loop whose length data does not decide."""
        fixed = variables(expr) & self._starts.keys() - self._steered
        return tile_ir.substitute(expr, {var: self._starts[var] for var in fixed})

    def _visit(self, stmt: tirx.Stmt, tested: set[ir.Var]) -> None:
        """`tested` has the variables that decide whether, or how often, `stmt` runs."""
        if isinstance(stmt, tirx.Bind):
            _link(self._values, variables(stmt.value), stmt.var)
        elif isinstance(stmt, tirx.BufferStore) and tile_ir.space_of(stmt.buffer) is Space.SCALAR:
            _link(self._values, variables(stmt.value), stmt.buffer)
            _link(self._counts, tested, stmt.buffer)
        elif isinstance(stmt, tirx.IfThenElse):
            tested = tested | variables(stmt.condition)
        elif isinstance(stmt, tirx.For):
            self._starts[stmt.loop_var] = stmt.min
            _link(self._values, variables(stmt.min), stmt.loop_var)
            # The lanes of a parallel loop are elements, and the last one is as far as its extent says.
            is_parallel = stmt.kind == tirx.ForKind.PARALLEL
            _link(self._values if is_parallel else self._counts, variables(stmt.extent), stmt.loop_var)
            tested = tested | variables(stmt.extent)
        for child in tile_ir.children(stmt):
            self._visit(child, tested)


def _link(edges: dict[ir.Var, set[ir.Var]], sources: Iterable[ir.Var], target: ir.Var) -> None:
    for source in sources:
        edges[source].add(target)


def _reached(sources: Iterable[ir.Var], *graphs: dict[ir.Var, set[ir.Var]]) -> set[ir.Var]:
    found = set(sources)
    pending = list(found)
    while pending:
        var = pending.pop()
        new = {target for edges in graphs for target in edges.get(var, ())} - found
        found |= new
        pending += new
    return found
