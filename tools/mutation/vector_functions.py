"""The 950's vector functions, a register at a time. A load sees a store only after a memory barrier."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.mlir import CMPF_PREDICATES, CMPI_PREDICATES, Op, VectorType
from tools.mutation.instructions import COMPARISONS, Work, Write, widened
from tools.mutation.interpreter import Interpreter, Steps
from tools.mutation.memory import Ref, numpy_type

_LANEWISE: dict[str, Callable[..., Any]] = {
    name: function
    for names, function in {
        "addf addi add": np.add,
        "subf subi": np.subtract,
        "mulf muli mul": np.multiply,
        "divf": np.divide,
        "maximumf maxsi": np.maximum,
        "minimumf minsi": np.minimum,
        "andi": np.bitwise_and,
        "ori": np.bitwise_or,
        "xori": np.bitwise_xor,
        "exp": np.exp,
        "log": np.log,
        "sqrt": np.sqrt,
        "absf": np.abs,
        "select": np.where,
        "extf truncf sitofp extsi trunci index_cast broadcast": lambda x: x,
    }.items()
    for name in names.split()
}
_MOST_REMEMBERED = 20_000


class _Footprint(NamedTuple):
    """Masks over the bytes of a call's operands. No data decides an address, so they hold for every call."""

    read: np.ndarray
    """Those whose values from before the call it sees."""
    written: np.ndarray


# The runs of one kernel's mutants repeat the same calls, and interpreting them is most of the work.
_footprints: dict[object, _Footprint] = {}
_results: dict[object, np.ndarray] = {}


def call(function: Op, arguments: list[Any]) -> Work:
    """A call, as one instruction of the vector pipe."""
    pieces, placed = _side_by_side(arguments)
    shapes = (
        (x.element, at, x.shape, x.strides) if isinstance(x, Ref) else x
        for x, at in zip(arguments, placed, strict=True)
    )
    geometry = (_text(function), *shapes)

    def work() -> Write:
        before = np.concatenate(pieces)
        footprint = _footprints.get(geometry)
        result = None if footprint is None else _results.get((geometry, before[footprint.read].tobytes()))
        if footprint is None or result is None:
            run = _Run(before.copy())
            footprint = _footprints[geometry] = run.all(function, arguments, placed)
            if len(_results) > _MOST_REMEMBERED:
                _results.clear()
            result = _results[geometry, before[footprint.read].tobytes()] = run.data[footprint.written]

        def write() -> None:
            after = np.concatenate(pieces)
            after[footprint.written] = result
            for piece in pieces:
                piece[:], after = after[: len(piece)], after[len(piece) :]

        return write

    return work


@functools.lru_cache(maxsize=64)
def _text(function: Op) -> str:
    return function.source.text[function.offset : function.body.ops[-1].offset]


def _side_by_side(arguments: list[Any]) -> tuple[list[np.ndarray], list[int]]:
    """The stretches of UB that the memrefs cover, and where each memref starts if those are joined."""
    spans = {i: x.bytes() for i, x in enumerate(arguments) if isinstance(x, Ref)}
    pieces: list[np.ndarray] = []
    placed = [0] * len(arguments)
    for i in sorted(spans, key=lambda i: spans[i].ctypes.data):
        within = spans[i].ctypes.data - pieces[-1].ctypes.data if pieces else 0
        if not pieces or within >= len(pieces[-1]):
            host, within = arguments[i], 0
            pieces.append(spans[i])
        else:
            pieces[-1] = host.bytes(max(len(pieces[-1]), within + len(spans[i])))
        placed[i] = sum(map(len, pieces[:-1])) + within
    return pieces, placed


class _Run(Interpreter):
    def __init__(self, data: np.ndarray) -> None:
        super().__init__()
        self.data = data
        self._footprint = _Footprint(np.zeros(len(data), bool), np.zeros(len(data), bool))
        self._stores: list[tuple[np.ndarray, np.ndarray]] = []  # Places and bytes, since the last barrier.

    def all(self, function: Op, arguments: list[Any], placed: list[int]) -> _Footprint:
        moved = [
            dataclasses.replace(x, data=self.data[at:], offset=0) if isinstance(x, Ref) else x
            for x, at in zip(arguments, placed, strict=True)
        ]
        with np.errstate(all="ignore"):
            for _ in self.run(function.body, moved):
                pass
        self._barrier()
        return self._footprint

    def _barrier(self) -> None:
        for places, values in self._stores:
            self.data[places], self._footprint.written[places] = values, True
        self._stores.clear()

    def _op(self, op: Op, inputs: list[Any]) -> Steps:
        name = op.name.rpartition(".")[2]
        if op.name == "annotation.mark":
            if "SYNC_IN_VF" in op.attrs:
                self._barrier()
            return []
        if name == "transfer_write":
            places, mask = self._places(op, inputs[0].size)
            self._stores.append((places, inputs[0][mask].view(np.uint8)))
            return []
        kind = op.results[0].type if op.results else None
        if not isinstance(kind, VectorType) or op.regions:
            return (yield from super()._op(op, inputs))
        register = np.empty(kind.shape, numpy_type(kind.element.name))  # type: ignore[arg-type]
        register[...] = self._lanes(op, name, inputs, register)
        return [register]

    def _lanes(self, op: Op, name: str, inputs: list[Any], register: np.ndarray) -> Any:
        match name:
            case "constant":
                return op.attrs["value"].values
            case "step":
                return np.arange(register.size)
            case "create_mask" | "constant_mask":
                return np.arange(register.size) < (inputs or op.attrs["mask_dim_sizes"])[0]
            case "shape_cast":
                return inputs[0].reshape(register.shape)
            case "transfer_read":
                places, mask = self._places(op, register.size)
                self._footprint.read[places] |= ~self._footprint.written[places]
                register.view(np.uint8).fill(0xFF)  # The vendor drops the padding value.
                register[mask] = self.data[places].view(register.dtype)
                return register
            case "multi_reduction":
                combine: Any = _LANEWISE[op.attrs["kind"]]
                return combine(
                    combine.reduce(widened(inputs[0]), tuple(op.attrs["reduction_dims"])), inputs[1]
                )
            case "cmpi" | "cmpf":
                predicate = (CMPI_PREDICATES if name == "cmpi" else CMPF_PREDICATES)[op.attrs["predicate"]]
                return COMPARISONS[predicate[-2:]](*inputs)
            case _ if name in _LANEWISE:
                return _LANEWISE[name](*(widened(np.asarray(x)) for x in inputs))
        raise NotImplementedError(f"the slow executor has no {op.name} on registers")

    def _places(self, op: Op, lanes: int) -> tuple[np.ndarray, np.ndarray]:
        """The bytes of `data` that a transfer moves, and which lanes those are."""
        groups = self._operands(op)
        (memref,), (mask,) = groups["source"], groups["mask"] or [np.ones(lanes, bool)]
        size = numpy_type(memref.element).itemsize
        first = memref.element_at(groups["indices"]).offset
        elements = first + np.flatnonzero(mask) * (memref.strides[-1] if memref.strides else 0)
        start = len(self.data) - len(memref.data)
        return (start + elements[:, None] * size + np.arange(size)).ravel(), mask
