"""Delete one flag or barrier at a time from the source of upstream's hand-synchronised examples.

    python -m tools.mutate_upstream CHECKOUT [WORD...]

CHECKOUT is tile-ai/tilelang-ascend at its `ascendc_pto` branch. A mutant that gets no finding and no warning
must have lost that instruction, so that the compiler did not put it back, and must be harmless to the
independent executor of `tools.mutate`. The exit code is 1 if any is not.
"""

from __future__ import annotations

import argparse
import ast
import re
import runpy
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import ascend_sim
from tilelang_ascend.compat import imports
from tilelang_ascend.errors import CompileError, KernelWarning
from tools.mutation.mutants import Subject

# Small sizes at which each loop still goes round at least three times.
EXAMPLES = {
    "elementwise/elementwise_add_pipeline.py": "vec_add_pipeline(32, 64, 32, 64, 8)",
    "reduce/example_reduce_min_pipeline.py": "reduce_min_pipeline(64, 32, 64, 32, 16)",
    "gemm/example_gemm.py": "matmul(32, 32, 96, 32, 32, 32)",
    "simple_fusion/matmul_add.py": "matmul_add(32, 32, 96, 32, 32, 32)",
    "flash_attention/flash_attn_bhsd.py": "flash_attention_fwd(1, 192, 1, 64)",
}
_COLUMNS = ("mutants", "fault", "warning", "harmless", "MISSED", "REPAIRED")
_STATEMENT = re.compile(r"T\.((set|wait)(_cross)?_flag|pipe_barrier|barrier_all|sync_all)")
_INSTRUCTION = re.compile(r"hivm\.hir\.(set_flag|wait_flag|pipe_barrier|sync_block)")


def definitions(source: str) -> list[str]:
    """The lines of a script, blank except for its imports and functions."""
    lines = source.split("\n")
    for node in ast.parse(source).body:
        if not isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef):
            lines[node.lineno - 1 : node.end_lineno] = [""] * len(lines[node.lineno - 1 : node.end_lineno])
    return lines


def deletions(lines: list[str]) -> Iterator[tuple[str, list[str]]]:
    calls = [node for node in ast.walk(ast.parse("\n".join(lines))) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: call.lineno):
        if _STATEMENT.fullmatch(ast.unparse(call.func)):
            edited = [*lines[: call.lineno - 1], " " * call.col_offset + "pass", *lines[call.end_lineno :]]
            yield f"no {ast.unparse(call)} on line {call.lineno}", edited


def compiled(lines: list[str], call: str) -> tuple[Any, int]:
    """The kernel, and how many warnings compiling it gave."""
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file, warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", KernelWarning)
        print(*lines, f"kernel = {call}", sep="\n", file=file, flush=True)
        kernel = runpy.run_path(file.name)["kernel"]
    return kernel, sum(issubclass(warning.category, KernelWarning) for warning in seen)


def subject_of(kernel: Any, orders: int) -> Subject:
    rng = np.random.default_rng(0)
    call = kernel.bind([rng.standard_normal(x.shape).astype(x.dtype) for x in kernel.inputs])
    subject = Subject(kernel.program.hivm, call.arguments, call.blocks)
    if subject.findings(subject.text) or subject.harm(subject.text, orders):
        sys.exit("the kernel is not clean before it is mutated")
    # The slow executor is a judge only where it computes the simulator's values.
    arguments = [x.copy() if isinstance(x, np.ndarray) else x for x in call.arguments]
    ascend_sim.run(subject.text, *arguments, block_dim=call.blocks)
    for index in kernel.out_idx:
        np.testing.assert_allclose(subject.expected[index], arguments[index], rtol=1e-2, atol=1e-2)
    return subject


def tally(source: str, call: str, orders: int, verbose: bool = False) -> Counter[str]:
    lines = definitions(source)
    kernel, usual_warnings = compiled(lines, call)
    subject = subject_of(kernel, orders)

    def outcome_of(mutant: list[str]) -> tuple[str, str]:
        try:
            kernel, warned = compiled(mutant, call)
        except CompileError as error:
            return "fault", error.message
        text = kernel.program.hivm
        if findings := subject.findings(text):
            return "fault" if findings[0].is_fault else "warning", findings[0].kind
        if warned > usual_warnings:
            return "warning", "from the compiler"
        if len(_INSTRUCTION.findall(text)) >= len(_INSTRUCTION.findall(subject.text)):
            return "REPAIRED", "it has as many flags and barriers as before"
        harm = subject.harm(text, orders)
        return ("MISSED", harm) if harm else ("harmless", "no finding")

    counts: Counter[str] = Counter()
    for description, mutant in deletions(lines):
        outcome, reason = outcome_of(mutant)
        counts.update(["mutants", outcome])
        if verbose or outcome.isupper():
            print(f"  {outcome:<9}{description}: {reason}", flush=True)
    return counts


def _print_row(name: str, cells: Any) -> None:
    print(f"{name:<42}" + "".join(f"{cells[column]:>10}" for column in _COLUMNS), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only examples with one in their path")
    parser.add_argument("--orders", type=int, default=24, help="random orders for a mutant with no finding")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every mutant")
    options = parser.parse_args()
    names = [name for name in EXAMPLES if any(word in name for word in options.words or [""])]
    if not names or not all((options.checkout / "examples" / name).is_file() for name in names):
        parser.error(f"{options.checkout} has no such example")

    imports.install()
    _print_row("", {column: column for column in _COLUMNS})
    total: Counter[str] = Counter()
    for name in names:
        source = (options.checkout / "examples" / name).read_text(encoding="utf-8")
        counts = tally(source, EXAMPLES[name], options.orders, options.verbose)
        _print_row(name, counts)
        total += counts
    _print_row(f"all {len(names)}", total)
    return 1 if total["MISSED"] or total["REPAIRED"] else 0


if __name__ == "__main__":
    sys.exit(main())
