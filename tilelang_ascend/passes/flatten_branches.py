"""Turn scalar code's short branches on tile data into selects.

Kernels run scalar loops over whole tiles, as they do vector ops, and store only the valid part. A branch
on an undefined element is a fault. A select makes only its result undefined, which matters only if it is
stored. The stores of both arms then happen always, and the one not taken writes back what was there.
"""

from __future__ import annotations

from collections.abc import Iterator

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.indices import (
    IndexFacts,
    is_choice,
    own_expressions,
    same,
    subexpressions,
    variables,
)
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Space, changed
from tilelang_ascend.tile_ir.exprs import as_choice, loads, operands, with_operands
from tilelang_ascend.tile_ir.numbers import may_divide_by_zero

# Longer arms cost too much when they are not taken.
_MOST_STATEMENTS = 12


def flatten_branches(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not options.auto_sync:  # the author's flags do not cover the added accesses
        return func
    data = _tile_data(func.body)
    if not data:
        return func
    return func.with_body(
        _Flattener(data).block(func.body, IndexFacts(tile_ir.size_symbols(func)), None), func.span
    )


def _tile_data(body: tirx.Stmt) -> set[ir.Var]:
    """The UB buffers that scalar code reads, and the scalars that may follow from them."""
    data = {load.source for load in loads(body) if tile_ir.space_of(load.source) is Space.UB}
    flows: list[tuple[ir.Var, set[ir.Var]]] = []

    def visit(stmt: tirx.Stmt, tested: set[ir.Var]) -> None:
        if isinstance(stmt, tirx.Bind):
            flows.append((stmt.var, variables(stmt.value)))
        elif isinstance(stmt, tirx.BufferStore) and tile_ir.space_of(stmt.buffer) is Space.SCALAR:
            flows.append((stmt.buffer, variables(stmt.value) | tested))
        elif isinstance(stmt, tirx.IfThenElse):
            tested = tested | variables(stmt.condition)
        for child in tile_ir.children(stmt):
            visit(child, tested)

    if data:
        visit(body, set())
    while reached := {target for target, sources in flows if not sources.isdisjoint(data)} - data:
        data |= reached
    return data


def _choice(expr: ir.Expr) -> list[ir.Expr] | None:
    """The condition and the arms, if `expr` evaluates only one of two."""
    if isinstance(expr, tirx.And | tirx.Or):
        return as_choice(expr)
    return operands(expr) if is_choice(expr) else None


def _as_one_store(stmt: tirx.Stmt | None) -> tirx.BufferStore | None:
    """`stmt` as one store, if all its paths write one element, whose old value then need not be read."""
    if not isinstance(stmt, tirx.IfThenElse):
        return stmt if isinstance(stmt, tirx.BufferStore) else None
    a, b = _as_one_store(stmt.then_case), _as_one_store(stmt.else_case)
    if a is None or b is None or not a.buffer.same_as(b.buffer) or not same(a.indices, b.indices):
        return None
    return tirx.BufferStore(a.buffer, tirx.Select(stmt.condition, a.value, b.value), a.indices, a.span)


class _Flattener:
    def __init__(self, data: set[ir.Var]) -> None:
        self.data = data

    def block(self, body: tirx.Stmt | None, facts: IndexFacts, taken: ir.Expr | None) -> tirx.Stmt:
        """`body`, with its stores taking effect only if `taken` holds."""
        pieces: list[tirx.Stmt] = []
        for stmt in tile_ir.statements(body):
            pieces += self._statement(stmt, facts, taken)
            if isinstance(stmt, tirx.Bind):
                facts = facts.with_binding(stmt.var, stmt.value)
        return tile_ir.seq(pieces)

    def _statement(self, stmt: tirx.Stmt, facts: IndexFacts, taken: ir.Expr | None) -> Iterator[tirx.Stmt]:
        before: list[tirx.Stmt] = []
        if isinstance(stmt, tirx.For):
            inside = facts.in_loop(stmt.loop_var, stmt.min, stmt.extent)
            stmt = tile_ir.with_body(stmt, self.block(stmt.body, inside, None))
        elif isinstance(stmt, tirx.AttrStmt):
            stmt = tile_ir.with_body(stmt, self.block(stmt.body, facts, None))
        elif isinstance(stmt, tirx.IfThenElse):
            stmt = self._branch(stmt, facts, taken, before)
        elif isinstance(stmt, tirx.Bind):
            stmt = changed(stmt, value=self._eager(stmt.value, facts, before, stmt.span))
        elif isinstance(stmt, tirx.BufferStore):
            value = stmt.value
            if taken is not None:
                value = tirx.Select(taken, value, tirx.BufferLoad(stmt.buffer, stmt.indices))
            stmt = changed(stmt, value=self._eager(value, facts, before, stmt.span))
        yield from (*before, stmt)

    def _branch(
        self, branch: tirx.IfThenElse, facts: IndexFacts, taken: ir.Expr | None, before: list[tirx.Stmt]
    ) -> tirx.Stmt:
        span, condition = branch.span, branch.condition
        if not (self._is_data(condition) and self._may_always_run(branch, facts)):
            then = self.block(branch.then_case, facts.given(condition), taken)
            otherwise = None if branch.else_case is None else self.block(branch.else_case, facts, taken)
            return tirx.IfThenElse(condition, then, otherwise, span)
        holds = tirx.Var("holds", "bool")
        self.data.add(holds)
        before.append(tirx.Bind(holds, self._eager(condition, facts, before, span), span))
        if merged := _as_one_store(changed(branch, condition=holds)):
            return self.block(merged, facts, taken)
        tests = [
            x if taken is None else tirx.Select(taken, x, tile_ir.as_expr(False)) for x in (holds, ~holds)
        ]
        return tile_ir.seq(map(self.block, (branch.then_case, branch.else_case), (facts, facts), tests))

    def _is_data(self, expr: ir.Expr) -> bool:
        return not self.data.isdisjoint(variables(expr))

    def _may_always_run(self, branch: tirx.IfThenElse, facts: IndexFacts) -> bool:
        inside = [stmt for stmt in tile_ir.walk(branch) if not isinstance(stmt, tirx.SeqStmt)][1:]
        if len(inside) > _MOST_STATEMENTS:
            return False
        for stmt in inside:
            expressions = own_expressions(stmt)
            if isinstance(stmt, tirx.BufferStore):
                expressions.append(tirx.BufferLoad(stmt.buffer, stmt.indices))
            elif not isinstance(stmt, tirx.Bind | tirx.IfThenElse):
                return False
            if not all(self._is_harmless(expr, facts) for expr in expressions):
                return False
            if isinstance(stmt, tirx.Bind):
                facts = facts.with_binding(stmt.var, stmt.value)
        return True

    def _is_harmless(self, expr: ir.Expr, facts: IndexFacts) -> bool:
        """Whether `expr` cannot fault, whatever the data."""
        return not any(map(may_divide_by_zero, subexpressions(expr))) and all(
            tile_ir.space_of(load.source) in (Space.UB, Space.SCALAR)
            and not self._is_data(index)
            and facts.proves(index >= 0)
            and facts.proves(index < size)
            for load in loads(expr)
            for index, size in zip(load.indices, load.source.ty.shape, strict=True)
        )

    def _eager(
        self, expr: ir.Expr, facts: IndexFacts, before: list[tirx.Stmt], span: ir.Span | None
    ) -> ir.Expr:
        """`expr`, with the loads of its choices on data made `before` it, so that they need no branch."""

        def is_on_data(part: ir.Expr) -> bool:
            return (parts := _choice(part)) is not None and self._is_data(parts[0])

        def flat(part: ir.Expr) -> ir.Expr:
            if isinstance(part, ir.TensorLoad):
                var = tirx.Var("element", tile_ir.dtype_of(part))
                before.append(tirx.Bind(var, part, span))
                return var
            if parts := _choice(part):
                return tirx.Select(*map(flat, parts))
            return with_operands(part, [*map(flat, operands(part))]) if operands(part) else part

        def visit(part: ir.Expr) -> ir.Expr:
            if not any(map(is_on_data, subexpressions(part))):
                return part
            if is_on_data(part) and all(self._is_harmless(arm, facts) for arm in operands(part)):
                return flat(part)
            return with_operands(part, [*map(visit, operands(part))])

        return visit(expr)
