"""The 950's 8- and 4-bit formats, against values worked out from their bit fields."""

import ml_dtypes
import numpy as np
import pytest

import ascend_sim
from ascend_sim import vendor

CHIP = "Ascend950PR_9589"
STORAGE = {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2, "fp4": np.uint8}
FP8 = ["f8E4M3FN", "f8E5M2"]


def finite_sizes(name):
    """What each code without a sign would mean, if none stood for infinity or NaN."""
    exponent_bits, mantissa_bits = {"f8E4M3FN": (4, 3), "f8E5M2": (5, 2), "fp4": (2, 1)}[name]
    exponent, mantissa = np.divmod(np.arange(1 << exponent_bits + mantissa_bits), 1 << mantissa_bits)
    bias = (1 << exponent_bits - 1) - 1
    return ((exponent > 0) + mantissa / (1 << mantissa_bits)) * 2.0 ** (np.maximum(exponent, 1) - bias)


def meanings(name):
    """The value of each code, by the OCP microscaling specification."""
    sizes = finite_sizes(name)
    if name == "f8E4M3FN":
        sizes[127] = np.nan
    elif name == "f8E5M2":
        sizes[124], sizes[125:] = np.inf, np.nan
    return np.concatenate([sizes, -sizes])


def cast(values, source, target, mode="rint"):
    given, wanted = (f"tensor<{len(values)}x{name}>" for name in (source, target))
    text = f"""func.func @k(%x: {given}) -> {wanted} {{
        %e = tensor.empty() : {wanted}
        %y = hivm.hir.vcast ins(%x : {given}) outs(%e : {wanted}) round_mode = <{mode}> -> {wanted}
        return %y : {wanted}
    }}"""
    return ascend_sim.run(text, values, chip=CHIP).outputs[0]


@pytest.mark.parametrize("name", FP8)
def test_every_fp8_code_widens_exactly(name):
    widened = cast(np.arange(256, dtype=np.uint8).view(STORAGE[name]), name, "f32")
    np.testing.assert_array_equal(widened, meanings(name))
    assert np.signbit(widened[128])


@pytest.mark.parametrize("mode", ["rint", "round", "trunc"])
@pytest.mark.parametrize("name", FP8)
def test_fp8_rounding_at_every_tie_and_at_overflow(name, mode):
    # The last pair is the largest number and the code after it, to which a cast overflows.
    top = int(np.isfinite(meanings(name)[:128]).sum())
    lower, sizes = np.arange(top), finite_sizes(name).astype(np.float32)
    ties = (sizes[lower] + sizes[lower + 1]) / 2
    values = np.concatenate([sizes[lower], np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    at_tie = {"rint": lower + lower % 2, "round": lower + 1, "trunc": lower}[mode]
    codes = np.concatenate([lower, lower, at_tie, lower + (mode != "trunc")])
    if name == "f8E4M3FN" and mode != "rint":
        values, codes = values[values <= 448], codes[values <= 448]  # It has no infinity to round towards.
    actual = cast(np.concatenate([values, -values]), "f32", name, mode).view(np.uint8)
    np.testing.assert_array_equal(actual, np.concatenate([codes, codes + 128]))


def memref(shape, element, space):
    return f"memref<{'x'.join(map(str, shape))}x{element}, #hivm.address_space<{space}>>"


def product_kernel(name, m, k, n, scaled, plain_b):
    """C = A x B, with B stored as [k, n] if it is plain and otherwise as [n, k]. Unplanned."""
    element, width = ("i8", k // 2) if name == "fp4" else (name, k)
    inputs = {"a": ([m, width], element), "b": ([width, n] if plain_b else [n, width], element)}
    if scaled:
        inputs |= {"sa": ([m, k // 32], "i8"), "sb": ([n, k // 32], "i8")}
    lines = []
    for operand, (shape, dtype) in inputs.items():
        near, move = (
            memref(shape, dtype, "cbuf"),
            "load_scale" if operand[0] == "s" else "nd2nz {dst_continuous}",
        )
        lines.append(f"%l{operand} = memref.alloc() : {near}")
        lines.append(
            f"hivm.hir.{move} ins(%{operand} : {memref(shape, dtype, 'gm')}) outs(%l{operand} : {near})"
        )
    attributes = ["b_transpose"] * (not plain_b) + ["lhsFormat = 3 : i32, rhsFormat = 3 : i32"] * (
        name == "fp4"
    )
    parameters = ", ".join(f"%{operand}: {memref(*kind, 'gm')}" for operand, kind in inputs.items())
    total, result = memref([m, n], "f32", "cc"), memref([m, n], "f32", "gm")
    loads = "\n".join(lines)
    return f"""module attributes {{hacc.target = #hacc.target<"{CHIP}">}} {{
      func.func @k({parameters}, %c: {result}) attributes {{hacc.entry,
          hacc.function_kind = #hacc.function_kind<DEVICE>,
          hivm.func_core_type = #hivm.func_core_type<AIC>}} {{
        %true = arith.constant true
        %m = arith.constant {m} : index
        %k = arith.constant {width} : index
        %n = arith.constant {n} : index
        {loads}
        %total = memref.alloc() : {total}
        hivm.hir.{"mmadmxL1" if scaled else "mmadL1"} {{{", ".join(attributes)}}}
            ins({", ".join(f"%l{operand}" for operand in inputs)}, %true, %m, %k, %n
                : {", ".join(memref(*kind, "cbuf") for kind in inputs.values())}, i1, index, index, index)
            outs(%total : {total})
        hivm.hir.fixpipe {{dma_mode = #hivm.dma_mode<nz2nd>}} ins(%total : {total}) outs(%c : {result})
        return
      }}
    }}"""


def multiply(name, a, b, scales=(), lowered=False, plain_b=False):
    """The product of two matrices of codes."""
    (m, k), n = a.shape, len(b)
    text = product_kernel(name, m, k, n, bool(scales), plain_b)
    if lowered:
        text = vendor.lower_hivm(text, planned=False, chip=CHIP).hivm
    stored = [(x[:, ::2] | x[:, 1::2] << 4 if name == "fp4" else x).view(STORAGE[name]) for x in (a, b)]
    stored[1] = stored[1].T if plain_b else stored[1]
    c = np.zeros((m, n), np.float32)
    assert not ascend_sim.run(text, *stored, *scales, c, chip=CHIP).warnings
    return c


def one_per_row(name, rows):
    """Matrices with every code of a format, and with ones, all in column 1."""
    values = meanings(name)
    a, ones = np.zeros((rows, 64), np.uint8), np.zeros((16, 64), np.uint8)
    a[:, 1], ones[:, 1] = np.arange(rows) % len(values), np.flatnonzero(values == 1)[0]
    return a, ones


@pytest.mark.parametrize(
    ("name", "scaled"), [*((name, False) for name in FP8), *((name, True) for name in STORAGE)]
)
def test_the_cube_reads_every_code(name, scaled):
    a, ones = one_per_row(name, 256)
    scales = [np.full((len(x), 2), 127, np.uint8) for x in (a, ones)] * scaled
    np.testing.assert_array_equal(multiply(name, a, ones, scales)[:, 0], meanings(name)[a[:, 1]])
    np.testing.assert_array_equal(multiply(name, ones, a, scales[::-1])[0], meanings(name)[a[:, 1]])


def test_every_scale_code_is_a_power_of_two_or_nan():
    _, ones = one_per_row("fp4", 16)
    scales = np.stack([np.arange(256), np.full(256, 127)], axis=1).astype(np.uint8)
    actual = multiply("fp4", np.tile(ones, (16, 1)), ones, [scales, np.full((16, 2), 127, np.uint8)])
    np.testing.assert_array_equal(actual[:, 0], [*2.0 ** np.arange(-127, 128), np.nan])


@pytest.mark.parametrize(("lowered", "plain_b"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("name", STORAGE)
def test_each_scale_applies_to_its_32_elements(name, lowered, plain_b):
    rng, values = np.random.default_rng(0), meanings(name)
    a, b = (rng.choice(np.flatnonzero(abs(values) < 8), (rows, 192)).astype(np.uint8) for rows in (48, 32))
    scales = [rng.integers(124, 131, (len(x), 6), np.uint8) for x in (a, b)]
    left, right = (
        values[x] * np.repeat(2.0 ** (s - 127.0), 32, 1) for x, s in zip((a, b), scales, strict=True)
    )
    np.testing.assert_allclose(
        multiply(name, a, b, scales, lowered, plain_b), left @ right.T, rtol=1e-5, atol=1e-3
    )
