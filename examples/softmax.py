"""Softmax along the rows of a matrix, computed in float32."""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 1e-6}
RAGGED = {"M": 77, "N": 100, "rows": 16}  # sizes that the tiles do not divide


def row_softmax(M, N, rows=8, dtype="float16"):
    @T.prim_func
    def softmax(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows), is_npu=True) as (cid, _):
            x = T.alloc_ub((rows, N), dtype)
            y = T.alloc_ub((rows, N), dtype)
            wide = T.alloc_ub((rows, N), "float32")
            peak = T.alloc_ub((rows, 1), "float32")
            total = T.alloc_ub((rows, 1), "float32")
            m = T.min(rows, M - cid * rows)
            T.copy(X[cid * rows : cid * rows + m, :], x[0:m, :])
            T.vcast(x, wide)
            T.reduce_max(wide, peak, dim=1)
            T.vsub(wide, peak, wide)
            T.vexp(wide, wide)
            T.reduce_sum(wide, total, dim=1)
            T.vdiv(1.0, total, total)  # dividing is slow, so do it once for each row
            T.vmul(wide, total, wide)
            T.vcast(wide, y)
            T.copy(y[0:m, :], Y[cid * rows : cid * rows + m, :])

    return softmax


def reference(x):
    x = x.astype(np.float64)
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def problem(M=4096, N=1024, **tiling):
    x = np.random.default_rng(0).standard_normal((M, N)).astype(np.float16)
    return row_softmax(M, N, **tiling), [x]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
