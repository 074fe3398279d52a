"""Predict the tuned examples' times, and compare them with published device figures.

    python -m tools.bench_tuned [NAME ...]

GEMM and attention should be within 1.1x of the best published time for the same work. The others should
reach 85% of the bandwidth that a device sustains on mixed reads and writes. Exits 1 if a goal is missed.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from typing import NamedTuple

from tvm import tirx

import tilelang_ascend as tla
from examples import flash_attention, gemm, rms_norm, softmax, vector_add

# Measured on an Atlas A2 with three reads to each write, over 2 GB (row lerp-16 of the calibration).
SUSTAINED_BYTES_PER_US = 1.26e6
ROWS, COLUMNS = 65536, 4096  # several times the size of L2


class Case(NamedTuple):
    make: Callable[[], tirx.PrimFunc]
    chip: str
    reference_us: float
    allowed: float


def streaming(make: Callable[[], tirx.PrimFunc], tensors: int) -> Case:
    return Case(make, "Ascend910B1", tensors * 2 * ROWS * COLUMNS / SUSTAINED_BYTES_PER_US, 1 / 0.85)


CASES = {
    "gemm": Case(lambda: gemm.matmul(8192, 8192, 8192), "Ascend910B1", 4012, 1.1),
    "attention": Case(
        lambda: flash_attention.causal_attention(2, 32, 32, 2048, 128), "Ascend910B2C", 988, 1.1
    ),
    "add": streaming(lambda: vector_add.vector_add(ROWS * COLUMNS), 3),
    "softmax": streaming(lambda: softmax.row_softmax(ROWS, COLUMNS, rows=2), 2),
    "rms_norm": streaming(lambda: rms_norm.rms_norm(ROWS, COLUMNS, rows=2), 2),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    names = parser.parse_args().names or list(CASES)
    if unknown := set(names) - CASES.keys():
        parser.error(f"no kernel {min(unknown)!r}; choose from {', '.join(CASES)}")

    print("| Kernel | Chip | Predicted µs | Reference µs | Ratio | Goal |\n|---|---|---:|---:|---:|---:|")
    missed = False
    for name in names:
        make, chip, reference_us, allowed = CASES[name]
        time_us = tla.compile(make(), chip=chip).estimate().time_us
        ratio = time_us / reference_us
        print(
            f"| {name} | {chip} | {time_us:.0f} | {reference_us:.0f} | {ratio:.2f} | {allowed:.2f} |",
            flush=True,
        )
        missed |= ratio > allowed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
