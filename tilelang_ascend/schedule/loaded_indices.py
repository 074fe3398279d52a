"""Check the row numbers that come from memory, as an embedding's do.

Such a load becomes a copy for each row, and a copy that misses its tensor gives zeros, not a fault.
"""

from __future__ import annotations

from collections.abc import Iterator

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import Facts, all_of, conjuncts, is_choice, variables
from tilelang_ascend.tir import TileOp, as_expr, rewrite, space_of, substitute, walk
from tilelang_ascend.tir.exprs import loads, operands


def check_loaded_indices(body: tirx.Stmt, facts: Facts) -> tirx.Stmt:
    """`body` with a loop of assertions before each parallel nest that needs one."""
    inside = (stmt for loop in walk(body) if _is_parallel(loop) for stmt in walk(loop.body))
    inner = {stmt.loop_var for stmt in inside if _is_parallel(stmt)}

    def checked(nest: tirx.Stmt) -> list[tirx.Stmt] | None:
        if not _is_parallel(nest) or nest.loop_var in inner:
            return None
        checks = list(_checks(nest, facts))
        return [*checks, nest] if checks else None

    return rewrite(body, checked)


def _is_parallel(stmt: tirx.Stmt) -> bool:
    return isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.PARALLEL


def _checks(nest: tirx.Stmt, facts: Facts) -> Iterator[tirx.Stmt]:
    loops, guards = [], []
    while isinstance(nest, tirx.For) or (isinstance(nest, tirx.IfThenElse) and nest.else_case is None):
        if isinstance(nest, tirx.For):
            loops.append(nest)
            nest = nest.body
        else:
            guards += conjuncts(nest.condition)
            nest = nest.then_case
    if not isinstance(nest, tirx.BufferStore):
        return
    places = [(nest.buffer, nest.indices), *((x.source, x.indices) for x in _certain_loads(nest.value))]
    seen = set()
    for buffer, indices in places:
        for axis, (index, size) in enumerate(zip(indices, buffer.ty.shape, strict=True)):
            if axis == len(indices) - 1 and loops[-1].loop_var in variables(index):
                continue  # A gather along the row, which the simulator checks.
            inside = all_of([index >= 0, index < size])
            if not space_of(buffer).is_global or not loads(index) or nest.buffer in variables(index):
                continue
            if facts.proves(inside) or str(inside) in seen:
                continue
            seen.add(str(inside))
            message = f"an index is outside axis {axis} of {buffer.name}, which has {size} elements"
            attrs = {"message": message, "fault": "out-of-bounds"}
            check = TileOp("assert", params=(inside,), attrs=attrs, span=nest.span).to_stmt()
            yield _for_each(check, loops, guards)


def _certain_loads(expr: ir.Expr) -> Iterator[ir.TensorLoad]:
    """Not those in the arms of a choice, which may be there to keep the index from being used."""
    if isinstance(expr, ir.TensorLoad):
        yield expr
    for operand in operands(expr)[:1] if is_choice(expr) else operands(expr):
        yield from _certain_loads(operand)


def _for_each(check: tirx.Stmt, loops: list[tirx.For], guards: list[ir.Expr]) -> tirx.Stmt:
    """In those of the loops that it depends on. In the others, the first iteration stands for all."""
    used = variables(check)
    check = tirx.IfThenElse(all_of(guards), check, None, check.span) if guards else check
    for loop in reversed(loops):
        if loop.loop_var in used:
            var = tirx.Var(loop.loop_var.name, "int32")
            body = substitute(check, {loop.loop_var: var})
            check = tirx.For(var, loop.min, loop.extent, tirx.ForKind.SERIAL, body, span=loop.span)
        else:
            check = substitute(check, {loop.loop_var: as_expr(0)})
    return check
