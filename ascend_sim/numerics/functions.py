"""Elementwise functions that NumPy lacks, or defines otherwise than the hardware does."""

from __future__ import annotations

import math

import numpy as np

from ascend_target.dtypes import Array, as_unsigned

_erf = np.frompyfunc(math.erf, 1, 1)


def erf(x: Array) -> Array:
    return np.asarray(_erf(x)).astype(x.dtype)


def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def relu(x: Array) -> Array:
    return np.maximum(x, x.dtype.type(0))


def divide(a: Array, b: Array) -> Array:
    """Integers round towards zero. A zero divisor, as in a padding lane, gives 0."""
    if np.result_type(a).kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b


def power(a: Array, b: Array) -> Array:
    """A negative power of an integer is 1 / a**-b, rounded towards zero."""
    if np.result_type(a).kind == "f":
        return np.power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def multiply_high(a: Array, b: Array) -> Array:
    """The upper half of the double-width product of integers of up to 32 bits."""
    wide = np.uint64 if a.dtype.kind == "u" else np.int64
    return ((a.astype(wide) * b.astype(wide)) >> wide(a.itemsize * 8)).astype(a.dtype)


def multiply_high_unsigned(a: Array, b: Array) -> Array:
    return multiply_high(as_unsigned(a), as_unsigned(np.asarray(b))).view(a.dtype)


def bitwise(function: np.ufunc, *operands: Array) -> Array:
    """`function` on the bits of the operands, which may be floats."""
    dtype = operands[0].dtype
    if dtype.kind in "biu":
        return function(*operands)
    raw = f"uint{dtype.itemsize * 8}"
    return function(*(np.asarray(operand, dtype).view(raw) for operand in operands)).view(dtype)


def to_hf32(values: Array) -> Array:
    """Round f32 to the cube's HF32, which keeps 11 bits of the fraction, to nearest even."""
    bits = np.ascontiguousarray(values).view(np.uint32)
    rounded = (bits + np.uint32(0x7FF) + ((bits >> 12) & 1)) & np.uint32(0xFFFFF000)
    return np.where(np.isfinite(values), rounded.view(np.float32), values)


def exponent(x: Array) -> Array:
    """floor(log2(|x|)), as a float."""
    special = ~np.isfinite(x) | (x == 0)
    return np.where(special, np.log2(np.abs(x)), np.frexp(x)[1] - 1).astype(x.dtype)


def scale_by_power_of_two(x: Array, power: Array) -> Array:
    return np.ldexp(x, np.clip(np.nan_to_num(power), -(1 << 14), 1 << 14).astype(np.int32))
