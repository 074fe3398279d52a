"""Statements as `scf` ops. Mutable scalars become SSA values, carried by loops and branches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.codegen_hivm.scalars import Scalars
from tilelang_ascend.codegen_hivm.writer import SsaValue, typed
from tilelang_ascend.errors import CompileError
from tilelang_ascend.tile_ir import Space, TileOp
from tilelang_ascend.tile_ir.early_exit import ENDLESS, most_trips, running_condition


class Statements(ABC):
    """Control flow. A kernel and a vector function each add their own allocations, stores and ops."""

    def __init__(self, scalars: Scalars) -> None:
        self.scalars = scalars
        self.w = scalars.w

    @abstractmethod
    def allocate(self, stmt: tirx.AllocBuffer) -> None: ...

    @abstractmethod
    def store(self, stmt: tirx.BufferStore) -> None: ...

    @abstractmethod
    def op(self, op: TileOp) -> None: ...

    def changed_by(self, stmt: tirx.Stmt) -> list[ir.Var]:
        """The variables held as SSA values that `stmt` itself assigns."""
        return [stmt.buffer] if _is_scalar(stmt, tirx.BufferStore) else []

    def write(self, body: tirx.Stmt | None) -> None:
        values = self.scalars.values
        for stmt in tile_ir.statements(body):
            self.w.span = stmt.span or self.w.span
            if _is_scalar(stmt, tirx.AllocBuffer):
                values[stmt.buffer] = self.w.constant(0, tile_ir.dtype_of(stmt.buffer))
            elif _is_scalar(stmt, tirx.BufferStore):
                values[stmt.buffer] = self.scalars.as_dtype(stmt.value, tile_ir.dtype_of(stmt.buffer))
            elif isinstance(stmt, tirx.AllocBuffer):
                self.allocate(stmt)
            elif isinstance(stmt, tirx.BufferStore):
                self.store(stmt)
            elif isinstance(stmt, tirx.Bind):
                values[stmt.var] = self.scalars.of(stmt.value)
            elif (running := running_condition(stmt)) is not None:
                self._stopping_loop(stmt, running)
            elif isinstance(stmt, tirx.For):
                self._loop(stmt)
            elif isinstance(stmt, tirx.IfThenElse):
                self._branch(stmt)
            elif (op := TileOp.of(stmt)) is not None:
                self.op(op)
            else:
                raise CompileError(f"a {type(stmt).__name__} statement cannot run on the NPU", self.w.span)

    def count(self, loop: tirx.For) -> tuple[str, str]:
        """Define a loop's variable, and return the text before and after its `iter_args`."""
        dtype = tile_ir.dtype_of(loop.loop_var)
        end = loop.extent if tile_ir.const_int(loop.min) == 0 else loop.min + loop.extent
        start, stop, step = (self.scalars.as_dtype(x, dtype) for x in (loop.min, end, tile_ir.as_expr(1)))
        index = self.scalars.values[loop.loop_var] = SsaValue(
            self.w.name(str(loop.loop_var.name)), start.type
        )
        return f"scf.for {index.name} = {start.name} to {stop.name} step {step.name}", f" : {index.type}"

    def _loop(self, loop: tirx.For) -> None:
        assert loop.step is None or tile_ir.const_int(loop.step) == 1
        values, (header, ending) = self.scalars.values, self.count(loop)
        carried = self._assigned(loop)
        results = self._fresh(carried)
        if carried:
            inside = self._fresh(carried)
            pairs = ", ".join(f"{inside[var].name} = {values[var].name}" for var in carried)
            header = _with_results(f"{header} iter_args({pairs})", results)
            values.update(inside)
        with self.w.block(header + ending):
            self._arm(loop.body, carried)
        values.update(results)

    def _stopping_loop(self, loop: tirx.For, running: ir.Expr) -> None:
        """An `scf.while`, whose first value is the loop's variable."""
        scalars, values, w = self.scalars, self.scalars.values, self.w
        counter, trips = loop.loop_var, most_trips(loop.extent)
        goes_on = running
        if tile_ir.const_int(trips) != ENDLESS:
            end = tirx.Var("end", tile_ir.dtype_of(counter))
            values[end] = scalars.of(loop.min + trips)
            goes_on = tirx.And(counter < end, running)
        values[counter] = scalars.of(loop.min)
        carried = [counter, *self._assigned(loop)]
        results, tested, inside = (self._fresh(carried) for _ in range(3))
        pairs = ", ".join(f"{tested[var].name} = {values[var].name}" for var in carried)
        types = ", ".join(value.type for value in results.values())
        values.update(tested)
        with w.block(_with_results(f"scf.while ({pairs}) : ({types})", results)):
            w.line(f"scf.condition({scalars.of(goes_on).name}) {typed(*tested.values())}")
        values.update(inside)
        with w.continued("do", inside.values()):
            self.write(loop.body)
            values[counter] = scalars.of(counter + 1)
            self._arm(None, carried)
        values.update(results)

    def _branch(self, branch: tirx.IfThenElse) -> None:
        values, condition = self.scalars.values, self.scalars.as_dtype(branch.condition, "bool")
        carried = self._assigned(branch)
        before, results = {var: values[var] for var in carried}, self._fresh(carried)
        with self.w.block(_with_results(f"scf.if {condition.name}", results)):
            self._arm(branch.then_case, carried)
        if carried or tile_ir.statements(branch.else_case):
            values.update(before)
            with self.w.block(""):
                self._arm(branch.else_case, carried)
        values.update(results)

    def _arm(self, body: tirx.Stmt | None, carried: list[ir.Var]) -> None:
        self.write(body)
        if carried:
            self.w.line(f"scf.yield {typed(*(self.scalars.values[var] for var in carried))}")

    def _assigned(self, stmt: tirx.Stmt) -> list[ir.Var]:
        """The variables from outside `stmt` that it changes."""
        stored: dict[ir.Var, None] = {}
        local = set()
        for inner in tile_ir.walk(stmt):
            if isinstance(inner, tirx.AllocBuffer):
                local.add(inner.buffer)
            stored |= dict.fromkeys(self.changed_by(inner))
        return [var for var in stored if var not in local]

    def _fresh(self, carried: list[ir.Var]) -> dict[ir.Var, SsaValue]:
        return {var: SsaValue(self.w.name(str(var.name)), self.scalars.values[var].type) for var in carried}


def _is_scalar(stmt: tirx.Stmt, kind: type[tirx.AllocBuffer | tirx.BufferStore]) -> bool:
    return isinstance(stmt, kind) and tile_ir.space_of(stmt.buffer) is Space.SCALAR


def _with_results(header: str, results: Mapping[ir.Var, SsaValue]) -> str:
    if not results:
        return header
    names, types = zip(*results.values(), strict=True)
    return f"{', '.join(names)} = {header} -> ({', '.join(types)})"
