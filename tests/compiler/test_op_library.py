"""Kernels that the plain translation would get wrong on Huawei's op library, with their right values."""

import contextlib
import re

import numpy as np
import pytest
from kernel_checks import check_kernel, lowered_by_vendor, run_lowered_by_vendor
from op_bench import Bench, values

import tilelang_ascend as tla
import tilelang_ascend.language as T
from ascend_sim import vendor
from tilelang_ascend.tile_ir import Space

pytestmark = pytest.mark.filterwarnings("ignore::tilelang_ascend.errors.KernelWarning")

A2, A950 = CHIPS = "Ascend910B1", "Ascend950PR_9579"
MANUAL = {"npuir.disable_hivm_auto_inject_sync": True}


def whole_numbers(*shapes, dtype="float16"):
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def run(func, *inputs, chip=A2, **options):
    return tla.compile(func, out_idx=[-1], chip=chip, **options)(*inputs)


def scope(name):
    return T.Scope(name) if name else contextlib.nullcontext()


def on_three_axes(op, small, part, reference):
    """`op(small, part of a tile)`, with operands whose axes the vendor cannot merge."""
    shape = (3, 9, 32)

    @T.prim_func
    def main(X: T.Tensor(shape, "float32"), S: T.Tensor(small, "float32"), Y: T.Tensor(shape, "float32")):
        with T.Kernel(1, is_npu=True):
            x, s = T.alloc_ub(shape, "float32"), T.alloc_ub(small, "float32")
            T.copy(X, x)
            T.copy(S, s)
            op(s, x[part])
            T.copy(x, Y)

    x, s = whole_numbers(shape, small, dtype="float32")
    expected = x.copy()
    expected[part] = reference(s, x[part])
    return main, [x, s], expected


def stacked_columns():
    return on_three_axes(lambda s, x: T.vsub(s, x, x), (3, 9, 1), np.s_[:, :, :], np.subtract)


def rows_of_one_block():
    return on_three_axes(lambda s, x: (T.vadd(s, x, s), T.copy(s, x)), (3, 8, 8), np.s_[:, :8, :8], np.add)


def repeated_matrix():
    return on_three_axes(T.vbrc, (1, 9, 3), np.s_[:, :, :3], lambda s, _: s)


@pytest.mark.parametrize("kernel", [stacked_columns, rows_of_one_block, repeated_matrix])
def test_ops_of_three_axes_reach_the_library_with_two(kernel):
    main, inputs, expected = kernel()
    np.testing.assert_array_equal(run(main, *inputs), expected)
    assert not re.search(r"@(v|broadcast)\w+_3d", vendor.lower_hivm(tla.lower(main), planned=True).calls)


def second_row_of_a_mask():
    @T.prim_func
    def main(X: T.Tensor((2, 64), "float16"), Y: T.Tensor((1, 64), "float16")):
        with T.Kernel(1, is_npu=True):
            x, mask = T.alloc_ub((2, 64), "float16"), T.alloc_ub((2, 64), "bool")
            T.copy(X, x)
            T.vcmp(x, 0, mask, "gt")
            T.vcast(mask[1:2, :], x[0:1, :])
            T.copy(x[0:1, :], Y)

    (x,) = whole_numbers((2, 64))
    return main, [x], x[1:] > 0


def test_a_row_of_a_mask_is_converted():
    main, inputs, expected = second_row_of_a_mask()
    np.testing.assert_array_equal(run(main, *inputs), expected)


@pytest.mark.parametrize("chip", CHIPS)
def test_an_atomic_after_a_load_of_its_place_asks_the_vendor_for_no_lock(chip):
    @T.prim_func
    def main(X: T.Tensor((64,), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((64,), "float32")
            T.copy(X, x)
            T.atomic_add(X, x)

    x = np.arange(64, dtype=np.float32)
    tla.compile(main, chip=chip)(x)
    np.testing.assert_array_equal(x, 2 * np.arange(64))
    for planned in (True, False):
        text = tla.lower(main, chip=chip, planned=planned)
        assert "sync_block_lock" not in vendor.lower_hivm(text, planned=planned, chip=chip).hivm


def one_byte_ops(dtype="int8"):
    rng, bench, every = np.random.default_rng(1), Bench(), slice(None)
    functions = {"copy": np.copy, "not": np.invert, "and": np.bitwise_and, "or": np.bitwise_or, "brc": None}
    cases = [((every, slice(0, 21)), ()), ((slice(1, 3), slice(32, 55)), (1,)), ((1, slice(3, 41)), ())]
    x, y = (bench.tile(values(rng, (3, 70), dtype)) for _ in range(2))
    for name, function in functions.items():
        for index, run_time in cases:
            tile = bench.tile(values(rng, (3, 70), dtype))
            *ins, out = (bench.part(each, *index, run_time=run_time) for each in (x, y, tile))
            ins = ins[: 1 + (name in ("and", "or"))]
            bench.op(name, *(ins if function else [np.dtype(dtype).type(7)]), out=out)
            out.array[...] = function(*(each.array for each in ins)) if function else 7
            bench.expect(f"{name} on {index}", tile)
    return bench


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_one_byte_ops_stay_inside_their_slices(dtype):
    one_byte_ops(dtype).check(thorough=dtype == "int8")


def test_counting_along_several_axes_leaves_the_rest_of_a_tile():
    bench = Bench()
    for steps in [(100, 8, 1), (0, 1, 0), (3, 0, -2)]:
        tile = bench.tile(np.full((3, 5, 32), -9, np.int32))
        part = bench.part(tile, slice(0, 2), slice(0, 4), slice(0, 8), run_time=(1,))
        bench.op("arange", out=part, params=(7, *steps))
        part.array[...] = 7 + np.tensordot(steps, np.indices(part.array.shape), 1)
        bench.expect(f"steps {steps}", tile)
    bench.check()
    assert not re.search(r"varange[^\n]*strides\[[^\]]*,", tla.lower(bench.function()))


def one_element_each(beside=None, in_scope=None):
    @T.prim_func
    def main(
        X: T.Tensor((16, 16), "float16"), C: T.Tensor((64, 16), "float32"), Y: T.Tensor((4,), "float16")
    ):
        with T.Kernel(4, is_npu=True) as (cid, _), scope(in_scope):
            if beside:
                a, c = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
                T.copy(X, a)
                T.gemm(a, a, c, initC=True)
                T.copy(c, C[cid * 16, 0])
            Y[cid] = X[cid, 0] + 1

    (x,) = whole_numbers((16, 16))
    return main, [x, np.zeros((64, 16), np.float32)], x[:4, 0] + 1


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("arguments", [(), ("gemm",), ("gemm", "Cube")])
def test_blocks_store_single_elements_into_one_cache_line(chip, arguments):
    main, inputs, expected = one_element_each(*arguments)
    check_kernel(main, inputs, expected, chip=chip)
    assert not [x for x in tla.lower(main, chip=chip).splitlines() if "memref.store" in x and "<gm>" in x]


@T.prim_func
def counts_through_gm(X: T.Tensor((16,), "int32"), Y: T.Tensor((16,), "int32")):
    with T.Kernel(1, is_npu=True):
        x = T.alloc_ub((16,), "int32")
        for _ in T.serial(3):
            X[0] = X[1] + 1
            T.copy(X, x)
            T.vadd(x, x[0], x)
            T.copy(x, X)
        T.copy(x, Y)


def test_scalar_code_and_copies_see_each_others_stores():
    expected = np.arange(16)
    for _ in range(3):
        expected[0] = expected[1] + 1
        expected += expected[0]
    np.testing.assert_array_equal(run(counts_through_gm, np.arange(16, dtype=np.int32)), expected)
    (theirs,) = run_lowered_by_vendor(counts_through_gm, np.arange(16, dtype=np.int32), planned=False)
    np.testing.assert_array_equal(theirs, expected)


def test_flags_written_for_a_scalar_store_still_order_it():
    @T.prim_func
    def main(X: T.Tensor((8,), "int32"), Y: T.Tensor((8,), "int32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((8,), "int32")
            X[0] = 5
            T.copy(X, x)
            T.pipe_barrier("PIPE_ALL")
            T.copy(x, Y)

    assert run(main, np.zeros(8, np.int32), pass_configs=MANUAL).tolist() == [5] + [0] * 7


def rows_chosen_by_vector_cores():
    @T.prim_func
    def main(
        X: T.Tensor((64, 16), "float16"), P: T.Tensor((3, 8), "int32"), C: T.Tensor((16, 16), "float32")
    ):
        with T.Kernel(1, is_npu=True):
            a, c = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            rows = T.alloc_ub((8,), "int32")
            for step in T.serial(3):
                T.copy(P[step, :], rows)
                T.vmul(rows, 16, rows)
                T.copy(X[rows[0], 0], a)
                T.gemm(a, a, c, initC=step == 0)
            T.copy(c, C)

    (x,), picks = whole_numbers((64, 16)), np.repeat(np.int32([[2], [0], [3]]), 8, axis=1)
    return main, [x, picks], sum(product(*[x[i * 16 : i * 16 + 16]] * 2) for i in picks[:, 0])


@pytest.mark.parametrize("chip", CHIPS)
def test_the_cube_reads_each_value_that_vector_cores_compute(chip):
    check_kernel(*rows_chosen_by_vector_cores(), chip=chip)


def test_the_cube_flushes_a_scalar_that_it_passes_on():
    @T.prim_func
    def main(W: T.Tensor((16,), "int32"), Y: T.Tensor((2, 16), "int32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            with T.Scope("Cube"), T.rs("PIPE_FIX"):
                W[3] = 9
                T.sync_block_set(0)
            with T.Scope("Vector"), T.rs("PIPE_MTE2"):
                w = T.alloc_ub((16,), "int32")
                T.sync_block_wait(0)
                T.copy(W, w)
                T.copy(w, Y[vid, :])

    check_kernel(main, [np.zeros(16, np.int32)], [9 * (np.arange(16) == 3)] * 2)


def shifted_rows():
    @T.prim_func
    def main(X: T.Tensor((8, 29), "float32"), start: T.int32, Y: T.Tensor((8, 26), "float32")):
        with T.Kernel(4, is_npu=True) as (cid, _):
            x = T.alloc_ub((2, 29), "float32")
            T.copy(X[cid * 2, 0], x)
            T.copy(x[:, 1:14], Y[cid * 2 : cid * 2 + 2, 0:13])
            T.copy(x[:, start + cid : start + cid + 13], Y[cid * 2 : cid * 2 + 2, 13:26])

    x = np.arange(8 * 29, dtype=np.float32).reshape(8, 29)
    return main, [x, 6], [[*row[1:14], *row[6 + i // 2 :][:13]] for i, row in enumerate(x)]


@pytest.mark.parametrize("chip", CHIPS)
def test_stores_from_the_middle_of_a_block(chip):
    check_kernel(*shifted_rows(), chip=chip)


def narrowed_product(in_scope=None):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "int8"), C: T.Tensor((32, 32), "int8")):
        with T.Kernel(1, is_npu=True), scope(in_scope):
            a, c = T.alloc_L1((32, 32), "int8"), T.alloc_L0C((32, 32), "int32")
            T.copy(A, a)
            T.gemm(a, a, c, initC=True)
            T.copy(c, C)

    a = values(np.random.default_rng(2), (32, 32), "int8")
    return main, [a], (a.astype(np.int32) @ a).astype(np.int8)


@pytest.mark.parametrize("chip", CHIPS)
def test_a_product_wraps_to_int8_like_any_cast(chip):
    check_kernel(*narrowed_product(), chip=chip)
    with pytest.raises(tla.CompileError, match="cannot convert int32 to int8"):
        tla.lower(narrowed_product("Cube")[0], chip=chip)


@pytest.mark.parametrize("chip", CHIPS)
def test_a_tile_of_l1_is_copied_out_through_ub(chip):
    bench = Bench(chip)
    tile = bench.tile(whole_numbers((20, 32), dtype="int8")[0], Space.L1)
    bench.expect("rows of L1", bench.part(tile, slice(3, 20), slice(None)))
    bench.check(thorough=False)


def flagged(pipes, id, is_held=True):
    """A flag around a reduction or a gemm, or just before it."""

    def flag(action):
        own, other = pipes if action is T.set_flag else pipes[::-1]
        with T.rs(own):
            action(other, id)

    @T.prim_func
    def main(X: T.Tensor((16, 16), "float16"), Y: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.copy(X, x)
            flag(T.set_flag)
            if not is_held:
                flag(T.wait_flag)
            if "PIPE_M" in pipes:
                T.gemm(x, x, y, initC=True)
            else:
                total = T.alloc_ub((1, 1), "float32")
                T.vcast(x, y)
                T.reduce(y, total, [0, 1], "sum")
                T.vbrc(total, y)
            if is_held:
                flag(T.wait_flag)
            T.copy(y, Y)

    (x,) = whole_numbers((16, 16))
    return main, [x], product(x, x) if "PIPE_M" in pipes else np.full((16, 16), x.sum())


V_TO_S, M_TO_MTE1 = ("PIPE_V", "PIPE_S"), ("PIPE_M", "PIPE_MTE1")


@pytest.mark.parametrize(
    ("chip", "pipes", "id"),
    [(A2, V_TO_S, 7), (A2, M_TO_MTE1, 1), (A2, M_TO_MTE1[::-1], 0), (A950, M_TO_MTE1, 0)],
)
def test_only_a_flag_that_the_library_would_set_again_is_refused(chip, pipes, id):
    with pytest.raises(tla.CompileError, match=f"flag {id} from {pipes[0]} to {pipes[1]} is still set"):
        tla.lower(flagged(pipes, id)[0], chip=chip)
    for main, inputs, expected in (flagged(pipes, id, is_held=False), flagged(pipes, 3)):
        np.testing.assert_array_equal(run(main, *inputs, chip=chip), expected)


def test_unit_flags_only_where_the_library_drains_what_it_fills():
    def gemms(n, count):
        @T.prim_func
        def main(A: T.Tensor((64, 64), "int8"), C: T.Tensor((64, n), "int32")):
            with T.Kernel(1, is_npu=True):
                a, c = T.alloc_L1((64, 64), "int8"), T.alloc_L0C((64, n), "int32")
                T.copy(A, a)
                for step in T.serial(count) if count > 1 else [0]:
                    T.gemm(a, a[:, 0:n], c, initC=step == 0)
                T.copy(c, C)

        return main

    cases = [(A2, 64, 2), (A2, 48, 1), (A950, 64, 1), (A950, 64, 2)]
    found = ["unit_flag" in tla.lower(gemms(n, count), chip=chip) for chip, n, count in cases]
    assert found == [True, False, True, False]


def doubled_in_registers(lag):
    """Each step doubles the 64 elements that lie `lag` before its own."""

    @T.prim_func
    def main(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((256,), "float32")
            T.copy(X, x)
            with T.vf(64):
                for j in T.serial(64, 256, 64):
                    v = T.alloc_reg("float32")
                    T.vload(x[j - lag], v)
                    T.vadd(v, v, v)
                    T.vstore(v, x[j])
            T.copy(x, Y)

    x = np.arange(256, dtype=np.float32)
    expected = x.copy()
    for j in range(64, 256, 64):
        expected[j : j + 64] = 2 * expected[j - lag : j - lag + 64]
    return main, [x], expected


@pytest.mark.parametrize("lag", [0, 64])
def test_a_vector_function_waits_for_its_own_stores_only_if_it_loads_them(lag):
    main, inputs, expected = doubled_in_registers(lag)
    check_kernel(main, inputs, expected, chip=A950)
    assert ("membar" in lowered_by_vendor(tla.lower(main, chip=A950), True, A950)) == bool(lag)
