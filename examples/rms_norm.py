"""RMSNorm: each row is divided by its root mean square and scaled by a weight."""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 1e-3}
RAGGED = {"M": 53, "N": 203, "rows": 8}  # sizes that the tiles do not divide
EPSILON = 1e-6


def rms_norm(M, N, rows=8, dtype="float16"):
    @T.prim_func
    def norm(X: T.Tensor((M, N), dtype), W: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows), is_npu=True) as (cid, _):
            x = T.alloc_ub((rows, N), dtype)
            y = T.alloc_ub((rows, N), dtype)
            w = T.alloc_ub((1, N), dtype)
            weight = T.alloc_ub((1, N), "float32")
            wide = T.alloc_ub((rows, N), "float32")
            square = T.alloc_ub((rows, N), "float32")
            rms = T.alloc_ub((rows, 1), "float32")
            m = T.min(rows, M - cid * rows)
            T.copy(W, w)
            T.vcast(w, weight)
            T.copy(X[cid * rows : cid * rows + m, :], x[0:m, :])
            T.vcast(x, wide)
            T.vmul(wide, wide, square)
            T.reduce_sum(square, rms, dim=1)
            T.vmul(rms, 1.0 / N, rms)
            T.vadd(rms, EPSILON, rms)
            T.vsqrt(rms, rms)  # the hardware's vrsqrt is only an approximation
            T.vdiv(wide, rms, wide)
            T.vmul(wide, weight, wide)
            T.vcast(wide, y)
            T.copy(y[0:m, :], Y[cid * rows : cid * rows + m, :])

    return norm


def reference(x, w):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + EPSILON) * w


def problem(M=4096, N=1024, **tiling):
    rng = np.random.default_rng(0)
    return rms_norm(M, N, **tiling), [rng.standard_normal(shape).astype(np.float16) for shape in ((M, N), N)]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
