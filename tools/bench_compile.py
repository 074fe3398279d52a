"""Measure our compile time beside that of the vendor's HIVM pipeline on the same kernels, in CPU time.

    python -m tools.bench_compile [--only vendor|growth] [--repeats 5]

Ours runs from the Python function to planned text, with no cache. The vendor's runs from our unplanned
text to its library calls. Exits 1 if ours takes over 3 times as long in total, or if a kernel with 10
times the ops takes over 15 times as long.
"""

from __future__ import annotations

import argparse
import os
import resource
import sys
import warnings
from collections.abc import Callable
from typing import Any

os.environ["TILELANG_DISABLE_CACHE"] = "1"

from tvm import tirx

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import vendor
from ascend_sim.chips import get_chip
from tools.bench_planning import suite

RATIO_GOAL, GROWTH_GOAL = 3.0, 15.0
_SHAPES = {"In two buffers": (False, 1), "Each in its own": (True, 1), "The same, in a loop": (True, 4)}


def unrolled(groups: int, own_buffers: bool, turns: int) -> tirx.PrimFunc:
    """Loads, adds and stores one tile after another. With several `turns`, all that is a loop's body."""
    tensor = T.Tensor((turns, groups, 64), "float32")

    @T.macro
    def body(X: Any, Y: Any, turn: Any) -> None:
        for j in T.unroll(groups):
            if own_buffers or j == 0:
                x, y = T.alloc_ub((64,), "float32"), T.alloc_ub((64,), "float32")
            T.copy(X[turn, j, :], x)
            T.vadd(x, x, y)
            T.copy(y, Y[turn, j, :])

    @T.prim_func
    def chain(X: tensor, Y: tensor):
        with T.Kernel(1, is_npu=True) as (_, _):
            for turn in T.serial(turns) if turns > 1 else [0]:
                body(X, Y, turn)

    return chain


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    def clock() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def measure(name: str, make: Callable[[], tirx.PrimFunc], repeats: int) -> tuple[float, float]:
    unplanned = tla.lower(make(), planned=False)
    ours = cpu_seconds(lambda: tla.lower(make()), repeats)
    theirs = cpu_seconds(lambda: vendor.lower_hivm(unplanned, planned=False), repeats)
    print(f"| {name} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {ours / theirs:.2f} |", flush=True)
    return ours, theirs


def against_vendor(repeats: int) -> bool:
    print("| Kernel | Ours, ms | Vendor's, ms | Ratio |\n|---|---:|---:|---:|")
    times = [measure(name, make, repeats) for name, make in suite(get_chip()).items()]
    ratio = sum(ours for ours, _ in times) / sum(theirs for _, theirs in times)
    worst = max(ours / theirs for ours, theirs in times)
    print(f"\nIn total {ratio:.2f}x the vendor's time (goal {RATIO_GOAL}), and at worst {worst:.2f}x\n")
    return ratio <= RATIO_GOAL


def growth(repeats: int, few: int = 100) -> bool:
    """Ours alone: the vendor's pipeline needs minutes for the larger of these."""
    print(f"| Load, add and store | {few} groups, s | {10 * few} groups, s | Ratio |\n|---|---:|---:|---:|")
    ratios = []
    for name, shape in _SHAPES.items():
        small, large = (
            cpu_seconds(lambda groups=groups, shape=shape: tla.lower(unrolled(groups, *shape)), count)
            for groups, count in ((few, max(repeats, 2)), (10 * few, min(repeats, 2)))
        )
        ratios.append(large / small)
        print(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)
    return max(ratios) <= GROWTH_GOAL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["vendor", "growth"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {"vendor": against_vendor, "growth": growth}
    met = [run(options.repeats) for name, run in parts.items() if options.only in (None, name)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
