"""`estimate` with only the tensors that steer a kernel gives the time of a full profile."""

import pickle

import numpy as np
import pytest

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T
from tilelang_ascend.tuning import sweep

PAGES, WIDTH, MOST = 40, 64, 8
LENS = np.array([3, 8, 1, 0, 5, 2, 7, 4], np.int32)
TABLE = np.random.default_rng(0).integers(0, PAGES, (8, MOST)).astype(np.int32)
X = np.random.default_rng(1).standard_normal((PAGES, 16, WIDTH)).astype(np.float16)


def page_sums(route, rows=8, stages=1):
    """Adds up the first `Lens[row]` pages that a row of `Table` lists."""

    @T.prim_func
    def sums(
        X: T.Tensor((PAGES, 16, WIDTH), "float16"),
        Lens: T.Tensor((rows,), "int32"),
        Table: T.Tensor((rows, MOST), "int32"),
        Y: T.Tensor((rows, 16, WIDTH), "float16"),
    ):
        with T.Kernel(rows, is_npu=True) as (row, _):
            page = T.alloc_ub((16, WIDTH), "float16")
            total = T.alloc_ub((16, WIDTH), "float16")
            listed = T.alloc_ub((MOST,), "int32")
            mirrored = T.alloc_ub((MOST,), "int32")
            T.clear(total)
            if route == "vector":
                T.copy(Table[row, :], listed)
                for i in T.Parallel(MOST):
                    mirrored[i] = PAGES - 1 - listed[i]
            for step in T.Pipelined(Lens[row], num_stages=stages):
                at = PAGES - 1 - mirrored[step] if route == "vector" else Table[row, step]
                T.copy(X[at, :, :], page)
                T.vadd(total, page, total)
            T.copy(total, Y[row, :, :])

    return sums


@pytest.mark.parametrize(
    ("route", "chip"), [("scalar", "Ascend910B1"), ("vector", "Ascend910B1"), ("vector", "Ascend950PR")]
)
def test_steering_tensors_give_the_time_of_a_profile_and_a_missing_one_is_named(route, chip):
    kernel = tla.compile(page_sums(route, T.symbolic("rows")), out_idx=[-1], chip=chip)
    full, quick = kernel.profile(X, LENS, TABLE), kernel.estimate(Lens=LENS, Table=TABLE)
    assert (quick.time_us, quick.gm_bytes) == (full.time_us, full.gm_bytes)
    assert kernel.estimate(Lens=LENS // 2, Table=TABLE).time_us < quick.time_us
    for name, given in ("Table", {"Lens": LENS}), ("Lens", {"Table": TABLE}):
        with pytest.raises(ascend_sim.UnsupportedError, match=f"test_steered_estimates.py.*Pass {name} to"):
            kernel.estimate(**given)
    with pytest.raises(tla.ArgumentError, match=r"Table.*needs \(4, 8\)"):
        kernel.estimate(Lens=LENS[:4], Table=TABLE)
    with pytest.raises(ascend_sim.KernelFault, match="out-of-bounds"):
        kernel.estimate(Lens=LENS, Table=TABLE + PAGES)


def test_a_steering_tensor_that_the_kernel_rewrites_is_followed_and_left_as_it_was():
    @T.prim_func
    def grow(Lens: T.Tensor((8,), "int32"), Extra: T.Tensor((8,), "int32"), Y: T.Tensor((64, 8), "int32")):
        with T.Kernel(1, is_npu=True):
            lens = T.alloc_ub((8,), "int32")
            extra = T.alloc_ub((8,), "int32")
            T.copy(Lens, lens)
            T.copy(Extra, extra)
            T.vadd(lens, extra, lens)
            T.copy(lens, Lens)
            for i in T.serial(Lens[1]):
                T.copy(extra, Y[i, :])

    kernel, lens, extra = tla.compile(grow), LENS.copy(), np.full(8, 40, np.int32)
    quick = kernel.estimate(Lens=lens, Extra=extra)
    np.testing.assert_array_equal(lens, LENS)
    assert quick.time_us == kernel.profile(lens, extra, np.zeros((64, 8), np.int32)).time_us
    with pytest.raises(ascend_sim.UnsupportedError, match="Pass Extra to"):
        kernel.estimate(Lens=LENS)


def test_a_float_is_asked_for_only_if_it_steers():
    @T.prim_func
    def repeat(scale: T.float32, limit: T.float32, Y: T.Tensor((8,), "float32")):
        with T.Kernel(1, is_npu=True):
            y = T.alloc_ub((8,), "float32")
            T.fill(y, T.exp(scale) * 2)
            if limit < 0.5:
                T.copy(y, Y)

    kernel = tla.compile(repeat)
    assert kernel.estimate(limit=0.25).time_us == kernel.profile(3, 0.25, np.zeros(8, np.float32)).time_us
    with pytest.raises(ascend_sim.UnsupportedError, match="Pass limit to"):
        kernel.estimate()


def test_the_autotuner_times_and_checks_with_steering_tensors(monkeypatch):
    monkeypatch.setattr(sweep, "run_isolated", lambda name, trial, *_: pickle.loads(trial).run())
    factory = tla.jit(out_idx=[-1])(page_sums)

    def reference(x, lens, table):
        return np.array([x[row[:n]].astype(np.float64).sum(0) for n, row in zip(lens, table, strict=True)])

    def tuned(**named):
        tune = tla.autotune({"stages": [2]}, ref_prog=reference, estimate_with=lambda arguments: named)
        return tune(factory)("scalar")

    kernel = tuned(Lens=LENS, Table=TABLE)
    assert kernel.get_tuner_result()["latency"] == kernel.profile(X, LENS, TABLE).time_us / 1000
    with pytest.raises(tla.CompileError, match="Pass Table to"):
        tuned(Lens=LENS)
