"""Unsigned and 64-bit integers as vector code, and the random numbers that are made of them."""

import warnings

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from kernel_text import kernel_from

import tilelang_ascend as tla
import tilelang_ascend.language as T

A2, A5 = "Ascend910B1", "Ascend950PR_9589"
SHAPE = (3, 70)


def operands(dtype):
    """Every pair of the values at which a carry or a sign changes, and random ones."""
    rng, bits = np.random.default_rng(0), np.iinfo(dtype).bits
    edges = [
        0,
        1,
        2**bits - 1,
        *(2**n + step for n in (bits // 2 - 1, bits // 2, bits - 1) for step in (-1, 0)),
    ]
    x, y = rng.integers(0, 2**64, (2, SHAPE[0] * SHAPE[1]), np.uint64)
    x[:81], y[:81] = np.array(np.meshgrid(*[np.uint64(edges)] * 2)).reshape(2, -1)
    counts = np.arange(x.size) % (bits + 6) - 3
    return [each.astype(dtype).reshape(SHAPE) for each in (x, y, counts)]


def elementwise_kernel(values, arrays, dtype):
    """Stores each expression of x, y and s, which stand for elements of the three arrays."""
    lines = [
        f"{n}_ = T.alloc_ub({SHAPE}, {arrays[0].dtype.name!r}); T.copy({n.upper()}, {n}_)" for n in "xys"
    ]
    lines += [f"out = T.alloc_ub({SHAPE}, {dtype!r})"]
    for number, value in enumerate(values):
        lines += [f"for i, j in T.Parallel{SHAPE}:", "    x, y, s = x_[i, j], y_[i, j], s_[i, j]"]
        lines += [f"    out[i, j] = {value}", f"T.copy(out, Out[{number}, :, :])"]
    parameters = dict(zip("XYS", arrays, strict=True)) | {"Out": ((len(values), *SHAPE), dtype)}
    return kernel_from("\n".join(lines), parameters)


def run(func, chip, *arguments, out_idx=(-1,)):
    with warnings.catch_warnings():
        warnings.simplefilter("error", tla.KernelWarning)
        return tla.compile(func, out_idx=list(out_idx), chip=chip)(*arguments)


def count(s, bits):
    return s if 0 <= s < bits else bits


# Each in a kernel's spelling, and as a function of x, y, s and the width.
SUMS = {
    "x + y - x * y": lambda x, y, s, bits: x + y - x * y,
    "T.mulhi(x, y)": lambda x, y, s, bits: x * y >> bits,
}
ORDERS = {
    "T.min(x, y) ^ T.max(x, 77)": lambda x, y, s, bits: min(x, y) ^ max(x, 77),
    "x if x < y else 3 if x == y else ~y": lambda x, y, s, bits: x if x < y else 3 if x == y else ~y,
}
SHIFTS = {
    "(x >> 3) + (y << 13) + y % 16": lambda x, y, s, bits: (x >> 3) + (y << 13) + y % 16,
    "x >> s": lambda x, y, s, bits: x >> count(s, bits),
}
LEFT_SHIFTS = {"x << s": lambda x, y, s, bits: x << count(s, bits)}
QUOTIENTS = {"x // (y | 1) + x % 1000": lambda x, y, s, bits: x // (y | 1) + x % 1000}
CASES = [
    ("uint16", A2, SUMS | ORDERS | SHIFTS | LEFT_SHIFTS),
    ("uint32", A2, SUMS | ORDERS | SHIFTS | QUOTIENTS),
    ("uint64", A2, SUMS | SHIFTS),
    ("int64", A2, ORDERS | LEFT_SHIFTS),
    ("uint64", A5, ORDERS | SHIFTS),
]


@pytest.mark.parametrize(("dtype", "chip", "table"), CASES, ids=lambda x: x if isinstance(x, str) else "")
def test_arithmetic_is_exact_and_is_vector_code(dtype, chip, table):
    arrays = operands(dtype)
    results = run(elementwise_kernel(table, arrays, dtype), chip, *arrays)
    for (value, function), result in zip(table.items(), results, strict=True):
        exact = np.frompyfunc(function, 4, 1)(*(x.astype(object) for x in arrays), np.iinfo(dtype).bits)
        np.testing.assert_array_equal(result, (exact % 2**64).astype(np.uint64).astype(dtype), value)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_conversions_with_floats_round_once_and_saturate(dtype):
    x, y, s = operands(dtype)
    x[2, :3] = np.uint64([2**63 + 2**39 + 1, 2**63 + 2**39, 2**31 + 129]).astype(dtype)
    values = ["x", f"T.{dtype}(T.float32(x) * 1.5 - 100.5)"]
    plain, back = run(elementwise_kernel(values, [x, y, s], "float32"), A2, x, y, s)
    np.testing.assert_array_equal(plain, x.astype(np.float32))
    scaled = np.trunc(plain * np.float32(1.5) - np.float32(100.5))
    np.testing.assert_array_equal(back, scaled.clip(0, np.float32(np.iinfo(dtype).max)))


def test_a_product_that_is_widened_by_hand_stays_in_32_bits():
    x, y, s = operands("uint32")
    func = elementwise_kernel(
        ["(T.uint64(x) * T.uint64(y)) >> 32", "T.uint64(x) * 12345 + 7"], [x, y, s], "uint32"
    )
    wide = x.astype(np.uint64)
    np.testing.assert_array_equal(run(func, A2, x, y, s), np.uint32([wide * y >> 32, wide * 12345 + 7]))
    assert "xi64" not in tla.lower(func)


def test_unsigned_reductions_and_64_bit_counts():
    body = """
        x, out = T.alloc_ub((3, 70), "uint32"), T.alloc_ub((3, 70), "int64")
        peak, total = T.alloc_ub((3, 1), "uint32"), T.alloc_ub((3, 1), "uint32")
        T.copy(X, x)
        T.reduce_max(x, peak)
        T.reduce_sum(x, total)
        for i, j in T.Parallel(3, 70):
            out[i, j] = start + j + T.int64(peak[i, 0]) * T.int64(total[i, 0])
        T.copy(out, Out)
    """
    x = operands("uint32")[0]
    func = kernel_from(body, {"X": x, "start": "int64", "Out": (SHAPE, "int64")})
    product = x.max(1).astype(np.int64) * x.sum(1, np.uint32).astype(np.int64)
    np.testing.assert_array_equal(run(func, A2, x, 2**40 - 9), 2**40 - 9 + np.arange(70) + product[:, None])
    assert_vendor_accepts(func)


# The counter, the key and the result, from the file kat_vectors of Random123 (D. E. Shaw Research).
KNOWN_ANSWERS = [
    [0] * 6 + [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
    [0xFFFFFFFF] * 6 + [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD],
    [
        0x243F6A88,
        0x85A308D3,
        0x13198A2E,
        0x03707344,
        0xA4093822,
        0x299F31D0,
        0xD16CFE09,
        0x94FDCCEB,
        0x5001E420,
        0x24126EA1,
    ],
]


@pytest.mark.parametrize(("loop", "chip"), [("Parallel", A2), ("serial", A5)])
def test_philox_gives_the_published_answers(loop, chip):
    body = f"""
        given, out = T.alloc_ub((6, 48), "uint32"), T.alloc_ub((4, 48), "uint32")
        T.copy(Given, given)
        for j in T.{loop}(48):
            words = T.philox([given[w, j] for w in range(4)], (given[4, j], given[5, j]))
            for w in T.unroll(4):
                out[w, j] = words[w]
        T.copy(out, Out)
    """
    given, wanted = np.split(np.tile(np.uint32(KNOWN_ANSWERS).T, 16), [6])
    func = kernel_from(body, {"Given": given, "Out": wanted})
    np.testing.assert_array_equal(run(func, chip, given), wanted)


def test_philox_of_constants_gives_them_too():
    for row in KNOWN_ANSWERS:
        assert [int(word) for word in T.philox(row[:4], row[4:6])] == row[6:]


def test_rand_is_the_top_24_bits_at_a_64_bit_offset():
    body = """
        out = T.alloc_ub((4096,), "float32")
        for j in T.Parallel(4096):
            out[j] = T.rand(seed, start + j)
        T.copy(out, Out)
    """
    seed, start = -(2**40) - 5, 2**32 - 2
    out = run(
        kernel_from(body, {"seed": "int64", "start": "int64", "Out": ((4096,), "float32")}), A2, seed, start
    )
    words = [int(T.philox(start + j, seed)[0]) for j in range(4)]
    np.testing.assert_array_equal(out[:4], np.float64(words) // 256 / 2**24)
    assert out.min() >= 0 and out.max() < 1 and np.abs(np.sort(out) - np.linspace(0, 1, 4096)).max() < 0.03


def test_a_condition_guards_the_loads_of_a_random_number():
    body = """
        x, out = T.alloc_ub((40,), "int32"), T.alloc_ub((64,), "float32")
        T.copy(X, x)
        for j in T.Parallel(64):
            out[j] = T.rand(5, x[j]) if j < 40 else 0
        T.copy(out, Out)
    """
    x = np.arange(40, dtype=np.int32) % 3 - 1
    out = run(kernel_from(body, {"X": x, "Out": ((64,), "float32")}), A2, x)
    wanted = np.float32([float(T.rand(5, offset)) for offset in (-1, 0, 1)])
    np.testing.assert_array_equal(out, np.pad(wanted[x + 1], (0, 24)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.philox([1, 2, 3], 0), "has 4 words, not 3"),
        (lambda: T.philox(0, [2**32, 0]), "does not fit the 32 bits"),
        (lambda: T.rand(0.5, 1), "must be made of integers"),
        (lambda: T.mulhi(1.5, 2), "needs integers"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(tla.CompileError, match=message):
        call()
