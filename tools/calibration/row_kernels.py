"""Plain kernels that reduce along rows, for timings whose kernels are not published.

Each has a block for each tile of rows, as TileLang-Ascend's example norms and Triton's tutorials do,
and computes in f32.
"""

import tilelang_ascend.language as T

EPSILON = 1e-5


@T.macro
def _load_wide(source, wide, dtype):
    if dtype == "float32":
        T.copy(source, wide)
    else:
        narrow = T.alloc_ub(wide.shape, dtype)
        T.copy(source, narrow)
        T.vcast(narrow, wide)


@T.macro
def _normalise(x, centred):
    """Divide each row by its root mean square, after taking away its mean if `centred`."""
    rows, length = x.shape
    squares = T.alloc_ub((rows, length), "float32")
    column = T.alloc_ub((rows, 1), "float32")
    if centred:
        T.reduce_sum(x, column, dim=1)
        T.vmul(column, 1 / int(length), column)
        T.vsub(x, column, x)
    T.vmul(x, x, squares)
    T.reduce_sum(squares, column, dim=1)
    T.vmul(column, 1 / int(length), column)
    T.vadd(column, EPSILON, column)
    T.vsqrt(column, column)
    T.vdiv(x, column, x)


def norm(M, N, rows, dtype, centred=True, adaptive=False):
    """Layer norm, or RMSNorm, which ignores `Shift`. An adaptive one has weights for each row."""
    Rows, Weights = T.Tensor((M, N), dtype), T.Tensor((M if adaptive else rows, N), dtype)

    @T.prim_func
    def kernel(X: Rows, Scale: Weights, Shift: Weights, Y: Rows):
        with T.Kernel(M // rows, is_npu=True) as (cid, _):
            x = T.alloc_ub((rows, N), "float32")
            weight = T.alloc_ub((rows, N), "float32")
            first = cid * rows if adaptive else 0
            _load_wide(X[cid * rows : cid * rows + rows, :], x, dtype)
            _normalise(x, centred)
            _load_wide(Scale[first : first + rows, :], weight, dtype)
            T.vmul(x, weight, x)
            if centred:
                _load_wide(Shift[first : first + rows, :], weight, dtype)
                T.vadd(x, weight, x)
            T.copy(x, Y[cid * rows, 0])

    return kernel


def softmax(M, N):
    @T.prim_func
    def kernel(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(M, is_npu=True) as (cid, _):
            x = T.alloc_ub((1, N), "float32")
            column = T.alloc_ub((1, 1), "float32")
            T.copy(X[cid, 0], x)
            T.reduce_max(x, column, dim=1)
            T.vsub(x, column, x)
            T.vexp(x, x)
            T.reduce_sum(x, column, dim=1)
            T.vdiv(x, column, x)
            T.copy(x, Y[cid, 0])

    return kernel


def logsumexp(M, N, rows, width, dtype):
    """Rows longer than `width` are taken piece by piece, with a running maximum."""

    @T.prim_func
    def kernel(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, 1), dtype)):
        with T.Kernel(M // rows, is_npu=True) as (cid, _):
            peak = T.alloc_ub((rows, 1), "float32")
            new_peak = T.alloc_ub((rows, 1), "float32")
            total = T.alloc_ub((rows, 1), "float32")
            part = T.alloc_ub((rows, 1), "float32")
            T.fill(peak, -T.infinity("float32"))
            T.clear(total)
            for j in T.serial(N // width):
                x = T.alloc_ub((rows, width), "float32")
                _load_wide(X[cid * rows : cid * rows + rows, j * width : j * width + width], x, dtype)
                T.reduce_max(x, new_peak, dim=1)
                T.vmax(peak, new_peak, new_peak)
                T.vsub(x, new_peak, x)
                T.vexp(x, x)
                T.reduce_sum(x, part, dim=1)
                T.vsub(peak, new_peak, peak)
                T.vexp(peak, peak)
                T.vmul(total, peak, total)
                T.vadd(total, part, total)
                T.copy(new_peak, peak)
            T.vln(total, total)
            T.vadd(total, peak, total)
            T.copy(total, Y[cid * rows, 0])

    return kernel
