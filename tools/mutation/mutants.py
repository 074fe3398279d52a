"""Broken versions of a kernel's planned text, and what the checks and the slow executor say of each."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import ascend_sim
from ascend_sim.findings import Finding
from ascend_sim.mlir import Op, parse
from tools.mutation.pipes import Broken, execute

_SYNC_OPS = ("set_flag", "wait_flag", "pipe_barrier", "sync_block_set", "sync_block_wait", "dcci")
_UNIT_FLAG = re.compile(r"unit_flag_(mode|cond)\([^)]*\)")
_SYNC_ARGS = re.compile(r"(?<=sync_related_args\()[^:]*")


@dataclass(frozen=True)
class Mutant:
    kind: str  # "op": one flag or barrier is gone. "pair": both halves of a flag are. "overlap".
    description: str
    text: str


class Subject:
    """A correct kernel, one op a line, with arguments to run it on."""

    def __init__(self, text: str, arguments: Sequence[Any], blocks: int) -> None:
        self.text, self._arguments, self._blocks = text, arguments, blocks
        self._module = parse(text)
        self._lines = text.split("\n")
        self._offsets: dict[Op, set[int]] = defaultdict(set)
        self.expected = self._copies()
        execute(self._module, self.expected, blocks, 0, lambda op, offset: self._offsets[op].add(offset))

    def findings(self, text: str) -> list[Finding]:
        try:
            return list(ascend_sim.run(text, *self._copies(), block_dim=self._blocks).warnings)
        except ascend_sim.KernelFault as fault:
            return fault.findings

    def harm(self, text: str, orders: int) -> str | None:
        """What goes wrong, if anything, in at least `orders` random orders. Each block has its own."""
        module = parse(text)
        for seed in range(1, math.ceil(orders / self._blocks) + 1):
            arguments = self._copies()
            try:
                execute(module, arguments, self._blocks, seed)
            except Broken as broken:
                return str(broken)
            except IndexError:
                return "reaches outside its memory"
            if not all(map(_agree, arguments, self.expected)):
                return "gives wrong values"
        return None

    def mutants(self) -> list[Mutant]:
        return [*self._deletions(), *self._overlaps()]

    def _copies(self) -> list[Any]:
        return [x.copy() if isinstance(x, np.ndarray) else x for x in self._arguments]

    def _deletions(self) -> Iterator[Mutant]:
        pairs: dict[str, dict[int, str]] = defaultdict(dict)
        for op in self._module.walk():
            name, line = op.name.removeprefix("hivm.hir."), op.position.line
            if name in _SYNC_OPS:
                yield self._edited("op", f"no {name} on line {line}", {line: ""})
            if "SYNC_IN_VF" in op.attrs:
                yield self._edited("op", f"no memory barrier on line {line}", {line: ""})
            if "unit_flag_mode" in op.attrs:
                pairs["unit flags"][line] = _UNIT_FLAG.sub("", op.source_line)
                yield self._edited("op", f"no unit flag on line {line}", {line: pairs["unit flags"][line]})
            if name in ("set_flag", "wait_flag"):
                pipes = f"{op.attrs['set_pipe']}->{op.attrs['wait_pipe']}"
                pairs[f"{pipes} flags"][line] = ""
                pairs[f"{pipes} {op.attrs.get('static_event_id', 'flags with run-time ids')}"][line] = ""
            elif name in ("sync_block_set", "sync_block_wait"):
                pairs[f"cross-core flag {op.attrs.get('static_flag_id', 'with a run-time id')}"][line] = ""
            elif name == "mmadL1" and op.group("sync_related_args"):
                for slot, event in enumerate(op.group("sync_related_args")[:4]):
                    if isinstance(event.owner, Op) and event.owner.attrs.get("value") == -1:
                        continue
                    edit = {line: self._without_events(line, [slot])}
                    yield self._edited("op", f"no event {slot} in the mmadL1 on line {line}", edit)
                pairs["PIPE_MTE2->PIPE_MTE1 flags"][line] = self._without_events(line, [0, 1])
                pairs["PIPE_MTE1->PIPE_MTE2 flags"][line] = self._without_events(line, [2, 3])
        distinct = {tuple(edits.items()): name for name, edits in pairs.items()}
        for edits, name in distinct.items():
            yield self._edited("pair", f"no {name}", dict(edits))

    def _without_events(self, line: int, slots: list[int]) -> str:
        def replace(match: re.Match[str]) -> str:
            return ", ".join(f"%unused{line}" if i in slots else x for i, x in enumerate(match[0].split(",")))

        return f"%unused{line} = arith.constant -1 : i64 " + _SYNC_ARGS.sub(replace, self._lines[line - 1])

    def _overlaps(self) -> Iterator[Mutant]:
        """Move one buffer onto another of its arena, for each pair that does not share bytes already."""
        buffers: dict[Any, dict[str, list[Op]]] = defaultdict(lambda: defaultdict(list))
        for view in self._offsets:
            if view.operands[0].type.is_static:
                buffers[view.operands[0]][view.loc.name or view.result.name].append(view)
        for arena, views in buffers.items():
            spans = {name: self._span(ops) for name, ops in views.items()}
            for pair in itertools.combinations(spans, 2):
                moved, fixed = sorted(pair, key=lambda name: spans[name][1] - spans[name][0])
                if spans[moved][0] < spans[fixed][1] and spans[fixed][0] < spans[moved][1]:
                    continue
                shift = spans[fixed][0] - spans[moved][0]
                edits = {view.position.line: self._shifted(view, shift) for view in views[moved]}
                yield self._edited("overlap", f"{moved} on top of {fixed} in {arena.type.space}", edits)

    def _span(self, views: list[Op]) -> tuple[int, int]:
        size = max(math.prod(view.result.type.shape) * view.result.type.element.bits // 8 for view in views)
        offsets = [offset for view in views for offset in self._offsets[view]]
        return min(offsets), max(offsets) + size

    def _shifted(self, view: Op, shift: int) -> str:
        line, offset = view.position.line, view.operands[1].name
        return (
            f"%shift{line} = arith.constant {shift} : index "
            f"%shifted{line} = arith.addi {offset}, %shift{line} : index "
        ) + view.source_line.replace(f"[{offset}]", f"[%shifted{line}]")

    def _edited(self, kind: str, description: str, edits: dict[int, str]) -> Mutant:
        lines = (edits.get(number, line) for number, line in enumerate(self._lines, 1))
        return Mutant(kind, description, "\n".join(lines))


def _agree(actual: Any, expected: Any) -> bool:
    # Only atomic sums may differ with the order, and only by rounding.
    actual, expected = (np.asarray(x).astype(np.float64) for x in (actual, expected))
    return np.allclose(actual, expected, rtol=1e-5, atol=1e-7, equal_nan=True)
