"""report.html: one page that needs no other file and no network."""

from __future__ import annotations

import base64
import json
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from ascend_sim import events as ev
from ascend_sim.report import occupancy, roofline
from ascend_sim.report.figures import png
from ascend_sim.report.hotspots import op_name, place
from ascend_sim.report.lanes import Bars, core_bars, lanes_in_use
from ascend_sim.report.listing import listings
from ascend_sim.report.summary import Summary
from ascend_sim.timing.timeline import Timeline

MOST_BARS = 80_000  # about 2 MB. Past them the timeline has only busy shares.
_COLUMNS = 1500


def render(profile: Summary, roofline_png: bytes) -> str:
    here = Path(__file__).parent
    timeline = profile._timeline
    # Inside a script element, only "<" can end the data early.
    data = json.dumps(_Data(timeline).build(), separators=(",", ":")).replace("<", "\\u003c")
    return Template((here / "page.html").read_text(encoding="utf-8")).substitute(
        title=escape(profile._title()),
        verdict=_verdict(profile),
        facts="".join(
            f"<tr><th class=text>{k}</th><td class=text>{v}</td></tr>" for k, v in profile._facts()
        ),
        pipes="".join(
            f"<tr><th class=text>{lane.key}</th><td class=text>{lane.job}</td>"
            f"<td class=share style='--share:{share:.0%};--bar:{lane.colour}66'>{share:.0%}</td></tr>"
            for lane in lanes_in_use(timeline)
            for share in [profile.utilization[lane.key]]
        ),
        roofline=_image(roofline_png, "Roofline"),
        listings=listings(timeline.launch, profile._spots),
        notes=escape(" ".join(profile._notes())),
        data=data,
        script=(here / "page.js").read_text(encoding="utf-8"),
    )


def render_for_notebook(profile: Summary) -> str:
    pictures = _image(png(roofline.draw([(profile.name, profile)])), "Roofline")
    pictures += _image(png(occupancy.draw(profile)), "Pipe occupancy")
    return f"<div><h4>{escape(profile._title())}</h4>{_verdict(profile)}{pictures}</div>"


def _verdict(profile: Summary) -> str:
    problems = "".join(f"<li>{escape(problem.message)}</li>" for problem in profile.problems)
    return f"<p>{escape(profile._verdict.headline)}</p><ul>{problems}</ul>"


def _image(picture: bytes, text: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(picture).decode()}"
    return f"<img alt='{text}' src='{source}' style='width:640px;max-width:100%;vertical-align:top'>"


class _Data:
    """What page.js draws. A bar is a start and a length in nanoseconds, and an index into `uses`;
    a use is an index into `ops`, then the address of each of the op's on-chip operands."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.launch = timeline, timeline.launch
        self.uses: dict[tuple[int, ...], int] = {}
        self.ops: dict[int, int] = {}

    def build(self) -> dict[str, Any]:
        timeline, chip = self.timeline, self.timeline.chip
        cores: list[dict[str, Any]] = []
        room = MOST_BARS
        for slot in dict.fromkeys([timeline.last_slot, *np.unique(timeline.slot_of).tolist()]):
            bars = {unit: core_bars(timeline, slot, unit, issue=False) for unit in self.launch.units}
            starts = np.concatenate([lane.start for pipes in bars.values() for lane in pipes.values()])
            if cores and len(starts) > room:
                break
            until = float(np.partition(starts, room)[room]) if len(starts) > room else None
            cores.append(self.core(slot, bars, until))
            room -= len(starts)
        return {
            "end": timeline.us(timeline.cycles) * 1000,
            "capacity": {space: getattr(chip, f"{space.lower()}_bytes") for space in ev.SPACE_NAMES[1:]},
            "cores": cores,
            "uses": list(self.uses),
            "ops": [self.op(self.launch.forms[form]) for form in self.ops],
        }

    def core(self, slot: int, bars: dict[int, dict[int, Bars]], until: float | None) -> dict[str, Any]:
        edges = np.linspace(0, self.timeline.us(self.timeline.cycles), _COLUMNS + 1)
        lanes = []
        for unit, pipes in bars.items():
            for lane in lanes_in_use(self.timeline):
                if lane.cube != (unit == ev.AIC):
                    continue
                whole = pipes[lane.pipe]
                shown = whole if until is None else whole.within(0, until)
                lanes.append(
                    {
                        "unit": ev.UNIT_NAMES[unit],
                        "name": lane.name,
                        "colour": lane.colour,
                        "start": np.round(shown.start * 1000, 1).tolist(),
                        "length": np.round((shown.end - shown.start) * 1000, 1).tolist(),
                        "use": self.use_of(shown),
                        "shares": [] if until is None else np.round(whole.busy_between(edges), 2).tolist(),
                    }
                )
        return {"slot": slot, "until": None if until is None else until * 1000, "lanes": lanes}

    def use_of(self, bars: Bars) -> list[int]:
        uses = []
        for row in self.timeline.rows[self.timeline.program.event[bars.steps]].tolist():
            operands = self.launch.forms[row[ev.FORM]].operands
            addresses = (row[ev.ADDRESS + i] for i, operand in enumerate(operands) if operand.space != ev.GM)
            use = (self.ops.setdefault(row[ev.FORM], len(self.ops)), *addresses)
            uses.append(self.uses.setdefault(use, len(self.uses)))
        return uses

    def op(self, form: ev.Form) -> dict[str, Any]:
        site = self.launch.sites[form.site]
        shapes = [f"{o.name}: {'x'.join([*map(str, o.shape), o.dtype])}" for o in form.operands]
        name = "block start" if form.kind == ev.BEGIN else op_name(site)
        return {
            "name": name,
            "text": "\n".join([f"{name} at {place(site)}", *shapes]),
            "operands": [
                {
                    "name": o.name,
                    "space": ev.SPACE_NAMES[o.space],
                    "unit": None if o.owner == ev.OWN else ev.UNIT_NAMES[o.owner],
                    "bytes": o.run + sum((count - 1) * stride for count, stride in o.dims),
                    "fills": o.mode == ev.WRITE,
                }
                for o in form.operands
                if o.space != ev.GM
            ],
        }
