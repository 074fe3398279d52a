"""Runs a kernel with every pipe as a queue of its own, in a random order that the hardware would allow.

It knows nothing of clocks or footprints: a missing flag simply lets an instruction read or write too soon.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascend_sim.mlir import Op
from tools.mutation.interpreter import Step, Steps
from tools.mutation.memory import Ref, poison
from tools.mutation.program import Kernel, Program

_IN_FLIGHT = 6


class Broken(Exception):
    """The kernel hung, or left a flag set for the next one."""


@dataclass(eq=False)
class _Running:
    step: Step
    write: Callable[[], None] | None = None


class _Pipe:
    def __init__(self, core: _Core, in_order: bool) -> None:
        self.core = core
        self.limit = 1 if in_order else _IN_FLIGHT
        self.queue: deque[Step] = deque()
        self.running: list[_Running] = []

    def advance(self, rng: random.Random) -> bool:
        """Start one step, or take one that has started a stage further. False if nothing can move."""
        if not self.queue and not self.running:
            return False
        if (not self.running or rng.random() < 0.8) and self._start():
            return True
        # A set fires only after all that came before it.
        movable = [entry for i, entry in enumerate(self.running) if i == 0 or entry.step.kind == "work"]
        if not movable:
            return False
        entry = movable[-1] if rng.random() < 0.5 else rng.choice(movable)
        if entry.step.kind == "work" and entry.write is None:
            entry.write = entry.step.what()
        else:
            self.running.remove(entry)
            entry.write() if entry.write else self.core.signal(entry.step)
        return True

    def _start(self) -> bool:
        if not self.queue or len(self.running) >= self.limit:
            return False
        step = self.queue[0]
        if step.kind == "barrier" and self.running:
            return False
        if step.kind == "wait" and not self.core.take(step.what):
            return False
        # A unit flag that this pipe is about to flip must not let its next op through.
        if step.kind == "until" and (any(x.step.kind == "then" for x in self.running) or not step.what()):
            return False
        if self.queue.popleft().kind not in ("wait", "barrier", "until"):
            self.running.append(_Running(step))
        return True


class _Core:
    """A core, and as an actor its scalar unit, which issues to the pipes."""

    def __init__(self, steps: Steps, block: int, is_cube: bool, is_950: bool, cores: list[_Core]) -> None:
        self.block, self.is_cube, self.cores = block, is_cube, cores
        # The other pipes start an instruction before the earlier ones have finished.
        in_order = ("M", "V") if is_950 else ("M",)
        names = ("V", "M", "MTE1", "MTE2", "MTE3", "FIX")
        self.pipes = {name: _Pipe(self, name in in_order) for name in names}
        self.flags: Counter[Any] = Counter()
        self.block_sets: Counter[tuple[str, int]] = Counter()
        self._steps = steps
        self.next_step: Step | None = Step("work", "S")

    @property
    def is_idle(self) -> bool:
        return not any(pipe.queue or pipe.running for pipe in self.pipes.values())

    def advance(self, rng: random.Random) -> bool:
        step = self.next_step
        if step is None:
            return False
        if step.pipe in self.pipes:
            self.pipes[step.pipe].queue.append(step)
        elif step.kind == "wait":
            if not self.take(step.what):
                return False
        elif step.pipe == "ALL" and not self.is_idle:
            return False
        elif step.kind in ("set", "block_set"):
            self.signal(step)
        self.next_step = next(self._steps, None)
        return True

    def take(self, flag: Any) -> bool:
        if not self.flags[flag]:
            return False
        self.flags[flag] -= 1
        return True

    def signal(self, step: Step) -> None:
        if step.kind == "set":
            self.flags[step.what] += 1
        elif step.kind == "then":
            step.what()
        else:
            self._signal_others(step)

    def _signal_others(self, step: Step) -> None:
        mode, flag = step.what
        near = [core for core in self.cores if mode == "INTER_BLOCK" or core.block == self.block]
        peers = [core for core in near if core.is_cube == self.is_cube]
        self.block_sets[step.what] += 1
        if all(core.block_sets[step.what] >= self.block_sets[step.what] for core in peers):
            for core in near:
                core.flags[flag] += (core in peers) != (mode == "INTRA_BLOCK")


def execute(
    module: Op,
    arguments: Sequence[Any],
    blocks: int,
    seed: int,
    on_view: Callable[[Op, int], None] = lambda op, offset: None,
) -> None:
    """Run planned text on contiguous arrays, in place. `on_view` sees each `memref.view` and its offset."""
    rng = random.Random(seed)
    kernel = Kernel(module)
    functions = kernel.entries
    values = _bind(module, functions[0], arguments)
    together = any(op.attrs.get("tsync_instr_mode") == "INTER_BLOCK_SYNCHRONIZATION" for op in module.walk())
    order = rng.sample(range(blocks), blocks)
    for group in [order] if together else [[block] for block in order]:
        cores: list[_Core] = []
        for block in group:
            memories: dict[tuple[str, int], np.ndarray] = defaultdict(lambda: poison(kernel.arena_bytes))
            for function in functions:
                is_cube = function.attrs["hivm.func_core_type"] == "AIC"
                for sub_block in range(1 if is_cube else len(functions)):
                    steps = Program(kernel, block, sub_block, memories, on_view).run(function.body, values)
                    cores.append(_Core(steps, block, is_cube, kernel.is_950, cores))
        _interleave(cores, rng)


def _interleave(cores: list[_Core], rng: random.Random) -> None:
    """Always move the first actor that can. Long stretches under one ranking let a pipe get far ahead."""
    actors: list[_Core | _Pipe] = [*cores, *(pipe for core in cores for pipe in core.pipes.values())]
    restlessness = rng.choice([0, 0.01, 0.2])
    rng.shuffle(actors)
    while any(actor.advance(rng) for actor in actors):
        if rng.random() < restlessness:
            rng.shuffle(actors)
    if any(core.next_step or not core.is_idle for core in cores):
        raise Broken("hangs")
    if any(+core.flags for core in cores):
        raise Broken("leaves a flag set")


def _bind(module: Op, function: Op, arguments: Sequence[Any]) -> list[Any]:
    remaining = iter(arguments)
    values = []
    attributes = function.attrs.get("arg_attrs") or defaultdict(dict)
    for index, parameter in enumerate(function.body.args):
        role = attributes[index].get("hacc.arg_type")
        if role == "workspace":
            sizer = next(op for op in module.walk() if "hacc.host_func_type" in op.attrs)
            value = poison(int(sizer.body.ops[0].attrs["value"]))
        else:
            value = 0 if role else next(remaining)
        if isinstance(value, np.ndarray):
            kind: Any = parameter.type
            value = Ref(
                value.reshape(-1).view(np.uint8), "gm", kind.element.name, 0, kind.shape, kind.strides
            )
        values.append(value)
    return values
