"""Compare the timing model with published device timings, and fit its few free constants.

    python tools/calibrate.py                 the errors at the chip files' constants
    python tools/calibrate.py --only bmm      those of the rows whose id starts so, one by one
    python tools/calibrate.py --fit           refit, also with each family left out, and rewrite the chip
                                              files, docs/timing.md and the error that reports quote

It needs the `vendor` extra, and about 4 GB of memory.
"""

import argparse
import json
import re
import sys
from itertools import compress
from pathlib import Path

from calibration import results as report
from calibration import unfitted
from calibration.model import PUBLISHED, Model
from calibration.results import Result
from calibration.rows import Row, kernel_for, read_rows

from ascend_sim.report.accuracy import RESULTS

ROOT = Path(__file__).resolve().parent.parent
CHIP_FILES = {"A2 and A3": "a2.toml", "950PR": "950.toml"}
MX = "950PR, MX formats"


def group_of(row: Row) -> str:
    return MX if row.dtype.startswith("mx") else "950PR" if "950" in row.chip else "A2 and A3"


def progress(text: str) -> None:
    print(f"\r{text:<80}", end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)


def evaluate(model: Model, constants: dict[str, float], family: str | None = None) -> list[Result]:
    use = [family in (None, row.family) for row in model.rows]
    return list(map(Result, compress(model.rows, use), model.predict(constants, use)))


def calibrate(group: str, rows: list[Row], fit: bool) -> tuple[dict[str, float], list[Result], str]:
    """The constants, the results at them, and their account in Markdown."""
    model = Model(rows, kernel_for, progress)
    left_out: dict[str, list[Result]] = {row.family: [] for row in sorted(rows, key=lambda row: row.family)}
    constants = {}
    if fit:
        fitter = model.fitter(PUBLISHED[group])
        constants = fitter.fit([True] * len(rows))
        for family in left_out:
            without = fitter.fit([row.family != family for row in rows])
            left_out[family] = evaluate(model, without, family)
    results = evaluate(model, constants)
    worst = sorted(results, key=lambda result: -abs(result.error))[: max(len(rows) // 14, 4)]
    parts = [f"### {group}", report.by_family(results, left_out), report.ratios_and_sweeps(results)]
    if len({row.chip for row in rows}) > 1:
        parts.append(report.by_chip(results))
    parts += ["These timings have the largest errors:", report.by_row(worst)]
    return constants, results, "\n\n".join(parts)


def check(rows: list[Row], constants: dict[str, float]) -> tuple[list[Result], str]:
    """The same for the rows that are kept out of the fit."""
    results = evaluate(Model(rows, unfitted.stand_in, progress), constants)
    twice = [row for row in rows if row.series in unfitted.ALSO_PLANNED_BY_US]
    return results, report.by_series(
        results, evaluate(Model(twice, unfitted.planned_by_us, progress), constants)
    )


def rewrite(path: Path, pattern: str, text: str) -> None:
    new, count = re.subn(pattern, lambda _: text, path.read_text(encoding="utf-8"), flags=re.M | re.S)
    if count != 1:
        raise SystemExit(f"{path} should have one match of {pattern}, but has {count}")
    path.write_text(new, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--fit", action="store_true", help="refit, and rewrite the files")
    choice.add_argument("--only", nargs="+", metavar="ID", help="show the rows whose id starts so")
    options = parser.parse_args()
    rows, kept_out = read_rows(), read_rows("unfitted.csv")
    if options.only:
        models = (
            Model([row for row in group if row.id.startswith(tuple(options.only))], stand_in, progress)
            for group, stand_in in ((rows, kernel_for), (kept_out, unfitted.stand_in))
        )
        print(report.by_row(result for model in models for result in evaluate(model, {})))
        return

    sections, everything, accuracy, fitted = [], [], {}, {}
    for group in CHIP_FILES:
        fitted[group], results, section = calibrate(
            group, [r for r in rows if group_of(r) == group], options.fit
        )
        sections.append(section)
        everything += results
        accuracy[group] = {"rows": len(results), "mean_error": round(report.mean_error(results), 3)}
    beside = evaluate(
        Model([row for row in rows if group_of(row) == MX], kernel_for, progress), fitted["950PR"]
    )
    note = "These timings are not fitted, and the tables above do not count them."
    sections += [f"### {MX}", note, report.by_row(beside)]
    text = "\n\n".join(sections)
    checked, checked_text = check(kept_out, fitted["A2 and A3"])
    accuracy["950PR"]["kernels"] = "copies, adds and matmuls"
    accuracy["A2 and A3"]["not fitted"] = {
        "rows": len(checked),
        "median_error": round(report.median_error(checked), 3),
    }
    print(f"{text}\n\n### Not fitted\n\n{checked_text}")
    if not options.fit:
        return
    for group, file in CHIP_FILES.items():
        for name, value in fitted[group].items():
            rewrite(
                ROOT / "ascend_sim/chips" / file,
                rf"^{name} = \S+  # fitted",
                f"{name} = {value:g}  # fitted",
            )
    RESULTS.write_text(json.dumps(accuracy, indent=2) + "\n", encoding="utf-8")
    (ROOT / "docs/images/calibration.png").write_bytes(report.plot(everything, checked))
    for name, part in (("results", text), ("unfitted results", checked_text)):
        rewrite(ROOT / "docs/timing.md", rf"(?<=<!-- {name} -->\n).*(?=\n<!-- end of {name} -->)", part)


if __name__ == "__main__":
    main()
