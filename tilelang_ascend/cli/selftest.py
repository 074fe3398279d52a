"""`tilelang-ascend selftest`: compare a card with the simulator."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ascend_sim.files import write_whole
from tilelang_ascend.cli.numbers import positive
from tilelang_ascend.errors import UserError
from tilelang_ascend.selftest import report
from tilelang_ascend.selftest.findings import ProbeResult, ProbeStatus, SelftestRun, SelftestSettings
from tilelang_ascend.selftest.supervisor import supervise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", action="store_true", help="run on the card too, and compare")
    parser.add_argument("--chip", help="a chip, or a chip file. With --device, the default is the card's")
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="WORDS", help="the probes with these words in their names"
    )
    parser.add_argument("--runs", type=positive, default=5, help="timed launches of each probe; default: 5")
    parser.add_argument(
        "--timeout", type=positive, default=300, metavar="SECONDS", help="for each probe; default: 300"
    )
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("selftest.md"), metavar="FILE", help="default: selftest.md"
    )


def run(args: argparse.Namespace) -> int:
    if args.out.is_dir() or not args.out.parent.is_dir():
        raise OSError(f"cannot write the report to {args.out}: name a file in a folder that exists")
    settings = SelftestSettings(args.device, args.chip, tuple(args.only), args.runs, args.timeout)
    found = SelftestRun(args.device)

    def show(result: ProbeResult) -> None:
        step = f"[{len(found.results)}/{len(found.names)}]"
        notes = (result.note, result.detail, "its time is far off" * result.is_time_far_off)
        print(f"{step} {result.name}: {result.status}", *filter(None, notes), sep="\n    ", flush=True)

    try:
        supervise(settings, found, show)
    except UserError as error:
        print(f"error: {error.message}", file=sys.stderr)
        return 1
    finally:
        if found.results:
            write_whole(args.out, report.render(found).encode())
            print(*report.summary(found), f"The report is in {args.out}", sep="\n")
    return int(any(each.is_wrong or each.status == ProbeStatus.NOT_RUN for each in found.every_result()))
