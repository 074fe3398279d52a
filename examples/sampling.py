"""Draw the next token of each sequence from its logits, with a temperature and top-k and top-p filtering.

One kernel finds the k best logits in each share of a row, so that even a single row fills the chip. A second
finds the k best of those, keeps the likeliest until they reach a probability of `top_p`, and draws one.
"""

import functools

import numpy as np

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 0, "atol": 0}
RAGGED = {"rows": 7, "vocabulary": 2999, "k": 20, "shares": 3}

batch = T.symbolic("batch")


def best_of_shares(vocabulary, k, shares, dtype="float32"):
    length = T.ceildiv(vocabulary, shares)

    @T.prim_func
    def shortlist(
        Logits: T.Tensor((batch, vocabulary), dtype),
        Best: T.Tensor((batch, shares * k), dtype),
        Ids: T.Tensor((batch, shares * k), "int32"),
    ):
        with T.Kernel(batch * shares, is_npu=True) as (cid, _):
            row, share = cid // shares, cid % shares
            logits = T.alloc_ub((length,), dtype)
            best, ids = T.alloc_ub((k,), dtype), T.alloc_ub((k,), "int32")
            start = share * length
            n = T.clamp(vocabulary - start, 0, length)
            T.copy(Logits[row, start : start + n], logits[0:n])
            T.topk(logits[0:n], best, ids)  # A share with fewer than k logits is padded with -inf.
            T.vadd(ids, start, ids)
            T.copy(best, Best[row, share * k])
            T.copy(ids, Ids[row, share * k])

    return shortlist


def draw_from_best(k, shares, dtype="float32"):
    @T.prim_func
    def draw(
        Best: T.Tensor((batch, shares * k), dtype),
        Ids: T.Tensor((batch, shares * k), "int32"),
        temperature: T.float32,
        top_p: T.float32,
        seed: T.int64,
        Tokens: T.Tensor((batch,), "int32"),
    ):
        with T.Kernel(batch, is_npu=True) as (row, _):
            candidates = T.alloc_ub((shares * k,), dtype)
            best, places = T.alloc_ub((k,), dtype), T.alloc_ub((k,), "int32")
            mass = T.alloc_ub((k,), "float32")
            T.copy(Best[row, :], candidates)
            T.topk(candidates, best, places)
            for j in T.Parallel(k):
                mass[j] = T.exp((T.float32(best[j]) - best[0]) / temperature)
            T.cumsum(mass)

            last = 0
            while last < k - 1 and mass[last] < top_p * mass[k - 1]:
                last += 1
            drawn, pick = T.rand(seed, row) * mass[last], 0
            while pick < last and mass[pick] <= drawn:
                pick += 1
            Tokens[row] = Ids[row, places[pick]]

    return draw


def sample(logits, k, temperature, top_p, seed, shares=48, compile=tla.compile):
    """Both kernels are compiled once for a model. Give each step of decoding a seed of its own."""
    shortlist = compile(best_of_shares(logits.shape[1], k, shares, logits.dtype.name), out_idx=[-2, -1])
    draw = compile(draw_from_best(k, shares, logits.dtype.name), out_idx=[-1])
    return draw(*shortlist(logits), temperature, top_p, seed)


def reference(logits, k, temperature, top_p, seed):
    tokens = []
    for row, values in enumerate(logits.astype(np.float64)):
        ids = np.argsort(-values, kind="stable")[:k]
        mass = np.cumsum(np.exp((values[ids] - values.max()) / temperature))
        last = np.searchsorted(mass, top_p * mass[-1])
        tokens.append(ids[np.searchsorted(mass[:last], float(T.rand(seed, row)) * mass[last], "right")])
    return np.array(tokens)


def workload(rows=2, vocabulary=151_936, k=64, **tiling):
    logits = 2 * np.random.default_rng(0).standard_normal((rows, vocabulary), np.float32)
    return functools.partial(sample, **tiling), [logits, k, 0.8, 0.9, 2024]


def main():
    run, inputs = workload()
    with ascend_sim.record() as launches:
        np.testing.assert_allclose(run(*inputs), reference(*inputs), **TOLERANCE)
    print(launches)


if __name__ == "__main__":
    main()
