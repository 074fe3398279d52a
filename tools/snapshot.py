"""Write the HIVM of many kernels into a folder, to show that a change to the compiler leaves it as it was.

    python -m tools.snapshot before/            # on the old code
    python -m tools.snapshot after/ --against before/
    python -m tools.snapshot after/ --against before/ -k examples,ops-add --every 4

Each kernel is compiled for an A2 and a 950, planned and unplanned. A file also holds the warnings, or the
error. `tools/upstream_suite.py --hivm FOLDER` does the same for TileLang-Ascend's kernels.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import tilelang_ascend as tla
from ascend_sim.mlir import parse
from tilelang_ascend.frontends.hfusion.lowering import Settings, import_module, lower
from tilelang_ascend.options import make_options
from tilelang_ascend.probes import examples, ops
from tools import hfusion_graphs
from tools.library_judge.suites import generated, matmuls

CHIPS = ("Ascend910B1", "Ascend950PR")
_ROOT = str(Path(__file__).resolve().parents[1])


def kernels(chip: str) -> Iterator[tuple[str, Callable[[bool], str]]]:
    """Each kernel's name, and a function from `planned` to its text."""

    def of_suite(suite, name, planned):
        case = suite.case(name, chip)
        return tla.lower(case.function(name), planned=planned, chip=chip, pass_configs=case.pass_configs)

    def of_graph(name, planned):
        graphs = import_module(parse(hfusion_graphs.problem(name, 200, 136).text))
        return lower(graphs, Settings(make_options(chip, planned=planned))).hivm

    numbers = [str(number) for number in range(90)]
    suites = {examples: examples.names(chip), ops: ops.names(chip), generated: numbers, matmuls: numbers[:20]}
    for suite, names in suites.items():
        for name in names:
            yield f"{suite.__name__.split('.')[-1]}-{name}", functools.partial(of_suite, suite, name)
    for name in hfusion_graphs.GRAPHS:
        yield f"hfusion-{name}", functools.partial(of_graph, name)


def outcome(compile: Callable[[], str]) -> str:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tla.KernelWarning)
        try:
            text = compile()
        except tla.CompileError as error:
            text = f"// error: {error.message}\n"
    notes = [f"// warning: {x.message}\n" for x in caught if x.category is tla.KernelWarning]
    return "".join([*notes, text]).replace(_ROOT, "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--against", type=Path, help="name the files that differ from this folder's")
    parser.add_argument("-k", default="", help="only kernels with one of these comma-separated words")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth file")
    args = parser.parse_args()
    os.environ["TILELANG_DISABLE_CACHE"] = "1"
    args.folder.mkdir(parents=True, exist_ok=True)
    chosen = [
        (f"{name.replace(' ', '-')}.{chip}.{form}.mlir", functools.partial(compile, form == "planned"))
        for chip, form in itertools.product(CHIPS, ("planned", "unplanned"))
        for name, compile in kernels(chip)
    ]
    chosen = [each for each in chosen if any(word in each[0] for word in args.k.split(","))][:: args.every]
    different = 0
    for file, compile in chosen:
        (args.folder / file).write_text(text := outcome(compile), encoding="utf-8")
        if args.against and not (args.against / file).exists():
            print(f"new: {file}", flush=True)
        elif args.against and text != (args.against / file).read_text(encoding="utf-8"):
            different += 1
            print(f"differs: {file}", flush=True)
    print(f"{len(chosen)} files" + (f", {different} differ" if args.against else ""))
    return int(different > 0)


if __name__ == "__main__":
    sys.exit(main())
