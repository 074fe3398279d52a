"""Turns a function of the lowered text into closures, and runs them as one generator for each core."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from ascend_sim.mlir import Block, Op, Value
from tools.library_judge.instructions.copies import ATOMIC_KIND, ATOMIC_KINDS, ATOMIC_TYPE, ATOMIC_TYPES
from tools.library_judge.instructions.lanes import COUNT_MODE
from tools.library_judge.kernel import memrefs, scalars
from tools.library_judge.kernel.calls import Call, memory_of
from tools.library_judge.kernel.memrefs import Memref, type_of
from tools.library_judge.kernel.signals import LOCKS, Signals
from tools.library_judge.kernel.vector_functions import VectorFunctions
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import Box
from tools.library_judge.verdict import Halt, NotJudged

Values = dict[Value, Any]
Waiting = Generator[None, None, list[Any]]
"""Yields while the core waits for another, and returns what its block of ops yields."""

_NO_EFFECT = {"hivm.hir.pipe_barrier", "hivm.hir.set_ffts_base_addr", "annotation.mark"}
_MESSAGES = {"llvm.mlir.zero", "llvm.mlir.constant", "llvm.getelementptr"}
"""All that is left of the texts of prints and assertions."""
_PRIVATE = 1 << 60
"""Where a core's `memref.alloca`s seem to be."""


def place_of(op: Op) -> str:
    name = str(op.attrs.get("callee", op.name))
    return f"{name} at {op.loc.position.filename}:{op.loc.position.line}" if op.loc.position else name


class Function:
    def __init__(self, function: Op, chip: str, vector_functions: VectorFunctions) -> None:
        """Compiles the library functions that it calls."""
        self.op, self._chip, self._vector_functions = function, chip, vector_functions
        self.on_cube = function.attrs.get("hivm.func_core_type") == "AIC"
        self._steps = {op: (self._step(op), place_of(op)) for op in function.walk() if op is not function}

    def run(self, core: Core, signals: Signals, arguments: Sequence[Any]) -> Waiting:
        return self._block(self.op.body, core, signals, {}, arguments)

    def _block(
        self, block: Block, core: Core, signals: Signals, values: Values, arguments: Sequence[Any]
    ) -> Waiting:
        values.update(zip(block.args, arguments, strict=True))
        log = core.log
        for op in block.ops:
            step, log.place = self._steps[op]
            operands = [values[operand] for operand in op.operands]
            if step is not None:
                result = step(core, *operands)
                if len(op.results) == 1:
                    values[op.results[0]] = result
                elif op.results:
                    values.update(zip(op.results, result, strict=True))
            elif op.name in ("scf.yield", "scf.condition", "func.return"):
                return operands
            else:
                results = yield from self._control(op, core, signals, values, operands)
                values.update(zip(op.results, results, strict=True))
        return []

    def _control(self, op: Op, core: Core, signals: Signals, values: Values, operands: list[Any]) -> Waiting:
        if op.name == "scf.for":
            carried = operands[3:]
            for index in range(*operands[:3]):
                carried = yield from self._block(op.body, core, signals, values, [index, *carried])
            return carried
        if op.name == "scf.while":
            test, body = (region[0] for region in op.regions)
            while (tested := (yield from self._block(test, core, signals, values, operands)))[0]:
                operands = yield from self._block(body, core, signals, values, tested[1:])
            return tested[1:]
        if op.name == "scf.if":
            region = op.regions[0 if operands[0] else 1]
            return (yield from self._block(region[0], core, signals, values, [])) if region else []
        if op.name in ("hivm.hir.sync_block_set", "hivm.hir.sync_block_wait"):
            dynamic = op.operand("dynamic_flag_id")
            flag = int(op.attrs["static_flag_id"]) if dynamic is None else values[dynamic]
            if op.name.endswith("set"):
                signals.set(core, flag, str(op.attrs.get("tsync_instr_mode", "INTRA_BLOCK_SYNCHRONIZATION")))
            else:
                yield from signals.wait(core, flag)
            return []
        if op.name == "func.call":
            yield from signals.lock(core, op.attrs["callee"], operands[0].aligned)
            return []
        raise NotJudged(f"the op {op.name} is not modelled")

    def _step(self, op: Op) -> Callable[..., Any] | None:
        """A function of the core and the operands' values. Ops that may wait, and unknown ones, have none."""
        if op.name == "func.call":
            if LOCKS.match(op.attrs["callee"]):
                return None
            return self._vector_functions.call(op.attrs["callee"]) or Call(op, self._chip, self.on_cube)
        if op.name in _NO_EFFECT | _MESSAGES:
            return lambda core, *values: None
        if op.name in _ON_THE_CORE:
            return _ON_THE_CORE[op.name](op)
        if op.name in memrefs.FUNCTIONS:
            pure: Callable[..., Any] | None = memrefs.FUNCTIONS[op.name](op)
        else:
            pure = scalars.function_of(op) if op.name.startswith(("arith.", "math.", "affine.")) else None
        return pure and (lambda core, *values: pure(*values))


def _cells(
    op: Op, core: Core, operand: Value, memref: Memref, indices: Sequence[int]
) -> tuple[np.ndarray, int]:
    """The element that a scalar load or store names, and its address."""
    element = type_of(operand).element
    dtype = scalars.dtype_of(element)
    if element.bits < 8:
        raise NotJudged("scalar access to single bits is not modelled")
    index = memref.offset + sum(at * stride for at, stride in zip(indices, memref.strides, strict=True))
    address = memref.aligned + index * dtype.itemsize
    if address >= _PRIVATE:
        return core.registers.setdefault(f"private {address}", np.zeros((), dtype)), address
    return memory_of(core, operand).unchecked(Box(address, (), (), dtype)), address


def _load(op: Op) -> Callable[..., Any]:
    def load(core: Core, memref: Memref, *indices: int) -> Any:
        return scalars.caster(op.result.type)(_cells(op, core, op.operands[0], memref, indices)[0][()])

    return load


def _store(op: Op) -> Callable[..., Any]:
    def store(core: Core, value: Any, memref: Memref, *indices: int) -> None:
        cell, address = _cells(op, core, op.operands[1], memref, indices)
        cell[...] = value
        if type_of(op.operands[1]).space == "gm":
            core.device.caches.store(core.name, address)

    return store


def _alloca(op: Op) -> Callable[..., Any]:
    memref = memrefs.whole(_PRIVATE + (op.offset << 24), [size or 1 for size in type_of(op.result).shape])
    return lambda core, *sizes: memref


def _flag(op: Op) -> Callable[..., Any]:
    source, target = (str(op.attrs[name]).removeprefix("PIPE_") for name in ("set_pipe", "wait_pipe"))

    def flag(core: Core, *dynamic: int) -> None:
        event = dynamic[0] if dynamic else int(op.attrs["static_event_id"].removeprefix("EVENT_ID"))
        (core.flags.set if op.name.endswith("set_flag") else core.flags.wait)((source, target, event), False)

    return flag


def _with_ctrl(start: int, bits: int, value: int) -> Callable[..., Any]:
    def set_field(core: Core) -> None:
        core.ctrl = core.ctrl & ~((1 << bits) - 1 << start) | value << start

    return set_field


def _set_atomic(op: Op) -> Callable[..., Any]:
    kind, type = str(op.attrs["kind"]).lower(), str(op.attrs.get("type", "")).replace("i", "s")
    if kind == "none":
        return _with_ctrl(ATOMIC_TYPE, 3, 0)
    if kind not in ATOMIC_KINDS or type not in ATOMIC_TYPES[1:]:
        raise Halt("link", f"the chip has no atomic {kind} of {op.attrs.get('type')}")
    return _with_ctrl(
        ATOMIC_TYPE, 5, ATOMIC_TYPES.index(type) | list(ATOMIC_KINDS).index(kind) << ATOMIC_KIND - ATOMIC_TYPE
    )


def _flush(op: Op) -> Callable[..., Any]:
    def flush(core: Core, *memref: Memref) -> None:
        is_whole = "all" in str(op.attrs["mode"]).lower()
        if is_whole or memref:
            address = None if is_whole else memref[0].box(type_of(op.operands[0]).element).address
            core.device.caches.flush(core.name, address)

    return flush


_ON_THE_CORE: dict[str, Callable[[Op], Callable[..., Any]]] = {
    "memref.load": _load,
    "memref.store": _store,
    "memref.alloca": _alloca,
    "hivm.hir.set_flag": _flag,
    "hivm.hir.wait_flag": _flag,
    "hivm.hir.dcci": _flush,
    "hivm.hir.set_atomic": _set_atomic,
    "hivm.hir.set_ctrl": lambda op: _with_ctrl(op.attrs["idx"], 1, int(op.attrs["enable"])),
    "hivm.hir.set_mask_norm": lambda op: _with_ctrl(COUNT_MODE, 1, 0),
    "hivm.hir.get_block_idx": lambda op: lambda core: core.block,
    "hivm.hir.get_block_num": lambda op: lambda core: core.device.blocks,
    "hivm.hir.get_sub_block_idx": lambda op: lambda core: core.sub_block,
    "hivm.hir.get_sub_block_num": lambda op: lambda core: 1 if core.is_cube else len(core.vector_cores),
}
