"""An index that leaves its axis is a fault at its line, even if it stays inside the buffer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_checks import assert_vendor_accepts
from kernel_text import FIRST_LINE, kernel_from
from plans import Plan
from tvm import tirx

import tilelang_ascend as tla
from ascend_sim import KernelFault
from tilelang_ascend.analysis.elimination import first_turn
from tilelang_ascend.analysis.evaluation import evaluate
from tilelang_ascend.analysis.indices import IndexFacts
from tilelang_ascend.tile_ir import as_expr

A2, A5 = "Ascend910B1", "Ascend950PR_9589"
X = np.arange(128, dtype=np.float32).reshape(8, 16) + 1
INDEX = np.array([3, 0, 12, 7, 1, 9, 4, 4, 11, 2, 8, 5, 10, 6, 0, 12], np.int32)
PARAMETERS = {"X": X, "Index": INDEX, "n": "int32", "Out": X}
SETUP = """\
x = T.alloc_ub((8, 16), "float32"); y = T.alloc_ub((8, 16), "float32"); index = T.alloc_ub((16,), "int32")
T.copy(X, x); T.copy(Index, index); T.clear(y)
"""
ROWS = "for i, j in T.Parallel(6, 16):\n    "


def kernel_with(body):
    return kernel_from(f"{SETUP}{body}\nT.copy(y, Out)", PARAMETERS)


def in_python(body, n):
    """What `body` leaves in y, for the bodies that are also plain Python."""

    class Language:
        Parallel = staticmethod(lambda *extents: np.ndindex(extents) if extents[1:] else range(*extents))
        min = min
        copy = staticmethod(lambda source, out: np.copyto(out, source))

    names = {"T": Language, "X": X, "x": X.copy(), "Index": INDEX, "index": INDEX.copy(), "n": n}
    exec(body, names := names | {"y": np.zeros_like(X)})
    return names["y"]


# A body whose last line makes the access, the last `n` that is inside, and the first that is not.
SCALAR = {
    "negative": ("y[1, 0] = x[2, n]", 0, -1),
    "negative store": ("y[1, n] = 5", 0, -1),
    "negative slice": ("T.copy(x[2:4, n : n + 8], y[0:2, 0:8])", 0, -8),
    "loaded": ("y[1, 0] = x[2, index[2] + n]", 3, 4),
    "loaded from GM": ("y[1, Index[1] + n] = 5", 0, -1),
    "carried": ("k = n\nfor _ in range(3):\n    k += 1\ny[0, 0] = x[1, k]", 12, 13),
    "in a condition": ("if x[2, n] > 0: y[0, 0] = 1", 15, 16),
    "after and": ("if n < 17 and x[2, n] > 0: y[0, 0] = 1", 17, 16),
    "after or": ("if n > 16 or x[2, n] > 0: y[0, 0] = 1", 17, 16),
    "in an arm": ("y[0, 0] = 2 if n > 16 else x[2, n]", 17, 16),
    "in GM": ("y[0, 0] = X[2, n]", 15, 16),
    "negative in GM": ("y[0, 0] = X[2, Index[1] + n]", 0, -1),
    "negative slice of GM": ("T.copy(X[2:4, n : n + 8], y[0:2, 0:8])", 0, -1),
}
PARALLEL = {
    "negative": ("for i, j in T.Parallel(6, 8):\n    y[i, j] = x[i + 1, j + n]", 0, -8),
    "strided": ("for i, j in T.Parallel(6, 8):\n    y[i, j] = x[i, 2 * j + n]", 1, 2),
    "guarded": (ROWS + "y[i, j] = x[i, j + 8] if j < n else 0", 8, 9),
    "guarded row": (ROWS + "y[i, j] = x[i + 4, j] if i < n else 0", 4, 5),
    "guarded scalar": (ROWS + "y[i, j] = x[1, n] if j > 31 - n else 0", 16, 17),
    "under if": (ROWS + "if j < n:\n        y[i, j] = x[i, j + 8]", 8, 9),
    "under else": (ROWS + "if j >= n:\n        y[i, j] = 1\n    else:\n        y[i, j] = x[i, j + 8]", 8, 9),
    "in a condition": (ROWS + "if j < n and x[i, j + 8] > 20: y[i, j] = 1", 8, 9),
    "guarded by data": (ROWS + "y[i, j] = x[i, j + 8] if x[0, j] <= n else 0", 8, 9),
    "guarded by a product": (ROWS + "y[i, j] = x[i, j + 8] if j * j < n else 0", 64, 65),
    "gathered": (ROWS + "y[i, j] = x[i, index[j] + n]", 3, 4),
    "gathered in the first row": (ROWS + "y[i, j] = x[i, index[j] + n * (1 - T.min(i, 1))]", 3, 4),
    "gathered in a condition": (ROWS + "if i + j <= n and x[i, i * j] > 30: y[i, j] = 2", 7, 8),
    "gathered, negative": (ROWS + "y[i, j] = x[i + 1, index[j] + n]", 0, -1),
    "guarded gather": (ROWS + "y[i, j] = x[i, index[j] + 6] if index[j] < n else 0", 10, 11),
    "guarded gather from GM": (ROWS + "y[i, j] = X[i, index[j] + 6] if index[j] < n else 0", 10, 11),
    "guarded by another lane": (ROWS + "y[i, j] = x[0, index[j] + i] if i < n else 0", 4, 5),
    "non-linear": (ROWS + "y[i, j] = x[i, (j * j & 9) + n]", 6, 7),
    "loaded start": ("for i, j in T.Parallel(6, 4):\n    y[i, j] = x[i, Index[2] + n + j]", 0, 1),
    "scalar in GM": (ROWS + "y[i, j] = x[i, j] * X[1, n]", 15, 16),
}
SCALAR_IN_PARALLEL = {
    "scattered": ("for j in T.Parallel(4):\n    y[1, index[j] + n] = x[0, j]", 3, 4),
    "scattered to GM": ("for j in T.Parallel(4):\n    X[1, index[j] + n] = 1", 3, 4),
    "index made in the loop": (
        "for j in T.Parallel(4):\n    index[j] = j + n\n    y[1, index[j]] = 1",
        12,
        13,
    ),
}


def check(body, inside, outside, chip=A2):
    func = kernel_with(body)
    kernel = tla.compile(func, out_idx=[-1], chip=chip)
    np.testing.assert_array_equal(kernel(X.copy(), INDEX, inside), in_python(body, inside))
    with pytest.raises(KernelFault, match=r"^out-of-bounds: .*(reaches|outside)") as caught:
        kernel(X.copy(), INDEX, outside)
    assert caught.value.findings[0].lines[0] == FIRST_LINE + (SETUP + body).count("\n")
    return func


@pytest.mark.parametrize("name", SCALAR)
def test_an_index_outside_its_axis_is_a_fault_at_its_line(name):
    check(*SCALAR[name])


@pytest.mark.filterwarnings("error:the loop that writes")
@pytest.mark.parametrize("name", PARALLEL)
def test_a_parallel_loop_is_checked_and_stays_vector_code(name):
    check(*PARALLEL[name])


@pytest.mark.parametrize("name", ["guarded by data", "gathered in the first row", "guarded gather"])
def test_the_950_is_checked_alike_and_the_vendor_accepts_the_checks(name):
    assert_vendor_accepts(check(*PARALLEL[name], chip=A5), A5)


@pytest.mark.filterwarnings("ignore:the loop that writes")
@pytest.mark.parametrize("name", SCALAR_IN_PARALLEL)
def test_a_parallel_loop_that_runs_as_scalar_code_is_checked(name):
    check(*SCALAR_IN_PARALLEL[name])


@pytest.mark.parametrize(
    "body",
    [
        "if 0 <= n < 16:\n    y[0, 0] = x[1, n]",
        "if n < 0 or n > 15:\n    y[0, 0] = 1\nelse:\n    y[0, 0] = x[1, n]",
        "y[0, 0] = x[1, index[2]] if 0 <= index[2] < 16 else 0",
        ROWS + "y[i, j] = x[i, j + 8] if j < 8 else -x[i, j - 8]",
        ROWS + "y[i, j] = x[i, j + 1] if j % 2 == 0 else x[i, j - 1]",
        ROWS + "y[i, j] = x[i, j ^ 5]",
        ROWS + "y[i, j] = x[i, j - n] if n <= j < 16 + n else 0",
        ROWS + "y[i, j] = x[i, index[j] + n] if 0 <= index[j] + n < 16 else 0",
        ROWS + "if index[j] >= 0 and index[j] < 16:\n        y[i, j] = x[i, index[j]]",
    ],
)
def test_an_access_that_its_guard_keeps_inside_costs_no_check(body):
    func = kernel_with(body)
    assert Plan(func).named("assert") == [] and "overrun" not in tla.lower(func)
    np.testing.assert_array_equal(tla.compile(func, out_idx=[-1])(X, INDEX, 5), in_python(body, 5))


def test_undefined_indices_in_rows_that_are_never_stored_are_no_fault():
    body = """
        x, y = T.alloc_ub((8, 16), "float32"), T.alloc_ub((8, 16), "float32")
        picks = T.alloc_ub((8, 16), "int32")
        T.copy(X, x)
        T.copy(Index, picks[0, :])
        for i, j in T.Parallel(8, 16):
            y[i, j] = x[i, picks[i, j]] if picks[i, j] > 0 else 0
        T.copy(y[0, :], Out)
    """
    kernel = tla.compile(kernel_from(body, {"X": X, "Index": INDEX, "Out": X[0]}), out_idx=[-1])
    np.testing.assert_array_equal(kernel(X, INDEX), X[0, INDEX] * (INDEX > 0))


def test_a_slot_of_a_channel_does_not_run_into_the_next():
    body = """
        rows = T.channel((4, 16), "float32")
        T.copy(X[0:n, :], rows.produce()[0:n, :])
        T.copy(rows.consume(), Out)
    """
    kernel = tla.compile(kernel_from(body, {"X": X, "n": "int32", "Out": X[:4]}), out_idx=[-1])
    np.testing.assert_array_equal(kernel(X, 4), X[:4])
    with pytest.raises(KernelFault, match="past the 4 elements of rows on axis 0"):
        kernel(X, 5)


@pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")  # half of Out is room for the overrun
def test_rows_past_a_tile_that_the_vector_cores_share_are_a_fault():
    body = """
        a, c = T.alloc_shared((16, 16), "float32"), T.alloc_fragment((16, 16), "float32")
        T.copy(A, a)
        T.gemm(a, a, c, initC=True)
        T.vabs(c, c)
        T.copy(c[0:n, :], Out[0:n, :])
    """
    a = np.eye(16, dtype=np.float32)
    kernel = tla.compile(
        kernel_from(body, {"A": a, "n": "int32", "Out": ((32, 16), "float32")}), out_idx=[-1]
    )
    np.testing.assert_array_equal(kernel(a, 16)[:16], a)
    with pytest.raises(KernelFault, match="past the 16 elements of c on axis 0"):
        kernel(a, 17)


def vector_function(*lines):
    head = "with T.vf():\n    for i in T.serial(6):\n        v = T.alloc_reg('float32')"
    return "\n        ".join([head, *lines, "T.vstore(v, y[i, 0], 8)"])


@pytest.mark.parametrize(
    ("lines", "inside", "outside", "message"),
    [
        (["T.vload(x[i, n], v, 8)"], 8, 16, "past the 16 elements of x on axis 1"),
        (["assert i < n, 'too few'", "T.vload(x[i, 8], v, 8)"], 6, 5, "too few"),
        (["assert i * i != n, 'a square'", "T.vload(x[i, 8], v, 8)"], 8, 9, "a square"),
    ],
)
def test_a_vector_function_is_checked_before_it_is_called(lines, inside, outside, message):
    func = kernel_with(vector_function(*lines))
    kernel = tla.compile(func, out_idx=[-1], chip=A5)
    np.testing.assert_array_equal(kernel(X, INDEX, inside), np.pad(X[:6, 8:], [(0, 2), (0, 8)]))
    with pytest.raises(KernelFault, match=message) as caught:
        kernel(X, INDEX, outside)
    assert caught.value.findings[0].lines == (FIRST_LINE + 5,)


def test_an_assertion_on_what_a_vector_function_computes_warns():
    func = kernel_with(vector_function("T.vload(x[i, 8], v, 8)", "assert v[0] > 0"))
    with pytest.warns(tla.KernelWarning, match="this is not checked") as caught:
        kernel = tla.compile(func, out_idx=[-1], chip=A5)
    assert [warning.lineno for warning in caught] == [FIRST_LINE + 6]
    np.testing.assert_array_equal(kernel(X, INDEX, 0)[:6, :8], X[:6, 8:])


I, J, N = (tirx.Var(name, "int32") for name in "ijn")  # noqa: E741
SMALL = st.integers(-3, 3)
SUMS = st.builds(lambda a, b, c, d: I * a + J * b + N * c + d, SMALL, SMALL, SMALL, SMALL)
TERMS = st.one_of(
    SUMS,
    st.builds(tirx.min, SUMS, SUMS),
    st.builds(lambda x, divisor, step: x // divisor * step + N, SUMS, st.integers(2, 4), SMALL),
)
TESTS = st.builds(
    lambda kind, term, limit: kind(term, as_expr(limit)),
    st.sampled_from([tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE]),
    TERMS,
    SMALL,
)


@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(st.one_of(TESTS, st.builds(tirx.And, TESTS, TESTS.map(tirx.Not)), st.builds(tirx.Or, TESTS, TESTS)))
def test_one_test_stands_for_all_iterations_of_a_loop(condition):
    closed, turn = first_turn(condition, I, as_expr(-2), N + 3, IndexFacts())
    i, j, n = np.mgrid[-2:5, -3:4, -4:5]
    tried = (evaluate(condition, {I: i, J: j, N: n}) & (i <= n)).any(axis=0)
    assert (evaluate(closed, {J: j[0], N: n[0]}) == tried).all()
    met = evaluate(condition, {I: evaluate(turn, {J: j[0], N: n[0]}), J: j[0], N: n[0]})
    assert (met | ~tried).all()
