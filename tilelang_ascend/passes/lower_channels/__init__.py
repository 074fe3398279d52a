"""Turn each channel into one buffer with a leading axis of slots.

The nth `produce()` and the nth `consume()` both get slot n modulo the depth. Inside a core that is all:
`insert_sync` orders the slots like any other memory. Between the cube and the vector cores, one flag
counts the full slots and another the free ones.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis import indices
from tilelang_ascend.analysis.indices import IndexFacts
from tilelang_ascend.analysis.uses import uses
from tilelang_ascend.errors import CompileError
from tilelang_ascend.options import Options
from tilelang_ascend.passes.lower_channels import misuses
from tilelang_ascend.passes.lower_channels.between_cores import add_channel_flags
from tilelang_ascend.passes.lower_channels.counting import NoClosedForm, resolved, runs_before, runs_in, total
from tilelang_ascend.passes.lower_channels.deadlocks import refuse_deadlocks
from tilelang_ascend.tile_ir import Launch, Space, with_launch_body
from tilelang_ascend.tile_ir.annotations import BufferNotes, KernelNotes
from tilelang_ascend.tile_ir.checks import Check
from tilelang_ascend.tile_ir.restructure import in_slot, with_children
from tilelang_ascend.tile_ir.walk import Piece

_ROLES = ("produce", "consume")

Counts = Mapping[str, ir.Expr]
"""For each role, how many slots it has taken so far."""


def lower_channels(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    if not KernelNotes.of(func).channels:
        return func
    launch = Launch.of(func)
    body = launch.body
    facts = IndexFacts(tile_ir.size_symbols(func)).in_loop(launch.block, 0, launch.blocks)
    rings: dict[tirx.AllocBuffer, bool] = {}
    for ring in [stmt for stmt in tile_ir.walk(body) if BufferNotes.of(stmt).channel]:
        body, rings[ring] = add_channel_flags(body, ring)
    refuse_deadlocks(replace(launch, body=body))
    for ring, between_cores in rings.items():
        try:
            body = _Lowering(ring, between_cores).block(body, {}, facts)
        except NoClosedForm:
            counters = {role: tile_ir.new_buffer(f"{role}d", [1], "int32", Space.SCALAR) for role in _ROLES}
            body = _Lowering(ring, between_cores, counters).block(body, {}, facts)
    return with_launch_body(func, body)


@dataclass
class _Lowering:
    ring: tirx.AllocBuffer
    between_cores: bool
    """Then the two ends run at their own pace, and the flags keep them in step."""
    counters: Mapping[str, ir.Var] = field(default_factory=dict)
    """Registers that hold the counts, if these have no closed form."""
    totals: Counts = field(default_factory=dict)
    """Between cores, the counts at the end of the channel's scope, if they are known and may differ."""

    @property
    def depth(self) -> int:
        return tile_ir.static_shape(self.ring.buffer)[0]

    def role_of(self, stmt: tirx.Stmt) -> str | None:
        notes = BufferNotes.of(stmt)
        return notes.role if notes.role and notes.slot_of == BufferNotes.of(self.ring).channel else None

    def block(self, body: tirx.Stmt, counts: Counts, facts: IndexFacts) -> tirx.Stmt:
        """`counts` is empty outside the channel's scope."""
        stmts = tile_ir.statements(body)
        pieces: list[Piece] = []
        held: dict[int, list[ir.Expr]] = {}  # at each slot's last use, the slot's number
        ends: list[int] = []  # between cores, the places of the statements that take slots
        for place, stmt in enumerate(stmts):
            if isinstance(stmt, tirx.AllocBuffer) and stmt.buffer.same_as(self.ring.buffer):
                if self.between_cores:
                    ends = [i for i, later in enumerate(stmts) if any(map(self.role_of, tile_ir.walk(later)))]
                    self.totals = self._unequal_totals(stmts[ends[0] : ends[-1] + 1], facts)
                counts = dict.fromkeys(_ROLES, tile_ir.as_expr(0))
                pieces.append(stmt)
                for name, counter in self.counters.items():
                    pieces += [tirx.AllocBuffer(counter, span=stmt.span), self._store(name, 0, stmt)]
                    counts[name] = indices.load_at(counter, [0])
                continue
            if (role := self.role_of(stmt)) is not None:
                number = self._take(stmt, role, counts, facts, pieces)
                slot = facts.simplify(resolved(number, facts) % self.depth)
                users = [i for i in range(place + 1, len(stmts)) if stmt.buffer in uses(stmts[i]).touched]
                for user in users:
                    stmts[user] = _in_slot(stmts[user], stmt.buffer, self.ring.buffer, slot)
                if users and any(self.role_of(s) == "produce" for s in _inside(stmts[place + 1 : users[-1]])):
                    held.setdefault(users[-1], []).append(number)
            else:
                for number in () if self.between_cores else held.get(place, ()):
                    is_intact = counts["produce"] - number <= self.depth
                    pieces += self._require(is_intact, misuses.REFILLED, stmt, facts)
                pieces.append(self._nested(stmt, counts, facts))
            if self.totals and place in ends[-1:]:
                left = self.totals["produce"] - self.totals["consume"]
                is_drained = tirx.Or(
                    left <= 0, left > self.depth
                )  # more are reported where they are produced
                pieces += self._require(is_drained, misuses.LEFT_OVER, self.ring, facts)
            if not self.counters:
                counts = {r: n + total(runs_in(stmt, self._is(r))) for r, n in counts.items()}
        return tile_ir.seq(pieces)

    def _unequal_totals(self, stmts: list[tirx.Stmt], facts: IndexFacts) -> Counts:
        try:
            totals = {
                role: resolved(total(runs_in(tile_ir.seq(stmts), self._is(role))), facts) for role in _ROLES
            }
        except NoClosedForm:
            return {}
        return {} if _holds(tirx.EQ(*totals.values()), facts) else totals

    def _is(self, role: str) -> Callable[[tirx.Stmt], bool]:
        return lambda stmt: self.role_of(stmt) == role

    def _store(self, role: str, value: ir.Expr | int, at: tirx.Stmt) -> tirx.Stmt:
        return tirx.BufferStore(self.counters[role], tile_ir.as_expr(value), [tile_ir.as_expr(0)], at.span)

    def _take(
        self, stmt: tirx.Stmt, role: str, counts: Counts, facts: IndexFacts, pieces: list[Piece]
    ) -> ir.Expr:
        """Check that there is a slot to take, and give its number in the order of production."""
        # Another core gets as far as it ever will while this one waits.
        other = self.totals if self.between_cores else counts
        if other and role == "produce":
            has_room = counts["produce"] - other["consume"] < self.depth
            pieces += self._require(has_room, misuses.OVERFILLED.format(self.depth), stmt, facts)
        elif other:
            pieces += self._require(other["produce"] > counts["consume"], misuses.CONSUMED_EARLY, stmt, facts)
        if not self.counters:
            return counts[role]
        number = tirx.Var("slot", "int32")
        pieces += [tirx.Bind(number, counts[role], stmt.span), self._store(role, number + 1, stmt)]
        return number

    def _nested(self, stmt: tirx.Stmt, counts: Counts, facts: IndexFacts) -> tirx.Stmt:
        if isinstance(stmt, tirx.For):
            if not self.counters:
                counts = {
                    r: n + total(runs_before(stmt, stmt.loop_var, self._is(r))) for r, n in counts.items()
                }
            inner = [facts.given(stmt.extent > 0).in_loop(stmt.loop_var, stmt.min, stmt.extent)]
        elif isinstance(stmt, tirx.IfThenElse):
            inner = [facts.given(stmt.condition), facts.given(facts.simplify(tirx.Not(stmt.condition)))]
        else:
            inner = [facts]
        bodies = zip(tile_ir.children(stmt), inner, strict=False)
        return with_children(stmt, [self.block(body, counts, known) for body, known in bodies])

    def _require(self, condition: ir.Expr, misuse: str, at: tirx.Stmt, facts: IndexFacts) -> list[Piece]:
        """An error now if some iteration is sure to break the rule, else a check when the kernel runs."""
        condition = resolved(condition, facts)
        if _holds(condition, facts):
            return []
        message = f"the channel {self.ring.buffer.name} {misuse}"
        if not self.counters and _is_broken(condition, facts):
            raise CompileError(message, at, misuses.HINT)
        return [*Check(tirx.Not(facts.simplify(condition)), message, at.span, kind="assertion").statements()]


def _inside(stmts: list[tirx.Stmt]) -> Iterator[tirx.Stmt]:
    return (inner for stmt in stmts for inner in tile_ir.walk(stmt))


def _holds(condition: ir.Expr, facts: IndexFacts) -> bool:
    """Whether `condition` is always true, taking the two ways of a conditional count in turn."""
    choice = next(filter(indices.is_choice, indices.subexpressions(condition)), None)
    tests = [] if choice is None else [choice.condition, facts.simplify(tirx.Not(choice.condition))]
    cases = [facts.given(test) for test in tests] or [facts]
    return all(case.proves(resolved(condition, case)) for case in cases)


def _is_broken(condition: ir.Expr, facts: IndexFacts) -> bool:
    """Whether `condition` is false at the start or the end of the loops, where counts are extreme."""
    ranges = list(facts.ranges.items())[-3:]
    ends = [(low, low + 1, low + extent - 2, low + extent - 1) for _, (low, extent) in ranges]
    inside = [test for var, (low, extent) in ranges for test in (var >= low, var < low + extent)]
    broken = indices.all_of([*facts.conditions, *inside, tirx.Not(condition)])
    for values in itertools.product(*ends):
        case = broken
        for (var, _), value in zip(reversed(ranges), reversed(values), strict=True):
            case = tile_ir.substitute(case, {var: value})
        if tile_ir.const_int(IndexFacts(facts.sizes).simplify(case)):
            return True
    return facts.proves(tirx.Not(condition))


def _in_slot(stmt: tirx.Stmt, tile: ir.Var, ring: ir.Var, slot: ir.Expr) -> tirx.Stmt:
    """`stmt` with `ring[slot]` in the place of `tile`."""
    stmt = indices.map_accesses(
        stmt, lambda buffer, at: (ring, [slot, *at]) if buffer.same_as(tile) else None
    )
    return in_slot(stmt, tile, ring, slot)
