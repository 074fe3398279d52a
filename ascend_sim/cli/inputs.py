"""From the words of a command line to a kernel's arguments."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array, dtype_of
from ascend_sim.engine import convention
from ascend_sim.engine.convention import UserArgument
from ascend_sim.errors import UnsupportedError
from ascend_sim.mlir import MemRefType, Op

MAX_ARRAY_BYTES = 1 << 32
"""The largest array that the command makes up."""

_SHAPE = re.compile(r"[0-9]+([x,][0-9]+)*")


@dataclass(frozen=True)
class Argument:
    """What the command line says of one parameter: a `path`, a `shape` or a `number`."""

    parameter: UserArgument
    path: str | None = None
    shape: tuple[int, ...] | None = None
    number: int | float | None = None
    is_implied: bool = False
    """Whether it was left off the end."""

    def value(self, rng: np.random.Generator | None) -> Any:
        """The number or the array. Without a file, it holds zeros unless there is an `rng`."""
        if self.path is not None:
            return read_array(self.path, _storage(self.parameter))
        return self.number if self.shape is None else _make(self.parameter, self.shape, rng)


def label(parameter: UserArgument) -> str:
    sizes = "".join(f"{'?' if size is None else size}x" for size in parameter.shape or ())
    return f"{parameter.name}: {sizes}{parameter.dtype}"


def match(halves: Sequence[Op], words: Sequence[str], needs_sizes: bool) -> list[Argument]:
    """Pair words with the parameters of a kernel, which is one function or the two halves of a mixed one."""
    parameters = [convention.parameter(value) for value in convention.user_arguments(halves[0])]
    signature = f"the kernel takes ({', '.join(map(label, parameters))})"
    if len(words) > len(parameters):
        raise ValueError(f"{len(words)} arguments were given, but {signature}")
    scalars = [parameter for parameter in parameters if parameter.shape is None]
    if len(words) == len(scalars) and all(number_in(word) is not None for word in words):
        given = iter(words)
        words = [next(given) if parameter in scalars else "" for parameter in parameters]
    arguments = []
    for index, parameter in enumerate(parameters):
        word = words[index] if index < len(words) else ""
        if parameter.shape is None:
            if (number := number_in(word)) is None:
                raise ValueError(
                    f"{label(parameter)} needs a number{f', not {word!r}' * bool(word)}; {signature}"
                )
            arguments.append(Argument(parameter, number=number))
        elif _SHAPE.fullmatch(word):
            arguments.append(Argument(parameter, shape=tuple(map(int, re.split("[x,]", word)))))
        elif word not in ("", "_"):
            arguments.append(Argument(parameter, path=word))
        else:
            shape = declared_shape(halves, index)
            if shape is None and needs_sizes:
                raise ValueError(
                    f"{label(parameter)} needs a .npy file or a shape such as 64x128; {signature}"
                )
            arguments.append(Argument(parameter, shape=shape, is_implied=not word))
    return arguments


def declared_shape(halves: Sequence[Op], index: int) -> tuple[int, ...] | None:
    """The static shape of a user's argument, or of the casts through which a flat pointer is used."""
    values = [value for half in halves for value in convention.user_arguments(half)[index : index + 1]]
    shapes = [convention.parameter(values[0]).shape or ()]
    if shapes == [(None,)]:
        users = [op for half in halves for op in half.walk() if any(value in op.operands for value in values)]
        if not users:
            return (1,)
        if all(op.name == "memref.reinterpret_cast" for op in users):
            shapes = [_extent(op.result.type) for op in users]
    static = [tuple(size for size in shape if size is not None) for shape in shapes]
    return max(static, key=math.prod) if static == shapes else None


def _extent(view: Any) -> tuple[int | None, ...]:
    """The shape of an array that holds all of a view."""
    assert isinstance(view, MemRefType)
    sizes: Any = view.shape
    strides: Any = view.strides
    if None in (*sizes, *strides) or view.offset is None:
        return (None,)
    reach = view.offset + 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return view.shape if reach == math.prod(sizes) else (reach,)


def number_in(word: str) -> int | float | None:
    for convert in (int, lambda text: int(text, 0), float, {"true": 1, "false": 0}.__getitem__):
        try:
            return convert(word)
        except (ValueError, KeyError):
            continue
    return None


def _storage(parameter: UserArgument) -> np.dtype[Any]:
    try:
        return dtype_of(parameter.dtype).storage
    except KeyError:
        raise UnsupportedError(f"the type of {label(parameter)} is not supported") from None


def read_array(path: str, storage: np.dtype[Any] | None) -> Array:
    """`storage` is the type that the file is meant to have."""
    with open(path, "rb") as file:
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # A damaged header fails in many ways.
            raise ValueError(f"{path} is not a .npy file of numbers: {error}") from None
    # NumPy saves bf16 and fp8, which it has no names for, as plain bytes.
    if array.dtype.kind == "V" and not array.dtype.names and storage is not None:
        is_extension = storage.name.startswith(("bfloat", "float8")) and array.itemsize == storage.itemsize
        array = array.view(storage) if is_extension else array
    return np.array(array, array.dtype.newbyteorder("="), order="C", copy=None)


def _make(parameter: UserArgument, shape: tuple[int, ...], rng: np.random.Generator | None) -> Array:
    storage = _storage(parameter)
    if math.prod(shape) * storage.itemsize > MAX_ARRAY_BYTES:
        raise UnsupportedError(f"{label(parameter)} would take more than {MAX_ARRAY_BYTES:,} bytes")
    if rng is None:
        return np.zeros(shape, storage)
    if dtype_of(parameter.dtype).is_float:
        return np.asarray(rng.standard_normal(shape, np.float32)).astype(storage, copy=False)
    # Small and positive, since an integer is often an index, a length or a divisor.
    low, high = (0, 2) if storage.kind == "b" else (1, 8)
    return np.asarray(rng.integers(low, high, shape, np.int8)).astype(storage)
