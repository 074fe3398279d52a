"""Element types: how each is stored, and the wider type in which its arithmetic is done."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_NUMPY_NAMES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"si{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "index": "int64",
    "i1": "bool",
    "i4": "int8",
}
_ML_DTYPES = {"bf16": ("bfloat16", 16), "f8E4M3FN": ("float8_e4m3fn", 8), "f8E5M2": ("float8_e5m2", 8)}
_PACKED_BITS = {"i1": 1, "i4": 4}


@dataclass(frozen=True, eq=False)
class DType:
    """An element type, named as in MLIR. Types below 8 bits are packed, the first in the low bits."""

    name: str
    bits: int
    is_float: bool

    @cached_property
    def storage(self) -> np.dtype[Any]:
        if self.name in _ML_DTYPES:
            import ml_dtypes  # Takes a second, so only kernels with these types pay.

            return np.dtype(getattr(ml_dtypes, _ML_DTYPES[self.name][0]))
        return np.dtype(_NUMPY_NAMES[self.name])

    @cached_property
    def compute(self) -> np.dtype[Any]:
        """Narrow floats compute in f32. For + - * / and sqrt, rounding that again is exact."""
        return np.dtype(np.float32) if self.is_float and self.bits < 32 else self.storage

    @cached_property
    def raw(self) -> np.dtype[Any]:
        """The unsigned integer type that holds an element's bits."""
        return np.dtype(f"uint{max(self.bits, 8)}")


@cache
def dtype_of(name: str) -> DType:
    """The type that MLIR calls `name`. Raises KeyError if the simulator has none."""
    if name in _ML_DTYPES:
        return DType(name, _ML_DTYPES[name][1], True)
    storage = np.dtype(_NUMPY_NAMES[name])
    return DType(name, _PACKED_BITS.get(name, storage.itemsize * 8), storage.kind == "f")


def as_unsigned(values: Array) -> Array:
    return values.view(f"uint{values.itemsize * 8}") if values.dtype.kind == "i" else values
