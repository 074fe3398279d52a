"""SwiGLU, silu(gate) * up, for any shape: the sizes are symbols, so one compile serves every call."""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 1e-4}
RAGGED = {"M": 37, "N": 777}  # sizes that the tiles do not divide


def swiglu(rows=16, columns=512, dtype="float16"):
    M, N = T.dynamic("M, N")

    @T.prim_func
    def activate(Gate: T.Tensor((M, N), dtype), Up: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows), is_npu=True) as (cid, _):
            gate = T.alloc_ub((rows, columns), dtype)
            up = T.alloc_ub((rows, columns), dtype)
            y = T.alloc_ub((rows, columns), dtype)
            row = cid * rows
            m = T.min(rows, M - row)
            for k in T.serial(T.ceildiv(N, columns)):
                column = k * columns
                n = T.min(columns, N - column)
                # Only the part that exists is moved. Computing on the rest of the tile does no harm.
                T.copy(Gate[row : row + m, column : column + n], gate)
                T.copy(Up[row : row + m, column : column + n], up)
                for i, j in T.Parallel(rows, columns):
                    wide = T.cast(gate[i, j], "float32")
                    y[i, j] = wide * T.sigmoid(wide) * up[i, j]
                T.copy(y, Y[row : row + m, column : column + n])

    return activate


def reference(gate, up):
    gate = gate.astype(np.float64)
    return gate / (1 + np.exp(-gate)) * up


def random_inputs(M, N):
    return list(np.random.default_rng(0).standard_normal((2, M, N)).astype(np.float16))


def problem(M=1024, N=4096, **tiling):
    return swiglu(**tiling), random_inputs(M, N)


def main():
    kernel = tla.compile(swiglu(), out_idx=[-1])
    for shape in [(1, 1), (37, 777), (1024, 4096)]:
        inputs = random_inputs(*shape)
        np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.estimate(M=8192, N=11008))  # timing needs no arrays


if __name__ == "__main__":
    main()
