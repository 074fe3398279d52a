"""The scalar side of one core: walks its function, and yields each thing that it issues to a pipe."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.mlir import CMPF_PREDICATES, CMPI_PREDICATES, Block, Op, Value
from tools.mutation.instructions import COMPARISONS, Work, instruction, mmad
from tools.mutation.memory import Ref, numpy_type, poison


class Step(NamedTuple):
    """`kind` is "work", "set", "wait", "barrier", "block_set" or "block_wait".

    Unit flags have two more: "until" holds its pipe until `what()` is true, and "then" calls `what` once the
    pipe's earlier work is done.
    """

    kind: str
    pipe: str
    what: Any = None


Steps = Generator[Step, None, list[Any]]


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Offsets and counts stay small and mostly positive, so nothing here wraps around.
_SCALAR_OPS: dict[str, Callable[..., Any]] = {
    name: function
    for names, function in {
        "addi addf": operator.add,
        "subi subf": operator.sub,
        "muli mulf": operator.mul,
        "divf": operator.truediv,
        "divsi": _truncated,
        "remsi": lambda a, b: a - _truncated(a, b) * b,
        "divui floordivsi": operator.floordiv,
        "ceildivsi": lambda a, b: -(-a // b),
        "remui": operator.mod,
        "minsi minui minimumf": min,
        "maxsi maxui maximumf": max,
        "andi": operator.and_,
        "ori": operator.or_,
        "xori": operator.xor,
        "shli": operator.lshift,
        "shrsi shrui": operator.rshift,
        "negf": operator.neg,
        "absf": abs,
        "sqrt": np.sqrt,
        "select": lambda test, yes, no: yes if test else no,
        "index_cast index_castui extsi extui trunci extf truncf sitofp uitofp fptosi": lambda x: x,
    }.items()
    for name in names.split()
}
_IGNORED = ("hivm.hir.set_ffts_base_addr", "hivm.hir.set_mask_norm", "hivm.hir.debug", "annotation.mark")


class Program:
    def __init__(self, block: int, sub_block: int, on_view: Callable[[Op, int], None]) -> None:
        self._ids = {"hivm.hir.get_block_idx": block, "hivm.hir.get_sub_block_idx": sub_block}
        self._on_view = on_view
        self._values: dict[Value, Any] = {}
        self._atomic = "none"
        self._is_full: dict[int, bool] = {}  # The unit flag of each 512 bytes of L0C.
        self._l0c_address = 0

    def run(self, block: Block, arguments: list[Any]) -> Steps:
        self._values.update(zip(block.args, arguments, strict=True))
        for op in block.ops:
            inputs = [self._values[operand] for operand in op.operands]
            if op.name in ("scf.yield", "func.return"):
                return inputs
            results = yield from self._op(op, inputs)
            self._values.update(zip(op.results, results, strict=True))
        return []

    def _op(self, op: Op, inputs: list[Any]) -> Steps:
        dialect, name = op.name.rsplit(".", 1)
        if op.name == "scf.for":
            carried = inputs[3:]
            for index in range(*inputs[:3]):
                carried = yield from self.run(op.body, [index, *carried])
            return carried
        if op.name == "scf.if":
            region = op.regions[0 if inputs[0] else 1]
            return (yield from self.run(region[0], [])) if region else []
        if op.name in ("memref.load", "memref.store"):
            yield Step("work", "S")  # Lets the other pipes run before the access.
            return _scalar_access(name, inputs)
        if op.name in self._ids:
            return [self._ids[op.name]]
        if dialect in ("arith", "math"):
            return [_scalar(op, name, inputs)]
        if dialect == "memref":
            return [self._memref(op, name, inputs)]
        if op.name not in _IGNORED:
            yield from self._issue(op, name, inputs)
        return []

    def _issue(self, op: Op, name: str, inputs: list[Any]) -> Generator[Step, None, None]:
        attrs = {key: str(value).removeprefix("PIPE_") for key, value in op.attrs.items() if "pipe" in key}
        match name:
            case "set_flag" | "wait_flag":
                event = inputs[0] if inputs else int(op.attrs["static_event_id"].removeprefix("EVENT_ID"))
                yield _flag(name.removesuffix("_flag"), attrs["set_pipe"], attrs["wait_pipe"], event)
            case "pipe_barrier":
                yield Step("barrier", attrs["pipe"])
            case "sync_block_set":
                mode = op.attrs.get("tsync_instr_mode", "INTRA_BLOCK").removesuffix("_SYNCHRONIZATION")
                yield Step("block_set", attrs["tpipe"], (mode, self._flag_id(op, inputs)))
            case "sync_block_wait":
                yield Step("block_wait", "S", self._flag_id(op, inputs))
            case "set_atomic":
                self._atomic = op.attrs["kind"]
            case "mmadL1":
                yield from self._mmad(op)
            case _:
                yield from self._work(op, *instruction(op, self._operands(op), self._atomic))

    def _work(self, op: Op, pipe: str, work: Work) -> Generator[Step, None, None]:
        operands = self._operands(op)
        choices = zip(op.attrs.get("unit_flag_mode", ()), operands.get("unit_flag_cond") or [1], strict=False)
        mode = next((mode for mode, holds in choices if holds), "DISABLED")
        if mode == "DISABLED":
            yield Step("work", pipe, work)
            return
        fills = pipe == "M"
        (tile,) = operands["c" if fills else "src"]
        start = tile.data.ctypes.data + 4 * tile.offset - self._l0c_address
        pieces = range(start // 512, (start + 4 * math.prod(tile.shape)) // 512)
        yield Step("until", pipe, lambda: all(self._is_full.get(piece, False) != fills for piece in pieces))
        yield Step("work", pipe, work)
        if mode == "ENABLED_WITH_UPDATE":
            yield Step("then", pipe, lambda: self._is_full.update(dict.fromkeys(pieces, fills)))

    def _mmad(self, op: Op) -> Generator[Step, None, None]:
        """The sequence of the vendor's library, with K in one piece."""
        operands = self._operands(op)
        *loads, multiply = mmad(op, operands)
        events = operands["sync_related_args"] or [-1] * 7
        l0_event = events[6] if events[4] != -1 and events[4] % 2 else events[5]
        if l0_event != -1:
            yield _flag("wait", "M", "MTE1", l0_event)
        for index, load in enumerate(loads):
            if events[index] != -1:
                yield _flag("wait", "MTE2", "MTE1", events[index])
            yield Step("work", "MTE1", load)
            if events[index + 2] != -1:
                yield _flag("set", "MTE1", "MTE2", events[index + 2])
        yield _flag("set", "MTE1", "M", -1)
        yield _flag("wait", "MTE1", "M", -1)
        yield from self._work(op, "M", multiply)
        if l0_event != -1:
            yield _flag("set", "M", "MTE1", l0_event)

    def _operands(self, op: Op) -> dict[str, list[Any]]:
        return {name: [self._values[value] for value in group] for name, group in op.groups().items()}

    @staticmethod
    def _flag_id(op: Op, inputs: list[Any]) -> int:
        return int(op.attrs["static_flag_id"]) if "static_flag_id" in op.attrs else inputs[0]

    def _memref(self, op: Op, name: str, inputs: list[Any]) -> Ref:
        kind: Any = op.result.type
        if name in ("alloc", "view"):
            if name == "view":
                self._on_view(op, inputs[1])
            data = inputs[0].data[inputs[1] :] if inputs else poison(math.prod(kind.shape) * 8)
            if name == "alloc" and kind.space == "cc":
                self._l0c_address = data.ctypes.data
            return Ref(data, kind.space, kind.element.name, 0, kind.shape, kind.strides)
        if name not in ("subview", "reinterpret_cast"):
            raise NotImplementedError(f"the slow executor has no {op.name}")
        offsets, sizes, steps = (
            tuple(item if isinstance(item, int) else self._values[item] for item in op.mixed(part))
            for part in ("offsets", "sizes", "strides")
        )
        source = inputs[0]
        if name == "reinterpret_cast":
            return dataclasses.replace(source, offset=offsets[0], shape=sizes, strides=steps)
        offset = source.offset + sum(map(operator.mul, offsets, source.strides))
        axes = list(range(len(sizes)))
        while len(axes) > kind.rank:
            # The first axis of size 1 that the result's type does not have next.
            wanted = [*kind.shape, 0]
            axes.pop(
                next(i for i, axis in enumerate(axes) if op.attrs["static_sizes"][axis] == 1 != wanted[i])
            )
        strides = tuple(source.strides[axis] * steps[axis] for axis in axes)
        return dataclasses.replace(
            source, offset=offset, shape=tuple(sizes[a] for a in axes), strides=strides
        )


def _flag(kind: str, source: str, target: str, event: int) -> Step:
    return Step(kind, source if kind == "set" else target, (source, target, event))


def _scalar_access(name: str, inputs: list[Any]) -> list[Any]:
    memref, *indices = inputs if name == "load" else inputs[1:]
    offset = memref.offset + sum(map(operator.mul, indices, memref.strides))
    element = dataclasses.replace(memref, offset=offset, shape=(), strides=())
    if name == "load":
        return [element.read().item()]
    element.write(inputs[0])
    return []


def _scalar(op: Op, name: str, inputs: list[Any]) -> Any:
    if name == "constant":
        value = op.attrs["value"]
    elif name in ("cmpi", "cmpf"):
        predicate = (CMPI_PREDICATES if name == "cmpi" else CMPF_PREDICATES)[op.attrs["predicate"]]
        value = COMPARISONS[predicate[-2:]](*inputs)
    elif name in _SCALAR_OPS:
        value = _SCALAR_OPS[name](*inputs)
    else:
        raise NotImplementedError(f"the slow executor has no {op.name}")
    if isinstance(value, Ref):
        return value
    kind = str(op.result.type)
    if "f" in kind:
        return float(numpy_type(kind).type(value))
    return int(value) & 1 if kind == "i1" else int(value)
