"""C = A + B, written in TE and mapped to the chip by a TensorIR schedule."""

import numpy as np
import tvm
from tvm import te

import tilelang_ascend as tla

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}
RAGGED = {"N": 13243, "tile": 2048}  # sizes that the tiles do not divide


def vector_add(N, tile=8192, dtype="float16"):
    A = te.placeholder((N,), dtype, name="A")
    B = te.placeholder((N,), dtype, name="B")
    C = te.compute((N,), lambda i: A[i] + B[i], name="C")

    sch = tvm.s_tir.Schedule(te.create_prim_func([A, B, C]))
    add = sch.get_sblock("C")
    blocks, _ = sch.split(sch.get_loops(add)[0], factors=[None, tile])
    sch.bind(blocks, "blockIdx.x")
    for operand in range(2):
        sch.compute_at(sch.cache_read(add, operand, "shared.ub"), blocks)
    sch.reverse_compute_at(sch.cache_write(add, 0, "shared.ub"), blocks)
    return sch.mod["main"]


def reference(a, b):
    return a.astype(np.float64) + b.astype(np.float64)


def problem(N=1 << 22, **tiling):
    rng = np.random.default_rng(0)
    return vector_add(N, **tiling), [rng.standard_normal(N).astype(np.float16) for _ in range(2)]


def main():
    func, (a, b) = problem()
    c = np.empty_like(a)
    tvm.compile(func, target="ascend")(a, b, c)
    np.testing.assert_allclose(c, reference(a, b), **TOLERANCE)
    print(tla.compile(func, out_idx=[-1]).profile(a, b))


if __name__ == "__main__":
    main()
