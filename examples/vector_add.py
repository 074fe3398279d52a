"""C = A + B. Each block adds one tile on a vector core."""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}
RAGGED = {"N": 13243, "tile": 2048}  # sizes that the tiles do not divide


def vector_add(N, tile=8192, dtype="float16"):
    @T.prim_func
    def add(A: T.Tensor((N,), dtype), B: T.Tensor((N,), dtype), C: T.Tensor((N,), dtype)):
        with T.Kernel(T.ceildiv(N, tile), is_npu=True) as (cid, _):
            a = T.alloc_ub((tile,), dtype)
            b = T.alloc_ub((tile,), dtype)
            c = T.alloc_ub((tile,), dtype)
            n = T.min(tile, N - cid * tile)
            T.copy(A[cid * tile : cid * tile + n], a[0:n])
            T.copy(B[cid * tile : cid * tile + n], b[0:n])
            T.vadd(a, b, c)
            T.copy(c[0:n], C[cid * tile : cid * tile + n])

    return add


def reference(a, b):
    return a.astype(np.float64) + b.astype(np.float64)


def problem(N=1 << 22, **tiling):
    rng = np.random.default_rng(0)
    return vector_add(N, **tiling), [rng.standard_normal(N).astype(np.float16) for _ in range(2)]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
