"""Softmax as a hand-written vector function for the Ascend 950. Only its input and output touch UB."""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

CHIP = "Ascend950PR_9589"
TOLERANCE = {"rtol": 2e-3, "atol": 1e-6}
RAGGED = {"M": 77, "N": 100, "rows": 16}  # sizes that the tiles and the registers do not divide
LANES = 64


def softmax_registers(M, N, rows=16):
    @T.prim_func
    def softmax(X: T.Tensor((M, N), "float16"), Y: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(M, rows), is_npu=True) as (cid, _):
            x = T.alloc_ub((rows, N), "float16")
            y = T.alloc_ub((rows, N), "float16")
            m = T.min(rows, M - cid * rows)
            T.copy(X[cid * rows : cid * rows + m, :], x[0:m, :])

            @T.macro
            def load(i, j, out):
                """A strip of row i in f32, with -inf in the lanes past the row's end."""
                half, inside = T.alloc_reg("float16"), T.alloc_reg("bool")
                T.vload(x[i, j], half, N - j)
                T.vcast(half, out)
                T.vmask(inside, N - j)
                T.vselect(inside, out, -T.infinity("float32"), out)

            with T.vf(LANES):
                for i in T.serial(m):
                    partial = T.alloc_reg("float32")
                    peak, total = T.alloc_reg("float32", uniform=True), T.alloc_reg("float32", uniform=True)
                    T.fill(partial, -T.infinity("float32"))
                    for j in T.serial(0, N, LANES):
                        v = T.alloc_reg("float32")
                        load(i, j, v)
                        T.vmax(partial, v, partial)
                    T.reduce_max(partial, peak)
                    T.fill(partial, 0)
                    for j in T.serial(0, N, LANES):
                        v = T.alloc_reg("float32")
                        load(i, j, v)
                        T.vsub(v, peak, v)
                        T.vexp(v, v)
                        T.vadd(partial, v, partial)
                    T.reduce_sum(partial, total)
                    T.vrec(total, total)
                    for j in T.serial(0, N, LANES):
                        v, result = T.alloc_reg("float32"), T.alloc_reg("float16")
                        load(i, j, v)
                        T.vsub(v, peak, v)
                        T.vexp(v, v)
                        T.vmul(v, total, v)
                        T.vcast(v, result)
                        T.vstore(result, y[i, j], N - j)
            T.copy(y[0:m, :], Y[cid * rows : cid * rows + m, :])

    return softmax


def reference(x):
    e = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def problem(M=4096, N=1024, **tiling):
    x = np.random.default_rng(0).standard_normal((M, N)).astype(np.float16)
    return softmax_registers(M, N, **tiling), [x]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1], chip=CHIP)
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
