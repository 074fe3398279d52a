"""`tilelang-ascend calibrate`: fit a chip file to a card's times."""

from __future__ import annotations

import argparse
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

import tilelang_ascend as tla
from ascend_sim.chips import Chip
from ascend_sim.chips.rates import Rates
from ascend_sim.errors import ParseError, UnsupportedError
from ascend_sim.files import write_whole
from tilelang_ascend.calibration import matching, msprof, outcome
from tilelang_ascend.calibration.fit import Recording
from tilelang_ascend.calibration.matching import Measurement
from tilelang_ascend.calibration.msprof import ProfileError, Timing
from tilelang_ascend.cli.numbers import positive
from tilelang_ascend.errors import UserError, held_warnings
from tilelang_ascend.probes import benchmarks
from tilelang_ascend.probes.card import Card

Progress = Callable[[str], None]
_MOST_CLOCK_SPREAD = 1.02


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("profiles", nargs="*", type=Path, metavar="PROFILE", help="a CSV file, or a folder")
    parser.add_argument("--chip", help="the chip that was profiled, or a chip file to start from")
    parser.add_argument(
        "--kernel",
        action="append",
        default=[],
        metavar="FILE[,NAME=VALUE...]",
        help="a profiled kernel, as a saved kernel or an .mlir file, with its sizes and scalars",
    )
    card = parser.add_mutually_exclusive_group()
    card.add_argument("--device", action="store_true", help="time the micro-benchmarks on the card")
    card.add_argument("--launch", action="store_true", help="only launch each once, for msprof to record")
    parser.add_argument("--runs", type=positive, default=9, help="timed launches of each; default: 9")
    parser.add_argument(
        "--fit",
        nargs="+",
        choices=Rates._fields,
        default=outcome.FREE,
        metavar="RATE",
        help="the rates to fit",
    )
    parser.add_argument(
        "-o",
        "--out",
        type=Path,
        default=Path("calibrated.toml"),
        metavar="FILE",
        help="default: calibrated.toml",
    )


def run(args: argparse.Namespace) -> int:
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    try:
        _check(args)
        with console.status("") as status:
            result = _calibrate(args, console, lambda text: status.update(Text(text)))
    except (ProfileError, ParseError, UnsupportedError, UserError) as error:
        hint = f"\nhint: {error.hint}" if isinstance(error, UserError) and error.hint else ""
        print(f"error: {error.message if isinstance(error, UserError) else error}{hint}", file=sys.stderr)
        return 1
    if result is not None:
        _show(result, console)
        write_whole(args.out, result.chip_file().encode())
        console.print(f"Wrote {args.out}. Pass it as `chip=` or `--chip`.")
    return 0


def _check(args: argparse.Namespace) -> None:
    uses_card = args.device or args.launch
    if uses_card == bool(args.profiles) or (uses_card and args.kernel):
        raise ProfileError(
            "give either msprof's CSV files, or --device to run the micro-benchmarks on a card"
        )
    if args.profiles and not args.chip:
        raise ProfileError("a profile does not name its chip, so pass --chip. `npu-smi info` shows the name")
    if args.out.suffix.lower() != ".toml" or args.out.is_dir() or not args.out.parent.is_dir():
        raise ProfileError(f"cannot write {args.out}: name a .toml file in a folder that exists")
    if args.chip and Path(args.chip).resolve() == args.out.resolve():
        raise ProfileError(f"{args.out} is the chip file to start from. Choose another name with --out")


def _calibrate(args: argparse.Namespace, console: Console, progress: Progress) -> outcome.Calibration | None:
    if args.profiles:
        chip = tla.get_chip(args.chip)
        measurements, known = _from_profiles(args, chip, console, progress)
    else:
        card = Card(args.chip)
        chip, known = card.chip, {}
        measurements = _from_card(card, args.runs if args.device else 0, progress)
        if args.launch:
            console.print(f"Launched {len(benchmarks.benchmarks(chip))} benchmarks for {chip.target}.")
            return None
    result = outcome.calibrate(measurements, chip, args.fit, known, progress)
    if not result.uncertainties:
        raise ProfileError(f"no time of these kernels depends much on {', '.join(args.fit)}")
    return result


def _from_card(card: Card, runs: int, progress: Progress) -> list[Measurement]:
    measurements = []
    for name, make in benchmarks.benchmarks(card.chip).items():
        progress(f"running {name}")
        with held_warnings():
            func = make()
            kernel = tla.compile(func, chip=card.chip, device="npu")
        launch = partial(kernel, *map(card.upload, benchmarks.zeros(func)))
        try:
            launch()
            card.synchronize()
            if runs:
                measurements.append(
                    Measurement(name, matching.replay(kernel, func), card.time_us(launch, runs))
                )
        except RuntimeError as error:
            reason = getattr(error, "message", error)
            hint = "`tilelang-ascend selftest --device` shows what works on this card"
            raise UserError(f"{name} failed on the card: {reason}", hint=hint) from None
    return measurements


def _from_profiles(
    args: argparse.Namespace, chip: Chip, console: Console, progress: Progress
) -> tuple[list[Measurement], dict[str, float]]:
    files = msprof.find_files(args.profiles)
    timings = [timing for file in files for timing in msprof.read_timings(file)]
    kernels = [_kernel(word, chip) for word in dict.fromkeys(args.kernel)]
    measurements, unknown = matching.match(timings, kernels, chip, progress)
    used = [timing for each in measurements for timing in each.timings]
    console.print(f"Launches read: {len(timings):,}. Used: {len(used):,}. Kernels: {len(measurements)}.")
    if not measurements:
        raise ProfileError(
            f"no kernel in the profiles is known. They name {_commonest(unknown)}. Pass your own kernels "
            "with --kernel, or profile `tilelang-ascend calibrate --launch`"
        )
    if unknown:
        console.print(f"Not used, since their code is not known: {_commonest(unknown)}.")
    for kernel in kernels:
        if not any(each.replay is kernel for each in measurements):
            console.print(f"No launch is of the kernel {kernel.launch.name!r}.")
    return measurements, _recorded_clock(used)


def _commonest(names: Counter[str]) -> str:
    listed = ", ".join(ascii(name[:60]) for name, _ in names.most_common(4))
    return listed + f" and {len(names) - 4} more" * (len(names) > 4)


def _recorded_clock(timings: Sequence[Timing]) -> dict[str, float]:
    clocks = sorted((t for t in timings if t.clock_mhz), key=lambda t: t.clock_mhz or 0)
    figures = [timing.clock_mhz or 0 for timing in clocks]
    if figures and figures[-1] > figures[0] * _MOST_CLOCK_SPREAD:
        raise ProfileError(
            f"{clocks[0].place} ran at {figures[0]} MHz, but {clocks[-1].place} at {figures[-1]} MHz. "
            "Leave out the launches on another card, or on one that was throttled"
        )
    return {"clock_mhz": float(statistics.median(figures))} if figures else {}


def _kernel(word: str, chip: Chip) -> Recording:
    path, *settings = [word] if Path(word).exists() else word.split(",")
    named = {}
    for setting in settings:
        name, _, value = (part.strip() for part in setting.partition("="))
        named[name] = _value(value, f"{setting!r} of --kernel {path}")
    return matching.read_kernel(Path(path), chip, named)


def _value(word: str, label: str) -> Any:
    try:
        if word.endswith(".npy"):
            return np.load(word)
        return int(word) if word.lstrip("+-").isdecimal() else float(word)
    except (ValueError, EOFError):
        raise ProfileError(f"{label} should be a name, `=`, and a number or a .npy file") from None


def _show(result: outcome.Calibration, console: Console) -> None:
    kernels = Table("kernel", "measured us", "error before", "error after", "left out", box=None)
    for each in result.comparisons:
        errors = (f"{error:+.1%}" for error in each.errors)
        kernels.add_row(Text(each.name), f"{each.measured_us:,.2f}", *errors, "yes" * each.is_left_out)
    rates = Table("rate", "before", "after", "uncertainty", box=None)
    for name, value in result.constants.items():
        doubt = f"{result.uncertainties[name]:.0%}" if name in result.uncertainties else "recorded"
        rates.add_row(name, f"{getattr(result.base.rates, name):g}", f"{value:g}", doubt)
    console.print(kernels, "", rates, "", sep="\n", soft_wrap=False)
    for is_left_out, which in ((False, "that were fitted"), (True, "left out of the fit")):
        count, before, after = result.mean_errors(is_left_out)
        if count:
            console.print(
                f"Mean error on the kernels {which} ({count}): {before:.1%} before, {after:.1%} after."
            )
    if not count:
        console.print("With fewer than three kernels none is left out, so nothing checks this fit.")
    elif after > before + 0.01:
        console.print("The fit made the kernels that it left out worse. Do not rely on it.")
