"""Generated kernels: the same text runs as a kernel and, over a NumPy stand-in for T, as plain Python."""

import itertools
import textwrap
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st
from kernel_checks import assert_vendor_accepts
from kernel_text import kernel_from

import tilelang_ascend as tla

BLOCKS, STEPS = 2, 3
ALLOCATORS = st.sampled_from(["alloc_ub", "alloc_shared"])
BINARY = {"vadd": np.add, "vsub": np.subtract, "vmul": np.multiply, "vmax": np.maximum, "vmin": np.minimum}


def _store(function):
    def op(*operands):
        operands[-1][...] = function(*operands[:-1])

    return op


def _gemm(a, b, c, initC):
    c[...] = a.astype(np.float64) @ b.astype(np.float64) + (0 if initC else c)


NUMPY = SimpleNamespace(
    **{name: _store(function) for name, function in BINARY.items()},
    **dict.fromkeys(["alloc_ub", "alloc_shared", "alloc_fragment"], np.zeros),
    copy=_store(np.copy),
    vbrc=_store(np.copy),
    vabs=_store(np.abs),
    vclamp=lambda a, out, low, high: np.copyto(out, a.clip(low, high), "unsafe"),
    reduce_max=lambda a, out, dim: np.copyto(out, a.max(dim, keepdims=True)),
    gemm=_gemm,
    serial=range,
    Pipelined=lambda stop, num_stages: range(stop),
    Parallel=lambda *extents: itertools.product(*map(range, extents)),
)


def block(header, lines):
    return [header, textwrap.indent("\n".join(lines), "    ")]


@st.composite
def loops(draw, body):
    stages = draw(st.integers(0, 3))
    return block(
        f"for k in T.Pipelined(n, num_stages={stages}):" if stages else "for k in T.serial(n):", body
    )


@st.composite
def vector_statement(draw, rows, columns, may_branch=True):
    a, b, out = (draw(st.sampled_from("abc")) for _ in range(3))
    m, n = draw(st.integers(1, rows)), draw(st.integers(1, columns))

    def part(name, m=m, n=n):
        i, j = draw(st.integers(0, rows - m)), draw(st.integers(0, columns - n))
        return f"{name}[{i} : {i + m}, {j} : {j + n}]"

    op = draw(st.sampled_from(sorted(BINARY)))
    kinds = ["load", "store", "tail", "whole", "slices", "scalar", "repeat", "reduce", "move", "parallel"]
    match draw(st.sampled_from(kinds + ["branch"] * 2 * may_branch)):
        case "load":
            i, j = draw(st.integers(0, 3)), draw(st.integers(0, 5))
            return [f"T.copy(X[cid, k + {i} : k + {i + m}, {j} : {j + n}], {part(out)})"]
        case "store":
            return [f"T.copy({part(a)}, Out[cid, k, 0:{m}, {columns - n} : {columns}])"]
        case "tail":
            return [f"t = min(k * 3 + 1, {n})", f"T.copy(X[cid, 0:{m}, 2 : 2 + t], {out}[0:{m}, 0:t])"]
        case "whole":
            return [f"T.{op}({a}, {b}, {out})", f"T.vclamp({out}, {out}, -9, 9)"]
        case "slices":
            return [f"T.{op}({part(a)}, {part(b)}, {part(out)})", f"T.vclamp({out}, {out}, -9, 9)"]
        case "scalar":
            return [f"T.vsub({part(a)}, k, {part(out)})"]
        case "repeat":
            line = part(b, m, 1) if draw(st.booleans()) else part(b, 1, n)
            return [f"T.vmax({part(a)}, {line}, {part(out)})"]
        case "reduce":
            dim = draw(st.integers(0, 1))
            return [f"T.reduce_max({part(a)}, {part(out, m, 1) if dim else part(out, 1, n)}, dim={dim})"]
        case "move":
            return [f"T.copy({part(a)}, {part(out)})"]
        case "parallel":
            store = f"{out}[i, j] = {a}[i, j] + 1 if j <= i + k else -{b}[i, j]"
            return block(f"for i, j in T.Parallel({m}, {n}):", [store])
    test = draw(st.sampled_from(["k % 2 == 0", "k > cid", "k == n - 1", "X[cid, k, 0] > 0"]))
    arms = [draw(vector_statement(rows, columns, may_branch=False)) for _ in range(2)]
    return block(f"if {test}:", arms[0]) + (block("else:", arms[1]) if draw(st.booleans()) else [])


@st.composite
def vector_kernels(draw):
    rows, columns = draw(st.integers(1, 9)), draw(st.sampled_from([1, 3, 8, 16, 21, 40, 64, 70]))
    dtype = draw(st.sampled_from(["float16", "float32", "bfloat16", "int32", "int16"]))
    lines = []
    for i, name in enumerate("abc"):
        lines.append(f"{name} = T.{draw(ALLOCATORS)}(({rows}, {columns}), {dtype!r})")
        lines.append(f"T.copy(X[cid, {i} : {i + rows}, {i} : {i + columns}], {name})")
    body = draw(st.lists(vector_statement(rows, columns), min_size=2, max_size=5))
    lines += draw(loops([line for statement in body for line in statement]))
    lines += [f"T.copy({name}, Out[cid, {STEPS + i}, :, :])" for i, name in enumerate("abc")]
    shapes = {"X": (BLOCKS, rows + 6, columns + 5), "Out": (BLOCKS, STEPS + 3, rows, columns)}
    return "\n".join(lines), {name: (shape, dtype) for name, shape in shapes.items()}


@st.composite
def mixed_kernels(draw):
    m, k, n = (draw(st.sampled_from([1, 7, 16, 24, 33, 48])) for _ in range(3))
    dtype = draw(st.sampled_from(["float16", "bfloat16", "float32"]))
    lines = [
        f"a = T.alloc_shared(({m}, {k}), {dtype!r})",
        f"b = T.alloc_shared(({k}, {n}), {dtype!r})",
        f"c = T.alloc_fragment(({m}, {n}), 'float32')",
    ]
    is_filled = draw(st.booleans())
    body = [f"T.copy(X[cid, k : k + {m}, 1 : {k + 1}], a)", f"T.copy(X[cid, 2 : {k + 2}, k : k + {n}], b)"]
    body += draw(
        st.sampled_from([[], ["T.vabs(a, a)"], ["T.vadd(b, k, b)"], block("if k > cid:", ["T.vbrc(1, a)"])])
    )
    body += [f"T.gemm(a, b, c, initC={'False' if is_filled else draw(st.sampled_from(['True', 'k == 0']))})"]
    body += draw(st.sampled_from([[], ["T.vmax(c, -3, c)"], ["T.copy(c, Out[cid, k, :, :])"]]))
    lines += ["T.vbrc(2, c)"] * is_filled + draw(loops(body))
    lines += draw(st.sampled_from([[], ["T.vmul(c, 2, c)"]]))
    lines += [f"T.copy(c, Out[cid, {STEPS}, :, :])"]
    return "\n".join(lines), {"X": ((BLOCKS, 52, 52), dtype), "Out": ((BLOCKS, STEPS + 1, m, n), "float32")}


def check(body, tensors):
    note(body)
    rng = np.random.default_rng(0)
    x, expected = (
        rng.integers(-4, 5, shape).astype(getattr(ml_dtypes, dtype, dtype))
        for shape, dtype in tensors.values()
    )
    actual = expected.copy()
    for block_index in range(BLOCKS):
        exec(body, {"T": NUMPY, "X": x, "Out": expected, "n": STEPS, "cid": block_index})
    func = kernel_from(body, tensors | {"n": "int32"}, BLOCKS)
    tla.compile(func)(x, actual, STEPS)  # a finding would raise
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))
    assert_vendor_accepts(func)


QUICK = settings(max_examples=7, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")


@QUICK
@given(vector_kernels())
def test_vector_kernel_matches_numpy(kernel):
    check(*kernel)


@QUICK
@given(mixed_kernels())
def test_cube_and_vector_kernel_matches_numpy(kernel):
    check(*kernel)
