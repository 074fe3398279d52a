"""Attention, written in TE and mapped to the cube and the vector cores by a TensorIR schedule.

Each block keeps the scores of its rows against all keys in UB, so the length is limited by UB. A
schedule cannot change the algorithm: flash_attention.py has the online softmax that lifts the limit.
The compiler shares the vector work between both vector cores, and moves tiles between the cores.
"""

import numpy as np
import tvm
from tvm import te

import tilelang_ascend as tla

TOLERANCE = {"rtol": 2e-3, "atol": 2e-3}
RAGGED = {"heads": 3, "length": 150, "dim": 64, "block_M": 32, "block_N": 64}  # tiles do not divide


def attention(heads, length, dim, dtype):
    Q, K, V = (te.placeholder((heads, length, dim), dtype, name=name) for name in "QKV")
    d = te.reduce_axis((0, dim), "d")
    k0, k1, k2 = (te.reduce_axis((0, length), "k") for _ in range(3))
    rows, square = (heads, length), (heads, length, length)

    def product(a, b):
        return a.astype("float32") * b.astype("float32")

    scores = te.compute(square, lambda h, i, j: te.sum(product(Q[h, i, d], K[h, j, d]), d), name="scores")
    peak = te.compute(rows, lambda h, i: te.max(scores[h, i, k0], k0), name="peak")
    weights = te.compute(
        square, lambda h, i, j: te.exp((scores[h, i, j] - peak[h, i]) * dim**-0.5), name="weights"
    )
    total = te.compute(rows, lambda h, i: te.sum(weights[h, i, k1], k1), name="total")
    narrow = te.compute(square, lambda h, i, j: weights[h, i, j].astype(dtype), name="narrow")
    mixed = te.compute(
        Q.shape, lambda h, i, j: te.sum(product(narrow[h, i, k2], V[h, k2, j]), k2), name="mixed"
    )
    out = te.compute(Q.shape, lambda h, i, j: (mixed[h, i, j] / total[h, i]).astype(dtype), name="out")
    return te.create_prim_func([Q, K, V, out])


def scheduled_attention(heads, length, dim, block_M=64, block_N=128, dtype="float16"):
    sch = tvm.s_tir.Schedule(attention(heads, length, dim, dtype))
    scores, mixed, narrow = (sch.get_sblock(name) for name in ("scores", "mixed", "narrow"))

    # A block takes block_M rows of one head through every stage.
    head, row, _ = sch.get_loops("out")
    tile, _ = sch.split(row, factors=[None, block_M])
    scopes = {"mixed": "local.l0c", "narrow": "shared.l1"}
    for name in ("mixed", "narrow", "total", "weights", "peak", "scores"):
        sch.compute_at(name, tile)
        sch.set_scope(name, 0, scopes.get(name, "shared.ub"))

    # The scores, block_N keys at a time: L1 -> L0C -> UB.
    i, j, d = sch.get_loops(scores)[-3:]
    keys, j = sch.split(j, factors=[None, block_N])
    sch.reorder(keys, i, j, d)
    sch.reverse_compute_at(sch.cache_write(scores, 0, "local.l0c"), keys)
    sch.compute_at(sch.cache_read(scores, 0, "shared.l1"), tile)
    sch.compute_at(sch.cache_read(scores, 1, "shared.l1"), keys)
    sch.annotate(keys, "num_stages", 2)

    # The weighted values, block_N keys at a time: UB -> L1 -> L0C.
    i, j, k = sch.get_loops(mixed)[-3:]
    keys, k = sch.split(k, factors=[None, block_N])
    sch.reorder(keys, i, j, k)
    sch.compute_at(narrow, keys)
    sch.compute_at(sch.cache_read(mixed, 1, "shared.l1"), keys)
    sch.annotate(keys, "num_stages", 2)

    sch.bind(sch.fuse(head, tile), "blockIdx.x")
    return sch.mod["main"]


def reference(q, k, v):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def problem(heads=12, length=512, dim=128, **tiling):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((heads, length, dim)).astype(np.float16) for _ in range(3)]
    return scheduled_attention(heads, length, dim, **tiling), inputs


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
