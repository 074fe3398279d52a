"""The timeline's totals, gathered by the op of the text that they belong to."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np

from ascend_sim import events as ev
from ascend_sim.events import Form, Operand, OpSite
from ascend_sim.timing import steps as st
from ascend_sim.timing.costs import copy_rows
from ascend_sim.timing.timeline import Timeline

_OP_NAMES = {"func.call": "vector function", "memref.load": "scalar load", "memref.store": "scalar store"}


@dataclass
class Spot:
    """One op's steps of one kind on one pipe. The `path` figures are shares of the launch's time;
    `busy` and `stalled` are microseconds, averaged over the physical cores of its kind."""

    site: OpSite
    kind: int
    pipe: int
    cube: bool
    fallback: bool
    crosses_cores: bool
    form: Form  # the one that took longest
    forms: list[int] = field(default_factory=list)
    count: int = 0
    busy: float = 0.0
    stalled: float = 0.0
    path: float = 0.0
    path_issue: float = 0.0
    path_conflict: float = 0.0
    path_count: int = 0

    @property
    def is_copy(self) -> bool:
        return self.kind in (st.LOAD, st.STORE)

    @property
    def is_work(self) -> bool:
        return self.is_copy or self.kind in (st.WORK, st.PEEK)

    @property
    def in_gm(self) -> Operand:
        return next(operand for operand in self.form.operands if operand.space == ev.GM)

    @property
    def row_bytes(self) -> int | None:
        """Of a copy that goes row by row."""
        rows = copy_rows(self.form, self.in_gm)
        return self.in_gm.nbytes // rows if rows > 1 else None

    @property
    def has_short_rows(self) -> bool:
        return self.row_bytes is not None and self.row_bytes <= 128

    @property
    def pieces(self) -> str:
        """What a copy moves, as a sentence has it."""
        if self.row_bytes is not None:
            return f"{self.row_bytes}-byte rows"
        nbytes = self.in_gm.nbytes
        return f"{nbytes} bytes at a time" if nbytes < 4096 else f"{nbytes / 1024:.0f} KiB at a time"

    @property
    def what(self) -> str:
        """As a sentence names it: "the copy at line 31"."""
        return f"the {'copy' if self.is_copy else op_name(self.site)} at {place(self.site)}"


def op_name(site: OpSite) -> str:
    return _OP_NAMES.get(site.op) or site.op.rpartition(".")[2]


def place(site: OpSite) -> str:
    if site.line is None:
        return f"line {site.mlir_line} of the HIVM"
    return f"line {site.line} of {PurePath(site.filename or 'the kernel').name}"


def hotspots(timeline: Timeline) -> list[Spot]:
    """Longest on the critical path first."""
    launch, totals = timeline.launch, timeline.totals
    slots = len(np.unique(timeline.slot_of))
    vector_cores = sum(unit != ev.AIC for unit in launch.units)
    spots: dict[tuple[int, ...], Spot] = {}
    for index in np.argsort(-totals["busy"], kind="stable"):
        step, total = timeline.steps[index], totals[index]
        if not total["count"]:
            continue
        form = launch.forms[step["form"]]
        kind, pipe, cube = int(step["kind"]), int(step["pipe"]), bool(total["unit"] == ev.AIC)
        fresh = Spot(
            launch.sites[form.site], kind, pipe, cube, bool(step["fallback"]), bool(step["wakes"]), form
        )
        spot = spots.setdefault((form.site, kind, pipe, cube), fresh)
        cores = slots * (1 if cube else vector_cores)
        spot.fallback |= bool(step["fallback"])
        spot.forms.append(int(step["form"]))
        spot.count += int(total["count"])
        spot.busy += timeline.us(float(total["busy"])) / cores
        spot.stalled += timeline.us(float(total["stalled"])) / cores
        spot.path += float(total["path"]) / timeline.cycles
        spot.path_issue += float(total["path_issue"]) / timeline.cycles
        spot.path_conflict += float(total["path_conflict"]) / timeline.cycles
        spot.path_count += int(total["path_count"])
    return sorted(spots.values(), key=lambda spot: -spot.path)
