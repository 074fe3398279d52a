"""What `compare` returns: how a launch's outputs differ from a reference."""

from __future__ import annotations

import base64
import inspect
import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ascend_sim.comparison import tolerance_of
from ascend_sim.debugging import clusters
from ascend_sim.debugging.places import Place
from ascend_sim.debugging.request import BadRequest
from ascend_sim.debugging.trace import KernelTrace
from ascend_sim.debugging.writers import Authorship
from ascend_sim.dtypes import Array
from ascend_sim.files import write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BYTE_FLOATS = 0.25  # The relative tolerance for an output of 8-bit floats.


@dataclass(frozen=True)
class WorstElement:
    """The element that is furthest outside the tolerance. It has no `place` if nothing wrote it."""

    name: str
    index: tuple[int, ...]
    actual: float
    expected: float
    place: Place | None

    file = property(lambda self: self.place and self.place.file)
    line = property(lambda self: self.place and self.place.line)
    block = property(lambda self: self.place and self.place.block)
    loops = property(lambda self: self.place and self.place.loops)
    location = property(lambda self: self.place and self.place.location)

    def __str__(self) -> str:
        values = (x if isinstance(x, int) else f"{x:.6g}" for x in (self.actual, self.expected))
        head = "{}{} = {}, where the reference has {}".format(self.name, list(self.index), *values)
        if self.place is None:
            return f"{head}\n  the kernel never wrote it"
        rows = [head, f"  written at {self.location} in {self.place.when}"]
        return "\n".join([*rows, *[f"      {self.place.source}"] * bool(self.place.source)])


class OutputErrors:
    """One output beside its reference. An element is `wrong` past `atol + rtol * abs(expected)`."""

    def __init__(
        self, name: str, actual: Array, expected: Array, authors: Authorship, rtol: float, atol: float | None
    ) -> None:
        if actual.squeeze().shape != expected.squeeze().shape:
            raise BadRequest(f"{name} has the shape {actual.shape}, and its reference {expected.shape}")
        self.name, self.actual, self.expected = name, actual, expected.reshape(actual.shape)
        ours, theirs = np.atleast_1d(self.actual.astype(np.float64), self.expected.astype(np.float64))
        self._authors = authors._replace(numbers=authors.numbers.reshape(ours.shape))
        is_finite = np.isfinite(theirs)
        # Where terms cancel, the rounding error is that of a typical result, and not of this one.
        typical = (
            float(np.median(np.abs(theirs[is_finite & (theirs != 0)]))) if theirs[is_finite].any() else 0
        )
        self.rtol, self.atol = rtol, 2 * rtol * typical if atol is None else atol
        with np.errstate(all="ignore"):
            gaps = np.abs(ours - theirs)
            if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":  # Doubles hold only 53 bits.
                gaps = np.maximum(gaps, self.actual != self.expected)
            gaps[(ours == theirs) & ~is_finite | np.isnan(ours) & np.isnan(theirs)] = 0
            allowed = self.atol + rtol * np.abs(np.where(is_finite, theirs, 0))
            #: Each error as a multiple of its tolerance, or as it is where none is allowed.
            self._excess = np.nan_to_num(
                np.where(allowed > 0, gaps / allowed, 2 * gaps), nan=np.inf, posinf=np.inf
            )
            wrong = ~(gaps <= allowed)
        self.wrong = wrong.reshape(actual.shape)
        self.count = int(np.count_nonzero(wrong))
        self.max_error = float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
        self.tiles = clusters.wrong_tiles(wrong, self._authors)
        self.clusters = list(clusters.describe(wrong, ours, theirs, self._authors))
        self.worst = self._worst(np.where(wrong, self._excess, -1) if self.count else self._excess)

    def _worst(self, excess: Array) -> WorstElement | None:
        if not excess.size:
            return None
        at = int(excess.argmax())
        index = tuple(map(int, np.unravel_index(at, self.actual.shape)))
        pair = (array.flat[at] for array in (self.actual, self.expected))
        actual, expected = (int(x) if x.dtype.kind in "iu" else float(x) for x in pair)
        number = self._authors.numbers.flat[at]
        return WorstElement(
            self.name, index, actual, expected, self._authors.places[number] if number >= 0 else None
        )

    def heat_map(self) -> Figure:
        """A matplotlib figure of the errors."""
        from ascend_sim.debugging import heat_map

        wrong, is_written = np.atleast_1d(self.wrong), self._authors.numbers >= 0
        is_nan = np.isnan(np.atleast_1d(self.actual).astype(np.float64))
        marks = heat_map.Marks(wrong & is_written & is_nan, wrong & ~is_written)
        worst = self.worst.index if self.worst and self.count else None
        words = "; ".join(self.clusters[:3])
        return heat_map.draw(
            self._excess, marks, clusters.tile_shape(self._authors), worst, self._headline(), words
        )

    def _headline(self) -> str:
        if not self.count:
            return f"{self.name}: all {self.actual.size:,} elements match"
        return f"{self.name}: {self.count:,} of {self.actual.size:,} elements are wrong"

    def __repr__(self) -> str:
        limits = (
            f"the largest error is {self.max_error:.3g}, with rtol={self.rtol:.3g} and atol={self.atol:.3g}"
        )
        rows = [*self.clusters, *f"the worst is {self.worst}".splitlines()] if self.count else []
        return "\n".join([self._headline(), *(f"  {row}" for row in [limits, *rows])])


class Comparison:
    """True if every output matches, and the launch had no fault.

    outputs   an `OutputErrors` for each, by name
    trace     the `KernelTrace` of the launch
    """

    def __init__(self, trace: KernelTrace, outputs: Sequence[OutputErrors]) -> None:
        self.trace, self.outputs = trace, {output.name: output for output in outputs}
        self.ok = trace.fault is None and not any(output.count for output in outputs)
        self._main = max(outputs, key=lambda output: (bool(output.count), output._excess.max(initial=0)))
        self.worst, self.clusters = self._main.worst, self._main.clusters

    def __bool__(self) -> bool:
        return self.ok

    def heat_map(self) -> Figure:
        """Of the output that has the worst element."""
        return self._main.heat_map()

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write comparison.txt, and for each output a heat map, errors_NAME.png."""
        from ascend_sim.report.figures import png

        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / "comparison.txt", f"{self}\n".encode())
        for name, output in self.outputs.items():
            stem = re.sub(r"\W+", "_", name).strip("_")
            write_whole(folder / f"errors_{stem}.png", png(output.heat_map()))
        return folder

    def __repr__(self) -> str:
        trace = self.trace
        parts = [f"{trace.name} {'matches' if self.ok else 'does not match'} its reference"]
        if trace.fault is not None:
            parts += [f"A fault ended the launch, so its outputs may be unfinished.\n{trace.fault}"]
        causes = [] if self.ok else filter(None, (trace.first_nan, trace.first_inf))
        return "\n\n".join(map(str, [*parts, *self.outputs.values(), *causes]))

    def _repr_html_(self) -> str:
        from ascend_sim.report.figures import png

        shown = [output for output in self.outputs.values() if output.count] or [self._main]
        pictures = (base64.b64encode(png(output.heat_map())).decode() for output in shown)
        images = "".join(
            f"<img alt='Heat map' width='760' src='data:image/png;base64,{x}'>" for x in pictures
        )
        return f"<div><pre>{escape(repr(self))}</pre>{images}</div>"


class Pair(NamedTuple):
    name: str
    actual: Array
    expected: Array
    authors: Authorship | None
    """None if the kernel wrote none of it."""


def compared(
    trace: KernelTrace, pairs: Sequence[Pair], text: str, rtol: float | None, atol: float | None
) -> Comparison:
    """By default, floats may differ by the rounding of the narrowest type that the kernel's `text` has."""
    rounding, outputs = tolerance_of(re.sub(r'"[^"]*"', "", text)), []  # Names of files are not types.
    for name, actual, expected, authors in pairs:
        if expected.dtype.kind in "OSUc":
            raise BadRequest(f"the reference for {name} is not an array of real numbers")
        usual = 0.0 if actual.dtype.kind in "iub" else max(rounding, _BYTE_FLOATS * (actual.itemsize == 1))
        authors = authors or Authorship(np.full(actual.shape, -1), ())
        outputs.append(
            OutputErrors(name, actual.copy(), expected, authors, usual if rtol is None else rtol, atol)
        )
    return Comparison(trace, outputs)


def copy_of(value: Any) -> Any:
    """Of an argument, which may be a NumPy array, a torch tensor or a number."""
    return (
        value.copy() if isinstance(value, np.ndarray) else value.clone() if hasattr(value, "clone") else value
    )


def check_tolerances(*tolerances: float | None) -> None:
    if any(
        x is not None and not (isinstance(x, int | float | np.number) and 0 <= x < math.inf)
        for x in tolerances
    ):
        raise BadRequest(f"rtol and atol must be numbers of at least 0, not {tolerances}")


def expected_outputs(
    reference: Any, arguments: Mapping[str, Any], outputs: Sequence[str], write_only: Collection[str]
) -> dict[str, Any]:
    """What the outputs should hold, by name. `arguments` are copies of those of the call.

    `reference` is the answer, or a function that gives it or that writes it into its arguments.
    """
    answer = reference
    if callable(reference):
        inputs = [value for name, value in arguments.items() if name not in write_only]
        answer = reference(
            *(arguments.values() if _needs(reference, len(arguments), len(inputs)) else inputs)
        )
        if answer is None and all(name in arguments for name in outputs):
            answer = [arguments[name] for name in outputs]
    if isinstance(answer, Mapping):
        named = {str(name).lstrip("%"): value for name, value in answer.items()}
    else:
        values = [] if answer is None else list(answer) if isinstance(answer, list | tuple) else [answer]
        named = dict(zip(outputs, values, strict=False)) if len(values) == len(outputs) else {}
    named = {name: value for name, value in named.items() if value is not None}
    if not named or not named.keys() <= set(outputs):
        raise BadRequest(
            f"the reference must give {', '.join(outputs) or 'the outputs, but the kernel has none'}: one "
            "array for each, in order, or a dict with some of them by name"
        )
    return named


def _needs(function: Callable[..., Any], everything: int, fewer: int) -> bool:
    """Whether to call it with all the arguments, and not with the inputs alone."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A builtin, such as torch.matmul, is a function of the inputs.
        return False
    required = [x for x in parameters if x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD]
    return fewer < len(required) <= everything
