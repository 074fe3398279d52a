"""Plugs the simulator into Triton-Ascend, as its driver and the last stage of its back end.

Nothing here imports TVM. `ascend_sim.ttir` runs and judges each launch.

backend     from Triton IR to HIVM, with Huawei's adapter and compiler
respelling  bridges the versions of those two
locations   keeps the user's line on every op
overflow    says which values fill a memory
driver      the device, and the launch of a compiled kernel
"""

from __future__ import annotations

import importlib.metadata
from typing import Any

from tilelang_ascend.errors import CompileError

_WHY = "Huawei's triton-ascend installs under the same name, so an environment can hold only one of the two"
_ADVICE = "pip uninstall -y triton triton-ascend && pip install triton-ascend==3.2.0 pybind11"


def install() -> None:
    import triton

    if "ascend" not in triton.backends.backends or not triton.__version__.startswith("3.2."):
        # Not an error yet: torch imports whatever Triton it finds, in programs that never use it.
        triton.runtime.driver.set_active(_StockTriton(triton.__version__))
        return
    from tilelang_ascend.triton_driver import backend, driver

    backend.install()
    driver.install()


def explain_failed_import(error: Exception) -> None:
    """pip installs one Triton over the other without a word, and then neither imports."""
    if all(any(importlib.metadata.distributions(name=name)) for name in ("triton", "triton-ascend")):
        raise ImportError(f"stock Triton is installed too. {_WHY}. Run: {_ADVICE}") from error


class _StockTriton:
    """A driver that fails at its first use."""

    def __init__(self, version: str) -> None:
        self._version = version

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        message = f"this is stock Triton {self._version}, which cannot compile for Ascend. {_WHY}"
        raise CompileError(message, hint=_ADVICE)
