"""What goes wrong in the scalar units' data caches, which nothing keeps in step with GM or each other.

A line *stays* in a core's cache from the first scalar access to it until a `dcci` or the end of the kernel,
and is then written back whole if it was stored to. A chip may evict it at any time, so nothing may depend on
either. docs/checks.md gives the rules.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ascend_sim import events
from ascend_sim.checks.footprints import Table, run_starts
from ascend_sim.checks.sites import pipe_names, site_of
from ascend_sim.checks.state import PIPES
from ascend_sim.events import CACHE_LINE_BYTES as LINE
from ascend_sim.events import (
    GM_SHIFT,
    PIPE_NAMES,
    PIPE_S,
    READ,
    UNITS,
    Footprint,
    LaunchRecord,
    Operand,
    core_name,
)
from ascend_sim.findings import Finding

# A stay is compared with this many accesses to its line on either side, which keeps the work linear.
_NEIGHBOURS = 64


class LineAccess(NamedTuple):
    time: int
    core: int
    form: int
    operand: Operand | None  # None for a `dcci`.
    start: int
    clock: Table | None  # None if nothing earlier can conflict with it.
    by_scalar: bool = False  # Whether this is the part of the event that the scalar unit does.


class _Touch(NamedTuple):
    """What an access, or a stay's stores, read or write of one line in GM."""

    first: LineAccess
    done: LineAccess | None  # When it has reached GM. None for the end of the kernel.
    mask: int  # A bit for each byte of the line.


@dataclass(eq=False)
class _Stay:
    fill: LineAccess
    end: LineAccess | None = None
    loads: dict[int, LineAccess] = field(default_factory=dict)  # The last of each mask.
    stores: dict[int, LineAccess] = field(default_factory=dict)  # The first of each mask.
    dirty: int = 0

    @property
    def first_store(self) -> LineAccess:
        return next(iter(self.stores.values()))


def hazards(launch: LaunchRecord, accesses: Sequence[LineAccess]) -> Iterator[Finding]:
    """For accesses in the order of the stream, among which there is no race."""
    stays, direct = _follow_caches(launch, accesses)
    reads: dict[int, list[_Touch]] = defaultdict(list)
    writes: dict[int, list[_Touch]] = defaultdict(list)
    lines = np.array(sorted(stays), np.int64)
    for access in direct:
        assert access.operand is not None
        touches = reads if access.operand.mode == READ else writes
        for line, mask in _by_line(access.start, (access.operand.run, access.operand.dims), lines):
            touches[line].append(_Touch(access, access, mask))
    for line, visits in stays.items():
        writes[line] += [_Touch(stay.first_store, stay.end, stay.dirty) for stay in visits if stay.dirty]
        writes[line].sort(key=_time)
        # Stays that are never flushed meet all that follows. Many pass only if they store the same values.
        lasting = [stay for stay in visits if stay.dirty and stay.end is None]
        skipped = set(lasting[_NEIGHBOURS:])
        judge = _Judge(launch, line, reads[line], writes[line])
        yield from filter(None, (judge.hazard(stay) for stay in visits if stay not in skipped))


def _time(touch: _Touch) -> int:
    return touch.first.time


def _follow_caches(
    launch: LaunchRecord, accesses: Sequence[LineAccess]
) -> tuple[dict[int, list[_Stay]], list[LineAccess]]:
    """The stays of each line, and the accesses that go past the caches."""
    stays: dict[int, list[_Stay]] = defaultdict(list)
    caches: dict[int, dict[int, _Stay]] = defaultdict(dict)
    direct = []

    def flush(access: LineAccess, lines: Sequence[int]) -> None:
        for line in lines:
            if stay := caches[access.core].pop(line, None):
                stay.end = access

    for access in accesses:
        form, operand, cache = launch.forms[access.form], access.operand, caches[access.core]
        scalar = access._replace(by_scalar=True)
        if operand is None:
            flush(scalar, [access.start // LINE] if form.mode == events.ONE_LINE else list(cache))
            continue
        if form.hidden.cached != (operand.run, operand.dims):
            direct.append(scalar if form.pipe == PIPE_S else access)
        if form.hidden.cached is None:
            continue
        for line, mask in _by_line(access.start, form.hidden.cached):
            if line not in cache:
                cache[line] = _Stay(scalar)
                stays[line].append(cache[line])
            if operand.mode == READ:
                cache[line].loads[mask] = scalar
            else:
                cache[line].stores.setdefault(mask, scalar)
                cache[line].dirty |= mask
        if launch.sites[form.site].op == "hivm.hir.store":
            flush(scalar, list(cache))  # Its scalar code ends with a dcci of the whole cache.
    return stays, direct


def _by_line(start: int, footprint: Footprint, among: Table | None = None) -> list[tuple[int, int]]:
    """Each line that these bytes are in, with their mask. With `among`, which is sorted, only those lines."""
    run, dims = footprint
    if among is not None:
        end = start + run + sum((count - 1) * stride for count, stride in dims)
        among = among[bisect_left(among, start // LINE) : bisect_right(among, (end - 1) // LINE)]
        if not len(among):
            return []
    if not dims and start % LINE + run <= LINE:
        return [(start // LINE, (1 << run) - 1 << start % LINE)]
    starts = run_starts(start, dims)
    lines = starts[:, None] // LINE + np.arange(-(-run // LINE) + 1)
    low, high = (np.clip(edge[:, None] - lines * LINE, 0, LINE) for edge in (starts, starts + run))
    kept = low < high if among is None else (low < high) & np.isin(lines, among)
    masks: dict[int, int] = defaultdict(int)
    for line, first, end in zip(lines[kept].tolist(), low[kept].tolist(), high[kept].tolist(), strict=True):
        masks[line] |= (1 << end) - (1 << first)
    return list(masks.items())


class _Judge:
    """For one line. `reads` go past the caches; `writes` are those that do, and the write-backs."""

    def __init__(self, launch: LaunchRecord, line: int, reads: list[_Touch], writes: list[_Touch]) -> None:
        self._launch, self._line, self._reads, self._writes = launch, line, reads, writes

    def hazard(self, stay: _Stay) -> Finding | None:
        for write in self._near(self._writes, stay):
            is_own = stay.dirty and write.first is stay.first_store
            if is_own or self._ordered(write.done, stay.fill) or self._repeats(stay, write.first):
                continue
            for mask, load in stay.loads.items():
                if mask & write.mask and write.first.time < load.time:
                    if write.done is write.first or self._ordered(write.done, load):
                        return self._stale(stay, write, load, mask & write.mask)
                    return self._unflushed(write.first, load, mask & write.mask)
            if stay.dirty and not self._ordered(stay.end, write.first):
                return self._lost(stay, write)
        for read in self._near(self._reads, stay) if stay.dirty else ():
            for mask, store in stay.stores.items():
                is_later = store.time < read.first.time
                if mask & read.mask and is_later and not self._ordered(stay.end, read.first):
                    return self._unflushed(store, read.first, mask & read.mask)
        return None

    def _near(self, touches: list[_Touch], stay: _Stay) -> list[_Touch]:
        last: float = max((load.time for load in stay.loads.values()), default=0)
        if stay.dirty:
            last = math.inf if stay.end is None else stay.end.time
        first = max(bisect_left(touches, stay.fill.time, key=_time) - _NEIGHBOURS, 0)
        return touches[first : bisect_right(touches, last, key=_time) + _NEIGHBOURS]

    def _repeats(self, stay: _Stay, write: LineAccess) -> bool:
        """Whether another core makes the same store in no order. As no race, it has equal values."""
        return write.core != stay.fill.core and any(
            store.start == write.start
            and self._launch.forms[store.form].site == self._launch.forms[write.form].site
            and not (self._ordered(store, write) or self._ordered(write, store))
            for store in stay.stores.values()
        )

    def _pipe(self, access: LineAccess) -> int:
        return self._launch.forms[access.form].pipe

    def _ordered(self, earlier: LineAccess | None, later: LineAccess) -> bool:
        if earlier is None or earlier.time > later.time:
            return False
        launch, pipe = self._launch, self._pipe(earlier)
        if earlier.core == later.core:
            # The library's scalar code waits for the pipe of its op, and every pipe waits for it.
            follows = later.by_scalar and (earlier.by_scalar or pipe == self._pipe(later))
            if not launch.synced or follows or (earlier.by_scalar and pipe != PIPE_S):
                return True
        thread = (earlier.core % UNITS - launch.units[0]) * PIPES + pipe
        if earlier.core // UNITS != later.core // UNITS:
            thread += (earlier.core // UNITS + 1) * PIPES * len(launch.units)
        return later.clock is not None and thread < len(later.clock) and earlier.time <= later.clock[thread]

    def _stale(self, stay: _Stay, write: _Touch, load: LineAccess, mask: int) -> Finding:
        message = "a scalar load may get old bytes: its core cached their line before they were written"
        roles = [(write.first, "writes them"), (load, "loads them")]
        if stay.fill.time != load.time:
            roles.insert(0, (stay.fill, "caches the line"))
        fix = (
            "put a dcci between the wait for the write and the load, or copy the bytes to UB in whole blocks"
        )
        return self._finding(message, fix, mask, roles)

    def _unflushed(self, store: LineAccess, read: LineAccess, mask: int) -> Finding:
        message = "a scalar store may still be in its core's data cache when its bytes are read from GM"
        fix = "put a dcci after the store and before the flag that reports it, or store from UB"
        return self._finding(message, fix, mask, [(store, "stores"), (read, "reads")])

    def _lost(self, stay: _Stay, write: _Touch) -> Finding:
        message = (
            f"a scalar store writes back its whole cache line of {LINE} bytes, "
            "which may undo another write to that line"
        )
        fix = (
            "store from UB, from the start of a 32-byte block and with rows padded to blocks; "
            "or order the two, with a dcci before and after the scalar store"
        )
        roles = [(stay.first_store, "stores"), (write.first, "writes to the line")]
        return self._finding(message, fix, write.mask, sorted(roles, key=lambda role: role[0].time))

    def _finding(self, message: str, fix: str, mask: int, roles: list[tuple[LineAccess, str]]) -> Finding:
        index, offset = divmod(self._line * LINE, 1 << GM_SHIFT)
        sites = tuple(
            site_of(self._launch, access.form, f"{role} {self._place(access)}") for access, role in roles
        )
        return Finding(
            "cache",
            message,
            sites,
            core_name(roles[-1][0].core),
            pipe_names(*(self._pipe(access) for access, _ in roles)),
            f"GM {self._launch.buffers[index].name}",
            (offset + (mask & -mask).bit_length() - 1, offset + mask.bit_length()),
            fix,
        )

    def _place(self, access: LineAccess) -> str:
        pipe, core = self._pipe(access), core_name(access.core)
        if access.by_scalar and pipe != PIPE_S:
            return f"by the library's scalar code, on {core}"
        return f"on {PIPE_NAMES[pipe]} of {core}"
