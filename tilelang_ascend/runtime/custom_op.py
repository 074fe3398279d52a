"""A kernel, or several variants of one, as a `torch.library` custom op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilelang_ascend.errors import ArgumentError
from tilelang_ascend.runtime import matching, sizes
from tilelang_ascend.runtime.program import LaunchSignature, Parameter

Call = tuple[LaunchSignature, Sequence[int]]
"""A signature, and its `out_idx`."""


def register(name: str, variants: Sequence[Call], launch: Callable[..., Any], device: str) -> Any:
    """`launch` takes the op's arguments and returns the list of outputs. The variants are called alike.

    The outputs are on the inputs' device, or on `device` if no input is a tensor.
    """
    if name.count("::") != 1:
        raise ArgumentError(f"an op's name is namespace::name, not {name!r}")

    def packed(results: list[torch.Tensor]) -> Any:
        return results[0] if len(results) == 1 else tuple(results) or None

    def fake(*args: Any) -> Any:
        fitting = (each for each in variants if len(variants) == 1 or _fits(each, args))
        if (chosen := next(fitting, None)) is None:
            raise ArgumentError(f"no variant of {name} takes these arguments")
        values = _sizes(chosen, args)
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        like = tensors[0] if tensors else torch.empty(0, device=device)
        outputs = [chosen[0].parameters[i] for i in chosen[1]]
        return packed([_empty(parameter, values, like) for parameter in outputs])

    mutated = [f"arg{i}" for i, parameter in enumerate(_inputs(variants[0])) if parameter.written]
    op = torch.library.custom_op(
        name, lambda *args: packed(launch(*args)), mutates_args=mutated, schema=_schema(variants[0])
    )
    op.register_fake(fake)
    return op


def _inputs(call: Call) -> list[Parameter]:
    signature, out_idx = call
    return [p for i, p in enumerate(signature.parameters) if i not in out_idx and not p.is_workspace]


def _sizes(call: Call, args: Sequence[Any]) -> dict[str, Any]:
    """The value of each size. One that is a whole axis or a scalar stays symbolic."""
    pairs, values = list(zip(_inputs(call), args, strict=True)), {}
    for parameter, arg in pairs:
        if parameter.shape is None:
            values[parameter.name] = arg
        elif len(parameter.shape) == arg.ndim:
            declared = (*parameter.shape, *(parameter.strides or ()))
            axes = zip(declared, (*arg.shape, *arg.stride()), strict=False)
            values = {extent: n for extent, n in axes if isinstance(extent, str)} | values
    signature = call[0]
    needed = {
        name for p in signature.parameters for extent in p.shape or () for name in sizes.symbols_in(extent)
    }
    if needed <= values.keys():
        return values
    shapes = {
        signature.parameters.index(p): tuple(map(int, x.shape)) for p, x in pairs if p.shape is not None
    }
    return matching.sizes_from(signature, shapes, values)


def _shape(parameter: Parameter, values: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(sizes.evaluate(extent, values) for extent in parameter.shape or ())


def _empty(parameter: Parameter, values: dict[str, Any], like: torch.Tensor) -> torch.Tensor:
    shape, dtype = _shape(parameter, values), getattr(torch, parameter.dtype)
    if not parameter.strides:
        return like.new_empty(shape, dtype=dtype)
    values = matching.contiguous_where_free([parameter], values)
    return like.new_empty_strided(shape, [sizes.evaluate(x, values) for x in parameter.strides], dtype=dtype)


def _fits(call: Call, args: Sequence[Any]) -> bool:
    """Comparing a symbolic size leaves a guard, so `torch.compile` traces again for another variant."""
    tensors = [(p, arg) for p, arg in zip(_inputs(call), args, strict=True) if p.shape is not None]
    if any(arg.dtype != getattr(torch, p.dtype) or arg.ndim != len(p.shape or ()) for p, arg in tensors):
        return False
    values = _sizes(call, args)
    try:
        return all(tuple(arg.shape) == _shape(p, values) for p, arg in tensors) and all(
            extent <= 1 or given == sizes.evaluate(stride, values)
            for p, arg in tensors
            for extent, given, stride in zip(arg.shape, arg.stride(), p.strides or (), strict=False)
        )
    except (KeyError, ZeroDivisionError):
        return False


def _schema(call: Call) -> str:
    # The user's names may be keywords of the schema language, so positions stand in for them.
    declared = ", ".join(f"{_schema_type(p, i)} arg{i}" for i, p in enumerate(_inputs(call)))
    return f"({declared}) -> ({', '.join(['Tensor'] * len(call[1]))})"


def _schema_type(parameter: Parameter, position: int) -> str:
    if parameter.shape is not None:
        return f"Tensor(a{position}!)" if parameter.written else "Tensor"
    return "float" if "float" in parameter.dtype else "bool" if parameter.dtype == "bool" else "SymInt"
