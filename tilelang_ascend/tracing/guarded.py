"""The operands of `and`, `or` and `a if c else b` that build statements, as a macro or an atomic does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from tvm import tirx

from tilelang_ascend.analysis.cores import is_work
from tilelang_ascend.analysis.uses import loaded_elements
from tilelang_ascend.tile_ir import Space, seq, walk
from tilelang_ascend.tile_ir.early_exit import running_condition
from tilelang_ascend.tile_ir.exprs import negated
from tilelang_ascend.tracing.buffers import Variable
from tilelang_ascend.tracing.builder import current
from tilelang_ascend.tracing.jumps import Jump
from tilelang_ascend.tracing.scalars import Scalar


def evaluated_if(test: Scalar, outcome: bool, operand: Callable[[], Any]) -> tuple[Scalar, Any]:
    """`test` as it was before `operand`, and that operand's value wherever `test` is `outcome`."""
    builder, value = current(), None
    with builder.block(depth=builder.depth + 1) as arm, contextlib.suppress(Jump):
        value = operand()
    # What can do no harm runs in any case, since a branch on an undefined element is a fault.
    inside = list(walk(seq(arm)))
    if not any(map(_may_harm, inside)) and not _loops_and_loads(inside):
        builder.statements.extend(arm)
        return test, value
    test = Scalar(builder.bind("holds", test.expr))
    if isinstance(value, Scalar):
        kept = Variable("value", str(value.dtype))
        with builder.setting(statements=arm):
            kept.store(value)
        value = Scalar(kept.expr)
    builder.emit(tirx.IfThenElse(test.expr if outcome else negated(test.expr), seq(arm), None, builder.span))
    return test, value


def _loops_and_loads(stmts: list[tirx.Stmt]) -> bool:
    """As `T.rand(seed, x[j])` does. Its load comes before the choice, which therefore does not guard it."""
    elements = (element for stmt in stmts for element in loaded_elements(stmt))
    return any(isinstance(x, tirx.For) for x in stmts) and any(x.space is not Space.SCALAR for x in elements)


def _may_harm(stmt: tirx.Stmt) -> bool:
    """Whether it writes memory, jumps, may never end, or may load outside a tensor."""
    is_jump = isinstance(stmt, tirx.Evaluate) and not isinstance(stmt.value, tirx.IntImm)
    # A parallel loop's loads are clipped, and a branch could keep it from becoming vector code.
    may_fault = not current().in_parallel and any(x.space.is_global for x in loaded_elements(stmt))
    return is_work(stmt) or is_jump or may_fault or running_condition(stmt) is not None
