"""Decode attention over a paged cache, with grouped heads and split keys.

Each sequence has one new query for each head. Its keys and values lie in pages that `Table` lists. One
kernel attends to a share of the keys in each block, so that even a few long sequences fill the chip. A
second kernel merges the shares.
"""

import functools

import numpy as np

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 2e-3}
RAGGED = {"lengths": (1, 0, 150, 37), "heads": 6, "kv_heads": 2, "dim": 64, "page_size": 8, "block_N": 32}
LOWEST = -1e30  # Unlike -inf, it can be subtracted from itself, as happens in a share with no keys.

batch, pages, table_width = T.dynamic("batch, pages, table_width")


def attend_to_shares(heads, kv_heads, dim, page_size, splits, block_N, dtype="float16"):
    assert block_N % page_size == 0, "a tile of keys holds whole pages"
    group = heads // kv_heads

    @T.macro
    def load_pages(Cache, Table, b, kv_head, start, keys, tile):
        for p in T.serial(T.ceildiv(keys, page_size)):
            page = Table[b, start // page_size + p]
            T.copy(Cache[page, kv_head, :, :], tile[p * page_size : (p + 1) * page_size, :])

    @T.prim_func
    def attend(
        Q: T.Tensor((batch, heads, dim), dtype),
        K: T.Tensor((pages, kv_heads, page_size, dim), dtype),
        V: T.Tensor((pages, kv_heads, page_size, dim), dtype),
        Table: T.Tensor((batch, table_width), "int32"),
        Lens: T.Tensor((batch,), "int32"),
        Sums: T.Tensor((batch, splits, heads, dim), "float32"),
        Peaks: T.Tensor((batch, splits, heads), "float32"),
        Totals: T.Tensor((batch, splits, heads), "float32"),
    ):
        with T.Kernel(batch * splits * kv_heads, is_npu=True) as (cid, _):
            b, split, kv_head = cid // (splits * kv_heads), cid // kv_heads % splits, cid % kv_heads
            head = kv_head * group  # The heads that share these keys are the rows of one product.
            q = T.alloc_shared((group, dim), dtype)
            k = T.alloc_shared((block_N, dim), dtype)
            v = T.alloc_shared((block_N, dim), dtype)
            scores = T.alloc_fragment((group, block_N), "float32")
            probabilities = T.alloc_fragment((group, block_N), dtype)
            acc = T.alloc_fragment((group, dim), "float32")
            peak = T.alloc_fragment((group, 1), "float32")
            new_peak = T.alloc_fragment((group, 1), "float32")
            rescale = T.alloc_fragment((group, 1), "float32")
            row_sum = T.alloc_fragment((group, 1), "float32")
            total = T.alloc_fragment((group, 1), "float32")

            length = Lens[b]
            tiles = T.ceildiv(length, block_N)
            T.copy(Q[b, head, 0], q)
            T.fill(peak, LOWEST)
            T.clear(total)
            T.clear(acc)
            for j in T.Pipelined(tiles * split // splits, tiles * (split + 1) // splits):
                keys = T.min(block_N, length - j * block_N)
                load_pages(K, Table, b, kv_head, j * block_N, keys, k)
                T.gemm(q, k, scores, initC=True, b_transpose=True)
                for i, n in T.Parallel(group, block_N):
                    scores[i, n] = scores[i, n] * dim**-0.5 if n < keys else LOWEST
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
                load_pages(V, Table, b, kv_head, j * block_N, keys, v)
                # The rest of the last page may hold anything, and a probability of 0 would not hide a NaN.
                T.gemm(probabilities, v, acc, size=[group, keys, dim])
            T.copy(acc, Sums[b, split, head, 0])
            T.copy(peak, Peaks[b, split, head : head + group])
            T.copy(total, Totals[b, split, head : head + group])

    return attend


def merge_shares(heads, dim, splits, dtype="float16"):
    @T.prim_func
    def merge(
        Sums: T.Tensor((batch, splits, heads, dim), "float32"),
        Peaks: T.Tensor((batch, splits, heads), "float32"),
        Totals: T.Tensor((batch, splits, heads), "float32"),
        Out: T.Tensor((batch, heads, dim), dtype),
    ):
        with T.Kernel(batch, is_npu=True) as (b, _):
            weights = T.alloc_ub((splits, heads), "float32")
            totals = T.alloc_ub((splits, heads), "float32")
            peak = T.alloc_ub((heads,), "float32")
            total = T.alloc_ub((heads,), "float32")
            share = T.alloc_ub((heads, dim), "float32")
            acc = T.alloc_ub((heads, dim), "float32")

            T.copy(Peaks[b], weights)
            T.copy(Totals[b], totals)
            T.reduce_max(weights, peak, dim=0)
            for s, h in T.Parallel(splits, heads):
                weights[s, h] = T.exp(weights[s, h] - peak[h])
            T.vmul(totals, weights, totals)
            T.reduce_sum(totals, total, dim=0)
            for s, h in T.Parallel(splits, heads):
                weights[s, h] /= T.max(total[h], 1.0)  # It is less only for an empty sequence.
            T.clear(acc)
            for s in T.Pipelined(splits):
                T.copy(Sums[b, s], share)
                for h, d in T.Parallel(heads, dim):
                    acc[h, d] += share[h, d] * weights[s, h]
            T.copy(acc, Out[b])

    return merge


def paged_decode(q, k, v, table, lens, splits=3, block_N=256, compile=tla.compile):
    """Both kernels are compiled once for a model. The batch and the cache may change from call to call."""
    heads, (_, kv_heads, page_size, dim) = q.shape[1], k.shape
    attend = compile(attend_to_shares(heads, kv_heads, dim, page_size, splits, block_N), out_idx=[-3, -2, -1])
    merge = compile(merge_shares(heads, dim, splits), out_idx=[-1])
    return merge(*attend(q, k, v, table, lens))


def reference(q, k, v, table, lens):
    out = np.zeros(q.shape)
    _, kv_heads, page_size, dim = k.shape
    for b in np.flatnonzero(lens):
        page, slot = np.divmod(np.arange(lens[b]), page_size)
        keys, values = (x[table[b, page], :, slot].swapaxes(0, 1).astype(np.float64) for x in (k, v))
        scores = q[b].reshape(kv_heads, -1, dim) @ keys.swapaxes(1, 2) / np.sqrt(dim)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        out[b] = (weights / weights.sum(axis=-1, keepdims=True) @ values).reshape(-1, dim)
    return out


def workload(lengths=(1500, 40, 700, 2100), heads=32, kv_heads=8, dim=128, page_size=16, **tiling):
    """The pages are shuffled, and each slot that holds no token holds NaN."""
    rng = np.random.default_rng(0)
    lens = np.array(lengths, np.int32)
    needed = -(-lens // page_size)
    table = np.full((len(lens), needed.max()), -1, np.int32)
    table[np.arange(needed.max()) < needed[:, None]] = rng.permutation(needed.sum())
    k, v = np.full((2, needed.sum(), kv_heads, page_size, dim), np.nan, np.float16)
    for b, length in enumerate(lens):
        page, slot = np.divmod(np.arange(length), page_size)
        for cache in (k, v):
            cache[table[b, page], :, slot] = rng.standard_normal((length, kv_heads, dim), np.float32)
    q = rng.standard_normal((len(lens), heads, dim)).astype(np.float16)
    return functools.partial(paged_decode, **tiling), [q, k, v, table, lens]


def main():
    run, inputs = workload()
    with ascend_sim.record() as launches:
        np.testing.assert_allclose(run(*inputs), reference(*inputs), **TOLERANCE)
    print(launches)


if __name__ == "__main__":
    main()
