"""The signs that a kernel is written for TileLang-Ascend's `ascendc_pto` branch, and the way there."""

from __future__ import annotations

import re
from typing import Any

from tilelang_ascend.tracing.builder import error

_SIGNS = {
    "name": "tile|gemm_v0|mma|barrier_all|set_cross_flag|wait_cross_flag",
    "scope": "C|V",
    "copy keyword": "transpose|pad_value|enable_relu",
    "flag id": "[A-Za-z_]\\w*",  # Its flags name both pipes, so a pipe stands where ours have the id.
}
PROBLEM = "this is from the ascendc_pto dialect, but the kernel is in npuir"
WAY_OUT = (
    "use `import tilelang_ascend.ascendc_pto as T`, or under `tilelang-ascend run` give the file "
    "the comment `# tilelang-dialect: ascendc_pto`"
)


def is_sign(kind: str, value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(_SIGNS[kind], value) is not None


def refuse(kind: str, *values: Any, shown: str = "") -> None:
    """Raise if one of `values` is that dialect's. `shown` is what the user wrote."""
    if any(is_sign(kind, value) for value in values):
        raise error(f"{shown and shown + ': '}{PROBLEM}", WAY_OUT)
