"""C = A @ B on the cube cores. Copies clip at the matrices' edges, so any size works."""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 1e-3, "atol": 1e-2}
RAGGED = {"M": 150, "N": 100, "K": 203, "block_M": 64, "block_N": 64, "block_K": 64}  # tiles do not divide


def matmul(M, N, K, block_M=128, block_N=256, block_K=256, stages=2, dtype="float16", panel=0):
    columns = T.ceildiv(N, block_N)

    @T.prim_func
    def gemm(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, block_M) * columns, is_npu=True) as (cid, _):
            if panel:
                T.use_swizzle(panel)
            row, column = cid // columns * block_M, cid % columns * block_N
            a = T.alloc_L1((block_M, block_K), dtype)
            b = T.alloc_L1((block_K, block_N), dtype)
            c = T.alloc_L0C((block_M, block_N), "float32")
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[row, k * block_K], a)
                T.copy(B[k * block_K, column], b)
                T.gemm(a, b, c, initC=(k == 0))
            T.copy(c, C[row, column])

    return gemm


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
