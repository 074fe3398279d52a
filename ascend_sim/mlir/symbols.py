"""Finds what a symbolic size stands for."""

from __future__ import annotations

from ascend_sim.mlir.affine import AffineMap, Symbol
from ascend_sim.mlir.attributes import SymbolRef
from ascend_sim.mlir.ir import Op, Value
from ascend_sim.mlir.types import TensorType


def _name(op: Op) -> SymbolRef | None:
    return op.attrs.get("symbol_name", op.attrs.get("symbolName"))


def bound_size(symbol: Op) -> tuple[Value, int] | None:
    """A tensor argument and an axis that `symbol.bind_symbolic_shape` gives this symbol as its size."""
    function = symbol
    while function.name != "func.func" and function.parent_op is not None:
        function = function.parent_op
    for op in function.body.ops:
        if op.name != "symbol.bind_symbolic_shape" or op.operands[0].owner is not function.body:
            continue
        tensor, *symbols = op.operands
        map = op.attrs["shape_expressions"]
        if not isinstance(tensor.type, TensorType) or not isinstance(map, AffineMap):
            continue
        for position, value in enumerate(symbols):
            is_same = isinstance(value.owner, Op) and _name(value.owner) == _name(symbol)
            if is_same and Symbol(position) in map.results[: tensor.type.rank]:
                return tensor, map.results.index(Symbol(position))
    return None
