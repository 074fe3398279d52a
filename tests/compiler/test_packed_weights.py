"""Quotients and remainders of a lane in T.Parallel, as packed weights and their scales use them."""

import warnings

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts
from kernel_text import kernel_from

import ascend_sim
import tilelang_ascend as tla

A2, A5 = "Ascend910B1", "Ascend950PR_9589"
ROWS, WIDTH = 24, 256
NIBBLE = "((u8[i, j // 2] >> (4 * (j % 2))) & 15)"
# Each is stored as float16. NumPy evaluates the same text, on whole arrays of i and j.
UNPACKED = [
    NIBBLE,
    f"({NIBBLE} - 8) * scale[i, j // 128]",
    f"({NIBBLE} - u8[i, 3 + j // 32]) * scale[i, 5 + j // 32]",
    f"({NIBBLE} ^ 8) - 8",
    f"where({NIBBLE} > 7, {NIBBLE} - 16, {NIBBLE})",
    "(i8[i, j >> 1] << (28 - ((j & 1) << 2))) >> 28",
    "i8[i, j // 2] >> (4 * (j % 2))",
    "where(j % 2 == 0, u8[i, j // 2] & 15, u8[i, j // 2] >> 4)",
    "((i8[i, j % 128] >> (4 * (j // 128))) & 15) * scale[i, j // 64]",
    "(u8[i, j % 32 + j // 64 * 32] >> (4 * (j // 32 % 2))) & 15",
    "(u8[i, j // 4] >> (2 * (j % 4))) & 3",
    "(u8[i, j // 8] >> (7 - j % 8)) & 1",
    "(u16[i, j // 4] >> (4 * (j % 4))) & 15",
    "(i32[i, j // 8] >> (4 * (j % 8))) & 15",
    "(u32[i, j // 8] >> (4 * (j % 8 // 2 + j % 2 * 4))) & 15",
    "(i32[i, j // 16] >> (2 * (j % 16))) & 3",
    "((u8[i // 2, j] >> (4 * (i % 2))) & 15) * scale[i // 12, j]",
    "((i32[i // 8, j] >> (4 * (i % 8))) & 15) - ((i32[i // 16, j // 8] >> (4 * (j % 8))) & 15)",
    "u8[i % 5, j] + scale[0, j // 3]",
]


def sources():
    rng, shape = np.random.default_rng(0), (ROWS, WIDTH)
    kinds = {"u8": "uint8", "i8": "int8", "u16": "uint16", "i32": "int32", "u32": "uint32"}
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


@pytest.mark.parametrize(("chip", "values"), [(A2, UNPACKED), (A5, UNPACKED[1::4])], ids=[A2, A5])
def test_unpacking_gives_numpys_values_as_vector_code(chip, values):
    func, arrays = unpacking_kernel(values)
    for value, out in zip(values, compiled(func, chip)(*arrays, 0), strict=True):
        np.testing.assert_array_equal(out, expected(value), value)


def test_no_gather_takes_an_element_for_each_weight():
    func, _ = unpacking_kernel([NIBBLE, *UNPACKED[10:14], UNPACKED[16]])
    assert "vgather" not in tla.lower(func)
    assert_vendor_accepts(func)


def test_ragged_and_run_time_extents():
    values = [UNPACKED[number] for number in (2, 8, 13, 16)]
    func, arrays = unpacking_kernel(values, "T.min(n, 21), T.min(n, 251)")
    for n in (1, 19, 131, 300):
        for value, out in zip(values, compiled(func)(*arrays, n), strict=True):
            np.testing.assert_array_equal(out, expected(value, min(n, 21), min(n, 251)), value)


def test_a_run_time_start_is_checked_against_the_axis():
    value = "scale[i, n + j // 64]"
    func, arrays = unpacking_kernel([value])
    kernel = compiled(func)
    for n in (0, 13, 252):
        np.testing.assert_array_equal(kernel(*arrays, n)[0], expected(value, n=n))
    for n in (-1, 253):
        with pytest.raises(ascend_sim.KernelFault, match="out-of-bounds"):
            kernel(*arrays, n)
