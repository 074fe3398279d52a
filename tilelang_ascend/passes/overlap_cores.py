"""Software-pipeline loops in which the cube and the vector cores wait for each other.

In attention the cube cannot start PV until the softmax is done, and the vector cores then wait for
PV. The loop body is cut where the first answer comes back, and the late part runs one iteration
behind the early part, so the next QK^T overlaps this softmax. Only the order of independent
statements changes, and so no result does. The outcome is still one sequential program, which is why
its two halves cannot deadlock once `split_cores` has divided it.
"""

from __future__ import annotations

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import Transfer, core_needed, transfers
from tilelang_ascend.analysis.uses import own_uses, uses
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Core, Launch, Region, Space, TileOp, changed, ops_of, with_launch_body
from tilelang_ascend.tile_ir.annotations import LoopNotes
from tilelang_ascend.tile_ir.origin import delayed, with_stand_ins
from tilelang_ascend.tile_ir.restructure import buffer_like, when
from tilelang_ascend.tile_ir.signatures import Copy
from tilelang_ascend.tile_ir.sync_ops import Sync
from tilelang_ascend.tile_ir.walk import Piece

_MOST_DELAYED_TRANSFERS = 4  # each needs two cross-core flags of its own


def overlap_cores(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    launch = Launch.of(func)
    if not (options.optimize and options.planned and options.auto_sync):
        return func
    if not transfers(launch.body) or any(ops_of(Sync, launch.body)):
        return func
    budget = _MOST_DELAYED_TRANSFERS

    def change(loop: tirx.Stmt) -> list[Piece] | None:
        nonlocal budget
        if not isinstance(loop, tirx.For) or tile_ir.const_int(loop.extent) in (0, 1):
            return None
        if LoopNotes.of(loop).num_stages == 1 or own_uses(loop).reads & uses(loop).writes:
            return None
        body = _Body(loop)
        for late in body.possible_late_parts():
            count = sum(t.send not in late and t.receive in late for t in body.transfers.values())
            if 0 < count <= budget:
                budget -= count
                return body.skewed(late)
        return None

    return with_launch_body(func, tile_ir.rewrite(launch.body, change))


class _Body:
    """A loop body as allocations, bindings that either part can repeat, and the steps to divide."""

    def __init__(self, loop: tirx.For) -> None:
        self.loop = loop
        self.allocs: list[tirx.Stmt] = []
        self.binds: list[tirx.Stmt] = []
        self.steps: list[tirx.Stmt] = []
        changing = set(uses(loop.body).writes)
        for stmt in tile_ir.statements(loop.body):
            if isinstance(stmt, tirx.AllocBuffer):
                self.allocs.append(stmt)
            elif isinstance(stmt, tirx.Bind) and not uses(stmt).reads & changing:
                self.binds.append(stmt)
                changing.discard(stmt.var)
            else:
                self.steps.append(stmt)
        steps = set(self.steps)
        self.transfers = {buffer: t for buffer, t in transfers(loop.body).items() if steps.issuperset(t)}

    def possible_late_parts(self) -> list[set[tirx.Stmt]]:
        """One for each kind of core that waits for an answer to its own question, the cube first."""
        parts = []
        for core in (Core.CUBE, Core.VECTOR):
            if (round_trip := self._first_round_trip(core)) is not None:
                question, answer = round_trip
                late = self._closure(answer.receive)
                if question.send not in late:
                    parts.append(late)
        return parts

    def _first_round_trip(self, core: Core) -> tuple[Transfer, Transfer] | None:
        sent = {t.send: t for t in self.transfers.values() if core_needed(t.send) is core}
        received = {t.receive: t for t in self.transfers.values() if core_needed(t.receive) is core}
        origin: dict[ir.Var, Transfer] = {}
        for step in self.steps:
            question = next((origin[var] for var in uses(step).reads if var in origin), sent.get(step))
            if question is not None:
                if step in received:
                    return question, received[step]
                origin |= dict.fromkeys(uses(step).writes, question)
        return None

    def _closure(self, first: tirx.Stmt) -> set[tirx.Stmt]:
        """`first`, and every step that could not run before the late steps of the previous iteration."""
        late = {first}
        while True:
            size = len(late)
            written = frozenset().union(*(uses(step).writes for step in late))
            read = frozenset().union(*(uses(step).reads for step in late))
            read_early = frozenset().union(*(uses(step).reads for step in self.steps if step not in late))
            read_so_far: set[ir.Var] = set()
            for step in self.steps:
                handed_over = (uses(step).writes & read) - self.transfers.keys()
                if (
                    uses(step).touched & written
                    or uses(step).writes & read_so_far
                    or not all(map(_can_keep_a_copy, handed_over))
                    or (handed_over and not handed_over & read_early and self._is_plain_load(step))
                ):
                    late.add(step)
                if step in late:
                    read_so_far |= uses(step).reads
            if len(late) == size:
                return late

    def _is_plain_load(self, step: tirx.Stmt) -> bool:
        """Such a step is cheaper to delay than its result is to keep."""
        op = TileOp.of(step)
        return op is not None and all(source.space is Space.GM for source in op.sources)

    def skewed(self, late_set: set[tirx.Stmt]) -> list[Piece]:
        loop, span = self.loop, self.loop.span
        early = [step for step in self.steps if step not in late_set]
        late = delayed(tile_ir.seq(step for step in self.steps if step in late_set), loop)
        written = (var for step in early for var in sorted(uses(step).writes, key=lambda var: str(var.name)))
        kept = {
            var: buffer_like(var, suffix="_previous")
            for var in written
            if var in uses(late).reads and var not in self.transfers
        }
        behind = {bind.var: ir.Var(bind.var.name, bind.var.ty) for bind in self.binds}
        late = tile_ir.substitute(
            tile_ir.seq([*self.binds, with_stand_ins(late, kept)]),
            {**kept, **behind, loop.loop_var: loop.loop_var - 1},
        )
        has_early = loop.loop_var < loop.min + loop.extent
        keep = [Copy(Region.of(var), Region.of(copy), span=span) for var, copy in kept.items()]
        body = [
            *self.allocs,
            when(has_early, [*self.binds, *early], span),
            when(loop.loop_var > loop.min, [late], span),
        ]
        if keep:
            body.append(when(has_early, keep, span))
        longer = changed(loop, extent=loop.extent + 1, body=tile_ir.seq(body))
        return [*(tile_ir.allocate_temporary(copy, span) for copy in kept.values()), longer]


def _can_keep_a_copy(var: ir.Var) -> bool:
    return tirx.is_buffer_var(var) and tile_ir.space_of(var) is Space.UB and tile_ir.dtype_of(var) != "bool"
