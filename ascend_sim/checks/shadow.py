"""The test of each access against the earlier ones near it.

A record is dropped once a later one would expose every race that it could, so the history is bounded by
the distinct tiles of the tensors and not by the length of the run.
"""

from __future__ import annotations

from ascend_sim.checks.footprints import Table, gap_to_lattice, meeting_starts
from ascend_sim.checks.history import (
    following,
    forget,
    insert,
    overwrite,
    same_bytes,
    same_span,
    search,
    shelf_for,
)
from ascend_sim.checks.state import (
    FIRST_UNIT,
    FOREIGN_WRITE,
    IN_ORDER_PIPES,
    OWN_WRITE_TIME,
    PIPES,
    R_ACCESS,
    R_CORE,
    R_END,
    R_PIPE,
    R_START,
    R_TIME,
    S_ACCESS,
    S_NEXT,
    S_RANK,
    S_ROOT,
    S_RUN,
    S_SPAN,
    SHARED_BYTES,
    SYNCED,
    UNIT_COUNT,
    State,
)
from ascend_sim.checks.verdicts import check_sharing, judge, report
from ascend_sim.compiling import compiled
from ascend_sim.events import (
    A_MODE,
    A_RANK,
    A_SPACE,
    ATOMIC,
    GM,
    READ,
    UNITS,
)


@compiled
def check_access(
    state: State, forms: Table, accesses: Table, memory: int, new: int, clock: Table, notes: int
) -> None:
    """Report the earlier accesses to `memory` that race with record `new`, then add it to the history."""
    records = state.records
    is_write = accesses[records[new, R_ACCESS], A_MODE] != READ
    state.scalars[OWN_WRITE_TIME] = state.scalars[FOREIGN_WRITE] = 0
    for group in range(2 * memory + (not is_write), 2 * memory + 2):
        shelf = state.shelves[group]
        while shelf:
            if records[shelf, S_ROOT]:
                _check_shelf(state, forms, accesses, group, shelf, new, clock, notes)
            shelf = records[shelf, S_NEXT]
    foreign = state.scalars[FOREIGN_WRITE]
    if foreign and records[foreign, R_TIME] > state.scalars[OWN_WRITE_TIME]:
        report(state, forms, foreign, new, SHARED_BYTES)
    _remember(state, accesses, 2 * memory + is_write, new, clock)


@compiled
def _check_shelf(
    state: State,
    forms: Table,
    accesses: Table,
    group: int,
    shelf: int,
    new: int,
    clock: Table,
    notes: int,
) -> None:
    records = state.records
    access, start, end = records[new, R_ACCESS], records[new, R_START], records[new, R_END]
    mode = accesses[access, A_MODE]
    in_gm = accesses[access, A_SPACE] == GM
    # A write makes the ordered records under it redundant. In GM, reads must stay: another core's write
    # of equal values would pass against this write, but not against them.
    supersedes = mode != READ and mode != ATOMIC and (group & 1 == 1 or not in_gm)

    if mode == ATOMIC and in_gm and accesses[records[shelf, S_ACCESS], A_MODE] == ATOMIC:
        return
    old = search(state, shelf, start - records[shelf, S_SPAN] + 1, 0)[0]
    origin, depth = 0, 0
    if in_gm and old and records[old, R_START] < end:
        like, rank, run = records[shelf, S_ACCESS], records[shelf, S_RANK], records[shelf, S_RUN]
        origin, depth = meeting_starts(accesses, access, like, rank, run, state.lattice)
    while old and records[old, R_START] < end:
        gap = gap_to_lattice(state.lattice, depth, records[old, R_START] - start - origin) if depth else 0
        if gap:
            old = search(state, shelf, records[old, R_START] + gap, 0)[0]
            continue
        drop = False
        if not in_gm and records[old, R_CORE] // UNITS != records[new, R_CORE] // UNITS:
            drop = True  # Left by the block that had this slot before.
        elif start < records[old, R_END]:
            if _ordered(state, old, new, clock):
                if not in_gm:
                    check_sharing(state, forms, accesses, old, new)
                # `_remember` reuses the row of a repeated write, which is cheaper than dropping it.
                drop = (
                    supersedes
                    and _covers(records, accesses, new, old)
                    and not _repeats(records, accesses, new, old)
                )
            else:
                judge(state, forms, accesses, group, old, new, notes)
        seen, old = old, following(records, shelf, old)
        if drop:
            forget(state, seen)


@compiled
def _remember(state: State, accesses: Table, group: int, new: int, clock: Table) -> None:
    """Add a record to the history, in place of those of the same bytes that it makes redundant."""
    records = state.records
    core = records[new, R_CORE]
    shelf = shelf_for(state, accesses, group, records[new, R_ACCESS])
    blocks_are_unordered = len(clock) == PIPES * state.scalars[UNIT_COUNT]
    other_blocks = 0

    old, parent = search(state, shelf, records[new, R_START], records[new, R_END])
    is_placed = False
    while old and same_span(records, old, new):
        drop = False
        if _repeats(records, accesses, new, old):
            same_pipe = records[old, R_PIPE] == records[new, R_PIPE]
            if records[old, R_CORE] // UNITS == core // UNITS or not blocks_are_unordered:
                drop = (same_pipe and records[old, R_CORE] == core) or _ordered(state, old, new, clock)
            elif same_pipe and records[old, R_CORE] % UNITS == core % UNITS:
                # One other block's record is enough to expose a race between blocks.
                other_blocks += 1
                drop = other_blocks > 1
        seen, old = old, following(records, shelf, old)
        if is_placed:
            if drop:
                forget(state, seen)
        elif drop:
            overwrite(state, seen, new)
            new = seen
        else:
            insert(state, shelf, new, parent)
        is_placed = True
    if not is_placed:
        insert(state, shelf, new, parent)


@compiled
def _repeats(records: Table, accesses: Table, new: int, old: int) -> bool:
    same_mode = accesses[records[old, R_ACCESS], A_MODE] == accesses[records[new, R_ACCESS], A_MODE]
    return same_mode and same_bytes(records, accesses, old, new)


@compiled
def _ordered(state: State, old: int, new: int, clock: Table) -> bool:
    """Whether `old` is complete when `new`, which runs under `clock`, starts."""
    records, scalars = state.records, state.scalars
    core, pipe, time = records[old, R_CORE], records[old, R_PIPE], records[old, R_TIME]
    if core == records[new, R_CORE]:
        if not scalars[SYNCED] or time == records[new, R_TIME]:
            return True
        if pipe == records[new, R_PIPE] and scalars[IN_ORDER_PIPES] >> pipe & 1:
            return True
    thread = (core % UNITS - scalars[FIRST_UNIT]) * PIPES + pipe
    if core // UNITS != records[new, R_CORE] // UNITS:
        thread += (core // UNITS + 1) * PIPES * scalars[UNIT_COUNT]
    return thread < len(clock) and time <= clock[thread]


@compiled
def _covers(records: Table, accesses: Table, new: int, old: int) -> bool:
    if accesses[records[new, R_ACCESS], A_RANK] == 0:
        return records[new, R_START] <= records[old, R_START] and records[old, R_END] <= records[new, R_END]
    return same_bytes(records, accesses, new, old)
