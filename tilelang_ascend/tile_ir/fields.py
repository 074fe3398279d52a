"""Reading the fields of typed records back from TIR, where any value can stand under any name."""

from __future__ import annotations

import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import tvm_ffi


def plain(value: Any) -> Any:
    """With Python's containers and strings in place of TVM's."""
    if isinstance(value, tvm_ffi.Array):
        return tuple(plain(item) for item in value)
    if isinstance(value, tvm_ffi.Map):
        return {str(key): plain(item) for key, item in value.items()}
    return str(value) if isinstance(value, str) else value


def type_test(hint: Any) -> tuple[Callable[[Any], bool], str]:
    """A test of whether a value has an annotated type, and that type in words."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return lambda value: isinstance(value, str) and value in parts, f"one of {', '.join(parts)}"
    if origin is None or origin is Annotated:
        kind, words = (hint, f"of type {hint.__name__}") if origin is None else (parts[0], parts[-1])
        kinds = kind | np.integer if issubclass(int, kind) else kind
        return lambda value: isinstance(value, kinds), words
    fits, wanted = type_test(parts[origin is dict])
    if origin is tuple:
        return lambda value: isinstance(value, tuple) and all(map(fits, value)), f"a tuple, each {wanted}"
    if origin is dict:
        return (
            lambda value: isinstance(value, dict) and all(map(fits, value.values())),
            f"a map, each {wanted}",
        )
    other, _ = type_test(parts[1])  # a union of two
    return lambda value: fits(value) or other(value), wanted
