"""Control flow, scalars and views: what a core's program and a vector function have in common."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.mlir import CMPF_PREDICATES, CMPI_PREDICATES, Block, Op, Value
from tools.mutation.instructions import COMPARISONS
from tools.mutation.memory import Ref, numpy_type


class Step(NamedTuple):
    """`kind` is "work", "set", "wait", "barrier" or "block_set".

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


class Interpreter:
    def __init__(self) -> None:
        self._values: dict[Value, Any] = {}

    def run(self, block: Block, arguments: list[Any]) -> Steps:
        self._values.update(zip(block.args, arguments, strict=True))
        for op in block.ops:
            inputs = [self._values[operand] for operand in op.operands]
            if op.name in ("scf.yield", "scf.condition", "func.return"):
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
        if op.name == "scf.while":
            test, body = (region[0] for region in op.regions)
            while (tested := (yield from self.run(test, inputs)))[0]:
                inputs = yield from self.run(body, tested[1:])
            return tested[1:]
        if op.name == "scf.if":
            region = op.regions[0 if inputs[0] else 1]
            return (yield from self.run(region[0], [])) if region else []
        if dialect in ("arith", "math"):
            return [_scalar(op, name, inputs)]
        if op.name in ("memref.subview", "memref.reinterpret_cast"):
            return [self._part(op, name, inputs[0])]
        raise NotImplementedError(f"the slow executor has no {op.name}")

    def _operands(self, op: Op) -> dict[str, list[Any]]:
        return {name: [self._values[value] for value in group] for name, group in op.groups().items()}

    def _part(self, op: Op, name: str, source: Ref) -> Ref:
        kind: Any = op.result.type
        offsets, sizes, steps = (
            tuple(item if isinstance(item, int) else self._values[item] for item in op.mixed(part))
            for part in ("offsets", "sizes", "strides")
        )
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
