"""Plain attention in one body, which the compiler splits between the cube and vector cores."""

import tilelang_ascend.language as T


@T.macro
def _softmax_step(scores, weights, acc, peak, total):
    """Turn a tile of scores into weights, and rescale what was summed under the old maximum."""
    new_peak = T.alloc_fragment(peak.shape, "float32")
    rescale = T.alloc_fragment(peak.shape, "float32")
    part = T.alloc_fragment(peak.shape, "float32")
    T.reduce_max(scores, new_peak, dim=1)
    T.vmax(peak, new_peak, new_peak)
    T.vsub(peak, new_peak, rescale)
    T.vexp(rescale, rescale)
    T.copy(new_peak, peak)
    T.vsub(scores, new_peak, scores)
    T.vexp(scores, scores)
    T.reduce_sum(scores, part, dim=1)
    T.vmul(total, rescale, total)
    T.vadd(total, part, total)
    T.vmul(acc, rescale, acc)
    T.vcast(scores, weights)


@T.macro
def _start(rows, dim):
    acc = T.alloc_fragment((rows, dim), "float32")
    peak = T.alloc_fragment((rows, 1), "float32")
    total = T.alloc_fragment((rows, 1), "float32")
    T.clear(acc)
    T.fill(peak, -T.infinity("float32"))
    T.clear(total)
    return acc, peak, total


def causal(heads, length, dim, dtype, tile=128):
    """A block for each tile of queries. The heads are folded into the rows."""
    Rows = T.Tensor((heads * length, dim), dtype)

    @T.prim_func
    def kernel(Q: Rows, K: Rows, V: Rows, Out: Rows):
        with T.Kernel(heads * length // tile, is_npu=True) as (cid, _):
            first, diagonal = cid * tile // length * length, cid % (length // tile)
            q = T.alloc_shared((tile, dim), dtype)
            k = T.alloc_shared((tile, dim), dtype)
            v = T.alloc_shared((tile, dim), dtype)
            scores = T.alloc_fragment((tile, tile), "float32")
            weights = T.alloc_fragment((tile, tile), dtype)
            acc, peak, total = _start(tile, dim)
            T.copy(Q[cid * tile, 0], q)
            for j in T.Pipelined(diagonal + 1, num_stages=2):
                T.copy(K[first + j * tile, 0], k)
                T.gemm(q, k, scores, initC=True, b_transpose=True)
                T.vmul(scores, dim**-0.5, scores)
                if j == diagonal:
                    for i, n in T.Parallel(tile, tile):
                        scores[i, n] = T.if_then_else(n <= i, scores[i, n], -1e30)
                _softmax_step(scores, weights, acc, peak, total)
                T.copy(V[first + j * tile, 0], v)
                T.gemm(weights, v, acc)
            T.vdiv(acc, total, acc)
            T.copy(acc, Out[cid * tile, 0])

    return kernel


def sparse(heads, keys, picked, dim, extra, dtype, tile=64):
    """One token's heads attend to the rows of KV that `Indices` names. Their first `dim` columns are V.

    As in TileLang-Ascend's sparse MLA example, one block does it all, and its cores take turns.
    """
    half, width = tile // 2, dim + extra

    @T.prim_func
    def kernel(
        Q: T.Tensor((heads, width), dtype),
        KV: T.Tensor((keys, width), dtype),
        Indices: T.Tensor((picked,), "int32"),
        Gathered: T.Tensor((picked, width), dtype),
        Scores: T.Tensor((tile, tile), "float32"),
        Weights: T.Tensor((tile, tile), dtype),
        Partial: T.Tensor((tile, dim), "float32"),
        Out: T.Tensor((heads, dim), dtype),
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            with T.Scope("Cube"):
                a = T.alloc_L1((tile, tile), dtype)
                b = T.alloc_L1((tile, tile), dtype)
                c = T.alloc_L0C((tile, tile), "float32")
                for h, j in T.grid(heads // tile, picked // tile):
                    if h == 0:
                        with T.rs("PIPE_MTE2"):
                            T.sync_block_wait(0)
                    for k in T.serial(width // tile):
                        T.copy(Gathered[j * tile, k * tile], b)
                        T.copy(Q[h * tile, k * tile], a)
                        T.gemm(a, b, c, initC=k == 0, b_transpose=True)
                    with T.rs("PIPE_FIX"):
                        T.copy(c, Scores)
                        T.sync_block_set(1)
                    with T.rs("PIPE_MTE2"):
                        T.sync_block_wait(2)
                        T.copy(Weights, a)
                    for k in T.serial(dim // tile):
                        T.copy(Gathered[j * tile, k * tile], b)
                        T.gemm(a, b, c, initC=True)
                        T.copy(c, Partial[0, k * tile])
                    with T.rs("PIPE_FIX"):
                        T.sync_block_set(3)
            with T.Scope("Vector"):
                for h in T.serial(heads // tile):
                    acc, peak, total = _start(half, dim)
                    for j in T.serial(picked // tile):
                        first = j * tile + vid * half
                        if h == 0:
                            rows = T.alloc_ub((half, width), dtype)
                            for i in T.serial(half):
                                T.copy(KV[Indices[first + i], :], rows[i, :])
                            with T.rs("PIPE_MTE3"):
                                T.copy(rows, Gathered[first, 0])
                                T.sync_block_set(0)
                        scores = T.alloc_ub((half, tile), "float32")
                        weights = T.alloc_ub((half, tile), dtype)
                        partial = T.alloc_ub((half, dim), "float32")
                        with T.rs("PIPE_MTE2"):
                            T.sync_block_wait(1)
                            T.copy(Scores[vid * half, 0], scores)
                        T.vmul(scores, width**-0.5, scores)
                        _softmax_step(scores, weights, acc, peak, total)
                        with T.rs("PIPE_MTE3"):
                            T.copy(weights, Weights[vid * half, 0])
                            T.sync_block_set(2)
                        with T.rs("PIPE_MTE2"):
                            T.sync_block_wait(3)
                            T.copy(Partial[vid * half, 0], partial)
                        T.vadd(acc, partial, acc)
                    T.vdiv(acc, total, acc)
                    T.copy(acc, Out[h * tile + vid * half, 0])

    return kernel
