"""`T.StridedTensor`: views are read and written where they lie."""

import textwrap

import ml_dtypes
import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from kernel_text import execute

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import KernelFault

M, S0, S1, D0, D1 = T.symbolic("M, S0, S1, D0, D1")


def kernel_on(body, blocks=1, **parameters):
    header = f"def kernel({', '.join(f'{name}: {name}_type' for name in parameters)}):\n"
    launch = "    with T.Kernel(blocks, is_npu=True) as (cid, vid):\n"
    source = f"@T.prim_func\n{header}{launch}{textwrap.indent(textwrap.dedent(body).strip(), ' ' * 8)}\n"
    return execute(source, blocks=blocks, **{f"{name}_type": x for name, x in parameters.items()})["kernel"]


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


def doubling(source_strides, target_strides, dtype="float32"):
    body = f"""
        a = T.alloc_ub((4, 13), {dtype!r})
        T.copy(X[cid * 4, 0], a)
        T.vadd(a, a, a)
        T.copy(a, Y[cid * 4, 0])"""
    x, y = (T.StridedTensor[(M, 13), strides, dtype] for strides in (source_strides, target_strides))
    return kernel_on(body, T.ceildiv(M, 4), X=x, Y=y)


VIEWS = [
    lambda base: base[1:11, 3:16],
    lambda base: base[:20:2, 1:27:2],
    lambda base: base[2:15, 5:15].T,
    lambda base: base.reshape(-1)[7:137].reshape(10, 13),
]


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR"])
def test_one_kernel_takes_any_view_and_leaves_its_gaps_alone(chip):
    kernel = tla.compile(doubling((S0, S1), (D0, D1), "bfloat16"), chip=chip)
    base = numbers(20, 30, dtype=ml_dtypes.bfloat16)
    sources = [*(view(base) for view in VIEWS[1:]), np.broadcast_to(base[0, :13], (10, 13))]
    for source, view in zip(sources, VIEWS, strict=True):
        out, expected = np.ones_like(base), np.ones_like(base)
        kernel(source, view(out))
        view(expected)[...] = source * 2
        np.testing.assert_array_equal(out, expected)


@pytest.fixture(scope="module")
def by_rows():
    return doubling((S0, 1), (D0, 1))


def test_torch_views_of_one_tensor_are_used_in_place_by_a_saved_kernel(by_rows, tmp_path):
    torch = pytest.importorskip("torch")
    tla.compile(by_rows).save(tmp_path / "kernel.json")
    kernel, both = tla.load(tmp_path / "kernel.json"), torch.from_numpy(numbers(7, 26))
    left, right = both.split(13, dim=1)
    assert kernel.bind([left, right]).arguments[1].ctypes.data == right.data_ptr()
    kernel(left, right)
    np.testing.assert_array_equal(right, numbers(7, 26)[:, :13] * 2)
    assert kernel.estimate(M=7, S0=26, D0=26).time_us == kernel.profile(left, right).time_us


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (numbers(13, 8).T, numbers(8, 13), r"X.* got an array with strides \(1, 8\), but needs \(1, 1\)"),
        (numbers(8, 13)[::-1], numbers(8, 13), r"strides \(-13, 1\)"),
        (numbers(8, 13).reshape(-1), numbers(8, 13), r"shape \(104,\)"),
        (numbers(8, 13), np.lib.stride_tricks.as_strided(numbers(99), (8, 13), (8, 4)), "share memory"),
    ],
)
def test_an_array_that_differs_from_the_declaration_is_refused(by_rows, x, y, message):
    with pytest.raises(tla.ArgumentError, match=message):
        tla.compile(by_rows)(x, y)


def test_an_output_gets_the_declared_strides_and_only_its_elements_must_be_written():
    x = numbers(6, 13)
    out = tla.compile(doubling((13, 1), (16, 1)), out_idx=[1])(x)
    assert out.strides == (64, 4)
    np.testing.assert_array_equal(out, x * 2)
    short = kernel_on("Y[0, 0] = X[0, 0]", X=T.Tensor((6, 13)), Y=T.StridedTensor((2, 2), (9, 1)))
    with pytest.warns(tla.KernelWarning, match=r"3 of 4 elements, the first at \[0, 1\]"):
        tla.compile(short, out_idx=[1])(x)


def test_an_index_that_lands_in_a_gap_is_out_of_bounds():
    x, y = T.StridedTensor((4, 6), (1, 8)), T.Tensor((1,))
    kernel = tla.compile(kernel_on("Y[0] = X[n, 0]", X=x, n=T.int32, Y=y), out_idx=[-1])
    view = numbers(6, 8).T[:4]
    assert kernel(view, 3) == view[3, 0]
    with pytest.raises(KernelFault, match="past the 4 elements of X on axis 0"):
        kernel(view, 4)


@pytest.mark.filterwarnings("ignore:.*a vector core moves its elements")
@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9589"])
def test_the_cube_takes_a_head_of_a_fused_tensor_and_a_transposed_matrix(chip):
    body = """
        q, k = T.alloc_shared((24, 16), "float16"), T.alloc_shared((16, 24), "float16")
        c = T.alloc_fragment((24, 24), "float32")
        T.copy(Q[cid, :, :], q)
        T.copy(K, k)
        T.gemm(q, k, c, initC=True)
        T.copy(c, Out[cid, :, :])"""
    func = kernel_on(
        body,
        2,
        Q=T.StridedTensor((2, 24, 16), (16, S0, 1), "float16"),
        K=T.StridedTensor((16, 24), (1, 16), "float16"),
        Out=T.StridedTensor((2, 24, 24), (24, 50, 1), "float32"),
    )
    q, k = numbers(24, 6, 16, dtype=np.float16)[:, 2:4].swapaxes(0, 1), numbers(24, 16, dtype=np.float16).T
    np.testing.assert_array_equal(tla.compile(func, out_idx=[-1], chip=chip)(q, k), q.astype(float) @ k)
    assert_vendor_accepts(func, chip)
