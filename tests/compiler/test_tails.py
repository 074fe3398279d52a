"""Tiles that are only partly valid: code may run over all of one, and a copy finds its corner."""

import numpy as np
import pytest
from kernel_checks import check_kernel
from plans import integers

import ascend_sim
import tilelang_ascend as tla
import tilelang_ascend.language as T

pytestmark = pytest.mark.filterwarnings("ignore:.*scalar code")


def over_three_of_eight_rows(body, dtype="float32", stored=3):
    @T.prim_func
    def kernel(X: T.Tensor((3, 16), dtype), Y: T.Tensor((stored, 16), dtype)):
        with T.Kernel(1, is_npu=True):
            x, y = T.alloc_ub((8, 16), dtype), T.alloc_ub((8, 16), dtype)
            T.copy(X, x[0:3, :])
            T.clear(y)
            T.macro(body)(x, y)
            T.copy(y[0:stored, :], Y)

    return kernel


def running_argmax(x, y):
    for i in T.serial(8):
        best, place = x[i, 0], 0
        for j in T.serial(16):
            if x[i, j] > best:
                best, place = x[i, j], j
            y[i, j] = place


def nested_branches(x, y):
    for i, j in T.grid(8, 16):
        if j > 0 and x[i, j - 1] > 0:
            if x[i, j] > 2:
                y[i, j] = x[i, j]
            else:
                y[i, j] = T.floor(x[i, j] / 2) if x[i, j] > 0 else 0
        elif x[i, j] < 0:
            y[i, j] = -1


def wide_integers(x, y):
    for i, j in T.Parallel(8, 16):
        y[i, j] = T.if_then_else(x[i, j] > 0, 100 // (x[i, j] * 2 + 1), x[i, j])


def nested_reference(x):
    follows = np.pad(x > 0, ((0, 0), (1, 0)))[:, :-1]
    return np.where(follows, np.where(x > 2, x, x.clip(0) // 2), -1.0 * (x < 0))


@pytest.mark.parametrize(
    ("body", "dtype", "reference"),
    [
        (running_argmax, "float32", lambda x: np.array([x[:, : j + 1].argmax(1) for j in range(16)]).T),
        (nested_branches, "float32", nested_reference),
        (wide_integers, "int64", lambda x: np.where(x > 0, 100 // (x * 2 + 1), x)),
    ],
)
def test_scalar_code_may_test_undefined_rows(body, dtype, reference):
    x = integers(3, 16).astype(dtype)
    check_kernel(over_three_of_eight_rows(body, dtype), [x], reference(x))


def test_what_follows_from_an_undefined_test_is_still_a_fault_when_stored():
    kernel = tla.compile(over_three_of_eight_rows(running_argmax, stored=4), out_idx=[-1])
    with pytest.raises(ascend_sim.KernelFault, match="uninitialized"):
        kernel(integers(3, 16))


def test_a_whole_buffer_takes_a_tail_of_one_column_and_a_turned_one():
    @T.prim_func
    def kernel(X: T.Tensor((2, 8, 17)), V: T.Tensor((8, 17)), n: T.int32, Y: T.Tensor((5, 1))):
        with T.Kernel(1, is_npu=True):
            tile, column = T.alloc_ub((8, 16), "float32"), T.alloc_ub((8, 1), "float32")
            T.copy(X[1, 0:n, 16:17], tile)
            T.copy(V[1, 0:n], column)
            T.vadd(tile[:, 0:1], column, column)
            T.copy(column[0:5, :], Y)

    x = integers(2, 8, 17)
    check_kernel(kernel, [x, x[0], 5], (x[1, :5, 16] + x[0, 1, :5])[:, None])
