"""What kernels mean: each case runs in the simulator, against Python or NumPy."""

import warnings

import numpy as np
import pytest
import tvm
from kernel_text import execute, kernel_from, run_text

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import KernelFault
from tilelang_ascend.tile_ir import tile_ops

X = np.random.default_rng(0).integers(-50, 50, (8, 16)).astype(np.float32)

# Plain Python over X and n, which ends with a value in `r`. Python itself gives the expected value.
PROGRAMS = {
    "sum carried through a loop": "r = 0\nfor i in range(n):\n    r += X[0, i]",
    "integer that becomes a float": "r = 1\nfor i in range(n):\n    r = r * 0.5 + i",
    "rebound in one arm": "r = 1\nif n > 3:\n    r = 2",
    "defined in every arm": "if n > 9:\n    r = 1\nelif n > 3:\n    r = X[1, 1]\nelse:\n    r = 3",
    "carried through nested blocks": (
        "r = 0\nfor i in range(4):\n    for j in range(i, n):\n        if X[i, j] > 0:\n            r += 1"
    ),
    "read in the next iteration": "p = 0\nr = 0\nfor i in range(n):\n    r = r * 2 + p\n    p = i",
    "tuple swap": "a, r = 0, 1\nfor i in range(n):\n    a, r = r, a + r",
    "copy of a carried name": "a = 0\nfor i in range(n):\n    b = a\n    a += 2\n    a += b\nr = a",
    "floor division of negatives": "r = (2 - 3 * n) // 4 * 100 + (2 - 3 * n) % 4",
    "true division": "r = n / 4",
    "steps": "r = 0\nfor i in range(1, n + 6, 3):\n    r += i\nfor i in range(n, -1, -2):\n    r = r * 2 + i",
    "and, or, not": "r = 1 if (n > 2 and not n == 4) or X[0, 0] > 99 else 2",
    "short circuit guards a load": "r = 1 if n < 0 and X[n + 100, 0] > 0 else 2",
    "conditional guards a load": "r = X[n + 100, 0] if n < 0 else X[n, 1]",
    "chained comparison": "r = (1 if 2 < n <= 5 else 0) + (10 if n in (1, 5) else 0)",
    "builtins": "r = max(n, 7) + min(n, 2, 9) + abs(3 - n) + int(X[0, 0] / 7) + float(n) ** 2",
    "bit operations": "r = ((n << 3) | 2) ^ (n >> 1) & ~1",
    "literal negative index": "r = X[-1, -2]",
    "unrolled loop with break": "r = 0\nfor k in (1, 2, 3):\n    if k == 3:\n        break\n    r += X[k, n]",
    "dead arm is not evaluated": "r = 1\nif 'a' == 'b':\n    r = undefined",
    "static while": "k, r = 8, 0\nwhile k:\n    r += X[0, k]\n    k //= 2",
    "comprehension": "r = sum([X[i, n] * i for i in range(4)])",
    "floats are not simplified": "r = (X[0, 0] + 1e9) - 1e9",
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_scalar_code_means_what_python_does(program):
    expected = {"X": X, "n": 5}
    exec(program, expected)
    actual = run_text(f"{program}\nOut[0] = r", ((1,), "float32"), X=X, n=5)
    np.testing.assert_allclose(actual, [expected["r"]], rtol=1e-6)


LOADED = "x = T.alloc_ub((8, 16), 'float32')\nT.copy(X, x)\n"


def into(shape, statements):
    return f"y = T.alloc_ub({shape}, 'float32')\n{statements}\nT.copy(y, Out)"


def with_rows(rows, values):
    result = X.copy()
    result[rows] = values
    return result


TILES = {
    "point takes the buffer's shape": (into((2, 8), "T.copy(X[3, 8], y)"), X[3:5, 8:]),
    "row into a column": (into((16, 1), "T.copy(X[2, :], y)"), X[2, :, None]),
    "size fits a column": (into((16, 1), "T.copy(X[2, 0], y, [1, 16])"), X[2, :, None]),
    "slice of a slice": (into((2, 8), "part = X[2:8, 4:16]\nT.copy(part[1:3, -8:], y)"), X[3:5, 8:]),
    "missing indices are whole axes": (into((16,), "T.copy(X[n], y)"), X[5]),
    "tail at another rank": (
        into((16,), "T.clear(y)\nT.copy(X[1, 0:n], y)"),
        np.where(np.arange(16) < 5, X[1], 0),
    ),
    "slice assignment": (
        "x[0:2, :] = 0\nx[2, :] = X[7, :]\nT.copy(x, Out)",
        with_rows([0, 1, 2], [0 * X[0], 0 * X[0], X[7]]),
    ),
    "whole buffer follows a slice": (
        "T.vadd(x[0:n, :], 1, x)\nT.copy(x, Out)",
        with_rows(slice(5), X[:5] + 1),
    ),
    "element as a scalar": (into((8, 16), "T.vmul(x, x[1, 2], y)"), X * X[1, 2]),
    "scalar on the left": (into((8, 16), "T.vsub(n, x, y)"), 5 - X),
    "vector repeats over rows": (
        into((8, 16), "v = T.alloc_ub((16,), 'float32')\nT.copy(X[0, :], v)\nT.vadd(x, v, y)"),
        X + X[0],
    ),
    "reduced axis left out": (into((8,), "T.reduce_max(x, y, dim=1)"), X.max(1)),
    "reduction accumulates": (
        into((1, 16), "T.fill(y, 3)\nT.reduce_sum(x, y, 0, clear=False)"),
        X.sum(0)[None] + 3,
    ),
    "partial reduction fills a corner": (
        into((8, 1), "T.clear(y)\nT.reduce_sum(x, y, dim=1, size=[n, 7])"),
        np.where(np.arange(8) < 5, X[:, :7].sum(1), 0)[:, None],
    ),
    "abssum leaves its source": (
        into((8, 1), "T.reduce_abssum(x, y)\nT.vadd(y, x[:, 0:1], y)"),
        abs(X).sum(1)[:, None] + X[:, :1],
    ),
    "16-bit tile sums in its destination's dtype": (
        into((8, 1), "h = T.alloc_ub((8, 16), 'float16')\nT.fill(h, 60000)\nT.reduce_sum(h, y)"),
        np.full((8, 1), 960000),
    ),
    "clamp over its own bound": (into((8, 16), "T.fill(y, 9)\nT.vclamp(x, y, -3, y)"), X.clip(-3, 9)),
    "comparison into numbers": (into((8, 16), "T.vcmp(x, 0, y, 'gt')"), X > 0),
    "numbers as a mask": (into((8, 16), "T.vrelu(x, y)\nT.vselect(y, x, -1, y)"), np.where(X > 0, X, -1)),
    "bitcast gives a buffer": (
        "bits = T.vbitcast(x, 'int32')\nT.vand(bits, 0x7FFFFFFF, bits)\nT.vbitcast(bits, x)\nT.copy(x, Out)",
        abs(X),
    ),
    "swap in a parallel loop": (
        "for j in T.Parallel(16):\n    t = x[0, j]\n    x[0, j] = x[1, j]\n    x[1, j] = t\nT.copy(x, Out)",
        with_rows([0, 1], X[[1, 0]]),
    ),
    "copies in a parallel loop": (
        into((8, 16), "for i in T.Parallel(8):\n    T.copy(X[7 - i, :], y[i, :])"),
        X[::-1],
    ),
    "mutable scalar": (
        "k = T.alloc_var('int32', 1)\nold = T.if_then_else(True, k, 0)\nk += n\nx[old] = k\nT.copy(x, Out)",
        with_rows(1, 6),
    ),
    "TVMScript's If": ("with T.If(n > 2), T.Then():\n    x[0, :] = 1\nT.copy(x, Out)", with_rows(0, 1)),
    "reshape aliases": (
        into((16, 8), "T.reshape(x, y)\nfor i in T.serial(n):\n    T.vadd(x, 1, x)\n    T.vmul(y, 2, y)"),
        (X * 32 + 62).reshape(16, 8),
    ),
}


@pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")
@pytest.mark.parametrize(("body", "expected"), TILES.values(), ids=TILES)
def test_operand_forms(body, expected):
    np.testing.assert_array_equal(run_text(LOADED + body, (expected.shape, "float32"), X=X, n=5), expected)


def test_reshape_copies_in_developer_mode(monkeypatch):
    monkeypatch.setenv("TILELANG_ASCEND_MODE", "Developer")
    body = LOADED + into((16, 8), "T.reshape(x, y)\nT.clear(x)")
    np.testing.assert_array_equal(run_text(body, ((16, 8), "float32"), X=X), X.reshape(16, 8))


def test_reshape_whose_source_is_done_with_costs_one_copy():
    with warnings.catch_warnings(action="error"):
        body = LOADED + into((16, 8), "T.reshape(x, y)\nT.vexp(y, y)")
        func = kernel_from(body, {"X": X, "Out": ((16, 8), "float32")})
    assert [op.name for op in tile_ops(func.body)].count("reshape") == 1


def test_long_chain_of_bindings_does_not_grow_exponentially():
    body = """
        y = T.alloc_ub((16,), "int32")
        for i in T.Parallel(16):
            h = i + n
            for _ in T.unroll(40):
                h = (h * 5 + (h >> 3)) & 0xFFFF
            y[i] = h
        T.copy(y, Out)
    """
    h = np.arange(16) + 5
    for _ in range(40):
        h = (h * 5 + (h >> 3)) & 0xFFFF
    np.testing.assert_array_equal(run_text(body, ((16,), "int32"), n=5), h)


@pytest.mark.parametrize(
    "access",
    [
        "T.copy(X[0:3, 0:n], y[:, 0:n])",
        "for i, j in T.Parallel(3, n):\n    y[i, j] = X[i, j]",
        "T.copy(X[0:3, 0:10], y)\ny[1, n - 1] = X[1, 9]",
    ],
)
@pytest.mark.parametrize("allocator", ["alloc_ub", "alloc_shared"])
def test_overrun_into_a_rows_padding_is_a_fault(access, allocator):
    body = f"y = T.{allocator}((3, 10), 'float32')\n{access}\nT.copy(y, Out)"
    kernel = tla.compile(kernel_from(body, {"X": X, "n": "int32", "Out": ((3, 10), "float32")}), out_idx=[-1])
    np.testing.assert_array_equal(kernel(X, 10), X[:3, :10])
    with pytest.raises(KernelFault, match="past the 10 elements of y on axis 1"):
        kernel(X, 11)


def test_overrun_into_the_next_row_is_a_fault():
    with pytest.raises(KernelFault, match="past the 16 elements of x on axis 1"):
        run_text(LOADED + "x[0, n] = 1\nT.copy(x, Out)", (X.shape, "float32"), X=X, n=16)


def test_provable_bounds_cost_no_check():
    body = """
        y = T.alloc_shared((3, 10), "float32")
        m = T.min(10, n - cid * 10)
        T.copy(X[0:3, 0:m], y)
        for i, j in T.Parallel(3, m):
            y[i, j] += 1
    """
    assert [op.name for op in tile_ops(kernel_from(body, {"X": X, "n": "int32"}).body)] == ["copy"]


def test_scalar_atomics_from_every_block_add_up():
    out = np.zeros(2, np.float32)
    tla.compile(kernel_from("T.atomic_add(Out[cid % 2], X[cid, 0])", {"X": X, "Out": out}, blocks=8))(X, out)
    np.testing.assert_array_equal(out, [X[0::2, 0].sum(), X[1::2, 0].sum()])


def test_macros_return_values_and_keep_their_names_apart():
    @T.macro
    def row_total(tensor, row, count=16):
        total = 0
        for i in T.serial(count):
            total += tensor[row, i]
        return total

    @T.prim_func
    def totals(A: T.Tensor[(8, 16), T.float32], Out: T.Tensor((2, 4), dtype="float32")):
        with T.Kernel(2, 4, is_npu=True) as (bx, by, _):
            total = 1000
            Out[bx, by] = row_total(A, bx * 4 + by) + total

    np.testing.assert_array_equal(tla.compile(totals, out_idx=[1])(X), X.sum(1).reshape(2, 4) + 1000)


def test_postponed_annotations_see_the_factory_and_earlier_parameters():
    source = """from __future__ import annotations
def factory(width, dtype):
    @T.prim_func
    def last(n: T.int32, A: T.Tensor((n * 2, width), dtype), Out: T.Tensor((1,), dtype)):
        with T.Kernel(1) as block:
            Out[block] = A[2 * n - 1, 3]
    return last
"""
    func = execute(source)["factory"](16, np.float32)
    assert tla.compile(func, out_idx=[-1])(4, X) == X[7, 3]


def test_symbol_with_a_parameters_name_is_that_parameter():
    rows = T.symbolic("rows")

    @T.prim_func
    def last(A: T.Tensor((rows, 16), "float32"), rows: T.int32, Out: T.Tensor((1,), "float32")):
        with T.Kernel(1, is_npu=True):
            Out[0] = A[rows - 1, 0]

    assert tla.compile(last, out_idx=[-1])(X, 8) == X[7, 0]


def test_tile_without_a_tail_has_static_extents():
    body = """
        x = T.alloc_ub((4, 16), "float32")
        T.copy(X[cid * 4 : cid * 4 + T.min(4, 8 - cid * 4), :], x)
    """
    (copy,) = tile_ops(kernel_from(body, {"X": X}, blocks=2).body)
    assert [region.static_shape for region in copy.regions] == [(4, 16), (4, 16)]


def test_kernel_is_a_stock_prim_func_that_survives_serialisation():
    func = kernel_from(LOADED + "T.vexp(x, x)", {"X": X})
    restored = tvm.ir.load_json(tvm.ir.save_json(func))
    assert isinstance(restored, tvm.tirx.PrimFunc)
    assert [(op.name, op.span.line) for op in tile_ops(restored.body)] == [("copy", 5), ("exp", 6)]


def test_scalar_helpers_work_on_the_host():
    assert [0] * T.ceildiv(10, 3) == [0] * 4
    assert (T.min(3, 2), T.max(1, 2.5), T.truncdiv(-7, 2), T.floordiv(-7, 2)) == (2, 2.5, -3, -4)
    assert T.symbolic("M") in [T.symbolic("N"), *T.dynamic("B, M")]
