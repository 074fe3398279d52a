"""T.Parallel gives what plain Python gives for the same loops, with tile ops where it can."""

import itertools
import types
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_checks import assert_vendor_accepts
from tvm import tirx

import tilelang_ascend as tla
import tilelang_ascend.language as T
from tilelang_ascend import tile_ir
from tilelang_ascend.errors import KernelWarning
from tilelang_ascend.options import make_options
from tilelang_ascend.passes.vectorize import vectorize

M, N = 12, 24

PYTHON = types.SimpleNamespace(
    Parallel=lambda *sizes: itertools.product(*map(range, sizes)) if len(sizes) > 1 else range(*sizes),
    serial=range,
    cast=lambda value, dtype: np.asarray(value).astype(dtype)[()],
    max=max,
    min=min,
    abs=abs,
    floor=np.floor,
)
CASES = {}


def case(body):
    CASES[body.__name__] = body
    return body


def kernel_of(body, place):
    """`body` on copies in UB of its four arrays, or on the arrays in GM."""
    macro = T.macro(body)

    @T.prim_func
    def loops(
        A: T.Tensor((M, N), "float32"),
        V: T.Tensor((N,), "float32"),
        K: T.Tensor((M, N), "int32"),
        Out: T.Tensor((M, N), "float32"),
        n: T.int32,
    ):
        with T.Kernel(1, is_npu=True):
            if place == "GM":
                macro(T, A, V, K, Out, n)
            else:
                a = T.alloc_ub((M, N), "float32")
                v = T.alloc_ub((N,), "float32")
                k = T.alloc_ub((M, N), "int32")
                out = T.alloc_ub((M, N), "float32")
                T.copy(A, a)
                T.copy(V, v)
                T.copy(K, k)
                T.copy(Out, out)
                macro(T, a, v, k, out, n)
                T.copy(out, Out)

    return loops


def check(body, place, sizes=(5, 0, M)):
    """Returns the warnings about slow loops. The data are small integers, so every sum is exact."""
    func = kernel_of(body, place)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel = tla.compile(func)
    rng = np.random.default_rng(0)
    for n in sizes:
        arrays = [rng.integers(-9, 10, shape).astype(np.float32) for shape in ((M, N), (N,), (M, N))]
        arrays.insert(2, rng.integers(0, M, (M, N)).astype(np.int32))
        expected = [array.copy() for array in arrays]
        body(PYTHON, *expected, n)
        kernel(*arrays, n)
        np.testing.assert_array_equal(arrays[3], expected[3])
    return [w for w in caught if w.category is KernelWarning and "the loop that writes" in str(w.message)]


@case
def broadcasts(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, j] = (a[i, j] - a[i, 0]) * v[j] + v[i] + v[3]


@case
def in_place(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, j] = (out[i, j] + 1) * (a[i, j] - out[i, j]) - out[i, j]


@case
def casts(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        whole = T.cast(a[i, j] * 0.75, "int32") + k[i, j] // 3 + (k[i, j] - 5) % 4
        out[i, j] = T.cast(T.cast(whole, "float16"), "float32") + T.cast(a[i, j] > 0, "float32")


@case
def loop_variables_as_values(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, j] = a[i, j] * (i + 1) + (i * N + j) + T.max(i, j) + j // 5 - n


@case
def masks(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, j] = a[i, j] if (i <= j and j < n + 9) or v[j] > 4 else -7.0 if j % 2 == 0 else v[i]


@case
def choice_for_the_whole_tile(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, j] = (a[i, j] if n > 2 else v[j]) + (1.0 if v[0] > 0 else a[i, j])


@case
def both_arms_of_an_if(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        if out[i, j] > 0:
            out[i, j] = -a[i, j]
        else:
            out[i, j] = v[j]


@case
def tail_guards(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        if i < n and 2 * j < 3 * n + 1:
            out[i, j] = a[i, j] * 2


@case
def run_time_extents(T, a, v, k, out, n):
    for i, j in T.Parallel(n, 2 * n):
        out[i, j] = a[i, j] * v[j] + 1


@case
def extent_from_memory(T, a, v, k, out, n):
    for j in T.Parallel(k[0, 0] + n):
        out[1, j] = v[j]


@case
def triangle(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        if j <= i:
            out[i, j] = a[i, j]


@case
def shifted(T, a, v, k, out, n):
    for i, j in T.Parallel(M - 1, N - 3):
        out[i, j + 1] = a[i + 1, j] - a[i, j + 3]


@case
def shifted_by_an_int64(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N // 2):
        out[i, j] = a[i, T.cast(k[0, 0], "int64") // 2 + j]


@case
def guarded_neighbours(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, j] = (a[i - 1, j] if i > 0 else 0.0) + (a[i, j + n] if j + n < N else 1.0)


@case
def guarded_store_past_the_edge(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        if j >= n:
            out[i, j - n] = a[i, j]


@case
def guarded_division(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, j] = 100 // k[i, j] if k[i, j] != 0 else (7 // n if j < n else 0)


@case
def transposed(T, a, v, k, out, n):
    for i, j in T.Parallel(M, M):
        out[i, j] = a[j, i] + a[i, j]


@case
def row_gather(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, j] = a[k[i, 0], j] * 2


@case
def row_scatter(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[k[i, 0], j] += a[i, j]


@case
def element_gather(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, j] = a[i, k[i, j]] + v[N - 1 - j]


@case
def strided(T, a, v, k, out, n):
    for i, j in T.Parallel(M // 2, N // 2):
        out[i, j] = T.max(a[2 * i, 2 * j], a[2 * i + 1, 2 * j + 1])


@case
def one_counter_for_two_axes(T, a, v, k, out, n):
    for f in T.Parallel(M * N):
        out[f // N, f % N] = a[f // N, f % N] + v[f % N]


@case
def two_counters_for_one_axis(T, a, v, k, out, n):
    for i, j in T.Parallel(4, 6):
        out[2, i * 6 + j] = v[i * 6 + j] * 3


@case
def swapped_halves(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N // 2):
        low, high = out[i, j], out[i, j + N // 2]
        out[i, j] = low - high
        out[i, j + N // 2] = low + high


@case
def serial_window(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N - 2):
        total = a[i, j]
        for step in T.serial(2):
            total = total * 2 + a[i, j + step + 1]
        out[i, j] = total


@case
def reductions(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        out[i, 0] += a[i, j] * v[j]
    for i, j in T.Parallel(M, N):
        out[1, j] = T.max(out[1, j], a[i, j])
    for i, j in T.Parallel(n, N):
        if a[i, j] > 0:
            out[2, 2] += a[i, j]


@case
def rows_in_order(T, a, v, k, out, n):
    for i, j in T.Parallel(M - 1, N):
        out[i + 1, j] = out[i, j] + a[i, j]


def masked_statements(T, a, v, k, out, n):
    for i, j in T.Parallel(M, N):
        if out[i, j] > 0:
            out[i, j] = -out[i, j]
            if j > i:
                out[i, j] += a[i, j]
        elif a[i, j] > 3:
            out[i, j] = v[j]


def running_sum(T, a, v, k, out, n):
    for j in T.Parallel(N - 1):
        out[0, j + 1] = out[0, j] + v[j]


def overwrites_its_own_operand(T, a, v, k, out, n):
    for j in T.Parallel(N):
        out[0, j] = out[0, j] + out[0, 3]


def scatter(T, a, v, k, out, n):
    for j in T.Parallel(N):
        out[0, k[0, j]] = v[j]


def diagonal(T, a, v, k, out, n):
    for i in T.Parallel(M):
        out[i, i] = v[i]


@pytest.mark.parametrize("place", ["UB", "GM"])
@pytest.mark.parametrize("name", CASES)
def test_loops_become_tile_ops_with_the_same_values(name, place):
    assert check(CASES[name], place) == []


@pytest.mark.parametrize("name", CASES)
def test_the_vendor_accepts_vectorised_loops(name):
    assert_vendor_accepts(kernel_of(CASES[name], "UB"))


def test_a_store_that_skips_elements_is_vectorised_on_chip():
    def interleaving(T, a, v, k, out, n):
        for i, j in T.Parallel(M, N // 4):
            out[i, 2 * j] = a[i, 2 * j + 1] * v[j]
            out[i, 2 * j + 1] = out[i, 2 * j] - i
        for j in T.Parallel(n // 2):
            out[0, 3 * j + n % 3 + 4] = v[j]

    assert check(interleaving, "UB") == []
    assert_vendor_accepts(kernel_of(interleaving, "UB"))


def test_a_masked_store_is_vectorised_only_on_chip():
    assert check(masked_statements, "UB") == []
    assert "not in UB" in str(check(masked_statements, "GM")[0].message)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (running_sum, "may write an element of out that another one uses"),
        (overwrites_its_own_operand, "may write an element of out that another one uses"),
        (scatter, "may write an element of out that another one uses"),
        (diagonal, "indexes two axes of out"),
    ],
)
def test_other_loops_run_as_scalar_code_and_say_why(body, reason):
    (warning,) = check(body, "UB")
    assert "scalar code" in str(warning.message)
    assert reason in str(warning.message)
    assert (warning.filename, warning.lineno) == (__file__, body.__code__.co_firstlineno + 2)


def test_a_chain_of_ops_works_in_its_destination():
    def chain(T, a, v, k, out, n):
        for i, j in T.Parallel(M, N):
            out[i, j] = ((a[i, j] - v[j]) * 3 + a[i, j] * a[i, j]) * (a[i, j] * a[i, j]) + 1

    before = kernel_of(chain, "UB")
    after = vectorize(before, make_options())
    allocations = [
        sum(isinstance(s, tirx.AllocBuffer) for s in tile_ir.walk(f.body)) for f in (before, after)
    ]
    assert allocations[1] - allocations[0] == 1
    assert [op.name for op in tile_ir.tile_ops(after.body)].count("mul") == 3


def test_a_loop_over_more_than_ub_holds_runs_in_strips():
    size = T.symbolic("size")

    @T.prim_func
    def scale(X: T.Tensor((size,), "float32"), Y: T.Tensor((size,), "float32")):
        with T.Kernel(1, is_npu=True):
            for i in T.Parallel(size):
                Y[i] = X[i] * X[i] + i

    x = (np.arange(100_001) % 7).astype(np.float32)
    np.testing.assert_array_equal(tla.compile(scale, out_idx=[-1])(x), x * x + np.arange(x.size))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 2), min_size=10, max_size=10), st.sampled_from(["UB", "GM"]))
def test_overlapping_accesses_keep_the_order_of_the_loops(numbers, place):
    r0, c0, r1, c1, r2, c2, si, sj, limit, step = numbers

    def overlapping(T, a, v, k, out, n):
        for i, j in T.Parallel(4, 6):
            old = out[i * si + r1, j * sj + c1]
            if j + i * limit >= n - 3:
                out[i + r0, j * step + c0 * 6] = old + out[i + r2, j + c2 * 6]
            out[i + 8, j + c1] += old

    check(overlapping, place, sizes=(5,))
