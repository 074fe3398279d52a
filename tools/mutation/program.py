"""The scalar side of one core: walks its function, and yields each thing that it issues to a pipe."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from ascend_sim.mlir import Op
from tools.mutation import vector_functions
from tools.mutation.data_cache import DataCache, argument_of, uncached_arguments
from tools.mutation.instructions import Work, instruction, mmad
from tools.mutation.interpreter import Interpreter, Step, Steps
from tools.mutation.memory import Ref, poison

_IGNORED = ("hivm.hir.set_ffts_base_addr", "hivm.hir.set_mask_norm", "hivm.hir.debug", "annotation.mark")


class Kernel:
    """What the cores need to know of their module."""

    def __init__(self, module: Op) -> None:
        self.is_950 = "950" in str(module.attrs.get("tile.chip"))
        self.functions = {op.attrs["sym_name"]: op for op in module.body.ops}
        self.entries = [op for op in module.body.ops if "hacc.entry" in op.attrs]
        self.uncached = {argument for entry in self.entries for argument in uncached_arguments(entry)}
        self.arenas: set[Op] = set()
        """Each function's first alloc in each memory. On the 950 the cores of a block reach each other's."""
        self.arena_bytes = 0
        for function in self.entries:
            allocs = [op for op in function.body.ops if op.name == "memref.alloc"]
            kinds: list[Any] = [op.result.type for op in allocs]
            self.arenas |= {
                *{kind.space: op for kind, op in zip(kinds[::-1], allocs[::-1], strict=True)}.values()
            }
            # With room for a buffer that a mutant has moved.
            self.arena_bytes = max([self.arena_bytes, *(2 * math.prod(kind.shape) for kind in kinds)])


class Program(Interpreter):
    """`memories` are those of its block, by space and by vector core."""

    def __init__(
        self,
        kernel: Kernel,
        block: int,
        sub_block: int,
        memories: dict[tuple[str, int], np.ndarray],
        on_view: Callable[[Op, int], None],
    ) -> None:
        super().__init__()
        self._kernel, self._sub_block, self._memories, self._on_view = kernel, sub_block, memories, on_view
        self._ids = {"hivm.hir.get_block_idx": block, "hivm.hir.get_sub_block_idx": sub_block}
        self._atomic = "none"
        self._is_full: dict[int, bool] = {}  # The unit flag of each 512 bytes of L0C.
        self._cache = DataCache()
        self._mmads = 0

    def _op(self, op: Op, inputs: list[Any]) -> Steps:
        dialect, name = op.name.rsplit(".", 1)
        if op.name in ("memref.load", "memref.store"):
            yield Step("work", "S")  # Lets the other pipes run before the access.
            return self._scalar_access(op, name, inputs)
        if op.name in ("memref.alloc", "memref.view"):
            return [self._buffer(op, inputs)]
        if op.name in self._ids:
            return [self._ids[op.name]]
        if op.name == "func.call":
            yield Step("work", "V", vector_functions.call(self._kernel.functions[op.attrs["callee"]], inputs))
        elif op.name in _IGNORED:
            pass
        elif dialect == "hivm.hir":
            yield from self._issue(op, name, inputs)
        else:
            return (yield from super()._op(op, inputs))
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
                # It holds up the whole core on an A2, and only its pipe on the 950.
                yield Step("wait", attrs["pipe"] if self._kernel.is_950 else "S", self._flag_id(op, inputs))
            case "dcci":
                yield Step("work", "S")
                self._cache.flush()
            case "set_atomic":
                self._atomic = op.attrs["kind"]
            case "mmadL1" | "mmadmxL1":
                yield from self._mmad(op)
            case _:
                operands = self._operands(op)
                if op.attrs.get("dual_dst_mode") == "ROW_SPLIT":
                    operands["dst"].append(self._in_other_ub(operands["dst"][0]))
                yield from self._work(op, *instruction(op, operands, self._atomic))

    def _work(self, op: Op, pipe: str, work: Work) -> Generator[Step, None, None]:
        operands = self._operands(op)
        choices = zip(op.attrs.get("unit_flag_mode", ()), operands.get("unit_flag_cond") or [1], strict=False)
        mode = next((mode for mode, holds in choices if holds), "DISABLED")
        if mode == "DISABLED":
            yield Step("work", pipe, work)
            return
        fills = pipe == "M"
        (tile,) = operands["c" if fills else "src"]
        start = tile.data.ctypes.data + 4 * tile.offset - self._memories["cc", 0].ctypes.data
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
        if self._kernel.is_950 and op.name == "hivm.hir.mmadL1":  # Its library takes flags 0 and 1 in turn.
            l0_event, self._mmads = self._mmads % 2, self._mmads + 1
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

    @staticmethod
    def _flag_id(op: Op, inputs: list[Any]) -> int:
        return int(op.attrs["static_flag_id"]) if "static_flag_id" in op.attrs else inputs[0]

    def _buffer(self, op: Op, inputs: list[Any]) -> Ref:
        kind: Any = op.result.type
        if op.name == "memref.view":
            self._on_view(op, inputs[1])
            data = inputs[0].data[inputs[1] :]
        elif op in self._kernel.arenas:
            data = self._memories[kind.space, self._sub_block if kind.space == "ub" else 0]
        else:
            data = poison(math.prod(kind.shape) * 8)
        return Ref(data, kind.space, kind.element.name, 0, kind.shape, kind.strides)

    def _in_other_ub(self, tile: Ref) -> Ref:
        return dataclasses.replace(tile, data=self._memories["ub", 1][-len(tile.data) :])

    def _scalar_access(self, op: Op, name: str, inputs: list[Any]) -> list[Any]:
        memref, *indices = inputs if name == "load" else inputs[1:]
        element = memref.element_at(indices)
        if element.space == "gm" and (
            name == "store" or argument_of(op.operands[0]) not in self._kernel.uncached
        ):
            element = self._cache.cached(element, is_store=name == "store")
        if name == "load":
            return [element.read().item()]
        element.write(inputs[0])
        return []


def _flag(kind: str, source: str, target: str, event: int) -> Step:
    return Step(kind, source if kind == "set" else target, (source, target, event))
