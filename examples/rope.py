"""Rotary position embedding: element d of each head is rotated together with element d + D/2."""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 1e-3}
RAGGED = {"S": 45, "H": 3, "D": 40, "rows": 16}  # sizes that the tiles do not divide


def rope(S, H, D, rows=32, dtype="float16"):
    half = D // 2

    @T.prim_func
    def rotate(
        X: T.Tensor((S, H, D), dtype),
        Cos: T.Tensor((S, half), "float32"),
        Sin: T.Tensor((S, half), "float32"),
        Y: T.Tensor((S, H, D), dtype),
    ):
        with T.Kernel(T.ceildiv(S, rows), is_npu=True) as (cid, _):
            cos = T.alloc_ub((rows, half), "float32")
            sin = T.alloc_ub((rows, half), "float32")
            x = T.alloc_ub((rows, D), dtype)
            y = T.alloc_ub((rows, D), dtype)
            first = cid * rows
            count = T.min(rows, S - first)
            T.copy(Cos[first : first + count, :], cos)
            T.copy(Sin[first : first + count, :], sin)
            for head in T.Pipelined(H, num_stages=2):  # every head uses the same angles
                T.copy(X[first : first + count, head, :], x[0:count, :])
                for i, d in T.Parallel(rows, half):
                    a, b = x[i, d], x[i, d + half]
                    y[i, d] = a * cos[i, d] - b * sin[i, d]
                    y[i, d + half] = b * cos[i, d] + a * sin[i, d]
                T.copy(y[0:count, :], Y[first : first + count, head, :])

    return rotate


def reference(x, cos, sin):
    a, b = np.split(x.astype(np.float64), 2, axis=-1)
    turned = (a + 1j * b) * (cos + 1j * sin)[:, None, :]
    return np.concatenate([turned.real, turned.imag], axis=-1)


def problem(S=2048, H=16, D=128, **tiling):
    x = np.random.default_rng(0).standard_normal((S, H, D)).astype(np.float16)
    angles = np.outer(np.arange(S), 10000.0 ** (-np.arange(0, D, 2) / D))
    return rope(S, H, D, **tiling), [x, np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
