"""The pipes as the reports show them, and what each did on one core."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ascend_sim import events as ev
from ascend_sim.dtypes import Array
from ascend_sim.timing import steps as st
from ascend_sim.timing.timeline import Timeline


class PipeRow(NamedTuple):
    key: str  # msprof's name for its ratio
    cube: bool
    pipe: int
    name: str
    job: str
    colour: str


# In the order that data flows. The colours are Okabe and Ito's, which the colour-blind can tell apart.
LANES = (
    PipeRow("aic_mte2", True, ev.PIPE_MTE2, "MTE2", "GM to L1", "#0072B2"),
    PipeRow("aic_mte1", True, ev.PIPE_MTE1, "MTE1", "L1 to L0", "#56B4E9"),
    PipeRow("aic_cube", True, ev.PIPE_M, "cube", "matmul", "#D55E00"),
    PipeRow("aic_fixpipe", True, ev.PIPE_FIX, "fixpipe", "L0C out", "#009E73"),
    PipeRow("aic_mte3", True, ev.PIPE_MTE3, "MTE3", "L1 to GM", "#CC79A7"),
    PipeRow("aic_scalar", True, ev.PIPE_S, "scalar", "issue", "#8C8C8C"),
    PipeRow("aiv_mte2", False, ev.PIPE_MTE2, "MTE2", "GM to UB", "#0072B2"),
    PipeRow("aiv_vec", False, ev.PIPE_V, "vector", "arithmetic", "#E69F00"),
    PipeRow("aiv_mte3", False, ev.PIPE_MTE3, "MTE3", "UB to GM", "#009E73"),
    PipeRow("aiv_scalar", False, ev.PIPE_S, "scalar", "issue", "#8C8C8C"),
)
PIPE_NAMES = {lane.pipe: lane.name for lane in LANES}


def lanes_in_use(timeline: Timeline) -> list[PipeRow]:
    """The lanes of the launch's kinds of core. Hardly any kernel uses the cube core's MTE3."""
    kinds = {unit == ev.AIC for unit in timeline.launch.units}
    rare = "" if timeline.busy_share(True, ev.PIPE_MTE3) else "aic_mte3"
    return [lane for lane in LANES if lane.cube in kinds and lane.key != rare]


class Bars(NamedTuple):
    """When a pipe was busy: disjoint spans in order, in microseconds, each with its step."""

    start: Array
    end: Array
    steps: Array

    def busy_between(self, edges: Array) -> Array:
        """The busy share of each interval between `edges`."""
        if not len(self.start):
            return np.zeros(len(edges) - 1)
        total = np.cumsum(self.end - self.start)
        at = np.column_stack([self.start, self.end]).ravel()
        so_far = np.column_stack([total - (self.end - self.start), total]).ravel()
        return np.clip(np.diff(np.interp(edges, at, so_far)) / np.diff(edges), 0, 1)

    def within(self, start: float, end: float) -> Bars:
        keep = slice(np.searchsorted(self.end, start), np.searchsorted(self.start, end))
        return Bars(self.start[keep], self.end[keep], self.steps[keep])


def core_bars(timeline: Timeline, slot: int, unit: int, issue: bool = True) -> dict[int, Bars]:
    """By pipe, for one physical core. With `issue`, the scalar lane has the time to issue each step."""
    index = timeline.steps_on(slot, unit)
    kinds, times = timeline.program.step[index], timeline.times[index]
    pipes = timeline.steps["pipe"][kinds]
    span = np.where(timeline.steps["kind"][kinds] == st.WAIT, 0.0, times["span"])
    bars = {}
    for pipe in range(st.PIPES):
        own = (pipes == pipe) & (span > 0)
        start, end = times["end"] - span, times["end"]
        if pipe == ev.PIPE_S and issue:
            start = times["issued"] - timeline.steps["issue"][kinds]
            end = np.where(own, end, times["issued"])
            own = end > start
        bars[pipe] = Bars(timeline.us(start[own]), timeline.us(end[own]), index[own])
    return bars
