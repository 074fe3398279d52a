"""Runs every block of a lowered kernel on the library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ascend_sim.chips import Chip
from ascend_sim.mlir import MemRefType, Op
from tools.library_judge.kernel import memrefs, scalars
from tools.library_judge.kernel.interpreter import Function, Waiting
from tools.library_judge.kernel.signals import Signals
from tools.library_judge.kernel.vector_functions import VectorFunctions
from tools.library_judge.machine.core import Core, Device
from tools.library_judge.machine.log import Log
from tools.library_judge.machine.memory import POISON, U8, Memory
from tools.library_judge.verdict import Halt, NotJudged

_GAP = 4096
"""Between tensors in GM, which also start on a multiple of it."""


class Launch:
    def __init__(self, module: Op, chip: Chip) -> None:
        functions = [op for op in module.body.ops if op.name == "func.func" and op.regions[0]]
        entries = [op for op in functions if "hacc.entry" in op.attrs]
        entries.sort(key=lambda op: op.attrs["hivm.func_core_type"] != "AIC")
        if not 1 <= len(entries) <= 2:
            raise NotJudged(f"the module has {len(entries)} entry functions")
        self._chip, vector_functions = chip, VectorFunctions(module, chip)
        self._halves = [Function(op, chip.target, vector_functions) for op in entries]
        self._sizers = [op for op in functions if "workspace" in op.attrs.get("hacc.host_func_type", "")]

    def run(self, arguments: Sequence[Any], blocks: int, log: Log) -> list[Any]:
        """What the arguments hold afterwards. They are left as they are."""
        addresses, end = _places([*arguments, np.empty(self._workspace_bytes(blocks), U8)])
        gm = Memory("GM", np.full(end, POISON, U8), log.trespass)
        placed = [
            value if at is None else np.ndarray(value.shape, value.dtype, gm.data, at)
            for value, at in zip(arguments, addresses, strict=False)
        ]
        for value, copy in zip(arguments, placed, strict=True):
            if copy is not value:
                copy[...] = value
        device = Device(self._chip, log, gm, blocks)
        self._run_blocks(device, self._values(arguments, addresses))
        device.caches.end_launch()
        return placed

    def _workspace_bytes(self, blocks: int) -> int:
        """As the kernel's host function says. That is for the largest grid, or for one block of any."""
        for op in (op for sizer in self._sizers for op in sizer.walk() if op.name == "arith.constant"):
            return int(op.attrs["value"]) * (1 if "hacc.block_dim" in self._halves[0].op.attrs else blocks)
        return 0

    def _values(self, arguments: Sequence[Any], addresses: Sequence[int | None]) -> list[Any]:
        function, given, values = self._halves[0].op, iter(zip(arguments, addresses, strict=False)), []
        attributes = function.attrs.get("arg_attrs") or [{}] * len(function.body.args)
        for parameter, own in zip(function.body.args, attributes, strict=True):
            role = own.get("hacc.arg_type")
            if role == "ffts_base_address":
                values.append(0)
            elif role == "workspace":
                values.append(memrefs.whole(addresses[-1] or 0, [0]))
            elif isinstance(parameter.type, MemRefType):
                array, address = next(given)
                shape = parameter.type.shape if parameter.type.is_static else array.shape
                values.append(memrefs.whole(address, shape))
            else:
                values.append(scalars.caster(parameter.type)(next(given)[0]))
        return values

    def _run_blocks(self, device: Device, values: Sequence[Any]) -> None:
        """A block starts when no earlier one can go on."""
        signals, running, waiting = Signals(), dict[Core, Waiting](), iter(range(device.blocks))
        while True:
            before = signals.moves
            for core, thread in list(running.items()):
                if next(thread, "ended"):
                    device.caches.end(core.name)
                    del running[core]
            if signals.moves != before:
                continue
            if (block := next(waiting, None)) is None:
                break
            group: list[Core] = []
            for half in self._halves:
                for sub_block in [None] if half.on_cube else range(len(self._halves)):
                    core = Core(device, block, sub_block, group)
                    running[core] = half.run(core, signals, values)
        if running:
            raise Halt("deadlock", f"{next(iter(running)).name} waits for ever")


def _places(arguments: Sequence[Any]) -> tuple[list[int | None], int]:
    """Each array's address in GM, and GM's size. Arrays that overlap on the host overlap there too."""
    bounds = sorted(
        (byte_bounds(value), i) for i, value in enumerate(arguments) if isinstance(value, np.ndarray)
    )
    addresses: list[int | None] = [None] * len(arguments)
    shift = reach = end = 0
    for (low, high), i in bounds:
        if low >= reach:
            shift = (end // _GAP + 2) * _GAP - low
        addresses[i], reach = low + shift, max(reach, high)
        end = reach + shift
    return addresses, (end // _GAP + 2) * _GAP
