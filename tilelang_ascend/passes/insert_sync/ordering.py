"""Finding the edges that order every pair of conflicting accesses, and no more.

A pair is settled in the innermost block that holds both, inner blocks first. Each block is replayed
with, for every pipe, a bit set of the accesses that are known to be complete before that pipe goes on.
An edge is added only for a conflict that those sets leave open, so chains of flags count.

The first replay covers one run of the block. In a loop a second follows it, in which the bits stand for
any earlier run, and one more for each ring, in which they stand for any earlier run in the same slot.
A last one looks two iterations back, to spare barriers between accesses that slots keep that far apart.
None assumes that a loop runs or that a branch is taken.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from tvm import tirx

from tilelang_ascend.analysis.affine import Term
from tilelang_ascend.analysis.core_flow import (
    Access,
    Body,
    Branch,
    CoreFlow,
    Loop,
    blocks_in,
)
from tilelang_ascend.analysis.liveness import is_tail_fill
from tilelang_ascend.passes.insert_sync.edges import Edge, Gap
from tilelang_ascend.passes.insert_sync.hazards import Hazards
from tilelang_ascend.passes.insert_sync.replay import BlockItems, Known, Replay


def find_edges(program: CoreFlow, hazards: Hazards) -> list[Edge]:
    solver = _Solver(program, hazards)
    solver.solve(program.body)
    return [edge for line in solver.replay.timelines.values() for edges in line.waits for edge in edges]


@dataclass
class _Sweep:
    """One replay of the block that is being solved."""

    block: Body
    loop: Loop | None = None
    """Set if the bits stand for an earlier iteration of this loop."""
    ring: Term | None = None
    earlier: list[Known] = field(default_factory=list)
    """What was known at each gap of that earlier run."""
    distant: bool = False
    """Set if the bits stand for iterations at least two back."""
    met_distant: bool = False
    rings_met: dict[Term, None] = field(default_factory=dict)


class _Solver:
    def __init__(self, program: CoreFlow, hazards: Hazards) -> None:
        self.accesses = program.accesses
        self.homes = {
            storage.alloc.block
            for storage in program.on_chip()
            if storage.alloc is not None and len({access.pipe for access in storage.accesses}) > 1
        }
        self.hazards = hazards
        self.replay = Replay(program)
        # For each access and ring (None for any), those whose earlier runs an inner block has ordered.
        self.settled: dict[tuple[int, Term | None], int] = defaultdict(int)

    def solve(self, block: Body) -> None:
        for node in block.nodes:
            for inner in blocks_in(node):
                self.solve(inner)
        history = self._sweep(_Sweep(block))
        if block.loops and block.loops[-1].trips.high > 1 and self._is_pipeline(block):
            sweep = _Sweep(block, block.loops[-1], None, history)
            next_run = self._sweep(sweep)
            for ring in sweep.rings_met:
                self._sweep(_Sweep(block, block.loops[-1], ring, history))
            if sweep.met_distant:
                self._sweep(_Sweep(block, block.loops[-1], None, next_run, distant=True))

    def _is_pipeline(self, block: Body) -> bool:
        """Whether a block in a loop orders its own runs. The loop's body answers for lesser arms."""
        body = block.loops[-1].body
        share = (block.end_access - block.first_access) / max(body.end_access - body.first_access, 1)
        return share > 0.5 or block in self.homes

    def _sweep(self, sweep: _Sweep) -> list[Known]:
        """Replay the block and add the edges that it lacks. Returns what is known at each gap."""
        line, later = self.replay.timelines[sweep.block], sweep.loop is not None
        known = dict(sweep.earlier[-1]) if later else self.replay.nothing_known()
        history: list[Known] = []
        for gap, item in enumerate(line.items):
            history.append(known)
            while True:
                known = dict(history[gap])
                self.replay.cross(line, gap, history, known, later, sweep.earlier, sweep.ring)
                misses: list[tuple[Access, Access]] = []
                seen: list[tuple[int, int]] = []
                self.replay.run(item, known, later, self._checker(sweep, line.firsts[gap], misses, seen))
                if not misses:
                    break
                self._add_edge(sweep, line, gap, history[gap], misses)
            for index, complete in seen:
                self.settled[index, sweep.ring] |= complete
        history.append(known)
        final = dict(known)
        self.replay.cross(line, len(line.items), history, final, later, sweep.earlier, sweep.ring)
        return [*history, final]

    def _checker(
        self, sweep: _Sweep, first: int, misses: list[tuple[Access, Access]], seen: list[tuple[int, int]]
    ) -> Callable[[Access, int], None]:
        """A function that notes, for an access, each pipe's last conflicting one that is not complete."""
        block = sweep.block
        scope = _bits(block.first_access, block.end_access if sweep.loop else first)

        def check(access: Access, complete: int) -> None:
            open_ = self.hazards.to_test[access.index] & scope & ~complete
            if sweep.loop:
                open_ &= ~self.settled[access.index, None]
            if sweep.loop and not sweep.distant:
                seen.append((access.index, complete & scope))
            while open_:
                source = self.accesses[open_.bit_length() - 1]
                if self._conflict(sweep, source, access):
                    misses.append((source, access))
                    open_ &= ~self.replay.on_pipe[source.pipe]
                else:
                    open_ ^= 1 << source.index

        return check

    def _conflict(self, sweep: _Sweep, source: Access, sink: Access) -> bool:
        if sweep.loop is None:
            return self.hazards.within(source, sink, len(sweep.block.loops))
        clash = self.hazards.across(source, sink, sweep.loop)
        if clash is None or any(self.settled[sink.index, ring] >> source.index & 1 for ring in clash):
            return False
        # Two loads into one slot are turns apart, and by then the flags have usually ordered them.
        consecutive = sweep.block is sweep.loop.body
        if (
            consecutive
            and source.pipe == sink.pipe
            and not self.hazards.in_next_iteration(source, sink, sweep.loop)
        ):
            sweep.met_distant = True
            return sweep.distant
        if sweep.distant:
            return False
        rings = [term for term in clash if term.portable and term.depth == len(sweep.block.loops)]
        ring = min(rings, key=lambda term: term.serial, default=None)
        if ring is not None:
            sweep.rings_met[ring] = None
        return ring is sweep.ring

    def _add_edge(
        self, sweep: _Sweep, line: BlockItems, gap: int, known: Known, misses: list[tuple[Access, Access]]
    ) -> None:
        # The first access that lacks an edge, and the last source: that edge may cover the others.
        pipe = misses[0][1].pipe
        source, sink = max(
            (miss for miss in misses if miss[1].pipe == pipe),
            key=lambda miss: (miss[0].pipe != pipe, miss[0].index),
        )
        self.hazards.note_edge(source, sink)
        src, dst, block = source.pipe, sink.pipe, sweep.block
        after = line.gap_after(source)
        since = line.firsts[0 if sweep.loop else after]

        def idle(pipe: str) -> bool:
            return not self.replay.on_pipe[pipe] & _bits(since, line.firsts[gap])

        # What only one arm of a branch needs goes inside that arm, so that the other pays nothing.
        arm = self._only_arm(line.items[after - 1], src)
        if arm is not None and sweep.loop is None and idle(dst):
            end = Gap(len(arm.nodes))
            self.replay.timelines[arm].add(Edge(arm, src, dst, end, end))
            self.replay.learn(known, dst, self.replay.on_pipe[src] & _bits(arm.first_access, arm.end_access))
            return
        arm = self._only_arm(line.items[gap], dst)
        no_later = idle(src) and not (
            sweep.loop and self.replay.on_pipe[src] & _bits(line.firsts[after], block.end_access)
        )
        inside = (
            arm is not None and sweep.ring is None and (no_later or _is_rare(arm)) and not self._fills_l1(arm)
        )
        if arm is not None and (src == dst or inside):
            self.replay.timelines[arm].add(Edge(arm, src, dst, Gap(0), Gap(0)))
        elif src == dst:
            line.add(Edge(block, src, dst, line.gaps[gap], line.gaps[gap]))
        elif sweep.loop is None:
            line.add(Edge(block, src, dst, line.gaps[after], line.gaps[gap]))
        elif after <= gap:
            # Only the source's earlier runs matter, and they are all behind the top of the block.
            line.add(Edge(block, src, dst, Gap(0), line.gaps[gap]))
        else:
            line.add(Edge(block, src, dst, line.gaps[after], line.gaps[gap], True, sweep.ring))

    def _fills_l1(self, arm: Body) -> bool:
        """A fill of L1 runs on the pipe of the load after it, so one edge before the branch serves both."""
        on_mte2 = self.replay.on_pipe["PIPE_MTE2"] & _bits(arm.first_access, arm.end_access)
        return isinstance(arm.owner, Branch) and bool(on_mte2) and is_tail_fill(arm.owner)

    def _only_arm(self, item: object, pipe: str) -> Body | None:
        """The arm of a branch that uses `pipe`, if the other does not."""
        if not isinstance(item, Branch):
            return None
        arms = [
            arm for arm in item.arms if self.replay.on_pipe[pipe] & _bits(arm.first_access, arm.end_access)
        ]
        return arms[0] if len(arms) == 1 else None


def _bits(first: int, end: int) -> int:
    return (1 << end) - (1 << first)


def _is_rare(arm: Body) -> bool:
    """Whether few iterations are likely to take the arm, as with `if k == 0`."""
    branch = arm.owner
    assert isinstance(branch, Branch)
    return is_tail_fill(branch) or isinstance(
        branch.stmt.condition, tirx.EQ if arm is branch.arms[0] else tirx.NE
    )
