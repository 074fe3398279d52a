"""Runs probes one after another, and sends the supervisor a result for each."""

from __future__ import annotations

import importlib.metadata
import platform
import re
import signal
import sys
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

import ascend_sim
import tilelang_ascend as tla
from ascend_sim import vendor
from ascend_sim.chips import Chip, to_table
from tilelang_ascend.errors import UserError
from tilelang_ascend.probes import differences, examples, ops, other_ops
from tilelang_ascend.probes.assumptions import ASSUMPTIONS, Assumption
from tilelang_ascend.probes.card import Card
from tilelang_ascend.probes.case import Case
from tilelang_ascend.selftest.findings import ProbeResult, ProbeStatus, SelftestSettings

# Ops whose last bits depend on an approximation, or on the order of a sum. All others must agree exactly.
_INEXACT = re.compile(
    r"mmad|vreduce[^\n]*<(?:sum|prod)>|reduction <(?:add|mul)>|atomic"
    r"|hir\.v(?:cum|exp|ln|rec|r?sqrt|div|pow)|math\.(?:exp|log|r?sqrt)|arith\.divf"
)
# All that the report repeats of an error: the names of the runtime's calls, its codes, and the tools' names.
_PUBLIC_WORDS = re.compile(
    r"\b(?:(?:acl)?rt[A-Z][A-Za-z0-9]{3,24}|[125]07\d{3}|hivmc|bishengir-(?:opt|compile))\b"
)


def serve(channel: Connection, settings: SelftestSettings, done: Collection[str]) -> None:
    """Sends an error's text; or else the setup with the probes' names, and then their results."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the supervisor
    warnings.simplefilter("ignore")
    try:
        card = Card(settings.chip) if settings.on_device else None
        chip = card.chip if card else tla.get_chip(settings.chip)
        names = chosen(probe_names(chip), settings.only)
    except (UserError, RuntimeError) as error:
        channel.send(getattr(error, "message", str(error)))
        return
    channel.send((_setup(chip, settings.on_device), names))
    for name in (name for name in names if name not in done):
        result, is_card_sound = run_probe(name, chip, card, settings.runs)
        channel.send((result, is_card_sound))
        if not is_card_sound:
            return


def probe_names(chip: Chip) -> list[str]:
    return [
        *(f"example {name}" for name in examples.names(chip.target)),
        *(f"assumption {name}" for name, each in ASSUMPTIONS.items() if each.holds_for(chip)),
        *(f"op {name}" for name in [*ops.names(chip.target), *other_ops.names()]),
    ]


def case_of(name: str, chip: Chip) -> Case:
    kind, _, own_name = name.partition(" ")
    if kind == "assumption":
        return ASSUMPTIONS[own_name].case(chip)
    if kind == "example":
        return examples.case(own_name, chip.target)
    return other_ops.case(own_name) if own_name in other_ops.names() else ops.case(own_name, chip.target)


def chosen(names: Sequence[str], only: Sequence[str]) -> list[str]:
    """Those that have all the words of one of the patterns."""
    words = {name: set(re.split(r"[ .]", name)) | set(name.split()) for name in names}
    for pattern in only:
        if not any(set(pattern.split()) <= each for each in words.values()):
            raise UserError(f"no probe of this chip has the words {pattern!r} in its name")
    return [name for name in names if not only or any(set(each.split()) <= words[name] for each in only)]


def run_probe(name: str, chip: Chip, card: Card | None, runs: int) -> tuple[ProbeResult, bool]:
    """The result, and whether this process can still use the card."""
    kind, _, own_name = name.partition(" ")
    assumption = ASSUMPTIONS[own_name] if kind == "assumption" else None
    result = ProbeResult(name, ProbeStatus.SIMULATED, claim=assumption.claim if assumption else "")
    step = "compiling"
    try:
        case = case_of(name, chip)
        try:
            func = case.function(name)
            kernel = tla.compile(func, list(case.out_idx), chip=chip, pass_configs=case.pass_configs)
        except tla.CompileError as error:
            if kind != "op":
                raise
            return replace(result, status=ProbeStatus.REFUSED, detail=error.message), True
        if assumption:
            kernel.program = replace(kernel.program, hivm=assumption.edit(kernel.program.hivm))
        step = "simulating"
        before, ours, predicted_us = _simulated(kernel, case.arguments)
        result = replace(result, predicted_us=predicted_us)
        if card is None:
            return result, True
        step = "building its binary"
        placed = tla.Kernel(kernel.program, chip).placed("npu")
        step = "running on the card"
        theirs = [card.upload(each) for each in before]
        placed(*theirs)
        card.synchronize()
        pairs = [
            (a, card.download(b, a)) for a, b in zip(ours, theirs, strict=True) if isinstance(a, np.ndarray)
        ]
        status, note = _compared(pairs, kernel.program.hivm, assumption)
        measured_us = card.time_us(lambda: placed(*theirs), runs)
        return replace(result, status=status, note=note, measured_us=measured_us), True
    except Exception as error:  # A card and its toolkit can fail in any way, and the other probes must go on.
        detail = getattr(error, "message", str(error))
        words = ", ".join(dict.fromkeys(_PUBLIC_WORDS.findall(detail)))
        note = f"{type(error).__name__} while {step}" + f": {words}" * bool(words)
        return replace(result, status=ProbeStatus.FAILED, note=note, detail=detail), "card" not in step


def _simulated(kernel: tla.Kernel, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], float]:
    """Every argument before and after the launch, and its predicted time.

    An output starts with all its bits set, as the simulator leaves the elements that a kernel does not write.
    """
    before, after = list(inputs), [each.copy() if isinstance(each, np.ndarray) else each for each in inputs]
    with ascend_sim.record() as profiles:
        returned = kernel(*after)
    outputs = [returned] if len(kernel.out_idx) == 1 else returned or []
    for index, output in sorted(zip(kernel.out_idx, outputs, strict=True), key=lambda pair: pair[0]):
        position = index - sum(each < index for each in kernel.workspace_idx)
        blank = np.full(output.nbytes, 0xFF, np.uint8)
        before.insert(position, blank.view(output.dtype).reshape(output.shape))
        after.insert(position, output)
    return before, after, sum(profile.time_us for profile in profiles)


def _compared(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]], text: str, assumption: Assumption | None
) -> tuple[ProbeStatus, str]:
    unequal = [
        (i, ours, theirs) for i, (ours, theirs) in enumerate(pairs) if ours.tobytes() != theirs.tobytes()
    ]
    if not unequal:
        return ProbeStatus.SAME, ""
    tolerance = differences.rounding_of(text) if _INEXACT.search(text) and not assumption else 0.0
    most = 0.0
    for index, ours, theirs in unequal:
        is_float = ours.dtype.kind not in "iub"
        distance = differences.ulps(ours, theirs).max() if is_float else np.inf
        most = max(most, distance)
        if assumption and distance <= assumption.ulps:
            continue
        if message := differences.mismatch(ours, theirs, tolerance, "the card"):
            how_far = f". Up to {distance:,.0f} ULP" if distance < np.inf else ""
            return ProbeStatus.DIFFERENT, f"Tensor {index}: {message}{how_far}"
    note = f"Up to {most:,.0f} ULP" if most else "Only the bits of a NaN or the sign of a zero"
    return ProbeStatus.CLOSE, note


def _setup(chip: Chip, on_device: bool) -> dict[str, str]:
    """Nothing that a user has named: not a chip file, and not the local part of a version."""
    changes = to_table(chip)
    figures = {key: value for key, value in changes.items() if isinstance(value, int) and key != "format"}
    setup = {
        "Chip": chip.target,
        "Changed by a chip file": ", ".join(f"{k} = {v}" for k, v in (figures | changes["rates"]).items()),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
    }
    versions = {}
    for package in ("tilelang-ascend-sim", "ascendnpu-ir"):
        found = next(iter(importlib.metadata.distributions(name=package)), None)
        versions[package] = found.version if found else ""
    if on_device:
        versions |= {name: getattr(sys.modules[name], "__version__", "") for name in ("torch", "torch_npu")}
        banner = vendor.hivmc_version(chip.target)
        found_hivmc = re.search(r"\d+\.\d+\.\d+(?: \([0-9a-f]+ [\d-]+\))?", banner)
        versions["hivmc"] = found_hivmc[0] if found_hivmc else "unknown"
    setup |= {name: str(version).partition("+")[0] for name, version in versions.items()}
    return {key: value for key, value in setup.items() if value}
