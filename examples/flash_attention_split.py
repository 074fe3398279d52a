"""Flash attention, split by hand between a cube core and its two vector cores.

The cores share only GM, so scores, probabilities and partial outputs pass through scratch tensors,
under three flags. Each side works one step ahead: the cube computes the next scores while the vector
cores take the softmax of these. That is why each scratch tensor has two slots.
"""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 2e-3}
RAGGED = {"heads": 2, "length": 150, "dim": 64, "block_M": 64, "block_N": 32}  # tiles do not divide
SCORES_READY, PROBABILITIES_READY, OUTPUT_READY = 0, 1, 2


def flash_attention(heads, length, dim, block_M=128, block_N=128, dtype="float16"):
    tiles, steps, half = T.ceildiv(length, block_M), T.ceildiv(length, block_N), block_M // 2
    shape, blocks = (heads, length, dim), heads * tiles

    @T.prim_func
    def attention(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        Scores: T.Tensor((blocks, 2, block_M, block_N), "float32"),
        Probabilities: T.Tensor((blocks, 2, block_M, block_N), dtype),
        Partial: T.Tensor((blocks, 2, block_M, dim), "float32"),
        Out: T.Tensor(shape, dtype),
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            head, row = cid // tiles, cid % tiles * block_M

            with T.Scope("Cube"):
                q = T.alloc_L1((block_M, dim), dtype)
                k = T.alloc_L1((block_N, dim), dtype)
                v = T.alloc_L1((block_N, dim), dtype)
                p = T.alloc_L1((block_M, block_N), dtype)
                qk = T.alloc_L0C((block_M, block_N), "float32")
                pv = T.alloc_L0C((block_M, dim), "float32")
                T.copy(Q[head, row, 0], q)
                for j in T.Pipelined(steps + 1, num_stages=2):
                    if j < steps:
                        T.copy(K[head, j * block_N, 0], k)
                        T.gemm(q, k, qk, initC=True, b_transpose=True)
                        with T.rs("PIPE_FIX"):
                            T.copy(qk, Scores[cid, j % 2, 0, 0])
                            T.sync_block_set(SCORES_READY)
                    if j > 0:
                        T.copy(V[head, (j - 1) * block_N, 0], v)
                        with T.rs("PIPE_MTE2"):
                            T.sync_block_wait(PROBABILITIES_READY)
                            T.copy(Probabilities[cid, (j - 1) % 2, 0, 0], p)
                        T.gemm(p, v, pv, initC=True)
                        with T.rs("PIPE_FIX"):
                            T.copy(pv, Partial[cid, (j - 1) % 2, 0, 0])
                            T.sync_block_set(OUTPUT_READY)

            with T.Scope("Vector"):
                scores = T.alloc_ub((half, block_N), "float32")
                probabilities = T.alloc_ub((half, block_N), dtype)
                partial = T.alloc_ub((half, dim), "float32")
                acc = T.alloc_ub((half, dim), "float32")
                out = T.alloc_ub((half, dim), dtype)
                peak = T.alloc_ub((half, 1), "float32")
                new_peak = T.alloc_ub((half, 1), "float32")
                total = T.alloc_ub((half, 1), "float32")
                row_sum = T.alloc_ub((half, 1), "float32")
                rescale = T.alloc_ub((half, 1), "float32")
                last_rescale = T.alloc_ub((half, 1), "float32")
                T.fill(peak, -T.infinity("float32"))
                T.clear(total)
                T.clear(acc)
                for j in T.serial(steps + 1):
                    if j < steps:
                        with T.rs("PIPE_MTE2"):
                            T.sync_block_wait(SCORES_READY)
                            T.copy(Scores[cid, j % 2, vid * half, 0], scores)
                        T.vmul(scores, dim**-0.5, scores)
                        if length % block_N != 0 and j == steps - 1:  # keys past the end get no weight
                            for i, n in T.Parallel(half, block_N):
                                scores[i, n] = T.if_then_else(n < length % block_N, scores[i, n], -1e30)
                        T.reduce_max(scores, new_peak, dim=1)
                        T.vmax(peak, new_peak, new_peak)
                        T.vsub(scores, new_peak, scores)
                        T.vexp(scores, scores)
                        T.vcast(scores, probabilities)
                        with T.rs("PIPE_MTE3"):
                            T.copy(probabilities, Probabilities[cid, j % 2, vid * half, 0])
                            T.sync_block_set(PROBABILITIES_READY)
                        T.vsub(peak, new_peak, rescale)
                        T.vexp(rescale, rescale)
                        T.copy(new_peak, peak)
                        T.reduce_sum(scores, row_sum, dim=1)
                        T.vmul(total, rescale, total)
                        T.vadd(total, row_sum, total)
                    if j > 0:
                        with T.rs("PIPE_MTE2"):
                            T.sync_block_wait(OUTPUT_READY)
                            T.copy(Partial[cid, (j - 1) % 2, vid * half, 0], partial)
                        T.vmul(acc, last_rescale, acc)
                        T.vadd(acc, partial, acc)
                    T.copy(rescale, last_rescale)
                T.vdiv(acc, total, acc)
                T.vcast(acc, out)
                T.copy(out, Out[head, row + vid * half, 0])

    return attention


def reference(q, k, v, *scratch):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def problem(heads=3, length=1024, dim=128, block_M=128, block_N=128):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((heads, length, dim)).astype(np.float16) for _ in range(3)]
    slots = (heads * T.ceildiv(length, block_M), 2, block_M)
    for width, dtype in ((block_N, np.float32), (block_N, np.float16), (dim, np.float32)):
        inputs.append(np.empty((*slots, width), dtype))
    return flash_attention(heads, length, dim, block_M, block_N), inputs


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
