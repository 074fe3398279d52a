"""A kernel with its arguments, and how kernels that are written as text become functions."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Case:
    kernel: Any
    """A function to compile, or the source of one named `kernel`."""
    arguments: Sequence[Any]
    out_idx: Sequence[int] = ()
    pass_configs: dict[str, Any] | None = None
    tolerance: float | None = None
    description: str = ""

    def __str__(self) -> str:
        settings = f"\n# pass_configs={self.pass_configs}" if self.pass_configs else ""
        return (self.kernel if isinstance(self.kernel, str) else self.description) + settings

    def function(self, label: str) -> Any:
        return _function(label, self.kernel) if isinstance(self.kernel, str) else self.kernel


def _function(label: str, source: str) -> Any:
    import tilelang_ascend.language as T

    file = f"<{label}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"T": T, "__name__": "kernel"}
    exec(compile(source, file, "exec"), namespace)
    return namespace["kernel"]


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))
