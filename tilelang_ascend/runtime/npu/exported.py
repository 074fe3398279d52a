"""What an exported wheel runs when it is imported. It needs no card until an op is called."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilelang_ascend.errors import DeviceError
from tilelang_ascend.runtime.custom_op import register
from tilelang_ascend.runtime.npu.driver import open_driver
from tilelang_ascend.runtime.npu.launcher import NpuLauncher
from tilelang_ascend.runtime.npu.tensors import open_torch_npu
from tilelang_ascend.runtime.npu.variant import Variant


def register_ops(namespace: str, folder: Path) -> dict[str, Any]:
    """Each op of the package in `folder` by its name, now also in `torch.ops`."""
    ops = {}
    for name, kernels in json.loads((folder / "ops.json").read_bytes()).items():
        files = {Variant.from_json(variant): folder / "binaries" / f"{stem}.o" for variant, stem in kernels}
        ops[name] = _register(f"{namespace}::{name}", files)
    return ops


def _register(name: str, files: Mapping[Variant, Path]) -> Any:
    @functools.cache
    def launcher() -> NpuLauncher:
        open_torch_npu()
        chip = open_driver().chip()
        if not (own := {variant: path for variant, path in files.items() if variant.chip == chip}):
            chips = ", ".join(sorted({variant.chip for variant in files}))
            problem = f"{name} is exported for {chips}, but this machine has {chip}"
            raise DeviceError(problem, hint=f"export it again, with --chip {chip}")
        if not all(path.exists() for path in own.values()):
            problem = f"{name} has no binary for {chip}, since the machine that built it lacked that hivmc"
            raise DeviceError(problem, hint="install it again from its source package, on this machine")
        return NpuLauncher(name, {variant: path.read_bytes() for variant, path in own.items()})

    calls = list(dict.fromkeys((variant.signature, variant.out_idx) for variant in files))
    return register(name, calls, lambda *args: launcher()(*args), "npu")
