"""TensorIR functions that their authors have scheduled."""

import re
from pathlib import Path

import numpy as np
import pytest
import tvm
from kernel_checks import check_kernel
from tvm import te
from tvm.script import tirx as S

import tilelang_ascend as tla
from tilelang_ascend.schedule import gemm_intrin, vector_intrin

pytestmark = pytest.mark.filterwarnings("error:the loop that writes")


def integers(*shape, dtype="float32"):
    """Data on which sums and products are exact."""
    return np.random.default_rng(len(shape) + sum(shape)).integers(-4, 5, shape).astype(dtype)


def schedule_of(*tensors):
    return tvm.s_tir.Schedule(te.create_prim_func(list(tensors)))


def add(*shape):
    A, B = (te.placeholder(shape, "float32", name=name) for name in "AB")
    return schedule_of(A, B, te.compute(shape, lambda *at: A[at] + B[at], name="C"))


def product(m, n, k, dtype="float16", wide="float32", transposed=False):
    A = te.placeholder((k, m) if transposed else (m, k), dtype, name="A")
    B = te.placeholder((n, k) if transposed else (k, n), dtype, name="B")
    r = te.reduce_axis((0, k), "k")

    def element(i, j):
        a, b = (A[r, i], B[j, r]) if transposed else (A[i, r], B[r, j])
        return te.sum(a.astype(wide) * b.astype(wide), r)

    return schedule_of(A, B, te.compute((m, n), element, name="C"))


def through_ub(sch, loop):
    block = sch.get_sblock("C")
    for operand in range(2):
        sch.compute_at(sch.cache_read(block, operand, "shared.ub"), loop)
    sch.reverse_compute_at(sch.cache_write(block, 0, "shared.ub"), loop)


def check_add(sch, *shape):
    a, b = integers(*shape), integers(*shape) * 3 + 1
    check_kernel(sch.mod["main"], [a, b], a + b)


def test_both_vector_cores_and_a_pipelined_loop_with_a_tail():
    sch = add(5003)
    block, core, step, _ = sch.split(sch.get_loops("C")[0], [None, 2, 3, 128])
    sch.bind(block, "blockIdx.x")
    sch.bind(core, "blockIdx.y")
    through_ub(sch, step)
    sch.annotate(step, "num_stages", 2)
    check_add(sch, 5003)


@pytest.mark.parametrize("shape", [(24, 64), (23, 50)])
def test_fused_axes_with_no_cache_stages(shape):
    sch = add(*shape)
    block, _ = sch.split(sch.fuse(*sch.get_loops("C")), [None, 256])
    sch.bind(block, "blockIdx.x")
    check_add(sch, *shape)


def test_one_schedule_serves_every_size():
    sch = add(te.var("rows"), te.var("columns"))
    i, j = sch.get_loops("C")
    (i0, i1), (j0, j1) = sch.split(i, [None, 8]), sch.split(j, [None, 64])
    sch.reorder(i0, j0, i1, j1)
    through_ub(sch, j0)
    sch.bind(i0, "blockIdx.x")
    for shape in ((1, 3), (19, 130)):
        check_add(sch, *shape)


def test_a_vector_intrinsic():
    sch = add(32, 64)
    block, rows = sch.split(sch.get_loops("C")[0], [None, 8])
    sch.bind(block, "blockIdx.x")
    through_ub(sch, block)
    sch.tensorize(rows, vector_intrin("add", 8, 64, dtype="float32"))
    check_add(sch, 32, 64)


@pytest.mark.parametrize(
    ("dtype", "wide", "transposed"), [("float16", "float32", True), ("int8", "int32", False)]
)
def test_the_cube_intrinsic(dtype, wide, transposed):
    sch = product(64, 96, 128, dtype, wide, transposed)
    gemm = sch.get_sblock("C")
    i, j, k = sch.get_loops(gemm)
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(loop, [None, 32]) for loop in (i, j, k))
    sch.reorder(i0, j0, k0, i1, j1, k1)
    sch.reverse_compute_at(sch.cache_write(gemm, 0, "local.l0c"), j0)
    for operand in range(2):
        sch.compute_at(sch.cache_read(gemm, operand, "shared.l1"), k0)
    sch.bind(i0, "blockIdx.x")
    sch.annotate(k0, "stagger", transposed)
    sch.decompose_reduction(gemm, k0)
    sch.tensorize(i1, gemm_intrin(32, 32, 32, dtype, a_transpose=transposed, b_transpose=transposed))
    a, b = integers(64, 128, dtype=dtype), integers(128, 96, dtype=dtype)
    inputs = [x.T.copy() if transposed else x for x in (a, b)]
    check_kernel(sch.mod["main"], inputs, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("decompose", [False, True])
def test_a_split_reduction_keeps_its_accumulator(decompose):
    X, k = te.placeholder((21, 300), "float32", name="X"), te.reduce_axis((0, 300), "k")
    sch = schedule_of(X, te.compute((21,), lambda i: te.sum(X[i, k] * X[i, k], k), name="C"))
    total = sch.get_sblock("C")
    (i0, i1), (k0, k1) = (
        sch.split(loop, [None, n]) for loop, n in zip(sch.get_loops(total), (8, 128), strict=True)
    )
    sch.reorder(i0, k0, i1, k1)
    sch.bind(i0, "blockIdx.x")
    sch.compute_at(sch.cache_read(total, 0, "shared.ub"), k0)
    sch.reverse_compute_at(sch.cache_write(total, 0, "shared.ub"), i0)
    sch.annotate(k0, "stagger", 1)
    if decompose:
        sch.decompose_reduction(total, k0)
    x = integers(21, 300)
    check_kernel(sch.mod["main"], [x], (x * x).sum(1))


def test_a_producer_with_a_halo_and_weights_cached_outside_the_blocks():
    X, W = te.placeholder((10, 66), "float32", name="X"), te.placeholder((64,), "float32", name="W")
    Y = te.compute(X.shape, lambda i, j: X[i, j] * 2, name="Y")
    sch = schedule_of(X, W, te.compute((9, 64), lambda i, j: Y[i, j] * W[j] - Y[i + 1, j + 2], name="C"))
    block, _ = sch.split(sch.get_loops("C")[0], [None, 4])
    sch.bind(block, "blockIdx.x")
    sch.cache_read("C", 1, "shared.ub")
    sch.compute_at("Y", block)
    x, w = integers(10, 66), integers(64)
    check_kernel(sch.mod["main"], [x, w], 2 * x[:9, :64] * w - 2 * x[1:, 2:])


def test_float_arithmetic_is_not_simplified():
    @S.prim_func(s_tir=True)
    def rounded(X: S.Buffer((64,), "float32"), Y: S.Buffer((64,), "float32")):
        for i in range(64):
            with S.sblock("Y"):
                vi = S.axis.remap("S", [i])
                Y[vi] = (X[vi] + S.float32(1e8)) - S.float32(1e8)

    x = integers(64) * 3
    check_kernel(rounded, [x], (x + np.float32(1e8)) - np.float32(1e8))


def test_a_value_carried_between_iterations_keeps_its_buffer():
    @S.prim_func(s_tir=True)
    def running(X: S.Buffer((6, 32), "float32"), Y: S.Buffer((6, 32), "float32")):
        total = S.sblock_alloc_buffer((32,), "float32", scope="shared.ub")
        for i in range(6):
            for j in range(32):
                if i < 1:
                    total[j] = S.float32(0)
            for j in range(32):
                total[j] = total[j] + X[i, j]
                Y[i, j] = total[j]

    x = integers(6, 32)
    check_kernel(running, [x], x.cumsum(0))


def bind_threads(sch, block):
    sch.bind(sch.get_loops("C")[1], "threadIdx.x")


def forget_to_move_the_write(sch, block):
    sch.cache_write("C", 0, "shared.ub")


def use_a_gpu_scope(sch, block):
    sch.compute_at(sch.cache_read("C", 0, "wmma.matrix_a"), block)


def stagger_what_is_no_sum(sch, block):
    sch.annotate(sch.get_loops("C")[1], "stagger", 1)


def add_in_l0c(sch, block):
    sch.reverse_compute_at(sch.cache_write("C", 0, "local.l0c"), block)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (bind_threads, "has no threadIdx.x"),
        (forget_to_move_the_write, "blocks of a kernel do not wait for each other"),
        (use_a_gpu_scope, "no memory of an Ascend core"),
        (add_in_l0c, "L0C"),
        (stagger_what_is_no_sum, "cannot be staggered"),
    ],
)
def test_a_schedule_that_the_chip_cannot_run_is_refused(mistake, message):
    sch = add(1024)
    block, _ = sch.split(sch.get_loops("C")[0], [None, 128])
    sch.bind(block, "blockIdx.x")
    mistake(sch, block)
    with pytest.raises(tla.CompileError, match=message):
        tvm.compile(sch.mod, target="ascend")


def test_an_operand_left_in_gm_is_refused_with_the_primitive_that_it_needs():
    sch = product(32, 32, 32)
    sch.cache_write("C", 0, "local.l0c")
    with pytest.raises(tla.CompileError, match=r"(?s)A is in GM.*cache_read"):
        tla.compile(sch)


def test_the_snippets_in_the_docs_run():
    page = (Path(__file__).parents[2] / "docs" / "schedules.md").read_text(encoding="utf-8")
    snippets = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert snippets
    for snippet in snippets:
        exec(snippet, {})
