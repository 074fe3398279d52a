"""Match a call's arguments to a kernel's parameters, and work out its dynamic sizes."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
    contents: dict[int, np.ndarray] = field(default_factory=dict)
    """For an estimate, whose `arguments` have shapes in place of arrays: the tensors that it was given."""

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


def bind_named(signature: LaunchSignature, named: Mapping[str, Any]) -> BoundCall:
    """A launch to estimate. It gets the scalars, the sizes and a few of the tensors, all by name."""
    sizes_named = [Parameter(name, "int32", None, False) for name in signature.size_names]
    known = {p.name: p for p in (*sizes_named, *signature.parameters)}
    if unknown := sorted(named.keys() - known.keys()):
        raise ArgumentError(
            f"{signature.name} has no size {unknown[0]!r}, nor such a parameter; it has {', '.join(known)}"
        )
    # A float never steers a loop or an address in practice, so it may be left out.
    floats = {p.name: 1.0 for p in signature.parameters if p.shape is None and "float" in p.dtype}
    given = {x: _checked(replace(known[x], written=False), value) for x, value in {**floats, **named}.items()}
    tensors = {i: given[p.name] for i, p in enumerate(signature.parameters) if p.shape and p.name in given}
    scalars = {name: value for name, value in given.items() if known[name].shape is None}
    values = _sizes_from(signature, tensors, scalars)
    if missing := [name for name, p in known.items() if p.shape is None and name not in values]:
        example = ", ".join(f"{name}=4096" for name in missing)
        raise ArgumentError(f"{signature.name} needs {', '.join(missing)}", hint=f"call estimate({example})")
    call = BoundCall(_evaluate(signature.blocks, values), sizes=values)
    for i, parameter in enumerate(signature.parameters):
        if parameter.shape is None:
            call.arguments.append(values[parameter.name])
            continue
        shape = _shape(parameter, values)
        passed = (math.prod(shape),) if parameter.is_dynamic and not signature.shaped else shape
        call.arguments.append(passed)
        if parameter.name in given:
            _check_shape(parameter, shape, given[parameter.name], values)
            call.contents[i] = given[parameter.name].reshape(passed)
    call.arguments += [values[name] for name in signature.symbols]
    return call


def random_arguments(
    parameters: Sequence[Parameter], kind: str, given: Mapping[str, Any] | None = None
) -> list[Any]:
    """`given` has sizes by name, and arguments that are not to be made up."""
    if kind not in _KINDS:
        raise ArgumentError(f"{kind!r} is not a kind of input; the kinds are {', '.join(_KINDS)}")
    rng, given = np.random.default_rng(0), given or {}
    arrays = []
    for parameter in parameters:
        if parameter.name in given:
            value = given[parameter.name]
            arrays.append(value if parameter.shape is None else np.array(as_numpy(value)))
            continue
        if parameter.shape is None or any(sizes.symbols_in(x) - given.keys() for x in parameter.shape):
            hint = "pass your own inputs; autotune takes them from supply_prog"
            raise ArgumentError(f"no input can be made up for {parameter}", hint=hint)
        shape = _shape(parameter, given)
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
    pairs = [(signature.parameters[i], value) for i, value in given.items()]
    values = _sizes_from(signature, given, {p.name: value for p, value in pairs if isinstance(value, int)})
    if missing := [name for name in signature.size_names if name not in values]:
        shapes = "; ".join(f"{p} got {value.shape}" for p, value in pairs if p.is_dynamic)
        raise ArgumentError(
            f"the size {missing[0]} does not follow from the arguments: {shapes or 'no input has it'}",
            hint="pass arrays of the declared shapes, and give each size to an axis of an input",
        )
    return values


def _sizes_from(
    signature: LaunchSignature, given: Mapping[int, Any], known: Mapping[str, int]
) -> dict[str, int]:
    """Each symbol from an axis where the ranks agree, and only failing that from an element count."""
    pairs, values = [(signature.parameters[i], value) for i, value in given.items()], dict(known)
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
    while solved := next(filter(None, (sizes.solve(s, n, values) for s, n in by_axis + by_count)), None):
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
