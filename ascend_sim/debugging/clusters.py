"""Says in words where the wrong elements of an output lie, and what they have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ascend_sim.debugging.places import Place
from ascend_sim.debugging.writers import Authorship
from ascend_sim.dtypes import Array

_MOST_RUNS = 6
_FEWEST_FOR_A_PATTERN = 8


class WrongTile(NamedTuple):
    """What one run of one statement wrote, if some of that is wrong."""

    place: Place
    wrong: int
    size: int


def tile_shape(authors: Authorship) -> tuple[int, ...]:
    """That of the largest part which one statement wrote at once."""
    numbers = authors.numbers
    if not numbers.size or numbers.max() < 0:
        return numbers.shape
    largest = numbers == np.bincount(numbers[numbers >= 0]).argmax()
    return tuple(int(np.ptp(_hit(largest, axis))) + 1 for axis in range(numbers.ndim))


def wrong_tiles(wrong: Array, authors: Authorship) -> list[WrongTile]:
    """In the order of their blocks."""
    numbers, count = authors.numbers + 1, len(authors.places) + 1
    bad, sizes = (np.bincount(x, minlength=count)[1:] for x in (numbers[wrong], numbers.ravel()))
    found = [
        WrongTile(authors.places[at], int(bad[at]), int(sizes[at])) for at in map(int, np.flatnonzero(bad))
    ]
    return sorted(found, key=lambda tile: tile.place.block)


def describe(wrong: Array, actual: Array, expected: Array, authors: Authorship) -> Iterator[str]:
    if not wrong.any():
        return
    if unwritten := int(np.count_nonzero(wrong & (authors.numbers < 0))):
        yield f"the kernel never writes {_share(unwritten, wrong)}"
    if tiles := wrong_tiles(wrong, authors):
        yield from _by_writer(tiles, authors, "the others" if unwritten else "they")
    for axis, extent in enumerate(tile_shape(authors)):
        if sentence := _along(_hit(wrong, axis), wrong.shape[axis], extent):
            yield f"on axis {axis}, {sentence}"
    written = wrong & (authors.numbers >= 0)
    yield from _by_value(actual[written].astype(np.float64), expected[written].astype(np.float64), wrong)


def _hit(lanes: Array, axis: int) -> Array:
    return np.flatnonzero(lanes.any(tuple(other for other in range(lanes.ndim) if other != axis)))


def _share(count: int, wrong: Array) -> str:
    return "any of them" if count == np.count_nonzero(wrong) else f"{count:,} of them"


def _by_writer(tiles: Sequence[WrongTile], authors: Authorship, they: str) -> Iterator[str]:
    present = np.flatnonzero(np.bincount(authors.numbers.ravel() + 1)[1:])
    places = [authors.places[at] for at in present.tolist()]
    blocks, lines = sorted({tile.place.block for tile in tiles}), {tile.place.line for tile in tiles}
    if len(tiles) == len(places):
        yield (
            f"{they} are in all {len(places):,} tiles" if len(places) > 1 else f"{they} are in the only tile"
        )
        return
    yield f"{they} are in {len(tiles):,} of {len(places):,} tiles, from {_listed('block', blocks)}"
    if lines != {place.line for place in places}:
        yield f"{they} all come from {_listed('line', sorted(lines))}"
    for name in tiles[0].place.loops:
        own, everyone = ({x.loops.get(name, -1) for x in each} for each in ([t.place for t in tiles], places))
        if own != everyone and -1 not in own:
            yield f"{they} are written only when {name} is {_runs(sorted(own))}"


def _along(hit: Array, size: int, extent: int) -> str:
    """`hit` has the indices on one axis that have an error, and a tile has `extent` of its `size`."""
    if len(hit) == size:
        return ""
    tail, within = size % extent, np.unique(hit % extent)
    tiles = np.unique(hit // extent)
    if tail and hit[0] >= size - tail:
        return f"only in the tail, at {_runs(hit)}: the last tile has {tail} of {extent}"
    if len(tiles) > 1 and len(within) < extent and _is_regular(within) and 2 * len(hit) >= 3 * len(within):
        return f"only at {_runs(within)} within a tile of {extent}"
    if 1 < extent < size and len(tiles) < -(-size // extent):
        return f"only in {_listed('tile', tiles)} of {-(-size // extent)}, at {_runs(hit)}"
    return f"only at {_runs(hit)} of {size}" if _is_regular(hit) else ""


def _is_regular(indices: Array) -> bool:
    steps = np.diff(indices)
    return bool(np.count_nonzero(steps != 1) < 3 or (steps == steps[0]).all())


def _by_value(actual: Array, expected: Array, wrong: Array) -> Iterator[str]:
    for what, lanes in ("NaN", np.isnan(actual)), ("infinite", np.isinf(actual)), ("0", actual == 0):
        count = np.count_nonzero(lanes)
        if count and (what != "0" or 2 * count > actual.size):
            yield f"all of them are {what}" if count == wrong.sum() else f"{count:,} of them are {what}"
    usable = np.isfinite(actual) & np.isfinite(expected) & (expected != 0) & (actual != 0)
    if np.count_nonzero(usable) < max(_FEWEST_FOR_A_PATTERN, actual.size / 2):
        return
    ratios, gaps = actual[usable] / expected[usable], actual[usable] - expected[usable]
    if _is_steady(ratios - 1):
        yield f"they are {np.median(ratios):.4g} times the reference"
    elif _is_steady(gaps):
        yield f"they differ from the reference by {np.median(gaps):.4g}"


def _is_steady(values: Array) -> bool:
    return bool(np.isclose(values, np.median(values), rtol=0.05, atol=0).mean() > 0.9)


def _listed(noun: str, numbers: Sequence[int] | Array) -> str:
    return f"{noun}{'s' * (len(numbers) > 1)} {_runs(numbers)}"


def _runs(numbers: Iterable[int]) -> str:
    """Sorted numbers, as in "0 to 3, 7" or "2, 5, ... 47"."""
    array = np.array(list(numbers))
    runs = np.split(array, np.flatnonzero(np.diff(array) != 1) + 1)
    if len(runs) == len(array) > 3 and len(set(np.diff(array))) == 1:
        return f"{array[0]}, {array[1]}, ... {array[-1]}"
    words = [
        f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs[:_MOST_RUNS]
    ]
    more = sum(map(len, runs[_MOST_RUNS:]))
    return ", ".join(words) + f" and {more:,} more" * bool(more)
