"""A kernel as a `torch.library` custom op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilelang_ascend.errors import ArgumentError
from tilelang_ascend.runtime import sizes
from tilelang_ascend.runtime.program import LaunchSignature, Parameter


def register(
    name: str, signature: LaunchSignature, out_idx: Sequence[int], launch: Callable[..., Any]
) -> Any:
    """`launch` takes the op's arguments and returns the list of outputs."""
    if name.count("::") != 1:
        raise ArgumentError(f"an op's name is namespace::name, not {name!r}")
    inputs = [p for i, p in enumerate(signature.parameters) if i not in out_idx and not p.is_workspace]
    outputs = [signature.parameters[i] for i in out_idx]
    # The user's names may be keywords of the schema language, so positions stand in for them.
    declared = ", ".join(f"{_schema_type(p, i)} arg{i}" for i, p in enumerate(inputs))
    schema = f"({declared}) -> ({', '.join(['Tensor'] * len(outputs))})"

    def packed(results: list[torch.Tensor]) -> Any:
        return results[0] if len(results) == 1 else tuple(results) or None

    def fake(*args: Any) -> Any:
        values = {}
        for parameter, arg in zip(inputs, args, strict=True):
            if parameter.shape is None:
                values[parameter.name] = arg
            elif len(parameter.shape) == arg.ndim:
                values |= {
                    e: n for e, n in zip(parameter.shape, arg.shape, strict=True) if isinstance(e, str)
                }
        shapes = [[sizes.evaluate(extent, values) for extent in p.shape or ()] for p in outputs]
        return packed(
            [torch.empty(s, dtype=getattr(torch, p.dtype)) for p, s in zip(outputs, shapes, strict=True)]
        )

    mutated = [f"arg{i}" for i, parameter in enumerate(inputs) if parameter.written]
    op = torch.library.custom_op(
        name, lambda *args: packed(launch(*args)), mutates_args=mutated, schema=schema
    )
    op.register_fake(fake)
    return op


def _schema_type(parameter: Parameter, position: int) -> str:
    if parameter.shape is not None:
        return f"Tensor(a{position}!)" if parameter.written else "Tensor"
    return "float" if "float" in parameter.dtype else "bool" if parameter.dtype == "bool" else "SymInt"
