"""Quotients and remainders of a lane in T.Parallel, as packed weights and their scales use them."""

import warnings

import numpy as np
import pytest
from kernel_checks import check_kernel
from kernel_text import kernel_from

import ascend_sim
import tilelang_ascend as tla

A2, A5 = "Ascend910B1", "Ascend950PR_9589"
ROWS, WIDTH = 24, 256
NIBBLE = "((u8[i, j // 2] >> (4 * (j % 2))) & 15)"
# Each is stored as float16. NumPy evaluates the same text, on whole arrays of i and j.
UNPACKED = [
    f"({NIBBLE} - u8[i, 3 + j // 32]) * scale[i, 5 + j // 32]",
    f"(({NIBBLE} ^ 8) - 8) * scale[i, j // 128]",
    "(i8[i, j >> 1] << (28 - ((j & 1) << 2))) >> 28",
    "where(j % 2 == 0, u8[i, j // 2] & 15, i8[i, j // 2] >> 4)",
    "(i8[i, j % 128] >> (4 * (j // 128))) & 15",
    "((u8[i, j // 4] >> (2 * (j % 4))) & 3) + (~u8[i, j] >> 1)",
    "(u32[i, j // 8] >> (4 * (j % 8 // 2 + j % 2 * 4))) & 15",
    "((i32[i // 8, j] >> (4 * (i % 8))) & 15) * scale[i // 12, j]",
    "u8[i % 5, j] + scale[0, j // 3]",
]


def sources():
    rng, shape = np.random.default_rng(0), (ROWS, WIDTH)
    kinds = {"u8": "uint8", "i8": "int8", "i32": "int32", "u32": "uint32"}
    arrays = {name: rng.integers(0, 2**32, shape).astype(dtype) for name, dtype in kinds.items()}
    return arrays | {"scale": (2.0 ** rng.integers(-3, 3, shape)).astype(np.float16)}


def unpacking_kernel(values, extents=f"{ROWS}, {WIDTH}"):
    arrays = {name: x for name, x in sources().items() if any(f"{name}[" in value for value in values)}
    lines = [
        f"{name} = T.alloc_ub({x.shape}, {x.dtype.name!r}); T.copy({name.upper()}, {name})"
        for name, x in arrays.items()
    ]
    lines += [f'out = T.alloc_ub({ROWS, WIDTH}, "float16")']
    for number, value in enumerate(values):
        lines += ["T.clear(out)", f"for i, j in T.Parallel({extents}):", f"    out[i, j] = {value}"]
        lines += [f"T.copy(out, Out[{number}, :, :])"]
    parameters = {name.upper(): x for name, x in arrays.items()}
    parameters |= {"n": "int32", "Out": ((len(values), ROWS, WIDTH), "float16")}
    return kernel_from("\n".join(lines), parameters, where=tla.language.if_then_else), list(arrays.values())


def expected(value, rows=ROWS, width=WIDTH, n=0):
    i, j = np.indices((rows, width), np.int32)
    out = np.zeros((ROWS, WIDTH))
    out[:rows, :width] = eval(value, {"i": i, "j": j, "n": n, "where": np.where, **sources()})
    return out.astype(np.float16)


def compiled(func, chip=A2):
    with warnings.catch_warnings():
        warnings.simplefilter("error", tla.KernelWarning)
        return tla.compile(func, out_idx=[-1], chip=chip)


@pytest.mark.parametrize(("chip", "values"), [(A2, UNPACKED), (A5, UNPACKED[1:2])], ids=[A2, A5])
def test_unpacking_gives_numpys_values_as_vector_code(chip, values):
    func, arrays = unpacking_kernel(values)
    for value, out in zip(values, compiled(func, chip)(*arrays, 0), strict=True):
        np.testing.assert_array_equal(out, expected(value), value)


def test_ragged_and_run_time_extents():
    values = [f"{NIBBLE} * scale[i // 2, j // 32]", "u8[i // 8, j % 64]"]
    func, arrays = unpacking_kernel(values, "T.min(n, 21), T.min(n, 251)")
    kernel = compiled(func)
    for n in (1, 19, 131, 300):
        for value, out in zip(values, kernel(*arrays, n), strict=True):
            np.testing.assert_array_equal(out, expected(value, min(n, 21), min(n, 251)), value)


def test_the_vector_cores_share_weights_that_are_packed_down_the_columns():
    body = """
        x, w = T.alloc_shared((16, 64), "float16"), T.alloc_shared((64, 48), "float16")
        packed, scales = T.alloc_shared((32, 48), "uint8"), T.alloc_shared((64, 5), "float16")
        y = T.alloc_fragment((16, 48), "float32")
        T.copy(Scales, scales)
        for k in T.Pipelined(3):
            T.copy(Packed[k * 32, 0], packed)
            for i, j in T.Parallel(64, 48):
                w[i, j] = ((packed[i // 2, j] >> (4 * (i % 2))) & 15) * scales[i, k + 1]
            T.copy(X[0, k * 64], x)
            T.gemm(x, w, y, initC=k == 0)
        T.copy(y, Y)
    """
    rng = np.random.default_rng(0)
    x, scales = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((16, 192), (64, 5)))
    packed = rng.integers(0, 256, (96, 48), np.uint8)
    func = kernel_from(body, {"X": x, "Packed": packed, "Scales": scales, "Y": ((16, 48), "float32")})
    weights = np.stack([packed & 15, packed >> 4], 1).reshape(192, 48) * scales[:, 1:4].T.reshape(192, 1)
    check_kernel(func, [x, packed, scales], x.astype(np.float64) @ weights)
    text = tla.lower(func)
    assert "vgather" not in text and "memref.load" not in text and "64x48xi16" not in text


def test_a_run_time_start_is_checked_against_the_axis():
    value = "scale[i, n + j // 64]"
    func, arrays = unpacking_kernel([value])
    kernel = compiled(func)
    for n in (0, 13, 252):
        np.testing.assert_array_equal(kernel(*arrays, n)[0], expected(value, n=n))
    for n in (-1, 253):
        with pytest.raises(ascend_sim.KernelFault, match="out-of-bounds"):
            kernel(*arrays, n)


def test_repeated_rows_of_a_tensor_reach_the_cube_by_copies_alone():
    body = """
        a, c = T.alloc_L1((32, 16), "float16"), T.alloc_L0C((32, 32), "float32")
        for i, j in T.Parallel(32, 16):
            a[i, j] = X[i // 2, j]
        T.gemm(a, a, c, initC=True, b_transpose=True)
        T.copy(c, Y)
    """
    x = sources()["scale"][:16, :16].copy()
    func, rows = kernel_from(body, {"X": x, "Y": ((32, 32), "float32")}), x.astype(np.float64).repeat(2, 0)
    np.testing.assert_array_equal(compiled(func)(x), rows @ rows.T)
    assert "address_space<ub>" not in tla.lower(func)
