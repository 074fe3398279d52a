"""A Program's launch signature is what the simulator reads from its text, whichever route it came by."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import relax, te

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim.engine import convention
from ascend_sim.engine.session import Session
from ascend_sim.events import AIC, AIV0, AIV1
from ascend_sim.mlir import parse
from tilelang_ascend.frontends.hfusion.lowering import Settings, import_module, lower
from tilelang_ascend.options import make_options
from tilelang_ascend.runtime.program import Program
from tilelang_ascend.runtime.simulator import SimulatorLauncher
from tilelang_ascend.runtime.sizes import evaluate
from tools.hfusion_graphs import problem

CORE_TYPES = {(AIC,): "AIC", (AIV0,): "AIV", (AIC, AIV0, AIV1): "MIX"}
A = np.random.default_rng(0).integers(-3, 4, (3, 16, 16)).astype(np.float16)
SQUARES = A.astype(np.float64) @ A
X = np.arange(640, dtype=np.float32)


@pytest.fixture
def launched(monkeypatch):
    """Compares each launch of a Kernel with its Program, and lists the signatures that were used."""
    signatures, seen = [], []
    run, launch = SimulatorLauncher.run, Session._launch

    def watched_launch(session, function, values, grid):
        kernel, roles = session.module.kernel(function, session.shared.chip), convention.roles(function)
        if "hacc.host_func_type" not in function.attrs:
            workspace = values[roles.index("workspace")].layout.count if "workspace" in roles else 0
            shapes = [convention.parameter(each).shape for each in convention.user_arguments(function)]
            ranks = [None if shape is None else len(shape) for shape in shapes]
            core_type = "HOST" if kernel.is_host else CORE_TYPES[tuple(kernel.entries)]
            seen.append((kernel.name, core_type, roles, ranks, workspace, math.prod(grid)))
        return launch(session, function, values, grid)

    def watched_run(launcher, call, outputs):
        program, entry = launcher.program, launcher.program.entry
        assert Program.from_json(json.loads(json.dumps(program.to_json()))) == program
        seen.clear()
        # The text cannot hold a count of blocks that depends on the call.
        blocks = None if isinstance(entry.blocks, int) else call.blocks
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in call.arguments]
        ascend_sim.run(program.hivm, *copies, block_dim=blocks, entry=entry.name)
        used = program.functions[: len(seen)]
        assert seen == [promised(signature, call.sizes) for signature in used]
        signatures.extend(used)
        run(launcher, call, outputs)

    monkeypatch.setattr(Session, "_launch", watched_launch)
    monkeypatch.setattr(SimulatorLauncher, "run", watched_run)
    return signatures


def promised(signature, sizes):
    ranks = [
        None if each.shape is None else 1 if each.is_dynamic and not signature.shaped else len(each.shape)
        for each in signature.parameters
    ] + [None] * len(signature.symbols)
    roles = [*signature.hidden, *[convention.USER] * len(ranks)]
    workspace, blocks = evaluate(signature.workspace_bytes, sizes), evaluate(signature.blocks, sizes)
    return signature.name, signature.core_type, roles, ranks, workspace, blocks


def kinds(signatures):
    return [(signature.core_type, len(signature.hidden)) for signature in signatures]


def squares(plus_one):
    @T.prim_func
    def kernel(A: T.Tensor((3, 16, 16), "float16"), Y: T.Tensor((3, 16, 16), "float32")):
        with T.Kernel(3, is_npu=True) as (b, _):
            a, c = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.copy(A[b, 0, 0], a)
            T.gemm(a, a, c, initC=True)
            if plus_one:
                T.vadd(c, 1, c)
            T.copy(c, Y[b, 0, 0])

    return kernel


def doubled():
    n = T.symbolic("n")

    @T.prim_func
    def kernel(X: T.Tensor((n, 64), "float32"), scale: T.float32, Y: T.Tensor((n, 64), "float32")):
        with T.Kernel(n, is_npu=True) as (row, _):
            x = T.alloc_ub((64,), "float32")
            T.copy(X[row, :], x)
            T.vmul(x, scale, x)
            T.copy(x, Y[row, :])

    return kernel


def test_kernels_in_the_language(launched):
    rows = X.reshape(10, 64)
    np.testing.assert_array_equal(tla.compile(doubled(), -1)(rows, 2), 2 * rows)
    for plus_one in (0, 1):
        np.testing.assert_array_equal(tla.compile(squares(plus_one), -1)(A), SQUARES + plus_one)
    assert kinds(launched) == [("AIV", 0), ("AIC", 0), ("MIX", 2)]
    assert launched[2].workspace_bytes == SQUARES.size * 4  # each block's product passes through it


@pytest.mark.parametrize("compile", [tla.compile, lambda func: tvm.compile(func, target="ascend")])
def test_tensorir_and_the_tvm_target(launched, compile):
    x, y = te.placeholder(X.shape, "float32"), np.zeros_like(X)
    compile(te.create_prim_func([x, te.compute(X.shape, lambda i: x[i] + 1)]))(X, y)
    np.testing.assert_array_equal(y, X + 1)
    assert kinds(launched) == [("AIV", 0)]


def test_relax(launched):
    builder, a = relax.BlockBuilder(), relax.Var("a", relax.TensorType((16, 16), "float16"))
    with builder.function("main", [a]):
        builder.emit_func_output(relax.op.abs(relax.op.matmul(a, a, out_dtype="float32")))
    machine = relax.VirtualMachine(tvm.compile(builder.get(), "ascend"), tvm.cpu())
    np.testing.assert_array_equal(machine["main"](tvm.runtime.tensor(A[0])).numpy(), abs(SQUARES[0]))
    assert kinds(launched) == [("MIX", 2)]


def test_pytorch(launched):
    import torch

    result = torch.compile(lambda a: (a @ a).abs(), backend="ascend")(torch.from_numpy(A[0]))
    np.testing.assert_array_equal(result, abs(SQUARES[0]))
    assert kinds(launched) == [("MIX", 2)]


def hfusion_kernel(text):
    options = make_options()
    return tla.Kernel(lower(import_module(parse(text)), Settings(options)), options.chip)


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("add", "DEVICE", [("AIV", 0)]),
        ("matmul", "DEVICE", [("AIC", 0)]),
        ("cumulative_softmax", "DEVICE", [("AIV", 2)]),
        ("mlp", "DEVICE", [("MIX", 2)]),
        ("mlp", "HOST", [("HOST", 1), ("AIC", 0), ("MIX", 2)]),
    ],
)
def test_hfusion(launched, name, kind, expected):
    case = problem(name, 40, 64, kind)
    kernel, outputs = hfusion_kernel(case.text), case.outputs()
    kernel(*case.inputs, *outputs)
    case.check(outputs)
    assert kinds(launched) == expected
    is_written = [parameter.written for parameter in kernel.inputs]
    assert is_written == [False] * len(case.inputs) + [True] * len(outputs)


SUMS = """func.func @sums(%x: tensor<?x?xf32>) -> tensor<?x?xf32> attributes {
    hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>} {
  %e = arith.addf %x, %x : tensor<?x?xf32>
  %s = hfusion.cumsum %e : tensor<?x?xf32> cum_dims = [1] reverse = false -> tensor<?x?xf32>
  return %s : tensor<?x?xf32>
}"""


@pytest.mark.filterwarnings("ignore:.*scalar code")
def test_hfusion_with_run_time_sizes_and_a_second_function(launched):
    kernel = hfusion_kernel(f"{SUMS}\n{problem('add', 8, 64).text}")
    x, y = X[:21].reshape(3, 7), np.zeros((3, 7), np.float32)
    kernel(x, y)
    np.testing.assert_array_equal(y, (2 * x).cumsum(1))
    assert [signature.name for signature in kernel.program.functions] == ["sums", "add"]
    assert kinds(launched) == [("AIV", 2)] and not isinstance(kernel.signature.workspace_bytes, int)
    sizes = dict(zip(kernel.signature.size_names, (3, 7, 3, 7), strict=True))
    assert kernel.estimate(**sizes).time_us == kernel.profile(x, y).time_us


def test_saved_kernels_of_version_1_get_their_signature_from_their_text(launched, tmp_path):
    saved = Path(__file__).parent / "saved"
    np.testing.assert_array_equal(tla.load(saved / "add_one_v1.json")(X), X + 1)
    tla.load(saved / "square_plus_one_v1.json").save(tmp_path / "again.json")
    for path in (saved / "square_plus_one_v1.json", tmp_path / "again.json"):
        np.testing.assert_array_equal(tla.load(path)(A), SQUARES + 1)
        assert tla.load(path).given_up is None
    assert kinds(launched) == [("AIV", 0), ("MIX", 2), ("MIX", 2)]
