"""Compares what the library left in a tensor with what the simulator did."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

_INEXACT = re.compile("mma|reduce_(?:sum|prod)|cum|vexp|vln|vrec|vrsqrt|vpow")
"""Functions whose last bits depend on the order of a sum or on an approximation. The rest must agree."""
_STEPS = {"f8E": 2.0**-3, "bf16": 2.0**-7, "f16": 2.0**-10}
_SLACK = 4


def tolerance_for(text: str, calls: Iterable[str]) -> float:
    """As a share of a tensor's largest value: a few steps of the coarsest float that results pass through."""
    calls = list(calls)
    if not any(map(_INEXACT.search, calls)) and "atomic" not in text:
        return 0.0
    stored = "\n".join(re.findall(r"memref<[^#]*#hivm.address_space<ub>", text))
    narrowed = [name for name in calls if name.startswith("fixpipe")]
    stored += "".join(
        {"to_half": "xf16", "to_bfloat16": "xbf16"}[kind]
        for name in narrowed
        for kind in re.findall("to_half|to_bfloat16", name)
    )
    return next((_SLACK * step for name, step in _STEPS.items() if f"x{name}" in stored), 2.0**-16)


def mismatch(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> str:
    """Empty if they agree. Integers must be equal, and so must NaNs and infinities."""
    if ours.tobytes() == theirs.tobytes():
        return ""
    if ours.dtype.kind in "iub":
        wrong = ours != theirs
    else:
        ours, theirs = ours.astype("f8"), theirs.astype("f8")
        scale = np.abs(ours[np.isfinite(ours)]).max(initial=0)
        wrong = ~np.isclose(theirs, ours, rtol=0, atol=tolerance * scale, equal_nan=True)
    if not wrong.any():
        return ""
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum():,} of {wrong.size:,} elements differ. At {list(first)} the library gives "
        f"{theirs[first]} and the simulator {ours[first]}"
    )
