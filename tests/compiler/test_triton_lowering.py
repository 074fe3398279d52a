"""What Huawei's tools make of a `@triton.jit` kernel that is right as written."""

import pytest
import torch
from triton_support import fault_of, own_cache_and_no_stray_warnings, tl, triton  # noqa: F401

from ascend_sim import KernelFault
from ascend_sim.ttir.source import SourceKernel
from tilelang_ascend import KernelWarning
from tools.triton_kernels import softmax


@triton.jit
def exchange(shared, olds, n):
    at = tl.arange(0, 8)
    old = tl.atomic_xchg(shared + at, at + tl.program_id(0), mask=at < n)
    tl.store(olds + tl.program_id(0) * 8 + at, old, mask=at < n)


def test_old_value_that_huaweis_compiler_fetches_outside_its_lock_gets_a_warning():
    shared, olds = torch.zeros(8, dtype=torch.int32), torch.zeros(2, 8, dtype=torch.int32)
    with pytest.warns(KernelWarning, match="two programs can get the same old value"):
        exchange[(2,)](shared, olds, 8)
    assert olds[1].tolist() == list(range(8)) and shared.tolist() == list(range(1, 9))


@triton.jit
def accumulate(a, c):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    factor = tl.load(a + tile)
    tl.store(c + tile, tl.load(c + tile) * 0.5 + tl.max(tl.dot(factor, factor)))


def test_update_in_place_after_a_product_is_no_race_between_the_vector_cores():
    a, c = (torch.randn(16, 16) / 4).half(), torch.ones(16, 16)
    accumulate[(1,)](a, c)
    torch.testing.assert_close(c, 0.5 + (a.float() @ a.float()).max().expand(16, 16))


@triton.jit
def look_up(table, ids, y):
    at = tl.arange(0, 32)
    chosen = tl.load(ids + at)
    tl.store(y + at, tl.load(table + chosen, mask=chosen >= 0, other=-1.0))  # gather


def test_masked_off_lanes_that_huaweis_compiler_still_reads_are_reported():
    table, ids, y = torch.randn(32), torch.arange(32), torch.zeros(32)
    ids[5] = -1
    with pytest.warns(KernelWarning, match=r"(?s)lanes that this mask turns off.*# gather"):
        look_up[(1,)](table, ids, y)
    assert torch.equal(y, torch.where(ids >= 0, table, -1))
    ids[5] = -(2**40)
    assert fault_of(lambda: look_up[(1,)](table, ids, y))[:2] == ("out-of-bounds", ["gather"])


@triton.jit
def keep_positive(x, y, n):
    at = tl.arange(0, 64)
    values = tl.load(x + tl.program_id(0) * n + at, mask=at < n, other=0.0)
    tl.store(y + tl.program_id(0) * n + at, values, mask=values > 0)  # store


def test_masked_store_that_huaweis_compiler_writes_whole_races_with_the_next_program():
    kind, lines, message = fault_of(lambda: keep_positive[(2,)](torch.randn(96), torch.zeros(128), 48))
    assert (kind, lines) == ("race", ["store", "store"]) and "a load, a select and a store" in message


@triton.jit
def multiply_high(x, y):
    values = tl.load(x + tl.arange(0, 8))
    tl.store(y + tl.arange(0, 8), tl.umulhi(values, values + 1))  # store


def test_miscompile_is_a_fault_that_hands_nothing_back_even_after_a_launch_on_zeros():
    """Huawei's adapter multiplies as signed."""
    x, y = torch.zeros(8, dtype=torch.int32), torch.zeros(8, dtype=torch.int32)
    multiply_high[(1,)](x, y)
    x[3] = -5
    wanted = ((2**32 - 5) * (2**32 - 4) >> 32) - 2**32
    for _ in range(2):
        kind, lines, message = fault_of(lambda: multiply_high[(1,)](x, y))
        assert (kind, lines) == ("miscompile", ["store"]) and not y.any()
        assert f"y[3] is 0 once lowered, and {wanted} as written" in message


@triton.jit
def divide(x, y, divisor):
    tl.store(y + tl.arange(0, 8), tl.load(x + tl.arange(0, 8)) // divisor)  # store


def test_division_that_goes_wrong_only_on_a_later_launch_is_caught():
    x, y = torch.arange(8, dtype=torch.int32), torch.zeros(8, dtype=torch.int32)
    divide[(1,)](x, y, 3)
    assert torch.equal(y, x // 3)
    assert fault_of(lambda: divide[(1,)](x + 2**30, y, 3))[:2] == ("miscompile", ["store"])
    assert fault_of(lambda: divide[(1,)](x, y, 0))[:2] == ("division-by-zero", ["store", "store"])


@triton.jit
def remainders(x, y, n):
    at = tl.arange(0, 16)[:, None] * 3 + tl.arange(0, 3)[None, :]
    a, b = tl.load(x + at, mask=at < n, other=0), tl.load(y + at, mask=at < n, other=0)
    tl.store(y + at, a % b, mask=at < n)


def test_zero_divisor_in_a_masked_off_lane_is_fine():
    x, y = torch.arange(48, dtype=torch.int32), torch.full((48,), 7, dtype=torch.int32)
    remainders[(1,)](x, y, 40)
    assert torch.equal(y[:40], x[:40] % 7)


@triton.jit
def quantise(x, y):
    at = tl.arange(0, 2048)
    values = tl.load(x + at)
    tl.store(y + at, tl.floor(tl.sin(values) * 1e5).to(tl.int32))


def test_rounding_that_tips_a_value_over_an_edge_is_no_miscompile():
    x, y = torch.randn(2048), torch.zeros(2048, dtype=torch.int32)
    quantise[(1,)](x, y)
    assert (y - (x.double().sin() * 1e5).floor()).abs().max() == 1


def test_kernel_runs_as_written_only_once_for_a_specialisation(monkeypatch):
    runs, run = [], SourceKernel.run
    monkeypatch.setattr(SourceKernel, "run", lambda *args: runs.append(args) or run(*args))
    for size in (200, 210, 220):
        softmax(torch.randn(2, size))
    assert len(runs) == 1
    monkeypatch.setenv("TILELANG_ASCEND_TRITON_COMPARE", "always")
    softmax(torch.randn(2, 200))
    assert len(runs) == 2


@triton.jit
def split_product(a, b, c, K, rows, HOW: tl.constexpr):
    at = tl.arange(0, 32)
    k = tl.program_id(0) * 32 + at
    left = tl.load(a + at[:, None] * K + k[None, :])
    product = tl.dot(left, tl.load(b + k[:, None] * 32 + at[None, :]))
    pointers = c + at[:, None] * 32 + at[None, :]
    if HOW == "whole":
        tl.atomic_add(pointers, product)
    elif HOW == "scaled":
        tl.atomic_add(pointers, product * rows)
    elif HOW == "twice":
        tl.atomic_add(pointers, product, mask=at[:, None] < rows)
        tl.atomic_add(pointers, product, mask=at[:, None] < rows)
    else:
        tl.atomic_max(pointers, product)


@pytest.mark.parametrize("how", ["whole", "scaled", "twice", "largest"])
def test_product_that_goes_into_an_atomic_counts_once(how):
    a, b, c = torch.randn(32, 128).half(), torch.randn(128, 32).half(), torch.zeros(32, 32)
    split_product[(4,)](a, b, c, 128, 20, how)
    parts = torch.einsum("mpk,pkn->pmn", a.double().view(32, 4, 32), b.double().view(4, 32, 32))
    wanted = {
        "whole": parts.sum(0),
        "scaled": 20 * parts.sum(0),
        "twice": 2 * parts.sum(0) * (torch.arange(32) < 20)[:, None],
        "largest": parts.amax(0).relu(),
    }
    torch.testing.assert_close(c.double(), wanted[how], atol=1e-3, rtol=1e-4)


@triton.jit
def row_sums_of_product(a, b, sums, n, steps, IS_REPLACED: tl.constexpr):
    at = tl.arange(0, 32)
    tile = at[:, None] * 32 + at[None, :]
    total = tl.zeros((32,), tl.float32)
    for step in range(steps):
        right = tl.load(b + step * 1024 + tile, mask=at[None, :] < n - step * 32, other=0.0)
        product = tl.dot(tl.load(a + tile), right)
        if IS_REPLACED:
            product = tl.where(at[None, :] < n - step * 32, product, 0.0)
        total += tl.sum(product, 1)
    tl.store(sums + at, total)  # store


def test_product_whose_padding_huaweis_compiler_leaves_out_is_caught_on_a_later_launch():
    a, b, sums = torch.randn(32, 32).half(), torch.randn(8, 32, 32).half(), torch.zeros(32)
    row_sums_of_product[(1,)](a, b, sums, 256, 8, False)
    row_sums_of_product[(1,)](a, b, sums, 250, 8, False)  # This tail ends in the last fractal.
    # The columns that are left out still hold an earlier product, so only a comparison shows them.
    assert fault_of(lambda: row_sums_of_product[(1,)](a, b, sums, 240, 8, False))[:2] == (
        "miscompile",
        ["store"],
    )
    with pytest.raises(KernelFault, match=r"replace those with tl\.where"):
        row_sums_of_product[(1,)](a, b, sums, 16, 8, False)
    row_sums_of_product[(1,)](a, b, sums, 240, 8, True)
    torch.testing.assert_close(
        sums, (a.float() @ torch.cat(list(b), 1)[:, :240].float()).sum(1), atol=1e-3, rtol=1e-4
    )


@triton.jit
def product_if_even(a, c):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    factor = tl.load(a + tile)
    values = tl.sigmoid(tl.dot(factor, factor))
    if tl.program_id(0) % 2 == 0:
        values = tl.dot(values.to(tl.float16), factor)
    tl.store(c + tl.program_id(0) * 1024 + tile, values)


def test_vector_core_that_stores_nothing_races_with_nothing():
    a, c = (torch.randn(32, 32) / 4).half(), torch.zeros(2, 32, 32)
    for _ in range(2):
        product_if_even[(2,)](a, c)
        values = (a.float() @ a.float()).sigmoid()
        torch.testing.assert_close(c, torch.stack([values @ a.float(), values]), atol=5e-3, rtol=5e-3)


@triton.jit
def through_transposed_pointers(x):
    pointers = tl.trans(x + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :])
    tl.store(pointers, tl.load(pointers) + 1)


def test_crash_of_huaweis_adapter_names_the_kernel_and_has_no_native_stack():
    with pytest.raises(triton.compiler.errors.MLIRCompilationError) as caught:
        through_transposed_pointers[(1,)](torch.ones(32))
    line = through_transposed_pointers.fn.__code__.co_firstlineno + 1
    assert f"{__file__}:{line}: Huawei's tools cannot" in str(caught.value)
    assert "Stack dump" not in str(caught.value)
