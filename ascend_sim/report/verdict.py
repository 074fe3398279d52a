"""What bounds a launch: a resource that is saturated, or else where its critical path lies."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ascend_sim.report.hotspots import Spot
from ascend_sim.report.lanes import PIPE_NAMES
from ascend_sim.timing import steps as st
from ascend_sim.timing.timeline import Timeline

SATURATED = 0.8  # of the launch's time, as in the vendor's roofline
_WORTH_NAMING = 0.1


class Verdict(NamedTuple):
    bound: str
    headline: str


def judge(timeline: Timeline, spots: list[Spot]) -> Verdict:
    loads = timeline.loads()
    busiest = max(loads, key=lambda name: loads[name])
    if loads[busiest] >= SATURATED:
        busy = f"is busy {loads[busiest]:.0%} of the whole launch"
        if busiest in ("HBM", "L2"):
            return _verdict("memory", f"{busiest} {busy}, so moving fewer bytes will help most.")
        most = max((s for s in spots if s.is_work and PIPE_NAMES[s.pipe] == busiest), key=lambda s: s.busy)
        return _verdict(busiest, f"The {busiest} unit {busy}, most of all with {most.what}.")

    shares = _path_by_pipe(spots)
    bound = max(shares, key=lambda name: shares[name])
    share = f"{shares[bound]:.0%} of the time"
    if bound == "launch":
        return _verdict(bound, f"Starting the kernel and its blocks takes {share}.")
    if bound == "sync":
        return _verdict(bound, f"Flags are on their way between pipes or cores {share}.")
    work = [spot for spot in spots if spot.is_work and PIPE_NAMES[spot.pipe] == bound]
    if not work or work[0].path < shares[bound] / 10:
        reason = f"That pipe sets the pace for {share}."
    elif work[0].is_copy:
        reason = (
            f"T{work[0].what[1:]} moves {work[0].pieces}; the kernel waits for {bound} {share},"
            f" and for that copy {work[0].path:.0%}."
        )
    else:
        reason = f"That pipe sets the pace for {share}, most of all in {work[0].what}."
    others = [name for name in sorted(shares, key=lambda name: -shares[name]) if name != bound]
    if parts := [f"{name} {shares[name]:.0%}" for name in others if shares[name] >= _WORTH_NAMING]:
        reason += f" The rest of the critical path is mostly {', '.join(parts)}."
    return _verdict(bound, reason)


def _verdict(bound: str, reason: str) -> Verdict:
    return Verdict(bound, f"{bound[0].upper()}{bound[1:]}-bound. {reason}")


def _path_by_pipe(spots: list[Spot]) -> dict[str, float]:
    shares: dict[str, float] = defaultdict(float)
    for spot in spots:
        if spot.kind != st.START:
            shares["scalar"] += spot.path_issue
            shares[PIPE_NAMES[spot.pipe] if spot.is_work else "sync"] += spot.path
    shares["launch"] = max(1 - sum(shares.values()), 0.0)
    return shares
