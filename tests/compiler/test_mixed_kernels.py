"""Straight-line kernels that use the cube and the vector cores together."""

import re

import numpy as np
import pytest
from kernel_checks import check_kernel

import tilelang_ascend as tla
import tilelang_ascend.language as T
from examples import flash_attention

F16, F32 = "float16", "float32"
M, N, K = 32, 48, 64


def whole_numbers(*shapes, dtype=np.float16):
    """Small enough that every sum is exact, so that results can be compared bit for bit."""
    rng = np.random.default_rng(0)
    return [rng.integers(-2, 3, shape).astype(dtype) for shape in shapes]


def f64(*arrays):
    return [array.astype(np.float64) for array in arrays]


def around_gemm(body, blocks=1):
    """A kernel C = body(A, B), in which `body` gets the tensors and tiles that hold A and B."""

    @T.prim_func
    def kernel(A: T.Tensor((M, K), F16), B: T.Tensor((K, N), F16), C: T.Tensor((M, N), F32)):
        with T.Kernel(blocks, is_npu=True):
            a = T.alloc_shared((M, K), F16)
            b = T.alloc_shared((K, N), F16)
            c = T.alloc_fragment((M, N), F32)
            T.copy(A, a)
            T.copy(B, b)
            body(a, b, c, C)

    return kernel


@T.macro
def cleared_then_accumulated(a, b, c, C):
    T.clear(c)
    for _ in T.serial(3):
        T.gemm(a, b, c)
    T.copy(c, C)


@T.macro
def cleared_then_accumulated_sometimes(a, b, c, C):
    T.clear(c)
    for i in T.serial(4):
        if i % 2 == 1:
            T.gemm(a, b, c)
    T.copy(c, C)


@T.macro
def epilogue_in_place(a, b, c, C):
    for i in T.serial(2):
        T.gemm(a, b, c, initC=(i == 0))
    T.vrelu(c, c)
    T.copy(c, C)


@T.macro
def accumulated_onto_a_bias(a, b, c, C):
    T.fill(c, 7.0)
    for _ in T.serial(2):
        T.gemm(a, b, c)
    T.copy(c, C)


@T.macro
def rescaled_between_gemms(a, b, c, C):
    for i in T.serial(3):
        T.gemm(a, b, c, initC=(i == 0))
        T.vmul(c, 2.0, c)
    T.copy(c, C)


@T.macro
def operand_scaled_first(a, b, c, C):
    T.vadd(a, 1.0, a)
    T.gemm(a, b, c, initC=True)
    T.copy(c, C)


@T.macro
def operand_changed_each_iteration(a, b, c, C):
    for i in T.serial(3):
        T.gemm(a, b, c, initC=(i == 0))
        T.vadd(b, 1.0, b)
    T.copy(c, C)


@T.macro
def operand_also_read_by_vector_ops(a, b, c, C):
    wide = T.alloc_fragment((M, K), F32)
    sums = T.alloc_fragment((M, 1), F32)
    T.gemm(a, b, c, initC=True)
    T.vcast(a, wide)
    T.reduce_sum(wide, sums, dim=1)
    T.vadd(c, sums, c)
    T.copy(c, C)


@T.macro
def reduced_along_both_axes(a, b, c, C):
    rows = T.alloc_fragment((M, 1), F32)
    columns = T.alloc_fragment((1, N), F32)
    out = T.alloc_fragment((M, N), F32)
    T.gemm(a, b, c, initC=True)
    T.reduce_max(c, rows, dim=1)
    T.reduce_sum(c, columns, dim=0)
    T.vsub(c, rows, out)
    T.vadd(out, columns, out)
    T.copy(out, C)


@T.macro
def product_fed_to_a_second_gemm(a, b, c, C):
    narrow = T.alloc_shared((M, N), F16)
    square = T.alloc_fragment((M, K), F32)
    again = T.alloc_shared((M, K), F16)
    T.gemm(a, b, c, initC=True)
    T.copy(c, narrow)
    T.gemm(narrow, b, square, initC=True, b_transpose=True)
    T.vmin(square, 3.0, square)
    T.vmax(square, -3.0, square)
    T.copy(square, again)
    T.gemm(again, b, c, initC=True)
    T.copy(c, C)


@T.macro
def passed_through_the_output_tensor(a, b, c, C):
    tile = T.alloc_shared((M, N), F32)
    for _ in T.serial(20):
        T.gemm(a, b, c, initC=True)
        T.copy(c, C)
        T.copy(C, tile)
        T.vadd(tile, 1.0, tile)
        T.copy(tile, C)


@T.macro
def output_read_back_shifted(a, b, c, C):
    half = T.alloc_shared((M // 2, N), F32)
    T.gemm(a, b, c, initC=True)
    T.vadd(c, 1.0, c)
    T.copy(c, C)
    T.copy(C[M // 2, 0], half)
    T.copy(half, C[0, 0])


@T.macro
def rows_stored_one_by_one_in_reverse(a, b, c, C):
    T.gemm(a, b, c, initC=True)
    T.vadd(c, 1.0, c)
    for i in T.serial(M):
        T.copy(c[i, :], C[M - 1 - i, :])


@T.macro
def elements_read_by_scalar_code(a, b, c, C):
    T.gemm(a, b, c, initC=True)
    for i in T.serial(M):
        for j in T.serial(N):
            C[i, j] = c[i, j] + c[0, 0]


@T.macro
def cube_steered_by_a_vector_result(a, b, c, C):
    count = T.alloc_shared((8,), "int32")
    T.arange(count, [1], 1)
    T.clear(c)
    for _ in T.serial(count[2]):
        T.gemm(a, b, c)
    T.copy(c, C)


@T.macro
def loop_that_never_runs(a, b, c, C):
    count = T.alloc_shared((8,), "int32")
    T.clear(count)
    T.fill(c, 5.0)
    for i in T.serial(count[0]):
        T.gemm(a, b, c, initC=(i == 0))
    T.copy(c, C)


@T.macro
def add_product(a, b, total):
    product = T.alloc_fragment((M, N), F32)
    T.gemm(a, b, product, initC=True)
    T.vadd(total, product, total)


def more_transfers_than_flags(a, b, c, C):
    @T.macro
    def thrice(a, b, c):
        add_product(a, b, c)
        add_product(a, b, c)
        add_product(a, b, c)

    @T.macro
    def body(a, b, c, C):
        T.clear(c)
        for _ in T.serial(2):
            thrice(a, b, c)
            thrice(a, b, c)
            thrice(a, b, c)
        T.copy(c, C)

    body(a, b, c, C)


def second_gemm_reference(a, b):
    return np.clip(a @ b @ b.T, -3, 3) @ b


def shifted_reference(a, b):
    return np.tile((a @ b + 1)[M // 2 :], (2, 1))


CASES = {
    cleared_then_accumulated: lambda a, b: 3 * a @ b,
    cleared_then_accumulated_sometimes: lambda a, b: 2 * a @ b,
    epilogue_in_place: lambda a, b: np.maximum(2 * a @ b, 0),
    accumulated_onto_a_bias: lambda a, b: 7 + 2 * a @ b,
    rescaled_between_gemms: lambda a, b: 14 * a @ b,
    operand_scaled_first: lambda a, b: (a + 1) @ b,
    operand_changed_each_iteration: lambda a, b: a @ (3 * b + 3),
    operand_also_read_by_vector_ops: lambda a, b: a @ b + a.sum(1, keepdims=True),
    reduced_along_both_axes: lambda a, b: a @ b - (a @ b).max(1, keepdims=True) + (a @ b).sum(0),
    product_fed_to_a_second_gemm: second_gemm_reference,
    passed_through_the_output_tensor: lambda a, b: a @ b + 1,
    output_read_back_shifted: shifted_reference,
    rows_stored_one_by_one_in_reverse: lambda a, b: (a @ b + 1)[::-1],
    elements_read_by_scalar_code: lambda a, b: a @ b + (a @ b)[0, 0],
    cube_steered_by_a_vector_result: lambda a, b: 3 * a @ b,
    loop_that_never_runs: lambda a, b: np.full((M, N), 5.0),
    more_transfers_than_flags: lambda a, b: 18 * a @ b,
}


@pytest.mark.parametrize("body", CASES, ids=lambda body: body.__name__)
def test_tiles_reach_the_core_that_needs_them(body):
    inputs = whole_numbers((M, K), (K, N))
    check_kernel(around_gemm(body), inputs, CASES[body](*f64(*inputs)))


def gemm_with_epilogue(rows, block_M):
    @T.prim_func
    def kernel(A: T.Tensor((rows, K), F16), B: T.Tensor((K, N), F16), C: T.Tensor((rows, N), F32)):
        with T.Kernel(T.ceildiv(rows, block_M), is_npu=True) as (cid, _):
            a = T.alloc_shared((block_M, K), F16)
            b = T.alloc_shared((K, N), F16)
            c = T.alloc_fragment((block_M, N), F32)
            m = T.min(block_M, rows - cid * block_M)
            T.copy(A[cid * block_M : cid * block_M + m, :], a[0:m, :])
            T.copy(B, b)
            T.gemm(a, b, c, initC=True, size=[m, K, N])
            T.vadd(c, 1.0, c)
            T.copy(c[0:m, :], C[cid * block_M : cid * block_M + m, :])

    return kernel


@pytest.mark.parametrize(("rows", "block_M"), [(37, 32), (57, 32), (45, 15), (16 * 51 + 3, 16)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_tails_in_either_half_odd_tiles_and_more_blocks_than_cores(rows, block_M, dynamic):
    a, b = whole_numbers((rows, K), (K, N))
    func = gemm_with_epilogue(T.symbolic("rows") if dynamic else rows, block_M)
    check_kernel(func, [a, b], np.matmul(*f64(a, b)) + 1)


def test_each_vector_core_holds_half_of_a_tile():
    vector = tla.lower(gemm_with_epilogue(64, 64), planned=False).partition("_mix_aiv")[2]
    assert set(re.findall(r"memref\.alloc\(\).*: memref<(\d+x\d+)xf32", vector)) == {f"32x{N}"}


def test_author_may_halve_the_vector_work():
    @T.prim_func
    def kernel(A: T.Tensor((M, K), F16), B: T.Tensor((K, N), F16), C: T.Tensor((M, N), F32)):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a = T.alloc_L1((M, K), F16)
            b = T.alloc_L1((K, N), F16)
            c = T.alloc_L0C((M, N), F32)
            half = T.alloc_ub((M // 2, N), F32)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, initC=True)
            T.copy(c[vid * (M // 2), 0], half)
            T.vadd(half, T.cast(vid, F32), half)
            T.copy(half, C[vid * (M // 2), 0])

    inputs = whole_numbers((M, K), (K, N))
    check_kernel(kernel, inputs, np.matmul(*f64(*inputs)) + (np.arange(M) >= M // 2)[:, None])


def test_rows_gathered_by_index_feed_a_gemm():
    @T.prim_func
    def kernel(
        A: T.Tensor((100, K), F16),
        B: T.Tensor((K, N), F16),
        Rows: T.Tensor((M,), "int32"),
        C: T.Tensor((M, N), F32),
    ):
        with T.Kernel(1, is_npu=True):
            rows = T.alloc_shared((M,), "int32")
            a = T.alloc_shared((M, K), F16)
            b = T.alloc_shared((K, N), F16)
            c = T.alloc_fragment((M, N), F32)
            T.copy(Rows, rows)
            for i in T.serial(M):
                T.copy(A[rows[i], :], a[i, :])
            T.copy(B, b)
            T.gemm(a, b, c, initC=True)
            T.copy(c, C)

    a, b = whole_numbers((100, K), (K, N))
    rows = np.random.default_rng(1).integers(0, 100, M, np.int32)
    check_kernel(kernel, [a, b, rows], np.matmul(*f64(a[rows], b)))


def test_recurrence_through_both_cores_is_not_reordered():
    @T.prim_func
    def kernel(A: T.Tensor((M, M), F16), B: T.Tensor((M, M), F16), C: T.Tensor((M, M), F32)):
        with T.Kernel(1, is_npu=True):
            state = T.alloc_shared((M, M), F16)
            b = T.alloc_shared((M, M), F16)
            c = T.alloc_fragment((M, M), F32)
            T.copy(A, state)
            T.copy(B, b)
            for _ in T.Pipelined(4, num_stages=2):
                T.gemm(state, b, c, initC=True)
                T.vclamp(c, c, -2.0, 2.0)
                T.vcast(c, state)
            T.copy(c, C)

    inputs = whole_numbers((M, M), (M, M))
    state, b = f64(*inputs)
    for _ in range(4):
        state = np.clip(state @ b, -2, 2)
    check_kernel(kernel, inputs, state)


def test_overlapping_the_cores_is_faster_and_changes_no_bit():
    func, inputs = flash_attention.problem(heads=1, kv_heads=1, length=1024, dim=64, block_M=64)
    fast, plain = (
        tla.compile(func, [-1], pass_configs={"ascend.enable_optimizer": on}) for on in (True, False)
    )
    np.testing.assert_array_equal(fast(*inputs), plain(*inputs))
    assert fast.estimate().time_us < 0.9 * plain.estimate().time_us


def refused(body):
    with pytest.raises(tla.CompileError) as caught:
        tla.lower(around_gemm(body))
    assert caught.value.location.file == __file__
    return str(caught.value)


def test_copy_into_l0c_names_the_way_out():
    @T.macro
    def body(a, b, c, C):
        acc = T.alloc_L0C((M, N), F32)
        T.copy(C, acc)

    assert re.search(r"`C` in GM to `acc` in L0C.*T\.copy\(C, acc\).*initC", refused(body), re.S)


def test_vector_op_on_l0c_is_refused():
    @T.macro
    def body(a, b, c, C):
        acc = T.alloc_L0C((M, N), F32)
        T.gemm(a, b, acc, initC=True)
        T.vexp(acc, c)

    assert re.search(r"needs `acc` in UB, but it is in L0C.*T\.vexp\(acc, c\)", refused(body), re.S)


def test_scopes_share_no_tile():
    @T.macro
    def body(a, b, c, C):
        with T.Scope("Cube"):
            T.gemm(a, b, c, initC=True)
        with T.Scope("Vector"):
            T.vexp(c, c)

    assert "through a GM tensor" in refused(body)


def test_vector_op_in_the_cube_scope_is_refused():
    @T.macro
    def body(a, b, c, C):
        with T.Scope("Cube"):
            T.vexp(a, a)

    assert re.search(r"needs a vector core.*T\.vexp\(a, a\)", refused(body), re.S)


def test_copy_out_of_l1_into_part_of_a_tensor():
    @T.prim_func
    def kernel(A: T.Tensor((M, K), F16), Wide: T.Tensor((M, 2 * K), F16)):
        with T.Kernel(1, is_npu=True):
            a = T.alloc_L1((M, K), F16)
            T.copy(A, a)
            T.copy(a, Wide[0, K])

    (a,) = whole_numbers((M, K))
    wide = np.ones((M, 2 * K), F16)
    tla.compile(kernel)(a, wide)
    np.testing.assert_array_equal(wide, np.hstack([np.ones_like(a), a]))
