"""Which buffers and variables a statement reads and writes, by name and not by address."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.indices import own_expressions, variables
from tilelang_ascend.tile_ir import Region, TileOp
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.memo import remembered
from tilelang_ascend.tile_ir.restructure import rewrite_sequences


class Uses(NamedTuple):
    """A Bind or a loop writes its variable. An op that only updates its output counts as a writer."""

    reads: frozenset[ir.Var]
    writes: frozenset[ir.Var]

    @property
    def touched(self) -> frozenset[ir.Var]:
        return self.reads | self.writes


def variables_in(*nodes: Any) -> frozenset[ir.Var]:
    """The variables in expressions, and the buffers that they load from."""
    return frozenset(variables(list(nodes)))


def scalar_expressions(stmt: tirx.Stmt) -> list[ir.Expr]:
    """What the scalar unit evaluates for `stmt` itself, apart from the statements inside it."""
    if (op := TileOp.of(stmt)) is not None:
        bounds = [expr for region in op.regions for expr in (*region.mins, *region.extents)]
        return [*op.scalars, *bounds]
    return own_expressions(stmt)


def loaded_elements(stmt: tirx.Stmt) -> list[Region]:
    """The elements that `scalar_expressions(stmt)` load."""
    return [Region.of(x.source, x.indices, [1] * len(x.indices)) for x in loads(scalar_expressions(stmt))]


@remembered
def own_uses(stmt: tirx.Stmt) -> Uses:
    """The uses of `stmt` itself, apart from the statements inside it."""
    reads = variables_in(*scalar_expressions(stmt))
    if (op := TileOp.of(stmt)) is not None:
        return Uses(reads | {r.buffer for r in op.sources}, frozenset(r.buffer for r in op.outs))
    if isinstance(stmt, tirx.BufferStore):
        return Uses(reads, frozenset([stmt.buffer]))
    if isinstance(stmt, tirx.For):
        return Uses(reads, frozenset([stmt.loop_var]))
    return Uses(reads, frozenset([stmt.var] if isinstance(stmt, tirx.Bind) else []))


@remembered
def uses(stmt: tirx.Stmt) -> Uses:
    parts = [own_uses(stmt), *map(uses, tile_ir.children(stmt))]
    return Uses(frozenset().union(*(p.reads for p in parts)), frozenset().union(*(p.writes for p in parts)))


def slice_for(body: tirx.Stmt, is_wanted: Callable[[tirx.Stmt], bool]) -> set[tirx.Stmt]:
    """The wanted statements, with the loops and branches around them and the scalars that all these need."""
    parents: dict[tirx.Stmt, list[tirx.Stmt]] = defaultdict(list)
    definitions: dict[ir.Var, list[tirx.Stmt]] = defaultdict(list)
    pending = []
    for stmt in tile_ir.walk(body):
        for child in tile_ir.children(stmt):
            parents[child].append(stmt)
        if isinstance(stmt, tirx.AllocBuffer):
            definitions[stmt.buffer].append(stmt)
        elif is_scalar_definition(stmt):
            definitions[next(iter(own_uses(stmt).writes))].append(stmt)
        elif not tile_ir.children(stmt) and is_wanted(stmt):
            pending.append(stmt)
    kept: set[tirx.Stmt] = set()
    while pending:
        if (stmt := pending.pop()) not in kept:
            kept.add(stmt)
            pending += parents[stmt]
            for var in own_uses(stmt).touched:
                pending += definitions.pop(var, [])
    return kept


def is_scalar_definition(stmt: tirx.Stmt) -> bool:
    """Whether `stmt` only sets a register, so that any core can repeat it."""
    if isinstance(stmt, tirx.BufferStore):
        return tile_ir.space_of(stmt.buffer) is tile_ir.Space.SCALAR
    return isinstance(stmt, tirx.Bind)


def rewrite_uses(
    body: tirx.Stmt, buffers: Sequence[ir.Var], change: Callable[[tirx.Stmt, ir.Var], tirx.Stmt]
) -> tirx.Stmt:
    """Apply `change` for each buffer, not to the whole body, but to a stretch that holds all its uses."""
    ranks = {buffer: rank for rank, buffer in enumerate(buffers)}

    def in_stretches(stmts: list[tirx.Stmt]) -> Iterator[tirx.Stmt]:
        own = {s.buffer for s in stmts if isinstance(s, tirx.AllocBuffer) and s.buffer in ranks}
        used = [uses(stmt).touched & own for stmt in stmts]
        last = {buffer: i for i, found in enumerate(used) for buffer in found}
        start = end = 0
        for i, found in enumerate(used):
            end = max([end, i, *map(last.__getitem__, found)])
            if end == i:
                inside = sorted(frozenset().union(*used[start : i + 1]), key=ranks.__getitem__)
                yield functools.reduce(change, inside, tile_ir.seq(stmts[start : i + 1]))
                start = i + 1

    return rewrite_sequences(body, in_stretches) if buffers else body
