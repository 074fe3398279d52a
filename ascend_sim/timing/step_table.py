"""Expand a launch's events into steps, core by core, and link each step to those it depends on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ascend_sim import events as ev
from ascend_sim.compiling import cached
from ascend_sim.dtypes import Array
from ascend_sim.events import LaunchRecord
from ascend_sim.timing import steps as st
from ascend_sim.timing.costs import Costs
from ascend_sim.timing.ordering import waits_between_events


class StepTable(NamedTuple):
    """One entry for each step that runs. Links are indices into these arrays, or -1."""

    step: Array  # into `Costs.steps`
    event: Array  # into the rows
    partner: Array  # of a WAIT: the step that ends it
    follower: Array  # the next step in the same pipe
    makes_room: Array  # the step that must leave the pipe's queue before this one can enter
    bounds: Array  # core c has steps bounds[c] to bounds[c + 1]


def expand(launch: LaunchRecord, rows: Array, costs: Costs, queue_depth: int) -> StepTable:
    by_core = np.argsort(rows[:, ev.CORE], kind="stable")
    waits = waits_between_events(launch, rows, by_core)
    first_wait = np.searchsorted(waits[:, 0], np.arange(len(rows) + 1))
    counts = (np.diff(costs.first) - 1)[rows[:, ev.FORM]] + np.diff(first_wait)
    per_core = np.bincount(rows[:, ev.CORE], counts, launch.block_dim * ev.UNITS).astype(np.int64)
    bounds = np.concatenate([[0], np.cumsum(per_core)])
    step, event, partner, follower, makes_room = (np.full(bounds[-1], -1, np.int32) for _ in range(5))
    program = StepTable(step, event, partner, follower, makes_room, bounds)
    awaited = np.ascontiguousarray(waits[:, 1])
    _lay_out(program, rows, by_core, costs.steps, costs.first, awaited, first_wait)
    # A shorter queue could not hold the parts of one mmadL1.
    _link(program, costs.steps, max(queue_depth, 8))
    return program


@cached()
def _lay_out(
    program: StepTable,
    rows: Array,
    by_core: Array,
    steps: Array,
    first: Array,
    awaited: Array,
    first_wait: Array,
) -> None:
    outcome = np.empty(len(rows), np.int32)  # the step with which an event has had its effect
    i = 0
    for event in by_core:
        form = rows[event, ev.FORM]
        for w in range(first_wait[event], first_wait[event + 1]):
            program.step[i], program.event[i], program.partner[i] = first[form], event, awaited[w]
            i += 1
        outcome[event] = i
        for s in range(first[form] + 1, first[form + 1]):
            program.step[i], program.event[i] = s, event
            if steps[s].key < 0 and steps[s].kind != st.ISSUE:
                outcome[event] = i
            i += 1
    for i in range(len(program.step)):
        if program.partner[i] >= 0:
            program.partner[i] = outcome[program.partner[i]]


@cached()
def _link(program: StepTable, steps: Array, depth: int) -> None:
    """Pair the nth wait on each flag with its nth set, and chain each pipe's steps."""
    unpaired = np.full((st.FLAG_KEYS, 2), -1, np.int32)  # head and tail of a list of sets, or of waits
    after = np.empty(len(program.step), np.int32)
    last = np.empty(st.PIPES, np.int64)
    queued = np.empty(st.PIPES, np.int64)
    queue = np.empty((st.PIPES, depth), np.int32)
    for core in range(len(program.bounds) - 1):
        last[:], queued[:], queue[:] = -1, 0, -1
        for i in range(program.bounds[core], program.bounds[core + 1]):
            step = steps[program.step[i]]
            pipe = step.pipe
            if last[pipe] >= 0:
                program.follower[last[pipe]] = i
            # The library's inner steps take no place in the queue, so they cannot block each other.
            if pipe != ev.PIPE_S and (last[pipe] < 0 or program.event[last[pipe]] != program.event[i]):
                program.makes_room[i] = queue[pipe, queued[pipe] % depth]
                queue[pipe, queued[pipe] % depth] = i
                queued[pipe] += 1
            last[pipe] = i
            if step.key < 0:
                continue
            head, after[i] = unpaired[step.key, 0], -1
            if head < program.bounds[core]:
                unpaired[step.key, 0] = unpaired[step.key, 1] = i
            elif steps[program.step[head]].kind == step.kind:
                after[unpaired[step.key, 1]] = i
                unpaired[step.key, 1] = i
            else:
                unpaired[step.key, 0] = after[head]
                if step.kind == st.WAIT:
                    program.partner[i] = head
                else:
                    program.partner[head] = i
