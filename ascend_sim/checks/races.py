"""Words a pair of conflicting accesses as a finding, with the change that would set them apart."""

from __future__ import annotations

from typing import NamedTuple

from ascend_sim import events
from ascend_sim.checks.footprints import common_bytes
from ascend_sim.checks.sites import pipe_names, site_of
from ascend_sim.checks.state import (
    C_COUNT,
    C_EARLIER,
    C_LATER,
    C_VERDICT,
    EQUAL_WRITES,
    OVERWRITES_INPUT,
    RACE,
    SHARED_BYTES,
)
from ascend_sim.events import PIPE_NAMES, READ, UNITS, LaunchRecord, Operand, core_name
from ascend_sim.findings import Finding

_VERBS = {
    READ: "reads",
    events.WRITE: "writes",
    events.ATOMIC: "atomically updates",
    events.READ_WRITE: "updates",
}


class _Access(NamedTuple):
    form: int
    operand: Operand
    core: int
    pipe: int
    start: int


def describe(launch: LaunchRecord, conflict: list[int]) -> Finding:
    """The finding for one row of `State.conflicts`."""
    earlier, later = (_access(launch, *conflict[column : column + 4]) for column in (C_EARLIER, C_LATER))
    buffer = events.SPACE_NAMES[later.operand.space]
    base = 0
    if later.operand.space == events.GM:
        index = later.start >> events.GM_SHIFT
        buffer, base = f"GM {launch.buffers[index].name}", index << events.GM_SHIFT
    verdict = conflict[C_VERDICT]
    message, fix = (
        _explain_race(earlier, later, buffer)
        if verdict == RACE
        else _explain_overlap(verdict, earlier, later)
    )
    sites = tuple(
        site_of(
            launch,
            access.form,
            f"{_VERBS[access.operand.mode]} {access.operand.name} on {_thread(access, other)}",
        )
        for access, other in ((earlier, later), (later, earlier))
    )
    return Finding(
        kind="race" if verdict in (RACE, EQUAL_WRITES) else "overlap",
        message=message,
        sites=sites,
        core=core_name(later.core),
        pipes=pipe_names(earlier.pipe, later.pipe),
        buffer=buffer,
        byte_range=common_bytes(earlier.operand, earlier.start - base, later.operand, later.start - base),
        fix=fix,
        count=conflict[C_COUNT],
        is_fault=verdict in (RACE, OVERWRITES_INPUT),
    )


def _access(launch: LaunchRecord, form: int, access: int, core: int, start: int) -> _Access:
    operand = launch.forms[form].operands[access - launch.form_table[form, events.F_FIRST_ACCESS]]
    return _Access(form, operand, core, launch.forms[form].pipe, start)


def _thread(access: _Access, other: _Access) -> str:
    pipe = PIPE_NAMES[access.pipe]
    return pipe if access.core == other.core else f"{pipe} of {core_name(access.core)}"


def _explain_overlap(verdict: int, earlier: _Access, later: _Access) -> tuple[str, str]:
    if verdict == EQUAL_WRITES:
        return (
            f"{core_name(earlier.core)} and {core_name(later.core)} write equal values to the same bytes",
            "let one core write them; with other inputs the values may differ, and that is a race",
        )
    if verdict == SHARED_BYTES:
        return (
            f"a read of {later.operand.name} gets bytes that were last written as {earlier.operand.name}",
            f"give the two their own addresses while both are live, or write {later.operand.name} first",
        )
    return (
        "a vector op's result runs ahead of an input that it overlaps, so a device would read new values",
        "give the result its own bytes, or the input's start and no larger a size",
    )


def _explain_race(earlier: _Access, later: _Access, buffer: str) -> tuple[str, str]:
    first, second = ("read" if access.operand.mode == READ else "write" for access in (earlier, later))
    message = (
        f"nothing orders a {second} of {buffer} on {_thread(later, earlier)} "
        f"after a {first} on {_thread(earlier, later)}"
    )
    source, target = (f"<PIPE_{PIPE_NAMES[access.pipe]}>" for access in (earlier, later))
    if earlier.core // UNITS != later.core // UNITS:
        fix = (
            "blocks run in any order: give each its own bytes, use an atomic store, "
            "or put an all-core barrier (sync_block) between the two"
        )
    elif earlier.core != later.core and events.AIC not in (earlier.core % UNITS, later.core % UNITS):
        fix = "both vector cores run this code: split the bytes by get_sub_block_idx, or let only one write"
    elif earlier.core != later.core:
        fix = (
            "put a sync_block_set, on the pipe of the access that must come first, after that access, "
            "and the matching sync_block_wait before the other"
        )
    elif earlier.pipe == later.pipe:
        message += ", and instructions of one pipe overlap"
        fix = f"put pipe_barrier[{source}] between the two"
    else:
        flag = f"[{source}, {target}, id]"
        fix = f"put set_flag{flag} after the {first} and wait_flag{flag} before the {second}"
    return message, fix
