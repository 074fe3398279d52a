"""Finds the model of an instruction by its name, such as `VADD.f32`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tools.library_judge.verdict import NotJudged

Model = Callable[..., int | None]

TYPES: dict[str, np.dtype[Any]] = {
    **{
        f"{sign}{bits}": np.dtype(f"{kind}{bits // 8}")
        for sign, kind in ("si", "uu", "bu")
        for bits in (8, 16, 32, 64)
    },
    "f16": np.dtype("f2"),
    "f32": np.dtype("f4"),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
TYPE = f"({'|'.join(TYPES)})"

_MODELS: list[tuple[re.Pattern[str], Model]] = []


def instruction(pattern: str) -> Callable[[Model], Model]:
    """The model gets the pattern's groups, then the core, then the instruction's operands as words.

    A dot in the pattern is a dot. A group that names an element type comes as its dtype.
    """

    def register(model: Model) -> Model:
        _MODELS.append((re.compile(pattern.replace(".", r"\."), re.IGNORECASE), model))
        return model

    return register


@functools.cache
def model_of(name: bytes) -> Model:
    for pattern, model in _MODELS:
        if match := pattern.fullmatch(name.decode()):
            return functools.partial(model, *(TYPES.get(part.lower(), part) for part in match.groups("")))
    raise NotJudged(f"the instruction {name.decode()} is not modelled")


def field(word: int, start: int, bits: int) -> int:
    return word >> start & (1 << bits) - 1


def scalar(word: int, dtype: np.dtype[Any]) -> np.ndarray:
    """The low bytes of a word, as one element."""
    return np.frombuffer(word.to_bytes(8, "little"), dtype, 1)


def bits_of(value: np.ndarray) -> int:
    return int.from_bytes(value.tobytes(), "little")


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)
