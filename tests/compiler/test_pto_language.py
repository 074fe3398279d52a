"""The ascendc_pto dialect: launches, copies, loops, aliases and prints."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from pto_kernels import AUTOMATIC, PLANNING, SYNC, first_fault, product, run, whole

import tilelang_ascend as tla
import tilelang_ascend.ascendc_pto as T


def test_both_vector_cores_run_a_kernel_without_cube_work():
    @T.prim_func
    def main(X: T.Tensor((13, 37), "float"), Y: T.Tensor((13, 37), "float")):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            x = T.alloc_ub((4, 40), "float")
            T.copy(X[cid * 8 + vid * 4, 0], x)
            for i, j in T.Parallel(4, 40):
                x[i, j] = x[i, j] + (cid * 2 + vid)
            T.copy(x, Y[cid * 8 + vid * 4, 0])

    x = whole(13, 37, dtype="float32")
    np.testing.assert_array_equal(run(main, x, configs=SYNC), x + np.arange(13)[:, None] // 4)


@pytest.mark.parametrize("threads, rows", [(1, 16), (2, 256)])
def test_threads_leave_the_sharing_to_the_compiler(threads, rows):
    """256 rows fit only if each vector core holds half of them."""
    length = T.dyn["length"]

    @T.prim_func
    def main(X: T.Tensor((length, 250), "float"), Y: T.Tensor((length, 250), "float")):
        with T.Kernel(T.ceildiv(X.shape[0], rows), threads=threads, is_npu=True) as cid:
            x = T.alloc_shared((rows, 256), "float")
            with T.Scope("V"):
                T.copy(X[cid * rows, 0], x)
                for i, j in T.Parallel(rows, 256):
                    x[i, j] = x[i, j] * 2
                T.copy(x, Y[cid * rows, 0])

    x = whole(rows + 3, 250, dtype="float32")
    np.testing.assert_array_equal(run(main, x, configs=SYNC), 2 * x)


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR_9589"])
def test_a_load_fills_what_its_source_lacks(chip):
    @T.prim_func
    def main(X: T.Tensor((5, 21), "float"), n: T.int32, Y: T.Tensor((2, 4, 4, 24), "float")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            x = T.alloc_ub((4, 4, 24), "float")
            T.copy(X[vid * 4, 0], x[0, :, :], pad_value=-T.infinity("float"))
            T.copy(X[1:3, 2:9], x[1, :, :])
            T.copy(X[0:n, 0 : n + vid], x[2, :, :], pad_value=n)
            T.copy(X[vid, :], x[3, :, :], pad_value=1.5)
            T.barrier_all()
            T.copy(x, Y[vid, :, :, :])

    def padded(part, value):
        return np.pad(part, [(0, 4 - part.shape[0]), (0, 24 - part.shape[1])], constant_values=value)

    x = whole(5, 21, dtype="float32")
    for vid, got in enumerate(run(main, x, 3, chip=chip)):
        parts = x[vid * 4 : vid * 4 + 4], x[1:3, 2:9], x[:3, : 3 + vid], x[vid : vid + 1]
        np.testing.assert_array_equal(got, list(map(padded, parts, (-np.inf, 0, 3, 1.5))))
    assert_vendor_accepts(main, chip)


def test_copies_reshape_convert_and_stop_at_the_smaller_side():
    @T.prim_func
    def main(X: T.Tensor((100,), "float"), Y: T.Tensor((2, 60), "int32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            rows, flat = T.alloc_ub((4, 16), "float"), T.alloc_ub((64,), "int32")
            T.copy(X[vid * 64], rows)
            T.copy(rows, flat)
            T.copy(flat, Y[vid, 0:60])

    x = np.arange(100, dtype="float32") / 4
    np.testing.assert_array_equal(
        run(main, x, configs=SYNC), np.rint(np.pad(x, (0, 28))).reshape(2, 64)[:, :60]
    )


@pytest.mark.parametrize("flip_a, flip_b", [(False, False), (True, True)])
def test_gemm_v0_orders_itself_and_takes_tails(flip_a, flip_b):
    m, k, n = 37, 70, 21
    a, b = whole(m, k), whole(k, n)
    given = (a.T if flip_a else a).copy(), (b.T if flip_b else b).copy()

    @T.prim_func
    def main(
        A: T.Tensor(given[0].shape, "float16"), B: T.Tensor(given[1].shape, "float16"), C: T.Tensor((m, n))
    ):
        with T.Kernel(2, is_npu=True) as (cid, _):
            left, right = T.alloc_L1((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            out = T.alloc_L0C((32, 32), "float")
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=2, cross_interval=2):
                T.copy(A[step * 32, cid * 32] if flip_a else A[cid * 32, step * 32], left)
                T.copy(B[0:n, step * 32 : step * 32 + 32] if flip_b else B[step * 32, 0], right)
                T.gemm_v0(left, right, out, flip_a, flip_b, init=step == 0)
            T.copy(out, C[cid * 32, 0], enable_relu=True)

    np.testing.assert_array_equal(run(main, *given), np.maximum(product(a, b), 0))


def test_a_load_to_the_start_of_l1_clears_the_rest():
    @T.prim_func
    def main(A: T.Tensor((40, 16), "float16"), B: T.Tensor((16, 16), "float16"), C: T.Tensor((48, 16))):
        with T.Kernel(1, is_npu=True):
            a, b = T.alloc_L1((48, 16), "float16"), T.alloc_L1((16, 16), "float16")
            c = T.alloc_L0C((48, 16), "float")
            T.annotate_layout({a: None})
            T.copy(A[20:36, :], a[0:16, :])
            T.copy(A[0:5, :], a[16:21, :])
            T.copy(B, b)
            T.gemm_v0(a, b, c, init=True)
            T.copy(c, C)

    a, b = whole(40, 16), whole(16, 16)
    np.testing.assert_array_equal(
        run(main, a, b), product(np.vstack([a[20:36], a[:5], np.zeros((27, 16))]), b)
    )


@pytest.mark.parametrize("rows, columns, group", [(3, 8, 4), (3, 7, 3)])
def test_persistent_visits_each_tile_once_in_groups(rows, columns, group):
    @T.prim_func
    def main(Order: T.Tensor((rows, columns), "int32")):
        with T.Kernel(5, threads=1, is_npu=True) as cid:
            turn = T.alloc_var("int32", "local.var", init=cid)
            for i, j in T.Persistent([rows, columns], 5, cid, group_size=group):
                Order[i, j] = turn
                turn += 5

    tiles = sorted(np.ndindex(rows, columns), key=lambda tile: (tile[1] // group, *tile))
    order = run(main, configs=SYNC)
    assert [order[tile] for tile in tiles] == list(range(rows * columns))


def test_swizzle_zigzags_and_rebinding_ends_with_its_block():
    with pytest.warns(tla.KernelWarning, match="assigns `cid`"):

        @T.prim_func
        def main(Tiles: T.Tensor((2, 10), "int32")):
            with T.Kernel(2, threads=1, is_npu=True) as cid:
                for i in T.serial(5):
                    at = 2 * i + cid
                    cid = T.use_swizzle(at, 48, 24, 1, 16, 8, off=2)
                    Tiles[0, at] = cid
                    Tiles[1, at] = T.use_swizzle(at, 48, 24, 1, 16, 8, off=2, dir=1)

    assert run(main, configs=SYNC).tolist() == [
        [0, 3, 1, 4, 2, 5, 8, 7, 6, 9],
        [0, 1, 3, 4, 6, 7, 8, 5, 2, 9],
    ]


@pytest.mark.parametrize("configs", [{}, AUTOMATIC])
def test_aliases_show_each_others_writes(configs):
    @T.prim_func
    def main(X: T.Tensor((2, 3, 16), "float"), Y: T.Tensor((2, 96), "uint16")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            x, bits = T.alloc_ub((3, 16), "float"), T.alloc_ub((48,), "int32")
            T.reinterpretcast(bits, x, "int32_t")
            T.copy(X[vid, :, :], x)
            T.barrier_all()
            for i in T.Parallel(48):
                bits[i] = bits[i] + 1
            T.barrier_all()
            halves = T.view(T.reshape(x, (48,)), (96,), "uint16")
            T.barrier_all()
            T.copy(halves, Y[vid, :])

    x = whole(2, 3, 16, dtype="float32")
    np.testing.assert_array_equal(
        run(main, x, configs=configs), (x.view("int32") + 1).view("uint16").reshape(2, 96)
    )


def two_large_buffers(addresses=None):
    @T.prim_func
    def main(X: T.Tensor((4, 30000), "float"), Y: T.Tensor((4, 30000), "float")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b = T.alloc_shared((30000,), "float"), T.alloc_ub((30000,), "float")
            if addresses:
                T.annotate_address(dict(zip((a, b), addresses, strict=True)))
            for row, tile in ((vid, a), (vid + 2, b)):
                T.copy(X[row, :], tile)
                T.barrier_all()
                T.copy(tile, Y[row, :])

    return main


def test_buffers_share_memory_only_with_planning():
    x = whole(4, 30000, dtype="float32")
    for configs in ({}, SYNC):
        with pytest.raises(tla.CompileError, match=r"(?s)UB overflow.*240000.*MEMORY_PLANNING"):
            tla.lower(two_large_buffers(), pass_configs=configs)
        np.testing.assert_array_equal(run(two_large_buffers(), x, configs=configs | PLANNING), x)


def test_buffers_that_the_author_overlaps_are_the_authors_to_order():
    x = whole(4, 30000, dtype="float32")
    assert first_fault(two_large_buffers((0, 64)), x).kind == "race"
    np.testing.assert_array_equal(run(two_large_buffers((0, 64)), x, configs=SYNC), x)


def test_sizes_computed_on_the_host_have_a_value():
    assert [size.value for size in (T.ceildiv(7, 2), T.min(7, 2), T.max(7, 2))] == [4, 2, 7]


def test_printf_and_dump_tensor(capsys):
    @T.prim_func
    def main(X: T.Tensor((3, 8), "int32")):
        T.printf("before\n")
        with T.Kernel(1, threads=1, is_npu=True) as cid:
            x = T.alloc_ub((3, 8), "int32")
            T.copy(X, x)
            T.dump_tensor(x, 7, 5)
            T.printf("%s %03d %.1f %x 100%% %p\n", "at", cid + 4, x[1, 1], 255, x)
        T.dump_tensor(X, 8, 24, (2, 8))

    tla.compile(main)(np.arange(24, dtype="int32").reshape(3, 8))
    printed = " ".join(capsys.readouterr().out.split())
    for part in ("before", "desc=7, x", "[0, 1, 2, 3, 4]", "at 004 9.0 ff 100% <x>", "desc=8, X", "14, 15]]"):
        assert part in printed


@pytest.mark.parametrize(
    "statement, message",
    [
        (lambda x: T.shmem_put_nbi(x, x, 8, 1), "T.shmem_put_nbi needs several devices"),
        (lambda x: T.gem_v0, "did you mean T.gemm_v0"),
        (lambda x: T.set_flag("mte2", "vec", 0), "'VEC' is not a valid pipe"),
        (lambda x: T.set_cross_flag("V", 0, 3), "3 is not a mode"),
        (lambda x: T.Scope("Cube"), "'C', 'V'"),
        (lambda x: T.printf("%d %d", 1), "2 fields, but 1 values"),
        (lambda x: T.copy(x, x, transpose=True), "only a copy from L1"),
        (lambda x: T.copy(x, T.alloc_ub((8,), "float")), "the shapes differ"),
        (lambda x: T.mma(x, x, x), "T.mma takes x from L0A"),
        (lambda x: T.reinterpretcast(T.alloc_ub((4, 16), "int32"), x, "half"), "is int32"),
        (lambda x: T.view(x, (65,)), "more than"),
        (lambda x: T.Parallel(2, 2, 16), "one or two extents"),
        (lambda x: T.init_flag({"V": [0]}), "listed by their two pipes"),
    ],
)
def test_mistakes_are_named(statement, message):
    with pytest.raises(tla.CompileError, match=message):

        @T.prim_func
        def main():
            with T.Kernel(1, is_npu=True):
                x = T.alloc_ub((4, 16), "float")
                statement(x)

        tla.lower(main)
