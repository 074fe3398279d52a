"""What a caller's arrays may be: their shapes against a declared one, and the memory that they share."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np

_MOST_WORK = 1 << 20  # Deciding an overlap is NP-complete, though real views take a few steps.


def keeps_rows(given: Sequence[int], declared: Sequence[int]) -> bool:
    """Whether two shapes of as many elements differ only by axes of 1, and by merged neighbours.

    (2, 3, 20) and (6, 4, 5) do. (32, 16) and (16, 32) do not: each cuts the other's rows.
    """
    if 0 in given:
        return True
    ours, theirs = (set(itertools.accumulate(shape, operator.mul, initial=1)) for shape in (given, declared))
    return not any(
        any(low < cut < high for cut in ours) and any(low < cut < high for cut in theirs)
        for low, high in itertools.pairwise(sorted(ours & theirs))
    )


def overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(a, b, _MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: np.ndarray) -> bool:
    """Whether two elements share a byte, as those of an expanded tensor do."""
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return False
    # Two such elements first differ on some axis. Their distance is the same from index 0 on it.
    corners = (array[(0,) * axis] for axis in range(array.ndim))
    return any(overlap(corner[:1], corner[1:]) for corner in corners)


def is_same_view(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether they hold the same bytes in the same order."""
    a, b = a.squeeze(), b.squeeze()
    return (a.ctypes.data, a.itemsize, a.shape, a.strides) == (b.ctypes.data, b.itemsize, b.shape, b.strides)
