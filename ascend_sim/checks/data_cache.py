"""Collects the accesses to GM that a scalar unit's data cache could spoil. cache_lines.py judges them.

Only a buffer that is both written and reached through a cache can go wrong. Such a buffer is *watched*: its
accesses are kept with their clocks. Those from before it was watched come from the history of the races.
"""

from __future__ import annotations

import numpy as np

from ascend_sim import events
from ascend_sim.checks import cache_lines
from ascend_sim.checks.cache_lines import LineAccess
from ascend_sim.checks.footprints import Table
from ascend_sim.checks.state import (
    FIRST_UNIT,
    R_ACCESS,
    R_CORE,
    R_FORM,
    R_START,
    R_TIME,
    SLOT,
    TIME,
    UNIT_COUNT,
    State,
    grown,
)
from ascend_sim.events import ADDRESS, CORE, FORM, GM, GM_SHIFT, UNITS, LaunchRecord
from ascend_sim.findings import FindingLog

# Bits of what a form does with an operand.
_IN_GM, _WRITTEN, _CACHED = 1, 2, 4


class DataCache:
    def __init__(self, launch: LaunchRecord, log: FindingLog) -> None:
        self._launch = launch
        self._log = log
        self._uses = np.zeros((0, events.MAX_OPERANDS), np.int64)  # [form, operand]
        self._is_active = False
        self._written: set[int] = set()
        self._cached: set[int] = set()
        self._watched: set[int] = set()
        self._accesses: list[LineAccess] = []

    def rows_to_note(self, state: State, rows: Table) -> list[int]:
        """The rows of a chunk, not yet scanned, after each of which `note` must be called."""
        self._read_new_forms()
        if not self._is_active:
            if not (self._uses & _CACHED).any():
                return []
            self._is_active = True
            records = self._records_of_gm(state)
            writes = self._launch.access_table[records[:, R_ACCESS], events.A_MODE] != events.READ
            self._written.update(np.unique(records[writes, R_START] >> GM_SHIFT).tolist())
        uses, buffers = self._uses[rows[:, FORM]], rows[:, ADDRESS:] >> GM_SHIFT
        self._written.update(np.unique(buffers[uses & _WRITTEN != 0]).tolist())
        self._cached.update(np.unique(buffers[uses & _CACHED != 0]).tolist())
        for buffer in (self._written & self._cached) - self._watched:
            self._watch(state, buffer)
        first = int(state.scalars[TIME]) + 1
        for index in np.flatnonzero(self._launch.form_table[rows[:, FORM], events.F_KIND] == events.FLUSH):
            form, core, address = rows[index, [FORM, CORE, ADDRESS]].tolist()
            self._accesses.append(LineAccess(first + int(index), core, form, None, address, None))
        if not self._watched:
            return []
        return np.flatnonzero((np.isin(buffers, list(self._watched)) & (uses != 0)).any(axis=1)).tolist()

    def note(self, state: State, row: list[int]) -> None:
        """Keep the event that was scanned last."""
        scalars, form = state.scalars, self._launch.forms[row[FORM]]
        slot = scalars[SLOT] * scalars[UNIT_COUNT] + row[CORE] % UNITS - scalars[FIRST_UNIT]
        clock = state.clocks[slot, form.pipe].copy()
        for operand, start in zip(form.operands, row[ADDRESS:], strict=False):
            if operand.space == GM and operand.run and start >> GM_SHIFT in self._watched:
                self._accesses.append(
                    LineAccess(int(scalars[TIME]), row[CORE], row[FORM], operand, start, clock)
                )

    def finish(self) -> None:
        # A race would only show again as a stale line, and the rules take it that there is none.
        if self._watched and not self._log.faults:
            self._accesses.sort(key=lambda access: access.time)
            for finding in cache_lines.hazards(self._launch, self._accesses):
                self._log.add(finding)

    def _read_new_forms(self) -> None:
        forms, seen = self._launch.forms, len(self._uses)
        self._uses = grown(self._uses, (len(forms), events.MAX_OPERANDS))
        for index, form in enumerate(forms[seen:], seen):
            for place, operand in enumerate(form.operands):
                # As for races, a GM-level matmul does not show which core touches what.
                if operand.space == GM and operand.run and form.pipe != events.PIPE_ALL:
                    cached = _CACHED * (form.hidden.cached is not None)
                    self._uses[index, place] = _IN_GM | _WRITTEN * (operand.mode != events.READ) | cached

    def _records_of_gm(self, state: State) -> Table:
        """Those that were dropped and not yet reused are true too."""
        records = state.records[state.records[:, R_TIME] > 0]
        return records[self._launch.access_table[records[:, R_ACCESS], events.A_SPACE] == GM]

    def _watch(self, state: State, buffer: int) -> None:
        """No two accesses so far can conflict, so none of them needs its clock."""
        launch, records = self._launch, self._records_of_gm(state)
        records = records[records[:, R_START] >> GM_SHIFT == buffer]
        for time, core, form, access, start in records[
            :, [R_TIME, R_CORE, R_FORM, R_ACCESS, R_START]
        ].tolist():
            operand = launch.forms[form].operands[access - launch.form_table[form, events.F_FIRST_ACCESS]]
            self._accesses.append(LineAccess(time, core, form, operand, start, None))
        self._watched.add(buffer)
