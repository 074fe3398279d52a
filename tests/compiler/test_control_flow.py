"""`while`, `break`, `continue` and `return` on run-time conditions. Python gives the expected values."""

import textwrap

import numpy as np
import pytest
from kernel_checks import check_kernel
from kernel_text import FIRST_LINE, execute, kernel_from, run_text

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import KernelFault, UnsupportedError

X = np.random.default_rng(0).integers(-9, 10, (12, 8)).astype(np.int32)
OFFSETS = np.array([0, 2, 2, 7, 12], np.int32)

# Bodies of a function of X, Off and a row's number n.
PROGRAMS = {
    "search": """
        e = 0
        while Off[e + 1] <= n:
            e += 1
        return e""",
    "bisection": """
        low, high = 0, 4
        while high - low > 1:
            middle = (low + high) // 2
            if Off[middle] <= n:
                low = middle
            else:
                high = middle
        return low""",
    "condition guards a load": """
        j = n
        while j < 8 and X[n, j] < 5:
            j += 1
        return j""",
    "while True": """
        j = 0
        while True:
            v = X[n, j] / 2
            j += 1
            if v > 2 or j == 8:
                break
        return v + j""",
    "condition that starts as a constant": """
        done, j = False, 0
        while not done:
            j += 1
            done = j > n or X[n, j % 8] > 3
        return j""",
    "while with else": """
        j = 0
        while j < n % 8:
            if X[n, j] > 5:
                r = -j
                break
            j += 1
        else:
            r = 100
        return r""",
    "loop variable after a break": """
        for j in range(1, 8, 2):
            if X[n, j] > 3:
                break
        return j""",
    "loop that may not run": """
        j = 50
        for j in range(n - 5):
            if X[n, j] > 6:
                break
        return j""",
    "breaks that are only bounds": """
        r = 0
        for j in range(2, 12):
            if j * 3 > n + 14 or j == n or (n > 9 and j != 2):
                break
            r += j
        else:
            r = -1
        for j in range(4):
            if j > 2147483647 - n:
                break
            r += 100
        return r""",
    "continue and break from deep down": """
        r = 0
        for j in range(8):
            if j > 0:
                if X[n, j] < 0:
                    continue
                r += 100
                if X[n, j] > 7:
                    break
            r += X[n, j]
        return r""",
    "else that breaks the outer loop": """
        r = 0
        for i in range(n, 12):
            for j in range(3):
                if X[i, j] > 0:
                    break
                r += 1
            else:
                break
            r += 10
        return r""",
    "return from two loops": """
        for i in range(n):
            j = 0
            while j < i - 2:
                if X[i, j % 8] == n - 6:
                    return i * 10 + j
                j += 1
        return -1""",
    "only a return ends it": """
        j = 0
        while True:
            if j * j > n:
                return j
            j += 1""",
    "every arm returns": """
        if n > 8:
            return 0.5
        elif X[n, 0] > 0:
            return X[n, 1]
        else:
            return 7""",
    "defined in the arm that stays": """
        r = 0
        for j in range(8):
            if X[n, j] > 0:
                v = j
            else:
                continue
            r += v
        return r""",
    "unrolled": """
        r, weights = 0, [1, 10, 100, 1000]
        for k in (0, 1, 2, 3):
            if X[n, k] > 0:
                r += 1
            if X[n, k] > 5:
                break
            if X[n, k] < -5:
                continue
            r = r * 2 + weights[k]
            if k == 2 and n > 9:
                return -r
        return r + k""",
    "certain return after a doubtful break": """
        for k in (0, 1, 2):
            if X[n, k] > 2:
                break
            if k == 1:
                return 5
        return k""",
    "searches in a branch": """
        j, k = 20, 30
        if n % 3:
            for j in range(8):
                if X[n, j] > 3:
                    break
            for k in (5, 2, 7):
                if X[n, k] > 0:
                    break
        return j * 100 + k""",
    "while over a Python list": """
        stack = [3, 1, 0]
        while stack:
            k = stack.pop()
            if X[n, k] > 2:
                break
        return k""",
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_jumps_mean_what_they_do_in_python(program):
    function = execute("def f(X, Off, n):" + textwrap.indent(textwrap.dedent(program), "    "))["f"]
    parameters = {"X": X, "Off": OFFSETS, "Out": ((12,), "float32")}
    func = kernel_from("for n in range(12):\n    Out[n] = f(X, Off, n)", parameters, f=T.macro(function))
    expected = [function(X, OFFSETS, n) for n in range(12)]
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(tla.compile(func, out_idx=[-1])(X, OFFSETS), expected)


@T.macro
def is_small(X, row):
    value = X[row, 0]
    if value > 100:
        T.loop_break()
    return value < 0, value


def test_a_macro_runs_only_where_python_would_call_it_and_may_break_its_callers_loop():
    body = """
        total = 0
        for i in T.serial(20):
            if i < 12 and is_small(X, i)[0]:
                total += is_small(X, i)[1] if i < 12 else 0
        Out[cid] = total"""
    kernel = tla.compile(kernel_from(body, {"X": X, "Out": ((1,), "int32")}, is_small=is_small), out_idx=[-1])
    assert kernel(X) == X[:, 0].clip(max=0).sum()
    assert kernel(np.where(np.arange(12)[:, None] == 7, 101, X)) == X[:7, 0].clip(max=0).sum()


def test_return_ends_one_block_of_a_grid():
    @T.prim_func
    def triangle(n: T.int32, Out: T.Tensor((60, 3), "int32")):
        with T.Kernel(60, 3) as (i, j):
            if j == i % n:
                return
            Out[i, j] = 1

    tla.compile(triangle)(3, out := np.zeros((60, 3), np.int32))
    np.testing.assert_array_equal(out, np.arange(60)[:, None] % 3 != np.arange(3))


@pytest.mark.filterwarnings("error")
def test_continue_in_a_parallel_loop_stays_vector_code():
    body = """
        a = T.alloc_ub((12, 8), "int32")
        T.copy(X, a)
        for i, j in T.Parallel(12, 8):
            if a[i, j] < 0:
                continue
            a[i, j] = a[i, j] * 2
        T.copy(a, Out)"""
    np.testing.assert_array_equal(run_text(body, (X.shape, "int32"), X=X), np.where(X < 0, X, X * 2))


def test_each_element_of_a_parallel_loop_may_search():
    body = """
        for row in T.Parallel(12):
            e = 0
            while Off[e + 1] <= row:
                e += 1
            Out[row] = e"""
    with pytest.warns(tla.KernelWarning, match="scalar code"):
        found = run_text(body, ((12,), "int32"), Off=OFFSETS)
    np.testing.assert_array_equal(found, np.searchsorted(OFFSETS, np.arange(12), "right") - 1)


def test_what_a_search_found_may_be_part_of_a_gathers_index():
    body = """
        x, y = T.alloc_shared((64,), "float32"), T.alloc_shared((16,), "float32")
        T.copy(X, x)
        e = 0
        while Off[e + 1] <= 5:
            e += 1
            for i in T.Parallel(16):
                y[i] = x[i * 2 + 9 - (e + 1) % 9]
            T.copy(y, Out)"""
    x = np.arange(64, dtype=np.float32)
    np.testing.assert_array_equal(run_text(body, ((16,), "float32"), X=x, Off=OFFSETS), x[6:38:2])


def test_a_list_cannot_change_after_a_doubtful_break():
    body = """
        last = [0]
        for k in (1, 2):
            if Off[k] > 0:
                break
            last[0] = k
        Out[0] = last[0]"""
    with pytest.raises(tla.CompileError, match="where a run-time jump may skip it"):
        run_text(body, ((1,), "int32"), Off=OFFSETS)


def summed_products(stop):
    """A loop that both kinds of core work in."""
    body = f"""
        a, p = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
        s, total = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
        T.clear(total)
        for k in T.Pipelined({"200" if stop else "T.min(n, 200)"}, num_stages=2):
            {stop}
            T.copy(A[k, :, :], a)
            T.gemm(a, a, s, initC=True)
            T.vcast(s, p)
            T.gemm(p, a, total)
        T.copy(total, Out)"""
    return kernel_from(body, {"A": ((200, 32, 32), "float16"), "n": "int32", "Out": ((32, 32), "float32")})


def test_a_break_saves_the_time_of_the_iterations_that_it_skips():
    a = np.random.default_rng(0).integers(-1, 2, (200, 32, 32)).astype(np.float16)
    a[4, 0, 0] = 2
    on_data = summed_products("if A[k, 0, 0] > 1: break")
    check_kernel(on_data, [a, 4], np.linalg.matrix_power(a[:4].astype(float), 3).sum(axis=0))
    funcs = summed_products(""), summed_products("if k >= n: break"), on_data
    plain, bounded, searching = (tla.compile(f, out_idx=[-1]).profile(a, 4).time_us for f in funcs)
    assert bounded == pytest.approx(plain, rel=0.02)
    assert searching < 2 * plain


def test_unrolled_breaks_work_up_to_their_limit():
    body = (
        "r = 0\nfor k in T.unroll({}):\n    if X[k // 8, k % 8] == n:\n        break\n    r += k\nOut[0] = r"
    )
    assert run_text(body.format(32), ((1,), "int32"), X=X, n=99) == sum(range(32))
    with pytest.raises(tla.CompileError, match=r"(?s)limit of 32.*T.serial"):
        run_text(body.format(33), ((1,), "int32"), X=X, n=99)


def test_a_search_that_runs_off_its_table_is_out_of_bounds():
    with pytest.raises(KernelFault, match="out-of-bounds") as caught:
        run_text("e = 0\nwhile Off[e + 1] <= n:\n    e += 1\nOut[0] = e", ((1,), "int32"), Off=OFFSETS, n=12)
    assert caught.value.findings[0].lines == (FIRST_LINE + 1,)


@pytest.mark.parametrize(
    ("step", "error", "words"),
    [("total += 1", KernelFault, "never ends"), ("e = 1 - e", UnsupportedError, "does not seem to end")],
)
def test_a_loop_without_an_end_is_reported_at_its_line(monkeypatch, step, error, words):
    monkeypatch.setattr("ascend_sim.engine.budget.MAX_OPEN_ENDED", 20_000)
    body = f"e = total = 0\nwhile Off[e + 1] <= n:\n    {step}\nOut[0] = e + total"
    with pytest.raises(error, match=words) as caught:
        run_text(body, ((1,), "int32"), Off=OFFSETS, n=5)
    assert f">:{FIRST_LINE + 1}" in str(caught.value)
