"""Constants, run-time scalars and the lanes of a parallel loop all compute what Python's integers do."""

import itertools
import math

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts, check_kernel
from kernel_text import kernel_from, run_text

import tilelang_ascend as tla
import tilelang_ascend.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")  # some run as scalar code
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]


def towards_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


DIVISIONS = {
    "T.ceildiv(a, b)": lambda a, b: -(-a // b),
    "a // b": lambda a, b: a // b,
    "a % b": lambda a, b: a % b,
    "T.truncdiv(a, b)": towards_zero,
    "T.truncmod(a, b)": lambda a, b: a - towards_zero(a, b) * b,
}
SHIFTS = {"a << b": lambda a, b: a << b, "a >> b": lambda a, b: a >> b}
MIXED = {"a < b": lambda a, b: a < b, "T.max(a, b)": max, "a // b": DIVISIONS["a // b"]}


def held(value, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (int(value) - low) % (high - low + 1) + low


def edges(dtype, *more):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return sorted(x for x in {low, high, *more} if low <= x <= high)


def check_table(table, pairs, dtypes, result):
    """Each formula on each pair: as constants, in scalar code, and in a parallel loop."""
    left, right = (
        np.array(side, dtype) for side, dtype in zip(zip(*pairs, strict=True), dtypes, strict=True)
    )
    expected = [[held(reference(a, b), result) for a, b in pairs] for reference in table.values()]
    stores = "; ".join(f"Out[{{0}}, {row}, i] = {formula}" for row, formula in enumerate(table))
    body = f"""
        for i in T.serial({len(pairs)}):
            a = A[i]; b = B[i]; {stores.format(0)}
        for i in T.Parallel({len(pairs)}):
            a = A[i]; b = B[i]; {stores.format(1)}
    """
    scalar, parallel = run_text(body, ((2, len(table), len(pairs)), result), A=left, B=right).tolist()
    assert scalar == expected and parallel == expected
    typed = [{"T": T, "a": T.cast(a, dtypes[0]), "b": T.cast(b, dtypes[1])} for a, b in pairs]
    assert [[held(eval(formula, names), result) for names in typed] for formula in table] == expected


@pytest.mark.parametrize("dtype", INTEGERS)
def test_divisions(dtype):
    pairs = itertools.product(edges(dtype, -7, 0, 6, 7), edges(dtype, -3, -1, 1, 3, 16))
    check_table(DIVISIONS, [(a, b) for a, b in pairs if b], (dtype, dtype), dtype)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
def test_shifts(dtype):
    width = np.iinfo(dtype).bits
    pairs = itertools.product(edges(dtype, -5, 5), [0, 1, width - 1, width, 100])
    check_table(SHIFTS, list(pairs), (dtype, dtype), dtype)


@pytest.mark.parametrize("dtypes", [("int32", "uint32"), ("int8", "uint16")])
def test_a_negative_value_stays_negative_beside_an_unsigned_one(dtypes):
    pairs = itertools.product(edges(dtypes[0], -7, 7), edges(dtypes[1], 2)[1:])
    check_table(MIXED, list(pairs), dtypes, "int64")


def test_constant_divisors_and_counts_of_a_named_scalar():
    formulas = [x.replace("b", str(b)) for x in DIVISIONS for b in (16, 7, -3)] + ["a << 40", "a >> 40"]
    formulas += ["(a * 1103515245 + 12345) % 100"]
    values = edges("int32", -7, 0, 6, 2**31 - 9)
    lines = "; ".join(f"y = {formula}; Out[i, {at}] = y" for at, formula in enumerate(formulas))
    body = f"for i in T.serial({len(values)}):\n    a = A[i]; {lines}"
    expected = [
        [reference(a, b) for reference in DIVISIONS.values() for b in (16, 7, -3)]
        + [0, a >> 40, held(a * 1103515245 + 12345, "int32") % 100]
        for a in values
    ]
    parameters = {"A": np.int32(values), "Out": ((len(values), len(formulas)), "int32")}
    check_kernel(kernel_from(body, parameters), [np.int32(values)], np.array(expected))


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("int64", [0, 300, -1, 256, 2**31, 2**32 + 1, -(2**63)]),
        ("uint32", [0, 300, 2**32 - 1]),
        ("float32", [0.0, 0.5, -1.5, 300.75, -300.75, 2.0**40, -(2.0**70), math.inf, math.nan]),
    ],
)
def test_casts(source, values):
    def reference(value, dtype):
        if dtype == "bool":
            return int(value != 0)
        if isinstance(value, float):
            low, high = edges(dtype)
            value = 0 if math.isnan(value) else min(max(value, low), high)
        return held(value, dtype)

    targets, count = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64"], len(values)
    stores = "; ".join(f"Out[{{0}}, {row}, i] = T.cast({{1}}, {x!r})" for row, x in enumerate(targets))
    body = f"""
        for i in T.serial({count}):
            {stores.format(0, "A[i]")}
        for i in T.Parallel({count}):
            {stores.format(1, "A[i]")}
        for i, value in enumerate(values):
            {stores.format(2, "value")}
            {stores.format(3, f"T.{source}(value)")}
    """
    parameters = {"A": ((count,), source), "Out": ((4, len(targets), count), "int64")}
    kernel = tla.compile(kernel_from(body, parameters, values=values), out_idx=[-1])
    expected = [[reference(value, dtype) for value in values] for dtype in targets]
    assert kernel(np.array(values, source)).tolist() == [expected] * 4


@pytest.mark.parametrize(("start", "stop", "step"), [(10, 0, -1), (10, 0, -3), (0, 10, 3), (0, 10, -2)])
def test_a_loop_with_a_run_time_step_counts_as_range_does(start, stop, step):
    body = "total = 0\nfor i in T.serial(start, stop, step):\n    total += 100 + i\nOut[0] = total"
    (total,) = run_text(body, ((1,), "int32"), start=start, stop=stop, step=step)
    assert total == sum(100 + i for i in range(start, stop, step))


def test_a_hash_of_an_argument_wraps_at_each_step():
    body = "h = n * 1103515245 + 12345\nh = h * 1103515245 + 12345\n"
    body += "k = A[0] * 65599 * 65599\nOut[0] = h // 7 ^ k"
    h = held((5 * 1103515245 + 12345) * 1103515245 + 12345, "int32")
    assert run_text(body, ((1,), "int32"), n=5, A=np.int32([3])) == [h // 7 ^ held(3 * 65599**2, "int32")]


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9589"])
def test_lanes_meet_a_scalar_with_all_its_bits(chip):
    body = """
        out = T.alloc_ub((4, 16), "float32")
        for j in T.Parallel(16):
            out[0, j] = 1 if j >= n else 0
            out[1, j] = 1 if j + cid + k > n else 0
        for i, j in T.Parallel(1, 16):
            out[2 + i, j] = 1 if j - i < wide else 0
        T.arange(out[3, :], [0, 2**20], wide)
        T.copy(out, Out)
    """
    func = kernel_from(body, {"n": "int32", "k": "int32", "wide": "int64", "Out": ((4, 16), "float32")})
    expected = np.vstack([np.ones((3, 16)), 2**32 + np.arange(16) * 2**20])
    np.testing.assert_array_equal(tla.compile(func, out_idx=[-1], chip=chip)(-(2**31), 5, 2**32), expected)
    assert_vendor_accepts(func, chip)
