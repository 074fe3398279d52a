"""Runs every block of a lowered kernel on the library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ascend_sim.chips import Chip
from ascend_sim.mlir import MemRefType, Op, Value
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
        sizers = [op for op in functions if "workspace" in op.attrs.get("hacc.host_func_type", "")]
        self._sizer = Function(sizers[0], chip.target, vector_functions) if sizers else None
        attributes = entries[0].attrs.get("arg_attrs") or [{}] * len(entries[0].body.args)
        self._roles = [own.get("hacc.arg_type") for own in attributes]

    def run(self, arguments: Sequence[Any], blocks: int, log: Log) -> list[Any]:
        """What the arguments hold afterwards. They are left as they are."""
        addresses, workspace = _places(arguments)
        parameters = [
            arg for arg, role in zip(self._halves[0].op.body.args, self._roles, strict=True) if not role
        ]
        own = [_value(*items) for items in zip(parameters, arguments, addresses, strict=True)]
        size = workspace + self._workspace_bytes(own, log) + _GAP
        gm = Memory("GM", np.full(size + -size % _GAP, POISON, U8), log.trespass)
        placed = list(arguments)
        for i, address in enumerate(addresses):
            if address is not None:
                placed[i] = np.ndarray(arguments[i].shape, arguments[i].dtype, gm.data, address)
                placed[i][...] = arguments[i]
        hidden, given = {"ffts_base_address": 0, "workspace": memrefs.whole(workspace, [0])}, iter(own)
        hidden["sync_block_lock"] = memrefs.whole(0, [0])
        device = Device(self._chip, log, gm, blocks)
        self._run_blocks(device, [hidden[role] if role else next(given) for role in self._roles])
        device.caches.end_launch()
        return placed

    def _workspace_bytes(self, values: Sequence[Any], log: Log) -> int:
        """As the kernel's host function says, which takes the user's arguments or none."""
        if self._sizer is None:
            return 0
        host = Core(Device(self._chip, log, Memory("GM", np.empty(0, U8)), 1), 0, 0, [])
        try:
            next(self._sizer.run(host, Signals(), values if self._sizer.op.body.args else []))
        except StopIteration as end:
            return int(end.value[0])
        raise NotJudged("the host function waits for a flag")

    def _run_blocks(self, device: Device, values: Sequence[Any]) -> None:
        """A block starts when no earlier one can go on."""
        signals, running, waiting = Signals(), dict[Core, Waiting](), iter(range(device.blocks))
        while True:
            before = signals.moves
            for core, thread in list(running.items()):
                if next(thread, "ended"):
                    core.end()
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


def _value(parameter: Value, argument: Any, address: int | None) -> Any:
    if not isinstance(parameter.type, MemRefType):
        return scalars.caster(parameter.type)(argument)
    assert address is not None
    static = [size for size in parameter.type.shape if size is not None]
    return memrefs.whole(address, static if parameter.type.is_static else argument.shape)


def _places(arguments: Sequence[Any]) -> tuple[list[int | None], int]:
    """Each array's address in GM, and the first free one. Arrays overlap there as they do on the host."""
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
