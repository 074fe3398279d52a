"""Run, check and time HIVM kernels for Ascend NPUs, with no NPU."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ascend_sim.errors import KernelFault, ParseError, UnsupportedError

if TYPE_CHECKING:
    from ascend_sim.api import estimate, profile, record, run
    from ascend_sim.debugger import compare, record_traces, trace
    from ascend_sim.report import Profile

__all__ = [
    "KernelFault",
    "ParseError",
    "Profile",
    "UnsupportedError",
    "compare",
    "estimate",
    "profile",
    "record",
    "record_traces",
    "run",
    "trace",
]
_MODULES = {"Profile": "report", "compare": "debugger", "record_traces": "debugger", "trace": "debugger"}


def __getattr__(name: str) -> Any:
    # On first use, so that importing the chips or the parser does not load NumPy and numba.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"ascend_sim.{_MODULES.get(name, 'api')}")
    globals()[name] = getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
