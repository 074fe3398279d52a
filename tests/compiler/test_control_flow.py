"""`while`, `break`, `continue` and `return` on run-time conditions. Python gives the expected values."""

import textwrap

import numpy as np
import pytest
from kernel_text import execute, kernel_from

import tilelang_ascend as tla
import tilelang_ascend.language as T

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
