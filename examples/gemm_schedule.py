"""C = A @ B, written in TE and mapped to the cube cores by a TensorIR schedule."""

import numpy as np
import tvm
from tvm import te

import tilelang_ascend as tla
from tilelang_ascend.schedule import gemm_intrin

TOLERANCE = {"rtol": 1e-3, "atol": 1e-2}
RAGGED = {"M": 150, "N": 100, "K": 203, "block_M": 64, "block_N": 64, "block_K": 64}  # tiles do not divide


def matmul(M, N, K, block_M=128, block_N=256, block_K=256, stages=2, dtype="float16"):
    A = te.placeholder((M, K), dtype, name="A")
    B = te.placeholder((K, N), dtype, name="B")
    k = te.reduce_axis((0, K), "k")
    product = te.compute(
        (M, N), lambda i, j: te.sum(A[i, k].astype("float32") * B[k, j].astype("float32"), k), name="product"
    )
    C = te.compute((M, N), lambda i, j: product[i, j].astype(dtype), name="C")

    sch = tvm.s_tir.Schedule(te.create_prim_func([A, B, C]))
    gemm = sch.get_sblock("product")
    i, j, k = sch.get_loops(gemm)
    i0, i1 = sch.split(i, factors=[None, block_M])
    j0, j1 = sch.split(j, factors=[None, block_N])
    k0, k1 = sch.split(k, factors=[None, block_K])
    sch.reorder(i0, j0, k0, i1, j1, k1)
    sch.reverse_compute_at(sch.get_sblock("C"), j0)
    sch.set_scope(gemm, 0, "local.l0c")
    for operand in range(2):
        sch.compute_at(sch.cache_read(gemm, operand, "shared.l1"), k0)
    sch.bind(sch.fuse(i0, j0), "blockIdx.x")
    sch.decompose_reduction(gemm, k0)
    sch.annotate(k0, "num_stages", stages)
    # TVM tensorizes only whole tiles. The plain nest becomes the same instruction, and handles tails.
    if M % block_M == N % block_N == K % block_K == 0:
        sch.tensorize(i1, gemm_intrin(block_M, block_N, block_K, dtype))
    return sch.mod["main"]


def reference(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def problem(M=1536, N=2048, K=2048, **tiling):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape).astype(np.float16) for shape in ((M, K), (K, N))]
    return matmul(M, N, K, **tiling), inputs


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
