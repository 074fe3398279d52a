"""Run-time checks that an access stays inside each axis of an on-chip tile.

The simulator knows only where the allocation ends. An overrun into padding or the next row looks valid.
"""

from __future__ import annotations

from collections.abc import Iterator

import tvm_ffi
from tvm import ir, sym, tirx

from tilelang_ascend.tir import (
    Region,
    Space,
    TileOp,
    as_expr,
    const_int,
    dtype_of,
    space_of,
    statements,
    substitute,
)

End = tuple[ir.Var, int, ir.Expr]
"""A buffer, one of its axes, and the index after the last that is touched."""


def bounds_checks(statement: tirx.Stmt, analyzer: sym.Analyzer) -> list[tirx.Stmt]:
    """The assertions to put before `statement`: none for what the ranges of the loops prove."""
    checks: dict[tuple[ir.Var, int, int], tirx.Stmt] = {}
    for buffer, axis, end in _ends(statement):
        size = const_int(buffer.ty.shape[axis])
        if size is None or not _may_hide_overrun(buffer, axis, size) or analyzer.can_prove(end <= size):
            continue
        message = f"this reaches past the {size} elements of {buffer.name} on axis {axis}"
        check = TileOp("assert", params=(end <= size,), attrs={"message": message}, span=statement.span)
        checks[buffer, axis, tvm_ffi.structural_hash(end)] = check.to_stmt()
    return list(checks.values())


def _may_hide_overrun(buffer: ir.Var, axis: int, size: int) -> bool:
    """Any inner axis may. So may the outermost, if it is padded to 32 bytes or to fractals."""
    space, shape, dtype = space_of(buffer), buffer.ty.shape, dtype_of(buffer)
    if space.is_global or space is Space.SCALAR:
        return False
    if any(const_int(extent) != 1 for extent in shape[:axis]):
        return True
    block = 256 if dtype == "bool" else 256 // tvm_ffi.dtype(dtype).bits
    if space is Space.UB:
        return size % block != 0 and all(const_int(extent) == 1 for extent in shape[axis + 1 :])
    return axis >= len(shape) - 2 and size % max(block, 16) != 0


def _ends(statement: tirx.Stmt) -> Iterator[End]:
    if (op := TileOp.of(statement)) is not None:
        for region in _corners(op) if op.name == "gemm" else op.regions:
            for axis, (start, extent) in enumerate(zip(region.mins, region.extents, strict=True)):
                end = start + extent
                yield region.buffer, axis, _unless_empty(extent, end) if const_int(start) != 0 else end
    elif isinstance(statement, tirx.BufferStore | tirx.Bind):
        yield from _element_ends(statement)
    elif isinstance(statement, tirx.For) and statement.kind == tirx.ForKind.PARALLEL:
        # Checked once, before the loop, for the indices that are its variable or do not depend on it.
        var = statement.loop_var
        defined: set[ir.Var] = set()
        for inner in statements(statement.body):
            for buffer, axis, end in _ends(inner):
                used: set[ir.Var] = set()
                tvm_ffi.structural_walk(end, (ir.Var, used.add))
                is_linear = var not in used or not _holds(sym.Analyzer().simplify(end - var), var)
                if is_linear and not used & defined:
                    last = substitute(end, {var: statement.min + statement.extent - 1})
                    yield buffer, axis, _unless_empty(statement.extent, last)
            if isinstance(inner, tirx.Bind):
                defined.add(inner.var)


def _unless_empty(extent: ir.Expr, end: ir.Expr) -> ir.Expr:
    """An empty range touches nothing, wherever it starts."""
    return end if const_int(extent) else tirx.Select(extent > 0, end, as_expr(0))


def _holds(expr: ir.Expr, var: ir.Var) -> bool:
    return not substitute(expr, {var: var + 1}).same_as(expr)


def _corners(gemm: TileOp) -> Iterator[Region]:
    _, m, k, n = gemm.params
    shapes = [
        (k, m) if gemm.attrs["a_transpose"] else (m, k),
        (n, k) if gemm.attrs["b_transpose"] else (k, n),
    ]
    for region, (rows, columns) in zip(gemm.regions, [*shapes, (m, n)], strict=True):
        yield region.narrowed(0, 0, rows).narrowed(1, 0, columns)


def _element_ends(statement: tirx.BufferStore | tirx.Bind) -> Iterator[End]:
    nodes: list[ir.Expr] = []
    tvm_ffi.structural_walk(statement.value, ((ir.TensorLoad, ir.Call), nodes.append))
    is_guarded = any(isinstance(x, ir.Call) and x.op.name.endswith("if_then_else") for x in nodes)
    accesses = [(x.source, x.indices) for x in nodes if isinstance(x, ir.TensorLoad) and not is_guarded]
    if isinstance(statement, tirx.BufferStore):
        accesses.append((statement.buffer, statement.indices))
    for buffer, indices in accesses:
        for axis, index in enumerate(indices):
            loads: list[ir.Expr] = []
            tvm_ffi.structural_walk(index, (ir.TensorLoad, loads.append))
            if not loads:
                yield buffer, axis, index + 1
