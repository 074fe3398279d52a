"""What it means when two accesses meet: a race, a warning or nothing."""

from __future__ import annotations

from ascend_sim.checks.footprints import Table, copy_part, overlap
from ascend_sim.checks.history import following, same_bytes, same_span, search, shelf_for
from ascend_sim.checks.state import (
    C_COUNT,
    C_EARLIER,
    C_LATER,
    C_VERDICT,
    CONFLICT_COUNT,
    EQUAL_WRITES,
    FOREIGN_WRITE,
    IN_ORDER_PIPES,
    NONE,
    OVERWRITES_INPUT,
    OWN_WRITE_TIME,
    R_ACCESS,
    R_CORE,
    R_END,
    R_FORM,
    R_PIPE,
    R_REPEATED,
    R_START,
    R_TIME,
    RACE,
    State,
)
from ascend_sim.compiling import compiled, rarely_called
from ascend_sim.events import (
    A_MODE,
    A_SPACE,
    ATOMIC,
    CHANGED_END_SHIFT,
    CHANGED_FIRST_SHIFT,
    F_SITE,
    GM,
    OVERWROTE,
    PIPE_V,
    READ,
    WRITE,
)


@rarely_called
def judge(state: State, forms: Table, accesses: Table, group: int, old: int, new: int, notes: int) -> None:
    """Report two unordered accesses, at least one of them a write, if they share a byte."""
    records = state.records
    old_access, new_access = records[old, R_ACCESS], records[new, R_ACCESS]
    old_mode, new_mode = accesses[old_access, A_MODE], accesses[new_access, A_MODE]
    if old_mode == ATOMIC and new_mode == ATOMIC:
        return
    distance = records[new, R_START] - records[old, R_START]
    if not overlap(accesses, old_access, new_access, distance, state.scratch):
        return

    harmless, overwrote = False, new_mode == WRITE and _changed(state, accesses, old, new, notes)
    if accesses[new_access, A_SPACE] == GM and records[old, R_CORE] != records[new, R_CORE]:
        if old_mode == WRITE and new_mode == WRITE:
            harmless = not overwrote
            if harmless and same_bytes(records, accesses, new, old):
                records[old, R_REPEATED] = records[new, R_REPEATED] = 1
        # Cores that each write the same values and read them back get those values in any order.
        elif old_mode == WRITE and new_mode == READ:
            if records[old, R_REPEATED] and _own_write(state, accesses, group, old, records[new, R_CORE]):
                return
        elif old_mode == READ and new_mode == WRITE:  # noqa: SIM102
            if not overwrote and _read_back(state, accesses, group | 1, new, old):
                return
    report(state, forms, old, new, EQUAL_WRITES if harmless else RACE)


@compiled
def _changed(state: State, accesses: Table, old: int, new: int, notes: int) -> bool:
    """Whether the write `new` may have changed written bytes of `old`."""
    first, end = (notes & (1 << CHANGED_END_SHIFT) - 1) >> CHANGED_FIRST_SHIFT, notes >> CHANGED_END_SHIFT
    if not notes & OVERWROTE or not end:
        return notes & OVERWROTE != 0
    records, pair = state.records, state.pair
    for column in range(pair.shape[1]):
        pair[0, column] = accesses[records[old, R_ACCESS], column]
    copy_part(accesses, records[new, R_ACCESS], first, end - 1, pair[1])
    return overlap(pair, 0, 1, records[new, R_START] + first - records[old, R_START], state.scratch)


@rarely_called
def _own_write(state: State, accesses: Table, group: int, write: int, core: int) -> int:
    """The record in which `core` wrote exactly the bytes of `write`, or 0."""
    records = state.records
    shelf = shelf_for(state, accesses, group, records[write, R_ACCESS])
    record = search(state, shelf, records[write, R_START], records[write, R_END])[0]
    while record and same_span(records, record, write):
        if records[record, R_CORE] == core and same_bytes(records, accesses, record, write):
            return record
        record = following(records, shelf, record)
    return 0


@rarely_called
def _read_back(state: State, accesses: Table, group: int, write: int, read: int) -> bool:
    """Whether `read` followed its own core's write of the bytes of `write`."""
    own = _own_write(state, accesses, group, write, state.records[read, R_CORE])
    return own != 0 and state.records[own, R_TIME] < state.records[read, R_TIME]


@compiled
def check_sharing(state: State, forms: Table, accesses: Table, old: int, new: int) -> None:
    """Look for a bad memory plan in two ordered on-chip accesses whose spans meet."""
    records, scalars = state.records, state.scalars
    old_access, new_access = records[old, R_ACCESS], records[new, R_ACCESS]
    distance = records[new, R_START] - records[old, R_START]
    if records[old, R_TIME] == records[new, R_TIME]:
        # Vector ops sweep upwards, so a result may trail its input but not run ahead of it.
        if (
            records[new, R_PIPE] == PIPE_V
            and not scalars[IN_ORDER_PIPES] >> PIPE_V & 1
            and accesses[old_access, A_MODE] == READ
            and (distance > 0 or (distance == 0 and records[new, R_END] > records[old, R_END]))
            and overlap(accesses, old_access, new_access, distance, state.scratch)
        ):
            report(state, forms, old, new, OVERWRITES_INPUT)
        return
    reader, writer = state.buffer_of_access[new_access], state.buffer_of_access[old_access]
    if (
        accesses[new_access, A_MODE] == WRITE
        or accesses[old_access, A_MODE] == READ
        or NONE in (reader, writer)
    ):
        return
    if reader == writer:
        scalars[OWN_WRITE_TIME] = max(scalars[OWN_WRITE_TIME], records[old, R_TIME])
    elif records[old, R_TIME] > records[scalars[FOREIGN_WRITE], R_TIME] and overlap(
        accesses, old_access, new_access, distance, state.scratch
    ):
        scalars[FOREIGN_WRITE] = old


@rarely_called
def report(state: State, forms: Table, old: int, new: int, verdict: int) -> None:
    records, conflicts = state.records, state.conflicts
    count = state.scalars[CONFLICT_COUNT]
    for row in range(count):
        if (
            conflicts[row, C_VERDICT] == verdict
            and forms[conflicts[row, C_EARLIER], F_SITE] == forms[records[old, R_FORM], F_SITE]
            and forms[conflicts[row, C_LATER], F_SITE] == forms[records[new, R_FORM], F_SITE]
        ):
            conflicts[row, C_COUNT] += 1
            return
    # Half of the table is kept for faults, so that warnings cannot crowd them out.
    if count >= len(conflicts) >> (verdict != RACE):
        return
    state.scalars[CONFLICT_COUNT] += 1
    conflicts[count, C_COUNT] = 1
    conflicts[count, C_VERDICT] = verdict
    for column, record in ((C_EARLIER, old), (C_LATER, new)):
        conflicts[count, column] = records[record, R_FORM]
        conflicts[count, column + 1] = records[record, R_ACCESS]
        conflicts[count, column + 2] = records[record, R_CORE]
        conflicts[count, column + 3] = records[record, R_START]
