"""An MXFP8 GEMM for the Ascend 950: FP8 values, with one power-of-two scale for every 32 along K."""

import ml_dtypes
import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

CHIP = "Ascend950PR_9589"
TOLERANCE = {"rtol": 1e-4, "atol": 1e-3}
RAGGED = {"M": 150, "N": 100, "K": 192, "block_M": 64, "block_N": 64}  # sizes that the tiles do not divide
GROUP = 32
FP8 = "float8_e4m3fn"


def gemm_mxfp8(M, N, K, block_M=128, block_N=128):
    @T.prim_func
    def matmul(
        A: T.Tensor((M, K), FP8),
        B: T.Tensor((K, N), FP8),
        ScaleA: T.Tensor((M, K // GROUP), "uint8"),
        ScaleB: T.Tensor((N, K // GROUP), "uint8"),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(T.ceildiv(M, block_M), is_npu=True) as (cid, _):
            # T.gemm_mx cannot add to its result, so a tile spans all of K.
            a = T.alloc_L1((block_M, K), FP8)
            b = T.alloc_L1((K, block_N), FP8)
            scale_a = T.alloc_L1((block_M, K // GROUP), "uint8")
            scale_b = T.alloc_L1((block_N, K // GROUP), "uint8")
            c = T.alloc_L0C((block_M, block_N), "float32")
            T.copy(A[cid * block_M, 0], a)
            T.copy(ScaleA[cid * block_M, 0], scale_a)
            for j in T.Pipelined(T.ceildiv(N, block_N), num_stages=2):
                T.copy(B[0, j * block_N], b)
                T.copy(ScaleB[j * block_N, 0], scale_b)
                T.gemm_mx(a, b, c, scale_a, scale_b)
                T.copy(c, C[cid * block_M, j * block_N])

    return matmul


def quantize(x):
    """Rows of `x` as FP8, and the exponents that bring each group's peak near the top of FP8's range."""
    groups = x.reshape(len(x), -1, GROUP)
    exponents = np.ceil(np.log2(np.abs(groups).max(axis=2, keepdims=True) / 448))
    values = (groups / 2**exponents).astype(ml_dtypes.float8_e4m3fn)
    return values.reshape(x.shape), (exponents[..., 0] + 127).astype(np.uint8)


def reference(a, b, scale_a, scale_b):
    left, right = (2.0 ** (scales - 127.0).repeat(GROUP, axis=1) for scales in (scale_a, scale_b))
    return (a.astype(np.float64) * left) @ (b.astype(np.float64) * right.T)


def problem(M=4096, N=1024, K=1024, **tiling):
    rng = np.random.default_rng(0)
    (a, scale_a), (b, scale_b) = (quantize(rng.standard_normal((rows, K))) for rows in (M, N))
    return gemm_mxfp8(M, N, K, **tiling), [a, b.T.copy(), scale_a, scale_b]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1], chip=CHIP)
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
