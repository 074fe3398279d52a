"""An embedding lookup: each token's id, read at run time, picks the row of the table to copy."""

import numpy as np

import tilelang_ascend as tla
import tilelang_ascend.language as T

TOLERANCE = {"rtol": 0, "atol": 0}
RAGGED = {"tokens": 77, "vocabulary": 301, "dim": 100, "rows": 16}  # sizes that the tiles do not divide
PADDING = -1


def embedding(tokens, vocabulary, dim, rows=32, dtype="float16"):
    @T.prim_func
    def lookup(
        Ids: T.Tensor((tokens,), "int32"),
        Table: T.Tensor((vocabulary, dim), dtype),
        Out: T.Tensor((tokens, dim), dtype),
    ):
        with T.Kernel(T.ceildiv(tokens, rows), is_npu=True) as (cid, _):
            ids = T.alloc_ub((rows,), "int32")
            vectors = T.alloc_ub((rows, dim), dtype)
            first = cid * rows
            count = T.min(rows, tokens - first)
            T.copy(Ids[first : first + count], ids)
            T.clear(vectors)
            for i in T.serial(count):
                if ids[i] != PADDING:
                    T.copy(Table[ids[i], :], vectors[i, :])
            T.copy(vectors, Out[first : first + count, :])

    return lookup


def reference(ids, table):
    return np.where((ids == PADDING)[:, None], 0.0, table[ids].astype(np.float64))


def problem(tokens=4096, vocabulary=32000, dim=1024, **tiling):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, vocabulary, tokens, np.int32)
    ids[::10] = PADDING
    table = rng.random((vocabulary, dim), np.float32).astype(np.float16)
    return embedding(tokens, vocabulary, dim, **tiling), [ids, table]


def main():
    func, inputs = problem()
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_allclose(kernel(*inputs), reference(*inputs), **TOLERANCE)
    print(kernel.profile(*inputs))


if __name__ == "__main__":
    main()
