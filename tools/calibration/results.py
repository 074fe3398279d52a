"""The errors of a set of predictions, as Markdown tables and as a plot."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import mean, median
from typing import NamedTuple

from ascend_sim.report.figures import FAINT, GRID, add_axes, new_figure, png

from .model import Prediction
from .rows import SWEEPS, Row

_TOP = 100  # percent


class Result(NamedTuple):
    row: Row
    prediction: Prediction

    @property
    def error(self) -> float:
        return self.prediction.time_us / self.row.time_us - 1

    def ratio_errors(self) -> dict[str, float]:
        return {
            pipe: abs(self.prediction.utilization[pipe] - ratio) for pipe, ratio in self.row.ratios().items()
        }


def mean_error(results: Iterable[Result]) -> float:
    return mean(abs(result.error) for result in results)


def median_error(results: Iterable[Result]) -> float:
    return median(abs(result.error) for result in results)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def by_family(results: list[Result], left_out: dict[str, list[Result]]) -> str:
    groups = {family: [r for r in results if r.row.family == family] for family in left_out} | {
        "all": results
    }
    left_out = left_out | {"all": [r for group in left_out.values() for r in group]}
    return table(
        ("kind of kernel", "timings", "mean error", "bias", "mean error when left out of the fit"),
        (
            (*_errors(name, group), f"{mean_error(left_out[name]):.1%}" if left_out[name] else "not refitted")
            for name, group in groups.items()
        ),
    )


def by_chip(results: list[Result]) -> str:
    chips = sorted({result.row.chip for result in results})
    rows = (_errors(chip, [r for r in results if r.row.chip == chip]) for chip in chips)
    return table(("chip", "timings", "mean error", "bias"), rows)


def _errors(name: str, group: list[Result]) -> tuple[object, ...]:
    return name, len(group), f"{mean_error(group):.1%}", f"{mean(r.error for r in group):+.1%}"


def by_row(results: Iterable[Result]) -> str:
    return table(
        ("id", "kernel", "measured µs", "predicted µs", "error"),
        (
            (
                r.row.id,
                _describe(r.row),
                f"{r.row.time_us:,.1f}",
                f"{r.prediction.time_us:,.1f}",
                f"{r.error:+.0%}",
            )
            for r in results
        ),
    )


def _describe(row: Row) -> str:
    notes = [note for note in row.notes.split("; ") if "_ratio" not in note and "roofline" not in note]
    return f"{row.op}, {row.dtype.split()[0]}, {row.shape}; {'; '.join(notes[:2])}"


def by_series(results: Sequence[Result], planned_by_us: Sequence[Result]) -> str:
    """The errors of the unfitted rows, and those of the same kernels as our compiler plans them."""

    def spread(errors: Sequence[float]) -> str:
        if len(errors) < 2:
            return "".join(f"{error:+.0%}" for error in errors)
        return f"{mean(map(abs, errors)):.0%} ({min(errors):+.0%} to {max(errors):+.0%})"

    def line(name: str, group: Sequence[Result], again: Sequence[Result]) -> tuple[object, ...]:
        return name, len(group), *(spread([r.error for r in g]) for g in (group, again))

    lines = [
        line(name, *([r for r in group if r.row.series == name] for group in (results, planned_by_us)))
        for name in dict.fromkeys(result.row.series for result in results)
    ]
    header = ("series", "timings", "error", "error when our compiler plans the kernel")
    errors = table(header, [*lines, line("all", results, ())])
    return f"{errors}\n\nThe median error is {median_error(results):.0%}."


def ratios_and_sweeps(results: list[Result]) -> str:
    errors = [(pipe, error) for result in results for pipe, error in result.ratio_errors().items()]
    by_id = {result.row.id: result for result in results}
    regrets = {}
    for sweep in ([by_id[name] for name in names] for names in SWEEPS if set(names) <= set(by_id)):
        fastest = min(result.prediction.time_us for result in sweep)
        # Of tilings predicted alike, the user might pick any, so the slowest counts.
        picked = max(
            (r for r in sweep if r.prediction.time_us <= fastest * 1.0001), key=lambda r: r.row.time_us
        )
        regrets[picked.row.id] = picked.row.time_us / min(result.row.time_us for result in sweep) - 1
    lines = []
    if errors:
        lines.append(
            f"The {len(errors)} published pipe ratios are off by {mean(e for _, e in errors):.3f} on average"
            f" ({mean(e for pipe, e in errors if 'scalar' not in pipe):.3f} without the scalar unit's)."
        )
    if regrets:
        misses = [f"{name} by {regret:.1%}" for name, regret in regrets.items() if regret > 0.05]
        lines.append(
            f"In {len(regrets) - len(misses)} of {len(regrets)} published sweeps, the tiling predicted"
            " fastest is within 5% of the measured best."
            + f" The misses: {', '.join(misses)}."
            * bool(misses)
        )
    return "\n".join(lines)


def plot(results: list[Result], unfitted: list[Result]) -> bytes:
    subtitle = "Each point is a device timing that others published. The band is 10% either way."
    figure = new_figure(
        9,
        4.7,
        "Predicted against measured time",
        subtitle,
        f"Hollow points are the Ascend 950PR. Errors above {_TOP}% are drawn at {_TOP}%.",
    )
    times, errors = add_axes(figure, 0.8, 0.8, 3.1, 3.1), add_axes(figure, 4.8, 0.8, 4.0, 3.1)
    for family, colour in (("copy", "#0072B2"), ("elementwise", "#E69F00"), ("gemm", "#009E73")):
        group = [result for result in results if result.row.family == family]
        measured = [result.row.time_us for result in group]
        style = {
            "s": 16,
            "edgecolors": colour,
            "facecolors": ["none" if "950" in r.row.chip else colour for r in group],
        }
        times.scatter(measured, [result.prediction.time_us for result in group], label=family, **style)
        errors.scatter(measured, [100 * result.error for result in group], **style)
    measured, style = (
        [r.row.time_us for r in unfitted],
        {"s": 16, "marker": "x", "color": "#CC79A7", "linewidths": 0.9},
    )
    times.scatter(measured, [r.prediction.time_us for r in unfitted], label="not fitted", **style)
    errors.scatter(measured, [min(100 * r.error, _TOP) for r in unfitted], **style)
    times.axline((10, 10), (100, 100), color=FAINT, linewidth=0.7, zorder=0)
    times.set(xscale="log", yscale="log", xlabel="measured (µs)", ylabel="predicted (µs)")
    times.legend(frameon=False, fontsize=9)
    errors.axhspan(-10, 10, color=GRID, zorder=0)
    errors.axhline(0, color=FAINT, linewidth=0.7, zorder=0)
    errors.set(xscale="log", xlabel="measured (µs)", ylabel="error (%)")
    return png(figure)
