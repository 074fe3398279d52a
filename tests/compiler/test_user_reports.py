"""Kinds of fault that users of TileLang-Ascend and Triton-Ascend have reported, as whole kernels."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from kernel_text import FIRST_LINE, kernel_from, run_text

import tilelang_ascend as tla
from ascend_sim import KernelFault

X = np.random.default_rng(0).integers(1, 9, (16, 32)).astype(np.float32)
LOADED = "x = T.alloc_shared((16, 32), 'float32')\nT.copy(X, x)\n"
MANUAL = {"npuir.disable_hivm_auto_inject_sync": True}

# These kernels are the cases that warn, which test_portability.py covers.
pytestmark = pytest.mark.filterwarnings("ignore:.*on a 910B")


def check(body, expected, blocks=1, **inputs):
    out = (expected.shape, "float32")
    np.testing.assert_allclose(run_text(body, out, blocks, **inputs), expected, rtol=1e-5)
    assert_vendor_accepts(kernel_from(body, inputs | {"Out": out}, blocks))


def finding(body, out=(X.shape, "float32"), **arguments):
    with pytest.raises(KernelFault) as caught:
        run_text(body, out, **arguments)
    # The message, with the text of each line that it names.
    lines, message = body.strip().splitlines(), str(caught.value)
    named = [lines[int(number) - FIRST_LINE] for number in re.findall(r"<kernel \d+>:(\d+)", message)]
    return caught.value.findings[0].kind, "\n".join([message, *named])


def test_narrow_reduction_result_reaches_memory_intact():
    body = LOADED + "y = T.alloc_ub((16, 1), 'float32')\nT.reduce_sum(x, y)\nT.copy(y, Out)"
    check(body, X.sum(1, keepdims=True), X=X)


def test_partial_tile_reduces_into_a_larger_destination():
    body = "y = T.alloc_ub((16, 1), 'float32')\nT.fill(y, 0)\nT.reduce_max(x[3:8, 1:20], y)\nT.copy(y, Out)"
    check(LOADED + body, np.pad(X[3:8, 1:20].max(1, keepdims=True), [(0, 11), (0, 0)]), X=X)


def test_many_reductions_around_an_unrolled_loop():
    body = """
rows, columns = T.alloc_fragment((16, 1), "float32"), T.alloc_fragment((1, 32), "float32")
T.reduce_max(x, rows)
T.vdiv(x, rows, x)
for _ in T.unroll(4):
    T.reduce_sum(x, columns, dim=0)
    T.vdiv(x, columns, x)
    T.reduce_sum(x, rows, dim=1)
    T.vdiv(x, rows, x)
T.copy(x, Out)"""
    expected = X.astype(np.float64) / X.max(1, keepdims=True)
    for axis in (0, 1) * 4:
        expected /= expected.sum(axis, keepdims=True)
    check(LOADED + body, expected, X=X)


@pytest.mark.parametrize("mode", ["Expert", "Developer"])
def test_rearranging_ops_work_in_both_modes(mode, monkeypatch):
    monkeypatch.setenv("TILELANG_ASCEND_MODE", mode)
    body = """
even, odd = T.alloc_shared((16, 16), "float32"), T.alloc_shared((16, 16), "float32")
order, y = T.alloc_shared((16, 16), "int32"), T.alloc_shared((16, 32), "float32")
z = T.alloc_shared((32, 32), "float32")
T.npuir_deinterleave(x, even, odd)
T.npuir_arange(order, [0, -1], 15)
T.npuir_gather(even, even, order)
T.npuir_interleave(odd, even, x)
T.npuir_flip(x, x, 0)
T.npuir_pad(odd, y, 7.0, [0, 3], [0, 13])
T.npuir_concat(x, y, z, 0)
T.copy(z, Out)"""
    mixed = np.stack([X[:, 1::2], X[:, 0::2][:, ::-1]], axis=-1).reshape(16, 32)
    padded = np.pad(X[:, 1::2], [(0, 0), (3, 13)], constant_values=7)
    check(LOADED + body, np.concatenate([mixed[::-1], padded]), X=X)


def test_tail_written_with_if_then_else():
    body = """
        a = T.alloc_ub((1024,), "float32")
        n = T.if_then_else((cid + 1) * 1024 <= 13243, 1024, 13243 - cid * 1024)
        T.copy(A[cid * 1024 : cid * 1024 + n], a[0:n])
        T.vadd(a, a, a)
        T.copy(a[0:n], Out[cid * 1024 : cid * 1024 + n])
    """
    a = np.arange(13243, dtype=np.float32)
    check(body, a * 2, blocks=13, A=a)


def test_every_combination_of_pass_configs_gives_the_same_values():
    body = """
        for k in T.serial(4):
            x = T.alloc_ub((4, 32), "float32")
            T.copy(X[k * 4, 0], x)
            T.vmul(x, x, x)
            T.copy(x, Out[k * 4, 0])
    """
    keys = ["npuir.enable_auto_multi_buffer", "tl.enable_plan_and_update_buffer_allocation"]
    keys += ["ascend.enable_optimizer"]
    for values in itertools.product([True, False], repeat=len(keys)):
        configs = dict(zip(keys, values, strict=True))
        np.testing.assert_array_equal(run_text(body, (X.shape, "float32"), pass_configs=configs, X=X), X * X)


SOURCES = {
    "GM": "a = X",
    "UB": "a = T.alloc_ub((16, 16), 'float32'); T.copy(X, a)",
    "L1": "a = T.alloc_L1((16, 16), 'float32'); T.copy(X, a)",
    "L0C": "a = c; x = T.alloc_L1((16, 16), 'float32'); T.copy(X, x); T.gemm(x, eye, a, initC=True)",
}
TARGETS = {
    "GM": "T.copy(a, Out)",
    "UB": "b = T.alloc_ub((16, 16), 'float32'); T.copy(a, b); T.copy(b, Out)",
    "L1": "b = T.alloc_L1((16, 16), 'float32'); T.copy(a, b); T.gemm(b, eye, c, initC=True); T.copy(c, Out)",
    "L0C": "b = T.alloc_L0C((16, 16), 'float32'); T.copy(a, b); T.copy(b, Out)",
}
ROUTES = {"GM": ("GM", "UB", "L1"), "UB": ("GM", "UB", "L1"), "L1": ("GM",), "L0C": ("GM", "UB", "L1")}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("target", TARGETS)
def test_copy_between_any_two_memories_works_or_names_a_route(source, target):
    setup = "eye = T.alloc_L1((16, 16), 'float32'); c = T.alloc_L0C((16, 16), 'float32'); T.copy(Eye, eye)"
    x, body = X[:, :16], "\n".join([setup, SOURCES[source], TARGETS[target]])
    inputs = {"X": x, "Eye": np.eye(16, dtype=x.dtype)}
    if target in ROUTES[source]:
        np.testing.assert_array_equal(run_text(body, (x.shape, "float32"), **inputs), x)
        return
    with pytest.raises(
        tla.CompileError, match=f"nothing can copy from .* in {source} to .* in {target}"
    ) as caught:
        run_text(body, (x.shape, "float32"), **inputs)
    assert caught.value.location.line == FIRST_LINE + 2
    assert ("initC=True" if target == "L0C" else "the routes are") in caught.value.hint


def test_sparse_attention_gathers_its_keys_by_index():
    body = """
        q, kv = T.alloc_shared((16, 32), "float32"), T.alloc_shared((24, 32), "float32")
        scores, out = T.alloc_fragment((16, 24), "float32"), T.alloc_fragment((16, 32), "float32")
        total, chosen = T.alloc_fragment((16, 1), "float32"), T.alloc_shared((24,), "int32")
        T.copy(Q, q)
        T.copy(Chosen, chosen)
        for i, j in T.Parallel(24, 32):
            kv[i, j] = KV[chosen[i], j] if chosen[i] >= 0 else 0
        T.gemm(q, kv, scores, initC=True, b_transpose=True)
        for i, j in T.Parallel(16, 24):
            scores[i, j] = T.exp(scores[i, j]) if chosen[j] >= 0 else 0
        T.reduce_sum(scores, total)
        T.gemm(scores, kv, out, initC=True)
        T.vdiv(out, total, out)
        T.copy(out, Out)
    """
    kv = np.random.default_rng(1).random((100, 32), np.float32)
    chosen = np.int32([*range(97, 0, -5), -1, -1, -1, -1])  # padded, as models pass them
    keys = kv[chosen[:20]].astype(np.float64)
    weights = np.exp(X / 64 @ keys.T)
    check(body, weights @ keys / weights.sum(1, keepdims=True), Q=X / 64, KV=kv, Chosen=chosen)


def test_an_overflow_by_the_librarys_scratch_lists_it():
    body = """
        x, y = T.alloc_ub((98, 480), "float32"), T.alloc_ub((1, 480), "float32")
        T.copy(A, x)
        T.interleave(x[0:1, 0:240], x[1:2, 0:240], y)
        T.copy(y, Out[0:1, :])
        T.copy(x[1:, :], Out[1:, :])
    """
    with pytest.raises(tla.CompileError, match=r"(?s)UB overflow.*\n +scratch .* for interleave"):
        tla.lower(kernel_from(body, dict.fromkeys(["A", "Out"], ((98, 480), "float32"))))


@pytest.mark.parametrize("multi_buffer", [True, False])
def test_default_double_buffering_never_overflows_and_shows_in_the_range_of_ub_use(multi_buffer):
    body = """
        for k in T.serial(2):
            a = T.alloc_ub((48000,), "float32")
            T.copy(A[k, :], a)
            T.vadd(a, 1, a)
            T.copy(a, Out[k, :])
    """
    a = np.arange(96000, dtype=np.float32).reshape(2, -1)
    configs = {"npuir.enable_auto_multi_buffer": multi_buffer}
    kernel = tla.compile(kernel_from(body, {"A": a, "Out": a}), out_idx=[-1], pass_configs=configs)
    np.testing.assert_array_equal(kernel(a), a + 1)
    need = re.search(r"// UB: (\d+) bytes.* to (\d+) .* of 196608", kernel.get_kernel_source())
    assert (int(need[1]), int(need[2])) == (48000 * 4, 48000 * 4 * (1 + multi_buffer))


def test_flip_reshape_reduce_and_broadcast_of_a_64_by_64_tile_fit():
    body = """
        a, b = T.alloc_shared((4096,), "float32"), T.alloc_shared((64, 64), "float32")
        total, y = T.alloc_shared((64, 1), "float32"), T.alloc_shared((64, 64), "float32")
        T.copy(A, a)
        T.reshape(a, b)
        T.flip(b, b, 1)
        T.reduce_sum(b, total)
        T.vbrc(total, y)
        T.vadd(y, b, y)
        T.copy(y, Out)
    """
    a = np.arange(4096, dtype=np.float32).reshape(64, 64)
    check(body, a[:, ::-1] + a.sum(1, keepdims=True), A=a.ravel())


def test_cube_that_can_outrun_the_vector_cores_is_a_race():
    body = """
        with T.Scope("Cube"):
            a, c = T.alloc_L1((16, 32), "float32"), T.alloc_L0C((16, 16), "float32")
            T.copy(X, a)
            for k in T.serial(2):
                T.gemm(a, a, c, initC=k == 0, b_transpose=True)
                with T.rs("PIPE_FIX"):
                    if returns and k > 0:
                        T.sync_block_wait(1)
                    T.copy(c, Scratch)
                    T.sync_block_set(0)
        with T.Scope("Vector"):
            half = T.alloc_ub((8, 16), "float32")
            for k in T.serial(2):
                with T.rs("PIPE_MTE2"):
                    T.sync_block_wait(0)
                    T.copy(Scratch[vid * 8, 0], half)
                    if returns and k == 0:
                        T.sync_block_set(1)
                T.copy(half, Out[k, vid * 8, 0])
    """
    arguments = {"out": ((2, 16, 16), "float32"), "X": X, "Scratch": np.zeros((16, 16), np.float32)}
    np.testing.assert_array_equal(run_text(body, returns=1, **arguments), [X @ X.T, 2 * X @ X.T])
    kind, text = finding(body, returns=0, **arguments)
    assert kind == "race" and "T.copy(c, Scratch)" in text and "T.copy(Scratch[vid * 8, 0], half)" in text


def test_barrier_that_not_every_block_can_reach_says_who_waits():
    body = "with T.rs('PIPE_MTE3'):\n    if cid != skipped:\n        T.block_barrier(0)\nOut[cid] = 1"
    assert run_text(body, ((4,), "float32"), blocks=4, skipped=-1).sum() == 4
    kind, text = finding(body, ((4,), "float32"), blocks=4, skipped=2)
    assert kind == "deadlock" and "T.block_barrier(0)" in text
    kind, text = finding(body, ((100,), "float32"), blocks=100, skipped=-1)  # more blocks than cores
    assert kind == "deadlock" and "T.block_barrier(0)" in text


def test_barrier_in_a_branch_protects_only_when_it_is_taken():
    body = LOADED + "if taken:\n    T.pipe_barrier('PIPE_ALL')\nT.copy(x, Out)"
    np.testing.assert_array_equal(run_text(body, (X.shape, "float32"), pass_configs=MANUAL, X=X, taken=1), X)
    assert finding(body, pass_configs=MANUAL, X=X, taken=0)[0] == "race"


def test_scalar_read_after_an_unguarded_vector_write_is_a_race():
    body = "x = T.alloc_ub((64,), 'float32')\nT.fill(x, 1)\nOut[0] = x[3]"
    assert run_text(body, ((1,), "float32")) == 1
    assert finding(body, ((1,), "float32"), pass_configs=MANUAL)[0] == "race"


def test_wait_without_its_set_is_a_deadlock_at_its_line():
    body = LOADED + "with T.rs('PIPE_MTE3'):\n    T.wait_flag('PIPE_MTE2', 0)\nT.copy(x, Out)"
    kind, text = finding(body, pass_configs=MANUAL, X=X)
    assert kind == "deadlock" and "T.wait_flag('PIPE_MTE2', 0)" in text


def test_intermediates_can_be_printed(capsys):
    run_text(
        LOADED + "T.vmul(x, 0.5, x)\nT.print(x[0, 0:2], 'half')\nT.print(n + 1)\nT.copy(x, Out)",
        (X.shape, "float32"),
        X=X,
        n=76,
    )
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("half", f"{X[0, 0] / 2:g}", "77"))


def test_run_time_extents_that_differ_are_a_fault_with_both_shapes():
    body = "x = T.alloc_ub((16, 32), 'float32')\nT.copy(X, x)\nT.copy(x[0:m, :], Out[0:n, :])"
    _, text = finding(body, X=X, m=11, n=7)
    assert "11x32" in text and "7x32" in text and "T.copy(x[0:m, :], Out[0:n, :])" in text


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_tail_past_an_l1_buffer_is_a_fault_for_every_dtype(dtype):
    body = f"""
        a, c = T.alloc_L1((16, 32), {np.dtype(dtype).name!r}), T.alloc_L0C((16, 16), "float32")
        T.copy(A[0:n, :], a[0:n, :])
        T.gemm(a, a, c, initC=True, b_transpose=True)
        T.copy(c, Out)
    """
    assert finding(body, ((16, 16), "float32"), A=np.ones((32, 32), dtype), n=20)[0] == "out-of-bounds"


def test_rsqrt_is_as_accurate_as_a_square_root_and_a_division():
    check(LOADED + "T.vrsqrt(x, x)\nT.copy(x, Out)", 1 / np.sqrt(X.astype(np.float64)), X=X)


def test_select_over_its_own_operand_keeps_a_loops_state():
    body = """
        row, best = T.alloc_ub((32,), "float32"), T.alloc_ub((32,), "float32")
        larger = T.alloc_ub((32,), "bool")
        T.clear(best)
        for i in T.serial(16):
            T.copy(X[i, :], row)
            T.vcmp(row, best, larger, "gt")
            T.vselect(larger, row, best, best)
        T.copy(best, Out)
    """
    check(body, X.max(0), X=X)


def test_nan_is_unequal_to_itself():
    x = np.where(X > 4, np.float32("nan"), X)
    check(LOADED + "T.vcmp(x, x, x, 'ne')\nT.copy(x, Out)", np.isnan(x) * 1.0, X=x)


def test_persistent_loop_around_a_gemm_and_vector_work():
    body = """
        a, c = T.alloc_shared((4, 32), "float32"), T.alloc_fragment((4, 4), "float32")
        for task in T.serial(cid, 4, 3):
            T.copy(X[task * 4, 0], a)
            T.gemm(a, a, c, initC=True, b_transpose=True)
            T.vadd(c, task, c)
            T.copy(c, Out[task, :, :])
    """
    check(body, np.stack([a @ a.T + i for i, a in enumerate(np.split(X, 4))]), blocks=3, X=X)


@pytest.mark.filterwarnings("error:the loop that writes")
def test_kernel_without_inputs_and_two_dimensional_masks_stay_vector_code():
    body = """
        y = T.alloc_ub((16, 32), "float32")
        T.arange(y, [32, 1])
        for i, j in T.Parallel(16, 32):
            y[i, j] = T.if_then_else(j <= i, y[i, j], 0)
        T.copy(y, Out)
    """
    check(body, np.tril(np.arange(512.0).reshape(16, 32)))
