"""Match a call's arguments to a kernel's parameters, and work out its dynamic sizes."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ascend_sim.arrays import keeps_rows
from tilelang_ascend.errors import ArgumentError, warn
from tilelang_ascend.runtime import blanks, sizes
from tilelang_ascend.runtime.arrays import as_numpy, is_torch, new_output, numpy_dtype
from tilelang_ascend.runtime.overlaps import dense_arrays
from tilelang_ascend.runtime.program import LaunchSignature, Parameter

_INT32_MAX = 2**31 - 1
_KINDS = ("Auto", "Uniform", "Normal", "Randn", "Integer", "Zero", "One")


@dataclass
class BoundCall:
    """What a launcher gets for one launch."""

    blocks: int
    arguments: list[Any] = field(default_factory=list)
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The values of the symbols and of the integer parameters."""
    outputs: dict[int, Any] = field(default_factory=dict)
    """The arrays made for `out_idx`, by parameter position."""
    staged: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """Written arguments that were not contiguous, each with its contiguous copy."""
    tags: dict[int, int] = field(default_factory=dict)
    """For the arguments that may hold unwritten memory of `torch.empty`, their tags in `blanks`."""

    def write_back(self) -> None:
        for original, copy in self.staged:
            original[...] = copy.reshape(original.shape)


def bind(
    signature: LaunchSignature, out_idx: Sequence[int], args: Sequence[Any], like: Any = None
) -> BoundCall:
    """Check `args`, and make the outputs, in the library of the first torch argument or of `like`."""
    positions = [i for i in range(len(signature.parameters)) if i not in out_idx]
    if len(args) != len(positions):
        expected = ", ".join(str(signature.parameters[i]) for i in positions)
        returned = ", ".join(signature.parameters[i].name for i in out_idx)
        raise ArgumentError(
            f"{signature.name} takes {len(positions)} arguments ({expected}), but got {len(args)}",
            hint=f"out_idx makes and returns {returned}" if returned else "pass outputs too, or set out_idx",
        )
    given = {i: _checked(signature.parameters[i], arg) for i, arg in zip(positions, args, strict=True)}
    values = _solve_sizes(signature, given)
    like = next((arg for arg in args if is_torch(arg)), like)
    call = BoundCall(_evaluate(signature.blocks, values), sizes=values)
    call.tags = {
        i: tag for i, arg in zip(positions, args, strict=True) if (tag := blanks.tag_of_argument(arg))
    }
    shapes = {i: _shape(p, values) for i, p in enumerate(signature.parameters) if p.shape is not None}
    for i, shape in shapes.items():
        if i not in given:
            call.outputs[i] = new_output(shape, signature.parameters[i].dtype, like)
            given[i] = as_numpy(call.outputs[i])
        _check_shape(signature.parameters[i], shape, given[i], values)
    for i, dense in zip(
        shapes, dense_arrays([(signature.parameters[i], given[i]) for i in shapes]), strict=True
    ):
        parameter = signature.parameters[i]
        if parameter.written and dense is not given[i]:
            call.staged.append((given[i], dense))
        given[i] = dense.reshape(-1 if parameter.is_dynamic and not signature.shaped else shapes[i])
    call.arguments = [given[i] for i in range(len(signature.parameters))]
    call.arguments += [values[name] for name in signature.symbols]
    return call


def bind_scalars(signature: LaunchSignature, named: Mapping[str, Any]) -> BoundCall:
    """A launch without data: only the scalar parameters and the sizes, by name."""
    scalars = [p for p in signature.parameters if p.shape is None]
    scalars += [Parameter(name, "int32", None, False) for name in signature.size_names]
    names = [p.name for p in scalars]
    if unknown := sorted(named.keys() - set(names)):
        raise ArgumentError(
            f"{signature.name} has no size {unknown[0]!r}; it has {', '.join(names) or 'none'}"
        )
    # A float never steers a loop or an address in practice, so it may be left out.
    values = {p.name: 1.0 for p in scalars if "float" in p.dtype} | dict(named)
    if missing := [name for name in names if name not in values]:
        example = ", ".join(f"{name}=4096" for name in missing)
        raise ArgumentError(f"{signature.name} needs {', '.join(missing)}", hint=f"call estimate({example})")
    checked = {p.name: _scalar(p, values[p.name]) for p in scalars}
    shapes = {p.name: _shape(p, checked) for p in signature.parameters if p.shape is not None}
    known = checked | shapes if signature.shaped else checked  # a shape stands for a tensor that carries it
    order = [*(p.name for p in signature.parameters), *signature.symbols]
    return BoundCall(_evaluate(signature.blocks, checked), [known[x] for x in order if x in known], checked)


def random_arguments(parameters: Sequence[Parameter], kind: str) -> list[np.ndarray]:
    if kind not in _KINDS:
        raise ArgumentError(f"{kind!r} is not a kind of input; the kinds are {', '.join(_KINDS)}")
    rng = np.random.default_rng(0)
    arrays = []
    for parameter in parameters:
        if parameter.shape is None or parameter.is_dynamic:
            hint = "pass your own inputs; autotune takes them from supply_prog"
            raise ArgumentError(f"no input can be made up for {parameter}", hint=hint)
        shape = _shape(parameter, {})
        if kind in ("Zero", "One"):
            values = np.full(shape, kind == "One")
        elif kind == "Integer" or "float" not in parameter.dtype:
            values = rng.integers(0 if parameter.dtype.startswith(("uint", "bool")) else -2, 3, shape)
        elif kind in ("Normal", "Randn"):
            values = rng.standard_normal(shape, np.float32)
        else:
            values = rng.random(shape, np.float32) * 2 - 1
        arrays.append(np.asarray(values).astype(numpy_dtype(parameter.dtype)))
    return arrays


def _checked(parameter: Parameter, value: Any) -> Any:
    if parameter.shape is None:
        return _scalar(parameter, value)
    array = as_numpy(value)
    if array is None:
        raise ArgumentError(f"{parameter} needs an array, but got {type(value).__name__}")
    if array.dtype != numpy_dtype(parameter.dtype):
        raise ArgumentError(
            f"{parameter} got an array of {array.dtype}", hint=f"convert it to {parameter.dtype} first"
        )
    if parameter.written and not array.flags.writeable:
        raise ArgumentError(f"the kernel writes {parameter}, but its array is read-only", hint="pass a copy")
    return array


def _scalar(parameter: Parameter, value: Any) -> Any:
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    is_float = "float" in parameter.dtype
    kind: type = numbers.Real if is_float else numbers.Integral
    if not issubclass(type(value), kind):
        wanted = "a number" if is_float else "an integer"
        raise ArgumentError(f"{parameter} needs {wanted}, but got {type(value).__name__}")
    if is_float:
        return float(value)
    if parameter.dtype == "bool":
        return bool(value)
    limits = np.iinfo(parameter.dtype)
    if not limits.min <= int(value) <= limits.max:
        raise ArgumentError(f"{parameter} cannot hold {value}")
    return int(value)


def _solve_sizes(signature: LaunchSignature, given: Mapping[int, Any]) -> dict[str, int]:
    """Each symbol from an axis where the ranks agree, and only failing that from an element count."""
    pairs = [(signature.parameters[i], value) for i, value in given.items()]
    values = {p.name: value for p, value in pairs if isinstance(value, int)}
    by_axis: list[tuple[sizes.Size, int]] = []
    by_count: list[tuple[sizes.Size, int]] = []
    for parameter, array in pairs:
        if parameter.shape is None or not parameter.is_dynamic:
            continue
        axes = list(zip(parameter.shape, array.shape, strict=False))
        if array.ndim == len(parameter.shape) and all(e == n for e, n in axes if isinstance(e, int)):
            by_axis += axes
        by_count.append((functools.reduce(lambda a, b: ("*", a, b), parameter.shape), array.size))
    for size, target in by_axis:
        if isinstance(size, str):
            values.setdefault(size, target)
    while missing := [name for name in signature.size_names if name not in values]:
        solved = next(filter(None, (sizes.solve(s, n, values) for s, n in by_axis + by_count)), None)
        if solved is None:
            shapes = "; ".join(f"{p} got {value.shape}" for p, value in pairs if p.is_dynamic)
            raise ArgumentError(
                f"the size {missing[0]} does not follow from the arguments: {shapes or 'no input has it'}",
                hint="pass arrays of the declared shapes, and give each size to an axis of an input",
            )
        values |= solved
    return values


def _evaluate(size: sizes.Size, values: Mapping[str, int]) -> int:
    try:
        return sizes.evaluate(size, values)
    except ZeroDivisionError:
        raise ArgumentError(f"{sizes.show(size)} divides by zero{_where(values)}") from None


def _shape(parameter: Parameter, values: Mapping[str, int]) -> tuple[int, ...]:
    shape = tuple(_evaluate(extent, values) for extent in parameter.shape or ())
    if not all(0 <= extent <= _INT32_MAX for extent in shape):
        raise ArgumentError(f"{parameter} would have the shape {shape}{_where(values)}")
    return shape


def _check_shape(
    parameter: Parameter, shape: tuple[int, ...], array: np.ndarray, values: Mapping[str, int]
) -> None:
    if array.shape == shape:
        return
    problem = f"{parameter} got an array of shape {array.shape}"
    if array.size != math.prod(shape):
        raise ArgumentError(f"{problem}, but needs {shape}{_where(values) if parameter.is_dynamic else ''}")
    if not keeps_rows(array.shape, shape):
        raise ArgumentError(
            f"{problem}, whose rows would be scrambled as {shape}",
            hint="transpose it, or reshape it if its elements really are in that order",
        )
    warn(f"{problem}; its elements are viewed as {shape}")


def _where(values: Mapping[str, int]) -> str:
    return " with " + ", ".join(f"{name} = {value}" for name, value in values.items()) if values else ""
