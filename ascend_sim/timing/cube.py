"""`mmadL1`, opened into what the vendor's library runs (`Cube/LocalMmad.cpp` in Ascend/AscendNPU-IR).

K is cut into slices that fill half of L0A or L0B. MTE1 loads one half while the cube reads the other.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ascend_sim.chips import Chip
from ascend_sim.events import L1, PIPE_M, PIPE_MTE1, Form, Operand
from ascend_sim.timing.steps import (
    L0_FILLED,
    L0_KEPT,
    L0_LOCAL,
    WORK,
    TimedStep,
    ceil_div,
    dtype_bits,
    set_flag,
    wait_flag,
)

FRACTAL = 16
_PACKED_FP4 = 3  # `lhsFormat` of an mmadmxL1 whose bytes hold two values each


def cube_flops(form: Form) -> int:
    p = form.params
    return 2 * p["m"] * p["k"] * p["n"] * p.get("batch", 1)


def _matrix_shape(fractals: Operand) -> tuple[int, int]:
    column_blocks, row_blocks, rows, columns = fractals.shape
    return row_blocks * rows, column_blocks * columns


class Mmad:
    """One call. `load` is its CUBE_LOAD form, which has the operands."""

    def __init__(self, load: Form, attributes: Mapping[str, Any], chip: Chip) -> None:
        self.rates, self.params, self.attributes = chip.rates, load.params, attributes
        self.dtype = load.operands[0].dtype if load.operands else "f16"
        self.bits = 4 if attributes.get("lhsFormat") == _PACKED_FP4 else dtype_bits(self.dtype)
        self.m, self.n = (ceil_div(self.params[name], FRACTAL) * FRACTAL for name in "mn")
        self.widest = max(self.m, self.n)
        if [(o.space, len(o.shape)) for o in load.operands[:2]] == [(L1, 4)] * 2:
            # The library works on all rows of its views, whatever the real m, and slices by their sizes.
            self.m = max(self.m, _matrix_shape(load.operands[0])[bool(attributes.get("a_transpose"))])
            columns = _matrix_shape(load.operands[1])[not attributes.get("b_transpose")]
            self.widest = max(self.m, self.n, columns)
        self.half_bits = chip.l0a_bytes * 4
        # Without the caller's flags for L0, the library starts and ends with an idle cube.
        self.drains = not self.params.get("l0_flags", 0)
        self.free = L0_LOCAL if self.drains else L0_KEPT

    @property
    def k_per_cycle(self) -> float:
        if self.bits == 32:
            hf32 = self.attributes.get("enable_HF32")
            return self.rates.cube_k_hf32 if hf32 else self.rates.cube_k_f32
        return self.rates.cube_k_16bit * 16 / self.bits

    def slices(self) -> list[tuple[int, int]]:
        """(columns of K, half of L0) of each mmad."""
        k, block = self.params["k"], 256 // self.bits
        if not (self.m and self.n and k):
            return []
        align = max(block, FRACTAL)
        width = ceil_div(self.widest, align) * align
        part = self.half_bits // self.bits // width // align * align
        halves = 2 if part else 1
        part = part or align
        count = ceil_div(k, part)
        first = max(self.params.get("ping_pong", -1), 0) * count
        sizes = [ceil_div(min(part, k - i * part), block) * block for i in range(count)]
        return [(size, (first + i) % halves) for i, size in enumerate(sizes * self.params.get("batch", 1))]

    def load_steps(self) -> list[TimedStep]:
        rates = self.rates
        # L0B holds B transposed, so it is a B stored as given that must be turned on the way.
        b_rate = rates.l1_to_l0b_bpc if self.attributes.get("b_transpose") else rates.l1_to_l0b_transposed_bpc
        steps = []
        if self.drains:
            steps += [set_flag(PIPE_M, PIPE_MTE1, self.free + half, rates.flag_cycles) for half in (0, 1)]
        for k, half in self.slices():
            cycles = k * self.bits / 8 * (self.m / rates.l1_to_l0a_bpc + self.n / b_rate)
            steps += [
                wait_flag(PIPE_M, PIPE_MTE1, self.free + half),
                TimedStep(WORK, PIPE_MTE1, cycles + 2 * rates.l0_load_cycles, issue=4 * rates.issue_cycles),
                set_flag(PIPE_MTE1, PIPE_M, L0_FILLED + half, rates.flag_cycles),
            ]
        return steps

    def compute_steps(self) -> list[TimedStep]:
        rates = self.rates
        fractals = self.m * self.n // FRACTAL**2
        steps = []
        for k, half in self.slices():
            cycles = rates.mmad_start_cycles + fractals * k / self.k_per_cycle
            latency = rates.mmad_latency_cycles
            if fractals < 10:  # The library puts a barrier between such small mmads.
                cycles, latency = cycles + latency, 0.0
            steps += [
                wait_flag(PIPE_MTE1, PIPE_M, L0_FILLED + half),
                TimedStep(WORK, PIPE_M, cycles, latency, issue=2 * rates.issue_cycles, lead=cycles),
                set_flag(PIPE_M, PIPE_MTE1, self.free + half, rates.flag_cycles),
            ]
        if self.drains:
            steps += [wait_flag(PIPE_M, PIPE_MTE1, self.free + half) for half in (0, 1)]
        return steps
