"""Finds what a launch needs on this machine, and builds binaries with it."""

from __future__ import annotations

import base64
import importlib.metadata
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ascend_sim import vendor
from ascend_sim.chips import DEFAULT_CHIP, Chip, chip_names, get_chip
from tilelang_ascend.errors import CompileError, DeviceError
from tilelang_ascend.runtime import cache
from tilelang_ascend.runtime.npu import entry
from tilelang_ascend.runtime.npu.driver import open_driver
from tilelang_ascend.runtime.npu.launcher import NpuLauncher
from tilelang_ascend.runtime.npu.tensors import open_torch_npu
from tilelang_ascend.runtime.program import Program


def is_npu(device: Any) -> bool:
    """Whether the user's `device` asks for a card."""
    if device is not None and str(device) != "npu":
        hint = 'use device="npu", and the tensors choose the card. To simulate, leave it out'
        raise CompileError(f"there is no device {device!r}", hint=hint)
    return device is not None


def chip_for(device: Any, chip: Any) -> Any:
    """A kernel for a card is compiled for that card, unless the user names a chip."""
    if not is_npu(device):
        return chip
    present = card_chip()
    return chip or os.environ.get("TILELANG_ASCEND_CHIP") or present


def card_chip() -> Chip:
    """The chip of this machine's cards. If they cannot be used, the error lists all that is missing."""
    missing = _problems(open_torch_npu, open_driver)
    if missing and not any(Path("/dev").glob("davinci*")):  # Without those two, only this shows a card.
        missing.append("this machine shows no device, /dev/davinci0. It needs an Ascend card and its driver")
    name = DEFAULT_CHIP if missing else open_driver().chip()
    if name not in chip_names():
        raise DeviceError(f"this machine's chip is {name}, which this release does not know")
    if missing := missing_to_build(name) + missing:
        raise DeviceError(
            "\n".join(["this machine cannot launch kernels on an NPU:", *(f"  - {x}" for x in missing)]),
            hint="to simulate, leave out `device`. `tilelang-ascend export` builds for another machine",
        )
    return get_chip(name)


def missing_to_build(chip: str) -> list[str]:
    """Each tool that a binary for `chip` needs and this machine lacks, with how to get it."""
    return _problems(lambda: vendor.find_hivmc(chip), vendor.package_folder)


def _problems(*probes: Callable[[], Any]) -> list[str]:
    found = []
    for probe in probes:
        try:
            probe()
        except DeviceError as error:
            found.append(f"{error.message}. To fix it, {error.hint}")
        except vendor.VendorError as error:
            found.append(str(error))
    return found


def launcher_for(program: Program, out_idx: Sequence[int], chip: Chip) -> NpuLauncher:
    name, present = program.entry.name, card_chip().target
    if not chip.is_a(present):
        raise DeviceError(
            f"{name} is compiled for {chip.target}, but this machine has {present}",
            hint=f'compile it with chip="{present}", or with no chip',
        )
    variant, text = entry.for_device(program, out_idx, chip)
    return NpuLauncher(name, {variant: binary(name, text, chip.target)}, takes_views=True)


def binary(name: str, text: str, chip: str) -> bytes:
    """What `hivmc` makes of the text of `entry.for_device`, from the disk cache if it is there."""
    try:
        key = cache.key(text, chip, *_toolchain_version(chip))
        if (stored := cache.get(key)) is not None:
            return base64.b64decode(stored)
        built = vendor.to_launchable(text, chip)
    except vendor.VendorError as error:
        raise DeviceError(f"no binary could be built for {name}: {error}") from None
    cache.put(key, base64.b64encode(built).decode())
    return built


def _toolchain_version(chip: str) -> list[str]:
    """`hivmc` calls CANN's `bisheng`, and an upgrade in place changes the files, if not their paths."""
    programs = [Path(x).resolve() for x in (vendor.find_hivmc(chip), shutil.which("bisheng")) if x]
    return [
        vendor.hivmc_version(chip),
        importlib.metadata.version("ascendnpu-ir"),
        os.path.realpath(os.environ.get("ASCEND_HOME_PATH", "/")),
        *(f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in programs),
    ]
