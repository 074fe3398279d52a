"""The recipe of a function that has a formula: one tile op for each step of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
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
    steps = _steps(formula(*tiles), list(tiles))
    last_reader = {part: at for at, step in enumerate(steps) for part in operands(step)}
    busy_until: dict[Region, int] = {}
    for at, step in enumerate(steps):
        result, dtype = out, dtype_of(step)
        if step in last_reader:
            spare = (tile for tile, end in busy_until.items() if end <= at and tile.dtype == dtype)
            result = next(spare, None) or b.temp(out, dtype)
            busy_until[result] = last_reader[step]
        name, attrs = _op_of(step)
        tiles[step] = b.op(name, *(tiles.get(part, part) for part in operands(step)), out=result, **attrs)


def _steps(value: ir.Expr, inputs: list[ir.Var]) -> list[ir.Expr]:
    """The parts of `value` that depend on the inputs: each once, and after its own parts."""
    found = dict.fromkeys(inputs)

    def depends(expr: ir.Expr) -> bool:
        if expr not in found and sum(map(depends, operands(expr))):
            found[expr] = None
        return expr in found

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
