"""What the pictures share. They use no pyplot, so they leave the user's own plotting alone."""

from __future__ import annotations

import io
import textwrap
import warnings
from typing import Any

from matplotlib.figure import Figure

INK, FAINT, GRID = "#222222", "#666666", "#E6E6E6"


def new_figure(width: float, height: float, title: str, subtitle: str, footnote: str) -> Figure:
    """A figure whose axes may use all but its top 0.85 and bottom 0.3 inches."""
    figure = Figure(figsize=(width, height), dpi=130, facecolor="white")
    left = 0.15 / width

    def write(y: float, text: str, letters_per_inch: float, lines: int, **style: Any) -> None:
        text = textwrap.fill(text, int(width * letters_per_inch), max_lines=lines, placeholder=" ...")
        figure.text(left, y, text, parse_math=False, **style)

    write(1 - 0.12 / height, title, 9, 1, va="top", size=13, weight="bold", color=INK)
    write(1 - 0.4 / height, subtitle, 14, 2, va="top", size=9.5, color=INK)
    write(0.07 / height, footnote, 19, 2, va="bottom", size=7, color=FAINT)
    return figure


def add_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Any:
    """Axes at a place given in inches, with only a left and a bottom edge."""
    x, y = figure.get_size_inches()
    axes = figure.add_axes((left / x, bottom / y, width / x, height / y), facecolor="white")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(colors=FAINT, labelcolor=INK, labelsize=9)
    return axes


def png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A kernel's name may be in any script.
        figure.savefig(stream, format="png", dpi=figure.dpi, metadata={"Software": None})
    return stream.getvalue()
