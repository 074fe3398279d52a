"""`ave.hir`, the 950's own register ops. Lanes that a mask switches off become zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array, as_unsigned
from ascend_sim.engine.memory import MemrefView
from ascend_sim.mlir import Op
from ascend_sim.numerics import casts, functions, native_vector
from ascend_sim.numerics.functions import COMPARISONS, unsigned
from ascend_sim.ops.elementwise import FUNCTIONS
from ascend_sim.registers import barriers
from ascend_sim.registers.trace import BOOL, CONSTANT, Register, Trace
from ascend_sim.registers.tracer import handles, register_of, shape_of
from ascend_sim.registers.vector import gather, offset_of

_REGISTER_BITS = 2048


def _saturating(function: np.ufunc) -> Callable[..., Array]:
    def apply(a: Array, b: Array) -> Array:
        limits = np.iinfo(a.dtype)
        return function(a.astype(np.int64), b).clip(limits.min, limits.max)

    return apply


# Those that are the tile op of another name. A final "s" takes a scalar.
_AS_TILE_OP = {
    **{name: name for name in ("vabs", "vnot", "vexp", "vsqrt", "vrsqrt", "vln", "vrelu", "vsub", "vdiv")},
    **{name: name for name in ("vmod", "vmodui", "vand", "vor", "vxor")},
    **dict.fromkeys(("vadd", "vadds"), "vadd"),
    **dict.fromkeys(("vmul", "vmuls"), "vmul"),
    **dict.fromkeys(("vdivf", "vdivfhp"), "vdiv"),
    **dict.fromkeys(("vmax", "vmaxs", "vsmax", "vsmaxs"), "vmax"),
    **dict.fromkeys(("vmin", "vmins", "vsmin", "vsmins"), "vmin"),
    **{"preg.not": "vnot", "preg.and": "vand", "preg.or": "vor", "preg.xor": "vxor"},
}
_OTHERS: dict[str, Callable[..., Array]] = {
    "vneg": np.negative,
    "vabs_diff": lambda a, b: np.abs(a - b),
    "vsadd": _saturating(np.add),
    "vssub": _saturating(np.subtract),
    "vmula": lambda total, a, b: total + a.astype(np.float64 if a.dtype.kind == "f" else a.dtype) * b,
    **dict.fromkeys(("vprelu", "vlrelus"), lambda a, slope: np.where(a > 0, a, a * slope)),
    **dict.fromkeys(("vumax", "vumaxs"), unsigned(np.maximum)),
    **dict.fromkeys(("vumin", "vumins"), unsigned(np.minimum)),
}
_SLOW = ("vexp", "vexpdif", "vln", "vsqrt", "vrsqrt", "vdiv", "vdivf", "vdivfhp", "vmod", "vmodui")
_MASK_SIZES = {"ALLF": 0, **{f"VL{size}": size for size in (1, 2, 3, 4, 8, 16, 32, 64, 128)}}
_MASK_PERIODS = {"M3": 3, "M4": 4}
_MASK_SHARES = {"ALL": 1, "H": 2, "Q": 4}


def _ave(*names: str) -> Any:
    return handles(*(f"ave.hir.{name}" for name in names))


def _name(op: Op) -> str:
    return op.name.removeprefix("ave.hir.")


def _under(trace: Trace, op: Op, mask: Register, value: Register) -> Register:
    trace.counts["vf_slow_ops" if _name(op) in _SLOW else "vf_ops"] += 1
    return trace.select(mask, value, trace.filled(0, value.dtype, value.lanes))


def _compute(
    trace: Trace, op: Op, key: Any, apply: Callable[..., Array], operands: Any, native: int | None = None
) -> Register:
    dtype, lanes = shape_of(op, op.results[0])
    inputs = [
        trace.resized(register_of(trace, op, i, value, lanes), lanes) for i, value in enumerate(operands)
    ]
    kinds = [value.dtype.compute for value in inputs]

    def widened(*arrays: Array) -> Array:
        return apply(*(array.astype(kind, copy=False) for array, kind in zip(arrays, kinds, strict=True)))

    result = trace.arithmetic(native, trace.function((op, key), widened), inputs, dtype)
    result.flops = result.kind != CONSTANT and dtype.is_float and dtype is inputs[0].dtype
    return result


@_ave(*_AS_TILE_OP, *_OTHERS)
def _arithmetic(trace: Trace, op: Op, *operands: Any) -> Register:
    name = _name(op)
    if name in _OTHERS:
        return _under(trace, op, operands[-1], _compute(trace, op, name, _OTHERS[name], operands[:-1]))
    function = FUNCTIONS[_AS_TILE_OP[name]]
    apply = unsigned(function.apply) if op.attrs.get("cast") == "cast_unsigned" else function.apply
    return _under(trace, op, operands[-1], _compute(trace, op, name, apply, operands[:-1], function.native))


@_ave("vexpdif")
def _exp_of_difference(trace: Trace, op: Op, a: Register, b: Register, mask: Register) -> Register:
    difference = _compute(trace, op, "sub", np.subtract, (a, b), native_vector.SUBTRACT)
    return _under(
        trace, op, mask, _compute(trace, op, "exp", native_vector.exp, (difference,), native_vector.EXP)
    )


@_ave("mull")
def _multiply_long(trace: Trace, op: Op, a: Register, b: Register, mask: Register) -> list[Register]:
    halves = (np.multiply, functions.multiply_high)
    return [_under(trace, op, mask, _compute(trace, op, half, half, (a, b))) for half in halves]


@_ave("vshl", "vshr", "vshls", "vshrs")
def _shift(trace: Trace, op: Op, value: Register, by: Any, mask: Register, signed: int) -> Register:
    shift = np.left_shift if _name(op).startswith("vshl") else np.right_shift

    def apply(values: Array, by: Array) -> Array:
        values = values if signed else as_unsigned(values)
        return shift(values, by.astype(values.dtype))

    return _under(trace, op, mask, _compute(trace, op, signed, apply, (value, by)))


@_ave("vcmp", "vcmps")
def _compare(trace: Trace, op: Op, a: Register, b: Any, mask: Register) -> Register:
    word = op.attrs["cmp"].lower()
    compare = unsigned(COMPARISONS[word[1:]]) if word[0] == "u" else COMPARISONS[word]
    return _under(trace, op, mask, _compute(trace, op, word, compare, (a, b)))


@_ave("vsel")
def _select(trace: Trace, op: Op, mask: Register, chosen: Register, other: Register) -> Register:
    trace.counts["vf_ops"] += 1
    return trace.select(mask, chosen, other)


@_ave("vextf", "vextsi", "vextui", "vtrunci", "vtruncf", "vfptosi", "vfptoui", "vsitofp", "vuitofp", "vtrc")
def _convert(trace: Trace, op: Op, value: Register, mask: Register) -> Register:
    (target, lanes), source = shape_of(op, op.result), value.dtype
    if lanes != value.lanes:
        raise op.unsupported("a conversion of only the even or odd lanes is not supported")
    mode, saturates = str(op.attrs.get("rnd", "rint")), bool(op.attrs.get("sat"))
    if _name(op) == "vtrunci" and not saturates:
        mode = "truncwithoverflow"

    def apply(values: Array) -> Array:
        if saturates and _name(op) == "vtrunci":
            return casts.narrow(values, target, op.attrs.get("uni"))
        if saturates and target.is_float:
            values = np.clip(values, -casts.largest(target), casts.largest(target))
        return casts.cast(values, source, target, mode, "ui" in op.name)

    plain = mode == "rint" and not saturates and source is not target
    return _under(
        trace, op, mask, _compute(trace, op, mode, apply, (value,), native_vector.COPY if plain else None)
    )


@_ave("reduction")
def _reduce(trace: Trace, op: Op, value: Register, mask: Register) -> Register:
    kind = str(op.attrs["kind"])
    ufunc = {"add": np.add, "max": np.maximum, "min": np.minimum, "xori": np.bitwise_xor}[kind.lstrip("u")]
    trace.counts["vf_slow_ops"] += 1
    return trace.resized(trace.reduce(op, ufunc, value, mask, kind[0] == "u"), shape_of(op, op.result)[1])


@_ave("scalar_broadcast", "broadcast", "vector_broadcast")
def _broadcast(trace: Trace, op: Op, value: Any, *mask: Register) -> Register:
    dtype, lanes = shape_of(op, op.result)
    if not op.attrs.get("low", True):
        value = trace.shuffle(op, np.array([value.lanes - 1]), (value,))
    return _under(
        trace, op, mask[0] if mask else trace.first_lanes(lanes, lanes), trace.filled(value, dtype, lanes)
    )


@_ave("vci")
def _count(trace: Trace, op: Op, start: Any) -> Register:
    lanes = shape_of(op, op.result)[1]
    steps = np.arange(lanes) * (1 if op.attrs["increase_p"] == "INCREASE" else -1)
    trace.counts["vf_ops"] += 1
    return _compute(trace, op, "count", lambda first: first + steps, (start,))


@_ave("vintlv", "vdintlv")
def _interleave(trace: Trace, op: Op, a: Register, b: Register) -> list[Register]:
    trace.counts["vf_ops"] += 1
    lanes = a.lanes
    if lanes * a.dtype.bits < _REGISTER_BITS and a.dtype is not BOOL:
        if a is not b:
            raise op.unsupported("an interleave of two registers that are not full is not supported")
        # The vendor's way to spread narrow lanes out to the spacing of wide ones, or to pack them again.
        return [a, trace.undefined(a.dtype, lanes)]
    order = np.arange(2 * lanes)
    halves = (
        order.reshape(2, lanes).T.reshape(2, lanes) if _name(op) == "vintlv" else order.reshape(lanes, 2).T
    )
    return [trace.shuffle((op, index), half, (a, b)) for index, half in enumerate(halves)]


@_ave("vslide")
def _slide(trace: Trace, op: Op, a: Register, b: Register, by: int) -> Register:
    trace.counts["vf_ops"] += 1
    return trace.shuffle((op, by), (np.arange(a.lanes) + by) % (2 * a.lanes), (a, b))


@_ave("preg.cast")
def _respace(trace: Trace, op: Op, mask: Register) -> Register:
    return trace.resized(mask, shape_of(op, op.result)[1])


@_ave("pge")
def _pattern(trace: Trace, op: Op) -> Register:
    pattern, lanes = op.attrs["pattern"], shape_of(op, op.result)[1]
    if pattern in _MASK_PERIODS:
        return trace.constant(np.arange(lanes) % _MASK_PERIODS[pattern] == 0, BOOL)
    return trace.first_lanes(
        _MASK_SIZES[pattern] if pattern in _MASK_SIZES else lanes // _MASK_SHARES[pattern], lanes
    )


@_ave("plt")
def _while_left(trace: Trace, op: Op, left: int) -> tuple[Register, int]:
    lanes = shape_of(op, op.results[0])[1]
    return trace.first_lanes(left, lanes), max(left - lanes, 0)


@_ave("pltm")
def _while_below(trace: Trace, op: Op, offset: int, bound: int) -> Register:
    return trace.first_lanes(bound - offset, shape_of(op, op.result)[1])


@_ave("vload")
def _load(trace: Trace, op: Op, tile: MemrefView, *indices: int) -> Any:
    pattern, (dtype, lanes) = op.attrs["pattern"].partition("_")[0], shape_of(op, op.results[0])
    # To pick out one bit of a mask, the vendor loads a whole register of it.
    if "1xi1 processed" in op.attrs:
        lanes = _REGISTER_BITS // 8
    start, lane = offset_of(tile, indices), np.arange(lanes)
    trace.counts["vf_loads"] += len(op.results)
    if pattern == "DINTLV" and len(op.results) == 2:
        return [trace.load(tile, start + 2 * lane + channel, lanes) for channel in (0, 1)]
    if pattern == "BRC":
        return trace.filled(trace.load(tile, start, 1), dtype, lanes)
    if pattern in ("NORM", "UNPK", "UNPK4") and dtype is tile.layout.dtype:
        return trace.load(tile, start, lanes)
    block = 256 // dtype.bits
    spreads = {"US": lane // 2, "DS": lane * 2, "BLK": lane % block, "E2B": lane // block}
    if pattern not in spreads or dtype is not tile.layout.dtype:
        raise op.unsupported(f"a <{op.attrs['pattern']}> load of {op.results[0].type} is not supported")
    return trace.load(tile, start + spreads[pattern], lanes)


@_ave("masked_store", "unaligned.masked.store")
def _store(trace: Trace, op: Op, tile: MemrefView, *rest: Any) -> None:
    *indices, mask, value = rest
    pattern = op.attrs.get("pattern", "NORM").partition("_")[0]
    if pattern not in ("NORM", "PK", "PK4", "ONEPT") or value.dtype.bits != tile.layout.bits:
        raise op.unsupported(f"a <{pattern}> store of {op.operands[-1].type} is not supported")
    trace.counts["vf_stores"] += 1
    trace.store(
        tile, offset_of(tile, indices), value, trace.first_lanes(1, 1) if pattern == "ONEPT" else mask
    )


@_ave("store_with_stride")
def _store_blocks(trace: Trace, op: Op, tile: MemrefView, *rest: Any) -> None:
    """Each 32-byte block of the register goes `stride` elements after the one before."""
    *indices, stride, mask, value = rest
    block, within = np.divmod(np.arange(value.lanes), 256 // value.dtype.bits)
    trace.counts["vf_stores"] += 1
    trace.store(tile, offset_of(tile, indices) + block * stride + within, value, mask)


@_ave("vgather")
def _gather(trace: Trace, op: Op, tile: MemrefView, *rest: Any) -> Register:
    *indices, offsets, mask = rest
    value = gather(trace, op, tile, offset_of(tile, indices), offsets, mask)
    return trace.resized(_under(trace, op, mask, value), shape_of(op, op.result)[1])


@_ave("membar")
def _barrier(trace: Trace, op: Op, kind: Any) -> None:
    if isinstance(kind, Register):
        raise op.unsupported("the kind of a memory barrier must be a constant")
    barriers.add(trace, op, kind)
