"""One core of one block: its memories and its registers."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ascend_sim.chips import Chip
from tools.library_judge.machine.data_cache import DataCaches
from tools.library_judge.machine.flags import Flags
from tools.library_judge.machine.log import Log
from tools.library_judge.machine.memory import BLOCK, Box, Memory, on_chip
from tools.library_judge.machine.unit_flags import UnitFlags
from tools.library_judge.verdict import Halt

ALL_ONES = 2**64 - 1


class Device:
    """What the cores of a launch share."""

    def __init__(self, chip: Chip, log: Log, gm: Memory, blocks: int) -> None:
        self.chip, self.log, self.gm, self.blocks = chip, log, gm, blocks
        self.caches = DataCaches(log)


class Core:
    def __init__(self, device: Device, block: int, sub_block: int | None, group: list[Core]) -> None:
        """The cube core has no `sub_block`. `group` gets the cores of this block, the cube core first."""
        self.device, self.log, self.gm, self.chip = device, device.log, device.gm, device.chip
        self.block, self.is_cube, self.sub_block, self.group = block, sub_block is None, sub_block or 0, group
        self.name = f"block {block}'s " + ("cube core" if self.is_cube else f"vector core {sub_block}")
        self.flags, self.unit_flags = Flags(self.log), UnitFlags(self.log)
        self.ctrl = 0
        self.mask = [ALL_ONES, ALL_ONES]
        self.registers: dict[str, Any] = {}
        """The rest, by the name of the instruction that sets each. They start with no value."""
        self.l0_reach: dict[str, int] = {}
        """How far L0A and L0B have been loaded since the last product."""
        group.append(self)

    @cached_property
    def ub(self) -> Memory:
        return on_chip("UB", self.chip.ub_bytes, self.log.trespass)

    @cached_property
    def l1(self) -> Memory:
        if self is not self.group[0]:
            return self.group[0].l1
        return on_chip("L1", self.chip.l1_bytes, self.log.trespass)

    @cached_property
    def l0c(self) -> Memory:
        return on_chip("L0C", self.chip.l0c_bytes, self.log.trespass)

    @cached_property
    def l0a(self) -> Memory:
        return on_chip("L0A", self.chip.l0a_bytes)

    @cached_property
    def l0b(self) -> Memory:
        return on_chip("L0B", self.chip.l0b_bytes)

    @cached_property
    def scales(self) -> dict[str, Memory]:
        """The 950's, for each side of a scaled product."""
        return {side: on_chip(f"the scales of L0{side}", self.chip.l0a_bytes // 16) for side in "AB"}

    @cached_property
    def bias(self) -> Memory:
        return on_chip("the bias table", self.chip.bias_bytes)

    @property
    def vector_cores(self) -> list[Core]:
        return [core for core in self.group if not core.is_cube]

    def end(self) -> None:
        self.device.caches.end(self.name)
        self.unit_flags.end()

    def register(self, name: str) -> Any:
        if name not in self.registers:
            raise Halt("unset-register", f"an instruction uses the register {name}, which nothing has set")
        return self.registers[name]

    def require_aligned(self, *addresses: int, to: int = BLOCK) -> None:
        for address in addresses:
            if address % to:
                raise Halt("misaligned", f"an instruction gets address {address:,}, no multiple of {to}")

    def copy_in(self, box: Box) -> np.ndarray:
        """What a DMA reads from GM."""
        values = self.gm.read(box)
        self.device.caches.copy(self.name, box, writes=False)
        return values

    def copy_out(self, box: Box, values: np.ndarray) -> None:
        self.gm.write(box, values)
        self.device.caches.copy(self.name, box, writes=True)
