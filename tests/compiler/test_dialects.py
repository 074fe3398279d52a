"""A dialect needs no edit to the core, and what it says of itself holds for its kernels alone."""

import warnings

import numpy as np
import pytest
import toy_dialect as toy
from kernel_text import execute, kernel_from
from plans import line_of

import tilelang_ascend as tla
from ascend_sim import KernelFault
from tilelang_ascend.tile_ir.signatures import Copy, UnaryOp
from tilelang_ascend.tile_ir.sync_ops import PipeBarrier
from tilelang_ascend.tracing.builder import current

X = np.random.default_rng(0).uniform(-4, -1, (8, 100)).astype(np.float32)


def doubled_maximum(barrier=toy.barrier):
    @toy.kernel
    def kernel(x: (8, 100), y: (8, 1)):
        with toy.blocks(2) as block:
            rows, peaks = toy.tile(4, 128), toy.tile(4, 1)
            toy.move(rows, x[block * 4, 0])
            for step in range(2):
                barrier()
                toy.add(rows, rows, [rows, 1][step])
            barrier()
            toy.row_max(peaks, rows)
            barrier()
            y[block * 4 : block * 4 + 4, :] = peaks

    return kernel


EXPECTED = (2 * np.pad(X, ((0, 0), (0, 28))) + 1).max(axis=1, keepdims=True)


def test_a_toy_dialect_runs_with_its_own_spelling_and_its_own_edges():
    with warnings.catch_warnings(action="error", category=tla.KernelWarning):
        kernel = tla.compile(doubled_maximum(), out_idx=[-1])
    np.testing.assert_array_equal(kernel(X), EXPECTED)
    np.testing.assert_array_equal(kernel(-X), (1 - 2 * X).max(axis=1, keepdims=True))


def test_the_same_edge_is_a_mistake_in_the_other_dialect_of_the_process():
    doubled_maximum()
    body = """
        rows, peaks = T.alloc_ub((8, 128), "float32"), T.alloc_ub((8, 1), "float32")
        T.copy(X[0, 0], rows)
        T.reduce_max(rows, peaks)
        T.copy(peaks, Y)
    """
    with pytest.warns(tla.KernelWarning, match="npuir branch does not clip"):
        kernel = tla.compile(kernel_from(body, {"X": X, "Y": EXPECTED}), out_idx=[-1])
    with pytest.raises(KernelFault, match="zero"):
        kernel(X)


def test_a_dialect_sets_the_default_for_sync_and_a_pass_config_overrides_it():
    func = doubled_maximum(barrier=lambda: None)
    with pytest.raises(KernelFault, match="race"):
        tla.compile(func, out_idx=[-1])(X)
    kernel = tla.compile(func, out_idx=[-1], pass_configs={"npuir.disable_hivm_auto_inject_sync": False})
    np.testing.assert_array_equal(kernel(X), EXPECTED)


def test_a_dialect_that_asks_for_axis_checks_gets_them():
    @toy.kernel
    def kernel(x: (8, 100), y: (1,)):
        with toy.blocks(2) as block:
            y[0] = x[0, 99 + block]

    with pytest.raises(KernelFault, match="axis 1 of x"):
        tla.compile(kernel, out_idx=[-1])(X)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda a, b: current().emit_op(UnaryOp("exp", a, b)),
            r"malformed op `exp`: a \(4,\) does not match b \(8,\)",
        ),
        (
            lambda a, b: current().emit_op(UnaryOp("add", b, b)),
            "malformed op `add`: its signature is BinaryOp",
        ),
        (lambda a, b: current().emit_op(Copy(1.5, b)), "malformed op `copy`: `source` must be a region"),
        (
            lambda a, b: current().emit_op(PipeBarrier(pipee="PIPE_V")),
            "PipeBarrier.* unexpected keyword argument 'pipee'",
        ),
    ],
    ids=["shapes", "operands", "kind", "attribute"],
)
def test_a_malformed_op_from_a_dialect_is_refused_by_name(mistake, message):
    with pytest.raises(tla.CompileError, match=message) as error:

        @toy.kernel
        def kernel(x: (8,)):
            with toy.blocks(1):
                a, b = toy.tile(4), toy.tile(8)
                mistake(a.region, b.region)
                toy.move(x, b)

        tla.lower(kernel)

    assert line_of(error) == "mistake(a.region, b.region)"


def test_hints_are_in_the_dialects_own_spelling():
    with pytest.raises(tla.CompileError, match=r"use toy\.add\(out, a, b\)") as error:

        @toy.kernel
        def kernel(x: (8,)):
            with toy.blocks(1):
                toy.move(x, toy.tile(8) + 1)

    assert line_of(error) == "toy.move(x, toy.tile(8) + 1)"


@pytest.mark.parametrize(("traced", "compiled"), [("Developer", "Expert"), ("Expert", "Developer")])
def test_the_mode_is_the_one_in_which_the_kernel_was_defined(traced, compiled, monkeypatch):
    monkeypatch.setenv("TILELANG_ASCEND_MODE", traced)
    body = """
        x, y = T.alloc_ub((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
        T.copy(A, x)
        T.gemm(x, x, y, initC=True)
        T.copy(y, B)
    """
    a = np.arange(256, dtype=np.float16).reshape(16, 16) % 5
    func = kernel_from(body, {"A": a, "B": ((16, 16), "float32")})
    monkeypatch.setenv("TILELANG_ASCEND_MODE", compiled)
    if traced == "Developer":
        np.testing.assert_array_equal(tla.compile(func, out_idx=[-1])(a), np.float64(a) @ np.float64(a))
    else:
        with pytest.raises(tla.CompileError, match="needs `x` in L1"):
            tla.lower(func)


KERNEL = """{macro}
def nothing():
    pass
{prim_func}
def kernel(A: T.Tensor((8,), "float32")):
    with {launch}:
        T.copy(A, T.alloc_ub((8,), "float32"))
"""
KNOWN = {
    "macro": "@T.macro(hygienic=True)",
    "prim_func": "@T.prim_func(private=True, check_well_formed=False)",
    "launch": "T.Kernel(1, is_npu=True, threads=128)",
}


@pytest.mark.parametrize("where", KNOWN)
def test_an_unknown_keyword_is_refused_at_its_line(where):
    assert len(execute(KERNEL.format(**KNOWN))["kernel"].params) == 1
    wrong = KNOWN[where].replace(")", ", is_nup=True)")
    with pytest.raises(tla.CompileError, match="has no argument 'is_nup'") as error:
        execute(KERNEL.format(**KNOWN | {where: wrong}))
    assert wrong in line_of(error)
