"""Calls as the ascendc_pto branch's launcher takes them: it passes addresses, and never looks at a size.

So its programs pass tensors that are larger than declared, or declare the largest that might come. Such a
tensor is passed flat, to a twin of the kernel. The kernel still sees the shape that it declared, and an
access is checked against the memory that is really there.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tvm import tirx

from tilelang_ascend.errors import ArgumentError, warn
from tilelang_ascend.runtime import matching, sizes
from tilelang_ascend.runtime.program import LaunchSignature
from tilelang_ascend.tile_ir import Space, dtype_of, new_buffer
from tilelang_ascend.tile_ir.annotations import KernelNotes


def misfits(signature: LaunchSignature, given: Mapping[int, Any]) -> frozenset[int]:
    """The positions of the contiguous tensors that have another number of elements than they should."""
    parameters = signature.parameters
    shapes = {
        i: tuple(x.shape) for i, x in given.items() if parameters[i].shape and hasattr(x, "is_contiguous")
    }
    scalars = {parameters[i].name: x for i, x in given.items() if isinstance(x, int)}
    values = matching.sizes_from(signature, shapes, scalars)
    if not set(signature.size_names) <= values.keys():
        return frozenset()
    try:
        wanted = {i: matching.declared_shape(parameters[i], values) for i in shapes}
    except ArgumentError:  # The call itself will say so.
        return frozenset()
    found = {i for i in shapes if math.prod(shapes[i]) != math.prod(wanted[i]) and given[i].is_contiguous()}
    known = scalars.keys() | _symbols(signature, shapes.keys() - found)
    found = {i for i in found if _symbols(signature, [i]) <= known and not parameters[i].strides}
    for i in sorted(found):
        warn(f"{parameters[i]} got a tensor of shape {shapes[i]}; as on a device, only its address is used")
    return frozenset(found)


def _symbols(signature: LaunchSignature, positions: Collection[int]) -> set[str]:
    shapes = (signature.parameters[i].shape or () for i in positions)
    return {name for shape in shapes for extent in shape for name in sizes.symbols_in(extent)}


def with_flat_parameters(func: tirx.PrimFunc, positions: Collection[int]) -> tirx.PrimFunc:
    def flat(tensor: Any) -> Any:
        length = tirx.Var(f"elements_of_{tensor.name}", "int32")
        return new_buffer(str(tensor.name), [length], dtype_of(tensor), Space.GM, tensor.span)

    declared = [flat(param) if i in positions else param for i, param in enumerate(func.params)]
    return KernelNotes(declared_params=tuple(declared)).added_to(func)


def flattened(given: Mapping[int, Any], positions: Collection[int]) -> Sequence[Any]:
    return [value.view(-1) if i in positions else value for i, value in given.items()]
