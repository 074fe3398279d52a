"""LayerNorm, written element by element: the compiler turns the T.Parallel loops into vector instructions."""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 2e-3}
RAGGED = {"M": 53, "N": 203, "rows": 8}  # sizes that the tiles do not divide
EPSILON = 1e-5


def layer_norm(M, N, rows=8, dtype="float16"):
    @T.prim_func
    def norm(
        X: T.Tensor((M, N), dtype),
        Weight: T.Tensor((N,), "float32"),
        Bias: T.Tensor((N,), "float32"),
        Y: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(M, rows), is_npu=True) as (cid, _):
            x = T.alloc_shared((rows, N), "float32")
            square = T.alloc_shared((rows, N), "float32")
            weight = T.alloc_shared((N,), "float32")
            bias = T.alloc_shared((N,), "float32")
            total = T.alloc_shared((rows, 1), "float32")
            deviation = T.alloc_shared((rows, 1), "float32")
            first = cid * rows
            count = T.min(rows, M - first)
            T.copy(Weight, weight)
            T.copy(Bias, bias)
            T.copy(X[first : first + count, :], x)  # a copy between dtypes converts
            T.reduce_sum(x, total, dim=1)
            # Centring first keeps the variance exact when the mean is large.
            for i, j in T.Parallel(rows, N):
                x[i, j] -= total[i, 0] / N
                square[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(square, total, dim=1)
            for i in T.Parallel(rows):
                deviation[i, 0] = T.sqrt(total[i, 0] / N + EPSILON)
            for i, j in T.Parallel(rows, N):
                x[i, j] = x[i, j] / deviation[i, 0] * weight[j] + bias[j]
            T.copy(x, Y[first : first + count, :])

    return norm


def reference(x, weight, bias):
    x = x.astype(np.float64)
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(
        x.var(axis=1, keepdims=True) + EPSILON
    ) * weight + bias


def problem(M=4096, N=1024, **tiling):
    rng = np.random.default_rng(0)
    x = rng.normal(3.0, 1.0, (M, N)).astype(np.float16)
    return layer_norm(M, N, **tiling), [x, *rng.standard_normal((2, N), np.float32)]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
