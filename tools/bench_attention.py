"""The cost of simulating the attention examples at sequence length 4096 and head size 128.

    python -m tools.bench_attention [--repeats 5]

Simulation has every check on, and is compared in CPU time with whole-array NumPy in f32 on one thread.
NumPy computes all scores for causal attention too, where the kernel skips half.
Exits 1 if a row misses the goal.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any

from tools.bench_gemm import cpu_seconds  # isort: skip  (it limits BLAS to one thread before NumPy loads)

import numpy as np

import tilelang_ascend as tla
from examples import flash_attention, flash_attention_split

LENGTH, DIM, GOAL = 4096, 128, 2.5


def attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    scores = q @ k.T
    scores *= DIM**-0.5
    if mask is not None:
        scores += mask
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(scores, out=scores)
    return scores @ v / scores.sum(axis=1, keepdims=True)


def ratio(name: str, problem: tuple[Any, list[np.ndarray]], mask: np.ndarray | None, repeats: int) -> float:
    func, inputs = problem
    kernel = tla.compile(func, out_idx=[-1])
    q, k, v = (x.reshape(LENGTH, DIM).astype(np.float32) for x in inputs[:3])
    result = kernel(*inputs).reshape(LENGTH, DIM)
    np.testing.assert_allclose(result, attention(q, k, v, mask), **flash_attention.TOLERANCE)
    works = (lambda: kernel(*inputs), lambda: attention(q, k, v, mask))
    simulated, plain = map(
        min, zip(*([cpu_seconds(work) for work in works] for _ in range(repeats)), strict=True)
    )
    print(
        f"{name}: simulation {simulated:.2f} s, NumPy {plain:.2f} s: {simulated / plain:.2f}x (goal {GOAL})"
    )
    return simulated / plain


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    causal = np.where(np.tri(LENGTH, dtype=bool), 0, -np.inf).astype(np.float32)
    ratios = []
    for keys in (256, 128):
        full = flash_attention_split.problem(1, LENGTH, DIM, 128, keys)
        masked = flash_attention.problem(1, 1, 1, LENGTH, DIM, block_M=128, block_N=keys)
        ratios.append(ratio(f"full, split by hand, 128x{keys} tiles", full, None, repeats))
        ratios.append(ratio(f"causal, straight-line, 128x{keys} tiles", masked, causal, repeats))
    return int(max(ratios) > GOAL)


if __name__ == "__main__":
    sys.exit(main())
