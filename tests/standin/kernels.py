"""A kernel of the stand-in: how its signature lays out the argument block, and its run in the simulator.

The layout comes from Huawei's sources, and from nothing in our launcher:

- If all of a function's memrefs have static shapes, each is one pointer. Otherwise every one is MLIR's
  descriptor: two pointers, an offset, sizes and strides (`HIVMToLLVM.cpp`, in hivmc).
- hivmc then cuts each flat descriptor that `func_dyn_memref_args` marks down to its pointer. It counts one
  argument for everything that is not marked, so such a function can have no other memref.
- Each scalar is aligned to its size. That launcher passes a bool as 32 bits, and no other scalar of fewer.
"""

import contextlib
import json
import math
import re
import struct
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

import ascend_sim
from ascend_sim.dtypes import dtype_of
from ascend_sim.engine import convention
from ascend_sim.engine.session import Session
from ascend_sim.mlir import MemRefType, parse
from standin.programs import MAGIC

_SCALARS = {"i1": "i", "i32": "i", "ui32": "I", "i64": "q", "ui64": "Q", "index": "q", "f32": "f", "f64": "d"}


class Misuse(Exception):
    """The caller broke the protocol. `code` is what the runtime returns, by default PARAM_INVALID."""

    def __init__(self, message, code=107000):
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Argument:
    """One argument, as decoded. `value` is a number or an address; a descriptor also gives `shape`."""

    role: str
    type: str
    offset: int
    value: int | float
    shape: tuple[int, ...] | None = None


@dataclass
class Launch:
    name: str
    blocks: int
    stream: int
    block: bytes
    arguments: list[Argument]
    arrays: list[np.ndarray] = field(default_factory=list)
    """Once it has run: the memory behind each of the user's pointers. A planted difference changes it."""
    written: list[np.ndarray] = field(default_factory=list)
    """Those of `arrays` that the kernel wrote."""
    time_us: float = 0.0
    """The predicted time, if an event was recorded before the launch."""


def read_binary(content):
    """The kernels in a "binary", by the names that the runtime knows them by."""
    try:
        binary = json.loads(content[len(MAGIC) :]) if content.startswith(MAGIC) else None
    except ValueError:
        binary = None
    if binary is None:
        raise Misuse("the binary is damaged, or did not come from hivmc")
    kernels = [Kernel(binary, header) for header in binary["entries"]]
    return {kernel.name: kernel for kernel in kernels}


class Kernel:
    def __init__(self, binary, header):
        self.binary = binary
        self.function = next(op for op in parse(f"{header} {{\nreturn\n}}").walk() if op.name == "func.func")
        self.name = re.sub(r"_mix_ai[cv]$", "", self.function.attrs["sym_name"])
        is_mixed = "hivm.part_of_mix" in self.function.attrs
        self.core_type = "MIX" if is_mixed else str(self.function.attrs["hivm.func_core_type"])
        marks = re.search(r"func_dyn_memref_args = dense<([^>]*)> : vector<(\d+)xi1>", header)
        flags = [word == "true" for word in re.findall("true|false", marks[1])] if marks else [False]
        count = len(self.function.body.args)
        shapes = (getattr(value.type, "shape", ()) for value in self.function.body.args)
        self.is_static = binary["static_bare_pointers"] and not any(None in shape for shape in shapes)
        self.marked = flags * count if len(flags) == 1 else flags
        if marks and int(marks[2]) != count:
            raise Misuse(f"func_dyn_memref_args has {marks[2]} flags for {count} arguments")

    def decode(self, block):
        arguments, end = [], 0
        roles = convention.roles(self.function)
        for value, role, is_marked in zip(self.function.body.args, roles, self.marked, strict=True):
            form = self._form(value.type, is_marked)
            start = end + -end % struct.calcsize(form[0])
            end = start + struct.calcsize("<" + form)
            if end > len(block):
                raise Misuse(f"the argument block has {len(block)} bytes, and ends before {value.name}")
            fields = struct.unpack_from("<" + form, block, start)
            found = _descriptor(value.type, fields) if len(fields) > 1 else fields
            arguments.append(Argument(role, str(value.type), start, *found))
        if len(block) > end + -end % 8:
            raise Misuse(f"the argument block has {len(block)} bytes, but the kernel takes {end}")
        return arguments

    def _form(self, type, is_marked):
        if isinstance(type, MemRefType):
            if any(self.marked) and not (is_marked and type.shape == (None,)):
                raise Misuse(f"with func_dyn_memref_args, a {type} must be flat, dynamic and marked")
            return "Q" if self.is_static or is_marked else "QQq" + "qq" * len(type.shape)
        if is_marked:
            raise Misuse(f"func_dyn_memref_args marks an argument of type {type}")
        if str(type) not in _SCALARS:
            raise Misuse(f"none of Huawei's launchers shows how a scalar of type {type} is passed")
        return _SCALARS[str(type)]

    def run(self, launch, chip, bytes_at, timed):
        """`bytes_at(address)` gives the memory from there to the end of its allocation."""
        text = self.binary["source"]
        functions = (op for op in parse(text).walk() if op.name == "func.func")
        function = next(op for op in functions if op.attrs["sym_name"] == self.function.attrs["sym_name"])
        by_role = {each.role: each for each in launch.arguments}
        given = iter([each for each in launch.arguments if each.role == convention.USER])
        values = []
        for parameter, role in zip(function.body.args, convention.roles(function), strict=True):
            if role == convention.USER:
                values.append(_value(parameter.type, next(given), bytes_at))
                launch.arrays += [values[-1]] * isinstance(parameter.type, MemRefType)
        pointers = (each for each in launch.arguments if each.role in ("workspace", "sync_block_lock"))
        room = {each.role: bytes_at(each.value).size for each in pointers if each.value}
        if "sync_block_lock" in room and bytes_at(by_role["sync_block_lock"].value)[:8].any():
            raise Misuse("the lock does not start at zero")
        grid = [by_role[role].value for role in convention.GRID[:3] if role in by_role] or [launch.blocks]
        if math.prod(grid) != launch.blocks:
            raise Misuse(f"the grid {grid} is not the {launch.blocks} blocks of the launch")
        # The simulator makes the workspace, since an argument may not hold undefined bytes. It gets as
        # many as the caller gave, so a kernel that needs more faults.
        with (
            mock.patch.object(Session, "_workspace_size", return_value=room.get("workspace", 0)),
            ascend_sim.record() if timed else contextlib.nullcontext([]) as profiles,
        ):
            result = ascend_sim.run(text, *values, chip=chip, block_dim=grid, entry=self.name)
        launch.time_us = sum(profile.time_us for profile in profiles)
        written = [values[index] for index in result.written]
        launch.written = [array for array in launch.arrays if any(array is each for each in written)]


def _descriptor(type, fields):
    rank = len(type.shape)
    _, address, offset, *rest = fields
    shape, strides = tuple(rest[:rank]), rest[rank:]
    if offset or strides != [math.prod(shape[axis + 1 :]) for axis in range(rank)]:
        raise Misuse(f"{fields} is not the descriptor of a dense {type}")
    return address, shape


def _value(type, argument, bytes_at):
    if not isinstance(type, MemRefType):
        return argument.value
    dtype = np.dtype(dtype_of(str(type.element)).storage)
    memory = bytes_at(argument.value) if argument.value else np.zeros(0, np.uint8)
    elements = memory[: memory.size - memory.size % dtype.itemsize].view(dtype)
    shape = argument.shape or type.shape
    if shape == (None,):
        return elements
    if None in shape:
        raise Misuse(f"a pointer does not give the sizes of {type}")
    if math.prod(shape) > elements.size:
        raise Misuse(f"{argument.value:#x} has room for {elements.size} elements, which is no {type}")
    return elements[: math.prod(shape)].reshape(shape)
