"""Compares what a program gives once it is compiled with what it gives as written."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ascend_sim.dtypes import Array

_TOLERANCES = {"bf16": 3e-2, "f16": 4e-3, "f32": 1e-4}


class MismatchError(Exception):
    """The two differ by more than rounding."""


def tolerance_of(text: str) -> float:
    """The relative rounding to allow for: that of the narrowest float type in `text`."""
    return next((value for type, value in _TOLERANCES.items() if type in text), 0.0)


def are_close(wanted: Array, found: Array, tolerance: float) -> Array:
    """A quick test that is stricter than `differences`."""
    if wanted.dtype.kind in "biu":
        return np.asarray(wanted == found)
    a, b = (each if each.itemsize >= 4 else each.astype(np.float32) for each in (wanted, found))
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(a - b) < tolerance * np.abs(a))


def differences(
    wanted: Array, found: Array, tolerance: float, sample: Array | None = None
) -> tuple[Array, float]:
    """Which elements differ, and the largest difference.

    That is relative to a typical element of `sample`, which is `wanted` by default.
    """
    wrong = np.asarray(wanted != found.astype(wanted.dtype))
    if wanted.dtype.kind in "biu" or not wrong.any():
        return wrong, 0.0
    a, b = wanted.astype(np.float64), found.astype(np.float64)
    sample = a if sample is None else sample.astype(np.float64)
    finite = np.abs(sample[np.isfinite(sample)])
    with np.errstate(all="ignore"):
        errors = np.abs(a - b) / (np.abs(a) + (np.median(finite) if finite.size else 0))
    wrong &= ~(errors <= tolerance) & ~(np.isnan(a) & np.isnan(b))
    return wrong, float(np.max(errors, initial=0, where=np.isfinite(errors)))


def compare(name: str, text: str, expected: Sequence[Array], actual: Sequence[Array]) -> float:
    """The largest relative difference, or a MismatchError."""
    tolerance, worst = tolerance_of(text), 0.0
    for number, (wanted, found) in enumerate(zip(expected, actual, strict=True)):
        wrong, largest = differences(wanted, found, tolerance)
        worst = max(worst, largest)
        if wrong.any():
            at = tuple(int(index) for index in np.argwhere(wrong)[0])
            raise MismatchError(
                f"{name} gives {found[at]} at {list(at)} of array {number} once compiled, and "
                f"{wanted[at]} as written. {np.count_nonzero(wrong)} of {wrong.size} elements differ"
            )
    return worst
