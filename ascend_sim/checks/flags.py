"""In-core flags that do not pair up: set twice, never set, left set, or out of range."""

from __future__ import annotations

from ascend_sim import events
from ascend_sim.checks import scan
from ascend_sim.checks.sites import flag_name, flag_op, pipe_names, site_of
from ascend_sim.checks.state import (
    EVENT_IDS,
    FIRST_FLAG_CLOCK,
    LAST_SET,
    NONE,
    PENDING_SET,
    PENDING_WAIT,
    PIPES,
    TIME,
    UNIT_COUNT,
    State,
)
from ascend_sim.events import PIPE_NAMES, Flag, Form, LaunchRecord, core_name
from ascend_sim.findings import Finding, FindingLog, Site


def flag_of(form: Form) -> Flag:
    return form.pipe, form.to_pipe, form.flag


def is_valid(form: Form) -> bool:
    pipes = (form.pipe, form.to_pipe)
    return 0 <= form.flag < EVENT_IDS and events.PIPE_ALL not in pipes and form.pipe != form.to_pipe


class Flags:
    """Handles each set and wait that is not the next half of a proper pair."""

    def __init__(self, launch: LaunchRecord, log: FindingLog) -> None:
        self._launch = launch
        self._log = log
        # Waits that came before any set, by core slot and flag: the core, the form and the time.
        self._early_waits: dict[tuple[int, int], tuple[int, int, int]] = {}

    def handle(self, state: State, core: int, slot: int, form: int) -> None:
        flag = int(state.flag_of_form[form])
        if flag == NONE:
            self._report_invalid(core, form)
        elif self._launch.forms[form].kind != events.SET_FLAG:
            self._wait_before_set(state, core, slot, flag, form)
        elif state.flags[slot, flag, PENDING_WAIT] != NONE:
            self._set_after_wait(state, slot, flag, form)
        else:
            self._report_set_twice(core, int(state.flags[slot, flag, PENDING_SET]), form)
            state.flags[slot, flag, PENDING_SET] = state.flags[slot, flag, LAST_SET] = form
            scan.release(
                state, slot, self._launch.forms[form].pipe, state.clocks[slot, FIRST_FLAG_CLOCK + flag]
            )

    def end_core(self, state: State, core: int, slot: int) -> None:
        for flag, status in enumerate(state.flags[slot].tolist()):
            if status[PENDING_WAIT] != NONE:
                self._report_deadlock(state, slot, flag)
            if status[PENDING_SET] != NONE:
                self._report_left_set(core, status[PENDING_SET])

    def give_up(self, state: State) -> None:
        """The run stops here, so the waits that still lack a set will not get one."""
        for slot, flag in list(self._early_waits):
            self._report_deadlock(state, slot, flag)

    def _wait_before_set(self, state: State, core: int, slot: int, flag: int, form: int) -> None:
        if (slot, flag) in self._early_waits:
            self._report_deadlock(state, slot, flag)
        self._early_waits[slot, flag] = (core, form, int(state.scalars[TIME]))
        state.flags[slot, flag, PENDING_WAIT] = form
        # Other pipes queue their waits while the core goes on issuing, so a later set may free them.
        if self._launch.forms[form].to_pipe == events.PIPE_S:
            self._report_deadlock(state, slot, flag)

    def _set_after_wait(self, state: State, slot: int, flag: int, form: int) -> None:
        event = self._launch.forms[form]
        clock = state.clocks[slot, FIRST_FLAG_CLOCK + flag]
        scan.release(state, slot, event.pipe, clock)
        waiting_thread = slot % state.scalars[UNIT_COUNT] * PIPES + event.to_pipe
        if clock[waiting_thread] >= self._early_waits[slot, flag][2]:
            self._report_deadlock(state, slot, flag, late_set=form)
            state.flags[slot, flag, PENDING_SET] = form
        else:
            del self._early_waits[slot, flag]
            state.flags[slot, flag, PENDING_WAIT] = NONE
            scan.acquire(state, slot, event.to_pipe, clock)
        state.flags[slot, flag, LAST_SET] = form

    def _report_deadlock(self, state: State, slot: int, flag: int, late_set: int = NONE) -> None:
        core, wait, _ = self._early_waits.pop((slot, flag))
        state.flags[slot, flag, PENDING_WAIT] = NONE
        event = self._launch.forms[wait]
        sites = [site_of(self._launch, wait, f"waits on {PIPE_NAMES[event.to_pipe]}")]
        if late_set != NONE:
            sites.append(site_of(self._launch, late_set, "would set it, but only after that wait has passed"))
        elif (last := int(state.flags[slot, flag, LAST_SET])) != NONE:
            sites.append(site_of(self._launch, last, "set it last; another wait took that set"))
        message = (
            f"{PIPE_NAMES[event.to_pipe]} waits for ever for {flag_name(flag_of(event))}, "
            f"which {PIPE_NAMES[event.pipe]} should have set"
        )
        fix = (
            f"put {flag_op('set_flag', flag_of(event))} before the wait on every path; "
            "a flag that a loop waits for first and sets last also needs one set before the loop"
        )
        self._add("deadlock", message, sites, core, event, fix)

    def _report_set_twice(self, core: int, first: int, second: int) -> None:
        event = self._launch.forms[second]
        sites = [site_of(self._launch, first, "sets it"), site_of(self._launch, second, "sets it again")]
        message = (
            f"{flag_name(flag_of(event))} is set twice with no wait between; it is one bit, so a set is lost"
        )
        fix = f"put {flag_op('wait_flag', flag_of(event))} between the two, or give one another event id"
        self._add("flag-misuse", message, sites, core, event, fix)

    def _report_left_set(self, core: int, form: int) -> None:
        event = self._launch.forms[form]
        message = (
            f"{flag_name(flag_of(event))} is still set at exit, "
            "so it would let a wait of the next kernel through"
        )
        fix = f"add {flag_op('wait_flag', flag_of(event))} after the set, or remove the set"
        self._add("flag-misuse", message, [site_of(self._launch, form, "sets it")], core, event, fix)

    def _report_invalid(self, core: int, form: int) -> None:
        event = self._launch.forms[form]
        if 0 <= event.flag < EVENT_IDS:
            message = f"{flag_name(flag_of(event))} does not exist: a flag joins two different pipes"
            fix = "use pipe_barrier to order one pipe, or all of them"
        else:
            message = f"{flag_name(flag_of(event))} is out of range: event ids are 0 to {EVENT_IDS - 1}"
            fix = "reuse an id whose earlier set has been waited for"
        self._add("flag-misuse", message, [site_of(self._launch, form, "uses it")], core, event, fix)

    def _add(self, kind: str, message: str, sites: list[Site], core: int, event: Form, fix: str) -> None:
        pipes = pipe_names(event.pipe, event.to_pipe)
        self._log.add(Finding(kind, message, tuple(sites), core_name(core), pipes, fix=fix))
