"""Happens-before among a section's accesses, given the edges found so far."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilelang_ascend.analysis.affine import Term
from tilelang_ascend.analysis.core_flow import (
    SCALAR_PIPE,
    Access,
    Body,
    Branch,
    CoreFlow,
    Loop,
    Step,
    blocks_in,
)
from tilelang_ascend.passes.insert_sync.edges import ALL_PIPES, Edge, Gap
from tilelang_ascend.tile_ir.sync_ops import PipeBarrier

Known = dict[str, int]
"""For each pipe, a bit set of the accesses that are complete before it does anything more."""


class Issue(NamedTuple):
    """A step, or one of a gemm's three parts."""

    step: Step
    accesses: Sequence[Access]


Item = Issue | Loop | Branch


class BlockItems:
    """A block's items, and the edges that end in the gap before each. Gaps count from 0 here."""

    def __init__(self, block: Body) -> None:
        self.items: list[Item] = []
        self.gaps: list[Gap] = []
        self.firsts: list[int] = []
        """The index of the first access after each gap."""
        for node in block.nodes:
            if isinstance(node, Loop | Branch):
                self._append(node, Gap(node.index), node.first_access)
            elif isinstance(node, Step) and node.gemm:
                *first, b, c = node.accesses
                for part, accesses in enumerate((first, [b], [c])):
                    self._append(Issue(node, accesses), Gap(node.index, part), accesses[0].index)
            elif isinstance(node, Step):
                self._append(Issue(node, node.accesses), Gap(node.index), node.first_access)
        self.gaps.append(Gap(len(block.nodes)))
        self.firsts.append(block.end_access)
        self.numbers = {gap: number for number, gap in enumerate(self.gaps)}
        self.waits: list[list[Edge]] = [[] for _ in self.gaps]

    def _append(self, item: Item, gap: Gap, first: int) -> None:
        self.items.append(item)
        self.gaps.append(gap)
        self.firsts.append(first)

    def gap_after(self, access: Access) -> int:
        return bisect.bisect_right(self.firsts, access.index)

    def add(self, edge: Edge) -> None:
        waits = self.waits[self.numbers[edge.wait]]
        for other in waits:
            if (other.src, other.dst, other.carried, other.ring) == (
                edge.src,
                edge.dst,
                edge.carried,
                edge.ring,
            ):
                assert edge.signal > other.signal, "the edge is there already, and did not help"
                other.signal = edge.signal
                return
        waits.append(edge)


class Replay:
    """Replays items. With `later`, the bits stand for an earlier run, so all of them have been issued."""

    def __init__(self, program: CoreFlow) -> None:
        self.timelines: dict[Body, BlockItems] = {}
        self._add_timelines(program.body)
        self.on_pipe = program.by_pipe()
        self._pipes = list(self.on_pipe)

    def _add_timelines(self, block: Body) -> None:
        self.timelines[block] = BlockItems(block)
        for node in block.nodes:
            for inner in blocks_in(node):
                self._add_timelines(inner)

    def nothing_known(self) -> Known:
        return dict.fromkeys(self._pipes, 0)

    def learn(self, known: Known, pipe: str, complete: int) -> None:
        # The scalar unit issues every instruction, so when it waits, all pipes do.
        for waiting in self._pipes if pipe in (SCALAR_PIPE, ALL_PIPES) else (pipe,):
            known[waiting] |= complete

    def _issued(self, pipe: str, before: int, later: bool) -> int:
        bits = -1 if pipe == ALL_PIPES else self.on_pipe[pipe]
        return bits if later else bits & ((1 << before) - 1)

    def cross(
        self,
        line: BlockItems,
        gap: int,
        history: list[Known],
        known: Known,
        later: bool,
        earlier: Sequence[Known] = (),
        ring: Term | None = None,
    ) -> None:
        """Pass the waits of a gap. `history` and `earlier` hold each gap's state in this run and the last."""
        for edge in line.waits[gap]:
            signal = line.numbers[edge.signal]
            if not edge.carried:
                sent = history[signal][edge.src] | self._issued(edge.src, line.firsts[signal], later)
            elif earlier and edge.ring in (None, ring):
                sent = earlier[signal][edge.src] | self._issued(edge.src, line.firsts[signal], False)
            else:
                continue
            self.learn(known, edge.dst, sent)

    def run(self, item: Item, known: Known, later: bool, check: Callable[[Access, int], None]) -> None:
        """Pass an item, and call `check` with each access in it and what is complete by then."""
        if isinstance(item, Issue):
            self._issue(item, known, later, check)
            return
        # One turn stands for a whole loop: its accesses as the last turn's, and its waits as the first's.
        blocks = blocks_in(item)
        inside = 0 if later else (1 << item.end_access) - (1 << item.first_access)
        outcomes = []
        for block in blocks:
            state, line = dict(known), self.timelines[block]
            history = []
            for gap, inner in enumerate([*line.items, None]):
                history.append(dict(state))
                self.cross(line, gap, history, state, later)
                if inner is not None:
                    self.run(inner, state, later, check)
            skipped = inside & ~((1 << block.end_access) - (1 << block.first_access))
            outcomes.append((state, skipped))
        if item.trips.low < 1 if isinstance(item, Loop) else len(blocks) == 1:
            outcomes.append((dict(known), inside))
        for pipe in known:
            known[pipe] = -1
            for state, skipped in outcomes:
                known[pipe] &= state[pipe] | skipped

    def _issue(self, issue: Issue, known: Known, later: bool, check: Callable[[Access, int], None]) -> None:
        op = issue.step.op
        if isinstance(op, PipeBarrier) and op.pipe in (ALL_PIPES, *known):
            pipe = op.pipe
            self.learn(known, pipe, self._issued(pipe, issue.step.first_access, later))
        for access in issue.accesses:
            check(access, known[access.pipe])
