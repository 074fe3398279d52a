"""A picture of an output's errors, with its last axis across and all its other axes down."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ascend_sim.dtypes import Array
from ascend_sim.report.figures import INK, add_axes, new_figure

_MOST_ROWS, _MOST_COLUMNS = 300, 400  # So that each cell has at least a pixel.
_MOST_GRID_LINES = 48
_DECADES = 2  # On each side of the tolerance.
_COLOURS = LinearSegmentedColormap.from_list(
    "errors", [(0, "#FFFFFF"), (0.4999, "#B9CFE3"), (0.5, "#FDC96B"), (0.75, "#E8590C"), (1, "#8C0D0D")], 512
)
_NAN, _UNWRITTEN = "#8E44AD", "#444444"


class Marks(NamedTuple):
    is_nan: Array
    is_unwritten: Array


def draw(
    excess: Array, marks: Marks, tile: Sequence[int], worst: Sequence[int] | None, title: str, subtitle: str
) -> Figure:
    """`excess` has each error as a multiple of its tolerance."""
    shape = excess.shape
    is_vector = math.prod(shape[:-1]) == 1
    columns = max(_wrap(shape[-1], tile[-1]) if is_vector else shape[-1], 1)
    rows = max(-(-excess.size // columns), 1)
    footnote = "A cell shows the worst of its elements. Lines divide the tiles. A ring marks the worst."
    figure = new_figure(8.5, 5.6, title, subtitle, footnote)
    axes = add_axes(figure, 1.25, 0.75, 5.7, 3.9)
    placement: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
    cells, (down, across) = _cells(excess, rows, columns)
    placement["extent"] = (-0.5, cells.shape[1] * across - 0.5, cells.shape[0] * down - 0.5, -0.5)
    logarithms = np.log10(np.clip(cells, 10.0**-_DECADES, 10.0**_DECADES))
    image = axes.imshow(logarithms, _COLOURS, Normalize(-_DECADES, _DECADES), **placement)
    legend = []
    for lanes, colour, label in (
        (marks.is_nan, _NAN, "NaN"),
        (marks.is_unwritten, _UNWRITTEN, "never written"),
    ):
        if lanes.any():
            axes.imshow(
                np.ma.masked_equal(_cells(lanes, rows, columns)[0], 0), ListedColormap([colour]), **placement
            )
            legend.append(Patch(color=colour, label=label))
    if legend:
        figure.legend(
            handles=legend, loc="upper left", bbox_to_anchor=(0.825, 0.24), frameon=False, fontsize=9
        )
    bar = figure.colorbar(
        image, cax=add_axes(figure, 7.15, 1.5, 0.18, 3.15), ticks=range(-_DECADES, _DECADES + 1)
    )
    bar.set_ticklabels(["1/100", "1/10", "tolerance", "10 times", "100 times"])
    if worst is not None:
        row, column = divmod(int(np.ravel_multi_index(tuple(worst) or (0,), shape)), columns)
        axes.plot(column, row, "o", ms=13, mfc="none", mec=INK, mew=1.6, clip_on=False)
    starts = np.arange(rows) if is_vector else _tile_rows(shape[:-1], tile[:-1])
    _divide(axes.axhline, [] if is_vector and columns != tile[-1] else starts)
    _divide(axes.axvline, [] if is_vector else range(0, columns, max(tile[-1], 1)))
    ticks = _few(starts if len(starts) > 2 else np.arange(rows))
    labels = [row * columns if is_vector else _index(row, shape[:-1]) for row in ticks]
    axes.set_yticks(ticks, list(map(str, labels)))
    axes.set_xticks(_few(np.arange(0, columns, tile[-1] if 2 * tile[-1] < columns else 1)))
    leading = "axis 0" if len(shape) == 2 else f"axes 0 to {len(shape) - 2}"
    axes.set_ylabel("first index of the row" if is_vector else leading, size=9)
    axes.set_xlabel("position in the row" if is_vector else f"axis {len(shape) - 1}", size=9)
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    return figure


def _wrap(size: int, tile: int) -> int:
    """A vector is shown in rows: of one tile each, unless that gives a single row or column."""
    return tile if 8 <= tile < size else 1 << (size.bit_length() + 1) // 2


def _cells(values: Array, rows: int, columns: int) -> tuple[Array, tuple[int, int]]:
    """The largest value in each cell, and how many rows and columns a cell has."""
    down, across = -(-rows // _MOST_ROWS), -(-columns // _MOST_COLUMNS)
    matrix = np.pad(values.ravel(), (0, rows * columns - values.size)).reshape(rows, columns)
    matrix = np.maximum.reduceat(matrix, np.arange(0, columns, across), 1)
    return np.maximum.reduceat(matrix, np.arange(0, rows, down), 0).astype(np.float64), (down, across)


def _tile_rows(shape: Sequence[int], tile: Sequence[int]) -> Array:
    """The rows at which a tile starts."""
    axis = next((axis for axis, extent in enumerate(tile) if extent > 1), len(shape) - 1)
    starts = np.add.outer(
        np.arange(math.prod(shape[:axis])) * shape[axis], np.arange(0, shape[axis], tile[axis] or 1)
    )
    return starts.ravel() * math.prod(shape[axis + 1 :])


def _divide(line: Any, starts: Any) -> None:
    for start in starts[1:] if len(starts) <= _MOST_GRID_LINES else ():
        line(start - 0.5, color=INK, lw=0.5, alpha=0.45)


def _few(ticks: Array) -> Array:
    return ticks[:: 1 << (max(len(ticks) - 1, 0) // 12).bit_length()]


def _index(row: int, shape: Sequence[int]) -> object:
    index = list(map(int, np.unravel_index(row, shape)))
    return index if len(index) > 1 else index[0]
