"""The recipe of a function that has a formula: one tile op for each step of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.passes.expand_ops.transcendental import in_float32
from tilelang_ascend.rewrite.rewriter import Rewriter, Rule
from tilelang_ascend.tile_ir import Region, dtype_of
from tilelang_ascend.tile_ir.exprs import operands
from tilelang_ascend.tile_ir.math_functions import MATH_FUNCTIONS
from tilelang_ascend.tile_ir.ops import COMPARISON_MODES, op_for


def _compute(formula: Callable[..., ir.Expr], b: Rewriter, *given: Any) -> None:
    """Only the last step writes the output, which is the last of `given`, so it is safe in place."""
    *ins, out = given
    tiles = {
        ir.Var("x", "float32"): x if isinstance(x, Region) else b.op("brc", x, out=b.temp(out)) for x in ins
    }
    evaluate(b, [formula(*tiles)], tiles, [out])


def evaluate(
    b: Rewriter, values: Sequence[ir.Expr], inputs: Mapping[ir.Expr, Region], outs: Sequence[Region]
) -> None:
    """Compute expressions, in which variables stand for the tiles `inputs`. One alone is safe in place."""
    tiles, steps = dict(inputs), _steps(values, list(inputs))
    last_reader = {part: at for at, step in enumerate(steps) for part in operands(step)}
    targets = dict(zip(values, outs, strict=True))
    busy_until: dict[Region, int] = {}
    masks: dict[tuple[str, int], Region] = {}

    def operand(step: ir.Expr, part: ir.Expr) -> Region | ir.Expr:
        """`and` takes no scalar, so a mask that is used again is worth a tile."""
        if not (isinstance(step, tirx.BitwiseAnd) and isinstance(part, tirx.IntImm)) or b.has_registers:
            return tiles.get(part, part)
        if (key := (dtype_of(part), part.value)) not in masks:
            masks[key] = b.op("brc", part, out=b.temp(outs[0], dtype_of(part)))
        return masks[key]

    for at, step in enumerate(steps):
        result, dtype = targets.get(step), dtype_of(step)
        if result is None:
            spare = (tile for tile, end in busy_until.items() if end <= at and tile.dtype == dtype)
            result = next(spare, None) or b.temp(outs[0], dtype)
            busy_until[result] = last_reader[step]
        name, attrs = _op_of(step)
        tiles[step] = b.op(name, *(operand(step, part) for part in operands(step)), out=result, **attrs)
    for value, out in zip(values, outs, strict=True):
        if tiles.get(value) is not out:
            b.op("brc", tiles.get(value, value), out=out)


def _steps(values: Sequence[ir.Expr], inputs: list[ir.Expr]) -> list[ir.Expr]:
    """The parts of `values` that depend on the inputs: each once, and after its own parts."""
    found = dict.fromkeys(inputs)

    def depends(expr: ir.Expr) -> bool:
        if expr not in found and sum(map(depends, operands(expr))):
            found[expr] = None
        return expr in found

    for value in values:
        depends(value)
    return list(found)[len(inputs) :]


def _op_of(step: ir.Expr) -> tuple[str, dict[str, Any]]:
    if type(step) in COMPARISON_MODES:
        return "cmp", {"mode": COMPARISON_MODES[type(step)]}
    if isinstance(step, tirx.Cast):
        return "cast", {"round_mode": "rint" if dtype_of(step) == "float32" else "trunc"}
    info = op_for(step)
    assert info is not None, f"a formula cannot use {step}"
    return info.name, {}


RECIPES: dict[str, Rule] = {
    row.op: in_float32(functools.partial(_compute, row.formula))
    for row in MATH_FUNCTIONS.values()
    if row.formula
}
