"""`T.copy` from one tensor to another."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from kernel_text import kernel_from

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import KernelFault

# The statement, the same in NumPy, the shape of both tensors, and their dtypes.
COPIES = {
    "larger than UB": ("T.copy(X, Y)", "Y[...] = X", (3, 40001), "float32", "float32"),
    "window with a cast": (
        "T.copy(X[1:, n:, 3:], Y[:-1, :-5, :-3])",
        "Y[:-1, :-5, :-3] = X[1:, 5:, 3:]",
        (4, 300, 37),
        "float32",
        "float16",
    ),
    "row to column": ("T.copy(X[n, 0:9], Y[0:9, 2])", "Y[0:9, 2] = X[5, 0:9]", (9, 12), "int16", "int32"),
    "bools": ("T.copy(X[0 : n * 9000], Y)", "Y[:45000] = X[:45000]", (50000,), "bool", "bool"),
    "onto itself, forwards": (
        "T.copy(Y[0:190, 0:200], Y[n, 3])",
        "Y[5:195, 3:203] = Y[0:190, 0:200]",
        (200, 203),
        "int32",
        "int32",
    ),
    "onto itself, backwards": (
        "T.copy(Y[n : n + 30000], Y[0])",
        "Y[:30000] = Y[5:30005]",
        (30005,),
        "int32",
        "int32",
    ),
    "atomically": ("T.atomic_add(Y, X)", "Y += X", (20000,), "float32", "float32"),
}


@pytest.mark.parametrize(("statement", "meaning", "shape", "source", "target"), COPIES.values(), ids=COPIES)
def test_copy_gives_what_numpy_does(statement, meaning, shape, source, target):
    rng = np.random.default_rng(0)
    x, y = (
        (rng.integers(-99, 99, shape) * rng.integers(0, 2, shape)).astype(dtype) for dtype in (source, target)
    )
    expected = {"X": x, "Y": y.copy()}
    exec(meaning, expected)
    tla.compile(kernel_from(statement, {"X": x, "Y": y, "n": "int32"}))(x, y, 5)
    np.testing.assert_array_equal(y, expected["Y"])


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9589"])
def test_sizes_may_all_be_dynamic(chip):
    M, N = T.symbolic("M, N")

    @T.prim_func
    def pack(X: T.Tensor((M, N), "float16"), n: T.int32, k: T.int32, Y: T.Tensor((M, N), "float32")):
        with T.Kernel(1, is_npu=True):
            T.copy(X[:, 0:n], Y[:, 0:k])

    kernel = tla.compile(pack, chip=chip)
    for rows, columns, n in ((19, 2500, 2301), (3, 5, 1), (2, 4, 0)):
        x = (np.arange(rows * columns).reshape(rows, columns) % 1000 + 1).astype(np.float16)
        kernel(x, n, n, y := np.zeros(x.shape, np.float32))
        np.testing.assert_array_equal(y, x * (np.arange(columns) < n))
    with pytest.raises(KernelFault, match="source's length is 2, and the destination's is 3"):
        kernel(x, 2, 3, y)
    assert_vendor_accepts(pack, chip)
