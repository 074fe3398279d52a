"""Test each index against its axis at run time, in vector functions too, if the front end asks for it."""

from __future__ import annotations

from dataclasses import replace

from tvm import tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.bounds import BoundsChecker, Checks, hoisted, paths
from tilelang_ascend.analysis.indices import IndexFacts
from tilelang_ascend.analysis.uses import own_uses, slice_for, uses
from tilelang_ascend.errors import CompileError, warn
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Overhang, Region, Semantics, ops_of, vector_function
from tilelang_ascend.tile_ir.checks import Check, is_assertion
from tilelang_ascend.tile_ir.restructure import keep_only, with_fresh_variables
from tilelang_ascend.tile_ir.signatures import Assert, VectorCall


def check_axes(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    semantics = Semantics.of(func)
    if not semantics.checks_axes:
        return func
    return _Checker(func, clips=semantics.overhang is not Overhang.GUARDED).checked()


class _Checker(BoundsChecker):
    def statement(self, stmt: tirx.Stmt, checks: Checks) -> None:
        if (op := VectorCall.of(stmt)) is not None:
            checks.statements += self._vector_function(op, checks.facts)
        else:
            super().statement(stmt, checks)

    def _vector_function(self, op: VectorCall, facts: IndexFacts) -> list[tirx.Stmt]:
        """The vector unit cannot assert, so the scalar unit makes the function's tests before the call."""
        function = vector_function.function_of(op)
        arguments = [x.buffer if isinstance(x, Region) else x for x in vector_function.arguments_of(op)]
        body = tile_ir.substitute(function.body, dict(zip(function.params, arguments, strict=True)))
        body = self.block(body, facts)
        written = uses(body).writes
        checks, looped = Checks(facts), set()
        for stmt, path, _ in paths(body, (), facts):
            if not is_assertion(stmt):
                continue
            (check,) = map(Check.of, ops_of(Assert, stmt))
            if (before := hoisted(check, path, written)) is not None:
                checks.add(replace(before, span=stmt.span))
            elif not _needs_results(stmt, body):
                looped.add(stmt)
            elif check.kind == "assertion":
                warn(
                    "this is not checked: it tests what a vector function computes, which cannot assert", stmt
                )
            else:
                raise CompileError(
                    "this index comes from what the vector function computes, so nothing can check it",
                    stmt,
                    hint="clamp it with T.clamp, or compute it before `with T.vf():`",
                )
        loops = with_fresh_variables(keep_only(body, slice_for(body, looped.__contains__)))
        bare = keep_only(function.body, slice_for(function.body, lambda stmt: not is_assertion(stmt)))
        call = vector_function.with_function(op, function.with_body(bare))
        return [*checks.statements, loops, call.to_stmt()]


def _needs_results(check: tirx.Stmt, body: tirx.Stmt) -> bool:
    results = {out.buffer for op in tile_ir.tile_ops(body) for out in op.outs}
    return any(own_uses(stmt).reads & results for stmt in slice_for(body, check.same_as))
