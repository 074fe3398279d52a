"""Registers functions on arrays as ops. Each gets the op, and its operands by group name.

A group of one operand is an array, or None if it is optional and absent; a variadic one is a list.
Scalars have no axes. A memref is read first, and one that is a destination is written afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.memory import any_of
from ascend_sim.engine.tensor_form import partial
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.mlir import DYNAMIC, MemRefType, Op, ShapedType, Value
from ascend_sim.mlir.ir import OPERAND_GROUPS
from ascend_sim.tensor.buffers import access
from ascend_sim.tensor.values import (
    as_array,
    as_result,
    element_type,
    empty,
    require_defined,
    require_same_shape,
    undefined_lanes,
)

Function = Callable[[Op, SimpleNamespace], Any]
#: From an op and its operands, as the engine holds them, to its results or destinations.
Evaluate = Callable[[Op, Sequence[Any]], Sequence[Any]]


def emit(
    t: Translator,
    op: Op,
    evaluate: Evaluate,
    operands: Sequence[Value] | None = None,
    destinations: Sequence[Value] = (),
    unread: Sequence[Value] = (),
) -> None:
    """Write the code for `op`. Of the destinations in `unread`, only the shape matters."""
    arguments = []
    operands = op.operands if operands is None else operands
    for value in operands:
        if not isinstance(value.type, MemRefType):
            arguments.append(t[value])
        elif value in unread and operands.count(value) == 1:
            arguments.append(f"{t.constant(empty)}({t[value]}.layout.shape, {t.constant(t.dtype(value))})")
        else:
            arguments.append(f"{access(t, op, value)}.read({t[value]})")
    outputs = list(destinations or op.results)
    positions = [operands.index(each) for each in destinations if each in operands]

    def run(*values: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            computed = evaluate(op, values)
            for result, position in zip(computed, positions, strict=False):
                require_same_shape(np.asarray(result), values[position])
            return [as_result(each, output.type) for each, output in zip(computed, outputs, strict=True)]

    computed = t.temporary()
    t.line(f"{computed} = {t.constant(run)}({', '.join(arguments)})")
    results = iter(op.results)
    for index, output in enumerate(outputs):
        if isinstance(output.type, MemRefType):
            t.line(f"{access(t, op, output)}.write({t[output]}, {computed}[{index}])")
        elif (result := next(results, None)) is not None:
            t.line(f"{t[result]} = {computed}[{index}]")
            if not isinstance(result.type, ShapedType):
                t.doubt(result)


def _grouped(op: Op, operands: Sequence[Any], convert: Callable[[str, Value, Any], Array]) -> SimpleNamespace:
    given, found = iter(operands), {}
    for (name, values), (_, kind) in zip(op.groups().items(), OPERAND_GROUPS[op.name], strict=True):
        arrays = [convert(name, value, next(given)) for value in values]
        found[name] = arrays if kind == "*" else next(iter(arrays), None)
    return SimpleNamespace(**found)


def _listed(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else [result]


def _register(names: str, evaluate: Evaluate, into: str) -> None:
    def translate(t: Translator, op: Op) -> None:
        emit(t, op, evaluate, destinations=op.group(into))

    translates(*names.split(), arrays=True)(translate)


def moves(names: str, data: str, into: str = "") -> Callable[[Function], Function]:
    """An op that only rearranges the elements of the groups in `data`. Its other operands must be defined.

    The same function then also rearranges the masks of undefined lanes.
    """
    data_groups = data.split()

    def values_of(group: str, value: Value, operand: Any) -> Array:
        if group not in data_groups:
            require_defined(operand, f"the operand '{group}'")
        return as_array(operand, value.type)

    def masks_of(group: str, value: Value, operand: Any) -> Array:
        array, mask = as_array(operand, value.type), undefined_lanes(operand)
        if group not in data_groups:
            return array
        return np.broadcast_to(False if mask is None else mask, array.shape)

    def register(function: Function) -> Function:
        def evaluate(op: Op, operands: Sequence[Any]) -> Sequence[Any]:
            results = _listed(function(op, _grouped(op, operands, values_of)))
            if all(undefined_lanes(operand) is None for operand in operands):
                return results
            masks = _listed(function(op, _grouped(op, operands, masks_of)))
            return [partial(np.asarray(a), np.asarray(mask)) for a, mask in zip(results, masks, strict=True)]

        _register(names, evaluate, into)
        return function

    return register


def computes(
    names: str, into: str = "", spread: Callable[[Op, Array], Any] = lambda op, mask: mask.any()
) -> Callable[[Function], Function]:
    """An op that computes from all its operands but the destinations `into`.

    `spread` takes the undefined lanes of the first operand to those of the results. Undefined lanes
    in any other operand spoil the whole result.
    """

    def register(function: Function) -> Function:
        def evaluate(op: Op, operands: Sequence[Any]) -> Sequence[Any]:
            arrays = _grouped(op, operands, lambda group, value, operand: as_array(operand, value.type))
            results = _listed(function(op, arrays))
            masks = [undefined_lanes(operand) for operand in operands[: len(operands) - len(op.group(into))]]
            first = masks[0] if masks else None
            spoiled = [np.asarray(mask.any()) for mask in masks[1:] if mask is not None]
            mask = any_of(None if first is None else np.asarray(spread(op, first)), *spoiled)
            return results if mask is None else [partial(np.asarray(result), mask) for result in results]

        _register(names, evaluate, into)
        return function

    return register


def mixed(op: Op, static: str, dynamic: Sequence[Array]) -> list[int]:
    """The attribute `static`, with the operands `dynamic` in its gaps."""
    given = iter(dynamic)
    return [int(next(given)) if item == DYNAMIC else item for item in op.attrs[static]]


def widened(array: Array, value: Value) -> Array:
    """`array` in the type that its arithmetic is done in."""
    return array.astype(element_type(value.type).compute, copy=False)
