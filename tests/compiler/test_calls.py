"""Calling a compiled kernel."""

import traceback

import ml_dtypes
import numpy as np
import pytest
import torch
import tvm_ffi
from kernel_text import kernel_from, run_text

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim.arrays import keeps_rows


def scale(rows, dtype="float32"):
    @T.prim_func
    def scaled(X: T.Tensor((rows, 24), dtype), factor: T.float32, Y: T.Tensor((rows, 24), dtype)):
        with T.Kernel(T.ceildiv(rows, 4), is_npu=True) as (cid, _):
            x = T.alloc_ub((4, 24), dtype)
            m = T.min(4, rows - cid * 4)
            T.copy(X[cid * 4 : cid * 4 + m, :], x[0:m, :])
            T.vmul(x, factor, x)
            T.copy(x[0:m, :], Y[cid * 4 : cid * 4 + m, :])

    return scaled


@pytest.fixture(scope="module")
def kernel():
    return tla.compile(scale(6))


@pytest.fixture(scope="module")
def dynamic():
    return tla.compile(scale(T.symbolic("rows")), out_idx=-1)


X = np.arange(6 * 24, dtype=np.float32).reshape(6, 24)
X.flags.writeable = False


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X[::-1], np.broadcast_to(X[0], X.shape)])
def test_strided_and_read_only_inputs_work(kernel, x):
    y = np.zeros((6, 24), np.float32)
    assert kernel(x, 2, y) is None
    np.testing.assert_array_equal(y, 2 * x)


def test_strided_output_is_written_and_its_gaps_are_not(kernel):
    wide = np.zeros((6, 48), np.float32)
    kernel(X, 2, wide[:, ::2])
    np.testing.assert_array_equal(wide[:, ::2], 2 * X)
    assert not wide[:, 1::2].any()


@pytest.mark.parametrize("order", "CF")
def test_one_array_may_be_input_and_output(kernel, order):
    x = X.copy(order)
    kernel(x, 3, x)
    np.testing.assert_array_equal(x, 3 * X)


WRONG_CALLS = [
    ((X, 2), r"takes 3 arguments \(X: float32\[6, 24\], .* but got 2"),
    ((X.astype(np.float64), 2, X.copy()), r"X: float32\[6, 24\] got an array of float64"),
    ((X[:5], 2, X.copy()), r"shape \(5, 24\), but needs \(6, 24\)"),
    ((X.T, 2, X.copy()), r"shape \(24, 6\), whose rows would be scrambled"),
    ((X.reshape(4, 6, 6), 2, X.copy()), "scrambled"),
    ((X, 2, np.lib.stride_tricks.as_strided(X.copy(), X.shape, (0, 4))), "elements of its array share"),
    ((X, 2, np.lib.stride_tricks.as_strided(X.copy(), X.shape, (92, 4))), "elements of its array share"),
    ((X.tolist(), 2, X.copy()), "needs an array, but got list"),
    ((X, X, X.copy()), "factor: float32 needs a number, but got ndarray"),
    ((X, 2, X), "writes Y.* read-only"),
]


@pytest.mark.parametrize(("args", "message"), WRONG_CALLS)
def test_wrong_arguments_are_refused_at_the_call(kernel, args, message):
    with pytest.raises(tla.ArgumentError, match=message) as caught:
        kernel(*args)
    assert f"{__file__}:" in str(caught.value) and "kernel(*args)" in str(caught.value)
    assert len(traceback.extract_tb(caught.tb)) <= 2


def test_another_shape_with_the_same_count_is_viewed_with_a_warning(kernel):
    y = np.zeros(6 * 24, np.float32)
    with pytest.warns(tla.KernelWarning, match=r"viewed as \(6, 24\)"):
        kernel(X, 2, y)
    np.testing.assert_array_equal(y, 2 * X.ravel())


@pytest.mark.parametrize(
    ("given", "declared", "is_fine"),
    [
        ((1, 6, 1, 24), (6, 24), True),
        ((24, 1), (1, 24), True),
        ((2, 3, 20), (6, 4, 5), True),
        ((32, 16), (16, 32), False),
        ((2, 8, 4), (2, 4, 8), False),
    ],
)
def test_a_shape_may_add_drop_and_merge_axes(given, declared, is_fine):
    assert keeps_rows(given, declared) == keeps_rows(declared, given) == is_fine


def test_a_strided_tvm_tensor_is_read_in_its_own_order(kernel):
    wide, y = torch.arange(25 * 7.0).reshape(25, 7), np.zeros_like(X)
    kernel(tvm_ffi.from_dlpack(wide[1:, 1:].T), 2, y)
    np.testing.assert_array_equal(y, 2 * wide[1:, 1:].T)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize(
    "update", ["T.atomic_add(Out, x)", "T.copy(Out, x); T.copy(x, Out)", "Out[1] = Out[0]"]
)
@pytest.mark.filterwarnings("ignore:out_idx makes")
def test_a_new_output_holds_nothing_to_read(update, dtype):
    body = f"x = T.alloc_ub((8,), '{dtype}')\nT.fill(x, 1)\n{update}"
    with pytest.raises(ascend_sim.KernelFault, match="uninitialized"):
        run_text(body, ((8,), dtype))
    assert run_text(body.replace(update, f"T.copy(x, Out)\n{update}"), ((8,), dtype))[1] == 1 + (
        "add" in update
    )


@pytest.mark.parametrize("rows", [0, 1, 6, 401])
def test_one_compile_serves_all_sizes(dynamic, rows):
    x = np.random.default_rng(rows).standard_normal((rows, 24), np.float32)
    np.testing.assert_array_equal(dynamic(x, 0.5), x / 2)


def test_a_symbolic_axis_is_solved_from_the_count(dynamic):
    with pytest.warns(tla.KernelWarning, match="viewed as"):
        np.testing.assert_array_equal(dynamic(X.reshape(2, 3, 24), 2), 2 * X)
    with pytest.raises(tla.ArgumentError, match="rows does not follow"):
        dynamic(X.ravel()[:-1], 2)


def test_estimate_takes_sizes_by_name_and_agrees_with_profile(dynamic):
    x = np.zeros((401, 24), np.float32)
    assert dynamic.estimate(rows=401).time_us == pytest.approx(dynamic.profile(x, 1).time_us)
    with pytest.raises(tla.ArgumentError, match=r"estimate\(rows=4096\)"):
        dynamic.estimate()
    with pytest.raises(tla.ArgumentError, match="has no size 'M'"):
        dynamic.estimate(M=4)


def test_torch_in_gives_torch_out():
    kernel = tla.compile(scale(6, "bfloat16"), out_idx=[2])
    x = torch.arange(6 * 24).reshape(24, 6).T.bfloat16().requires_grad_()
    torch.testing.assert_close(kernel(x, 2.0), 2 * x.detach(), rtol=0, atol=0, check_stride=False)
    assert kernel(X.astype(ml_dtypes.bfloat16), 2.0).dtype == ml_dtypes.bfloat16


def test_record_gains_a_profile_for_each_call(dynamic):
    with ascend_sim.record() as launches:
        dynamic(X, 2)
        dynamic(np.zeros((4000, 24), np.float32), 2)
    assert [profile.gm_bytes for profile in launches] == [2 * X.nbytes, 2 * 4000 * 24 * 4]


@pytest.mark.parametrize(("out_idx", "message"), [(3, "3 parameters"), (1, "scalar"), ([2, -1], "twice")])
def test_wrong_out_idx_is_refused(out_idx, message):
    with pytest.raises(tla.CompileError, match=message):
        tla.compile(scale(6), out_idx=out_idx)


def test_unknown_chip_is_refused_at_the_call():
    with pytest.raises(tla.CompileError, match=r"(?s)test_calls\.py:\d+: .*910B9.*910B1"):
        tla.compile(scale(6), chip="Ascend910B9")


def test_chip_query_follows_the_default_chip(monkeypatch):
    assert (tla.get_chip().cube_cores, tla.get_chip().ub_bytes) == (24, 192 * 1024)
    monkeypatch.setenv("TILELANG_ASCEND_CHIP", "910b4")
    assert (tla.get_chip().vector_cores, tla.get_chip("950PR_9589").l0c_bytes) == (40, 256 * 1024)


def test_unknown_pass_config_warns():
    with pytest.warns(tla.KernelWarning, match="'npuir.faster' is unknown"):
        tla.lower(scale(6), pass_configs={"npuir.faster": True})


def test_a_factory_is_not_a_kernel():
    with pytest.raises(tla.CompileError, match="call it first"):
        tla.compile(scale)


def test_jit_compiles_once_for_each_set_of_arguments():
    factory = tla.jit(out_idx=[-1])(scale)
    assert factory(6) is factory(rows=6)
    assert factory(6) is not factory(5)
    np.testing.assert_array_equal(factory(5)(X[:5], 2), 2 * X[:5])


@pytest.mark.parametrize("stored", [19, 20, 21])
def test_elements_of_an_output_that_nothing_writes_get_a_warning(stored, recwarn):
    @T.prim_func
    def minus_ones(X: T.Tensor((21,), "int8"), Y: T.Tensor((21,), "int8")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((21,), "int8")
            T.copy(X, x)
            T.copy(x[0:stored], Y[0:stored])

    assert (tla.compile(minus_ones, out_idx=-1)(np.full(21, -1, np.int8)) == -1).all()
    expected = f"never writes {21 - stored} of the 21 elements of the output Y, the first at [{stored}]"
    assert [expected in str(warning.message) for warning in recwarn] == [True] * (stored < 21)


@pytest.mark.parametrize(
    ("grid", "n", "blocks"),
    [("T.truncdiv(n, 4) + 3", -7, 2), ("T.truncmod(n, 4) + 4", -7, 1), ("T.Cast('uint8', n)", 259, 3)],
)
def test_a_grid_is_computed_as_the_kernel_would(grid, n, blocks):
    body = "T.atomic_add(Count[0], 1)"
    count = np.zeros(1, np.int32)
    tla.compile(kernel_from(body, {"n": "int32", "Count": count}, grid))(n, count)
    assert count[0] == blocks
