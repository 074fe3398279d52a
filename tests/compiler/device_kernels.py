"""Small kernels for the tests of launching and exporting."""

import tilelang_ascend.language as T


def add(size, tile=128, dtype="float32"):
    @T.prim_func
    def add(A: T.Tensor((size,), dtype), B: T.Tensor((size,), dtype), C: T.Tensor((size,), dtype)):
        with T.Kernel(T.ceildiv(size, tile), is_npu=True) as (cid, _):
            a, b = T.alloc_ub((tile,), dtype), T.alloc_ub((tile,), dtype)
            n = T.min(tile, size - cid * tile)
            T.copy(A[cid * tile : cid * tile + n], a[0:n])
            T.copy(B[cid * tile : cid * tile + n], b[0:n])
            T.vadd(a, b, a)
            T.copy(a[0:n], C[cid * tile : cid * tile + n])

    return add


def copy_twice():
    @T.prim_func
    def twice(A: T.Tensor((8,), "float32"), B: T.Tensor((8,), "float32"), C: T.Tensor((8,), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            a = T.alloc_ub((8,), "float32")
            T.copy(A, a)
            T.copy(a, B)
            T.copy(a, C)

    return twice


def scalars():
    @T.prim_func
    def scalars(
        Ints: T.Tensor((6,), "int64"),
        Floats: T.Tensor((3,), "float32"),
        a: T.bool,
        b: T.int8,
        c: T.uint8,
        d: T.int16,
        e: T.uint32,
        f: T.int64,
        x: T.float16,
        y: T.bfloat16,
        z: T.float32,
    ):
        with T.Kernel(1, is_npu=True) as (_, _):
            for i, value in enumerate([a, b, c, d, e, f]):
                Ints[i] = T.cast(value, "int64")
            for i, value in enumerate([x, y, z]):
                Floats[i] = T.cast(value, "float32")

    return scalars


def mixed():
    """4 * A @ A. Its product reaches the vector cores in the hidden workspace."""

    @T.prim_func
    def mixed(
        A: T.Tensor((32, 32), "float16"),
        Half: T.Tensor((32, 32), "float32"),
        C: T.Tensor((32, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (_, _):
            a = T.alloc_shared((32, 32), "float16")
            c, d = T.alloc_fragment((32, 32), "float32"), T.alloc_shared((32, 32), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, initC=True)
            T.vadd(c, c, d)
            T.copy(d, Half)
            T.copy(Half, d)
            T.vadd(d, d, d)
            T.copy(d, C)

    return mixed


def strided():
    """B = 2 * A and C = 4 * A. The rows of each tensor may be any distance apart."""
    m, a_row, b_row, c_row = T.dynamic("m, a_row, b_row, c_row")

    @T.prim_func
    def strided(
        A: T.StridedTensor((m, 8), (a_row, 1), "float32"),
        B: T.StridedTensor((m, 8), (b_row, 1), "float32"),
        C: T.StridedTensor((m, 8), (c_row, 1), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (_, _):
            a = T.alloc_ub((8,), "float32")
            for row in T.serial(m):
                T.copy(A[row, :], a)
                T.vadd(a, a, a)
                T.copy(a, B[row, :])
                T.vadd(a, a, a)
                T.copy(a, C[row, :])

    return strided


def tickets():
    """Each of four blocks draws the next number, under the lock."""

    @T.prim_func
    def tickets(Next: T.Tensor((1,), "int32"), Drawn: T.Tensor((4, 16), "int32")):
        with T.Kernel(4, is_npu=True) as (cid, _):
            row = T.alloc_ub((16,), "int32")
            T.fill(row, T.atomic_add(Next[0], 1))
            T.copy(row, Drawn[cid, :])

    return tickets
