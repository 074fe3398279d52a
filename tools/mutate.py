"""Break every example's planned HIVM in every way, and see that the simulator's checks notice.

Each mutant lacks one flag or barrier, lacks both halves of a flag, or has one buffer on top of another.
A mutant without a finding must be harmless to an independent executor that runs the pipes in random legal
orders. The exit code is 1 if any is not.

    python -m tools.mutate [EXAMPLE...]
"""

from __future__ import annotations

import argparse
import importlib
import random
import sys
import warnings
from collections import Counter
from pathlib import Path

from tilelang_ascend.build import as_prim_func, build
from tilelang_ascend.errors import KernelWarning
from tilelang_ascend.options import make_options
from tilelang_ascend.runtime.arguments import bind
from tools.mutation.mutants import Subject


def _examples() -> list[str]:
    """Those that are one kernel and run on the default chip. The slow executor has no vector functions."""
    paths = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
    texts = {path.stem: path.read_text(encoding="utf-8") for path in paths}
    return [name for name, text in texts.items() if "\ndef problem(" in text and "\nCHIP =" not in text]


EXAMPLES = _examples()
_COLUMNS = ("mutants", "fault", "warning", "harmless", "MISSED")


def subject_of(example: str) -> Subject:
    """An example on Ascend910B1, at its small sizes that the tiles do not divide."""
    module = importlib.import_module(f"examples.{example}")
    func, inputs = module.problem(**module.RAGGED)
    program = build(as_prim_func(func), make_options("Ascend910B1", None, planned=True))
    call = bind(program, [len(program.parameters) - 1], inputs)
    return Subject(program.hivm, call.arguments, call.blocks)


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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("examples", nargs="*", metavar="EXAMPLE", help=f"of: {', '.join(EXAMPLES)}")
    parser.add_argument("--orders", type=int, default=24, help="random orders for a mutant with no finding")
    parser.add_argument("--sample", type=int, help="try only this many mutants of each example")
    parser.add_argument("--confirm", action="store_true", help="also count the reported mutants that do harm")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every mutant")
    options = parser.parse_args()

    warnings.simplefilter("ignore", KernelWarning)
    total: Counter[str] = Counter()
    print(f"{'example':<26}" + "".join(f"{column:>10}" for column in _COLUMNS))
    for example in options.examples or EXAMPLES:
        counts = tally(subject_of(example), options)
        total += counts
        print(f"{example:<26}" + "".join(f"{counts[column]:>10}" for column in _COLUMNS), flush=True)
    print(f"{'all':<26}" + "".join(f"{total[column]:>10}" for column in _COLUMNS))
    if options.confirm:
        print(f"{total['confirmed']} of those with a finding also went wrong in the slow executor")
    return 1 if total["MISSED"] else 0


if __name__ == "__main__":
    sys.exit(main())
