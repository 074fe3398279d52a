"""`T.tile`: the vector instructions, each with its destination first."""

# ruff: noqa: F401
from typing import Any as _Any

from tilelang_ascend.ascendc_pto.tile import elementwise as _elementwise
from tilelang_ascend.ascendc_pto.tile import movement as _movement
from tilelang_ascend.ascendc_pto.tile import repeats as _repeats
from tilelang_ascend.ascendc_pto.tile.elementwise import (
    abs_experiment,
    axpy,
    cast,
    clamp,
    clamp_max,
    clamp_min,
    clear,
    fill,
    leaky_relu,
    mins_experiment,
    mul_add_dst,
    sub_experiment,
)
from tilelang_ascend.ascendc_pto.tile.masks import compare, select
from tilelang_ascend.ascendc_pto.tile.movement import (
    arith_progression,
    atomic_add,
    broadcast,
    createvecindex,
    datacachecleanandinvalid_experiment,
    gather,
    gather_mask,
    transpose,
)
from tilelang_ascend.ascendc_pto.tile.reductions import reduce_sum_experiment, sum_experiment
from tilelang_ascend.ascendc_pto.tile.repeats import (
    bilinear_interpolation,
    brcb,
    fill_experiment,
    gatherb,
    gathermask_experiment,
    reduce_sum_mask_experiment,
)
from tilelang_ascend.ascendc_pto.tile.sorts import init_sort_buf, merge_sort, sort, sort32, topk
from tilelang_ascend.statements.script_names import unknown_name as _unknown_name

add, sub, mul, div, max, min, pow = map(
    _elementwise.binary, ["add", "sub", "mul", "div", "max", "min", "pow"]
)
bitwise_and, bitwise_or, bitwise_xor = (
    _elementwise.binary(f"bitwise_{op}", op) for op in ["and", "or", "xor"]
)
bitwise_lshift = _elementwise.shift("bitwise_lshift", "shl")
bitwise_rshift = _elementwise.shift("bitwise_rshift", "shr")
exp, ln, abs, sqrt, rsqrt, relu = map(_elementwise.unary, ["exp", "ln", "abs", "sqrt", "rsqrt", "relu"])
sin, cos, sigmoid, silu = map(_elementwise.unary, ["sin", "cos", "sigmoid", "silu"])
reciprocal, bitwise_not = _elementwise.unary("reciprocal", "rec"), _elementwise.unary("bitwise_not", "not")
round, brcb_experiment = _elementwise.round_, brcb

row_expand_mul = row_expand_mul_experiment = _movement.row_expand("mul")
row_expand_sub_experiment, row_expand_div_experiment = map(_movement.row_expand, ["sub", "div"])
wholereducemax, wholereducemin, wholereducesum = map(_repeats.whole_reduce, ["max", "min", "sum"])
block_reduce_max, block_reduce_min, block_reduce_sum = map(_repeats.block_reduce, ["max", "min", "sum"])


def __getattr__(name: str) -> _Any:
    raise _unknown_name(
        name if name.startswith("_") else f"tile.{name}", [f"tile.{x}" for x in globals() if x[0] != "_"]
    )
