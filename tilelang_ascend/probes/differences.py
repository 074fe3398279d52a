"""Compares what a card, or Huawei's library, left in a tensor with what the simulator did."""

from __future__ import annotations

import re

import numpy as np

# For each narrow float, what shows that results pass through it, and its step. The coarsest is first.
_STEPS = {
    r"xf8E[^#]*#hivm.address_space<ub>": 2.0**-3,
    r"xbf16[^#]*#hivm.address_space<ub>|fixpipe\w+to_bfloat16|F322BF16": 2.0**-7,
    r"xf16[^#]*#hivm.address_space<ub>|fixpipe\w+to_half|F322F16": 2.0**-10,
}
_SLACK = 4
_FLOAT32_TOLERANCE = 2.0**-16


def rounding_of(text: str) -> float:
    """As a share of a tensor's largest value: a few steps of the coarsest float that results pass through."""
    steps = (step for sign, step in _STEPS.items() if re.search(sign, text))
    return _SLACK * next(steps, 0.0) or _FLOAT32_TOLERANCE


def mismatch(ours: np.ndarray, theirs: np.ndarray, tolerance: float, who: str) -> str:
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
        f"{wrong.sum():,} of {wrong.size:,} elements differ. At {list(first)} {who} gives "
        f"{theirs[first]} and the simulator {ours[first]}"
    )


def ulps(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """How many floats apart each pair is. Two NaNs are equal, and so are the two zeros."""
    bits, sign = f"u{ours.itemsize}", 1 << 8 * ours.itemsize - 1
    first, second = (
        np.where(x.view(bits) >= sign, -1.0, 1.0) * (x.view(bits) & (sign - 1)) for x in (ours, theirs)
    )
    our_nans, their_nans = (np.isnan(x.astype("f8")) for x in (ours, theirs))
    return np.where(our_nans | their_nans, np.where(our_nans & their_nans, 0, np.inf), abs(first - second))
