"""Scalar code, and the text that the printer makes."""

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts, check_kernel
from op_bench import exact, values

import tilelang_ascend as tla
import tilelang_ascend.language as T


def test_mutable_scalars_are_carried_through_loops_and_branches():
    @T.prim_func
    def main(X: T.Tensor((40,), "int32"), Y: T.Tensor((4,), "int32")):
        with T.Kernel(1, is_npu=True):
            total, best = 0, -1000
            for i in T.serial(1, 40):
                if X[i] > best:
                    best = X[i]
                else:
                    for j in T.serial(i % 3):
                        total += X[i] // 7 + X[j] % 5 + X[i] // 4 + X[j] % -3
            Y[0] = total
            Y[1] = best
            Y[2] = T.if_then_else(best > 1000, X[best], 7)
            Y[3] = T.if_then_else(best > 1000 and X[best] > 0, 1, 2)

    x = values(np.random.default_rng(0), 40, "int32", -50, 50)
    total, best = 0, -1000
    for i in range(1, 40):
        if x[i] > best:
            best = x[i]
        else:
            total += sum(x[i] // 7 + x[j] % 5 + x[i] // 4 + x[j] % -3 for j in range(i % 3))
    check_kernel(main, [x], [total, best, 7, 2])


def test_a_load_after_a_store_reads_its_own_element():
    @T.prim_func
    def main(X: T.Tensor((8,), "int32"), Y: T.Tensor((4,), "int32")):
        with T.Kernel(1, is_npu=True):
            a, b, one = T.alloc_ub((8,), "int32"), T.alloc_ub((8,), "int32"), T.alloc_ub((1,), "int32")
            T.copy(X, a)
            T.copy(X, b)
            a[2] = 100
            Y[0] = b[2]
            one[0] = 200
            Y[1] = a[5] + one[0]
            a[3] = 300
            a[X[3]] = 400
            Y[2] = a[3]
            Y[3] = a[2]

    check_kernel(main, [np.arange(8, dtype=np.int32)], [2, 205, 400, 100])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_scalar_math_and_conversions(dtype):
    @T.prim_func
    def main(X: T.Tensor((6,), dtype), Y: T.Tensor((6, 5), dtype)):
        with T.Kernel(1, is_npu=True):
            for i in T.serial(6):
                Y[i, 0] = X[i] * X[5 - i]
                Y[i, 1] = T.if_then_else(i > 0, T.log(X[i - 1]), T.cast(0, dtype))
                Y[i, 2] = T.sqrt(X[i])
                Y[i, 3] = T.max(T.exp(X[i]), T.cast(i, dtype))
                Y[i, 4] = T.cast(T.cast(X[i], "int32"), dtype)

    given = values(np.random.default_rng(1), 6, dtype, 0.5, 3)
    x, i = exact(given), np.arange(6)
    columns = [x * x[::-1], np.r_[0, np.log(x[:-1])], np.sqrt(x), np.maximum(np.exp(x), i), np.trunc(x)]
    check_kernel(main, [given], np.stack(columns, 1), rtol=2**-8 if dtype == "bfloat16" else 1e-6)


def test_bools_are_bytes_in_gm_and_can_be_read_from_a_mask():
    @T.prim_func
    def main(X: T.Tensor((10,), "float32"), F: T.Tensor((10,), "bool"), Y: T.Tensor((10,), "bool")):
        with T.Kernel(1, is_npu=True):
            x, mask = T.alloc_ub((10,), "float32"), T.alloc_ub((10,), "bool")
            T.copy(X, x)
            T.vcmp(x, 0, mask, "gt")
            for i in T.serial(10):
                if F[i]:
                    mask[i] = not mask[i]
            T.copy(mask, Y)

    rng = np.random.default_rng(2)
    x, flips = values(rng, 10, "float32"), values(rng, 10, "bool")
    check_kernel(main, [x, flips], (x > 0) ^ flips)


def test_names_and_messages_stay_text(capsys):
    message = 'a "quoted" \\ } line\nwith 中文 %0'

    @T.prim_func
    def 核(输入: T.Tensor((2, 3), "int32"), c0: T.Tensor((2, 3), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, _):
            cst = T.alloc_ub((2, 3), "int32")
            T.copy(输入, cst)
            T.print(cst, msg=message)
            T.print(cid, msg="block")
            T.copy(cst, c0)

    x = np.arange(70, 76, dtype=np.int32).reshape(2, 3)
    np.testing.assert_array_equal(tla.compile(核, out_idx=[-1])(x), x)
    printed = capsys.readouterr().out
    assert message in printed and "75" in printed
    assert_vendor_accepts(核)


def test_an_expansion_fits_beside_tiles_that_nearly_fill_ub():
    @T.prim_func
    def main(X: T.Tensor((92, 1024), "bfloat16"), Y: T.Tensor((92, 1024), "bfloat16")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((92, 1024), "bfloat16")
            T.copy(X, x)
            T.vtanh(x, x)
            T.vadd(x, x, x)
            T.copy(x, Y)

    x = values(np.random.default_rng(3), (92, 1024), "bfloat16")
    check_kernel(main, [x], 2 * np.tanh(exact(x)), rtol=2**-7)
