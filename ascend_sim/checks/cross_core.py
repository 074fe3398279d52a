"""Happens-before between cores: cross-core flags and locks, their misuse, and their deadlocks."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ascend_sim import events
from ascend_sim.checks import scan
from ascend_sim.checks.footprints import Table
from ascend_sim.checks.sites import pipe_names, site_of
from ascend_sim.checks.state import PIPES, TIME, State
from ascend_sim.events import AIC, AIV0, AIV1, PIPE_ALL, UNITS, Form, Launch, Stall, core_name
from ascend_sim.findings import Finding, FindingLog, Site

FLAG_IDS = 16
COUNTER_LIMIT = 15


class _Signal(NamedTuple):
    """What a set or an unlock passes on."""

    clock: Table
    core: int
    form: int


@dataclass
class _Counter:
    """One cross-core flag of one core."""

    signals: deque[_Signal] = field(default_factory=deque)  # As many as the counter's value.
    wait_times: deque[int] = field(default_factory=lambda: deque(maxlen=COUNTER_LIMIT))
    last_wait: int | None = None
    last_set: int | None = None


class _Route(NamedTuple):
    """Once each of `senders` has set its flag, counter `flag` goes up on each of `receivers`."""

    senders: Sequence[int]
    receivers: Sequence[int]
    flag: int


class CrossCore:
    def __init__(self, launch: Launch, log: FindingLog) -> None:
        self._launch = launch
        self._log = log
        self._threads = PIPES * len(launch.units)
        self._counters: dict[int, dict[int, _Counter]] = defaultdict(lambda: defaultdict(_Counter))
        # Sets that wait for those of the route's other senders, by route and by core.
        self._gathering: dict[_Route, dict[int, deque[_Signal]]] = {}
        self._unlocks: dict[int, _Signal] = {}
        self._lock_holders: dict[int, tuple[int, int]] = {}
        self._ended: dict[int, int] = defaultdict(int)  # How many cores of each running block have ended.

    def set_flag(self, state: State, core: int, slot: int, form: int) -> None:
        event = self._launch.forms[form]
        self._check_id(core, form)
        route = self._route(core, event)
        signal = _Signal(self._release(state, core, slot, event.pipe), core, form)
        if len(route.senders) > 1:
            gathered = self._gathering.setdefault(route, {})
            gathered.setdefault(core, deque()).append(signal)
            if len(gathered) < len(route.senders):
                return
            signals = [queue.popleft() for queue in gathered.values()]
            self._gathering[route] = {sender: queue for sender, queue in gathered.items() if queue}
            if not self._gathering[route]:
                del self._gathering[route]
            for other in signals:
                known = signal.clock[: len(other.clock)]
                np.maximum(known, other.clock, out=known)
        for receiver in route.receivers:
            counter = self._counters[receiver][route.flag]
            self._check_count(counter, receiver, signal)
            counter.signals.append(signal)
            counter.last_set = form

    def wait_flag(self, state: State, core: int, slot: int, form: int) -> None:
        event = self._launch.forms[form]
        self._check_id(core, form)
        counter = self._counters[core][event.flag % self._flag_ids(core)]
        counter.wait_times.append(int(state.scalars[TIME]))
        counter.last_wait = form
        if counter.signals:
            # On A2 and A3 the wait stops the core from issuing; on the 950 it holds only its pipe.
            pipe = event.to_pipe if self._launch.chip.family == "950" else PIPE_ALL
            self._acquire(state, core, slot, pipe, counter.signals.popleft())

    def lock(self, state: State, core: int, slot: int, form: int, lock: int) -> None:
        self._lock_holders[lock] = (core, form)
        if lock in self._unlocks:
            self._acquire(state, core, slot, PIPE_ALL, self._unlocks[lock])

    def unlock(self, state: State, core: int, slot: int, form: int, lock: int) -> None:
        # The library's unlock starts with a barrier on all pipes.
        signal = _Signal(self._release(state, core, slot, PIPE_ALL), core, form)
        self._acquire(state, core, slot, PIPE_ALL, signal)
        self._unlocks[lock] = signal
        self._lock_holders.pop(lock, None)

    def end_core(self, core: int) -> None:
        block = core // UNITS
        self._ended[block] += 1
        if self._ended[block] == len(self._launch.units):
            del self._ended[block]
            self._report_leftovers(block)

    def finish(self) -> None:
        for block in sorted({core // UNITS for core in self._counters}):
            self._report_leftovers(block)
        self._report_unmatched(list(self._gathering))

    def _route(self, core: int, event: Form) -> _Route:
        first, unit = core - core % UNITS, core % UNITS
        cubes = (first + AIC,) if AIC in self._launch.units else ()
        vectors = tuple(first + other for other in self._launch.units if other != AIC)
        flag = event.flag % FLAG_IDS
        if event.mode == events.INTER_BLOCK:
            units = [other for other in self._launch.units if (other == AIC) == (unit == AIC)]
            peers = tuple(block * UNITS + other for block in range(self._launch.block_dim) for other in units)
            return _Route(peers, peers, flag)
        if event.mode == events.INTER_SUBBLOCK:
            return _Route(vectors, vectors, flag)
        if event.mode == events.PAIRWISE and unit == AIC:
            return _Route(cubes, (first + (AIV1 if event.flag >= FLAG_IDS else AIV0),), flag)
        if event.mode == events.PAIRWISE:
            return _Route((core,), cubes, flag + FLAG_IDS * (unit == AIV1))
        return _Route(cubes, vectors, flag) if unit == AIC else _Route(vectors, cubes, flag)

    def _flag_ids(self, core: int) -> int:
        return FLAG_IDS * (2 if self._launch.chip.family == "950" and core % UNITS == AIC else 1)

    def _release(self, state: State, core: int, slot: int, pipe: int) -> Table:
        clock = np.zeros(state.clocks.shape[2], np.int64)
        scan.release(state, slot, pipe if self._launch.synced else PIPE_ALL, clock)
        if len(clock) > self._threads:
            self._block_entries(clock, core)[:] = clock[: self._threads]
        return clock

    def _acquire(self, state: State, core: int, slot: int, pipe: int, signal: _Signal) -> None:
        clock = self._seen_from(core, signal)
        scan.acquire(state, slot, pipe if self._launch.synced else PIPE_ALL, clock)

    def _seen_from(self, core: int, signal: _Signal) -> Table:
        """A signal's clock with the entries of `core`'s block first."""
        if len(signal.clock) == self._threads:
            return signal.clock
        clock = signal.clock.copy()
        clock[: self._threads] = self._block_entries(clock, core)
        return clock

    def _block_entries(self, clock: Table, core: int) -> Table:
        first = (core // UNITS + 1) * self._threads
        return clock[first : first + self._threads]

    def _check_id(self, core: int, form: int) -> None:
        flag, limit = self._launch.forms[form].flag, self._flag_ids(core)
        if not 0 <= flag < limit:
            message = (
                f"cross-core flag {flag} is out of range: ids are 0 to {limit - 1}, "
                f"and the hardware would take it for flag {flag % limit}"
            )
            sites = [site_of(self._launch, form, "uses it")]
            self._add("flag-misuse", message, sites, core, form, f"use an id below {limit}")

    def _check_count(self, counter: _Counter, receiver: int, signal: _Signal) -> None:
        """The counter is safe only if the wait for the 15th set before this one is known to have passed."""
        waits_back = COUNTER_LIMIT - len(counter.signals)
        if waits_back > len(counter.wait_times):
            return
        if waits_back > 0:
            first = (receiver % UNITS - self._launch.units[0]) * PIPES
            known = self._seen_from(receiver, signal)[first : first + PIPES]
            if max(known.tolist()) >= counter.wait_times[-waits_back]:
                return
        flag = self._launch.forms[signal.form].flag
        sites = [site_of(self._launch, signal.form, f"sets it on {core_name(signal.core)}")]
        if counter.last_wait is not None:
            sites.append(site_of(self._launch, counter.last_wait, "waits for it, but may fall behind"))
        message = (
            f"cross-core flag {flag} can count past {COUNTER_LIMIT} on {core_name(receiver)}: "
            "nothing keeps the setter from running that far ahead"
        )
        fix = f"send a flag back, and have the setter wait for it at least once in {COUNTER_LIMIT} sets"
        self._add("flag-misuse", message, sites, receiver, signal.form, fix)

    def _report_leftovers(self, block: int) -> None:
        for core in range(block * UNITS, (block + 1) * UNITS):
            for flag, counter in self._counters.pop(core, {}).items():
                if counter.signals:
                    message = (
                        f"cross-core flag {flag} still counts {len(counter.signals)} on {core_name(core)} "
                        "at exit, so it could let a wait of the next block or kernel through"
                    )
                    self._warn(message, counter.signals[0], "wait once for every set")
        self._report_unmatched(
            [
                route
                for route in self._gathering
                if route.senders[0] // UNITS == block == route.senders[-1] // UNITS
            ]
        )

    def _report_unmatched(self, routes: list[_Route]) -> None:
        for route in routes:
            gathered = self._gathering.pop(route)
            absent = [core for core in route.senders if core not in gathered]
            message = f"a set of cross-core flag {route.flag} is never matched by {_names(absent)}"
            self._warn(message, next(iter(gathered.values()))[0], "set it equally often on every core")

    def _warn(self, message: str, signal: _Signal, fix: str) -> None:
        sites = [site_of(self._launch, signal.form, "sets it")]
        self._add("flag-misuse", message, sites, signal.core, signal.form, fix, is_fault=False)

    def report_stalls(self, stalls: Sequence[Stall], unstarted_blocks: int) -> None:
        stuck = {stall.core: stall.form for stall in stalls}
        for core, form in stuck.items():
            sites = [site_of(self._launch, form, f"waits on {core_name(core)}")]
            if self._launch.forms[form].kind == events.LOCK:
                message = f"{core_name(core)} waits for ever for a lock, which blocks take in order"
                fix = "have every block take and release the lock exactly once"
                for holder, place in list(self._lock_holders.values())[:1]:
                    sites.append(site_of(self._launch, place, f"takes a lock that {core_name(holder)} keeps"))
            else:
                message, fix = self._explain_wait(core, stuck, unstarted_blocks, sites)
            self._add("deadlock", message, sites, core, form, fix)

    def _explain_wait(
        self, core: int, stuck: dict[int, int], unstarted: int, sites: list[Site]
    ) -> tuple[str, str]:
        """Say who should have set the flag that `core` waits for, and add their places to `sites`."""
        launch = self._launch
        flag = launch.forms[stuck[core]].flag
        waits = f"{core_name(core)} waits for ever for cross-core flag {flag}"
        fix = "make every path set the flag as often as it is waited for, and before waiting for the reply"
        first = core - core % UNITS
        absent = [first + unit for unit in launch.units if (unit == AIC) != (core % UNITS == AIC)]
        last_set = self._counters[core][flag % self._flag_ids(core)].last_set
        for route, gathered in self._gathering.items():
            if route.flag == flag % FLAG_IDS and core in route.receivers:
                absent = [sender for sender in route.senders if sender not in gathered]
                last_set = next(iter(gathered.values()))[0].form
                if unstarted and launch.forms[last_set].mode == events.INTER_BLOCK:
                    message = (
                        f"{waits}, a barrier of all {launch.block_dim} blocks, but {launch.chip.name} "
                        f"holds only {launch.resident_blocks} at once, so {unstarted} never start"
                    )
                    return (
                        message,
                        f"launch at most {launch.resident_blocks} blocks, and loop over the tiles in each",
                    )
        if last_set is not None:
            sites.append(site_of(launch, last_set, "sets it, but not often enough"))
        if not absent:
            return f"{waits}, but this kernel has no core that could set it", fix
        blocked = [sender for sender in absent if sender in stuck]
        if len(blocked) < len(absent):
            ended = [sender for sender in absent if sender not in stuck]
            return f"{waits}: {_names(ended)} should have set it, but ended first", fix
        sites.append(site_of(launch, stuck[blocked[0]], f"is where {core_name(blocked[0])} is stuck"))
        return f"{waits}: {_names(blocked)} should have set it, but cannot get past a wait either", fix

    def _add(
        self,
        kind: str,
        message: str,
        sites: list[Site],
        core: int,
        form: int,
        fix: str,
        is_fault: bool = True,
    ) -> None:
        event = self._launch.forms[form]
        pipes = pipe_names(event.pipe, event.to_pipe)
        self._log.add(
            Finding(kind, message, tuple(sites), core_name(core), pipes, fix=fix, is_fault=is_fault)
        )


def _names(cores: Sequence[int]) -> str:
    names = [core_name(core) for core in cores[:3]]
    return " and ".join(names) if len(cores) <= 3 else f"{', '.join(names)} and {len(cores) - 3} more"
