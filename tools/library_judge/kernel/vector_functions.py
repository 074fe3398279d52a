"""The 950's vector functions, which are not library code, and are not judged.

So that the copies and products around them can be, the simulator runs each call alone, on the judge's UB.
It gets a small kernel that loads the operands' bytes from a tensor, calls the function, and stores them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import ascend_sim
from ascend_sim.api import run as simulate
from ascend_sim.chips import Chip
from ascend_sim.mlir import MemRefType, Op
from tools.library_judge.kernel.memrefs import Memref
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK
from tools.library_judge.verdict import NotJudged

_GM, _UB = "#hivm.address_space<gm>", "#hivm.address_space<ub>"
_ENTRY = "hacc.entry, hivm.func_core_type = #hivm.func_core_type<AIV>"
_BARRIER = "hivm.hir.pipe_barrier[<PIPE_ALL>]"


class VectorFunctions:
    def __init__(self, module: Op, chip: Chip) -> None:
        self._chip = chip
        self._functions = {
            str(op.attrs["sym_name"]): op for op in module.body.ops if "hivm.vector_function" in op.attrs
        }
        kernels = "".join(_kernel(name, op, chip.ub_bytes) for name, op in self._functions.items())
        self._text = re.sub(
            r"^module .*\n", lambda line: line[0] + kernels, module.source.text, count=1, flags=re.M
        )

    def call(self, name: str) -> Callable[..., None] | None:
        """What runs the function, given the core and the arguments. None if `name` is another kind."""
        if name not in self._functions:
            return None
        types = [value.type for value in self._functions[name].body.args]

        def run(core: Core, *values: Any) -> None:
            scalars = [
                number
                for type, value in zip(types, values, strict=True)
                for number in (_numbers(type, value) if isinstance(type, MemRefType) else [value])
            ]
            try:
                simulate(
                    self._text, core.ub.data, *scalars, chip=self._chip, block_dim=1, entry=f"run_{name}"
                )
            except (ascend_sim.KernelFault, ascend_sim.UnsupportedError) as error:
                raise NotJudged(f"the simulator does not run {name} alone: {str(error)[:200]}") from None

        return run


def _numbers(type: MemRefType, memref: Memref) -> list[int]:
    low, high = memref.box(type.element).span
    low, high = low // BLOCK * BLOCK, -(-high // BLOCK) * BLOCK
    return [low, max(high - low, 0) * all(memref.sizes), *memref.words()[1:]]


def _kernel(name: str, function: Op, ub_bytes: int) -> str:
    parameters, arguments, before, after = [f"%gm: memref<{ub_bytes}xi8, {_GM}>"], [], [], []
    for i, value in enumerate(function.body.args):
        arguments.append(f"%a{i}")
        if not isinstance(value.type, MemRefType):
            parameters.append(f"%a{i}: {value.type}")
            continue
        axes = range(value.type.rank)
        fields = [
            "low",
            "length",
            "start",
            "offset",
            *(f"size{a}" for a in axes),
            *(f"stride{a}" for a in axes),
        ]
        parameters += [f"%{field}_{i}: index" for field in fields]
        window = {space: f"memref<?xi8, strided<[1], offset: ?>, {space}>" for space in (_GM, _UB)}
        for memory, space in (("gm", _GM), ("ub", _UB)):
            before.append(
                f"%{memory}{i} = memref.subview %{memory}[%low_{i}] [%length_{i}] [1] "
                f": memref<{ub_bytes}xi8, {space}> to {window[space]}"
            )
        before += [f"hivm.hir.load ins(%gm{i} : {window[_GM]}) outs(%ub{i} : {window[_UB]})", _BARRIER]
        before += _operand(i, value.type, ub_bytes)
        after += [_BARRIER, f"hivm.hir.store ins(%ub{i} : {window[_UB]}) outs(%gm{i} : {window[_GM]})"]
    types = ", ".join(str(value.type) for value in function.body.args)
    return "\n".join(
        [
            f"func.func @run_{name}({', '.join(parameters)}) attributes {{{_ENTRY}}} {{",
            "%zero = arith.constant 0 : i64",
            f"%end = arith.constant {ub_bytes} : index",
            "%eight = arith.constant 8 : index",
            f"%ub = hivm.hir.pointer_cast(%zero) : memref<{ub_bytes}xi8, {_UB}>",
            *before,
            f"func.call @{name}({', '.join(arguments)}) {{hivm.vector_function}} : ({types}) -> ()",
            *after,
            "return\n}\n",
        ]
    )


def _operand(i: int, type: MemRefType, ub_bytes: int) -> Iterator[str]:
    """A view from the operand's pointer to the end of UB, and the operand within it."""

    def listed(field: str, known: tuple[int | None, ...]) -> str:
        return ", ".join(
            f"%{field}{axis}_{i}" if item is None else str(item) for axis, item in enumerate(known)
        )

    rest = f"memref<?x{type.element}, {_UB}>"
    offset = f"%offset_{i}" if type.offset is None else type.offset
    yield f"%bytes{i} = arith.subi %end, %start_{i} : index"
    yield f"%bits{i} = arith.muli %bytes{i}, %eight : index"
    yield f"%width{i} = arith.constant {type.element.bits} : index"
    yield f"%count{i} = arith.divui %bits{i}, %width{i} : index"
    yield f"%rest{i} = memref.view %ub[%start_{i}][%count{i}] : memref<{ub_bytes}xi8, {_UB}> to {rest}"
    yield (
        f"%a{i} = memref.reinterpret_cast %rest{i} to offset: [{offset}], "
        f"sizes: [{listed('size', type.shape)}], strides: [{listed('stride', type.strides)}] "
        f": {rest} to {type}"
    )
