"""Compare kernels built as schedules, and auto-scheduled ones, with the best tiling of the tile kernels.

    python tools/bench_schedules.py [--chip NAME]

All times are predicted, by the same model. The tile kernels are those of examples/, swept over their
tile sizes. The exit status is 1 if a ratio is above its goal.
"""

import argparse
import itertools
import sys
from pathlib import Path

from tvm import te, topi

import tilelang_ascend as tla

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from examples import gemm, gemm_schedule, softmax

GEMMS = [(4096, 4096, 4096), (8192, 8192, 8192), (1000, 3000, 1500), (128, 4096, 4096), (16384, 256, 1024)]
SOFTMAXES = [(16384, 1024), (4096, 4096), (100_000, 128), (1024, 8192), (3000, 1000)]
GEMM_TILES = [
    (128, 256, 256),
    (256, 128, 256),
    (128, 128, 256),
    (128, 128, 512),
    (128, 192, 256),
    (64, 256, 256),
]
SCHEDULE_GOAL, AUTO_GOAL = 1.05, 1.15


def unscheduled_gemm(M, N, K):
    A, B = te.placeholder((M, K), "float16", name="A"), te.placeholder((K, N), "float16", name="B")
    return te.create_prim_func([A, B, topi.matmul(A, B)])


def unscheduled_softmax(M, N):
    X = te.placeholder((M, N), "float16", name="X")
    return te.create_prim_func([X, topi.nn.softmax(X.astype("float32")).astype("float16")])


def predicted(func, chip):
    return tla.compile(func, chip=chip).estimate().time_us


def best(factory, sizes, tilings, chip):
    times = {}
    for tiling in tilings:
        try:
            times[tiling] = predicted(factory(*sizes, *tiling), chip)
        except tla.CompileError:  # it does not fit
            continue
    return min(times.items(), key=lambda item: item[1])


def comparisons(chip):
    for sizes in GEMMS:
        tiling, time = best(gemm.matmul, sizes, GEMM_TILES, chip)
        yield (
            "GEMM, schedule",
            sizes,
            predicted(gemm_schedule.matmul(*sizes, *tiling), chip),
            time,
            SCHEDULE_GOAL,
        )
        yield "GEMM, automatic", sizes, predicted(unscheduled_gemm(*sizes), chip), time, AUTO_GOAL
    for sizes in SOFTMAXES:
        rows = {max(elements // sizes[1], 1) for elements in (2048, 4096, 8192, 12288, 16384)}
        _, time = best(softmax.row_softmax, sizes, itertools.product(sorted(rows)), chip)
        yield "softmax, automatic", sizes, predicted(unscheduled_softmax(*sizes), chip), time, AUTO_GOAL


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--chip", default="Ascend910B1")
    chip = parser.parse_args().chip
    print("| Kernel (float16) | Sizes | Predicted µs | Tile kernel µs | Ratio | Goal |")
    print("|---|---|---|---|---|---|")
    missed = False
    for name, sizes, ours, theirs, goal in comparisons(chip):
        shape = " x ".join(map(str, sizes))
        print(f"| {name} | {shape} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {goal} |")
        missed |= ours > goal * theirs
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
