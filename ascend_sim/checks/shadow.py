"""The test of each access against the earlier ones near it.

A record is dropped once a later one would expose every race that it could, so the history is bounded by
the distinct tiles of the tensors and not by the length of the run.
"""

from __future__ import annotations

from ascend_sim.checks.footprints import Table
from ascend_sim.checks.history import (
    FINEST_LEVEL,
    cell_key,
    chain_of,
    forget,
    home_key,
    insert,
    same_bytes,
)
from ascend_sim.checks.state import (
    FIRST_UNIT,
    FOREIGN_WRITE,
    IN_ORDER_PIPES,
    LEVEL_COUNT,
    LEVEL_NEWEST,
    OWN_WRITE_TIME,
    PIPES,
    R_ACCESS,
    R_CORE,
    R_END,
    R_KEY,
    R_NEXT,
    R_OLDER,
    R_PIPE,
    R_START,
    R_TIME,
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
        level = FINEST_LEVEL
        while state.level_masks[group] >> level:
            if state.level_masks[group] >> level & 1:
                _check_level(state, forms, accesses, group, level, new, clock, notes)
            level += 1
    foreign = state.scalars[FOREIGN_WRITE]
    if foreign and records[foreign, R_TIME] > state.scalars[OWN_WRITE_TIME]:
        report(state, forms, foreign, new, SHARED_BYTES)
    _remember(state, accesses, 2 * memory + is_write, new, clock)


@compiled
def _check_level(
    state: State,
    forms: Table,
    accesses: Table,
    group: int,
    level: int,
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

    first, last = max((start >> level) - 1, 0), (end - 1) >> level
    by_list = state.levels[group, level, LEVEL_COUNT] <= last - first + 1
    for cell in range(first, first + 1 if by_list else last + 1):
        key = cell_key(group, level, cell)
        old = (
            state.levels[group, level, LEVEL_NEWEST] if by_list else state.chains[chain_of(state.chains, key)]
        )
        while old:
            following = records[old, R_OLDER if by_list else R_NEXT]
            drop = False
            if by_list or records[old, R_KEY] == key:
                if not in_gm and records[old, R_CORE] // UNITS != records[new, R_CORE] // UNITS:
                    drop = True  # Left by the block that had this slot before.
                elif records[old, R_START] < end and start < records[old, R_END]:
                    if _ordered(state, old, new, clock):
                        if not in_gm:
                            check_sharing(state, forms, accesses, old, new)
                        drop = supersedes and _covers(records, accesses, new, old)
                    else:
                        judge(state, forms, accesses, group, old, new, notes)
            if drop:
                forget(state, old)
            old = following


@compiled
def _remember(state: State, accesses: Table, group: int, new: int, clock: Table) -> None:
    """Add a record to the history, in place of those of the same bytes that it makes redundant."""
    records = state.records
    key = home_key(records, group, new)
    core, access = records[new, R_CORE], records[new, R_ACCESS]
    blocks_are_unordered = len(clock) == PIPES * state.scalars[UNIT_COUNT]
    other_blocks = 0

    old = state.chains[chain_of(state.chains, key)]
    while old:
        following = records[old, R_NEXT]
        drop = False
        if (
            same_bytes(records, accesses, old, new)
            and records[old, R_KEY] == key
            and accesses[records[old, R_ACCESS], A_MODE] == accesses[access, A_MODE]
        ):
            same_pipe = records[old, R_PIPE] == records[new, R_PIPE]
            if records[old, R_CORE] // UNITS == core // UNITS or not blocks_are_unordered:
                drop = (same_pipe and records[old, R_CORE] == core) or _ordered(state, old, new, clock)
            elif same_pipe and records[old, R_CORE] % UNITS == core % UNITS:
                # One other block's record is enough to expose a race between blocks.
                other_blocks += 1
                drop = other_blocks > 1
        if drop:
            forget(state, old)
        old = following

    insert(state, new, key)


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
