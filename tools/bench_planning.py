"""Predict each kernel's time with our planning and with the vendor's, on the same timing model.

    python -m tools.bench_planning [NAME ...] [--chip Ascend910B1]

The vendor's compiler gets the unplanned text, with its automatic multi-buffering on. Kernels named
`*_looped` launch one block per core and loop by hand, so they leave out what the persistent loop gains.
Exits 1 if the geometric mean is above 0.95, or any kernel above 1.02.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import Any

from tvm import tirx

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import vendor
from ascend_sim.chips import Chip, get_chip
from examples import (
    flash_attention,
    flash_attention_split,
    gemm,
    gemm_int8,
    layer_norm,
    rms_norm,
    rope,
    softmax,
)
from examples.vector_add import vector_add

MEAN_GOAL, WORST_GOAL = 0.95, 1.02


def looped_gemm(batch: int, M: int, N: int, K: int, cores: int, tile: tuple[int, int, int]) -> tirx.PrimFunc:
    block_M, block_N, block_K = tile
    rows, columns = M // block_M, N // block_N

    @T.prim_func
    def product(
        A: T.Tensor((batch, M, K), "float16"),
        B: T.Tensor((batch, K, N), "float16"),
        C: T.Tensor((batch, M, N), "float16"),
    ):
        with T.Kernel(cores, is_npu=True) as (cid, _):
            for wave in T.serial(batch * rows * columns // cores):
                tile = wave * cores + cid
                i, row, column = tile // (rows * columns), tile // columns % rows, tile % columns
                c = T.alloc_L0C((block_M, block_N), "float32")
                for k in T.serial(K // block_K):
                    a = T.alloc_L1((block_M, block_K), "float16")
                    b = T.alloc_L1((block_K, block_N), "float16")
                    T.copy(A[i, row * block_M, k * block_K], a)
                    T.copy(B[i, k * block_K, column * block_N], b)
                    T.gemm(a, b, c, initC=(k == 0))
                T.copy(c, C[i, row * block_M, column * block_N])

    return product


def looped_elementwise(formula: Callable[[Any, Any], Any], cores: int) -> tirx.PrimFunc:
    waves, tile = 80, 4096
    N = waves * cores * tile

    @T.prim_func
    def elementwise(X: T.Tensor((N,), "float16"), Y: T.Tensor((N,), "float16"), Z: T.Tensor((N,), "float16")):
        with T.Kernel(cores, is_npu=True) as (cid, _):
            for wave in T.serial(waves):
                start = (wave * cores + cid) * tile
                x = T.alloc_ub((tile,), "float16")
                y = T.alloc_ub((tile,), "float16")
                z = T.alloc_ub((tile,), "float16")
                T.copy(X[start], x)
                T.copy(Y[start], y)
                for i in T.Parallel(tile):
                    z[i] = formula(T.cast(x[i], "float32"), T.cast(y[i], "float32"))
                T.copy(z, Z[start])

    return elementwise


def suite(chip: Chip) -> dict[str, Callable[[], tirx.PrimFunc]]:
    cubes, vectors = chip.cube_cores, chip.vector_cores
    return {
        "gemm_4096": lambda: gemm.matmul(4096, 4096, 4096),
        "gemm_ragged": lambda: gemm.matmul(2000, 3000, 1000),
        "gemm_skinny": lambda: gemm.matmul(16, 12288, 4096, block_M=16),
        "gemm_int8": lambda: gemm_int8.gemm_int8(2048, 2048, 2048),
        "gemm_large_looped": lambda: looped_gemm(1, 128 * cubes, 4096, 4096, cubes, (128, 256, 256)),
        "gemm_batched_looped": lambda: looped_gemm(4 * cubes, 512, 512, 256, cubes, (128, 128, 128)),
        "attention_causal": lambda: flash_attention.causal_attention(1, 12, 3, 2048, 128),
        "attention_split": lambda: flash_attention_split.flash_attention(3, 1024, 128),
        "softmax": lambda: softmax.row_softmax(8192, 1024),
        "rms_norm": lambda: rms_norm.rms_norm(8192, 1024),
        "layer_norm": lambda: layer_norm.layer_norm(8192, 1024),
        "rope": lambda: rope.rope(2048, 16, 128),
        "add": lambda: vector_add(1 << 24),
        "add_looped": lambda: looped_elementwise(lambda x, y: x + y, vectors),
        "swiglu_looped": lambda: looped_elementwise(lambda x, y: x * T.sigmoid(x) * y, vectors),
    }


def predict(func: tirx.PrimFunc, chip: Chip) -> tuple[float, float]:
    """Microseconds with our planning, and with the vendor's."""
    unplanned = tla.lower(func, planned=False, chip=chip)
    theirs = vendor.lower_hivm(unplanned, planned=False, chip=chip.target, multi_buffer=True).hivm
    ours, peer = (ascend_sim.estimate(text, chip=chip) for text in (tla.lower(func, chip=chip), theirs))
    return ours.time_us, peer.time_us


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--chip", type=get_chip, default=get_chip())
    arguments = parser.parse_args()
    kernels = suite(arguments.chip)
    if unknown := set(arguments.names) - kernels.keys():
        parser.error(f"no kernel {min(unknown)!r}; choose from {', '.join(kernels)}")
    warnings.simplefilter("ignore")

    print("| Kernel | Ours, predicted µs | Vendor's, predicted µs | Ratio |\n|---|---:|---:|---:|")
    ratios = {}
    for name in arguments.names or kernels:
        ours, theirs = predict(kernels[name](), arguments.chip)
        ratios[name] = ours / theirs
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ratios[name]:.2f} |", flush=True)
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios.values())
    print(f"\nGeometric mean {mean:.2f} (goal {MEAN_GOAL}), worst {worst:.2f} (goal {WORST_GOAL})")
    if looped := [ratio for name, ratio in ratios.items() if name.endswith("_looped")]:
        print(f"Geometric mean of the looped kernels {statistics.geometric_mean(looped):.2f}")
    return int(mean > MEAN_GOAL or worst > WORST_GOAL)


if __name__ == "__main__":
    sys.exit(main())
