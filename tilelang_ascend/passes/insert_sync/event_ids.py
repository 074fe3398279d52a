"""Fitting edges into the eight event ids of each pair of pipes.

Where they do not fit, an edge is made stricter: it signals later or waits earlier, which orders more
and needs its id for less long. The last resort is a barrier on all pipes, which needs none.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections import defaultdict

from tilelang_ascend.analysis.core_flow import Body, CoreFlow, blocks_in
from tilelang_ascend.passes.insert_sync.edges import ALL_PIPES, Edge, Gap
from tilelang_ascend.tile_ir import Core
from tilelang_ascend.tile_ir.instructions import EVENT_IDS, LIBRARY_ID
from tilelang_ascend.tile_ir.sync_ops import PipeFlag

Busy = dict[int, int]
"""For each id that we may use, a bit set of the times at which it is taken."""


class EventIds:
    def __init__(self, program: CoreFlow) -> None:
        self._program = program
        self._times: dict[Body, list[int]] = {}
        self._number(program.body, itertools.count(1, 3))
        self._authors: dict[tuple[str, str], set[int]] = defaultdict(set)
        for step in program.steps:
            if isinstance(op := step.op, PipeFlag):
                event = program.linear(op.id)
                possible = range(max(event.low, 0), min(event.high + 1, EVENT_IDS))
                self._authors[op.src, op.dst].update(possible)

    def _number(self, block: Body, clock: itertools.count[int]) -> None:
        """Time each gap's sets. A carried edge's last wait is one tick before, and other waits one after."""
        times = self._times[block] = [next(clock)]
        for node in block.nodes:
            for inner in blocks_in(node):
                self._number(inner, clock)
            times.append(next(clock))

    def free(self, src: str, dst: str) -> list[int]:
        """The ids that neither the author nor the vendor's library uses."""
        is_reserved = self._program.core is Core.VECTOR or {src, dst} == {"PIPE_M", "PIPE_FIX"}
        taken = self._authors[src, dst] | ({LIBRARY_ID} if is_reserved else set())
        return [event for event in range(EVENT_IDS) if event not in taken]

    def assign(self, edges: list[Edge]) -> list[Edge]:
        """The edges with their ids and scopes, some of them merged."""
        pairs: dict[tuple[str, str], list[Edge]] = defaultdict(list)
        for edge in edges:
            pairs[edge.src, edge.dst].append(edge)
        for (src, dst), flags in pairs.items():
            if src != dst:
                self._assign_pair(flags, dict.fromkeys(self.free(src, dst), 0))
        return [edge for flags in pairs.values() for edge in flags]

    def _assign_pair(self, edges: list[Edge], busy: Busy) -> None:
        nests: dict[object, list[Edge]] = defaultdict(list)
        for edge in edges:
            nests[edge.block.loops[0] if edge.block.loops else None].append(edge)
        merged: set[Edge] = set()
        for nest in nests.values():
            while not self._place_carried(nest, busy, outermost=True):
                if dropped := _merge_closest(nest):
                    merged |= dropped
                elif self._place_carried(nest, busy, outermost=False):
                    break
                else:
                    _tighten(
                        min((e for e in nest if e.carried), key=lambda e: (len(e.block.loops), -e.width))
                    )
        edges[:] = [edge for edge in edges if edge not in merged]
        # Inner edges first: an outer one can still find room by signalling later.
        forward = [edge for edge in edges if not edge.carried]
        for edge in sorted(forward, key=lambda e: (-len(e.block.loops), self._wait_time(e))):
            self._place_forward(edge, busy)
        for edge in edges:
            if edge.carried:
                self._widen(edge, busy)

    def _wait_time(self, edge: Edge) -> int:
        return self._times[edge.block][edge.wait.node] + 1

    def _place_carried(self, nest: list[Edge], busy: Busy, outermost: bool) -> bool:
        """Give ids to the carried edges of a loop nest, if they fit.

        Held across the whole nest, they let a loop's first copies overlap the end of its previous run.
        """
        trial = dict(busy)
        if trial and not all(edge.carried for edge in nest):
            del trial[max(trial)]
        for edge in sorted((edge for edge in nest if edge.carried), key=lambda edge: -edge.width):
            loop = edge.block.loops[0 if outermost else -1]
            times = self._times[loop.block]
            span = _span(times[loop.index], times[loop.index + 1] - 1)
            starts = (e for e in trial if all(not trial.get(e + i, span) & span for i in range(edge.width)))
            # An id that no other nest has can stay set until the section ends.
            if (event := min(starts, key=lambda e: bool(busy[e]), default=None)) is None:
                return False
            edge.event, edge.scope = event, (loop.block, loop.index, loop.index + 1)
            for slot in range(edge.width):
                trial[event + slot] |= span
        busy.update(trial)
        return True

    def _place_forward(self, edge: Edge, busy: Busy) -> None:
        times, end = self._times[edge.block], self._wait_time(edge)
        earliest, before = edge.signal.node + bool(edge.signal.part), _span(0, end)
        # For each id, the first gap from which it is free until the wait.
        gaps = {
            event: max(bisect.bisect_left(times, (taken & before).bit_length()), earliest)
            for event, taken in busy.items()
        }
        event = min(gaps, key=gaps.__getitem__, default=None)
        if event is None or gaps[event] > edge.wait.node:
            edge.src = edge.dst = ALL_PIPES
            return
        busy[event] |= _span(times[gaps[event]], end)
        edge.event = event
        if gaps[event] > earliest:
            edge.signal = Gap(gaps[event])

    def _widen(self, edge: Edge, busy: Busy) -> None:
        """Move the first set and the last wait to the section's ends, where they hold nothing up."""
        assert edge.scope is not None
        block, first, last = edge.scope
        if block is not self._program.body:
            return
        times, events = self._times[block], range(edge.event, edge.event + edge.width)

        def take(span: int) -> bool:
            if any(busy[event] & span for event in events):
                return False
            for event in events:
                busy[event] |= span
            return True

        if take(_span(0, times[first] - 1)):
            first = 0
        if take(_span(times[last], times[-1] - 1)):
            last = len(block.nodes)
        edge.scope = (block, first, last)


def _span(first: int, last: int) -> int:
    return (1 << last + 1) - (1 << first)


def _merge_closest(nest: list[Edge]) -> set[Edge]:
    """Let one carried edge do the work of two, where that delays the least. Returns those left over.

    It goes on while there are more edges than ids.
    """
    alike: dict[object, list[Edge]] = defaultdict(list)
    for edge in nest:
        if edge.carried:
            alike[edge.block, edge.ring].append(edge)
    row = [edge for edges in alike.values() for edge in sorted(edges, key=lambda e: e.wait)]
    after, before = list(range(1, len(row) + 2)), list(range(-1, len(row)))

    def pair_at(i: int) -> list[tuple[int, int, int]]:
        j = after[i]
        if i < 0 or j >= len(row) or (row[i].block, row[i].ring) != (row[j].block, row[j].ring):
            return []
        return [(abs(row[i].signal.node - row[j].signal.node), i, j)]

    pairs = sorted(pair for i in range(len(row)) for pair in pair_at(i))
    dropped: set[Edge] = set()
    while pairs and (not dropped or len(row) - len(dropped) > EVENT_IDS):
        _, i, j = pair = heapq.heappop(pairs)
        if row[i] in dropped or [pair] != pair_at(i):
            continue
        row[i].signal = max(row[i].signal, row[j].signal)
        dropped.add(row[j])
        after[i], before[after[j]] = after[j], i
        for pair in pair_at(before[i]) + pair_at(i):
            heapq.heappush(pairs, pair)
    nest[:] = [edge for edge in nest if edge not in dropped]
    return dropped


def _tighten(edge: Edge) -> None:
    """Wait for the previous run whatever its slot; failing that, for everything before this run."""
    if edge.ring is not None:
        edge.ring = None
    else:
        edge.carried, edge.signal = False, Gap(0)
