"""Make sizes, loop variables and indices int32, as the tile level has them. Relax makes them int64."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tilelang_ascend.analysis.indices import accesses, conjuncts, map_accesses, subexpressions, variables
from tilelang_ascend.analysis.widths import LARGEST_SIZE, Range, Ranges, fits, huge_constant, widened
from tilelang_ascend.errors import CompileError
from tilelang_ascend.schedule.views import reshaped
from tilelang_ascend.tile_ir import as_expr, const_int, dtype_of, rewrite, size_symbols, substitute, walk
from tilelang_ascend.tile_ir.annotations import KernelNotes
from tilelang_ascend.tile_ir.exprs import loads, nodes_of, operands
from tilelang_ascend.tile_ir.numbers import DIVISIONS
from tilelang_ascend.tile_ir.ops import COMPARISONS
from tilelang_ascend.tile_ir.walk import changed

ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, *DIVISIONS)


def narrow_index(index: ir.Expr) -> ir.Expr:
    """The same value in 32 bits. A step that does not fit them is a fault when the kernel runs."""
    if (value := const_int(index)) is not None:
        return as_expr(value) if fits((value, value), "int32") else tirx.Cast("int32", as_expr(value))
    if isinstance(index, ARITHMETIC) and dtype_of(index) == "int64" and _stays_small(index):
        narrowed = type(index)(narrow_index(index.a), narrow_index(index.b))
        if not any(map(huge_constant, subexpressions(narrowed))):
            return narrowed
    if isinstance(index, tirx.Cast) and dtype_of(index) in ("int32", "int64") and _is_index(index.value):
        return narrow_index(index.value)
    return widened(index).astype("int32")


def _is_index(expr: ir.Expr) -> bool:
    return dtype_of(expr) in ("int32", "int64")


def _stays_small(expr: ir.Expr) -> bool:
    """Whether `expr` is arithmetic on int32 values alone, so that it needs no more bits than an index."""
    if isinstance(expr, tirx.IntImm):
        return abs(expr.value) < 2**31
    if isinstance(expr, tirx.Mul) and loads(expr):  # data may need the bits, as in a hash
        return False
    if isinstance(expr, ARITHMETIC) or (isinstance(expr, tirx.Cast) and dtype_of(expr) == "int64"):
        return all(map(_stays_small, operands(expr)))
    return dtype_of(expr) == "int32"


def _refuse_long_axes(buffers: Sequence[ir.Var], body: tirx.Stmt, span: ir.Span | None) -> None:
    loops = nodes_of(tirx.For, body)
    lengths = [(f"an axis of {x.name}", n, x) for x in buffers if tirx.is_buffer_var(x) for n in x.ty.shape]
    lengths += [(f"the loop over {loop.loop_var.name}", loop.extent, loop) for loop in loops]
    for what, length, where in lengths:
        if (const_int(length) or 0) > LARGEST_SIZE:
            message = f"{what} has a length of {const_int(length)}, which does not fit 32 bits"
            raise CompileError(message, where.span or span, "split it in two")


def _refuse_far_indices(body: tirx.Stmt, func: tirx.PrimFunc) -> None:
    """TVM would stop at narrowing an index that no value of its variables brings into 32 bits."""
    data = {*func.params, *(binding.var for binding in nodes_of(tirx.Bind, body))}
    ranges = Ranges(lambda var: None if var in data else (0, LARGEST_SIZE))
    for buffer, indices in accesses(body):
        for index in indices:
            low, high = ranges.of(index)
            if low > LARGEST_SIZE or high < -LARGEST_SIZE:
                raise CompileError(f"the index `{index}` of {buffer.name} does not fit 32 bits", func.span)


def narrow_signature(
    func: tirx.PrimFunc, body: Any, buffers: Sequence[ir.Var]
) -> tuple[Any, Any, list[ir.Var]]:
    """The function's parameters, `body` and `buffers`, all with int32 shapes."""
    _refuse_long_axes([*func.params, *buffers], body, func.span)
    _refuse_far_indices(body, func)
    sizes = {
        size: tirx.Cast("int64", tirx.Var(size.name, "int32"))
        for size in size_symbols(func)
        if dtype_of(size) == "int64"
    }
    declared = KernelNotes.of(func).declared_params
    new = {
        buffer: reshaped(buffer, [narrow_index(substitute(size, sizes)) for size in buffer.ty.shape])
        for buffer in (*func.params, *declared, *buffers)
        if tirx.is_buffer_var(buffer)
    }
    body = substitute(map_accesses(body, lambda buffer, at: (new.get(buffer, buffer), at)), sizes)
    params = [new.get(param, param) for param in func.params]
    func = tirx.PrimFunc(params, tirx.Evaluate(as_expr(0)), attrs=func.attrs, span=func.span)
    func = KernelNotes(declared_params=tuple(new.get(param, param) for param in declared)).added_to(func)
    return func, body, [new[buffer] for buffer in buffers]


def narrow_body(body: tirx.Stmt, sizes: Collection[ir.Var]) -> tirx.Stmt:
    def loop(stmt: tirx.Stmt) -> list[tirx.Stmt] | None:
        if not isinstance(stmt, tirx.For):
            return None
        var = tirx.Var(stmt.loop_var.name, "int32")
        inner = substitute(stmt.body, {stmt.loop_var: var.astype(dtype_of(stmt.loop_var))})
        return [changed(stmt, loop_var=var, min=as_expr(0), extent=narrow_index(stmt.extent), body=inner)]

    def extent(stmt: tirx.Stmt) -> list[tirx.Stmt] | None:
        """An extent may use an outer loop's variable, which was replaced after it."""
        return [changed(stmt, extent=narrow_index(stmt.extent))] if isinstance(stmt, tirx.For) else None

    body = rewrite(rewrite(body, loop), extent)
    extents = {stmt.loop_var: stmt.extent for stmt in walk(body) if isinstance(stmt, tirx.For)}
    return narrow_expressions(body, {*sizes, *extents}, extents)


def narrow_expressions(node: Any, counters: set[ir.Var], extents: Mapping[ir.Var, ir.Expr]) -> Any:
    """Narrow all indices, and the comparisons among `counters` that fit. Other int64 arithmetic is data.

    `extents` has those of the loops.
    """

    def known(var: ir.Var) -> Range:
        if var not in extents:
            return 0, LARGEST_SIZE
        return 0, max(min(ranges.of(extents[var])[1], LARGEST_SIZE) - 1, 0)

    def is_small(side: ir.Expr) -> bool:
        products = (part for part in subexpressions(side) if isinstance(part, tirx.Mul))
        return all(fits(ranges.of(part), "int32") for part in products)

    ranges = Ranges(known)
    branches = (x for x in walk(node) if isinstance(x, tirx.IfThenElse)) if extents else ()
    tails = {x for branch in branches for x in conjuncts(branch.condition) if _is_tail(x, extents)}

    def comparison(test: ir.Expr) -> ir.Expr:
        sides = (test.a, test.b)
        if dtype_of(test.a) != "int64" or not all(map(_stays_small, sides)):
            return test
        leaves = [x for side in sides for x in subexpressions(side) if isinstance(x, ir.Var | ir.TensorLoad)]
        if not all(isinstance(leaf, ir.Var) and leaf in counters for leaf in leaves):
            return test
        # A tail's guard compares an index with a size, and both are checked as such.
        if all(map(is_small, sides)) or test in tails:
            return type(test)(*map(narrow_index, sides))
        return test

    node = tvm_ffi.structural_map(node, (tuple(COMPARISONS.values()), comparison))
    return map_accesses(node, lambda buffer, indices: (buffer, [narrow_index(x) for x in indices]))


def _is_tail(test: ir.Expr, loops: Collection[ir.Var]) -> bool:
    return isinstance(test, tirx.LT) and bool(limit := variables(test.b)) and limit.isdisjoint(loops)
