"""Seeing a buffer's elements in another row-major shape."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import IndexFacts, accesses, linear, map_accesses, same
from tilelang_ascend.errors import CompileError
from tilelang_ascend.tile_ir import as_expr, const_int, dtype_of, simplify, walk
from tilelang_ascend.tile_ir.annotations import KernelNotes
from tilelang_ascend.tile_ir.exprs import loads


def reshaped(
    buffer: ir.Var, shape: Sequence[Any], dtype: str | None = None, name: str | None = None
) -> ir.Var:
    if len(buffer.ty.strides) and not same(list(buffer.ty.strides), row_major_steps(buffer.ty.shape)):
        raise CompileError(f"{buffer.name} has strides of its own, but tensors must be contiguous", buffer)
    sizes, scope = [as_expr(size) for size in shape], str(buffer.ty.storage_scope)
    name, dtype = name or buffer.name, dtype or dtype_of(buffer)
    return tirx.decl_buffer(sizes, dtype, name, scope=scope, span=buffer.span, layout=None)


def row_major_steps(shape: Sequence[ir.Expr]) -> list[ir.Expr]:
    sizes = list(shape)
    return [simplify(math.prod(sizes[axis + 1 :])) for axis in range(len(sizes))]


def flattened(index: Sequence[ir.Expr], shape: Sequence[ir.Expr]) -> ir.Expr:
    flat = as_expr(0)
    for at, size in zip(index, shape, strict=True):
        flat = flat if const_int(size) == 1 else flat * size + at
    return flat


def unflattened(flat: ir.Expr, shape: Sequence[ir.Expr]) -> list[ir.Expr]:
    index = []
    for axis, size in reversed(list(enumerate(shape))):
        is_first = all(const_int(outer) == 1 for outer in shape[:axis])
        index.append(as_expr(0) if const_int(size) == 1 else flat if is_first else flat % size)
        flat = flat if is_first or const_int(size) == 1 else flat // size
    return index[::-1]


def flat_index(indices: Sequence[ir.Expr], shape: Sequence[ir.Expr], facts: IndexFacts) -> ir.Expr:
    """`flattened`, simplified at each axis."""
    flat = as_expr(0)
    for index, size in zip(indices, shape, strict=True):
        flat = facts.simplify(flat * size + index)
    return flat


def with_params(
    func: tirx.PrimFunc, params: Sequence[ir.Var], body: tirx.Stmt | None = None
) -> tirx.PrimFunc:
    """`func` with views in place of its parameters."""
    result = tirx.PrimFunc(list(params), body or func.body, attrs=func.attrs, span=func.span)
    if KernelNotes.of(func).declared_params or all(
        new.same_as(old) for new, old in zip(params, func.params, strict=True)
    ):
        return result
    return KernelNotes(declared_params=tuple(func.params)).added_to(result)


def flatten_fused_accesses(body: tirx.Stmt, facts: IndexFacts) -> tuple[tirx.Stmt, dict[ir.Var, ir.Var]]:
    """View as 1-D each buffer of rank 0, and each that fused loops address as `[i // n, i % n]`."""
    counters = []
    for stmt in walk(body):
        if isinstance(stmt, tirx.For):
            counters.append(stmt.loop_var)
            facts = facts.in_loop(stmt.loop_var, stmt.min, stmt.extent)
    uses = defaultdict(list)
    for buffer, indices in accesses(body):
        uses[buffer].append(indices)

    def gains(buffer: ir.Var) -> bool:
        return (
            len(buffer.ty.shape) > 1
            and not loads([list(at) for at in uses[buffer]])  # each axis checks its own index
            and all(not linear(at[-1], counters) for at in uses[buffer])
            and all(linear(flat_index(at, buffer.ty.shape, facts), counters) for at in uses[buffer])
            and (const_int(simplify(math.prod(buffer.ty.shape))) or 0) < 2**31
        )

    views = {
        buffer: reshaped(buffer, [simplify(math.prod(buffer.ty.shape))])
        for buffer in uses
        if not len(buffer.ty.shape) or gains(buffer)
    }

    def moved(buffer: ir.Var, indices: Sequence[ir.Expr]) -> tuple[ir.Var, list[ir.Expr]] | None:
        return (views[buffer], [flat_index(indices, buffer.ty.shape, facts)]) if buffer in views else None

    return map_accesses(body, moved), views
