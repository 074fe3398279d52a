"""The optimisations inside a core: each does its job, and none changes a bit."""

import numpy as np
import pytest
from kernel_checks import check_kernel
from plans import NO_OPTIMIZER, Plan, integers, predicted_us, run

import tilelang_ascend as tla
import tilelang_ascend.language as T
from examples import flash_attention, gemm, rms_norm, softmax, vector_add

pytestmark = pytest.mark.filterwarnings("ignore:this copy reaches past")


@pytest.mark.parametrize(
    "problem",
    [
        lambda: gemm.problem(256, 256, 96, block_M=32, block_N=32, block_K=32),
        lambda: gemm.problem(250, 250, 100, block_M=32, block_N=32, block_K=32),
        lambda: rms_norm.problem(1000, 512),
        lambda: softmax.problem(1000, 300),
        lambda: flash_attention.problem(**flash_attention.RAGGED),
    ],
)
def test_the_optimiser_changes_no_bit(problem):
    func, inputs = problem()
    assert tla.lower(func) != tla.lower(func, pass_configs=NO_OPTIMIZER)
    assert run(func, *inputs).tobytes() == run(func, *inputs, configs=NO_OPTIMIZER).tobytes()


def one_core_gemm(rows):
    @T.prim_func
    def kernel(
        A: T.Tensor((rows, 64), "float16"),
        B: T.Tensor((64, 256), "float16"),
        C: T.Tensor((rows, 256), "float32"),
    ):
        with T.Kernel(1, is_npu=True):
            a = T.alloc_L1((128, 32), "float16")
            b = T.alloc_L1((32, 256), "float16")
            c = T.alloc_L0C((128, 256), "float32")
            for i in T.serial(T.ceildiv(rows, 128)):
                for k in T.serial(2):
                    T.copy(A[i * 128, k * 32], a)
                    T.copy(B[k * 32, 0], b)
                    T.gemm(a, b, c, initC=(k == 0))
                T.copy(c, C[i * 128, 0])

    return kernel


@pytest.mark.parametrize(("rows", "flagged"), [(512, True), (500, False)])
def test_unit_flags_replace_events_on_whole_tiles_only(rows, flagged):
    func = one_core_gemm(rows)
    plan = Plan(func)
    assert (plan.named("gemm")[0].unit_flag is not None) == flagged
    assert any(op.dst == "PIPE_FIX" for op in plan.named("set_flag")) != flagged
    a, b = integers(rows, 64, dtype=np.float16), integers(64, 256, dtype=np.float16)
    check_kernel(func, [a, b], a.astype(np.float64) @ b.astype(np.float64))
    if flagged:
        assert predicted_us(func) < predicted_us(func, NO_OPTIMIZER)


def test_operands_read_together_start_in_opposite_banks():
    plan = Plan(vector_add.vector_add(1 << 22))
    (a,), (b,), (c,) = map(plan.addresses, "abc")
    assert {(x - y) % 512 for x, y in zip(a, b, strict=True)} == {256}
    assert {z % 256 for z in c} == {0}


def test_copies_between_shared_and_fragment_tiles_are_removed():
    @T.prim_func
    def kernel(X: T.Tensor((4, 256), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, is_npu=True):
            shared, result = T.alloc_shared((256,), "float32"), T.alloc_shared((256,), "float32")
            local, total, added = (T.alloc_fragment((256,), "float32") for _ in range(3))
            T.clear(total)
            for i in T.serial(4):
                T.copy(X[i, :], shared)
                T.copy(shared, local)
                T.vabs(local, local)
                T.vadd(total, local, added)
                T.copy(added, total)
            T.copy(total, result)
            T.copy(result, Y)

    x = integers(4, 256)
    assert len(Plan(kernel).named("copy")) == 2
    np.testing.assert_array_equal(run(kernel, x), np.abs(x).sum(axis=0))


def test_a_copy_that_saves_a_value_stays():
    @T.prim_func
    def kernel(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, is_npu=True):
            x, saved = T.alloc_ub((256,), "float32"), T.alloc_ub((256,), "float32")
            T.copy(X, x)
            T.copy(x, saved)
            T.vabs(x, x)
            T.vsub(x, saved, x)
            T.copy(x, Y)

    x = integers(256)
    np.testing.assert_array_equal(run(kernel, x), np.abs(x) - x)


def test_weights_are_loaded_and_converted_once_for_all_of_a_cores_blocks():
    ops = Plan(rms_norm.rms_norm(4096, 256)).ops_in_loops()
    assert not {"w", "weight"} & {out.name for op in ops for out in op.outs}


def test_a_load_stays_in_a_loop_that_writes_its_source():
    @T.prim_func
    def kernel(X: T.Tensor((64,), "float32")):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_ub((64,), "float32"), T.alloc_ub((64,), "float32")
            for _ in T.serial(3):
                T.copy(X, x)
                T.vadd(x, x, y)
                T.copy(y, X)

    x = integers(64)
    tla.compile(kernel)(x)
    np.testing.assert_array_equal(x, 8 * integers(64))
