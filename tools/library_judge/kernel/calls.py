"""A call into the library: its arguments as words, and the bytes that it may touch meanwhile."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from typing import Any

from ascend_sim.mlir import MemRefType, Op, Value
from tools.library_judge.instructions import model_of
from tools.library_judge.kernel.memrefs import type_of
from tools.library_judge.kernel.scalars import word_of
from tools.library_judge.library.host import Function, library_function
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import READ, WRITE, Box, Memory
from tools.library_judge.verdict import Halt, NotJudged

_MEMORIES = {"gm": "gm", "ub": "ub", "cbuf": "l1", "cc": "l0c"}
_WRITTEN = re.compile("dst|res|tmp|temp|_buf$|l0C")
"""What the library's source calls results and scratch."""
_TO_THE_PITCH = re.compile("fixpipe.*_ubuf")
_SORTED_TOGETHER = 32
_DEBUG = re.compile("(?:_mlir_ciface_)?(print|assert|init_debug|finish_debug)")


def _descriptor(fields: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(fields))(*fields)


_ABSENT = _descriptor([1 << 40, 1 << 40, 0, 0, 1])
"""For scratch that a call does not pass. It is in no memory, so any use of it shows."""


def memory_of(core: Core, memref: Value) -> Memory:
    if (space := type_of(memref).space) not in _MEMORIES:
        raise NotJudged(f"a memref in {space or 'no address space'} is not modelled")
    memory: Memory = getattr(core, _MEMORIES[space])
    return memory


class Call:
    def __init__(self, op: Op, chip: str, on_cube: bool) -> None:
        self.name, self._operands = str(op.attrs["callee"]), op.operands
        self._debug = _DEBUG.match(self.name)
        self._function: Function | None = None
        if not self._debug:
            self._function = library_function(chip, on_cube, self.name)

    def __call__(self, core: Core, *values: Any) -> None:
        if self._debug:
            self._check_assertion(values)
            return
        function = self._linked()
        if self.name not in core.log.verdict.calls:
            core.log.verdict.calls.append(self.name)
        words, descriptors, granted = [], [], list[tuple[Memory, Box]]()
        core.log.operands = []
        for operand, value, name in zip(self._operands, values, function.parameters, strict=False):
            if not isinstance(operand.type, MemRefType):
                words.append(word_of(value, operand.type))
                continue
            descriptors.append(_descriptor(value.words()))
            words.append(ctypes.addressof(descriptors[-1]))
            memory, box = memory_of(core, operand), value.box(operand.type.element)
            core.log.operands.append((name, box))
            is_written = _WRITTEN.search(name) or self.name.startswith("sort")
            box = self._with_padding(box) if is_written else box
            for owner in self._owners(core, memory):
                owner.grant(box, READ | WRITE if is_written else READ)
                granted.append((owner, box))
        words += [ctypes.addressof(_ABSENT)] * (len(function.parameters) - len(words))
        function(words, lambda name, operands: model_of(name)(core, *operands))
        for memory, box in granted:
            memory.grant(box, 0)

    def _with_padding(self, box: Box) -> Box:
        """A result, with the room beyond it that the call is known to need."""
        size = box.dtype.itemsize
        if _TO_THE_PITCH.match(self.name) and len(box.shape) == 2:
            return box._replace(shape=(box.shape[0], max(box.shape[1], box.strides[0] // size)))
        if self.name.startswith("sort"):  # It pads its source too.
            return box._replace(shape=(*box.shape[:-1], box.shape[-1] + -box.shape[-1] % _SORTED_TOGETHER))
        return box

    @staticmethod
    def _owners(core: Core, memory: Memory) -> list[Memory]:
        """To the cube core, an operand in UB is that place in either vector core's."""
        return [other.ub for other in core.vector_cores] if core.is_cube and memory.name == "UB" else [memory]

    def _linked(self) -> Function:
        if self._function is None:
            raise Halt("link", "the library has no such function")
        # The vendor's lowering passes some functions more than they take, and others no scratch.
        if missing := [
            name for name in self._function.parameters[len(self._operands) :] if "tmp" not in name
        ]:
            raise Halt("link", f"the call passes no {missing[0]}")
        return self._function

    def _check_assertion(self, values: Sequence[Any]) -> None:
        if "assert_scalar" in self.name and not values[2]:
            raise Halt("assert", "an assertion of the kernel fails")
