"""Run PyTorch's own operator samples through the "ascend" backend, and compare with eager PyTorch.

    python -m tools.op_db_sweep --results sweep.jsonl                   # goes on where it stopped
    python -m tools.op_db_sweep --results sweep.jsonl --failed -v       # only what went wrong
    python -m tools.op_db_sweep -k softmax,add$ --dtypes float16 --most 3

A sample runs as it is, and then with zeros of both signs, infinities and NaNs among its floats.
The exit status is 1 if any is wrong or crashes.
"""

from __future__ import annotations

import argparse
import collections
import gc
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch

from tools.op_db.samples import in_rounds, ops
from tools.op_db.verdicts import OUTCOMES, judge

DTYPES = "float32,float16,bfloat16,int32,int64,uint8,bool"
FAILURES = ("wrong", "crash")
Results = dict[str, dict[str, Any]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, help="keep the outcomes here, and skip what it has")
    parser.add_argument(
        "-k", default="", help="ops with one of these comma-separated words; add$ is just add"
    )
    parser.add_argument("--dtypes", default=DTYPES, help=f"default: {DTYPES}")
    parser.add_argument("--most", type=int, help="samples for each op and dtype")
    parser.add_argument("--shard", default="1/1", help="2/4: the second of four runs that share --results")
    parser.add_argument("--failed", action="store_true", help="run again what --results lists as failed")
    parser.add_argument("--table", action="store_true", help="run nothing")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="list every failure, not one for each op"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(TILELANG_CACHE_DIR=scratch, TILELANG_DISABLE_CACHE="")  # samples share kernels
        path = args.results or Path(scratch) / "results.jsonl"
        if not args.table:
            run(args, path)
        results = read(path)
    print_table(results, args.verbose)
    return any(record["outcome"] in FAILURES for record in results.values())


def read(path: Path) -> Results:
    """The latest outcome of each sample."""
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {record["name"]: record for record in records}


def run(args: argparse.Namespace, path: Path) -> None:
    warnings.simplefilter("ignore")
    done = read(path)
    failed = {name for name, record in done.items() if record["outcome"] in FAILURES}
    failed_ops = {name.split()[0] for name in failed}
    chosen = [op for op in ops(args.k.split(",")) if not args.failed or op.full_name in failed_ops]
    shard, shards = map(int, args.shard.split("/"))
    dtypes = [getattr(torch, name) for name in args.dtypes.split(",")]
    samples = in_rounds(chosen, dtypes, args.most)[shard - 1 :: shards]
    gc.freeze()  # or else each full collection walks all of PyTorch
    gc.set_threshold(50_000)
    with path.open("a", buffering=1) as log, torch.no_grad():
        for sample in samples:
            if sample.name not in failed if args.failed else sample.name in done:
                continue
            start = time.process_time()
            outcome, reason = judge(sample)
            record = {"name": sample.name, "outcome": outcome, "reason": reason, "call": str(sample)}
            log.write(json.dumps(record | {"seconds": round(time.process_time() - start, 3)}) + "\n")


def print_table(results: Results, verbose: bool) -> None:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    failures = collections.defaultdict(list)
    for name, record in results.items():
        op, dtype, _ = name.split()
        counts[dtype][record["outcome"]] += 1
        if record["outcome"] in FAILURES:
            failures[op].append(record)
    for records in failures.values():
        for record in records if verbose else records[:1]:
            more = "" if verbose or len(records) == 1 else f" (and {len(records) - 1} more)"
            print(f"{record['name']}{more}: {record['reason']}\n    {record['call'][:300]}")
    print(f"\n| Outcome | {' | '.join(counts)} | Meaning |\n|{'---|' * (len(counts) + 2)}")
    for outcome, meaning in OUTCOMES.items():
        print(f"| {outcome} | {' | '.join(str(x[outcome]) for x in counts.values())} | {meaning} |")
    seconds = sum(record["seconds"] for record in results.values())
    names = {name.split()[0] for name in results}
    print(f"\n{len(results)} samples of {len(names)} ops, in {seconds / 60:.1f} CPU-minutes")


if __name__ == "__main__":
    sys.exit(main())
