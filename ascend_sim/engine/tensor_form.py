"""Runs a HIVM instruction whose operands are tensors, by lending each one a memory of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array, dtype_of
from ascend_sim.engine.context import Context
from ascend_sim.engine.faults import Refusal
from ascend_sim.engine.instruction import ByLayout, InstructionSite, memref_operands
from ascend_sim.engine.memory import MemrefView
from ascend_sim.mlir import ShapedType, TensorType

_RESULT_GROUPS = ("dst", "c", "init")


class Partial(np.ndarray):
    """A tensor with undefined lanes, which hold poison. Plain arrays are wholly defined."""

    undefined: Array | None = None
    origin = "a tensor.empty"


def partial(values: Array, undefined: Array | None) -> Array:
    if undefined is None or not (undefined.any() and values.size):
        return values
    marked = values.view(Partial)
    marked.undefined = np.broadcast_to(undefined, values.shape)
    return marked


class OnTensors:
    def __init__(self, context: Context, site: InstructionSite) -> None:
        self.context = context
        self.prepared = ByLayout(context, site)
        self.values = memref_operands(site.op)
        outputs = [value for group in _RESULT_GROUPS for value in site.op.group(group)]
        self.results = [self.values.index(value) for value in outputs if isinstance(value.type, TensorType)]
        self.result_count = len(site.op.results)

    def __call__(self, operands: Sequence[Any], key: Sequence[Any], scalars: Sequence[Any]) -> list[Array]:
        if not self.context.has_data:
            raise Refusal("tensor-form text has no timing. Lower it to memrefs first")
        tiles = []
        for value, operand in zip(self.values, operands, strict=True):
            assert isinstance(value.type, ShapedType)
            if not isinstance(operand, MemrefView):
                undefined = getattr(operand, "undefined", None)
                operand = MemrefView.holding(
                    np.asarray(operand), dtype_of(value.type.element.name), value.name
                )
                if undefined is not None:
                    operand.mark(undefined)
            tiles.append(operand)
        self.prepared[(*(tile.layout for tile in tiles), *key)].bind(tiles)(*scalars)
        return [_tensor(tiles[index]) for index in self.results[: self.result_count]]


def _tensor(tile: MemrefView) -> Array:
    if not tile.layout.count:
        return np.zeros(tile.layout.shape, tile.layout.dtype.storage)
    return partial(tile.array, tile.undefined())
