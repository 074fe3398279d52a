"""The flags inside library calls. The text must not hold those they take, and must set those they need.

Whether the text holds a flag depends only on its own sets and waits, so this needs no clocks.
"""

from __future__ import annotations

import numpy as np

from ascend_sim import events
from ascend_sim.checks.flags import flag_of
from ascend_sim.checks.footprints import Table
from ascend_sim.checks.sites import flag_name, flag_op, pipe_names, site_of
from ascend_sim.events import (
    LIBRARY_EVENT_ID,
    PIPE_M,
    PIPE_MTE1,
    PIPE_S,
    PIPE_V,
    Flag,
    Form,
    LaunchRecord,
    core_name,
)
from ascend_sim.findings import Finding, FindingLog, Site

_BLOCK_BYTES = 32
#: Around scalar code in a vector op.
_SCALAR_FLAGS = ((PIPE_V, PIPE_S, LIBRARY_EVENT_ID), (PIPE_S, PIPE_V, LIBRARY_EVENT_ID))
#: The ops that are single instructions on whole rows that line up. Any other may have scalar code.
_PLAIN_OPS = {
    f"hivm.hir.{name}"
    for name in (
        *("vadd", "vsub", "vmul", "vdiv", "vmax", "vmin", "vand", "vor", "vnot", "vshl", "vshr"),
        *("vexp", "vln", "vsqrt", "vrsqrt", "vrec", "vabs", "vrelu", "vcast", "vbrc", "copy"),
    )
}


def _text_flag(form: Form) -> Flag | None:
    """Of a set or a wait, if some library call could use that flag."""
    is_shared = form.flag == LIBRARY_EVENT_ID or {form.pipe, form.to_pipe} == {PIPE_M, PIPE_MTE1}
    return flag_of(form) if is_shared and form.kind in (events.SET_FLAG, events.WAIT_FLAG) else None


def _lines_up(form: Form, addresses: list[int]) -> bool:
    operands = [operand for operand in form.operands if operand.role != "temp"]
    return len({operand.shape for operand in operands}) == 1 and all(
        start % _BLOCK_BYTES == 0 and all(stride % _BLOCK_BYTES == 0 for _, stride in operand.dims)
        for operand, start in zip(operands, addresses, strict=False)
    )


class LibraryFlags:
    def __init__(self, launch: LaunchRecord, log: FindingLog) -> None:
        self._launch = launch
        self._log = log
        self._used: set[Flag] = set()  # By the text.
        self._matters: list[bool] = []  # By form.
        self._pending: dict[tuple[int, Flag], int] = {}  # By core: a set or wait that lacks its other half.

    def feed(self, rows: Table) -> None:
        forms = self._launch.forms
        fresh = {flag for form in forms[len(self._matters) :] if (flag := _text_flag(form))} - self._used
        if fresh:
            self._used |= fresh
            self._matters.clear()
        self._matters += map(self._is_relevant, forms[len(self._matters) :])
        if not any(self._matters):
            return
        for row in rows[np.array(self._matters)[rows[:, events.FORM]]].tolist():
            index, core = row[events.FORM], row[events.CORE]
            if (flag := _text_flag(forms[index])) is None:
                self._check_call(core, index, row[events.ADDRESS :])
            elif (other := self._pending.pop((core, flag), None)) is None or forms[other].kind == forms[
                index
            ].kind:
                self._pending[core, flag] = index

    def _is_relevant(self, form: Form) -> bool:
        takes = (*form.hidden.takes, *(_SCALAR_FLAGS if self._is_vector_call(form) else ()))
        return bool(_text_flag(form) or form.hidden.needs or not self._used.isdisjoint(takes))

    def _is_vector_call(self, form: Form) -> bool:
        """A 950 vector function is no call of the library."""
        return form.kind == events.INSTRUCTION and form.pipe == PIPE_V and "vf_ops" not in form.params

    def _check_call(self, core: int, index: int, addresses: list[int]) -> None:
        launch = self._launch
        form = launch.forms[index]
        takes = form.hidden.takes
        if self._is_vector_call(form):
            is_plain = launch.sites[form.site].op in _PLAIN_OPS and _lines_up(form, addresses)
            takes += () if is_plain else _SCALAR_FLAGS
        for flag in takes:
            holder = self._pending.get((core, flag))
            if holder is not None and launch.forms[holder].site != form.site:
                self._report_held(core, flag, holder, index)
        for flag in form.hidden.needs:
            holder = self._pending.get((core, flag))
            if holder is None or launch.forms[holder].kind != events.SET_FLAG:
                self._report_missing(core, flag, index)

    def _report_held(self, core: int, flag: Flag, holder: int, call: int) -> None:
        role = "sets it" if self._launch.forms[holder].kind == events.SET_FLAG else "waits for it"
        sites = [site_of(self._launch, holder, role), site_of(self._launch, call, "uses it inside")]
        message = (
            f"{flag_name(flag)} is held across a library call that uses it too; "
            "it is one bit, so the core may hang, or a wait pass early"
        )
        fix = "use another event id, or put the set and its wait on the same side of the call"
        self._add("flag-misuse", message, sites, core, flag, fix)

    def _report_missing(self, core: int, flag: Flag, call: int) -> None:
        message = f"the library waits for ever for {flag_name(flag)}, which its caller should have set"
        fix = f"put {flag_op('set_flag', flag)} before the first such op, and its wait after the last"
        self._add("deadlock", message, [site_of(self._launch, call, "waits on MTE1")], core, flag, fix)

    def _add(self, kind: str, message: str, sites: list[Site], core: int, flag: Flag, fix: str) -> None:
        self._log.add(Finding(kind, message, tuple(sites), core_name(core), pipe_names(*flag[:2]), fix=fix))
