"""Turns the markers of run-time jumps into branches, and into loops that stop early.

What follows `if c: break` moves into that branch, as `if not c:`. So the passes know `not c` there, and a
`T.Parallel` loop with a `continue` stays vector code. Only a jump from deeper down needs a flag.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tvm import ir, tirx

from tilelang_ascend.errors import CompileError
from tilelang_ascend.tile_ir import Space, as_expr, children, new_buffer, seq, statements, with_body
from tilelang_ascend.tile_ir.early_exit import only_while
from tilelang_ascend.tile_ir.exprs import negated

#: Each puts the rest of its block one branch deeper, and the simulator reads at most 64 levels of nesting.
MAX_JUMPS_IN_A_ROW = 32


def without_markers(
    stretch: Sequence[tirx.Stmt], markers: Mapping[tirx.Stmt, Sequence[tirx.Stmt]]
) -> list[tirx.Stmt]:
    """`stretch`, in which each marker runs its own statements and then skips all the rest."""
    skipper = _Skipper(stretch, markers)
    body = skipper.block(stretch, is_watched=False, depth=0)
    return [*skipper.prologue(), *body]


class _Skipper:
    def __init__(
        self, stretch: Sequence[tirx.Stmt], markers: Mapping[tirx.Stmt, Sequence[tirx.Stmt]]
    ) -> None:
        self._markers = markers
        self._span = next(iter(markers)).span
        self._flag = new_buffer("running", [1], "bool", Space.SCALAR, self._span)
        self._needs_flag = False
        self._may_jump: set[tirx.Stmt] = set()
        self._must_jump: set[tirx.Stmt] = set()
        for stmt in stretch:
            self._survey(stmt)

    def _survey(self, stmt: tirx.Stmt) -> None:
        inner = children(stmt)
        for child in inner:
            self._survey(child)
        if stmt in self._markers or not self._may_jump.isdisjoint(inner):
            self._may_jump.add(stmt)
        # A loop may have no iteration, and the other kind of core passes a section by.
        needed = 2 if isinstance(stmt, tirx.IfThenElse) else 1
        is_sure = isinstance(stmt, tirx.IfThenElse | tirx.SeqStmt)
        if stmt in self._markers or (is_sure and sum(child in self._must_jump for child in inner) >= needed):
            self._must_jump.add(stmt)

    def prologue(self) -> list[tirx.Stmt]:
        if not self._needs_flag:
            return []
        return [tirx.AllocBuffer(self._flag, span=self._span), self._set(True, self._span)]

    def block(self, stmts: Sequence[tirx.Stmt], is_watched: bool, depth: int) -> list[tirx.Stmt]:
        """`is_watched` says that something outside the block has to know of a jump."""
        at = next((i for i, stmt in enumerate(stmts) if stmt in self._may_jump), None)
        if at is None:
            return list(stmts)
        stmt, rest = stmts[at], [] if stmts[at] in self._must_jump else stmts[at + 1 :]
        if depth >= MAX_JUMPS_IN_A_ROW and stmt not in self._markers:
            raise CompileError(
                f"more run-time jumps follow each other here than the limit of {MAX_JUMPS_IN_A_ROW}",
                stmt,
                "loop with T.serial, which is not unrolled",
            )
        takes_rest = isinstance(stmt, tirx.IfThenElse) and not self._must_jump.isdisjoint(children(stmt))
        if takes_rest or not rest:
            return [*stmts[:at], *self._jumping(stmt, rest, is_watched, depth)]
        later = tirx.IfThenElse(
            self._running(), seq(self.block(rest, is_watched, depth + 1)), None, stmt.span
        )
        return [*stmts[:at], *self._jumping(stmt, [], True, depth), later]

    def _jumping(
        self, stmt: tirx.Stmt, rest: Sequence[tirx.Stmt], is_watched: bool, depth: int
    ) -> list[tirx.Stmt]:
        """Only a branch with an arm that must jump is given a `rest`, which goes into its other arm."""
        if stmt in self._markers:
            return [*self._markers[stmt], *[self._set(False, stmt.span)] * is_watched]
        if not isinstance(stmt, tirx.IfThenElse):
            is_loop = isinstance(stmt, tirx.For)
            stmt = with_body(stmt, seq(self.block(statements(stmt.body), is_watched or is_loop, depth)))
            return [only_while(self._running(), stmt) if is_loop else stmt]
        condition, staying, leaving = stmt.condition, stmt.then_case, stmt.else_case
        if staying in self._must_jump:  # The passes take the first arm for the usual one.
            condition, staying, leaving = negated(condition), leaving, staying
        first = self.block([*statements(staying), *rest], is_watched, depth + 1)
        second = self.block(statements(leaving), is_watched, depth + 1)
        return [tirx.IfThenElse(condition, seq(first), seq(second) if second else None, stmt.span)]

    def _running(self) -> ir.Expr:
        self._needs_flag = True
        return tirx.BufferLoad(self._flag, [as_expr(0)])

    def _set(self, value: bool, span: ir.Span | None) -> tirx.Stmt:
        return tirx.BufferStore(self._flag, as_expr(value), [as_expr(0)], span)
