"""The zeros that fill a clipped load give the right result, or a fault at the load and the op."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.errors.KernelWarning")

A2, A950 = "Ascend910B1", "Ascend950PR_9589"
f32 = "float32"
ROWS, WIDTH, N = 8, 128, 100
NEGATIVE = -1 - np.random.default_rng(0).random((5, N), f32)


def by_rows(body, dtype=f32, n=N):
    """`body(x, r)` turns a tile that overhangs X both ways into a number for each row."""

    @T.prim_func
    def kernel(X: T.Tensor((5, n), dtype), Y: T.Tensor((5, 1), dtype)):
        with T.Kernel(1, is_npu=True):
            x, r = T.alloc_ub((ROWS, WIDTH), dtype), T.alloc_ub((ROWS, 1), dtype)
            T.copy(X[0, 0], x)
            body(x, r)
            T.copy(r, Y[0, 0])

    return kernel


def assert_blames(kernel, inputs, chip, *texts):
    with pytest.raises(ascend_sim.KernelFault) as caught:
        tla.compile(kernel, out_idx=[-1], chip=chip)(*inputs)
    finding = caught.value.findings[0]
    assert finding.kind == "filler" and "T.if_then_else" in finding.fix
    for site, text in zip(finding.sites, texts, strict=False):
        assert text in site.source_text(), finding


@T.macro
def maximum(x, r):
    T.reduce_max(x, r)


@T.macro
def minimum(x, r):
    T.vneg(x, x)
    T.reduce_min(x, r)


@T.macro
def product(x, r):
    T.reduce_prod(x, r)


@T.macro
def argmax(x, r):
    best, at = T.alloc_ub((ROWS, 1), f32), T.alloc_ub((ROWS, 1), "int32")
    T.reduce(x, best, dims=[1], reduce_mode="max_with_index_left", indices=at)
    T.vcast(at, r)


@T.macro
def largest_by_sorting(x, r):
    y = T.alloc_ub((ROWS, WIDTH), f32)
    T.sort(x, y, descending=True)
    T.copy(y[:, 0:1], r)


@T.macro
def product_by_scan(x, r):
    T.cumprod(x, dim=1, reverse=True)
    T.copy(x[:, 0:1], r)


@T.macro
def sum_of_exponentials(x, r):
    T.vexp(x, x)
    T.reduce_sum(x, r)


@T.macro
def variance(x, r):
    mean = T.alloc_ub((ROWS, WIDTH), f32)
    T.reduce_sum(x, r)
    T.vbrc(r, mean)
    T.vdiv(mean, N, mean)
    T.vsub(x, mean, x)
    T.vmul(x, x, x)
    T.reduce_sum(x, r, dim=1)


@T.macro
def parallel_maximum(x, r):
    T.fill(r, -T.infinity(f32))
    for i, j in T.Parallel(ROWS, WIDTH):
        r[i, 0] = T.max(r[i, 0], x[i, j])


@T.macro
def scalar_maximum(x, r):
    for i in T.serial(ROWS):
        best = -T.infinity(f32)
        for j in T.serial(WIDTH):
            best = T.max(best, x[i, j])
        r[i, 0] = best


@T.macro
def scalar_argmax(x, r):
    for i in T.serial(ROWS):
        best, at = x[i, 0], 0
        for j in T.serial(WIDTH):
            if x[i, j] > best:
                best, at = x[i, j], j
        r[i, 0] = at


@T.macro
def scalar_product(x, r):
    T.fill(r, 1)
    for i, j in T.grid(ROWS, WIDTH):
        r[i, 0] *= x[i, j]


@T.macro
def scalar_variance(x, r):
    T.reduce_sum(x, r)
    for i in T.serial(ROWS):
        total = 0.0
        for j in T.serial(WIDTH):
            total += (x[i, j] - r[i, 0] / N) * (x[i, j] - r[i, 0] / N)
        r[i, 0] = total


@T.macro
def unrolled_product(x, r):
    for start in (32, 64, 96):
        T.vmul(x[:, start : start + 32], x[:, :32], x[:, :32])
    T.copy(x[:, 31:32], r)


@T.macro
def histogram(x, r):
    counts = T.alloc_ub((ROWS, 8), f32)
    T.clear(counts)
    for i, j in T.grid(ROWS, WIDTH):
        counts[i, T.cast(-x[i, j], "int32")] += 1
    T.copy(counts[:, :1], r)


SPOILED = {
    unrolled_product: "T.vmul",
    histogram: "+= 1",
    maximum: "reduce_max",
    minimum: "reduce_min",
    product: "reduce_prod",
    argmax: "max_with_index",
    largest_by_sorting: "T.sort",
    product_by_scan: "cumprod",
    sum_of_exponentials: "reduce_sum",
    variance: "dim=1",
    parallel_maximum: "T.max",
    scalar_maximum: "T.max",
    scalar_argmax: "",
    scalar_product: "*=",
    scalar_variance: "total +=",
}


def on_chips(bodies, *on_the_950):
    """The 950 differs only in its vector functions, so it gets those that tell them apart."""
    cases = [*((body, A2) for body in bodies), *((body, A950) for body in on_the_950)]
    return pytest.mark.parametrize(("body", "chip"), cases, ids=lambda x: getattr(x, "__name__", x))


@on_chips(SPOILED, maximum, product, argmax, variance, unrolled_product)
def test_filler_that_changes_a_result_is_a_fault(body, chip):
    assert_blames(by_rows(body), [NEGATIVE], chip, "T.copy(X", SPOILED[body], "T.copy(r")


@pytest.mark.parametrize(
    ("dtype", "chip"), [("bfloat16", A2), ("int8", A2), ("int64", A2), ("float16", A950)]
)
def test_filler_is_followed_in_any_dtype_and_at_any_size(dtype, chip):
    kernel = by_rows(maximum, dtype, T.symbolic("n"))
    x = np.full((5, WIDTH), -3).astype(dtype)
    assert (tla.compile(kernel, out_idx=[-1], chip=chip)(x) == -3).all()
    assert_blames(kernel, [x[:, :N].copy()], chip, "T.copy(X", "reduce_max")


@T.macro
def sum_of_squares(x, r):
    T.vmul(x, x, x)
    T.reduce_sum(x, r)


@T.macro
def folded_sum(x, r):
    T.vadd(x[:, :64], x[:, 64:], x[:, :64])
    T.reduce_sum(x[:, :64], r)


@T.macro
def largest_magnitude(x, r):
    T.reduce_absmax(x, r)


@T.macro
def sliced_maximum(x, r):
    T.reduce_max(x[:, :N], r)


@T.macro
def masked_log_sum_exp(x, r):
    peak = T.alloc_ub((ROWS, 1), f32)
    for i, j in T.Parallel(ROWS, WIDTH):
        x[i, j] = T.if_then_else(j < N, x[i, j], -T.infinity(f32))
    T.reduce_max(x, peak)
    T.vsub(x, peak, x)
    T.vexp(x, x)
    T.reduce_sum(x, r)
    T.vln(r, r)
    T.vadd(r, peak, r)


@T.macro
def weighted_exponentials(x, r):
    for i, j in T.Parallel(ROWS, WIDTH):
        x[i, j] = T.exp(x[i, j]) * T.cast(j < N, f32)
    T.reduce_sum(x, r)


@T.macro
def scalar_count(x, r):
    for i in T.serial(ROWS):
        count = 0
        for j in T.serial(WIDTH):
            if x[i, j] < -1.5:
                count += 1
        r[i, 0] = count


@T.macro
def total_by_scan(x, r):
    T.cumsum(x, dim=1)
    T.copy(x[:, WIDTH - 1 :], r)


@T.macro
def smallest_by_sorting(x, r):
    y = T.alloc_ub((ROWS, WIDTH), f32)
    T.sort(x, y)
    T.copy(y[:, 0:1], r)


HARMLESS = {
    sum_of_squares: lambda x: (x * x).sum(1),
    folded_sum: lambda x: x.sum(1),
    largest_magnitude: lambda x: abs(x).max(1),
    sliced_maximum: lambda x: x.max(1),
    masked_log_sum_exp: lambda x: np.log(np.exp(x).sum(1)),
    weighted_exponentials: lambda x: np.exp(x).sum(1),
    scalar_count: lambda x: (x < -1.5).sum(1),
    total_by_scan: lambda x: x.sum(1),
    smallest_by_sorting: lambda x: x.min(1),
}


@on_chips(HARMLESS, folded_sum, largest_magnitude, masked_log_sum_exp, weighted_exponentials)
def test_filler_that_changes_nothing_is_no_fault(body, chip):
    got = tla.compile(by_rows(body), out_idx=[-1], chip=chip)(NEGATIVE)
    np.testing.assert_allclose(got[:, 0], HARMLESS[body](NEGATIVE.astype(np.float64)), rtol=1e-5)


def over_tiles(step, start):
    @T.prim_func
    def kernel(X: T.Tensor((5, N), f32), Y: T.Tensor((5, 64), f32)):
        with T.Kernel(1, is_npu=True):
            x, so_far = T.alloc_ub((5, 64), f32), T.alloc_ub((5, 64), f32)
            T.fill(so_far, start)
            for k in T.Pipelined(2):
                T.copy(X[0, k * 64], x)
                step(so_far, x, so_far)
            T.copy(so_far, Y)

    return kernel


@pytest.mark.parametrize("chip", [A2, A950])
def test_a_running_result_over_tiles(chip):
    assert_blames(over_tiles(T.vmax, -np.inf), [NEGATIVE], chip, "T.copy(X", "step(")
    assert_blames(over_tiles(T.vmul, 1), [NEGATIVE], chip, "T.copy(X", "step(")
    total = tla.compile(over_tiles(T.vadd, 0), out_idx=[-1], chip=chip)(NEGATIVE)
    assert (total == np.pad(NEGATIVE, ((0, 0), (0, 28))).reshape(5, 2, 64).sum(1)).all()


@pytest.mark.parametrize("chip", [A2, A950])
def test_zero_padding_may_be_computed_on_and_stored(chip):
    @T.prim_func
    def second_difference(X: T.Tensor((5, N), f32), Y: T.Tensor((ROWS, WIDTH), f32)):
        with T.Kernel(1, is_npu=True):
            above, x, below = (T.alloc_ub((ROWS, WIDTH), f32) for _ in range(3))
            for row, tile in ((-1, above), (0, x), (1, below)):
                T.copy(X[row, 0], tile)
            for i, j in T.Parallel(ROWS, WIDTH):
                x[i, j] = above[i, j] - 2 * x[i, j] + below[i, j] + 1
            T.copy(x, Y)

    got = tla.compile(second_difference, out_idx=[-1], chip=chip)(NEGATIVE)
    np.testing.assert_allclose(got, np.diff(np.pad(NEGATIVE, ((1, 4), (0, 28))), 2, 0) + 1, atol=1e-5)


def test_rows_that_filler_indices_pick_are_filler():
    @T.prim_func
    def bag(Ids: T.Tensor((3,), "int32"), X: T.Tensor((5, N), f32), Y: T.Tensor((N,), f32)):
        with T.Kernel(1, is_npu=True):
            ids, row, total = T.alloc_ub((8,), "int32"), T.alloc_ub((N,), f32), T.alloc_ub((N,), f32)
            T.copy(Ids[0], ids)
            T.clear(total)
            for i in T.serial(8):
                T.copy(X[ids[i], :], row)
                T.vadd(total, row, total)
            T.copy(total, Y)

    assert_blames(bag, [np.int32([1, 2, 4]), NEGATIVE], A2, "T.copy(Ids", "T.vadd")


def attention(is_masked):
    @T.prim_func
    def kernel(
        Q: T.Tensor((20, 32), "float16"), K: T.Tensor((50, 32), "float16"), Y: T.Tensor((20, 32), f32)
    ):
        with T.Kernel(1, is_npu=True):
            q, k = T.alloc_shared((32, 32), "float16"), T.alloc_shared((64, 32), "float16")
            s, p = T.alloc_fragment((32, 64), f32), T.alloc_fragment((32, 64), "float16")
            total, y = T.alloc_fragment((32, 1), f32), T.alloc_fragment((32, 32), f32)
            T.copy(Q[0, 0], q)
            T.copy(K[0, 0], k)
            T.clear(s)
            T.gemm(q, k, s, b_transpose=True)
            if is_masked:
                for i, j in T.Parallel(32, 64):
                    s[i, j] += T.if_then_else(j < 50, 0, -1e4)
            T.vexp(s, s)
            T.reduce_sum(s, total)
            T.vcast(s, p)
            T.gemm(p, k, y, initC=True)
            T.vdiv(y, total, y)
            T.copy(y, Y[0, 0])

    return kernel


@pytest.mark.parametrize("chip", [A2, A950])
def test_scores_against_filler_keys_need_a_mask(chip):
    q, k = (np.random.default_rng(n).standard_normal((n, 32)).astype(np.float16) / 3 for n in (20, 50))
    assert_blames(attention(False), [q, k], chip, "T.copy(K", "reduce_sum")
    weights = np.exp(q.astype(np.float64) @ k.T)
    got = tla.compile(attention(True), out_idx=[-1], chip=chip)(q, k)
    np.testing.assert_allclose(got, weights @ k / weights.sum(1, keepdims=True), atol=1e-3)
    assert_vendor_accepts(attention(True), chip)


def test_a_gemm_over_filler_that_is_no_longer_zero_is_a_fault():
    @T.prim_func
    def kernel(X: T.Tensor((5, N), f32), Y: T.Tensor((5, 5), f32)):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_shared((16, WIDTH), f32), T.alloc_fragment((16, 16), f32)
            T.copy(X[0, 0], x)
            T.vadd(x, 1, x)
            T.gemm(x, x, y, initC=True, b_transpose=True)
            T.copy(y, Y[0, 0])

    assert_blames(kernel, [NEGATIVE], A2, "T.copy(X", "T.gemm")
