"""Flags inside a core. The simulator's checks judge them: any run here fails on a race or a misused flag."""

import re

import numpy as np
import pytest
from plans import MANUAL_SYNC, Plan, integers, run

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T
from examples import gemm, softmax, vector_add
from tilelang_ascend.tile_ir import const_int


@pytest.mark.filterwarnings("ignore:this copy reaches past")
@pytest.mark.parametrize(
    ("func", "shapes"),
    [
        (lambda: vector_add.vector_add(48 * 3 * 64, 64), [(9216,)] * 3),
        (lambda: softmax.row_softmax(48 * 3 * 8, 64), [(1152, 64)] * 2),
        (lambda: gemm.matmul(128, 140, 48, 16, 16, 16), [(128, 48), (48, 140), (128, 140)]),
    ],
)
def test_no_barrier_or_pair_of_flags_can_be_dropped(func, shapes):
    lines = tla.lower(func()).splitlines()
    pairs = {match[1] for line in lines if (match := re.search(r"_flag\[(<\w+>, <\w+>)", line))}
    # M to MTE1 is the cube library's own, and gemms take their loads' flags as arguments.
    pairs = {pair for pair in pairs if "MTE1" not in pair}
    barriers = [i for i, line in enumerate(lines) if "pipe_barrier" in line and "PIPE_ALL" not in line]
    mutants = [[line for line in lines if f"_flag[{pair}" not in line] for pair in pairs]
    mutants += [lines[:i] + lines[i + 1 :] for i in barriers]
    assert len(mutants) >= 2
    for mutant in mutants:
        with pytest.raises(ascend_sim.KernelFault, match="race"):
            ascend_sim.run("\n".join(mutant), *(integers(*shape, dtype=np.float16) for shape in shapes))


def test_a_streaming_loop_has_four_flags_and_no_barrier():
    ops = Plan(vector_add.vector_add(1 << 22)).ops_in_loops()
    assert (
        sorted(op.name for op in ops if op.name not in ("copy", "add"))
        == ["set_flag"] * 4 + ["wait_flag"] * 4
    )


def test_a_gemm_takes_its_operands_flags_as_arguments():
    plan = Plan(gemm.matmul(128, 256, 1024))
    (op,) = plan.named("gemm")
    assert len(op.events) == 7 and all(const_int(argument) != -1 for argument in op.events)
    assert [op.name for op in plan.ops_in_loops()].count("wait_flag") == 2


def test_loops_that_may_not_run_leave_every_flag_balanced():
    @T.prim_func
    def kernel(m: T.int32, n: T.int32, X: T.Tensor((4, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((64,), "float32")
            total = T.alloc_ub((64,), "float32")
            T.copy(X[0, :], total)
            for _ in T.serial(m):
                for j in T.Pipelined(n, num_stages=3):
                    if j != 1:
                        T.copy(X[j, :], x)
                        T.vadd(total, x, total)
            T.copy(total, Y)

    compiled, x = tla.compile(kernel, out_idx=[-1]), integers(4, 64)
    for m, n in [(0, 0), (0, 3), (2, 0), (1, 1), (3, 2), (2, 4)]:
        np.testing.assert_array_equal(compiled(m, n, x), x[0] + m * sum(x[j] for j in range(n) if j != 1))


def test_an_iteration_sees_what_the_last_one_stored_to_gm():
    @T.prim_func
    def kernel(X: T.Tensor((6, 64), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((64,), "float32")
            for i in T.Pipelined(5, num_stages=3):
                T.copy(X[i, :], x)
                T.vadd(x, 1, x)
                T.copy(x, X[i + 1, :])

    x = integers(6, 64)
    tla.compile(kernel)(x)
    np.testing.assert_array_equal(x, x[0] + np.arange(6)[:, None])


def test_scalar_accesses_are_ordered_with_the_pipes():
    @T.prim_func
    def kernel(X: T.Tensor((4, 64), "float32"), Y: T.Tensor((4, 64), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((64,), "float32")
            for i in T.serial(4):
                T.copy(X[i, :], x)
                T.vmul(x, x[3], x)
                if x[0] >= 0:
                    x[1] = 100
                T.copy(x, Y[i, :])
                Y[i, 2] = -1

    x = integers(4, 64)
    expected = x * x[:, 3:4]
    expected[expected[:, 0] >= 0, 1], expected[:, 2] = 100, -1
    np.testing.assert_array_equal(run(kernel, x), expected)


def summing(count, stages, authors_ids=0):
    """More buffers in flight than there are event ids, some of which the author holds throughout."""

    @T.prim_func
    def kernel(X: T.Tensor((7, count, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, is_npu=True):
            tiles = [T.alloc_ub((64,), "float32") for _ in range(count)]
            total = T.alloc_ub((64,), "float32")
            for event in T.unroll(authors_ids):
                with T.rs("PIPE_V"):
                    T.set_flag("PIPE_MTE2", event)
                with T.rs("PIPE_MTE2"):
                    T.set_flag("PIPE_V", event)
            T.clear(total)
            for i in T.Pipelined(7, num_stages=stages):
                for j in T.unroll(count):
                    T.copy(X[i, j, :], tiles[j])
                for j in T.unroll(count):
                    T.vadd(total, tiles[j], total)
            for event in T.unroll(authors_ids):
                with T.rs("PIPE_MTE2"):
                    T.wait_flag("PIPE_V", event)
                with T.rs("PIPE_V"):
                    T.wait_flag("PIPE_MTE2", event)
            T.copy(total, Y)

    return kernel


@pytest.mark.parametrize(
    ("count", "stages", "authors_ids"), [(12, 2, 0), (3, 6, 0), (4, 3, 5), (2, 2, 6), (2, 2, 8)]
)
def test_flags_fit_the_ids_that_are_left(count, stages, authors_ids):
    x = integers(7, count, 64)
    np.testing.assert_array_equal(run(summing(count, stages, authors_ids), x), x.sum(axis=(0, 1)))


def by_hand(forgets=None):
    @T.macro
    def signal(source, target):
        if forgets != source:
            with T.rs(source):
                T.set_flag(target, 0)
            with T.rs(target):
                T.wait_flag(source, 0)

    @T.prim_func
    def kernel(X: T.Tensor((100,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((128,), "float32")
            y = T.alloc_ub((128,), "float32")
            T.copy(X[0], x)
            signal("PIPE_MTE2", "PIPE_V")
            T.vtanh(x, y)
            signal("PIPE_V", "PIPE_MTE3")
            T.copy(y, Y)

    return kernel


@pytest.mark.filterwarnings("ignore:this copy reaches past")
def test_with_automatic_sync_off_only_the_compilers_own_steps_are_ordered():
    x = integers(100)
    np.testing.assert_allclose(run(by_hand(), x, configs=MANUAL_SYNC), np.tanh(np.pad(x, (0, 28))), atol=1e-6)
    for pipe in ("PIPE_MTE2", "PIPE_V"):
        with pytest.raises(ascend_sim.KernelFault, match="race"):
            run(by_hand(forgets=pipe), x, configs=MANUAL_SYNC)


def test_the_950s_cube_finds_its_first_flags_set():
    plan = Plan(gemm.matmul(128, 256, 256), MANUAL_SYNC, "Ascend950PR_9589")
    first = [(op.name, op.src, op.dst, const_int(op.id)) for op in plan.ops[:2]]
    assert first == [("set_flag", "PIPE_M", "PIPE_MTE1", event) for event in (0, 1)]


def gather_into_l1(rows, step, may_be_missing):
    """Loads `rows` rows every `step` rows of a tile, for as many keys as the call says."""

    @T.prim_func
    def kernel(
        Q: T.Tensor((16, 64), "float16"),
        Pages: T.Tensor((9, rows, 32), "float16"),
        Table: T.Tensor((3, 64), "int32"),
        keys: T.int32,
        Y: T.Tensor((3, 16, 32)),
    ):
        with T.Kernel(1, is_npu=True):
            q, tile = T.alloc_L1((16, 64), "float16"), T.alloc_L1((64 + rows, 32), "float16")
            y = T.alloc_L0C((16, 32), "float32")
            count = T.clamp(keys, 1, 64)
            T.copy(Q, q)
            for j in T.Pipelined(3, num_stages=2):
                for p in T.serial(T.ceildiv(count, step)):
                    page = Table[j, p] if may_be_missing else Table[j, p] % 9
                    T.copy(Pages[page], tile[p * step : p * step + rows, :])
                T.gemm(q, tile[0:64, :], y, size=[16, count, 32], initC=True)
                T.copy(y, Y[j])

    return kernel


@pytest.mark.parametrize(
    ("rows", "step", "may_be_missing"), [(16, 16, False), (1, 1, False), (12, 8, False), (8, 8, True)]
)
def test_loads_into_one_tile_of_l1_wait_for_each_other_only_if_their_rows_overlap(rows, step, may_be_missing):
    func, keys = gather_into_l1(rows, step, may_be_missing), 37
    plan = Plan(func)
    if not may_be_missing:  # The zeros for a missing page have barriers of their own.
        assert any(op.name == "pipe_barrier" for op in plan.ops_in_loops()) == (rows > step)
    if rows == step:
        assert plan.slots("tile") == 2
    q, pages = integers(16, 64, dtype=np.float16), integers(9, rows, 32, dtype=np.float16)
    table = integers(3, 64, dtype=np.int32) + 4
    page, row = np.divmod(np.arange(keys), step)
    expected = [q[:, :keys].astype(np.float64) @ pages[table[j, page], row] for j in range(3)]
    np.testing.assert_array_equal(run(func, q, pages, table, keys), expected)
