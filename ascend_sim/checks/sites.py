"""From an event's form to the words and source lines of a finding."""

from __future__ import annotations

from ascend_sim.events import PIPE_NAMES, Launch
from ascend_sim.findings import Site


def site_of(launch: Launch, form: int, role: str) -> Site:
    site = launch.sites[launch.forms[form].site]
    return Site(site.op, site.mlir_line, site.filename, site.line, role)


def pipe_names(*pipes: int) -> tuple[str, ...]:
    return tuple(PIPE_NAMES[pipe] for pipe in dict.fromkeys(pipes))
