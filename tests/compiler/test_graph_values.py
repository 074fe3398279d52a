"""No step from a graph to its kernels changes a NaN, an infinity or a zero's sign."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm
from tvm import relax, tirx

import ascend_sim
from ascend_sim.mlir import parse
from tilelang_ascend.frontends.hfusion.lowering import Settings, import_module, lower
from tilelang_ascend.options import make_options

INF, NAN = np.inf, np.nan
X = np.array([[NAN, INF, -INF, 0, -0.0, 1], [-INF] * 6, [-1, 2, NAN, 0.5, NAN, 1e30], [-0.0] * 6], "float32")
ZERO = np.float32(0)
R = relax.op


def assert_same(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def compiled(function, shape, dtype="float32"):
    builder = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType(shape, dtype))
    with builder.function("main", [x]):
        builder.emit_func_output(function(x))
    machine = relax.VirtualMachine(tvm.compile(builder.get(), "ascend"), tvm.cpu())
    return lambda data: machine["main"](tvm.runtime.tensor(data)).numpy()


def test_pytorch_keeps_special_values():
    def function(x):
        return (
            x * 0,
            0 / x,
            x + 0.0,
            x - x,
            torch.add(x, x, alpha=0),
            F.leaky_relu(-x, 0.0),
            x.relu(),
            x.clamp(max=0),
            x // -3,
            x.sum(1),
            (~(x < 1)).float(),
        )

    torch.compiler.reset()
    x = torch.tensor(X[[0, 1, 3]])
    for actual, expected in zip(torch.compile(function, backend="ascend")(x), function(x), strict=True):
        assert_same(actual, expected)


RELAX_OPS = {
    "x * 0": (lambda x: x * relax.const(0.0), lambda x: x * ZERO),
    "0 + x": (lambda x: relax.const(0.0) + x, lambda x: ZERO + x),
    "0 / x": (lambda x: relax.const(0.0) / x, lambda x: ZERO / x),
    "x / 0": (lambda x: x / relax.const(0.0), lambda x: x / ZERO),
    "max(x, inf)": (lambda x: R.maximum(x, relax.const(INF)), lambda x: np.maximum(x, INF)),
    "slope 0": (lambda x: R.nn.leakyrelu(x, 0.0), lambda x: np.where(x > 0, x, x * ZERO)),
    "logaddexp": (lambda x: R.log_add_exp(x, x), lambda x: np.logaddexp(x, x)),
    "max": (lambda x: R.max(x, 1), lambda x: x.max(1)),
    "sum": (lambda x: R.sum(x, 1), lambda x: x.sum(1)),
    "argmax": (lambda x: R.argmax(x, 1), lambda x: x.argmax(1)),
    "pool": (
        lambda x: R.nn.max_pool1d(R.reshape(x, (1, 4, 6)), 3, 8, 1),
        lambda x: x[None, :, :2].max(2, keepdims=True),
    ),
}


@pytest.mark.parametrize("name", RELAX_OPS)
def test_relax_keeps_special_values(name):
    function, reference = RELAX_OPS[name]
    with np.errstate(all="ignore"):
        expected = reference(X)
    assert_same(compiled(function, X.shape)(X), expected)


@pytest.mark.parametrize("start", [0.0, -0.0])
def test_linalg_keeps_special_values(start):
    text = f"""!x = tensor<4x6xf32>
    func.func @f(%x: !x) -> (!x, tensor<4xf32>) {{
      %zero = arith.constant dense<{start}> : !x
      %product = arith.mulf %x, %zero : !x
      %start = arith.constant dense<{start}> : tensor<4xf32>
      %sum = linalg.reduce {{ arith.addf }} ins(%x : !x) outs(%start : tensor<4xf32>) dimensions = [1]
      return %product, %sum : !x, tensor<4xf32>
    }}"""
    product, total = np.ones_like(X), np.ones(4, "float32")
    ascend_sim.run(lower(import_module(parse(text)), Settings(make_options())).hivm, X, product, total)
    with np.errstate(all="ignore"):
        assert_same(product, X * np.float32(start))
        assert_same(total, X.cumsum(1)[:, -1] + np.float32(start))


def test_a_float16_mean_does_not_overflow_on_the_way():
    x = np.full(100, 1000, "float16")
    assert_same(compiled(R.mean, x.shape, "float16")(x), np.float16(1000))


SLICES = {
    "all but the last": lambda m: (0, m - 1, 1),
    "the last two": lambda m: (m - 2, m, 1),
    "backwards from beyond": lambda m: (m + 5, 0, -1),
    "inner": lambda m: (1, -1, 2),
    "to the largest integer": lambda m: (m // 2, 2**63 - 1, 1),
}


@pytest.mark.parametrize("name", SLICES)
def test_a_slice_of_a_symbolic_axis_is_pythons(name):
    rows = tirx.Var("rows", "int64")
    bounds = [[x] for x in SLICES[name](rows)]
    run = compiled(lambda x: R.square(R.strided_slice(x, [0], *bounds)), (rows, 8))
    for size in (1, 2, 7):
        x = np.arange(size * 8, dtype="float32").reshape(size, 8)
        assert_same(run(x), x[slice(*SLICES[name](size))] ** 2)


@pytest.mark.filterwarnings("ignore::tilelang_ascend.errors.KernelWarning")
@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_evenly_spaced_numbers_are_those_of_eager_pytorch(dtype):
    def shifted(x):
        return x + torch.linspace(0, 7, 50, dtype=dtype)

    x = torch.ones(50, dtype=dtype)
    torch._dynamo.reset()
    torch.testing.assert_close(torch.compile(shifted, backend="ascend")(x), shifted(x))
