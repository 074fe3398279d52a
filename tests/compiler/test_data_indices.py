"""An index from data or an argument is right, or a fault that names the line, the index and the size."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from kernel_text import FIRST_LINE, kernel_from
from tvm import te

import tilelang_ascend as tla
from ascend_sim import KernelFault

pytestmark = [
    pytest.mark.filterwarnings("ignore:the loop that writes"),
    pytest.mark.filterwarnings("error:out-of-bounds"),
]
X = np.arange(12 * 16, dtype=np.float32).reshape(12, 16) + 1
SETUP = """\
x = T.alloc_ub((12, 16), "float32"); y = T.alloc_ub((4, 16), "float32"); index = T.alloc_ub((16,), I.dtype)
T.copy(X, x); T.copy(I, index); T.clear(y)
"""
ROW = "row = T.alloc_ub((16,)); T.copy(X[0, :], row)\n"
ROWS = "for i, j in T.Parallel(4, 16):\n    "


def kernel_with(body, dtype="int32", chip="Ascend910B1"):
    """The function, and a call that gives one value as `n` and as all of `I`."""
    parameters = {"X": X, "I": ((16,), dtype), "n": dtype, "Out": X[:4]}
    func = kernel_from(f"{SETUP}{body}\nT.copy(y, Out)", parameters)
    kernel = tla.compile(func, out_idx=[-1], chip=chip)
    return func, lambda value: kernel(X.copy(), np.full(16, value, dtype), value)


def fault_of(run, value, body):
    with pytest.raises(KernelFault) as caught:
        run(value)
    finding = caught.value.findings[0]
    assert finding.kind == "out-of-bounds"
    assert finding.lines[0] == FIRST_LINE + (SETUP + body).count("\n")
    return finding.message


# Each body leaves the first element of the row that its index names in y[0, 0], or writes to that row.
LOADS = {
    "slice": "T.copy(X[I[0], :], y[0, :])",
    "point": "T.copy(X[I[0], 0], y[0, :])",
    "rows": "T.copy(X[I[0] : I[0] + 4, :], y)",
    "from a tile": "T.copy(X[index[3], :], y[0, :])",
    "from an argument": "T.copy(X[n, :], y[0, :])",
    "named": "row = I[0]\nT.copy(X[row, :], y[0, :])",
    "carried": "row = n\nfor k in range(3):\n    row = I[k]\nT.copy(X[row, :], y[0, :])",
    "on the chip": "T.copy(x[n, :], y[0, :])",
    "vector op": "T.vabs(x[I[0], :], y[0, :])",
    "parallel": ROWS + "y[i, j] = X[index[i], j]",
    "parallel rows": ROWS + "y[i, j] = X[I[0] + i, j]",
    "parallel on the chip": ROWS + "y[i, j] = x[n, j]",
    "element": "y[0, 0] = X[I[0], 0]",
    "element on the chip": "y[0, 0] = x[n, 0]",
}
STORES = {
    "store": "T.copy(y[0, :], X[I[0], :])",
    "atomic": "T.atomic_add(X[index[0], :], y[0, :])",
    "scatter": "for j in T.Parallel(16):\n    X[I[0], j] = y[0, j]",
}
WIDE = ["slice", "rows", "named", "vector op", "parallel", "element", "store"]


@pytest.mark.parametrize(
    ("name", "dtype", "outside"),
    [(name, "int32", [12, 9999, -2]) for name in LOADS | STORES]
    + [(name, "int64", [12, 2**32 + 1, 1 - 2**32]) for name in WIDE]
    + [
        ("slice", "uint32", [2**32 - 1]),
        ("element", "uint64", [2**64 - 2**32 + 1]),
        ("point", "uint8", [255]),
    ],
)
def test_a_row_outside_is_a_fault_with_its_index_and_size(name, dtype, outside):
    body = (LOADS | STORES)[name]
    _, run = kernel_with(body, dtype)
    assert run(11)[0, 0] == (X[11, 0] if name in LOADS else 0)
    for value in outside:
        message = fault_of(run, value, body)
        assert str(value) in message and "12" in message


@pytest.mark.parametrize("name", ["from an argument", "rows", "parallel", *STORES])
def test_minus_one_is_a_fault_too(name):
    body = (LOADS | STORES)[name]
    assert "-1" in fault_of(kernel_with(body)[1], -1, body)


def test_a_copy_through_padding_that_is_masked_later_loads_zeros_and_says_so():
    func, run = kernel_with("T.fill(y, 1)\nT.copy(X[I[0], :], y[0, :])")
    with pytest.warns(tla.KernelWarning, match="padding: the index is -1, and the size is 12"):
        assert run(-1)[:2, 0].tolist() == [0, 1]
    assert_vendor_accepts(func)


@pytest.mark.parametrize(
    "body",
    [
        "if I[0] != -1:\n    T.copy(X[I[0], :], y[0, :])",
        "row = I[0] * 2\nif I[0] < 6 and I[0] >= 0:\n    T.copy(X[row // 2, :], y[0, :])",
        "T.copy(X[n : n + T.if_then_else(n < 0, 0, 1), :], y)",
        ROWS + "y[i, j] = X[index[i], j] if index[i] >= 0 else 0",
        ROWS + "if index[i] != -1:\n        y[i, j] = X[index[i], j]",
    ],
)
def test_padding_under_a_branch_or_a_mask_is_legal(body):
    _, run = kernel_with(body)
    assert not run(-1).any() and run(5)[0, 0] == X[5, 0]


@pytest.mark.parametrize("name", ["rows", "parallel rows"])
def test_a_ragged_edge_is_still_clipped(name):
    np.testing.assert_array_equal(kernel_with(LOADS[name])[1](9), np.pad(X[9:], [(0, 1), (0, 0)]))


def test_a_loop_that_data_takes_past_the_tensor_is_a_fault():
    body = "for k in range(n):\n    T.copy(X[k * 4 : k * 4 + 4, :], y)"
    _, run = kernel_with(body)
    np.testing.assert_array_equal(run(3), X[8:])
    assert "the index is 12" in fault_of(run, 4, body)


@pytest.mark.parametrize(
    ("body", "index"),
    [
        (ROWS + "y[i, j] = x[i, j + n - 12]", 16),
        (ROWS + "y[i, j] = x[i, j + 8] if j * j < n * 7 else 0", 17),
    ],
)
def test_a_parallel_loop_names_an_index_that_is_outside(body, index):
    assert f"the index is {index}" in fault_of(kernel_with(body)[1], 13, body)


# With the value beside it, each index is a multiple of 2**32 or of its own type's range. With 0 it is 0.
WRAPPING = [
    ("y[0, 0] = x[1, I[0] * 131072]", "int32", 32768),
    ("page = I[0] * 1024\nstart = page * 128\nT.copy(X[start, :], y[0, :])", "int32", 32768),
    ("row = n\nfor k in range(2):\n    row *= 65536\ny[0, 0] = X[row, 0]", "int32", 1),
    ("y[0, 0] = X[0, (n << 20) | 0]", "int32", 4096),
    ("y[0, 0] = X[0, I[0] * I[1] // 3]", "int32", 65536),
    ("y[0, 0] = X[0, T.min(I[0] * 65536, 5)]", "int32", 65536),
    ("y[0, 0] = X[0, I[0] * 16]", "int8", 16),
    ("start = I[0] * 16\ny[0, 0] = X[0, start]", "uint8", 16),
    ("y[0, 0] = X[0, I[0] * 65536]", "uint32", 65536),
    ("y[0, 0] = X[0, I[0] * 4]", "int64", 2**62),
    ("y[0, 0] = X[0, T.int32(I[0])]", "int64", 2**32),
    ("for k in range(I[0]): y[0, 0] = 1", "int64", 2**32),
    ("for k in range(n * n): y[0, 0] = 1", "int32", 65536),
    ("T.copy(X[0 : I[0], :], y)", "int64", 2**32),
    (ROWS + "y[i, j] = x[i, index[j]]", "int64", 2**32),
    (ROWS + "y[i, j] = x[i, index[j] + j]", "int64", 2**32),
    (ROWS + "y[i, j] = x[i, I[0] + j]", "int64", 2**32),
    (ROWS + "y[i, j] = x[i, index[j] * 4]", "int32", 2**30),
    (ROWS + "y[i, j] = x[i, index[j] * 4 % 12]", "int32", 2**30),
    (ROWS + "y[i, j] = x[i, index[j] * 4] if 0 <= index[j] * 4 < 16 else 0", "int32", 2**30),
    (ROWS + "k = index[j] * 256\n    y[i, j] = x[i, k]", "int16", 256),
    (ROW + "picked = T.alloc_ub((16,)); T.gather(row, picked, index)", "int64", 2**32),
]


@pytest.mark.parametrize(("body", "dtype", "value"), WRAPPING)
def test_an_index_does_not_wrap_back_inside(body, dtype, value):
    _, run = kernel_with(body, dtype)
    run(0)
    fault_of(run, value, body)


def test_an_overflow_names_its_step_and_the_vendor_accepts_the_marks():
    body = "start = I[0] * 65536\ny[0, 0] = X[start, 0]"
    func, run = kernel_with(body, "uint32")
    assert f"65536 * 65536 = {2**32} at line {FIRST_LINE + 2}" in fault_of(run, 65536, body)
    assert_vendor_accepts(func)


@pytest.mark.parametrize(
    ("index", "dtype", "value", "column"),
    [
        ("(I[0] * 1103515245 + 12345) & 15", "int32", 77777, (77777 * 1103515245 + 12345) & 15),
        ("I[0] * 2654435761 >> 28", "uint32", 77777, (77777 * 2654435761 % 2**32) >> 28),
        ("I[0] - (n - 3)", "int64", 2**40, 3),
        ("I[0] * 16 // 128", "int8", 100, 12),
        ("T.uint8(I[0])", "int32", 259, 3),
    ],
)
def test_an_index_may_be_a_hash_or_pass_through_large_values(index, dtype, value, column):
    lanes = index.replace("I[0]", "index[j]")
    _, run = kernel_with(f"{ROWS}y[i, j] = x[0, {lanes}]\ny[0, 0] = x[0, {index}]", dtype)
    assert (run(value) == X[0, column]).all()


@pytest.mark.parametrize(
    "body",
    [
        "y[0, 0] = X[0, n * 65536 * 65536]",
        "a = n * 65536\nb = a * 65536\ny[0, 0] = X[0, b]",
        ROWS + "k = index[j] * 65536\n    y[i, j] = x[i, k * 65536]",
        "y[0, 0] = X[0, T.int64(2**32 + 1)]",
    ],
)
def test_a_constant_that_no_index_can_hold_is_refused(body):
    with pytest.raises(tla.CompileError, match="must fit 32 bits") as caught:
        kernel_with(body)
    assert caught.value.location.line == FIRST_LINE + (SETUP + body).count("\n")


def test_an_estimate_checks_the_indices_that_need_no_data():
    kernel = tla.compile(kernel_with("y[0, 0] = x[1, n] + x[1, I[0] * 0]")[0])
    kernel.estimate(n=15)
    with pytest.raises(KernelFault, match="the index is 16"):
        kernel.estimate(n=16)


def test_a_cube_core_checks_its_pages_too():
    body = """
        a, c = T.alloc_shared((16, 16), "float32"), T.alloc_fragment((16, 16), "float32")
        for k in T.Pipelined(2):
            T.copy(Cache[Pages[k], :, :], a)
            T.gemm(a, a, c, initC=True)
            T.vabs(c, c)
            T.copy(c, Out[k, :, :])
    """
    cache = np.stack([np.eye(16, dtype=np.float32) * k for k in range(3)])
    func = kernel_from(body, {"Cache": cache, "Pages": ((2,), "int32"), "Out": cache[:2]})
    kernel = tla.compile(func, out_idx=[-1])
    np.testing.assert_array_equal(kernel(cache, np.int32([2, 1])), cache[[2, 1]] ** 2)
    with pytest.raises(KernelFault, match="past the 3 elements of Cache on axis 0: the index is 3"):
        kernel(cache, np.int32([2, 3]))
    assert_vendor_accepts(func)


# What TensorIR computes from x and the indices, and an index that is inside its axis.
COMPUTED = {
    "rows": (lambda x, at, i, j: x[at[i], j], 11),
    "columns": (lambda x, at, i, j: x[i, at[j]], 15),
    "elements": (lambda x, at, i, j: x[at[j], at[i]], 11),
    "window": (lambda x, at, i, j: x[at[0] + i, j], 8),
    "chosen": (lambda x, at, i, j: te.if_then_else(at[i] != 3, x[at[i], j], 0.0), 11),
}


@pytest.mark.parametrize("name", COMPUTED)
def test_tensor_ir_is_checked_on_all_64_bits(name):
    compute, last = COMPUTED[name]
    x, at = te.placeholder(X.shape, name="X"), te.placeholder((16,), "int64", name="I")
    out = te.compute((4, 16), lambda i, j: compute(x, at, i, j))
    kernel = tla.compile(te.create_prim_func([x, at, out]), out_idx=[-1])
    assert kernel(X, np.full(16, last))[0, 0] == (
        X[0, last] if name == "columns" else X[last].max() - 15 + (last if name == "elements" else 0)
    )
    for value in (last + 1, -1, 2**32):
        with pytest.raises(KernelFault, match=r"^out-of-bounds"):
            kernel(X, np.full(16, value))


def test_tensor_ir_compares_in_64_bits_and_refuses_a_longer_axis():
    out = te.compute((70000,), lambda i: (i.astype("int64") * i.astype("int64") < 10).astype("float32"))
    assert tla.compile(te.create_prim_func([out]), out_idx=[-1])().sum() == 4
    x = te.placeholder((te.const(2**32 + 8, "int64"),), "int8")
    with pytest.raises(tla.CompileError, match="does not fit 32 bits"):
        tla.compile(te.create_prim_func([x, te.compute(x.shape, lambda i: x[i])]))


def test_a_gather_that_runs_as_scalar_code_stays_in_its_row():
    body = "wide, picked = T.alloc_ub((2, 16), 'int64'), T.alloc_ub((2, 16), 'int64'); T.clear(wide)\n"
    body += "picks = T.alloc_ub((2, 16), 'int32'); T.fill(picks, n); T.gather(wide, picked, picks)"
    _, run = kernel_with(body)
    run(15)
    assert "the index is 16, and the size is 16" in fault_of(run, 16, body)


def test_a_tile_laid_over_the_wrong_axes_is_refused():
    body = "tile = T.alloc_ub((8, 16))\nT.copy(Q[cid * 8, {}, 0], tile)"
    for head in ("0", "1"):
        with pytest.raises(tla.CompileError, match="lies over the last two axes of Q"):
            kernel_from(body.format(head), {"Q": ((16, 2, 16), "float32")}, blocks=2)


def test_tensor_ir_with_an_index_that_never_fits_is_refused():
    x = te.placeholder((16,), name="X")
    out = te.compute((16,), lambda i: x[i.astype("int64") + te.const(2**32, "int64")])
    with pytest.raises(tla.CompileError, match="of X does not fit 32 bits"):
        tla.compile(te.create_prim_func([x, out]))
