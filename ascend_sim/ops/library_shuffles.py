"""Where the A2's library departs from the definitions of `varange`, `vsort` and `vdeinterleave`."""

from __future__ import annotations

import dataclasses
import math

from ascend_sim import events
from ascend_sim.engine.faults import Fault
from ascend_sim.engine.instruction import Call, Plan, Use
from ascend_sim.engine.layout import round_up
from ascend_sim.engine.translate import Translator
from ascend_sim.mlir import Op
from ascend_sim.ops.library_paths import Spill, after_scalar_write, calls_library, on_blocks, with_spills

_SORT_RUN = 32


def arange_steps(t: Translator, op: Op) -> list[str]:
    """The `state` of a `varange`: with several axes, the library's path depends on their steps."""
    steps = op.group("strides")
    return [t[step] for step in steps] if len(steps) > 1 else []


def arange_plan(call: Call, plan: Plan, dst: Use) -> Plan:
    """With several axes it is scalar code, which waits for no pipe."""
    steps, layout = call.state, dst.layout
    if not (calls_library(call) and steps and layout.count and all(type(step) is int for step in steps)):
        return plan
    if not steps[-1]:
        message = "the library divides by the last step of an arange with several axes, which is 0"
        raise Fault("division-by-zero", message, "make the arange along one axis, and broadcast it")
    looks_flat = all(
        int(step / steps[-1]) == math.prod(layout.shape[axis + 1 :]) for axis, step in enumerate(steps)
    )
    if looks_flat and not layout.is_dense:
        # It first writes all the values in one run, whatever the strides.
        run, span = (layout.reshaped([size], [1]) for size in (layout.count, layout.high * 8 // layout.bits))
        spill = Spill(dst, dst.viewed(span), dst.viewed(run))
        plan = with_spills(plan, [spill], f"the gaps between the rows of {layout.name}")
    return dataclasses.replace(plan, events=after_scalar_write(dst, plan.events[0]))


def sort_plan(call: Call, plan: Plan, src: Use, results: list[Use]) -> Plan:
    """It sorts runs of 32, and pads the source and the indices to that length where they lie."""
    *rows, length = src.layout.shape
    padding = round_up(length, _SORT_RUN) - length
    if not calls_library(call) or length == 1 or not padding:
        return plan
    spills = []
    for use in (src, *results[1:]):
        written = use.viewed(use.layout.reshaped([*rows, length + padding]))
        extra = use.viewed(use.layout.reshaped([*rows, padding]), length, aligned=False, mode=events.WRITE)
        mode = events.READ_WRITE if use is src else use.mode
        spills.append(Spill(use, dataclasses.replace(written, mode=mode), extra))
    return with_spills(plan, spills, "the padding of a sort")


def is_first_channel(call: Call, src: Use, dst: Use) -> bool:
    """For more than two channels: whether the source is the first alone, as the vendor's compiler passes it.

    The library takes one element from the start of each block. It does nothing for other layouts.
    """
    layout, result = src.layout, dst.layout
    if layout.shape == result.shape and on_blocks(layout, layout.strides[-1:]):
        return True
    if calls_library(call) and result.count:
        is_flat = len(layout.shape) == 1 or (layout.is_dense and result.is_dense)
        step, rest = (1, 0) if is_flat else divmod(layout.strides[-2], max(result.strides[-2], 1))
        is_right_step = step == call.attrs["channel_num"] or result.shape[-1] == 1
        if rest or not (is_right_step and on_blocks(layout, [step])):
            raise Fault(
                "layout",
                f"the library cannot take one of more than two channels from {layout.name} ({layout})",
                f"pass a view of the first channel alone: {result}, a multiple of 32 bytes apart",
                f"UB {layout.name}",
            )
    return False
