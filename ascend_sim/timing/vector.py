"""What a vector op costs: the instructions that the vendor's library runs for it.

The sequences follow `bishengir/lib/Template/lib/Vector` in Ascend/AscendNPU-IR, and its scalar loops
also `ShouldLowerToScalarLoops.cpp`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd, prod
from typing import Any

from ascend_sim.chips.rates import Rates
from ascend_sim.events import UB, Form, Operand
from ascend_sim.timing import reductions
from ascend_sim.timing.instructions import BLOCK_BITS, REPEAT_BITS, Instructions, rows_of
from ascend_sim.timing.steps import TimedStep, ceil_div, dtype_bits

# Ops with no instruction of their own, as so many passes over the data. Guessed from their expansions.
_PASSES = {"vxor": 4, "vtanh": 12, "vsin": 24, "vcos": 24, "verf": 24, "vpow": 20, "vmod": 8}
_BITWISE = {"vand", "vor", "vxor", "vnot", "vsel", "vcast", "vbrc", "copy"}  # These take 64 bits too.
_WITHOUT_SCALAR_FORM = {"vdiv", "vand", "vor", "vxor"}
_MOVES = {
    *("vbrc", "copy", "vtranspose", "varange", "vpad", "vconcat"),
    *("vgather", "vgathermask", "vflip", "vinterleave", "vdeinterleave"),
}
_BANK_GROUPS = 16


def vector_steps(
    op: str, attributes: Mapping[str, Any], form: Form, rates: Rates, planned: bool
) -> list[TimedStep]:
    code = Instructions(rates, planned)
    sources = [o for o in form.operands if o.role == "src" and o.space == UB]
    result = next((o for o in form.operands if o.role == "dst"), None)
    if "vf_ops" in form.params:
        _register_function(code, form.params)
    elif result is None or not prod(result.shape) or not all(prod(s.shape) for s in sources):
        code.run(0)
    elif op == "vreduce" and sources:
        reductions.reduce(code, str(attributes.get("arith")), sources[0], result)
    elif op in ("vcumsum", "vcumprod"):
        reductions.scan(code, result, attributes.get("cum_dims", (0,)))
    elif op == "vsort":
        reductions.sort(code, result)
    elif op == "vbrc" and sources:
        _broadcast(code, sources[0], result)
    elif op == "vtranspose" and sources:
        _transpose(code, sources[0], result, attributes.get("permutation", ()))
    elif op in _MOVES and op not in ("vbrc", "copy"):
        _rearrange(code, op, attributes, sources, result)
    elif _has_no_instruction(op, attributes, (sources or [result])[0]):
        code.run_scalar(prod(result.shape), len(sources) + 1)
    else:
        _elementwise(code, op, form, sources, result)
    return code.steps()


def vector_flops(op: str, form: Form) -> int:
    """One for each element that an arithmetic op handles. Moves and casts count nothing."""
    if "flops" in form.params:
        return form.params["flops"]
    if op in _MOVES or op == "vcast":
        return 0
    return max((prod(o.shape) for o in form.operands if o.role != "temp"), default=0)


def _has_no_instruction(op: str, attributes: Mapping[str, Any], operand: Operand) -> bool:
    bits, is_integer = dtype_bits(operand.dtype), "f" not in operand.dtype
    if op == "vcmp" and is_integer:
        return bits != 32 or attributes.get("compare_mode", "eq") not in ("eq", "ne")
    if op in ("vmod", "vmulext", "vmulextui"):
        return is_integer and bits >= 32
    return bits == 64 and op not in _BITWISE


def _repeat_cycles(op: str, bits: int, rates: Rates) -> float:
    if op in ("vexp", "vln", "vsqrt"):
        return rates.exp_f32_cycles if bits == 32 else rates.exp_f16_cycles
    return rates.div_cycles if op == "vdiv" else _PASSES.get(op, 1)


def _elementwise(code: Instructions, op: str, form: Form, sources: list[Operand], result: Operand) -> None:
    rates = code.rates
    planes, rows, row_bits, aligned = rows_of([result, *sources])
    if code.planned and not aligned:
        code.run_scalar(prod(result.shape), len(sources) + 1)
        return
    if op == "vsel":  # It takes one row at a time, whose mask the scalar unit points it to.
        code.in_lockstep(planes * rows, ceil_div(row_bits, REPEAT_BITS), code.paired)
        return
    bits = dtype_bits((sources or [result])[0].dtype)
    each = max(_repeat_cycles(op, bits, rates), min(len(sources), 2) * rates.source_cycles)
    if op in _WITHOUT_SCALAR_FORM and form.params.get("scalar_operands"):
        code.run(1)  # The scalar is spread over a block first.
    columns = [s for s in sources if s.shape[-1:] == (1,) and result.shape[-1] > 1]
    for column in columns:
        _spread_to_blocks(code, column)
    if columns and each == 1:
        each += rates.read_conflict_cycles * 2 / 3  # A repeated block meets the other source [BANK].
    repeats = code.run_rows(rows, row_bits, each, planes)
    if each == 1:  # Slower instructions hide their conflicts.
        roles = [(o.role, i) for i, o in enumerate(form.operands) if o.space == UB and o.dtype != "i1"]
        source, other, *_ = [*(i for role, i in roles if role == "src"), -1, -1]
        code.may_conflict(repeats, source, other, next((i for role, i in roles if role == "dst"), -1))


def _spread_to_blocks(code: Instructions, column: Operand) -> None:
    """Repeat each value of a column over a 32-byte block, which an instruction can then reread."""
    rows = prod(column.shape)
    if rows > 1 and not column.dims:
        code.run(ceil_div(rows, 8))
    else:
        code.in_lockstep(rows, 1)


def _broadcast(code: Instructions, source: Operand, result: Operand) -> None:
    values, bits = prod(source.shape), dtype_bits(result.dtype)
    row_bits = prod(result.shape) // values * bits
    repeats = ceil_div(row_bits, REPEAT_BITS)
    if values == 1:
        code.in_lockstep(1, repeats)
    elif source.shape[-1] != 1 or result.shape[-1] == 1:
        planes, rows, row_bits, aligned = rows_of([result, source])
        code.run(planes * rows * ceil_div(row_bits, REPEAT_BITS), instructions=planes)
        if code.planned and not aligned:
            code.compress(planes * rows * ceil_div(row_bits, BLOCK_BITS))
    elif bits == 64:
        code.in_lockstep(values, repeats)
    elif source.dims or result.dims:  # The scalar unit reads each value, and issues a fill for it.
        code.on_scalar_unit((values - 1) * max(code.rates.fill_row_cycles, repeats), fallback=True)
        code.run(repeats)
    else:
        code.run(ceil_div(values, 8))
        if row_bits > BLOCK_BITS:
            code.run(values * repeats)
        if code.planned and row_bits % BLOCK_BITS:
            code.compress(values * ceil_div(row_bits, BLOCK_BITS))


def _transpose(code: Instructions, source: Operand, result: Operand, permutation: Sequence[int]) -> None:
    bits, last = dtype_bits(result.dtype), len(result.shape) - 1
    if not permutation or permutation[last] == last:  # Rows stay whole.
        code.run_rows(prod(result.shape[:-1]), prod(result.shape[-1:]) * bits)
        return
    pitches = source.strides[permutation[last]] * bits, result.strides[permutation.index(last)] * bits
    if code.planned and any(pitch % BLOCK_BITS for pitch in pitches):
        code.run_scalar(prod(result.shape), 2)
        return
    # A repeat moves a block from each of 16 rows, and a bank group gives one block a cycle.
    each = max(2, *(gcd(ceil_div(pitch, BLOCK_BITS), _BANK_GROUPS) for pitch in pitches))
    sides = [ceil_div(n, 16) for n in (source.shape[last], result.shape[last])]
    planes = prod(result.shape) // (source.shape[last] * result.shape[last])
    code.run(planes * prod(sides) * max(bits / 16, 1), each, planes * min(sides))


def _rearrange(
    code: Instructions, op: str, attributes: Mapping[str, Any], sources: list[Operand], result: Operand
) -> None:
    """The library does most of these for one row at a time."""
    rates, bits = code.rates, dtype_bits(result.dtype)
    rows, length = prod(result.shape[:-1]), prod(result.shape[-1:])
    if op in ("vinterleave", "vdeinterleave") and not any(o.dims for o in (result, *sources)):
        rows, length = 1, rows * length
    repeats = ceil_div(length * bits, REPEAT_BITS)
    flips_rows = op == "vflip" and attributes.get("flip_axis", -1) in (-1, len(result.shape) - 1)
    if flips_rows or (bits == 64 and op not in ("vpad", "vconcat")):
        code.run_scalar(rows * length, 2)
    elif op == "varange" and sum(n > 1 for n in result.shape) > 1:
        code.run_scalar(rows * length, 0)  # Its stores wait for no load.
    elif op == "varange":  # The scalar unit writes a block, which is then doubled.
        done, total = BLOCK_BITS // bits, rows * length
        code.on_scalar_unit(min(done, total) * rates.issue_cycles)
        while done < total:
            code.run(ceil_div(min(done, total - done) * bits, REPEAT_BITS))
            done *= 2
    elif op == "vgather":  # Indices first become byte offsets, and then addresses.
        code.run(ceil_div(length, 64), times=2 * rows)
        code.run(ceil_div(length, 64), rates.gather_cycles, times=rows)
    elif op in ("vdeinterleave", "vgathermask"):
        read = prod(sources[0].shape) // rows * bits if sources else 0
        code.run(ceil_div(read, REPEAT_BITS), rates.compress_cycles, times=rows)
    elif op == "vinterleave":  # Each value is spread over a block and packed twice. A select then merges.
        for _ in sources:
            code.run(ceil_div(length // 2, 8), times=rows)
            code.compress(rows * length // 2)
        code.run(repeats, code.paired, times=rows)
    else:  # Fills, and a copy of each source.
        planes, rows, row_bits, _ = rows_of([result])
        code.run_rows(rows, row_bits, 2.0, planes)


def _register_function(code: Instructions, counts: Mapping[str, int]) -> None:
    """The 950 issues two operations and one store a cycle [PTO], beside its loads."""
    arithmetic = (counts["vf_ops"] + counts.get("vf_slow_ops", 0) * code.rates.div_cycles) / 2
    loads = counts.get("vf_loads", 0) * code.rates.source_cycles
    code.run(max(arithmetic, loads, counts.get("vf_stores", 0)))
