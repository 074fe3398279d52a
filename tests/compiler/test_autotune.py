import os
import pickle
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilelang_ascend as tla
import tilelang_ascend.language as T
from tilelang_ascend.tuning import sweep

N = 1 << 18


def make_factory():
    """A closure, so that workers get its code and need not import this file."""

    def doubling(n, tile, trouble=None):
        if trouble == "dies":
            os._exit(7)
        if trouble == "hangs":
            time.sleep(600)
        factor = 3.0 if trouble == "wrong" else 2.0

        @T.prim_func
        def double(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
            with T.Kernel(T.ceildiv(n, tile), is_npu=True) as (cid, _):
                x = T.alloc_ub((tile,), "float32")
                T.copy(X[cid * tile], x)
                T.vmul(x, factor, x)
                T.copy(x, Y[cid * tile])

        return double

    return tla.jit(out_idx=[-1])(doubling)


def dropped(kernel):
    trials = kernel.get_tuner_result()["trials"]
    return {t["config"].get("trouble", t["config"]["tile"]): t["dropped"] for t in trials if t["dropped"]}


@pytest.fixture
def in_process(monkeypatch):
    """Skips the start-up of worker processes, for tests that are not about them."""
    ran = []

    def run(name, trial, timeout, search_path):
        ran.append(trial)
        return pickle.loads(trial).run()

    monkeypatch.setattr(sweep, "run_isolated", run)
    return ran


def test_best_configuration_that_fits_and_is_right_wins(in_process, capsys):
    configs = [{"tile": 16}, {"tile": 4096, "trouble": "wrong"}, {"tile": 1 << 16}, {"tile": 256}]
    kernel = tla.autotune(configs=configs, ref_prog=lambda x: 2 * x)(make_factory())(N)
    result = kernel.get_tuner_result()
    assert result["config"] == {"tile": 256}
    assert result["latency"] == pytest.approx(make_factory()(N, 256).estimate().time_us / 1000)
    assert dropped(kernel).keys() == {"wrong", 1 << 16}
    assert "differ from the reference" in dropped(kernel)["wrong"] and "UB" in dropped(kernel)[1 << 16]
    assert "predicted" in capsys.readouterr().err


def test_results_are_cached_until_the_kernel_changes(in_process, monkeypatch, tmp_path):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILELANG_DISABLE_CACHE")

    def tune(size):
        factory = make_factory().factory
        tuner = tla.autotune(configs={"tile": [64, 1024]})(
            tla.jit(out_idx=[-1])(lambda tile: factory(size, tile))
        )
        return tuner().get_tuner_result()

    assert tune(4096) == tune(4096) and len(in_process) == 2
    tune(8192)
    assert len(in_process) == 4


def test_dynamic_kernel_is_ranked_on_supplied_inputs(in_process):
    tuner = tla.autotune(configs={"tile": [16, 2048]}, supply_prog=lambda params: [np.ones(N, np.float32)])
    assert tuner(make_factory())(T.symbolic("n")).get_tuner_result()["config"] == {"tile": 2048}


def test_giving_every_tuned_argument_skips_tuning(in_process):
    kernel = tla.autotune(configs={"tile": [16, 2048]})(make_factory())(64, tile=32)
    np.testing.assert_array_equal(kernel(np.ones(64, np.float32)), 2)
    assert not in_process


def test_error_gives_every_reason_when_nothing_works(in_process):
    with pytest.raises(tla.CompileError, match=r"(?s)tile=65536: .*UB.*tile=131072: .*UB"):
        tla.autotune(configs={"tile": [1 << 16, 1 << 17]})(make_factory())(N)


def test_misspelt_configuration_is_refused():
    with pytest.raises(tla.ArgumentError, match="tiles"):
        tla.autotune(configs=[{"tile": 16, "tiles": 16}])(make_factory())(N)


def test_closed_executor_costs_no_configuration(in_process):
    with ThreadPoolExecutor(1) as executor:
        pass
    with pytest.warns(tla.KernelWarning, match="executor failed on 2"):
        kernel = tla.autotune(configs={"tile": [16, 2048]}, executor=executor)(make_factory())(N)
    assert kernel.get_tuner_result()["config"] == {"tile": 2048}


def test_choices_may_be_arrays_or_single_values_and_the_reference_may_want_tensors(in_process):
    import torch

    configs = {"tile": np.array([2048]), "trouble": "none"}
    kernel = tla.autotune(configs=configs, ref_prog=lambda x: torch.mul(x, 2))(make_factory())(N)
    assert repr(kernel.get_tuner_result()["config"]) == "{'tile': 2048, 'trouble': 'none'}"


@pytest.mark.parametrize(
    ("reference", "error", "message"),
    [
        (lambda x: x.astype(np.float64).doubled, AttributeError, "'numpy.ndarray' .* 'doubled'"),
        (lambda x: x.float().doubled, AttributeError, "'Tensor' .* 'doubled'"),
        (lambda x: len(x.astype(np.float64), 2), TypeError, "exactly one argument"),
        (lambda x: x.float() + x.float()[1:], RuntimeError, "must match the size"),
    ],
)
def test_a_bug_in_the_reference_reaches_the_user(in_process, reference, error, message):
    import torch  # noqa: F401 (with it, a reference may be for tensors)

    with pytest.raises(error) as raised:
        tla.autotune({"tile": [2048]}, ref_prog=reference)(make_factory())(N)
    assert re.search(message, str(raised.value))


def test_a_reference_for_tensors_starts_from_the_same_inputs(in_process):
    import torch

    def reference(x):
        x *= 2
        return torch.clone(x)

    kernel = tla.autotune({"tile": [2048]}, ref_prog=reference)(make_factory())(N)
    assert not dropped(kernel)


def test_worker_that_hangs_costs_one_configuration():
    configs = [{"tile": 8, "trouble": "hangs"}, {"tile": 2048}]
    kernel = tla.autotune(configs=configs, timeout=6)(make_factory())(N)
    assert dropped(kernel) == {"hangs": "timed out after 6 s"}


def test_worker_that_dies_costs_one_configuration_on_a_dask_cluster():
    from distributed import Client, LocalCluster

    configs = [{"tile": 64}, {"tile": 2048}, {"tile": 8, "trouble": "dies"}]
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        kernel = tla.autotune(configs=configs, executor=client.get_executor())(make_factory())(N)
    assert kernel.get_tuner_result()["config"] == {"tile": 2048}
    assert dropped(kernel) == {"dies": "its worker died (exit status 7)"}


@pytest.mark.parametrize(("error", "passes"), [(0.5, True), (100.0, False), (np.nan, False)])
def test_one_element_may_be_off_only_by_the_rounding_of_a_typical_result(in_process, error, passes):
    x = np.float32([0, *[50] * 255])

    def reference(x):
        return np.float32([error, *2 * x[1:]])

    tuned = tla.autotune({"tile": [256]}, ref_prog=reference, supply_prog=lambda _: [x])(make_factory())
    if passes:
        np.testing.assert_array_equal(tuned(256)(x), 2 * x)
    else:
        with pytest.raises(tla.CompileError, match="1 of 256 elements differ"):
            tuned(256)
