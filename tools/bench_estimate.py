"""What it costs to estimate a large f16 GEMM and to save its report.

    python -m tools.bench_estimate [--size 8192]

The estimate is compared in CPU time with NumPy's f32 matmul on one thread. Exits 1 if a goal is missed.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import timeit
from time import process_time

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")  # before NumPy loads

import numpy as np

import ascend_sim
import tilelang_ascend as tla
from examples import gemm

TIME_GOAL, BYTES_GOAL = 0.2, 10e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=8192)
    size = parser.parse_args().size

    text = tla.lower(gemm.matmul(size, size, size))
    profile = ascend_sim.estimate(text)  # This also loads the compiled model.
    estimate = min(timeit.repeat(lambda: ascend_sim.estimate(text), timer=process_time, number=1, repeat=3))
    a = np.ones((size, size), np.float32)
    b = a.copy()
    plain = timeit.timeit(lambda: a @ b, timer=process_time, number=1)
    with tempfile.TemporaryDirectory() as folder:
        start = process_time()
        saved = sum(path.stat().st_size for path in profile.save(folder).iterdir())
        saving = process_time() - start
    print(f"predicted {profile.time_us:.0f} µs")
    print(f"estimate {estimate:.2f} s, NumPy {plain:.2f} s: {estimate / plain:.2f}x (goal {TIME_GOAL})")
    print(f"all files {saved / 1e6:.1f} MB (goal {BYTES_GOAL / 1e6:.0f}), saved in {saving:.1f} s")
    return int(estimate > TIME_GOAL * plain or saved > BYTES_GOAL)


if __name__ == "__main__":
    sys.exit(main())
