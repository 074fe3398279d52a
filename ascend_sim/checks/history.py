"""Where the records of earlier accesses are kept, and how those near an address are found.

A record holds a whole strided tile, so the cost of an access does not depend on its size. Records sit in
a hierarchical grid: one whose span fits in 2**level bytes belongs to cell `start >> level` of that level,
and cells are hashed to chains. Each level is also one list, for when it has fewer records than an access
has cells. The reads and the writes of each memory form a group of their own.
"""

from __future__ import annotations

from ascend_sim.checks.footprints import Table, same_shape
from ascend_sim.checks.state import (
    FREE_RECORD,
    LEVEL_COUNT,
    LEVEL_NEWEST,
    LIVE_RECORDS,
    R_ACCESS,
    R_END,
    R_KEY,
    R_NEWER,
    R_NEXT,
    R_OLDER,
    R_START,
    USED_RECORDS,
    State,
)
from ascend_sim.compiling import compiled, entry_point
from ascend_sim.events import (
    GM_SHIFT,
)

FINEST_LEVEL = 6
_CELL_BITS = GM_SHIFT - FINEST_LEVEL
_LEVEL_BITS = 6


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
def insert(state: State, record: int, key: int) -> None:
    chain = chain_of(state.chains, key)
    state.records[record, R_KEY] = key
    state.records[record, R_NEXT] = state.chains[chain]
    state.chains[chain] = record
    group, level = _group_and_level(key)
    newest = state.levels[group, level, LEVEL_NEWEST]
    state.records[record, R_OLDER], state.records[record, R_NEWER] = newest, 0
    state.records[newest, R_NEWER] = state.levels[group, level, LEVEL_NEWEST] = record
    state.levels[group, level, LEVEL_COUNT] += 1
    state.level_masks[group] |= 1 << level


@compiled
def forget(state: State, record: int) -> None:
    records = state.records
    key = records[record, R_KEY]
    chain = chain_of(state.chains, key)
    previous = state.chains[chain]
    if previous == record:
        state.chains[chain] = records[record, R_NEXT]
    else:
        while records[previous, R_NEXT] != record:
            previous = records[previous, R_NEXT]
        records[previous, R_NEXT] = records[record, R_NEXT]

    group, level = _group_and_level(key)
    older, newer = records[record, R_OLDER], records[record, R_NEWER]
    records[older, R_NEWER], records[newer, R_OLDER] = newer, older
    if not newer:
        state.levels[group, level, LEVEL_NEWEST] = older
    state.levels[group, level, LEVEL_COUNT] -= 1
    if not older and not newer:
        state.level_masks[group] &= ~(1 << level)

    records[record, R_NEXT] = state.scalars[FREE_RECORD]
    state.scalars[FREE_RECORD] = record
    state.scalars[LIVE_RECORDS] -= 1


@compiled
def home_key(records: Table, group: int, record: int) -> int:
    """The key of the cell of `group` in which `record` belongs."""
    level = FINEST_LEVEL
    while 1 << level < records[record, R_END] - records[record, R_START]:
        level += 1
    return cell_key(group, level, records[record, R_START] >> level)


@compiled
def cell_key(group: int, level: int, cell: int) -> int:
    # A GM address has its buffer in the high bits, which `group` already tells.
    return (group << _LEVEL_BITS | level) << _CELL_BITS | cell & ((1 << GM_SHIFT - level) - 1)


@compiled
def _group_and_level(key: int) -> tuple[int, int]:
    return key >> _CELL_BITS >> _LEVEL_BITS, key >> _CELL_BITS & ((1 << _LEVEL_BITS) - 1)


@compiled
def chain_of(chains: Table, key: int) -> int:
    # Neighbouring cells get neighbouring chains, which keeps a sweep over a tensor in the cache.
    return (key + (key >> _CELL_BITS) * 40503) & (len(chains) - 1)


@entry_point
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
            chain = chain_of(chains, records[reverse, R_KEY])
            records[reverse, R_NEXT] = chains[chain]
            chains[chain] = reverse
            reverse = following


@compiled
def same_bytes(records: Table, accesses: Table, a: int, b: int) -> bool:
    return records[a, R_START] == records[b, R_START] and same_shape(
        accesses, records[a, R_ACCESS], records[b, R_ACCESS]
    )
