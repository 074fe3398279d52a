"""Compares what a program gives once it is compiled with what it gives as written."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ascend_sim.dtypes import Array

_TOLERANCES = {"bf16": 3e-2, "f16": 4e-3, "f32": 1e-4}


class MismatchError(Exception):
    """The two differ by more than rounding."""


def compare(name: str, text: str, expected: Sequence[Array], actual: Sequence[Array]) -> float:
    """The largest relative difference, or a MismatchError.

    Floats may differ by the rounding of the narrowest type in `text`, relative to a typical element.
    """
    tolerance, worst = next((value for type, value in _TOLERANCES.items() if type in text), 0.0), 0.0
    for number, (wanted, found) in enumerate(zip(expected, actual, strict=True)):
        wrong = np.asarray(wanted != found.astype(wanted.dtype))
        if wanted.dtype.kind not in "biu" and wrong.any():
            a, b = wanted.astype(np.float64), found.astype(np.float64)
            finite = np.abs(a[np.isfinite(a)])
            with np.errstate(all="ignore"):
                errors = np.abs(a - b) / (np.abs(a) + (np.median(finite) if finite.size else 0))
            wrong &= ~(errors <= tolerance) & ~(np.isnan(a) & np.isnan(b))
            worst = max(worst, float(np.max(errors, initial=0, where=np.isfinite(errors))))
        if wrong.any():
            at = tuple(int(index) for index in np.argwhere(wrong)[0])
            raise MismatchError(
                f"{name} gives {found[at]} at {list(at)} of array {number} once compiled, and "
                f"{wanted[at]} as written. {np.count_nonzero(wrong)} of {wrong.size} elements differ"
            )
    return worst
