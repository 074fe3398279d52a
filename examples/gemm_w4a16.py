"""A linear layer with 4-bit weights and float16 activations, as in the decoding steps of a quantised model.

A byte holds two weights: either neighbours, or one from each half of a run of `block_K`. Every `group`
weights of a row share a scale. The vector cores unpack a tile while the cube multiplies the one before it.
"""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 2e-3}
RAGGED = {"M": 5, "N": 90, "K": 384, "group": 64, "block_N": 32, "block_K": 256}  # no tile divides these


def gemm_w4a16(M, N, K, packing="neighbours", group=128, block_M=16, block_N=32, block_K=1024):
    assert packing == "neighbours" or K % block_K == 0, "a row is made of whole runs"
    columns, half = T.ceildiv(N, block_N), block_K // 2

    @T.prim_func
    def linear(
        X: T.Tensor((M, K), "float16"),
        Packed: T.Tensor((N, K // 2), "uint8"),
        Scales: T.Tensor((N, K // group), "float16"),
        Y: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(T.ceildiv(M, block_M) * columns, is_npu=True) as (cid, _):
            x = T.alloc_shared((block_M, block_K), "float16")
            packed = T.alloc_shared((block_N, half), "uint8")
            scales = T.alloc_shared((block_N, block_K // group), "float16")
            w = T.alloc_shared((block_N, block_K), "float16")
            y = T.alloc_fragment((block_M, block_N), "float32")
            row, column = cid // columns * block_M, cid % columns * block_N
            for k in T.Pipelined(T.ceildiv(K, block_K)):
                T.copy(Packed[column, k * half], packed)
                T.copy(Scales[column, k * block_K // group], scales)
                for i, j in T.Parallel(block_N, block_K):
                    if packing == "neighbours":
                        nibble = (packed[i, j // 2] >> (4 * (j % 2))) & 15
                    else:
                        nibble = (packed[i, j % half] >> (4 * (j // half))) & 15
                    w[i, j] = (nibble - 8) * scales[i, j // group]
                T.copy(X[row, k * block_K], x)
                T.gemm(x, w, y, initC=k == 0, b_transpose=True)
            T.copy(y, Y[row, column])

    return linear


def reference(x, packed, scales, packing="neighbours", block_K=1024):
    run = 1 if packing == "neighbours" else block_K // 2
    runs = packed.reshape(len(packed), -1, run)
    nibbles = np.concatenate([runs & 15, runs >> 4], axis=-1).reshape(*scales.shape, -1)
    weights = (nibbles.astype(np.float64) - 8) * scales[..., None]
    return x.astype(np.float64) @ weights.reshape(len(packed), -1).T


def problem(M=16, N=1536, K=2048, packing="neighbours", group=128, **tiling):
    rng = np.random.default_rng(0)
    x, packed = rng.standard_normal((M, K)).astype(np.float16), rng.integers(0, 256, (N, K // 2), np.uint8)
    scales = rng.uniform(0.001, 0.005, (N, K // group)).astype(np.float16)
    return gemm_w4a16(M, N, K, packing, group, **tiling), [x, packed, scales]


def main():
    for packing in ("neighbours", "halves"):
        func, inputs = problem(packing=packing)
        kernel = tla.compile(func, out_idx=[-1])
        np.testing.assert_allclose(kernel(*inputs), reference(*inputs, packing), **TOLERANCE)
        print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
