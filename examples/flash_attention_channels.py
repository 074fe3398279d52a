"""Flash attention on channels, which write the flags between the cube core and its two vector cores.

Scores, probabilities and partial outputs each pass through a ring in the GM workspace. Each side works
one step ahead: the cube computes the next scores while the vector cores take the softmax of these.
"""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 2e-3}
RAGGED = {"heads": 2, "length": 150, "dim": 64, "block_M": 64, "block_N": 32}  # tiles do not divide


def flash_attention(heads, length, dim, block_M=128, block_N=128, dtype="float16"):
    tiles, steps, half = T.ceildiv(length, block_M), T.ceildiv(length, block_N), block_M // 2
    Heads = T.Tensor((heads, length, dim), dtype)

    @T.prim_func
    def attention(Q: Heads, K: Heads, V: Heads, Out: Heads):
        with T.Kernel(heads * tiles, is_npu=True) as (cid, vid):
            head, row = cid // tiles, cid % tiles * block_M
            scores = T.channel((block_M, block_N), "float32", "workspace", depth=2)
            weights = T.channel((block_M, block_N), dtype, "workspace", depth=2)
            partials = T.channel((block_M, dim), "float32", "workspace", depth=2)

            with T.Scope("Cube"):
                q = T.alloc_L1((block_M, dim), dtype)
                k = T.alloc_L1((block_N, dim), dtype)
                values = T.channel((block_N, dim), dtype, "l1", depth=3)
                p = T.alloc_L1((block_M, block_N), dtype)
                qk = T.alloc_L0C((block_M, block_N), "float32")
                pv = T.alloc_L0C((block_M, dim), "float32")
                T.copy(Q[head, row, 0], q)
                for j in T.serial(steps + 1):
                    if j < steps:
                        T.copy(K[head, j * block_N, 0], k)
                        T.copy(V[head, j * block_N, 0], values.produce())  # used a step later
                        T.gemm(q, k, qk, initC=True, b_transpose=True)
                        T.copy(qk, scores.produce())
                    if j > 0:
                        T.copy(weights.consume(), p)
                        T.gemm(p, values.consume(), pv, initC=True)
                        T.copy(pv, partials.produce())

            with T.Scope("Vector"):
                s = T.alloc_ub((half, block_N), "float32")
                narrow = T.alloc_ub((half, block_N), dtype)
                partial = T.alloc_ub((half, dim), "float32")
                acc = T.alloc_ub((half, dim), "float32")
                peak = T.alloc_ub((half, 1), "float32")
                new_peak = T.alloc_ub((half, 1), "float32")
                total = T.alloc_ub((half, 1), "float32")
                row_sum = T.alloc_ub((half, 1), "float32")
                rescales = T.channel((half, 1), "float32", "ub", depth=2)
                T.fill(peak, -T.infinity("float32"))
                T.clear(total)
                T.clear(acc)
                for j in T.serial(steps + 1):
                    if j < steps:
                        T.copy(scores.consume()[vid * half, 0], s)
                        T.vmul(s, dim**-0.5, s)
                        if length % block_N != 0 and j == steps - 1:  # keys past the end get no weight
                            for i, n in T.Parallel(half, block_N):
                                s[i, n] = T.if_then_else(n < length % block_N, s[i, n], -1e30)
                        T.reduce_max(s, new_peak, dim=1)
                        T.vmax(peak, new_peak, new_peak)
                        T.vsub(s, new_peak, s)
                        T.vexp(s, s)
                        T.vcast(s, narrow)
                        T.copy(narrow, weights.produce()[vid * half, 0])
                        with rescales.produce() as rescale:
                            T.vsub(peak, new_peak, rescale)
                            T.vexp(rescale, rescale)
                            T.vmul(total, rescale, total)
                        T.copy(new_peak, peak)
                        T.reduce_sum(s, row_sum, dim=1)
                        T.vadd(total, row_sum, total)
                    if j > 0:
                        T.copy(partials.consume()[vid * half, 0], partial)
                        T.vmul(acc, rescales.consume(), acc)
                        T.vadd(acc, partial, acc)
                T.vdiv(acc, total, acc)
                T.copy(acc, Out[head, row + vid * half, 0])

    return attention


def reference(q, k, v):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def problem(heads=3, length=1024, dim=128, **tiling):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((heads, length, dim)).astype(np.float16) for _ in range(3)]
    return flash_attention(heads, length, dim, **tiling), inputs


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
