"""Run TileLang-Ascend's own tests and examples, unedited and with all checks on, and print the table.

    python tools/upstream_suite.py CHECKOUT --results results.jsonl
    python tools/upstream_suite.py CHECKOUT --results results.jsonl --failed -v

CHECKOUT is a clone of tile-ai/tilelang-ascend at its `npuir` branch. Nothing is written into it.
Every kernel that a passing case compiles also goes to Huawei's compiler, planned and unplanned.
With `--judge FILE`, its launches also run on Huawei's op library: see docs/library-judge.md.
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.parse
from pathlib import Path

TESTS = "testing/npuir"
LEFT_OUT = {"broken", "torch_tl_ops", "inference"}  # filed as broken, prebuilt binaries, model weights


def main():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=lambda path: Path(path).resolve())
    parser.add_argument("--results", type=lambda path: Path(path).resolve(), help="keep the outcomes here")
    parser.add_argument("--judge", type=lambda path: Path(path).resolve(), help="keep library verdicts here")
    parser.add_argument("--hivm", type=lambda path: Path(path).resolve(), help="write each case's HIVM here")
    parser.add_argument("--only", choices=["tests", "examples", "table"], help="`table` runs nothing")
    parser.add_argument("-k", default="", help="only files whose path has one of these comma-separated words")
    parser.add_argument("--failed", action="store_true", help="skip what --results lists as passed")
    parser.add_argument("--timeout", type=float, default=1200, help="seconds for each file")
    parser.add_argument("-v", "--verbose", action="store_true", help="print whole error messages")
    args = parser.parse_args()
    if not (args.checkout / TESTS).is_dir():
        parser.error(f"{args.checkout} has no {TESTS}; is it on the npuir branch?")
    if args.only != "table" and "tilelang_ascend.compat.imports" not in sys.modules:
        command = [sys.executable, "-m", "tilelang_ascend.cli", "run", *sys.argv]
        return subprocess.call(command, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TILELANG_CACHE_DIR"] = scratch  # the tests clear the cache
        args.results = args.results or Path(scratch) / "results.jsonl"
        if args.only != "table":
            run_files(args)
        print_table(read(args.results), args)
    if judged := judge_results(args.judge):
        print("", *judged.causes(), judged.table(), sep="\n\n")
    return 0


def judge_results(path):
    if path is None:
        return None
    from tools.library_judge.results import Results

    return Results(path)


def read(path):
    """The latest outcome of each case. A file's own entry lasts only until its cases report."""
    results = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        record = json.loads(line)
        results.pop(record["case"].partition("::")[0], None)
        results[record["case"]] = record
    return results


def warm_up():
    """Each file gets a fork of this process, so what is loaded here is loaded once."""
    import pytest  # noqa: F401
    import tilelang
    import tilelang.language as T
    import torch

    import tools.vendor_checks  # noqa: F401

    @T.prim_func
    def move(A: T.Tensor((64,)), B: T.Tensor((64,))):
        with T.Kernel(1):
            tile = T.alloc_ub((64,), "float32")
            T.copy(A, tile)
            T.copy(tile, B)

    ones = torch.ones(64).npu()
    torch.testing.assert_close(tilelang.compile(move, out_idx=[1])(ones), ones)


def run_files(args):
    warm_up()
    files = [] if args.only == "examples" else sorted((args.checkout / TESTS).rglob("test_*.py"))
    files += [] if args.only == "tests" else sorted((args.checkout / "examples").rglob("*.py"))
    judged = judge_results(args.judge)
    earlier = read(args.results) if args.failed else {}
    for path in files:
        name = path.relative_to(args.checkout).as_posix()
        if LEFT_OUT & set(name.split("/")) or not any(word in name for word in args.k.split(",")):
            continue
        known = {case: r for case, r in earlier.items() if case.partition("::")[0] == name}
        passed = {case for case, r in known.items() if not r["error"] and not r["vendor"]}
        if known and len(passed) == len(known):
            continue
        print(name, file=sys.stderr, flush=True)
        recorder = Recorder(args.results, name, passed, judged, args.hivm)
        with tempfile.TemporaryDirectory() as folder:
            child = multiprocessing.get_context("fork").Process(
                target=run_file, args=(path, folder, recorder)
            )
            child.start()
            child.join(args.timeout)
            if child.exitcode != 0:
                problem = f"ended with status {child.exitcode}" if child.exitcode else "timed out"
                child.kill()
                child.join()
                recorder.write(name, problem)


def run_file(path, folder, recorder):
    os.chdir(folder)
    with open("output.txt", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    recorder.watch_compiler()
    with recorder.judging():
        run_cases(path, recorder)


def run_cases(path, recorder):
    import pytest

    if recorder.file.startswith(TESTS):
        pytest.main([str(path), "-q", "-o", "addopts=", "-p", "no:cacheprovider", "--tb=no"], [recorder])
        return
    sys.argv = [str(path)]
    sys.path.insert(0, str(path.parent))
    problem = ""
    try:
        runpy.run_path(str(path), run_name="__main__")
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            problem = describe(error)
    recorder.write(recorder.file, problem)


def describe(error):
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = "\n".join(f"  at {frame.filename}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__}: {error}\n{places}"


class Recorder:
    """Writes each case's outcome, with the vendor's verdict on its kernels. It is a pytest plugin too."""

    def __init__(self, results, file, skipped, judged, hivm):
        self.results, self.file, self.skipped, self.judged, self.hivm = results, file, skipped, judged, hivm
        self.kernels, self.verdicts = [], []
        self.started = 0.0

    def watch_compiler(self):
        from tilelang_ascend import api

        new_kernel = api.new_kernel

        def build_and_keep(kind, func, options, out_idx):
            self.kernels.append((func, options))
            return new_kernel(kind, func, options, out_idx)

        api.new_kernel = build_and_keep

    def judging(self):
        """Sends each launch to the library judge, if there is a file for its verdicts."""
        if self.judged is None:
            return contextlib.nullcontext()
        from tools.library_judge import judging

        return judging(lambda chip, verdict: self.verdicts.append((chip, verdict)))

    def write(self, case, error):
        record = {"case": case, "error": error, "seconds": time.process_time() - self.started}
        record |= {"kernels": len(self.kernels), "vendor": "" if error else vendor_refusal(self.kernels)}
        with self.results.open("a") as results:
            results.write(json.dumps(record) + "\n")
        if self.hivm and self.kernels:
            self.hivm.mkdir(parents=True, exist_ok=True)
            texts = [outcome for kernel in self.kernels for outcome in both_forms(*kernel)]
            (self.hivm / f"{urllib.parse.quote(case, safe='')[-200:]}.mlir").write_text("".join(texts))
        for number, (chip, verdict) in enumerate([] if error else self.verdicts, 1):
            verdict.label = f"{case} #{number}"
            self.judged.add("upstream", chip, verdict)
        self.kernels, self.verdicts, self.started = [], [], time.process_time()

    def case_of(self, item):
        return f"{self.file}::{item.nodeid.partition('::')[2]}"

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if self.case_of(item) not in self.skipped]

    def pytest_collectreport(self, report):
        if report.failed:
            self.write(self.file, report.longreprtext)

    def pytest_runtest_makereport(self, item, call):
        if call.when == "call" or call.excinfo:
            self.write(self.case_of(item), describe(call.excinfo.value) if call.excinfo else "")


def both_forms(func, options):
    """The planned text and the unplanned one. An error's message stands in for a text."""
    from dataclasses import replace

    from tilelang_ascend import CompileError
    from tilelang_ascend.build import build

    for planned in (True, False):
        try:
            yield build(func, replace(options, planned=planned)).hivm
        except CompileError as error:
            yield f"// error: {error.message}\n"


def vendor_refusal(kernels):
    """Why Huawei's compiler refuses one of these kernels, or "" if it takes them all."""
    from dataclasses import replace

    from ascend_sim import vendor
    from tilelang_ascend.build import build
    from tools.vendor_checks import missing_library_calls

    for func, options in kernels:
        for planned in (True, False):
            form = "planned" if planned else "unplanned"
            try:
                text = build(func, replace(options, planned=planned)).hivm
                lowered = vendor.lower_hivm(
                    text, planned=planned, chip=options.chip.target, multi_buffer=options.auto_multi_buffer
                )
            except Exception as error:
                return f"{form}: {error}"
            if missing := missing_library_calls(lowered):
                return f"{form}: its library lacks {', '.join(missing)}"
    return ""


def print_table(results, args):
    groups = collections.defaultdict(list)
    for case, record in sorted(results.items()):
        is_test = case.startswith(TESTS)
        for group in (case.split("/")[2], "**all tests**") if is_test else ("**examples**",):
            groups[group].append(record)
    print("| Group | Cases | Pass | Of those, the vendor accepts | CPU seconds |\n|---|---|---|---|---|")
    for group in sorted(groups, key=lambda name: (name.startswith("*"), name)):
        records = groups[group]
        passed = [record for record in records if not record["error"]]
        accepted = sum(not record["vendor"] for record in passed)
        seconds = sum(record["seconds"] for record in records)
        print(f"| {group} | {len(records)} | {len(passed)} | {accepted} | {seconds:.0f} |")
    causes = collections.defaultdict(list)
    for case, record in sorted(results.items()):
        problem = record["error"] or (record["vendor"] and f"vendor, {record['vendor']}")
        if problem and any(word in case for word in args.k.split(",")):
            problem = problem.replace(f"{args.checkout}/", "")
            causes[case.partition("::")[0], problem.splitlines()[0][:60]].append((case, problem))
    for cases in causes.values():
        case, problem = cases[0]
        others = f" and {len(cases) - 1} more" if cases[1:] else ""
        print(f"\n{case}{others}\n    {problem if args.verbose else problem.splitlines()[0]}")


if __name__ == "__main__":
    sys.exit(main())
