"""A quantised linear layer: an int8 GEMM on the cube, then a scale for each column on the vector cores.

The body is one straight line. The compiler splits it between the cores and passes the tile across.
"""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}
RAGGED = {"M": 75, "N": 90, "K": 200, "block_M": 64, "block_N": 64, "block_K": 128}  # no tile divides these


def gemm_int8(M, N, K, block_M=128, block_N=128, block_K=512):
    columns = T.ceildiv(N, block_N)

    @T.prim_func
    def linear(
        X: T.Tensor((M, K), "int8"),
        W: T.Tensor((N, K), "int8"),
        Scale: T.Tensor((N,), "float32"),
        Y: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(T.ceildiv(M, block_M) * columns, is_npu=True) as (cid, _):
            x = T.alloc_shared((block_M, block_K), "int8")
            w = T.alloc_shared((block_N, block_K), "int8")
            product = T.alloc_fragment((block_M, block_N), "int32")
            scale = T.alloc_shared((block_N,), "float32")
            y = T.alloc_shared((block_M, block_N), "float16")
            row, column = cid // columns * block_M, cid % columns * block_N
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                T.copy(X[row, k * block_K], x)
                T.copy(W[column, k * block_K], w)
                T.gemm(x, w, product, initC=k == 0, b_transpose=True)
            T.copy(Scale[column], scale)
            for i, j in T.Parallel(block_M, block_N):
                y[i, j] = T.cast(product[i, j], "float32") * scale[j]
            T.copy(y, Y[row, column])

    return linear


def reference(x, w, scale):
    return x.astype(np.float64) @ w.astype(np.float64).T * scale


def problem(M=2048, N=2048, K=2048, **tiling):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-128, 128, (rows, K), np.int8) for rows in (M, N))
    return gemm_int8(M, N, K, **tiling), [x, w, rng.uniform(1e-5, 1e-4, N).astype(np.float32)]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
