"""Causal attention over sequences of different lengths, packed end to end with no padding.

Sequence `b` is the tokens from `Offsets[b]` up to `Offsets[b + 1]`. The grid cannot depend on a tensor, so
it has as many blocks as any lengths could need. Each block finds its own tile, and the spare ones return.
"""

import itertools

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 2e-3}
RAGGED = {"lengths": (70, 0, 1, 33), "heads": 2, "kv_heads": 1, "dim": 64, "block_M": 32, "block_N": 32}


def varlen_attention(heads, kv_heads, dim, block_M=128, block_N=128, dtype="float16"):
    tokens, batch = T.dynamic("tokens, batch")

    @T.prim_func
    def prefill(
        Q: T.Tensor((tokens, heads, dim), dtype),
        K: T.Tensor((tokens, kv_heads, dim), dtype),
        V: T.Tensor((tokens, kv_heads, dim), dtype),
        Offsets: T.Tensor((batch + 1,), "int32"),
        Out: T.Tensor((tokens, heads, dim), dtype),
    ):
        with T.Kernel((tokens // block_M + batch) * heads, is_npu=True) as (cid, _):
            head = cid % heads
            kv_head = head // (heads // kv_heads)
            b, row = 0, cid // heads * block_M
            while b < batch and row >= Offsets[b + 1] - Offsets[b]:
                row -= T.ceildiv(Offsets[b + 1] - Offsets[b], block_M) * block_M
                b += 1
            if b == batch:
                return
            first = Offsets[b]
            rows = T.min(block_M, Offsets[b + 1] - first - row)

            q = T.alloc_shared((block_M, dim), dtype)
            k = T.alloc_shared((block_N, dim), dtype)
            v = T.alloc_shared((block_N, dim), dtype)
            scores = T.alloc_fragment((block_M, block_N), "float32")
            probabilities = T.alloc_fragment((block_M, block_N), dtype)
            acc = T.alloc_fragment((block_M, dim), "float32")
            peak = T.alloc_fragment((block_M, 1), "float32")
            new_peak = T.alloc_fragment((block_M, 1), "float32")
            rescale = T.alloc_fragment((block_M, 1), "float32")
            row_sum = T.alloc_fragment((block_M, 1), "float32")
            total = T.alloc_fragment((block_M, 1), "float32")

            T.copy(Q[first + row : first + row + block_M, head, :], q)
            T.fill(peak, -T.infinity("float32"))
            T.clear(total)
            T.clear(acc)
            for j in T.Pipelined(T.ceildiv(row + rows, block_N)):
                start = first + j * block_N
                T.copy(K[start : start + block_N, kv_head, :], k)
                T.gemm(q, k, scores, initC=True, b_transpose=True)
                T.vmul(scores, dim**-0.5, scores)
                if (j + 1) * block_N > row + 1:  # The causal mask also hides the next sequence's keys.
                    for i, n in T.Parallel(block_M, block_N):
                        scores[i, n] = scores[i, n] if j * block_N + n <= row + i else -1e30
                T.reduce_max(scores, new_peak, dim=1)
                T.vmax(peak, new_peak, new_peak)
                T.vsub(scores, new_peak, scores)
                T.vexp(scores, scores)
                T.vcast(scores, probabilities)
                T.vsub(peak, new_peak, rescale)
                T.vexp(rescale, rescale)
                T.copy(new_peak, peak)
                T.reduce_sum(scores, row_sum, dim=1)
                T.vmul(total, rescale, total)
                T.vadd(total, row_sum, total)
                T.vmul(acc, rescale, acc)
                T.copy(V[start : start + block_N, kv_head, :], v)
                # The next sequence's values stay out, so that a NaN there cannot spoil this one.
                T.gemm(probabilities, v, acc, size=[block_M, T.min(block_N, row + rows - j * block_N), dim])
            T.vdiv(acc, total, acc)
            T.copy(acc[0:rows, :], Out[first + row : first + row + rows, head, :])

    return prefill


def reference(q, k, v, offsets):
    group = q.shape[1] // k.shape[1]
    q, k, v = (x.astype(np.float64).swapaxes(0, 1) for x in (q, k.repeat(group, 1), v.repeat(group, 1)))
    out = np.empty(q.shape)
    for first, end in itertools.pairwise(np.unique(offsets)):
        scores = q[:, first:end] @ k[:, first:end].swapaxes(1, 2) / np.sqrt(q.shape[-1])
        scores = np.where(np.tri(end - first, dtype=bool), scores, -np.inf)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        out[:, first:end] = weights / weights.sum(axis=-1, keepdims=True) @ v[:, first:end]
    return out.swapaxes(0, 1)


def problem(lengths=(700, 31, 384, 130), heads=8, kv_heads=2, dim=128, **tiling):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    qkv = [rng.standard_normal((offsets[-1], h, dim)).astype(np.float16) for h in (heads, kv_heads, kv_heads)]
    return varlen_attention(heads, kv_heads, dim, **tiling), [*qkv, offsets]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
