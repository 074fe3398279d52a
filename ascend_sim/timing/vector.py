"""What a vector op costs: the instructions that the vendor's library runs for it.

An instruction has a start-up and then handles one "repeat" of 256 bytes after another. The
sequences follow `bishengir/lib/Template/lib/Vector` in Ascend/AscendNPU-IR.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from ascend_sim.chips.rates import Rates
from ascend_sim.events import UB, Form, Operand
from ascend_sim.timing.steps import ceil_div, dtype_bits

REPEAT_BITS = 2048
BLOCK_BITS = 256
MAX_REPEATS = 255  # of an instruction that walks over rows

# Ops with no instruction of their own, as so many passes over the data. Guessed from their expansions.
_PASSES = {"vxor": 4, "vtanh": 12, "vsin": 24, "vcos": 24, "verf": 24, "vpow": 20, "vmod": 8, "vsel": 2}
_GATHERS = {"vgather", "vflip", "vinterleave"}
_MOVES = {"vbrc", "copy", "vtranspose", "varange", "vpad", "vconcat", "vdeinterleave", "vgathermask"}


@dataclass
class VectorCost:
    rates: Rates
    cycles: float = 0.0  # on the vector pipe, without bank conflicts that depend on addresses
    scalar_cycles: float = 0.0  # on the scalar unit, which first waits for the vector pipe
    instructions: int = 0
    repeats: int = 0  # those that such conflicts can slow

    def run(self, instructions: int, repeats: float, each: float = 1.0) -> None:
        self.instructions += instructions
        self.cycles += instructions * self.rates.vector_start_cycles + repeats * each

    def run_rows(self, rows: int, row_bits: int, each: float = 1.0) -> int:
        """Strided rows: an instruction for each row or for each column of repeats, whichever is fewer."""
        whole, tail = divmod(row_bits, REPEAT_BITS)
        per_column = ceil_div(rows, MAX_REPEATS)
        instructions = 1 if rows == 1 else min(rows, whole * per_column) + (per_column if tail else 0)
        repeats = rows * ceil_div(row_bits, REPEAT_BITS)
        self.run(instructions, repeats, each)
        return repeats

    def run_scalar(self, elements: int, accesses: int) -> None:
        self.scalar_cycles += elements * (accesses * self.rates.scalar_access_cycles + 4)

    def run_row_by_row(self, rows: int, row_bits: int) -> None:
        """The scalar unit reads each row's value, and has the vector pipe spread it."""
        fill = self.rates.vector_start_cycles + ceil_div(row_bits, REPEAT_BITS)
        self.scalar_cycles += rows * (fill + self.rates.scalar_access_cycles)


def vector_cost(op: str, attributes: Mapping[str, Any], form: Form, rates: Rates) -> VectorCost:
    cost = VectorCost(rates)
    sources, result = _sources_and_result(form)
    if "vf_ops" in form.params:
        _register_function(cost, form.params)
    elif result is None or not prod(result.shape) or not all(prod(s.shape) for s in sources):
        cost.run(1, 0)
    elif op == "vreduce" and sources:
        _reduce(cost, sources[0], result)
    elif op in ("vcumsum", "vcumprod"):
        _scan(cost, result, attributes.get("cum_dims", (0,)))
    elif op == "vbrc" and sources:
        _broadcast(cost, sources[0], result)
    elif op in _GATHERS or op == "vsort":
        _permute(cost, op, result)
    elif op in _MOVES and any(s.shape != result.shape for s in sources):
        cost.run_rows(*_rows([result])[1:], each=2.0)
    else:
        _elementwise(cost, op, sources, result)
    return cost


def vector_flops(op: str, form: Form) -> int:
    """One for each element that an arithmetic op handles. Moves and casts count nothing."""
    if "flops" in form.params:
        return form.params["flops"]
    if op in _MOVES or op in _GATHERS or op == "vcast":
        return 0
    return max((prod(o.shape) for o in form.operands if o.role != "temp"), default=0)


def _sources_and_result(form: Form) -> tuple[list[Operand], Operand | None]:
    sources = [o for o in form.operands if o.role == "src" and o.space == UB]
    return sources, next((o for o in form.operands if o.role == "dst"), None)


def _rows(operands: Sequence[Operand]) -> tuple[int, int, int]:
    """(planes, rows, bits in a row), once the axes that are contiguous in every operand are merged."""
    shape = operands[0].shape
    same_rank = [o for o in operands if len(o.shape) == len(shape)]
    sizes: list[int] = []
    inner: list[int] = []
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            continue
        strides = [o.strides[axis] if o.shape[axis] > 1 else 0 for o in same_rank]
        if not sizes and max(strides) > 1:
            sizes.append(1)  # A padded column has one element in each row.
        elif sizes and strides == [stride * sizes[-1] for stride in inner]:
            sizes[-1] *= shape[axis]
            continue
        sizes.append(shape[axis])
        inner = strides
    length, rows, *planes = [*sizes, 1, 1]
    return prod(planes), rows, length * max(dtype_bits(o.dtype) for o in operands)


def _repeat_cycles(op: str, bits: int, rates: Rates) -> float:
    if op in ("vexp", "vln", "vsqrt"):
        return rates.exp_f32_cycles if bits == 32 else rates.exp_f16_cycles
    return rates.div_cycles if op == "vdiv" else _PASSES.get(op, 1)


def _paired_cycles(rates: Rates) -> float:
    """A repeat that combines two parts of one buffer, which start in the same bank group."""
    return 2 * rates.source_cycles + rates.read_conflict_cycles


def _elementwise(cost: VectorCost, op: str, sources: list[Operand], result: Operand) -> None:
    bits = dtype_bits((sources[0] if sources else result).dtype)
    integer_compare = op == "vcmp" and bool(sources) and sources[0].dtype[0] in "iu" and bits != 32
    if (bits == 64 and op not in _MOVES and op != "vcast") or integer_compare:
        cost.run_scalar(prod(result.shape), len(sources) + 1)
        return
    planes, rows, row_bits = _rows([result, *sources])
    each = max(_repeat_cycles(op, bits, cost.rates), min(len(sources), 2) * cost.rates.source_cycles)
    columns = [s for s in sources if s.shape[-1:] == (1,) and result.shape[-1] > 1]
    for column in columns:
        _spread_to_blocks(cost, column)
    if columns and each == 1:
        each += cost.rates.read_conflict_cycles * 2 / 3  # A repeated block meets the other source [BANK].
    repeats = sum(cost.run_rows(rows, row_bits, each) for _ in range(planes))
    if each == 1:
        cost.repeats = repeats  # Slower instructions hide their conflicts.


def _spread_to_blocks(cost: VectorCost, column: Operand) -> None:
    """Repeat each value of a column over a 32-byte block, which an instruction can then reread."""
    rows = prod(column.shape)
    if rows > 1 and not column.dims:
        cost.run(1, ceil_div(rows, 8))
    else:
        cost.run_row_by_row(rows, BLOCK_BITS)


def _broadcast(cost: VectorCost, source: Operand, result: Operand) -> None:
    if source.shape[-1:] != (1,) or result.shape[-1] == 1:
        planes, rows, row_bits = _rows([result, source])
        cost.run(planes, planes * rows * ceil_div(row_bits, REPEAT_BITS))
        return
    values = prod(source.shape)
    row_bits = prod(result.shape) // values * dtype_bits(result.dtype)
    if values == 1 or source.dims or result.dims:
        cost.run_row_by_row(values, row_bits)
        return
    _spread_to_blocks(cost, source)
    if row_bits > BLOCK_BITS:
        cost.run(ceil_div(values, MAX_REPEATS), values * ceil_div(row_bits, REPEAT_BITS))


def _reduce(cost: VectorCost, source: Operand, result: Operand) -> None:
    bits = dtype_bits(source.dtype)
    if bits == 64:
        cost.run_scalar(prod(source.shape), 1)
        return
    shape = list(source.shape)
    paired = _paired_cycles(cost.rates)
    for axis in range(min(len(shape), len(result.shape))):
        if result.shape[axis] == shape[axis]:
            continue
        outer, length, inner = prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])
        shape[axis] = 1
        if inner > 1 or source.strides[axis] > 1:
            for _ in range(outer):
                _fold_rows(cost, length, inner * bits, paired)
            continue
        # Along a row: halve it until one repeat is left, then reduce across that repeat.
        width = ceil_div(length * bits, REPEAT_BITS)
        while width > 1:
            cost.run_rows(outer, width // 2 * REPEAT_BITS, paired)
            width -= width // 2
        if source.dtype[0] == "f":
            cost.run(outer if result.dims else ceil_div(outer, MAX_REPEATS), outer, cost.rates.reduce_cycles)
        else:
            for _ in range((REPEAT_BITS // bits).bit_length() - 1):  # Integers keep on halving.
                cost.run_rows(outer, BLOCK_BITS, paired)


def _fold_rows(cost: VectorCost, rows: int, row_bits: int, each: float) -> None:
    while rows > 1:
        if row_bits % BLOCK_BITS:
            cost.run_rows(rows // 2, row_bits, each)
        else:
            cost.run_rows(1, rows // 2 * row_bits, each)
        rows -= rows // 2


def _scan(cost: VectorCost, result: Operand, axes: Sequence[int]) -> None:
    axis = axes[0] if axes else 0
    inner = prod(result.shape[axis + 1 :])
    if inner == 1:
        cost.run_scalar(prod(result.shape), 2)  # The library scans across rows only.
        return
    rows = prod(result.shape) // inner
    repeats = rows * ceil_div(inner * dtype_bits(result.dtype), REPEAT_BITS)
    cost.run(rows, repeats, _paired_cycles(cost.rates))


def _permute(cost: VectorCost, op: str, result: Operand) -> None:
    rows, length = prod(result.shape[:-1]), prod(result.shape[-1:])
    repeats = rows * ceil_div(length, 64)
    if op == "vsort":
        passes = 1 + ceil_div((ceil_div(length, 32) - 1).bit_length(), 2)  # Runs of 32, then 4-way merges.
        cost.run(rows * (passes + 2), repeats * passes, cost.rates.sort_cycles)
    else:
        cost.run(2 * rows, repeats, cost.rates.gather_cycles + 1)  # Indices first become byte offsets.


def _register_function(cost: VectorCost, counts: Mapping[str, int]) -> None:
    """The 950 issues two operations and one store a cycle [PTO], beside its loads."""
    arithmetic = (counts["vf_ops"] + counts.get("vf_slow_ops", 0) * cost.rates.div_cycles) / 2
    loads = counts.get("vf_loads", 0) * cost.rates.source_cycles
    cost.run(1, max(arithmetic, loads, counts.get("vf_stores", 0)))
