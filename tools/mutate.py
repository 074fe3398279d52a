"""Break every example's planned HIVM in every way, and see that the simulator's checks notice.

Each mutant lacks one flag, barrier or dcci, lacks both halves of a flag, or has two buffers overlap.
A mutant without a finding must be harmless to an independent executor that runs the pipes in random legal
orders. The exit code is 1 if any is not.

    python -m tools.mutate [EXAMPLE...] [--chip CHIP]
"""

from __future__ import annotations

import argparse
import random
import sys
import warnings
from collections import Counter

import numpy as np

import ascend_sim
from tilelang_ascend.build import as_prim_func, build
from tilelang_ascend.errors import KernelWarning
from tilelang_ascend.options import make_options
from tilelang_ascend.probes import examples
from tilelang_ascend.runtime.arguments import bind
from tools.mutation.mutants import Subject

CHIPS = ("Ascend910B1", "Ascend950PR_9589")
_COLUMNS = ("mutants", "fault", "warning", "harmless", "MISSED")


def subject_of(example: str, chip: str = CHIPS[0]) -> Subject:
    """An example at its small sizes that the tiles do not divide."""
    case = examples.case(example, chip)
    program = build(as_prim_func(case.kernel), make_options(chip, None, planned=True))
    outputs = [index % len(program.entry.parameters) for index in case.out_idx]
    call = bind(program.entry, outputs, case.arguments)
    subject = Subject(program.hivm, call.arguments, call.blocks)
    # The slow executor is a judge only where it computes the right values. The tests check the simulator's.
    call = bind(program.entry, outputs, case.arguments)
    ascend_sim.run(program.hivm, *call.arguments, block_dim=call.blocks)
    for index in outputs:
        result, expected = subject.expected[index].ravel(), call.outputs[index].ravel()
        np.testing.assert_allclose(result, expected, **examples.module_of(example).TOLERANCE)
    return subject


def tally(subject: Subject, options: argparse.Namespace) -> Counter[str]:
    if subject.findings(subject.text) or subject.harm(subject.text, options.orders):
        sys.exit("the kernel is not clean before it is mutated")
    mutants = subject.mutants()
    if options.sample is not None and options.sample < len(mutants):
        mutants = random.Random(0).sample(mutants, options.sample)
    counts = Counter(mutants=len(mutants))
    for mutant in mutants:
        findings = subject.findings(mutant.text)
        harm = subject.harm(mutant.text, options.orders) if options.confirm or not findings else None
        if findings:
            outcome = "fault" if findings[0].is_fault else "warning"
            counts["confirmed"] += harm is not None
        else:
            outcome = "MISSED" if harm else "harmless"
        counts[outcome] += 1
        if options.verbose or outcome == "MISSED":
            kinds = ", ".join(sorted({finding.kind for finding in findings}))
            print(f"  {outcome:<9}{mutant.description}: {kinds or 'no finding'}; {harm or ''}".rstrip("; "))
    return counts


def _print_row(name: str, counts: Counter[str]) -> None:
    print(f"{name:<26}" + "".join(f"{counts[column]:>10}" for column in _COLUMNS), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("examples", nargs="*", metavar="EXAMPLE", help="names from examples/ (default: all)")
    parser.add_argument("--chip", help=f"default: {' and '.join(CHIPS)}")
    parser.add_argument("--orders", type=int, default=24, help="random orders for a mutant with no finding")
    parser.add_argument("--sample", type=int, help="try only this many mutants of each example")
    parser.add_argument("--confirm", action="store_true", help="also count the reported mutants that do harm")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every mutant")
    options = parser.parse_args()

    if unknown := set(options.examples) - {name for chip in CHIPS for name in examples.names(chip)}:
        parser.error(f"there is no example {min(unknown)!r}")
    warnings.simplefilter("ignore", KernelWarning)
    total: Counter[str] = Counter()
    for chip in [options.chip] if options.chip else CHIPS:
        rows = [name for name in examples.names(chip) if name in (options.examples or [name])]
        print(f"{chip:<26}" + "".join(f"{column:>10}" for column in _COLUMNS))
        on_chip: Counter[str] = Counter()
        for example in rows:
            try:
                subject = subject_of(example, chip)
            except NotImplementedError as gap:
                print(f"{example:<26}not mutated: {gap}", flush=True)
                continue
            counts = tally(subject, options)
            on_chip += counts
            _print_row(example, counts)
        _print_row("all", on_chip)
        total += on_chip
    if not total["mutants"]:
        parser.error("no example of these names runs on this chip")
    if options.confirm:
        print(f"{total['confirmed']} of those with a finding also went wrong in the slow executor")
    return 1 if total["MISSED"] else 0


if __name__ == "__main__":
    sys.exit(main())
