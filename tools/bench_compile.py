"""Measure our compile time beside that of the vendor's HIVM pipeline on the same kernels, in CPU time.

    python -m tools.bench_compile [--repeats 5]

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

os.environ["TILELANG_DISABLE_CACHE"] = "1"

from tvm import tirx

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import vendor
from ascend_sim.chips import get_chip
from tools.bench_planning import suite

RATIO_GOAL, GROWTH_GOAL = 3.0, 15.0


def unrolled(ops: int) -> tirx.PrimFunc:
    """A loop whose body loads, computes and stores one tile after another."""
    tiles = ops // 5

    @T.prim_func
    def chain(X: T.Tensor((4, tiles, 1024), "float32"), Y: T.Tensor((4, tiles, 1024), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            total = T.alloc_ub((1024,), "float32")
            T.clear(total)
            for i in T.serial(4):
                for j in T.unroll(tiles):
                    x = T.alloc_ub((1024,), "float32")
                    y = T.alloc_ub((1024,), "float32")
                    T.copy(X[i, j, :], x)
                    T.vexp(x, x)
                    T.vadd(total, x, total)
                    T.vmul(total, x, y)
                    T.copy(y, Y[i, j, :])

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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    warnings.simplefilter("ignore")

    print("| Kernel | Ours, ms | Vendor's, ms | Ratio |\n|---|---:|---:|---:|")
    times = [measure(name, make, repeats) for name, make in suite(get_chip()).items()]
    # The vendor's pipeline needs minutes for the larger of these.
    small, large = (cpu_seconds(lambda ops=ops: tla.lower(unrolled(ops)), repeats) for ops in (100, 1000))
    ratio = sum(ours for ours, _ in times) / sum(theirs for _, theirs in times)
    worst = max(ours / theirs for ours, theirs in times)
    print(f"\nIn total {ratio:.2f}x the vendor's time (goal {RATIO_GOAL}), and at worst {worst:.2f}x")
    print(f"100 ops take {small:.2f} s and 1000 take {large:.2f} s: {large / small:.1f} times as long")
    return int(ratio > RATIO_GOAL or large / small > GROWTH_GOAL)


if __name__ == "__main__":
    sys.exit(main())
