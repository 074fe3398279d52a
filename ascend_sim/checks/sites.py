"""From an event's form to the words and source lines of a finding."""

from __future__ import annotations

from ascend_sim.events import PIPE_NAMES, Flag, LaunchRecord
from ascend_sim.findings import Site


def site_of(launch: LaunchRecord, form: int, role: str) -> Site:
    site = launch.sites[launch.forms[form].site]
    return Site(site.op, site.mlir_line, site.filename, site.line, role)


def pipe_names(*pipes: int) -> tuple[str, ...]:
    return tuple(PIPE_NAMES[pipe] for pipe in dict.fromkeys(pipes))


def flag_name(flag: Flag) -> str:
    return f"flag {PIPE_NAMES[flag[0]]}->{PIPE_NAMES[flag[1]]} id {flag[2]}"


def flag_op(op: str, flag: Flag) -> str:
    return f"{op}[<PIPE_{PIPE_NAMES[flag[0]]}>, <PIPE_{PIPE_NAMES[flag[1]]}>, <EVENT_ID{flag[2]}>]"
