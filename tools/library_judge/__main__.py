"""Run kernels on Huawei's op library, and compare with the simulator. See docs/library-judge.md.

    python -m tools.library_judge examples --chip Ascend950PR
    python -m tools.library_judge generated 0:500 --results results.jsonl
    python -m tools.library_judge script my_kernel.py ARGUMENT...

The exit code is 1 if any launch differs.
"""

from __future__ import annotations

import argparse
import collections
import importlib.util
import runpy
import sys
from pathlib import Path

from ascend_sim import vendor
from ascend_sim.chips import ChipError, get_chip
from tilelang_ascend.probes import examples, ops
from tools.library_judge.judge import compare_case, judging
from tools.library_judge.results import Results
from tools.library_judge.suites import generated, matmuls
from tools.library_judge.verdict import DIFFERENT, SAME, Verdict

_NAMED = {"examples": examples, "ops": ops}
_NUMBERED = {"generated": (generated, "0:2000,100000:100150"), "matmuls": (matmuls, "0:300")}


def number_range(text: str) -> list[str]:
    """`7`, `0:100` or `1:100:2`, or several of those with commas between."""
    parts = ([int(bound) for bound in part.split(":")] for part in text.split(","))
    return [
        str(number) for bounds in parts for number in (bounds if len(bounds) == 1 else range(*bounds[:3]))
    ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m tools.library_judge",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    kept = argparse.ArgumentParser(add_help=False)
    kept.add_argument(
        "--results", type=Path, metavar="FILE", help="add verdicts to this file, and skip those in it"
    )
    suite = argparse.ArgumentParser(add_help=False, parents=[kept])
    suite.add_argument("--chip", action="append", help="may be given twice (default: Ascend910B1)")
    suite.add_argument("--again", action="store_true", help="skip only the cases that were the same")
    suite.add_argument("-v", "--verbose", action="store_true", help="print every kernel, verdict and note")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _NAMED.items():
        command = commands.add_parser(name, parents=[suite], help=module.__doc__)
        command.add_argument(
            "words", nargs="*", metavar="WORD", help="only the cases with one of these in their name"
        )
    for name, (module, default) in _NUMBERED.items():
        command = commands.add_parser(name, parents=[suite], help=module.__doc__)
        command.add_argument(
            "numbers", nargs="?", type=number_range, default=default, help="N, or START:STOP[:STEP]"
        )
    command = commands.add_parser("script", parents=[kept], help="Every launch that a Python program makes.")
    command.add_argument(
        "-m", dest="is_module", action="store_true", help="the program is a module, such as pytest"
    )
    command.add_argument("program")
    command.add_argument("arguments", nargs=argparse.REMAINDER)
    commands.add_parser("table", help="The summary of a file of results.").add_argument("results", type=Path)
    return parser


def _run_suite(options: argparse.Namespace, results: Results) -> None:
    for chip in options.chip or [vendor.DEFAULT_CHIP]:
        if suite := _NAMED.get(options.command):
            names = [
                name for name in suite.names(chip) if any(word in name for word in options.words or [""])
            ]
        else:
            suite, names = _NUMBERED[options.command][0], options.numbers
        chip_name = get_chip(chip).name
        for name in names:
            earlier = results.verdicts.get((options.command, chip_name, name))
            if earlier is not None and (earlier.status == SAME or not options.again):
                continue
            case = suite.case(name, chip)
            verdict = compare_case(name, case, chip)
            results.add(options.command, chip_name, verdict)
            if options.verbose:
                print(case, verdict, *(f"    note: {note}" for note in verdict.notes), sep="\n", flush=True)
            elif verdict.status == DIFFERENT:
                print(verdict, flush=True)


def _run_script(options: argparse.Namespace, results: Results) -> int:
    """Returns whether the program itself failed."""
    counts: collections.Counter[str] = collections.Counter()

    def report(chip: str, verdict: Verdict) -> None:
        counts[verdict.label] += 1
        verdict.label = f"{options.program}: {verdict.label} #{counts[verdict.label]}"
        results.add("script", chip, verdict)

    sys.argv = [options.program, *options.arguments]
    with judging(report):
        try:
            if options.is_module:
                runpy.run_module(options.program, run_name="__main__", alter_sys=True)
            else:
                sys.path.insert(0, str(Path(options.program).resolve().parent))
                runpy.run_path(options.program, run_name="__main__")
        except SystemExit as ending:
            return int(bool(ending.code))
    return 0


def main() -> int:
    parser = _parser()
    options, failed = parser.parse_args(), 0
    if importlib.util.find_spec("ascendnpuir") is None:
        parser.error("the library comes with Huawei's compiler: pip install ascendnpu-ir==1.2.0")
    needed = options.results if options.command == "table" else None
    if options.command == "script" and not options.is_module:
        needed = Path(options.program)
    if needed and not needed.is_file():
        parser.error(f"there is no file {needed}")
    results = Results(options.results)
    if options.command == "script":
        failed = _run_script(options, results)
    elif options.command != "table":
        try:
            _run_suite(options, results)
        except ChipError as error:
            parser.error(str(error))
    print(*results.causes(), results.table(), sep="\n\n")
    return failed or int(any(verdict.status == DIFFERENT for verdict in results.verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
