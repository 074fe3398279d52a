"""A mixture-of-experts layer: routing, and a grouped GEMM over however many tokens each expert gets.

Each token chooses `top` experts. The choices are sorted by expert, so that an expert's rows are adjacent
and one product serves them. Last, each token gathers its rows and adds them up. Nothing is atomic, so
every run gives the same bits.
"""

import functools

import numpy as np

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 2e-3, "atol": 2e-3}
RAGGED = {"tokens": 37, "experts": 5, "top": 2, "K": 72, "N": 40, "block_M": 16, "block_N": 32, "block_K": 32}


def choose_experts(tokens, experts, top, rows=16):
    @T.prim_func
    def route(
        Logits: T.Tensor((tokens, experts), "float32"),
        Gates: T.Tensor((tokens, top), "float32"),
        Choices: T.Tensor((tokens, top), "int32"),
    ):
        with T.Kernel(T.ceildiv(tokens, rows), is_npu=True) as (cid, _):
            logits = T.alloc_ub((rows, experts), "float32")
            best = T.alloc_ub((rows, top), "float32")
            gates = T.alloc_ub((rows, top), "float32")
            choices = T.alloc_ub((rows, top), "int32")
            peak = T.alloc_ub((rows, 1), "float32")
            total = T.alloc_ub((rows, 1), "float32")
            first = cid * rows
            count = T.min(rows, tokens - first)
            T.copy(Logits[first : first + count, :], logits)
            T.topk(logits, best, choices)
            T.reduce_max(best, peak, dim=1)
            for i, j in T.Parallel(rows, top):
                gates[i, j] = T.exp(best[i, j] - peak[i, 0])
            T.reduce_sum(gates, total, dim=1)
            T.vdiv(gates, total, gates)
            T.copy(gates, Gates[first : first + count, :])
            T.copy(choices, Choices[first : first + count, :])

    return route


def sort_by_expert(slots, experts):
    """Row `r` of the grouped product is for choice `Order[r]`. Expert `e` has the rows from `Offsets[e]`."""

    @T.prim_func
    def group(
        Choices: T.Tensor((slots,), "int32"),
        Offsets: T.Tensor((experts + 1,), "int32"),
        Order: T.Tensor((slots,), "int32"),
        Rows: T.Tensor((slots,), "int32"),
    ):
        with T.Kernel(experts + 2, is_npu=True) as (cid, _):
            keys = T.alloc_ub((slots,), "float32")
            order = T.alloc_ub((slots,), "int32")
            count = T.alloc_ub((1,), "int32")
            T.copy(Choices, keys)
            if cid <= experts:
                for s in T.Parallel(slots):
                    keys[s] = 1.0 if keys[s] < cid else 0.0
                T.reduce_sum(keys, count)
                T.copy(count, Offsets[cid])
            else:
                T.sort(keys, keys, order)
                T.copy(order, Order)
                T.vcast(order, keys)  # Sorting a permutation gives its inverse.
                T.sort(keys, keys, order)
                T.copy(order, Rows)

    return group


def grouped_gemm(tokens, experts, top, K, N, block_M, block_N, block_K, dtype="float16"):
    columns = T.ceildiv(N, block_N)

    @T.prim_func
    def multiply(
        X: T.Tensor((tokens, K), dtype),
        W: T.Tensor((experts, K, N), dtype),
        Offsets: T.Tensor((experts + 1,), "int32"),
        Order: T.Tensor((tokens * top,), "int32"),
        Y: T.Tensor((tokens * top, N), dtype),
    ):
        # There are as many blocks as any routing could need. The spare ones return.
        with T.Kernel((tokens * top // block_M + experts) * columns, is_npu=True) as (cid, _):
            e, row = 0, cid // columns * block_M
            while e < experts and row >= Offsets[e + 1] - Offsets[e]:
                row -= T.ceildiv(Offsets[e + 1] - Offsets[e], block_M) * block_M
                e += 1
            if e == experts:
                return
            first, column = Offsets[e] + row, cid % columns * block_N
            rows, width = T.min(block_M, Offsets[e + 1] - first), T.min(block_N, N - column)

            x = T.alloc_L1((block_M, block_K), dtype)
            w = T.alloc_L1((block_K, block_N), dtype)
            y = T.alloc_L0C((block_M, block_N), "float32")
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                start = k * block_K
                depth = T.min(block_K, K - start)
                for i in T.serial(rows):
                    T.copy(X[Order[first + i] // top, start : start + depth], x[i, 0:depth])
                T.copy(W[e, start : start + depth, column : column + width], w)
                T.gemm(x, w, y, size=[rows, depth, width], initC=k == 0)
            T.copy(y[0:rows, 0:width], Y[first : first + rows, column : column + width])

    return multiply


def weighted_sum(tokens, top, N, dtype="float16"):
    @T.prim_func
    def combine(
        Y: T.Tensor((tokens * top, N), dtype),
        Rows: T.Tensor((tokens * top,), "int32"),
        Gates: T.Tensor((tokens, top), "float32"),
        Out: T.Tensor((tokens, N), dtype),
    ):
        with T.Kernel(tokens, is_npu=True) as (token, _):
            y = T.alloc_ub((N,), "float32")
            acc = T.alloc_ub((N,), "float32")
            T.clear(acc)
            for j in T.Pipelined(top):
                T.copy(Y[Rows[token * top + j], :], y)
                for n in T.Parallel(N):
                    acc[n] += y[n] * Gates[token, j]
            T.copy(acc, Out[token, :])

    return combine


def moe(x, logits, w, top, block_M=64, block_N=256, block_K=256, compile=tla.compile):
    (tokens, K), (experts, _, N) = x.shape, w.shape
    route = compile(choose_experts(tokens, experts, top), out_idx=[1, 2])
    group = compile(sort_by_expert(tokens * top, experts), out_idx=[1, 2, 3])
    multiply = compile(grouped_gemm(tokens, experts, top, K, N, block_M, block_N, block_K), out_idx=[-1])
    combine = compile(weighted_sum(tokens, top, N), out_idx=[-1])

    gates, choices = route(logits)
    offsets, order, rows = group(choices.ravel())
    return combine(multiply(x, w, offsets, order), rows, gates)


def reference(x, logits, w, top):
    chosen = np.argsort(-logits, axis=1, kind="stable").argsort(axis=1) < top
    gates = np.exp(logits.astype(np.float64)) * chosen
    gates /= gates.sum(axis=1, keepdims=True)
    return sum(gates[:, e, None] * (x.astype(np.float64) @ w[e].astype(np.float64)) for e in range(len(w)))


def workload(tokens=256, experts=16, top=2, K=1024, N=768, **tiling):
    """The later experts are more popular, and the first gets no token."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((tokens, K), np.float32).astype(np.float16)
    w = (rng.standard_normal((experts, K, N), np.float32) * K**-0.5).astype(np.float16)
    logits = rng.standard_normal((tokens, experts), np.float32) + np.linspace(0, 2, experts, dtype=np.float32)
    logits[:, 0] -= 20
    return functools.partial(moe, **tiling), [x, logits, w, top]


def main():
    run, inputs = workload()
    with ascend_sim.record() as launches:
        np.testing.assert_allclose(run(*inputs), reference(*inputs), **TOLERANCE)
    print(launches)


if __name__ == "__main__":
    main()
