"""Replay the steps on the chip, and give each its start and end.

A core's scalar unit issues steps in order into a queue per pipe, and each pipe runs its queue in
order. A core runs ahead by itself as far as it can. Only what cores share, global memory and the
next block to start, is handed out in order of time.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ascend_sim import events as ev
from ascend_sim.chips.rates import Rates
from ascend_sim.compiling import compiled, native_entry, rarely_called
from ascend_sim.dtypes import Array
from ascend_sim.events import LaunchRecord
from ascend_sim.timing import steps as st
from ascend_sim.timing.memory import SCALAR_LINE, MemorySystem, fill_scalar_line, transfer
from ascend_sim.timing.step_table import StepTable

NEVER = np.inf
_CACHE_LINES = 256  # of the scalar unit's data cache: 16 KiB.

# What happened to a step, in cycles. `span` is how long before its end the pipe was busy with it
# alone or, for a WAIT, stood idle for it. `cause` is the step that its start waited for.
TIME = np.dtype(
    [("issued", "f8"), ("start", "f8"), ("end", "f8"), ("span", "f4"), ("conflict", "f4"), ("cause", "i8")]
)
_PIPE = np.dtype([("free", "f8"), ("done", "f8"), ("free_by", "i8"), ("done_by", "i8"), ("head", "i8")])
_CORE = np.dtype([("next", "i8"), ("stop", "i8"), ("asking", "i8"), ("dirty", "?")], align=True)


class Machine(NamedTuple):
    """A slot is the physical cores that run one block; core `slot * len(units) + i` is its ith unit."""

    units: Array
    slots: int
    launch: float
    dispatch: float  # between the starts of two blocks
    read_conflict: float
    write_conflict: float


class _Inputs(NamedTuple):
    program: StepTable
    steps: Array
    rows: Array
    forms: Array
    accesses: Array


class _State(NamedTuple):
    cores: Array
    pipes: Array
    cached: Array  # the lines in each core's data cache
    turn: Array  # when each core next needs global memory, then when each slot needs a block
    ended_by: Array  # by slot, the last step of its previous block
    running: Array  # by slot


def replay(
    launch: LaunchRecord, rows: Array, program: StepTable, steps: Array, memory: MemorySystem, rates: Rates
) -> tuple[Array, Array]:
    """The times of every step, and the slot of every block."""
    per_ns = rates.clock_mhz / 1000
    machine = Machine(
        units=np.array(launch.units, np.int64),
        slots=max(min(launch.resident_blocks, launch.block_dim), 1),
        launch=rates.launch_ns * per_ns,
        dispatch=rates.dispatch_ns * per_ns,
        read_conflict=rates.read_conflict_cycles,
        write_conflict=rates.write_conflict_cycles,
    )
    times = np.zeros(len(program.step), TIME)
    times["end"] = -1
    cores = machine.slots * len(machine.units)
    slot_of = np.zeros((len(program.bounds) - 1) // ev.UNITS, np.int64)
    turn = np.concatenate([np.full(cores, NEVER), np.full(machine.slots, machine.launch)])
    state = _State(
        cores=np.zeros(cores, _CORE),
        pipes=np.zeros((cores, st.PIPES), _PIPE),
        cached=np.full((cores, _CACHE_LINES), -1),
        turn=turn,
        ended_by=np.full(machine.slots, -1),
        running=np.zeros(machine.slots, bool),
    )
    inputs = _Inputs(program, steps, rows, launch.form_table, launch.access_table)
    _run(inputs, machine, memory, state, times, slot_of)
    return times, slot_of


@native_entry
def _run(
    inputs: _Inputs, machine: Machine, memory: MemorySystem, state: _State, times: Array, slot_of: Array
) -> None:
    program, width = inputs.program, len(machine.units)
    cores, pipes, cached, turn, ended_by, running = state
    block, dispatcher_free = 0, 0.0
    while True:
        c, now = 0, NEVER
        for other in range(len(turn)):
            if turn[other] < now:
                c, now = other, turn[other]
        turn[c] = NEVER
        if now == NEVER:
            c = _break_deadlock(program, cores, pipes)
            if c < 0:
                return
        elif c < len(cores):
            _serve(inputs, memory, times, pipes[c, cores[c].asking], now)
        elif block < len(slot_of):
            slot, now = c - len(cores), max(now, dispatcher_free)
            dispatcher_free = now + machine.dispatch
            slot_of[block], running[slot] = slot, True
            for u in range(width):
                c = slot * width + u
                index = block * ev.UNITS + machine.units[u]
                cores[c].next, cores[c].stop = program.bounds[index], program.bounds[index + 1]
                cores[c].dirty = True
                for p in range(st.PIPES):
                    pipe = pipes[c, p]
                    pipe.free = pipe.done = now
                    pipe.free_by = pipe.done_by = ended_by[slot]
                    pipe.head = -1
            block += 1
        else:
            continue

        # Run on the core that was served, and then whichever cores its flags have woken.
        cores[c].dirty = True
        low, high = c - c % width, c - c % width + width
        c = low
        while c < high:
            if not cores[c].dirty:
                c += 1
                continue
            cores[c].dirty = False
            slot = c // width
            wakes, turn[c] = _advance(inputs, machine, memory, times, cores[c], pipes[c], cached[c])
            if running[slot] and cores[c].next == cores[c].stop:
                _end_block(cores, pipes, slot, width, turn, ended_by, running)
            if wakes != st.NOBODY:
                if wakes == st.EVERYONE:
                    low, high = 0, len(cores)
                for other in range(low, high):
                    cores[other].dirty |= other != c and running[other // width]
                c = low


@rarely_called
def _end_block(
    cores: Array, pipes: Array, slot: int, width: int, turn: Array, by: Array, running: Array
) -> None:
    last = slot * width
    for c in range(slot * width, (slot + 1) * width):
        if cores[c].next < cores[c].stop:
            return
        if pipes[c, ev.PIPE_S].free > pipes[last, ev.PIPE_S].free:
            last = c
    running[slot] = False
    turn[len(cores) + slot], by[slot] = pipes[last, ev.PIPE_S].free, pipes[last, ev.PIPE_S].free_by


@rarely_called
def _break_deadlock(program: StepTable, cores: Array, pipes: Array) -> int:
    """Drop a wait that nothing will end, and give its core or -1. Reporting it is the checks' job."""
    for c in range(len(cores)):
        if cores[c].next < cores[c].stop:
            for p in range(st.PIPES - 1, -1, -1):
                i = cores[c].next if p == ev.PIPE_S else pipes[c, p].head
                if i >= 0 and program.partner[i] >= 0:
                    program.partner[i] = -1
                    return c
    return -1


@rarely_called
def _advance(
    inputs: _Inputs,
    machine: Machine,
    memory: MemorySystem,
    times: Array,
    core: Any,
    pipes: Array,
    cached: Array,
) -> tuple[int, float]:
    """Run a core until every pipe is blocked. Gives whom it woke, and when it next needs memory."""
    steps, rows = inputs.steps, inputs.rows
    step_of, event_of, partner_of, follower_of, makes_room, _ = inputs.program
    scalar, wakes, turn, moved = pipes[ev.PIPE_S], st.NOBODY, NEVER, True
    while moved:
        moved, turn = False, NEVER
        for p in range(st.PIPES):
            pipe = pipes[p]
            while True:
                i = core.next if p == ev.PIPE_S else pipe.head
                if i < 0 or i >= (core.stop if p == ev.PIPE_S else core.next):
                    break
                step, time, partner = steps[step_of[i]], times[i], partner_of[i]
                if step.pipe == p and partner >= 0 and times[partner].end < 0:
                    break
                if p == ev.PIPE_S:
                    blocker = makes_room[i]
                    if blocker >= 0 and times[blocker].end < 0:
                        break
                    scalar.free += step.issue
                    if blocker >= 0 and times[blocker].end > scalar.free:
                        scalar.free, scalar.free_by = times[blocker].end, blocker
                    time.issued, time.cause = scalar.free, scalar.free_by
                    core.next += 1
                    moved = True
                    if step.pipe != p:
                        if pipes[step.pipe].head < 0:
                            pipes[step.pipe].head = i
                        continue
                    scalar.done, scalar.done_by = scalar.free, scalar.free_by

                start, cause = time.issued, time.cause
                if pipe.free > start:
                    start, cause = pipe.free, pipe.free_by
                if step.kind == st.LOAD or step.kind == st.STORE:
                    time.start, time.cause = start, cause
                    if start < turn:
                        turn, core.asking = start, p
                    break
                if step.kind == st.SET or step.kind == st.DRAIN:
                    if pipe.done > start:
                        start, cause = pipe.done, pipe.done_by
                    end = start + step.latency
                    wakes = max(wakes, step.wakes)
                    if step.kind == st.DRAIN:
                        pipe.free, pipe.free_by = start, i
                elif step.kind == st.WAIT:
                    if partner >= 0:
                        released = times[partner].end
                        if step.key < 0 and steps[step_of[partner]].kind != st.SET:
                            released -= _overlap(step, steps[step_of[partner]], inputs.forms)
                        if released > start:
                            time.span = max(released - max(start, pipe.done), 0.0)
                            start, cause = released, partner
                    end = start
                    pipe.free, pipe.free_by = end, i
                else:
                    cycles = step.cycles
                    if step.repeats:
                        time.conflict = step.repeats * _conflict(machine, step, rows[event_of[i]])
                        cycles += time.conflict
                    elif step.kind == st.PEEK:
                        address = rows[event_of[i], ev.ADDRESS + step.operand]
                        line = address // SCALAR_LINE
                        # Tensors that are walked in step do not evict each other in a cache with ways.
                        way = (line + (address >> ev.GM_SHIFT) * 37) % _CACHE_LINES
                        if cached[way] != line:
                            cached[way] = line
                            cycles += fill_scalar_line(memory, address)
                    end = start + cycles + step.latency
                    _occupy(pipe, time, i, start, start + cycles, end)
                time.start, time.end, time.cause = start, end, cause
                pipe.head = follower_of[i]
                moved = True
    return wakes, turn


@compiled
def _occupy(pipe: Any, time: Any, i: int, start: float, free: float, end: float) -> None:
    time.span = max(end - max(start, pipe.done), 0.0)
    pipe.free, pipe.free_by = free, i
    if end > pipe.done:
        pipe.done, pipe.done_by = end, i


@compiled
def _overlap(wait: Any, partner: Any, forms: Array) -> float:
    """Under unit flags the fixpipe follows the last mmad through L0C, and the next mmad follows it."""
    flagged = (
        forms[wait.form, ev.F_MODE] != ev.UNIT_FLAG_OFF and forms[partner.form, ev.F_MODE] != ev.UNIT_FLAG_OFF
    )
    return max(wait.lead, partner.lead) if flagged else 0.0


@compiled
def _conflict(machine: Machine, step: Any, row: Array) -> float:
    """Extra cycles a repeat. UB has 16 bank groups of 32 bytes, so a repeat covers half of them."""
    if step.source < 0:
        return 0.0
    a = row[ev.ADDRESS + step.source]
    b = a if step.other_source < 0 else row[ev.ADDRESS + step.other_source]
    if a != b and (a - b) % 512 != 256:
        return machine.read_conflict
    if step.result >= 0:
        result = row[ev.ADDRESS + step.result]
        # A group's three banks hold 64 KiB of addresses each.
        if (result - a) % 256 and (result >> 16 == a >> 16 or result >> 16 == b >> 16):
            return machine.write_conflict
    return 0.0


@rarely_called
def _serve(inputs: _Inputs, memory: MemorySystem, times: Array, pipe: Any, now: float) -> None:
    i = pipe.head
    step = inputs.steps[inputs.program.step[i]]
    access = inputs.accesses[inputs.forms[step.form, ev.F_FIRST_ACCESS] + step.operand]
    address = inputs.rows[inputs.program.event[i], ev.ADDRESS + step.operand]
    free, end = transfer(memory, step, access, address, now)
    _occupy(pipe, times[i], i, now, free, end)
    times[i].end = end
    pipe.head = inputs.program.follower[i]
