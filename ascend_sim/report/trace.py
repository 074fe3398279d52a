"""trace.json, in Chrome's trace format, for ui.perfetto.dev.

A core is a process and a pipe a thread. An arrow leads from each flag's set to its wait. The file
is kept small enough to open: it starts with the block that ends last, and adds cores while they fit.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from ascend_sim import events as ev
from ascend_sim.report.hotspots import op_name, place
from ascend_sim.report.lanes import PIPE_NAMES
from ascend_sim.timing import steps as st
from ascend_sim.timing.timeline import Timeline

MOST_STEPS = 20_000  # about 4 MB
_FLAGS = 100  # added to a pipe's number for the thread of its flags


def render(timeline: Timeline) -> str:
    shown, pid_of, events = _pick(timeline)
    program, times, launch = timeline.program, timeline.times, timeline.launch
    # The flags inside the vendor's library would bury those of the text.
    explicit = np.array(
        [form.kind in (ev.SET_FLAG, ev.WAIT_FLAG, ev.BLOCK_SET, ev.BLOCK_WAIT) for form in launch.forms]
    )
    threads: set[tuple[int, int]] = set()

    def at(i: int, flags: bool, cycles: float) -> dict[str, Any]:
        pid, tid = pid_of[i], int(timeline.steps["pipe"][program.step[i]]) + _FLAGS * flags
        threads.add((pid, tid))
        return {"pid": pid, "tid": tid, "ts": round(timeline.us(float(cycles)), 5)}

    for i in shown:
        step, time = timeline.steps[program.step[i]], times[i]
        form = launch.forms[step["form"]]
        site, kind = launch.sites[form.site], step["kind"]
        is_flag = kind in (st.SET, st.WAIT)
        if not (explicit[step["form"]] if is_flag else time["span"] > 0):
            continue
        name = "block start" if kind == st.START else op_name(site)
        end = float(time["start" if kind == st.SET else "end"])
        where = at(i, is_flag, end - time["span"])
        length = round(round(timeline.us(end), 5) - where["ts"], 5)
        events.append({"ph": "X", "name": name, **where, "dur": length, "args": {"code": place(site)}})
        if kind == st.WAIT and (setter := int(program.partner[i])) in pid_of:
            arrow = {
                "name": "flag",
                "id": i,
                "cat": f"{ev.PIPE_NAMES[form.pipe]}To{ev.PIPE_NAMES[form.to_pipe]}",
            }
            events.append({"ph": "s", **arrow, **at(setter, True, times["start"][setter])})
            events.append({"ph": "f", "bp": "e", **arrow, **at(i, True, time["end"])})
    for pid, tid in sorted(threads):
        name = PIPE_NAMES[tid % _FLAGS] + " flags" * (tid >= _FLAGS)
        events.append({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}})
    about = {"kernel": launch.name, "chip": timeline.chip.name, "times": "predicted"}
    about["steps"] = f"{len(shown)} of {len(times)}"
    trace = {"displayTimeUnit": "ns", "otherData": about, "traceEvents": events}
    return json.dumps(trace, separators=(",", ":"))


def _pick(timeline: Timeline) -> tuple[list[int], dict[int, int], list[dict[str, Any]]]:
    """The steps to show, the process of each, and the events that name the processes."""
    pid_of: dict[int, int] = {}
    names = []
    for slot in dict.fromkeys([timeline.last_slot, *np.unique(timeline.slot_of).tolist()]):
        cores = {unit: timeline.steps_on(slot, unit) for unit in timeline.launch.units}
        ends = timeline.times["end"][np.concatenate(list(cores.values()))]
        if pid_of and len(pid_of) + len(ends) > MOST_STEPS:
            break
        until = np.partition(ends, MOST_STEPS)[MOST_STEPS] if len(ends) > MOST_STEPS else np.inf
        for unit, index in cores.items():
            pid = 1 + slot * ev.UNITS + unit
            pid_of |= dict.fromkeys(index[timeline.times["end"][index] < until].tolist(), pid)
            name = f"core{slot}.{'cubecore0' if unit == ev.AIC else f'veccore{unit - ev.AIV0}'}"
            names.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
    return list(pid_of), pid_of, names
