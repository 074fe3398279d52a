"""Which event waits for which, where no in-core flag says so."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

import numpy as np

from ascend_sim import events as ev
from ascend_sim.compiling import cached
from ascend_sim.dtypes import Array
from ascend_sim.events import LaunchRecord
from ascend_sim.timing.steps import PIPES

_TRACKED = 512  # regions of one core; the oldest is forgotten first


def waits_between_events(launch: LaunchRecord, rows: Array, by_core: Array) -> Array:
    """Pairs (waiting event, awaited event), sorted by the first."""
    forms = launch.form_table
    pairs = [np.array(_across_cores(launch, rows), np.int64).reshape(-1, 2)]
    unit_flags = (forms[:, ev.F_KIND] == ev.CUBE_COMPUTE) & (forms[:, ev.F_MODE] != ev.UNIT_FLAG_OFF)
    if not launch.synced or unit_flags.any():
        pairs.append(_through_memory(rows, by_core, forms, launch.access_table, launch.synced))
    joined = np.concatenate(pairs)
    return joined[np.argsort(joined[:, 0], kind="stable")]


def _across_cores(launch: LaunchRecord, rows: Array) -> list[tuple[int, int]]:
    """Follow the cross-core flags and locks. The stream is a legal order, so sets come first."""
    picked = np.flatnonzero((launch.form_table[:, ev.F_KIND] >= ev.BLOCK_SET)[rows[:, ev.FORM]])
    counters: dict[tuple[int, int], deque[list[int]]] = defaultdict(deque)  # the sets behind each count
    arrived: dict[tuple[Any, ...], dict[int, deque[int]]] = defaultdict(lambda: defaultdict(deque))
    last_unlock: dict[int, int] = {}
    pairs: list[tuple[int, int]] = []
    columns = rows[picked][:, [ev.FORM, ev.CORE, ev.ADDRESS]].tolist()
    for event, (index, core, address) in zip(picked.tolist(), columns, strict=True):
        form = launch.forms[index]
        if form.kind == ev.UNLOCK:
            last_unlock[address] = event
        elif form.kind == ev.LOCK and address in last_unlock:
            pairs.append((event, last_unlock[address]))
        elif form.kind == ev.BLOCK_WAIT and counters[core, form.flag]:
            pairs += [(event, setter) for setter in counters[core, form.flag].popleft()]
        elif form.kind == ev.BLOCK_SET:
            needed, receivers = _route(launch, core, form.mode, form.flag)
            waiting = arrived[form.mode, *receivers[0]]
            waiting[core].append(event)
            if len(waiting) == needed and all(waiting.values()):
                sets = [queue.popleft() for queue in waiting.values()]
                for receiver in receivers:
                    counters[receiver].append(sets)
    return pairs


def _route(launch: LaunchRecord, core: int, mode: int, flag: int) -> tuple[int, list[tuple[int, int]]]:
    """How many cores must set a cross-core flag, and whose (core, flag) counters then go up."""
    unit = core % ev.UNITS
    cube = core - unit
    vectors = [u for u in launch.units if u != ev.AIC] or [ev.AIV0]
    if mode == ev.INTER_BLOCK:
        units = [ev.AIC] if unit == ev.AIC else vectors
        peers = [(block * ev.UNITS + u, flag) for block in range(launch.block_dim) for u in units]
        return len(peers), peers
    if mode == ev.PAIRWISE:
        if unit == ev.AIC:
            return 1, [(cube + ev.AIV0 + flag // 16, flag % 16)]
        return 1, [(cube, flag + 16 * (unit - ev.AIV0))]
    to_vectors = [(cube + u, flag) for u in vectors]
    if mode == ev.INTER_SUBBLOCK:
        return len(vectors), to_vectors
    return (1, to_vectors) if unit == ev.AIC else (len(vectors), [(cube, flag)])


@cached()
def _through_memory(rows: Array, by_core: Array, forms: Array, accesses: Array, synced: bool) -> Array:
    """Dependences between pipes through on-chip memory: all of them in text that has no flags
    yet, and otherwise those that unit flags keep between the cube and the fixpipe."""
    regions = np.zeros((_TRACKED, 3), np.int64)  # space, first byte, past the last
    wrote = np.zeros((_TRACKED, PIPES), np.int64)  # the last event of each pipe to write it
    touched = np.zeros((_TRACKED, PIPES), np.int64)
    latest = np.zeros(PIPES, np.int64)
    pairs = [(0, 0) for _ in range(0)]
    seen = 0
    for event in by_core:
        form = forms[rows[event, ev.FORM]]
        pipe = form[ev.F_PIPE]
        if form[ev.F_KIND] == ev.BEGIN:
            seen = 0
        if pipe >= PIPES or (synced and form[ev.F_MODE] == ev.UNIT_FLAG_OFF):
            continue
        latest[:] = -1
        for operand in range(form[ev.F_ACCESSES]):
            access = accesses[form[ev.F_FIRST_ACCESS] + operand]
            space, low = access[ev.A_SPACE], rows[event, ev.ADDRESS + operand]
            if space == ev.GM or access[ev.A_OWNER] != ev.OWN or (synced and space != ev.L0C):
                continue
            high, writes, own = low + access[ev.A_SPAN], access[ev.A_MODE] != ev.READ, -1
            for r in range(min(seen, _TRACKED)):
                if regions[r, 0] == space and regions[r, 1] < high and low < regions[r, 2]:
                    for p in range(PIPES):
                        latest[p] = max(latest[p], touched[r, p] if writes else wrote[r, p])
                    if regions[r, 1] == low and regions[r, 2] == high:
                        own = r
            if own < 0:
                own = seen % _TRACKED
                seen += 1
                regions[own, 0], regions[own, 1], regions[own, 2] = space, low, high
                wrote[own] = touched[own] = -1
            touched[own, pipe] = event
            if writes:
                wrote[own, pipe] = event
        for p in range(PIPES):
            if p != pipe and latest[p] >= 0:
                pairs.append((event, latest[p]))
    table = np.empty((len(pairs), 2), np.int64)
    for i in range(len(pairs)):
        table[i, 0], table[i, 1] = pairs[i]
    return table
