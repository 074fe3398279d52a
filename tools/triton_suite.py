"""Run Triton-Ascend's own tests and tutorials, unedited and with all checks on, and print the tables.

    python -m tools.triton_suite CHECKOUT --results results.jsonl pytest_ut tutorials
    python -m tools.triton_suite CHECKOUT --results results.jsonl generalization_cases --sample 0.01
    python -m tools.triton_suite CHECKOUT --results results.jsonl pytest_ut --failed -k atomic -v

CHECKOUT is a clone of triton-lang/triton-ascend at its `release/3.2.x` branch. Nothing is written into it.
A run goes on where --results ends. With no suite, the command only prints the tables.
"""

import argparse
import collections
import contextlib
import gc
import json
import multiprocessing
import os
import random
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pytest

from tools.suite_runner import describe, read

SUITES = ("pytest_ut", "tutorials", "generalization_cases")
# Some tutorials catch their own failed comparisons, and only say so.
SAYS_IT_FAILED = re.compile(r"^.*(\bFAIL\b|\[ERROR\]|error rate: (?!0\.0$)).*$", re.MULTILINE)


class TimedOut(BaseException):
    """No Exception, so that a test cannot catch it."""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=lambda path: Path(path).resolve() / "ascend" / "examples")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=" or ".join(SUITES))
    parser.add_argument("--results", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("-k", default="", help="only files whose path has one of these comma-separated words")
    parser.add_argument("--failed", action="store_true", help="run again what --results lists as failed")
    parser.add_argument("--sample", type=float, default=1.0, help="the share of the cases to run")
    parser.add_argument("--seed", default="0", help="of the sample, and of each case's data")
    parser.add_argument("--cases", default="", help="only tests whose name matches this pattern")
    parser.add_argument("--timeout", type=float, default=1800, help="CPU seconds for each case")
    parser.add_argument("-v", "--verbose", action="store_true", help="print whole error messages")
    args = parser.parse_intermixed_args()
    if missing := [name for name in args.suites if not (args.checkout / name).is_dir()]:
        parser.error(f"{args.checkout} has no {missing[0]}")
    if args.suites and "tilelang_ascend.compat.imports" not in sys.modules:
        command = [sys.executable, "-m", "tilelang_ascend.cli", "run", "-m", "tools.triton_suite"]
        return subprocess.call([*command, *sys.argv[1:]])
    if args.suites:
        run_files(args)
    print_tables(read(args.results), args)
    return 0


def warm_up():
    """Each file gets a fork of this process, so what is loaded here is loaded once."""
    import torch
    import torch_npu  # noqa: F401

    from tools.triton_kernels import matmul, softmax

    ones = torch.ones(32, 32, dtype=torch.float16).npu()
    torch.testing.assert_close(matmul(ones, ones), ones * 32)
    softmax(ones.bfloat16())
    gc.freeze()
    sys.dont_write_bytecode = True
    os.environ |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def run_files(args):
    warm_up()
    earlier = read(args.results)
    for suite in args.suites:
        for path in sorted((args.checkout / suite).glob("*.py" if suite == "tutorials" else "test_*.py")):
            name = f"{suite}/{path.name}"
            known = {case: record for case, record in earlier.items() if case.partition("::")[0] == name}
            done = {case for case, record in known.items() if not (args.failed and record["error"])}
            is_over = name in done or (args.failed and len(done) == len(known))
            if is_over or not any(word in name for word in args.k.split(",")):
                continue
            print(name, file=sys.stderr, flush=True)
            recorder = Recorder(args, name, done, known.keys() if args.failed and name not in known else None)
            with tempfile.TemporaryDirectory() as folder:
                child = multiprocessing.get_context("fork").Process(
                    target=run_file, args=(path, folder, recorder)
                )
                child.start()
                child.join()
            if child.exitcode != 0:
                recorder.write(name, f"ended with status {child.exitcode}")


def run_file(path, folder, recorder):

    os.chdir(folder)
    with open("output.txt", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    if path.name.startswith("test_"):
        options = ["-o", "addopts=", "-o", f"cache_dir={folder}", "-p", "xdist.plugin", "--assert=plain"]
        pytest.main([str(path), "-q", "--tb=no", *options], [recorder])
        return
    sys.argv, problem = [str(path)], ""
    try:
        with recorder.running(recorder.file):
            runpy.run_path(str(path), run_name="__main__")
    except (Exception, TimedOut) as error:
        problem = describe(error)
    sys.stdout.flush()
    if not problem and (
        said := SAYS_IT_FAILED.search(Path(folder, "output.txt").read_text(errors="replace"))
    ):
        problem = f"it prints: {said[0].strip()}"
    recorder.write(recorder.file, problem)


def cpu_seconds():
    return sum(os.times()[:4])


class Recorder:
    """Writes each case's outcome. It is a pytest plugin too."""

    def __init__(self, args, file, done, only):
        self.args, self.file, self.done, self.only = args, file, done, only
        self.started, self.warnings = cpu_seconds(), []

    @contextlib.contextmanager
    def running(self, case):
        import numpy as np
        import torch

        def time_out(*_):
            raise TimedOut(f"over {self.args.timeout:g} CPU seconds")

        seed = random.Random(self.args.seed + case).getrandbits(32)
        for seeder in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seeder(seed)
        signal.signal(signal.SIGPROF, time_out)
        signal.setitimer(signal.ITIMER_PROF, self.args.timeout)
        self.started = cpu_seconds()
        try:
            with warnings.catch_warnings(record=True) as self.warnings:
                yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def write(self, case, error, skipped=False):
        notes = [str(each.message) for each in self.warnings if each.category.__name__ == "KernelWarning"]
        record = {
            "case": case,
            "error": error,
            "skipped": skipped,
            "warnings": notes[:4],
        }
        seconds = max(cpu_seconds() - self.started, 0.0)  # A fork's clock starts again.
        with self.args.results.open("a") as results:
            results.write(json.dumps(record | {"seconds": seconds}) + "\n")
        self.started, self.warnings = cpu_seconds(), []

    def case_of(self, item):
        return f"{self.file}::{item.nodeid.partition('::')[2]}"

    def is_wanted(self, case):
        is_drawn = random.Random(case + self.args.seed).random() < self.args.sample
        return is_drawn and re.search(self.args.cases, case) and (self.only is None or case in self.only)

    def pytest_collection_modifyitems(self, items):
        wanted = [item for item in items if self.is_wanted(self.case_of(item))]
        items[:] = [item for item in wanted if self.case_of(item) not in self.done]

    def pytest_collectreport(self, report):
        if report.failed:
            self.write(self.file, report.longreprtext.strip().splitlines()[-1].removeprefix("E").strip())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        with self.running(self.case_of(item)):
            return (yield)

    def pytest_runtest_makereport(self, item, call):
        if call.when == "call" or call.excinfo:
            is_skipped = bool(call.excinfo) and call.excinfo.typename in ("Skipped", "XFailed")
            error = describe(call.excinfo.value) if call.excinfo and not is_skipped else ""
            self.write(self.case_of(item), error, is_skipped)


def print_tables(results, args):
    print("| Suite | Cases run | Skip themselves | Pass | Of those, with a warning | Fail | CPU seconds |")
    print("|---" * 7 + "|")
    for suite in SUITES:
        if records := [record for case, record in results.items() if case.startswith(suite)]:
            skipped, failed = (sum(bool(record[key]) for record in records) for key in ("skipped", "error"))
            passed = len(records) - skipped - failed
            warned = sum(bool(record["warnings"]) and not record["error"] for record in records)
            share = f"{passed} ({passed / max(passed + failed, 1):.1%})"
            seconds = sum(record["seconds"] for record in records)
            print(
                f"| `{suite}` | {len(records)} | {skipped} | {share} | {warned} | {failed} | {seconds:.0f} |"
            )
    causes = collections.defaultdict(list)
    for case, record in sorted(results.items()):
        if record["error"] and any(word in case for word in args.k.split(",")):
            problem = re.sub(r"\n///-+\S+\n.*?error:\n", "", record["error"]).replace(f"{args.checkout}/", "")
            headline = re.sub(r"\S*py\W*\d+|[-\d.]+", "", problem.splitlines()[0])[:70]
            causes[case.partition("::")[0], headline].append((case, problem))
    for cases in causes.values():
        case, problem = cases[0]
        others = f" and {len(cases) - 1} more" if cases[1:] else ""
        print(f"\n{case}{others}\n    {problem if args.verbose else problem.splitlines()[0]}")


if __name__ == "__main__":
    sys.exit(main())
