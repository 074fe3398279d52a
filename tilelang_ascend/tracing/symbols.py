"""Ties each symbolic size that a kernel uses to one of its parameters."""

from __future__ import annotations

from collections.abc import Collection

from tvm import ir, tirx

from tilelang_ascend.errors import CompileError
from tilelang_ascend.tile_ir import dtype_of, size_symbols, substitute, walk
from tilelang_ascend.tile_ir.exprs import nodes_of


def with_symbols_resolved(func: tirx.PrimFunc, variables: Collection[ir.Var]) -> tirx.PrimFunc:
    """A symbol with the name of a scalar parameter is that parameter. Any other must be in a shape."""
    scalars = {str(p.name): p for p in func.params if not tirx.is_buffer_var(p) and dtype_of(p) == "int32"}
    named = {s: scalars[str(s.name)] for s in size_symbols(func) if str(s.name) in scalars}
    func = substitute(func, named)
    defined = {*func.params, *size_symbols(func)}
    for statement in walk(func.body):
        if isinstance(statement, tirx.For | tirx.Bind):
            defined.add(statement.loop_var if isinstance(statement, tirx.For) else statement.var)
    free = [var for var in _scalars_in(func.body) if var not in defined]
    for var in free:
        if var not in variables and str(var.name) in scalars:
            func = substitute(func, {var: scalars[str(var.name)]})
            continue
        users = [s for s in walk(func.body) if s.span is not None and var in _scalars_in(s)]
        if var in variables:
            raise CompileError(f"`{var.name}` is used after the block that defines it has ended", users[-1])
        raise CompileError(
            f"the symbolic size {var.name} is in no parameter's shape, so a call cannot give it a value",
            users[-1],
            f"use it in a T.Tensor shape, or add the parameter `{var.name}: T.int32`",
        )
    return func


def _scalars_in(statement: tirx.Stmt) -> dict[ir.Var, None]:
    return {var: None for var in nodes_of(ir.Var, statement) if not tirx.is_buffer_var(var) and str(var.name)}
