"""The op table: every tile op of the compiler's IR, and what its operands mean.

A tile op has `ins` (regions or scalars), `outs` (regions), `params` (run-time integers or
conditions) and `attrs` (constants). Shapes below are `Region.shape`, as the op sees them.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.tile_ir.math_functions import MATH_FUNCTIONS, math_function_of


class Family(enum.Enum):
    COPY = "copy"
    CUBE = "cube"
    ELEMENTWISE = "elementwise"
    """All regions have one rank. An input axis of static extent 1 broadcasts; any input may be a scalar."""
    VECTOR = "vector"
    """Vector ops in which an output element depends on other positions."""
    FUNCTION = "function"
    """A vector function, whose body is ops of its own."""
    SYNC = "sync"
    DEBUG = "debug"


FLOATS = frozenset({"float16", "bfloat16", "float32"})
INTEGERS = frozenset(f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64))
NUMBERS = FLOATS | INTEGERS
DTYPES = NUMBERS | {"bool"}
EIGHT_BIT_FLOATS = frozenset({"float8_e4m3fn", "float8_e5m2"})
"""Only the 950 has these, and only to move, convert and multiply as matrices."""
MX_GROUP = 32
"""How many elements share a scale in the MX formats."""

# What the vector unit and the vendor's library compute on, as of the Atlas A2 and A3.
_REAL = frozenset({"float16", "float32"})
_SIGNED = frozenset({"int16", "int32"})
_ORDERED = _REAL | _SIGNED
_WRAPPING = _ORDERED | {"uint16", "uint32"}  # the sign makes no difference to these bits
_WORDS = _WRAPPING | {"bfloat16"}  # 16 or 32 bits, which are only moved


@dataclass(frozen=True)
class OpInfo:
    name: str
    family: Family
    dtypes: frozenset[str] = DTYPES
    """What the op is defined on."""
    native: frozenset[str] = frozenset()
    """What it has a library function for. With none, `expand_ops` must have a recipe."""
    scalar_inputs: tuple[int, ...] = ()
    """The inputs that the library function takes as scalars."""
    commutative: bool = False
    inline_broadcast: bool = False
    """The library function broadcasts its inputs by itself."""
    selects: bool = False
    """Results are inputs or comparisons of them, so any dtype that holds the inputs will do."""
    element: Callable[..., ir.Expr] | None = None
    """One result as a scalar expression, for the dtypes that only scalar code can handle."""
    scratch: int = 0
    """About how many float32 tiles of its own size it keeps alive once it is legalised.

    For those who choose tile sizes before that. An op that needs more than 4 runs in strips.
    """


PREFIX = "tirx.ascend."
OPS: dict[str, OpInfo] = {}


def _add(family: Family, names: str, *types: Any, **properties: Any) -> None:
    for name in names.split():
        OPS[name] = OpInfo(name, family, *types, **properties)
        ir.register_op_attr(PREFIX + name, "TCallEffectKind", 3)  # opaque: TVM must not drop or move it
        ir.register_op_attr(PREFIX + name, "TScriptPrinterName", f"ascend.{name}")


def _elementwise(names: str, *types: frozenset[str], **properties: Any) -> None:
    is_native = len(types) > 1 and types[1]
    assert is_native or "scratch" in properties, f"{names} needs a recipe, and so a figure for its scratch"
    _add(Family.ELEMENTWISE, names, *types, **properties)


# ins (src), outs (dst), of one shape. The spaces decide the instruction, and a differing dtype
# converts. A GM region may reach past its tensor. attrs: relu (from L0C only), pad (a load may
# write zeros from the end of each row to the next block), scales (to L1, laid out for gemm_mx), and from
# L0C to UB split_rows (half go to each vector core), and scalar_store (the author wrote it as one).
_add(Family.COPY, "copy", DTYPES, NUMBERS)
# As copy, but dst is in GM and is combined with src. attrs: kind = add | max | min.
_add(Family.COPY, "atomic", NUMBERS, _ORDERED | {"bfloat16", "int8"})

# ins (A, B), outs (C), all 2-D; params (init, m, k, n); attrs a_transpose, b_transpose.
# C = op(A) op(B) if init, else C += op(A) op(B), on the top-left m, k, n corners. A legal gemm may overwrite
# the rest of C's rows and of its last fractals, and passes attrs: rows, if it has that, in place of m.
# With attrs: loses_lanes, what it overwrites that way is undefined to the simulator.
# Planning may add seven params, the events that the library waits for and sets, and attrs: unit_flag =
# update | keep | update_if (with its condition as a last param). A copy from L0C may have a unit_flag too.
_add(Family.CUBE, "gemm", FLOATS | {"int8"}, FLOATS | {"int8"})
# C = A B in an MX format. ins (A, B, A's scales, B's scales), params (True, m, k, n), k counting bytes.
_add(Family.CUBE, "gemm_mx")
# C = op(A) op(B) on whole matrices in GM, which the vendor's library tiles. No pass ever sees it.
_add(Family.CUBE, "matmul")

# Tiles share a dtype, and scalars have it too. Integers wrap, and their div and mod truncate.
_SYMMETRIC: dict[str, Any] = {"scalar_inputs": (1,), "commutative": True, "inline_broadcast": True}
_ASYMMETRIC: dict[str, Any] = {"scalar_inputs": (0, 1), "inline_broadcast": True}
_elementwise("add", NUMBERS, _WRAPPING, element=tirx.Add, **_SYMMETRIC)
_elementwise("mul", NUMBERS, _WRAPPING, element=tirx.Mul, **_SYMMETRIC)
_elementwise("max", NUMBERS, _ORDERED, element=tirx.Max, selects=True, **_SYMMETRIC)
_elementwise("min", NUMBERS, _ORDERED, element=tirx.Min, selects=True, **_SYMMETRIC)
_elementwise("sub", NUMBERS, _WRAPPING, element=tirx.Sub, **_ASYMMETRIC)
_elementwise("div", NUMBERS, _REAL, element=tirx.Div, **_ASYMMETRIC)
_elementwise("mod", NUMBERS, element=tirx.Mod, scratch=4)
_elementwise("floordiv", NUMBERS, element=tirx.FloorDiv, scratch=4)
_elementwise("floormod", NUMBERS, element=tirx.FloorMod, scratch=4)
_elementwise("neg", NUMBERS, scratch=0)
_elementwise("relu", NUMBERS, _REAL | {"int32"})
_elementwise("rec", FLOATS, scratch=0)
# round takes ties away from zero, and rint to even.
_elementwise("round", NUMBERS, scratch=2)
for _function in MATH_FUNCTIONS.values():
    if _function.op not in OPS:  # fmod is the mod above
        _dtypes = NUMBERS if _function.on_integers else FLOATS
        _elementwise(
            _function.op, _dtypes, _REAL if _function.native else frozenset(), scratch=_function.scratch
        )
# These work on the bits. shr has attrs: round (to nearest, ties upwards).
_elementwise("and", DTYPES, DTYPES, commutative=True, element=tirx.BitwiseAnd)
_elementwise("or", DTYPES, DTYPES, commutative=True, element=tirx.BitwiseOr)
_elementwise("not", DTYPES, DTYPES)
_elementwise("xor", element=tirx.BitwiseXor, scratch=0)
_elementwise("shl", INTEGERS, _WRAPPING - _REAL, scalar_inputs=(1,), element=tirx.LShift)
_elementwise("shr", INTEGERS, _SIGNED, scalar_inputs=(1,), element=tirx.RShift)
# brc fills from a scalar or broadcasts a tile. A fill with attrs: tail_fill stands alone in an `if`, and
# when it is skipped the next copy overwrites its region. bitcast keeps the bits and the width.
# cast has attrs: round_mode = rint | round | floor | ceil | trunc | odd. It wraps from one integer to
# another, and saturates from a float to an integer.
_elementwise("brc", DTYPES, DTYPES, scalar_inputs=(0,))
_elementwise("bitcast", NUMBERS, NUMBERS)
_elementwise("cast", DTYPES, DTYPES)
# cmp: ins (a, b), a bool out, attrs: mode = eq | ne | lt | le | gt | ge. select: ins (mask, a, b).
_elementwise("cmp", DTYPES, _REAL | {"int32"}, scalar_inputs=(1,), selects=True, scratch=1)
_elementwise("select", DTYPES, _WORDS, scalar_inputs=(1, 2), selects=True, scratch=1)

# ins (src), outs (dst[, index]) of the same rank with reduced axes of extent 1. attrs: dims, mode
# (sum | max | min | prod | any | all | xori | ori | abssum | absmax | max_with_index_left | ...),
# accumulate (combine with what dst holds).
_add(Family.VECTOR, "reduce", DTYPES, _ORDERED, scratch=1)
# outs (dst), params (offset, *strides): dst[i, j] = offset + i * s0 + j * s1.
_add(Family.VECTOR, "arange", NUMBERS, _ORDERED)
# ins (src), outs (dst). attrs: dim, reverse.
_add(Family.VECTOR, "cumsum cumprod", NUMBERS, _ORDERED)
# ins (src), outs (values[, indices]), along the last axis. attrs: descending.
_add(Family.VECTOR, "sort", FLOATS | {"int8", "uint8", "int16"}, _REAL, selects=True)
# ins (src, indices), outs (dst), along the last axis.
_add(Family.VECTOR, "gather", DTYPES, _WORDS, selects=True, scratch=1)
# ins (src), outs (dst). transpose has attrs: permutation; flip: axis. reshape copies in row-major order.
_add(Family.VECTOR, "transpose", DTYPES, DTYPES, scratch=1)
_add(Family.VECTOR, "flip reshape", DTYPES, DTYPES)
# ins (*sources), outs (dst). attrs: dim.
_add(Family.VECTOR, "concat")
# ins (src, value), outs (dst), params (*low, *high).
_add(Family.VECTOR, "pad")
# Along the last axis. interleave: ins (*channels), outs (dst). deinterleave: ins (src), outs (*channels),
# attrs: channels (the count), index_mode = ALL_CHANNELS | CHANNEL_0 | CHANNEL_1.
_add(Family.VECTOR, "interleave deinterleave", DTYPES, _WORDS, selects=True)

# See tile_ir/vector_function.py. attrs: function, arguments, lanes.
_add(Family.FUNCTION, "vf")

# Pipes are spelled as in HIVM, such as PIPE_MTE2. params (id), attrs: src, dst.
_add(Family.SYNC, "set_flag wait_flag")
# attrs: pipe.
_add(Family.SYNC, "pipe_barrier")
# Orders the loads and stores of a vector function. attrs: kind, as the vendor spells it.
_add(Family.SYNC, "membar")
# Writes back and drops all that the scalar unit has cached of GM.
_add(Family.SYNC, "dcci")
# Between cores. params (id), attrs: pipe, mode = intra_block | inter_subblock | inter_block.
_add(Family.SYNC, "sync_block_set sync_block_wait")

# print: ins (a region or a scalar), attrs: message, hex. assert: params (condition, *values),
# attrs: message, and those of analysis.checks.Check.
_add(Family.DEBUG, "print assert")

COMPARISONS = {"eq": tirx.EQ, "ne": tirx.NE, "lt": tirx.LT, "le": tirx.LE, "gt": tirx.GT, "ge": tirx.GE}
COMPARISON_MODES = {node: mode for mode, node in COMPARISONS.items()}
_OPERATORS: dict[Any, str] = {info.element: name for name, info in OPS.items() if info.element}
_OPERATORS |= {tirx.And: "and", tirx.Or: "or", tirx.Not: "not", tirx.BitwiseNot: "not", tirx.Select: "select"}


def op_for(expr: ir.Expr) -> OpInfo | None:
    """The elementwise op that does to tiles what a call or an operator does to its operands.

    Comparisons and casts have none here, since theirs need attributes.
    """
    if not isinstance(expr, ir.Call):
        return OPS.get(_OPERATORS.get(type(expr), ""))
    if function := math_function_of(expr):
        return OPS[function.op]
    return OPS["bitcast"] if expr.op.name == "tirx.reinterpret" else None


def scratch_for(expr: ir.Expr) -> int:
    """The `scratch` of `op_for(expr)`. A load, a variable or a constant needs none."""
    return info.scratch if (info := op_for(expr)) else 0
