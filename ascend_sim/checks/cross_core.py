"""Cross-core flags and locks: which sets each wait gets, their misuse, and their deadlocks.

Matching needs no clocks, so it is done for a whole chunk before the scan, which then only moves clocks
into and out of the rows of `Links.signals`.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ascend_sim import events
from ascend_sim.checks.footprints import Table
from ascend_sim.checks.sites import pipe_names, site_of
from ascend_sim.checks.state import PIPES, Links
from ascend_sim.events import AIC, AIV0, AIV1, PIPE_ALL, PIPE_S, UNITS, Form, LaunchRecord, Stall, core_name
from ascend_sim.findings import Finding, FindingLog, Site

FLAG_IDS = 16
COUNTER_LIMIT = 15
CROSS_CORE_KINDS = (events.BLOCK_SET, events.BLOCK_WAIT, events.LOCK, events.UNLOCK)


@dataclass(eq=False, slots=True)
class _Signal:
    """What one set by each sender, or an unlock, passes on. `core` and `form` are of the latest."""

    core: int
    form: int
    senders: int = 0
    signals: Table | None = None  # The table that has its clock, at `row`.
    row: int = 0


@dataclass(slots=True)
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


@dataclass(slots=True)
class _Gathering:
    """The sets of a route that wait for those of its other senders."""

    route: _Route
    signals: deque[_Signal] = field(default_factory=deque)
    sets: dict[int, int] = field(default_factory=dict)  # By sender, ever.
    delivered: int = 0

    def absent(self) -> list[int]:
        return [core for core in self.route.senders if self.sets.get(core, 0) == self.delivered]


class CrossCore:
    def __init__(self, launch: LaunchRecord, log: FindingLog) -> None:
        self._launch = launch
        self._log = log
        self._threads = PIPES * len(launch.units)
        self._counters: dict[int, dict[int, _Counter]] = defaultdict(lambda: defaultdict(_Counter))
        self._gatherings: dict[_Route, _Gathering] = {}
        self._gathering_of: dict[int, dict[int, _Gathering]] = defaultdict(dict)  # By core and form.
        self._unlocks: dict[int, _Signal] = {}
        self._lock_holders: dict[int, tuple[int, int]] = {}
        self._ended: dict[int, int] = defaultdict(int)  # How many cores of each running block have ended.
        # Signals whose setters must know that a wait has passed: (signal, receiver, its time, its form).
        self._limits: list[tuple[_Signal, int, int, int | None]] = []
        # Waits that must follow one on another pipe: (row, core, form, that one's form and time).
        self._successions: list[tuple[int, int, int, int, int]] = []

    def link(self, rows: Table, time: int, threads: int) -> Links:
        """Match the waits of a chunk, whose first row is at `time`, with its sets and earlier ones."""
        launch = self._launch
        is_linked = np.isin(launch.form_table[:, events.F_KIND], (*CROSS_CORE_KINDS, events.END))
        indices = np.flatnonzero(is_linked[rows[:, events.FORM]])
        columns = rows[indices][:, (events.CORE, events.FORM, events.ADDRESS)].tolist()
        holds_one_pipe = launch.synced and launch.chip.has.per_pipe_cross_core_waits
        numbers: dict[_Signal, int] = {}
        entries = []
        for index, (core, form, address) in zip(indices.tolist(), columns, strict=True):
            event, pipe, other_pipe = launch.forms[form], PIPE_ALL, PIPE_S
            signal: _Signal | None = None
            match event.kind:
                case events.BLOCK_SET:
                    signal = self._set(core, form)
                    pipe = event.pipe if launch.synced else PIPE_ALL
                case events.BLOCK_WAIT:
                    if holds_one_pipe:
                        other_pipe = self._note_succession(index, core, form)
                    signal = self._wait(core, form, time + index)
                    pipe = event.to_pipe if holds_one_pipe else PIPE_ALL
                case events.LOCK:
                    self._lock_holders[address] = (core, form)
                    signal = self._unlocks.get(address)
                case events.UNLOCK:
                    self._lock_holders.pop(address, None)
                    signal = self._unlocks[address] = _Signal(core, form)
                case _:
                    self._end_core(core)
            number = 0 if signal is None else numbers.setdefault(signal, len(numbers) + 1)
            entries.append((number, pipe, other_pipe, 0))
        links = Links(np.zeros((len(rows), 4), np.int64), np.zeros((len(numbers) + 1, threads), np.int64))
        links.of_row[indices] = np.array(entries, np.int64).reshape(-1, 4)
        for signal, row in numbers.items():
            if signal.signals is not None:
                self._carry_over(signal.signals[signal.row], signal.core, links.signals[row])
            signal.signals, signal.row = links.signals, row
        return links

    def _carry_over(self, old: Table, core: int, new: Table) -> None:
        """Clocks widen at the first event between blocks, and then hold the sender's block in its place."""
        first = self._first_thread(core, new) if len(old) < len(new) else 0
        new[first : first + len(old)] = old

    def _first_thread(self, core: int, clock: Table) -> int:
        """Where a signal's clock has the entries of the block of `core`."""
        return 0 if len(clock) == self._threads else (core // UNITS + 1) * self._threads

    def _set(self, core: int, form: int) -> _Signal:
        gathering = self._gathering_of[core].get(form)
        if gathering is None:
            self._check_id(core, form)
            route = self._route(core, self._launch.forms[form])
            gathering = self._gatherings.setdefault(route, _Gathering(route))
            self._gathering_of[core][form] = gathering
        earlier = gathering.sets.get(core, 0)
        gathering.sets[core] = earlier + 1
        if earlier - gathering.delivered == len(gathering.signals):
            gathering.signals.append(_Signal(core, form))
        signal = gathering.signals[earlier - gathering.delivered]
        signal.core, signal.form = core, form
        signal.senders += 1
        senders, receivers, flag = gathering.route
        if signal.senders == len(senders):
            gathering.signals.popleft()
            gathering.delivered += 1
            for receiver in receivers:
                self._count(self._counters[receiver][flag], receiver, signal)
        return signal

    def _count(self, counter: _Counter, receiver: int, signal: _Signal) -> None:
        """The counter is safe only if the wait for the 15th set before this one is known to have passed."""
        waits_back = COUNTER_LIMIT - len(counter.signals)
        if waits_back <= 0:
            self._report_overflow(signal, receiver, counter.last_wait)
        elif waits_back <= len(counter.wait_times):
            self._limits.append((signal, receiver, counter.wait_times[-waits_back], counter.last_wait))
        counter.signals.append(signal)
        counter.last_set = signal.form

    def _counter(self, core: int, form: int) -> _Counter:
        return self._counters[core][self._launch.forms[form].flag % self._flag_ids(core)]

    def _note_succession(self, row: int, core: int, form: int) -> int:
        """The pipe of the counter's last wait, if this one could get to that one's signal first."""
        counter, forms = self._counter(core, form), self._launch.forms
        last = counter.last_wait
        if last is None or forms[last].to_pipe in (forms[form].to_pipe, PIPE_S, PIPE_ALL):
            return PIPE_S
        self._successions.append((row, core, form, last, counter.wait_times[-1]))
        return forms[last].to_pipe

    def _report_rival_waits(self, core: int, first: int, second: int) -> None:
        waits = [self._launch.forms[form] for form in (first, second)]
        pipes = [events.PIPE_NAMES[wait.to_pipe] for wait in waits]
        sites = [
            site_of(self._launch, form, f"waits on {pipe}")
            for form, pipe in zip((first, second), pipes, strict=True)
        ]
        message = (
            f"nothing orders two waits for cross-core flag {waits[0].flag}, so {pipes[1]} can take the "
            f"signal that is meant for {pipes[0]}: on this chip a wait holds up only its own pipe"
        )
        fix = "put both waits on one pipe, or the first on PIPE_S, or give each pipe a flag of its own"
        self._add("flag-misuse", message, sites, core, second, fix)

    def _wait(self, core: int, form: int, time: int) -> _Signal | None:
        counter = self._counter(core, form)
        if form != counter.last_wait:
            self._check_id(core, form)
        counter.wait_times.append(time)
        counter.last_wait = form
        return counter.signals.popleft() if counter.signals else None

    def check_counts(self, links: Links) -> None:
        """Finish the chunk, now that the scan has given its signals their clocks."""
        for row, core, form, earlier, time in self._successions:
            if links.of_row[row, 0] and links.of_row[row, 3] < time:
                self._report_rival_waits(core, earlier, form)
        self._successions.clear()
        if not self._limits:
            return
        # By signal and by core: the latest time of that core that the signal knows of.
        known = links.signals.reshape(len(links.signals), -1, PIPES).max(axis=2)
        for signal, receiver, time, last_wait in self._limits:
            first = self._first_thread(receiver, links.signals[0]) // PIPES
            if known[signal.row, first + receiver % UNITS - self._launch.units[0]] < time:
                self._report_overflow(signal, receiver, last_wait)
        self._limits.clear()

    def _end_core(self, core: int) -> None:
        block = core // UNITS
        self._ended[block] += 1
        if self._ended[block] == len(self._launch.units):
            del self._ended[block]
            self._report_leftovers(block)

    def finish(self) -> None:
        for block in sorted({core // UNITS for core in self._counters}):
            self._report_leftovers(block)
        self._report_unmatched(list(self._gatherings))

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
            return _Route(cubes, (), flag) if unit == AIC else _Route(vectors, vectors, flag)
        if event.mode == events.PAIRWISE and unit == AIC:
            return _Route(cubes, (first + (AIV1 if event.flag >= FLAG_IDS else AIV0),), flag)
        if event.mode == events.PAIRWISE:
            return _Route((core,), cubes, flag + FLAG_IDS * (unit == AIV1))
        return _Route(cubes, vectors, flag) if unit == AIC else _Route(vectors, cubes, flag)

    def _flag_ids(self, core: int) -> int:
        return FLAG_IDS * (2 if self._launch.chip.has.pairwise_flags and core % UNITS == AIC else 1)

    def _check_id(self, core: int, form: int) -> None:
        flag, limit = self._launch.forms[form].flag, self._flag_ids(core)
        if not 0 <= flag < limit:
            message = (
                f"cross-core flag {flag} is out of range: ids are 0 to {limit - 1}, "
                f"and the hardware would take it for flag {flag % limit}"
            )
            sites = [site_of(self._launch, form, "uses it")]
            self._add("flag-misuse", message, sites, core, form, f"use an id below {limit}")

    def _report_overflow(self, signal: _Signal, receiver: int, last_wait: int | None) -> None:
        flag = self._launch.forms[signal.form].flag
        sites = [site_of(self._launch, signal.form, f"sets it on {core_name(signal.core)}")]
        if last_wait is not None:
            sites.append(site_of(self._launch, last_wait, "waits for it, but may fall behind"))
        message = (
            f"cross-core flag {flag} can count past {COUNTER_LIMIT} on {core_name(receiver)}: "
            "nothing keeps the setter from running that far ahead"
        )
        fix = f"send a flag back, and have the setter wait for it at least once in {COUNTER_LIMIT} sets"
        self._add("flag-misuse", message, sites, receiver, signal.form, fix)

    def _report_leftovers(self, block: int) -> None:
        for core in range(block * UNITS, (block + 1) * UNITS):
            self._gathering_of.pop(core, None)
            for flag, counter in self._counters.pop(core, {}).items():
                if counter.signals:
                    message = (
                        f"cross-core flag {flag} still counts {len(counter.signals)} on {core_name(core)} "
                        "at exit, so it could let a wait of the next block or kernel through"
                    )
                    self._report_left(message, counter.signals[0], "wait once for every set")
        self._report_unmatched(
            [
                route
                for route in self._gatherings
                if route.senders[0] // UNITS == block == route.senders[-1] // UNITS
            ]
        )

    def _report_unmatched(self, routes: list[_Route]) -> None:
        for route in routes:
            gathering = self._gatherings.pop(route)
            if gathering.signals:
                absent = _names(gathering.absent())
                message = f"a set of cross-core flag {route.flag} is never matched by {absent}"
                self._report_left(message, gathering.signals[0], "set it equally often on every core")

    def _report_left(self, message: str, signal: _Signal, fix: str) -> None:
        """A fault if a later block gets the same core. No source says what the next kernel finds."""
        is_fault = self._launch.block_dim > self._launch.resident_blocks
        sites = [site_of(self._launch, signal.form, "sets it")]
        self._add("flag-misuse", message, sites, signal.core, signal.form, fix, is_fault)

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
                site = self._launch.sites[self._launch.forms[form].site]
                cause = str(site.attributes.get("tile.if_stuck", ""))  # what the compiler knows
                if cause and cause.isprintable():
                    message = f"{cause}: {message}"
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
        for route, gathering in self._gatherings.items():
            if gathering.signals and route.flag == flag % FLAG_IDS and core in route.receivers:
                absent, last_set = gathering.absent(), gathering.signals[0].form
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
