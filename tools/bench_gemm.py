"""An f16 GEMM on Ascend910B1: its predicted use of the cube, and the cost of simulating it.

    python -m tools.bench_gemm [--size 4096] [--repeats 3]

Simulation has every check on, and is compared in CPU time with NumPy's f32 matmul on one thread.
Exits 1 if a goal is missed.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")  # before NumPy loads

import numpy as np

import tilelang_ascend as tla
from examples import gemm

CUBE_GOAL, SINGLE_BUFFERED_GOAL, SIMULATION_GOAL = 0.75, 1.2, 2.0


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    sizes = (arguments.size,) * 3

    func, inputs = gemm.problem(*sizes)
    kernel = tla.compile(func, out_idx=[-1])
    double, single = kernel.estimate(), tla.compile(gemm.matmul(*sizes, stages=1)).estimate()
    for name, profile in (("double-buffered", double), ("single-buffered", single)):
        print(f"{name}: predicted {profile.time_us:.0f} µs, cube busy {profile.utilization['aic_cube']:.0%}")
    slowdown = single.time_us / double.time_us
    print(f"single-buffered takes {slowdown:.2f}x as long")

    a, b = (x.astype(np.float32) for x in inputs)
    np.testing.assert_allclose(kernel(*inputs), a @ b, **gemm.TOLERANCE)  # this also warms both up
    runs = [
        (cpu_seconds(lambda: kernel(*inputs)), cpu_seconds(lambda: a @ b)) for _ in range(arguments.repeats)
    ]
    simulated, plain = map(min, zip(*runs, strict=True))
    print(f"simulation {simulated:.2f} s, NumPy {plain:.2f} s: {simulated / plain:.2f}x")
    met = double.utilization["aic_cube"] >= CUBE_GOAL and slowdown >= SINGLE_BUFFERED_GOAL
    return int(not met or simulated > SIMULATION_GOAL * plain)


if __name__ == "__main__":
    sys.exit(main())
