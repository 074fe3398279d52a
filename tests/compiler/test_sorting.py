"""T.sort and T.topk give NumPy's stable order, by each of the ways in which the compiler can do them."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from kernel_text import kernel_from

import tilelang_ascend as tla
from tilelang_ascend.tile_ir.numbers import numpy_type

A2, A5 = "Ascend910B1", "Ascend950PR_9589"


def awkward(shape, dtype):
    """Many ties. Floats have both zeros, both infinities and both signs of NaN, and a long run of NaNs."""
    rng = np.random.default_rng(0)
    if "float" not in dtype:
        info = np.iinfo(dtype)
        return rng.choice([info.min, info.max, *rng.integers(info.min, info.max, 200)], shape).astype(dtype)
    x = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, *rng.standard_normal(200)], shape)
    x[..., 10 : min(shape[-1] // 8, 45)] = np.nan
    return x.astype(numpy_type(dtype))


def stable_order(x, descending):
    keys = x.astype(np.float64)
    sign = -1 if descending else 1
    return np.lexsort((sign * np.nan_to_num(keys, posinf=1e300, neginf=-1e300), sign * np.isnan(keys)))


def sorting_kernel(call, shape, k, dtype, ballast=0):
    """`ballast` bytes of UB are in use all along."""
    out = (*shape[:-1], k)
    body = f"""
        x, y, at = T.alloc_ub({shape}, {dtype!r}), T.alloc_ub({out}, {dtype!r}), T.alloc_ub({out}, "int32")
        other = T.alloc_ub(({ballast + 32},), "int8")
        T.copy(Other, other)
        T.copy(X, x)
        n = N[0]
        {call}
        T.copy(y, Y)
        T.copy(at, At)
        T.copy(other, Other)
    """
    tensors = {"X": (shape, dtype), "N": ((1,), "int32"), "Other": ((ballast + 32,), "int8")}
    return kernel_from(body, tensors | {"Y": (out, dtype), "At": (out, "int32")})


def run(func, x, chip, n=0):
    other = np.zeros(int(func.params[2].ty.shape[0]), np.int8)
    return tla.compile(func, out_idx=[-2, -1], chip=chip)(x, np.int32([n]), other)


def assert_sorted(x, y, at, descending):
    order = stable_order(x, descending)[..., : y.shape[-1]]
    np.testing.assert_array_equal(at, order)
    assert y.tobytes() == np.take_along_axis(x, order, -1).tobytes()


CASES = [
    # Rows that the library takes whole.
    (A2, "float32", (3, 50), 50, True, 0),
    (A2, "bfloat16", (2, 3, 64), 64, False, 0),
    (A2, "uint8", (300,), 300, False, 0),
    (A2, "int32", (2, 77), 77, True, 0),
    (A2, "float16", (16, 60), 2, True, 0),
    (A2, "float32", (5, 40), 1, False, 0),
    (A5, "float32", (3, 50), 50, True, 0),
    # In place, a block at a time. The first is all of UB but the 32 bytes of `other`.
    (A2, "float32", (16376,), 16376, False, 0),
    (A2, "uint32", (2, 1100), 1100, False, 150_000),
    (A5, "float16", (1500,), 1500, True, 220_000),
    # By groups, and by groups of groups.
    (A2, "float32", (2, 3001), 20, True, 0),
    (A2, "float16", (40_000,), 8, False, 0),
    (A5, "bfloat16", (3000,), 20, False, 0),
    # In chunks, with one block of results and with several.
    (A2, "int8", (9000,), 50, True, 100_000),
    (A2, "float32", (2000,), 300, False, 170_000),
]


@pytest.mark.parametrize(("chip", "dtype", "shape", "k", "descending", "ballast"), CASES, ids=str)
def test_the_order_is_numpys_stable_one(chip, dtype, shape, k, descending, ballast):
    call = f"T.sort(x, y, at, {descending})" if k == shape[-1] else f"T.topk(x, y, at, largest={descending})"
    func, x = sorting_kernel(call, shape, k, dtype, ballast), awkward(shape, dtype)
    assert_sorted(x, *run(func, x, chip), descending)


@pytest.mark.parametrize(("shape", "k"), [((8192,), 8192), ((2, 3001), 20)])
def test_the_vendor_accepts_long_rows(shape, k):
    assert_vendor_accepts(sorting_kernel("T.topk(x, y, at)", shape, k, "float32"))


@pytest.mark.parametrize(("length", "k"), [(3000, 10), (9000, 2000)])
def test_a_row_that_is_shorter_than_k_at_run_time_is_padded(length, k):
    func = sorting_kernel("T.topk(x[0:n], y, at)", (length,), k, "float32", ballast=60_000)
    x = awkward((length,), "float32")
    for n in (0, 7, length - 19):
        y, at = run(func, x, A2, n)
        assert_sorted(x[:n], y[:n], at[:n], descending=True)
        assert (y[n:] == -np.inf).all() and (at[n:] == -1).all()


@pytest.mark.parametrize("length", [100, 12_000])
def test_a_sort_in_place_of_a_run_time_length_leaves_the_rest(length):
    call = "T.copy(x, y); T.clear(at); T.sort(y[0:n], y[0:n], at[0:n])"
    func, x = sorting_kernel(call, (length,), length, "float32"), awkward((length,), "float32")
    for n in (1, length * 2 // 3):
        y, at = run(func, x, A2, n)
        assert_sorted(x[:n], y[:n], at[:n], descending=False)
        assert y[n:].tobytes() == x[n:].tobytes() and not at[n:].any()


@pytest.mark.parametrize(("chip", "length"), [(A2, 70), (A5, 70), (A2, 20_000)])
def test_values_alone_are_sorted(chip, length):
    func = sorting_kernel("T.sort(x, y); T.clear(at)", (length,), length, "float16")
    x = awkward((length,), "float16")
    np.testing.assert_array_equal(run(func, x, chip)[0], np.sort(x))


def test_with_no_room_at_all_a_sort_is_scalar_code():
    func = sorting_kernel("T.sort(x, y, at, True); T.copy(x, X)", (200,), 200, "float32", 196_608 - 2432)
    x = awkward((200,), "float32")
    with pytest.warns(tla.KernelWarning, match="sort runs as scalar code"):
        assert_sorted(x, *run(func, x, A2), descending=True)


@pytest.mark.parametrize(
    ("call", "dtype", "message"),
    [
        ("T.topk(x[0:5], y)", "float32", "cannot take 8 elements from each row"),
        ("T.topk(x, y, k=0)", "float32", "cannot take 0 elements"),
        ("T.topk(x, y, k=9)", "float32", r"has the shape \(9,?\)"),
        ("T.topk(x, y, y)", "float32", "the indices must be int32"),
        ("T.topk(x, y)", "int64", "integers of up to 32 bits"),
    ],
)
def test_mistakes_are_refused(call, dtype, message):
    with pytest.raises(tla.CompileError, match=message):
        tla.lower(sorting_kernel(call, (64,), 8, dtype))
