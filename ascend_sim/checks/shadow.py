"""The history of memory accesses, and the test of each new one against it.

A record holds a whole strided tile, so the cost of an access does not depend on its size. Records are
found through a hierarchical grid: one whose span fits in 2**level bytes is hashed by its level and by
`start >> level`. A record is dropped once a later one would expose every race that it could, so the
history is bounded by the distinct tiles of the tensors and not by the length of the run.
"""

from __future__ import annotations

from numba import njit

from ascend_sim.checks.footprints import Table, overlap, same_shape
from ascend_sim.checks.state import (
    C_COUNT,
    C_EARLIER,
    C_HARMLESS,
    C_LATER,
    CONFLICT_COUNT,
    FIRST_UNIT,
    FREE_RECORD,
    IN_ORDER_PIPES,
    LEVEL_MASK,
    LIVE_RECORDS,
    PIPES,
    R_ACCESS,
    R_CORE,
    R_END,
    R_FORM,
    R_KEY,
    R_NEXT,
    R_PIPE,
    R_REPEATED,
    R_SEEN,
    R_START,
    R_TIME,
    SYNCED,
    UNIT_COUNT,
    USED_RECORDS,
    State,
)
from ascend_sim.events import (
    A_DIMS,
    A_MODE,
    A_RANK,
    A_SPACE,
    ATOMIC,
    F_SITE,
    GM,
    GM_SHIFT,
    READ,
    UNITS,
    WRITE,
)

_FINEST_LEVEL = 6
_CELL_BITS = GM_SHIFT - _FINEST_LEVEL

# Nothing here allocates, and counting references to the state's arrays would take most of the time.
compiled = njit(cache=True, _nrt=False)


@compiled
def new_record(state: State) -> int:
    """A row of `records` for the caller to fill and hand to `check_access`."""
    scalars = state.scalars
    scalars[LIVE_RECORDS] += 1
    record = scalars[FREE_RECORD]
    if record:
        scalars[FREE_RECORD] = state.records[record, R_NEXT]
        return record
    scalars[USED_RECORDS] += 1
    return scalars[USED_RECORDS] - 1


@compiled
def check_access(
    state: State, forms: Table, accesses: Table, memory: int, new: int, clock: Table, overwrote: bool
) -> None:
    """Report the earlier accesses to `memory` that race with record `new`, then add it to the history."""
    records = state.records
    is_write = accesses[records[new, R_ACCESS], A_MODE] != READ
    for group in range(2 * memory + (not is_write), 2 * memory + 2):
        level = _FINEST_LEVEL
        while state.levels[group, LEVEL_MASK] >> level:
            if state.levels[group, level]:
                _check_level(state, forms, accesses, group, level, new, clock, overwrote)
            level += 1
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
    overwrote: bool,
) -> None:
    records = state.records
    access, start, end = records[new, R_ACCESS], records[new, R_START], records[new, R_END]
    mode = accesses[access, A_MODE]
    in_gm = accesses[access, A_SPACE] == GM
    # A write makes the ordered records under it redundant. In GM, reads must stay: another core's write
    # of equal values would pass against this write, but not against them.
    supersedes = mode != READ and mode != ATOMIC and (group & 1 == 1 or not in_gm)

    # Visit a sparse tile row by row, and not every cell between its first byte and its last.
    rows, stride, length = 1, 0, end - start
    if accesses[access, A_RANK]:
        outer_count, outer_stride = accesses[access, A_DIMS], accesses[access, A_DIMS + 1]
        row_length = length - (outer_count - 1) * outer_stride
        if outer_stride - row_length > 2 << level:
            rows, stride, length = outer_count, outer_stride, row_length

    for row in range(rows):
        low = start + row * stride
        for cell in range(max((low >> level) - 1, 0), ((low + length - 1) >> level) + 1):
            key = _key(group, level, cell)
            previous, old = 0, state.chains[_chain(state.chains, key)]
            while old:
                following = records[old, R_NEXT]
                drop = False
                if records[old, R_KEY] == key and records[old, R_SEEN] != records[new, R_SEEN]:
                    records[old, R_SEEN] = records[new, R_SEEN]
                    if not in_gm and records[old, R_CORE] // UNITS != records[new, R_CORE] // UNITS:
                        drop = True  # Left by the block that had this slot before.
                    elif records[old, R_START] < end and start < records[old, R_END]:
                        if _ordered(state, old, new, clock):
                            drop = supersedes and _covers(records, accesses, new, old)
                        else:
                            _judge(state, forms, accesses, group, old, new, overwrote)
                if drop:
                    _forget(state, old, previous)
                else:
                    previous = old
                old = following


@compiled
def _remember(state: State, accesses: Table, group: int, new: int, clock: Table) -> None:
    """Add a record to the history, in place of those of the same bytes that it makes redundant."""
    records = state.records
    level = _FINEST_LEVEL
    while 1 << level < records[new, R_END] - records[new, R_START]:
        level += 1
    key = _key(group, level, records[new, R_START] >> level)
    chain = _chain(state.chains, key)
    core, access = records[new, R_CORE], records[new, R_ACCESS]
    blocks_are_unordered = len(clock) == PIPES * state.scalars[UNIT_COUNT]
    other_blocks = 0

    previous, old = 0, state.chains[chain]
    while old:
        following = records[old, R_NEXT]
        drop = False
        if (
            records[old, R_START] == records[new, R_START]
            and records[old, R_KEY] == key
            and accesses[records[old, R_ACCESS], A_MODE] == accesses[access, A_MODE]
            and same_shape(accesses, records[old, R_ACCESS], access)
        ):
            same_pipe = records[old, R_PIPE] == records[new, R_PIPE]
            if records[old, R_CORE] // UNITS == core // UNITS or not blocks_are_unordered:
                drop = (same_pipe and records[old, R_CORE] == core) or _ordered(state, old, new, clock)
            elif same_pipe and records[old, R_CORE] % UNITS == core % UNITS:
                # One other block's record is enough to expose a race between blocks.
                other_blocks += 1
                drop = other_blocks > 1
        if drop:
            _forget(state, old, previous)
        else:
            previous = old
        old = following

    records[new, R_KEY] = key
    records[new, R_NEXT] = state.chains[chain]
    state.chains[chain] = new
    state.levels[group, level] += 1
    state.levels[group, LEVEL_MASK] |= 1 << level


@compiled
def _forget(state: State, record: int, previous: int) -> None:
    records = state.records
    key = records[record, R_KEY]
    if previous:
        records[previous, R_NEXT] = records[record, R_NEXT]
    else:
        state.chains[_chain(state.chains, key)] = records[record, R_NEXT]
    state.levels[key >> _CELL_BITS >> 6, key >> _CELL_BITS & 63] -= 1
    records[record, R_NEXT] = state.scalars[FREE_RECORD]
    state.scalars[FREE_RECORD] = record
    state.scalars[LIVE_RECORDS] -= 1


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
    return records[new, R_START] == records[old, R_START] and same_shape(
        accesses, records[new, R_ACCESS], records[old, R_ACCESS]
    )


@compiled
def _judge(
    state: State, forms: Table, accesses: Table, group: int, old: int, new: int, overwrote: bool
) -> None:
    """Report two unordered accesses, at least one of them a write, if they share a byte."""
    records = state.records
    old_access, new_access = records[old, R_ACCESS], records[new, R_ACCESS]
    old_mode, new_mode = accesses[old_access, A_MODE], accesses[new_access, A_MODE]
    if old_mode == ATOMIC and new_mode == ATOMIC:
        return
    distance = records[new, R_START] - records[old, R_START]
    if not overlap(accesses, old_access, new_access, distance, state.scratch):
        return

    harmless = False
    if accesses[new_access, A_SPACE] == GM and records[old, R_CORE] != records[new, R_CORE]:
        if old_mode == WRITE and new_mode == WRITE:
            harmless = not overwrote
            if harmless and _covers(records, accesses, new, old):
                records[old, R_REPEATED] = records[new, R_REPEATED] = 1
        # Cores that each write the same values and read them back get those values in any order.
        elif old_mode == WRITE and new_mode == READ:
            if records[old, R_REPEATED] and _own_write(state, accesses, group, old, records[new, R_CORE]):
                return
        elif old_mode == READ and new_mode == WRITE:  # noqa: SIM102
            if not overwrote and _read_back(state, accesses, group | 1, new, old):
                return
    _report(state, forms, old, new, harmless)


@compiled
def _own_write(state: State, accesses: Table, group: int, write: int, core: int) -> int:
    """The record in which `core` wrote exactly the bytes of `write`, or 0."""
    records = state.records
    level = _FINEST_LEVEL
    while 1 << level < records[write, R_END] - records[write, R_START]:
        level += 1
    key = _key(group, level, records[write, R_START] >> level)
    record = state.chains[_chain(state.chains, key)]
    while record and not (
        records[record, R_KEY] == key
        and records[record, R_CORE] == core
        and records[record, R_START] == records[write, R_START]
        and same_shape(accesses, records[record, R_ACCESS], records[write, R_ACCESS])
    ):
        record = records[record, R_NEXT]
    return record


@compiled
def _read_back(state: State, accesses: Table, group: int, write: int, read: int) -> bool:
    """Whether `read` followed its own core's write of the bytes of `write`."""
    own = _own_write(state, accesses, group, write, state.records[read, R_CORE])
    return own != 0 and state.records[own, R_TIME] < state.records[read, R_TIME]


@compiled
def _report(state: State, forms: Table, old: int, new: int, harmless: bool) -> None:
    records, conflicts = state.records, state.conflicts
    count = state.scalars[CONFLICT_COUNT]
    for row in range(count):
        if (
            conflicts[row, C_HARMLESS] == harmless
            and forms[conflicts[row, C_EARLIER], F_SITE] == forms[records[old, R_FORM], F_SITE]
            and forms[conflicts[row, C_LATER], F_SITE] == forms[records[new, R_FORM], F_SITE]
        ):
            conflicts[row, C_COUNT] += 1
            return
    # Half of the table is kept for faults, so that warnings cannot crowd them out.
    if count >= len(conflicts) >> harmless:
        return
    state.scalars[CONFLICT_COUNT] += 1
    conflicts[count, C_COUNT] = 1
    conflicts[count, C_HARMLESS] = harmless
    for column, record in ((C_EARLIER, old), (C_LATER, new)):
        conflicts[count, column] = records[record, R_FORM]
        conflicts[count, column + 1] = records[record, R_ACCESS]
        conflicts[count, column + 2] = records[record, R_CORE]
        conflicts[count, column + 3] = records[record, R_START]


@compiled
def _key(group: int, level: int, cell: int) -> int:
    # A GM address has its buffer in the high bits, which `group` already tells.
    return (group << 6 | level) << _CELL_BITS | cell & ((1 << GM_SHIFT - level) - 1)


@compiled
def _chain(chains: Table, key: int) -> int:
    # Neighbouring cells get neighbouring chains, which keeps a sweep over a tensor in the cache.
    return (key + (key >> _CELL_BITS) * 40503) & (len(chains) - 1)


@compiled
def rehash(records: Table, old_chains: Table, chains: Table) -> None:
    """Move every record to the empty table `chains`, keeping the order within each cell."""
    for record in old_chains:
        reverse = 0
        while record:
            following = records[record, R_NEXT]
            records[record, R_NEXT] = reverse
            reverse, record = record, following
        while reverse:
            following = records[reverse, R_NEXT]
            chain = _chain(chains, records[reverse, R_KEY])
            records[reverse, R_NEXT] = chains[chain]
            chains[chain] = reverse
            reverse = following
