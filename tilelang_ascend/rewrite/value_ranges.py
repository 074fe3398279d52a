"""What is known about integer expressions at a point in a kernel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tvm_ffi
from tvm import ir, sym, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.tile_ir import Region, layout
from tilelang_ascend.tile_ir.debug_ops import Assert
from tilelang_ascend.tile_ir.early_exit import most_trips
from tilelang_ascend.tile_ir.exprs import IntegerFacts, loads
from tilelang_ascend.tile_ir.walk import Piece


class ValueRanges(IntegerFacts):
    """Ranges and divisibility from the loops, bindings and branches around a statement.

    It only answers questions. Its own simplifications may name variables that the kernel lacks.
    """

    def __init__(self, func: tirx.PrimFunc) -> None:
        self._analyzer = sym.Analyzer()
        self._slacks: list[ir.Expr] = []
        """For each loop that counts up to a quotient, what is left of the dividend: never negative."""
        for size in tile_ir.size_symbols(func):
            self._analyzer.bind(size, ir.Range(tirx.IntImm(tile_ir.dtype_of(size), 0), _largest(size)))

    def _ask(self, question: Callable[[sym.Analyzer], Any]) -> Any:
        return question(self._analyzer)

    def add_loop(self, var: ir.Var, start: ir.Expr, extent: ir.Expr) -> None:
        extent = most_trips(extent)
        span = ir.Range.from_min_extent(_snapshot(start), _snapshot(extent))
        self._analyzer.bind(var, span, allow_override=True)
        if (
            isinstance(extent, tirx.FloorDiv)
            and tile_ir.const_int(start) == 0
            and (tile_ir.const_int(extent.b) or 0) > 0
        ):
            self._slacks.append(_snapshot(extent.a) - (var + 1) * extent.b)

    def add_binding(self, var: ir.Var, value: ir.Expr) -> None:
        # TVM learns nothing from a condition on a variable that it has bound.
        if tile_ir.dtype_of(var) in ("int32", "int64") and not isinstance(value, ir.TensorLoad):
            with contextlib.suppress(ValueError):  # the factors of a hash may multiply past 32 bits
                self._analyzer.bind(var, _snapshot(value), allow_override=True)

    @contextlib.contextmanager
    def assuming(self, condition: ir.Expr) -> Iterator[None]:
        # What a condition says of memory may no longer hold inside the branch.
        with contextlib.nullcontext() if loads(condition) else self._analyzer.constraint_scope(condition):
            yield

    def ends_by(self, start: ir.Expr, extent: ir.Expr, size: ir.Expr) -> bool:
        """Whether `start + extent <= size`."""
        if self.proves(start + extent <= size):
            return True
        # Where tiles divide the size, it is enough that one starts inside it.
        tile = tile_ir.const_int(extent)
        if not tile or not (self.is_multiple(start, tile) and self.is_multiple(size, tile)):
            return False
        margins = (tile_ir.const_int(self._analyzer.simplify(size - start - slack)) for slack in self._slacks)
        return any(margin is not None and margin > 0 for margin in margins)

    def equal(self, left: ir.Expr, right: ir.Expr | int) -> bool:
        return tile_ir.const_int(self._analyzer.simplify(left - right)) == 0

    def is_multiple(self, value: ir.Expr | int, factor: int) -> bool:
        known = tile_ir.const_int(value)
        if known is not None:
            return known % factor == 0
        residues = self._analyzer.modular_set(value)
        if residues.coeff % factor == 0 and residues.base % factor == 0:
            return True
        return self.equal(value % factor, 0)

    def largest_shape(self, region: Region) -> tuple[int, ...]:
        """A static shape that holds the region, whatever its extents are at run time."""
        shape = []
        for axis, extent in zip(region.axes, region.static_shape, strict=True):
            if extent is None:
                size = tile_ir.const_int(region.buffer.ty.shape[axis])
                extent = self.bounds(region.extents[axis or 0])[1]
                extent = extent if size is None else min(extent, size)
            shape.append(max(extent, 1))
        return tuple(shape)

    def starts_on_block(self, region: Region) -> bool:
        """Whether a UB region's rows start on blocks, given that its buffer's rows do."""
        return self.is_multiple(
            region.mins[layout.inner_axis(region.buffer)], layout.block_elements(region.dtype)
        )

    def ends_on_block(self, region: Region) -> bool:
        """Whether writing a UB region's rows up to the next block would touch only padding."""
        axis = layout.inner_axis(region.buffer)
        end = region.mins[axis] + region.extents[axis]
        return self.is_multiple(end, layout.block_elements(region.dtype)) or self.equal(
            end, region.buffer.ty.shape[axis]
        )


def _largest(var: ir.Var) -> ir.Expr:
    return tirx.IntImm(tile_ir.dtype_of(var), 2**31 - 1)


def _snapshot(value: ir.Expr) -> ir.Expr:
    """`value` with an unknown for each load, since a later load of the same place may differ."""
    if not loads(value):
        return value
    return tvm_ffi.structural_map(
        value, (ir.TensorLoad, lambda load: tirx.Var("loaded", tile_ir.dtype_of(load)))
    )


def _is_entered(stmt: tirx.For | tirx.AttrStmt) -> ir.Expr:
    """What holds wherever the body of a loop runs: it has steps. This keeps `min(i, n - 1)` from -1."""
    limits = [most_trips(stmt.extent)] if isinstance(stmt, tirx.For) else []
    if limits and isinstance(limits[0], tirx.Min):
        limits = [limits[0].a, limits[0].b]
    tests = [limit >= 1 for limit in limits if tile_ir.const_int(limit) is None]
    return functools.reduce(tirx.And, tests) if tests else tile_ir.as_expr(True)


Change = Callable[[tirx.Stmt, ValueRanges], Iterable[Piece] | None]


def rewrite_with_facts(func: tirx.PrimFunc, change: Change) -> tirx.PrimFunc:
    """Replace the statements that hold no others, in program order. `change` returns None to keep one."""
    facts = ValueRanges(func)

    def visit(stmt: tirx.Stmt) -> tirx.Stmt:
        if isinstance(stmt, tirx.SeqStmt):
            before = list(stmt.seq)
            after = []
            with contextlib.ExitStack() as checked:  # a run of checks speaks for the statement after it
                for item in before:
                    after.append(visit(item))
                    if (op := Assert.of(item)) is None or not op.finding:
                        checked.close()
                    elif not op.warns and tile_ir.const_int(op.holds) is None:
                        checked.enter_context(facts.assuming(op.holds))
            return (
                stmt
                if all(new is old for new, old in zip(after, before, strict=True))
                else tile_ir.seq(after)
            )
        if isinstance(stmt, tirx.For | tirx.AttrStmt):
            if isinstance(stmt, tirx.For):
                facts.add_loop(stmt.loop_var, stmt.min, stmt.extent)
            body = stmt.body
            with facts.assuming(_is_entered(stmt)):
                changed = visit(body)
            return stmt if changed is body else tile_ir.with_body(stmt, changed)
        if isinstance(stmt, tirx.IfThenElse):
            with facts.assuming(stmt.condition):
                then = visit(stmt.then_case)
            with facts.assuming(tirx.Not(stmt.condition)):
                otherwise = None if stmt.else_case is None else visit(stmt.else_case)
            return tirx.IfThenElse(stmt.condition, then, otherwise, stmt.span)
        if isinstance(stmt, tirx.Bind):
            facts.add_binding(stmt.var, stmt.value)
        pieces = change(stmt, facts)
        return stmt if pieces is None else tile_ir.seq(pieces)

    return func.with_body(visit(func.body), func.span)
