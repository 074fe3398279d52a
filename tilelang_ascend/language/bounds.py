"""Run-time checks that an access stays inside each axis of its buffer.

The simulator knows only where the allocation ends. An overrun into padding or the next row looks valid.
What the loops and branches around an access prove is not checked again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend import tir
from tilelang_ascend.analysis.elimination import NotLinear, ever
from tilelang_ascend.analysis.indices import Facts, subexpressions, variables
from tilelang_ascend.analysis.overruns import UNCHECKED, Overrun, assertion, is_assertion, overruns
from tilelang_ascend.analysis.uses import own_uses, slice_for, uses
from tilelang_ascend.errors import warn
from tilelang_ascend.ops import Family
from tilelang_ascend.tir import Launch, Region, Space, TileOp, layout, vector_function
from tilelang_ascend.tir.exprs import loads
from tilelang_ascend.tir.restructure import keep_only, with_children, with_fresh_variables

Path = Sequence[tuple[tirx.For | tirx.Bind | ir.Expr, Facts]]
"""The loops, bindings and conditions that lead to a statement, each with the facts from before it."""


def with_bounds_checks(func: tirx.PrimFunc) -> tirx.PrimFunc:
    launch = Launch.of(func)
    facts = Facts(tir.size_symbols(func)).in_loop(launch.block, 0, launch.blocks)
    body = _Checker(launch.body).block(launch.body, facts.in_loop(launch.vector_core, 0, 2))
    return func.with_body(replace(launch, body=body).to_stmt(), func.span)


class _Checker:
    def __init__(self, body: tirx.Stmt) -> None:
        allocations = (stmt for stmt in tir.walk(body) if isinstance(stmt, tirx.AllocBuffer))
        self._slots = {stmt.buffer for stmt in allocations if "slot_of" in stmt.annotations}
        self._has_cube_work = any(op.family is Family.CUBE for op in tir.tile_ops(body))

    def block(self, body: tirx.Stmt, facts: Facts) -> tirx.Stmt:
        pieces: list[tirx.Stmt] = []
        for stmt in tir.statements(body):
            if isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.PARALLEL:
                pieces += self._nest(stmt, facts)
                continue
            if (op := TileOp.of(stmt)) is not None and op.name == "vf":
                pieces += self._vector_function(op, facts)
                continue
            before, after = [], []
            for overrun in overruns(stmt, facts):
                if not self._leaves_allocation(overrun):
                    before.append((overrun.condition, overrun.message, stmt.span))
                elif op is not None and self._has_cube_work:
                    # The tile may become fractals, or be halved between two cores. If the simulator
                    # does see the overrun, it has more to say, so it goes first.
                    after.append((overrun.condition, overrun.message, stmt.span))
            inner = [self.block(child, known) for child, _, known in _bodies(stmt, facts)]
            checks, facts = _assertions(before, facts)
            pieces += [*checks, with_children(stmt, inner)]
            checks, facts = _assertions(after, _past(stmt, facts))
            pieces += checks
        return tir.seq(pieces)

    def _leaves_allocation(self, overrun: Overrun) -> bool:
        """Whether the simulator sees it: nothing follows the outermost axis, unless it is padded."""
        buffer, axis = overrun.buffer, overrun.axis
        if not overrun.is_outermost or buffer in self._slots:
            return False
        if overrun.is_before or tir.space_of(buffer).is_global:
            return True
        size, *inner = tir.static_shape(buffer)[axis:]
        block = layout.block_elements(tir.dtype_of(buffer))
        if tir.space_of(buffer) is Space.UB:
            return size % block == 0 or any(extent != 1 for extent in inner)
        return len(inner) > 1 or size % max(block, 16) == 0

    def _nest(self, nest: tirx.For, facts: Facts) -> list[tirx.Stmt]:
        """A check inside would keep the nest from being vectorised, so all iterations are tested before."""
        written = uses(nest).writes
        faults, unchecked = [], set()
        for stmt, path, known in _paths(nest, (), facts):
            tests = (step for step, _ in path if isinstance(step, ir.Expr) and loads(step))
            guards = [test for test in tests if written.isdisjoint(load.source for load in loads(test))]
            for overrun in overruns(stmt, known, guards):
                # Tiles of GM are clipped, and only `vectorize` knows which accesses become tiles.
                is_global = tir.space_of(overrun.buffer).is_global
                fault = None if is_global else _ever_on(path, overrun.condition, written)
                if fault is None:
                    unchecked.add(str(overrun.buffer.name))
                else:
                    faults.append((fault, overrun.message, stmt.span))
        if unchecked:
            notes = {**nest.annotations, UNCHECKED: sorted(unchecked)}
            nest = tirx.For(
                nest.loop_var, nest.min, nest.extent, nest.kind, nest.body, None, notes, span=nest.span
            )
        return [*_assertions(faults, facts)[0], nest]

    def _vector_function(self, op: TileOp, facts: Facts) -> list[tirx.Stmt]:
        """The vector unit cannot assert, so the scalar unit makes the function's tests before the call."""
        function = vector_function.function_of(op)
        arguments = [x.buffer if isinstance(x, Region) else x for x in vector_function.arguments_of(op)]
        body = tir.substitute(function.body, dict(zip(function.params, arguments, strict=True)))
        body = self.block(body, facts)
        written = uses(body).writes
        checks, looped = [], set()
        for stmt, path, _ in _paths(body, (), facts):
            if not is_assertion(stmt):
                continue
            (check,) = tir.tile_ops(stmt)
            if (fault := _ever_on(path, tirx.Not(check.params[0]), written)) is not None:
                kind = check.attrs.get("fault", "assertion")
                hoisted, facts = _assertions([(fault, check.attrs["message"], stmt.span)], facts, kind)
                checks += hoisted
            elif _needs_results(stmt, body):
                warn(
                    "this is not checked: it tests what a vector function computes, which cannot assert", stmt
                )
            else:
                looped.add(stmt)
        loops = with_fresh_variables(keep_only(body, slice_for(body, looped.__contains__)))
        bare = keep_only(function.body, slice_for(function.body, lambda stmt: not is_assertion(stmt)))
        call = vector_function.with_function(op, function.with_body(bare))
        return [*checks, loops, call.to_stmt()]


def _needs_results(check: tirx.Stmt, body: tirx.Stmt) -> bool:
    results = {out.buffer for op in tir.tile_ops(body) for out in op.outs}
    return any(own_uses(stmt).reads & results for stmt in slice_for(body, check.same_as))


def _assertions(
    faults: Sequence[tuple[ir.Expr, str, ir.Span | None]], facts: Facts, kind: str = "out-of-bounds"
) -> tuple[list[tirx.Stmt], Facts]:
    """The checks, and what is known once they have passed."""
    checks: list[tirx.Stmt] = []
    for fault, message, span in faults:
        holds = Facts().simplify(tirx.Not(fault))
        if not facts.proves(holds):
            checks += assertion(fault, message, span, kind)
            facts = facts if tir.const_int(holds) == 0 else facts.given(holds)
    return checks, facts


def _bodies(stmt: tirx.Stmt, facts: Facts) -> Iterator[tuple[tirx.Stmt, tirx.For | ir.Expr | None, Facts]]:
    """Each body of `stmt`, with the loop or condition that it runs under, and what is known inside it."""
    if isinstance(stmt, tirx.For):
        yield stmt.body, stmt, facts.in_loop(stmt.loop_var, stmt.min, stmt.extent)
    elif isinstance(stmt, tirx.IfThenElse):
        tests = stmt.condition, Facts().simplify(tirx.Not(stmt.condition))
        for arm, test in zip(tir.children(stmt), tests, strict=False):
            yield arm, test, facts.given(test)
    elif isinstance(stmt, tirx.AttrStmt):
        yield stmt.body, None, facts


def _past(stmt: tirx.Stmt, facts: Facts) -> Facts:
    if isinstance(stmt, tirx.Bind) and not isinstance(stmt.value, ir.TensorLoad):
        return facts.with_binding(stmt.var, stmt.value)
    return facts


def _paths(body: tirx.Stmt, path: Path, facts: Facts) -> Iterator[tuple[tirx.Stmt, Path, Facts]]:
    for stmt in tir.statements(body):
        yield stmt, path, facts
        for child, step, known in _bodies(stmt, facts):
            yield from _paths(child, path if step is None else (*path, (step, facts)), known)
        if isinstance(stmt, tirx.Bind):
            path, facts = (*path, (stmt, facts)), _past(stmt, facts)


def _ever_on(path: Path, condition: ir.Expr, written: frozenset[ir.Var]) -> ir.Expr | None:
    """Whether `condition` ever holds at the end of `path`, as a test for its start. None if there is none."""
    for step, facts in reversed(path):
        if isinstance(step, tirx.Bind):
            condition = tir.substitute(condition, {step.var: step.value})
        elif not isinstance(step, tirx.For):
            condition = tirx.And(step, condition)
        elif not _can_move(condition, written):
            return None
        else:
            try:
                condition = ever(condition, step.loop_var, step.min, step.extent, facts)
            except NotLinear:
                return None
    return condition if _can_move(condition, written) else None


def _can_move(condition: ir.Expr, written: frozenset[ir.Var]) -> bool:
    """Whether `condition` has the same value earlier, and cannot fault without its guards."""
    buffers = {var for var in variables(condition) if tirx.is_buffer_var(var)}
    return all(tir.space_of(x) is Space.SCALAR and x not in written for x in buffers) and not any(
        isinstance(part, tirx.FloorDiv | tirx.FloorMod | tirx.Div | tirx.Mod) and not tir.const_int(part.b)
        for part in subexpressions(condition)
    )
