"""Predict the times of the ops that the compiler makes of many instructions, on one vector core.

python -m tools.bench_recipes [--chip NAME]
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim.chips import DEFAULT_CHIP

LENGTH = 4096


def elementwise(dtype: str, body: Callable[..., None]) -> Any:
    @T.prim_func
    def kernel(X: T.Tensor((2, LENGTH), dtype), Z: T.Tensor((LENGTH,), dtype)):
        with T.Kernel(1, is_npu=True):
            x, y, z = (T.alloc_ub((LENGTH,), dtype) for _ in range(3))
            T.copy(X[0, :], x)
            T.copy(X[1, :], y)
            body(x, y, z)
            T.copy(z, Z)

    return kernel


@T.macro
def hashed(x, y, z):
    for j in T.Parallel(LENGTH):
        h = (x[j] ^ (x[j] >> 30)) * 0xBF58476D1CE4E5B9
        h = (h ^ (h >> 27)) * 0x94D049BB133111EB
        z[j] = h ^ (h >> 31)


@T.macro
def random(x, y, z):
    for j in T.Parallel(LENGTH):
        z[j] = T.rand(7, j)


def best(length: int, k: int) -> Any:
    @T.prim_func
    def kernel(X: T.Tensor((length,), "float32"), Y: T.Tensor((k,), "float32"), At: T.Tensor((k,), "int32")):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_ub((length,), "float32"), T.alloc_ub((k,), "float32")
            at = T.alloc_ub((k,), "int32")
            T.copy(X, x)
            T.topk(x, y, at)
            T.copy(y, Y)
            T.copy(at, At)

    return kernel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--chip", default=DEFAULT_CHIP)
    chip = parser.parse_args().chip
    ops = [("int32", "add"), ("uint32", "max"), ("uint32", "mulhi"), ("uint32", "div")]
    ops += [("uint64", "add"), ("uint64", "mul"), ("uint64", "div")]
    rows = {f"`T.v{op}` on {LENGTH:,} `{t}`": elementwise(t, getattr(T, f"v{op}")) for t, op in ops}
    rows[f"Three shifts, three xors and two products on {LENGTH:,} `uint64`"] = elementwise("uint64", hashed)
    rows[f"`T.rand`, {LENGTH:,} times"] = elementwise("float32", random)
    rows |= {f"`T.sort` of {n:,} `float32`, with indices": best(n, n) for n in (4096, 8192, 16384)}
    rows |= {f"`T.topk`, 64 of {n:,} `float32`": best(n, 64) for n in (4096, 32768)}
    print("| Work | Predicted µs |\n|---|---:|")
    warnings.simplefilter("ignore", tla.KernelWarning)  # the 64-bit division is scalar code
    for name, func in rows.items():
        print(f"| {name} | {tla.compile(func, chip=chip).estimate().time_us:.1f} |", flush=True)


if __name__ == "__main__":
    main()
