"""Drop the tail guards that work on chip does not need. What it computes beyond a tail is never used."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import (
    IndexFacts,
    accesses,
    all_of,
    conjuncts,
    is_choice,
    subexpressions,
    variables,
)
from tilelang_ascend.schedule.grid import VECTOR_CORE, thread_tag
from tilelang_ascend.tile_ir import Space, const_int, dtype_of, rewrite, simplify, walk
from tilelang_ascend.tile_ir.exprs import loads


def pass_whole_halves(body: tirx.Stmt) -> tirx.Stmt:
    """Let no vector core skip its half of an L0C or L1 tile, since the cube core waits for both."""
    cores = {stmt.loop_var for stmt in walk(body) if thread_tag(stmt) == VECTOR_CORE}

    def is_needless(store: tirx.BufferStore, guard: tirx.LT) -> bool:
        crosses = _scopes(store) in ({Space.UB, Space.L1}, {Space.UB, Space.L0C})
        return crosses and not cores.isdisjoint(variables(guard.a))

    return _without_guards(body, is_needless) if cores else body


def compute_whole_rows(
    body: tirx.Stmt,
    facts: IndexFacts,
    moved: Callable[[ir.Var, Sequence[ir.Expr]], tuple[ir.Var, list[ir.Expr]]],
) -> tirx.Stmt:
    """Compute all rows of a UB tile: ops with static sizes need less scratch, and fewer instructions.

    `moved` gives the place of an element in its compact buffer.
    """
    for stmt in walk(body):
        if isinstance(stmt, tirx.For):
            facts = facts.in_loop(stmt.loop_var, stmt.min, stmt.extent)

    def is_needless(store: tirx.BufferStore, guard: tirx.LT) -> bool:
        if _scopes(store) != {Space.UB} or not _is_safe_on_any_values(store):
            return False
        edges = zip(store.indices, store.buffer.ty.shape, strict=True)
        if not any(const_int(simplify(index - size - guard.a + guard.b)) == 0 for index, size in edges):
            return False
        places = [moved(*access) for access in accesses(store)]
        return all(facts.proves(i < n) for tile, at in places for i, n in zip(at, tile.ty.shape, strict=True))

    return _without_guards(body, is_needless)


def _is_safe_on_any_values(store: tirx.BufferStore) -> bool:
    """Whether the store is float arithmetic, in which no value becomes an address or a branch."""
    floats = all("float" in dtype_of(buffer) for buffer, _ in accesses(store))
    indirect = loads([list(indices) for _, indices in accesses(store)])
    return floats and not indirect and not any(map(is_choice, subexpressions(store.value)))


def _scopes(store: tirx.BufferStore) -> set[str]:
    return {str(buffer.ty.storage_scope) for buffer, _ in accesses(store)}


def _without_guards(body: tirx.Stmt, is_needless: Callable[[tirx.BufferStore, tirx.LT], bool]) -> tirx.Stmt:
    def change(stmt: tirx.Stmt) -> list[tirx.Stmt] | None:
        if not isinstance(stmt, tirx.IfThenElse) or stmt.else_case is not None:
            return None
        if not isinstance(store := stmt.then_case, tirx.BufferStore):
            return None
        kept = [
            x for x in conjuncts(stmt.condition) if not (isinstance(x, tirx.LT) and is_needless(store, x))
        ]
        return [tirx.IfThenElse(all_of(kept), store, None, stmt.span) if kept else store]

    return rewrite(body, change)
