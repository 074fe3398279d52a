"""HiF8, Huawei's 8-bit float. HIVM has no such type, so `passes/decode_hif8.py` computes on its codes.

From the top, a code has a sign, a prefix, the exponent's sign, the rest of the exponent and a mantissa. The
larger the exponent's size, the shorter the mantissa. A number's *steps* are 8 times the size of its
exponent, plus its mantissa in eighths.
"""

from __future__ import annotations

import bisect
import math

import tvm_ffi

#: Only front ends see it, so the width that TVM gives it does not matter.
HIF8 = "custom[hifloat8]"

_TYPE_CODE = 150  # DLPack leaves those above 128 to custom types.
for _what, _table in (("code", {"hifloat8": _TYPE_CODE}), ("name", {_TYPE_CODE: "hifloat8"})):
    tvm_ffi.register_global_func(f"dtype.get_custom_type_{_what}", _table.__getitem__, override=True)

SIGN, INFINITY = 0x80, 0x6F  # The sign alone is NaN.
AT_INFINITY = 1.5 * 2**15  # what its code would mean otherwise
LEAST_EXPONENT = -23  # The codes 1 to 7 are the powers of two above it.

#: For each prefix with a positive exponent: its first code, that code's steps, and the steps between codes.
RANGES = ((8, 0, 1), (32, 16, 1), (64, 32, 2), (96, 64, 4))


def _positive_values() -> dict[float, int]:
    codes = {0.0: 0} | {2.0 ** (LEAST_EXPONENT + code): code for code in range(1, 8)}
    for first, start, stride in RANGES:
        for offset in range(16):
            exponent, mantissa = divmod(start + stride * offset, 8)
            codes[2.0**-exponent * (1 + mantissa / 8)] = first + offset + (8 if first < 32 else 16)
            codes[2.0**exponent * (1 + mantissa / 8)] = first + offset
    return dict(sorted(codes.items()))


_CODES = _positive_values()
_VALUES = {code: value for value, code in _CODES.items()} | {INFINITY: math.inf}


def value_of_code(code: float) -> float:
    return math.nan if code == SIGN else _VALUES[int(code) % SIGN] * (-1 if code > SIGN else 1)


def code_of_value(x: float) -> float:
    if math.isnan(x):
        return SIGN
    values, size = list(_CODES), min(abs(x), AT_INFINITY)
    above = max(bisect.bisect_left(values, size), 1)
    code = _CODES[values[above - (2 * size < values[above - 1] + values[above])]]
    return code + SIGN * (x < 0 and code > 0)
