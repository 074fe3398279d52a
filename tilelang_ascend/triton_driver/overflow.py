"""Turns the overflow that Huawei's memory planner reports into a finding that says what takes the room."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from triton.compiler.errors import MLIRCompilationError

from ascend_sim import KernelFault
from ascend_sim.findings import Finding, Site
from ascend_sim.mlir import MemRefType, Op, Value, parse
from ascend_sim.ttir.sites import python_site

REPORT = re.compile(r"(ub|cbuf|cc|ca|cb) overflow, requires (\d+) bits while (\d+) bits available")
_MEMORIES = {"ub": "UB", "cbuf": "L1", "cc": "L0C", "ca": "L0A", "cb": "L0B"}
_LINES_SHOWN = 12


class OnChipOverflow(KernelFault, MLIRCompilationError):
    """A fault, and also the error that a card's compiler raises, which Triton's autotuner skips."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings, self.stage_name = list(findings), "ConvertLinalgRToBinary"
        self.message = str(self)
        self.args = (self.findings,)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> OnChipOverflow:
        sites = tuple(Site(**site) for site in fields["sites"])
        return cls([replace(Finding(**fields), sites=sites, pipes=())])


class _Buffer(NamedTuple):
    alloc: Op
    writer: Op
    """Its first use. The alloc's own line says nothing, since the compiler merges those of one shape."""
    nbytes: int


def explain(report: re.Match[str], unplanned: str) -> Finding:
    """`unplanned` is the text that the planner was given."""
    space, need, capacity = report[1], int(report[2]) // 8, int(report[3]) // 8
    functions = [op for op in parse(unplanned).walk() if op.name == "func.func"]
    peak = max((_at_peak(function, space) for function in functions), key=_total_bytes)
    by_line: dict[Site, list[_Buffer]] = defaultdict(list)
    for buffer in sorted(peak, key=lambda buffer: -buffer.nbytes):
        by_line[replace(python_site(buffer.writer), op="")].append(buffer)
    lines = sorted(by_line.items(), key=lambda pair: -_total_bytes(pair[1]))[:_LINES_SHOWN]
    largest = tuple(
        replace(
            site, op=f"{_total_bytes(buffers):,} bytes", role=f"for {_shapes(buffers)} {site.role}".strip()
        )
        for site, buffers in lines
    )
    memory = _MEMORIES[space]
    message = (
        f"{memory} overflow: the kernel needs {need:,} bytes, and the chip has {capacity:,}. Huawei's "
        f'compiler says "{report[0]}". These values are live at the fullest point, though a result may take '
        "the place of its input"
    )
    fix = f"shrink the blocks to {100 * capacity // need}% of their size or less, and loop over them"
    return Finding("out-of-bounds", message, largest, buffer=memory, fix=fix)


def _one_copy(alloc: Op) -> int:
    memref = alloc.result.type
    assert isinstance(memref, MemRefType)
    count = 1
    for size in memref.shape:
        count *= size or 1
    return -(-count * memref.element.bits // 8)


def _total_bytes(buffers: Sequence[_Buffer]) -> int:
    return sum(buffer.nbytes for buffer in buffers)


def _shapes(buffers: Sequence[_Buffer]) -> str:
    counts: Counter[str] = Counter()
    for alloc, _, nbytes in buffers:
        shape = re.sub(r"memref<([^,>]*).*", r"\1", str(alloc.result.type))
        counts[shape] += nbytes // max(_one_copy(alloc), 1)
    return " + ".join(f"{count} of {shape}" if count > 1 else shape for shape, count in counts.items())


def _at_peak(function: Op, space: str) -> list[_Buffer]:
    """The buffers that are live where most bytes are."""
    ops = list(function.walk())
    index = {op: number for number, op in enumerate(ops)}
    owners: dict[Value, set[Op]] = defaultdict(set)
    sizes: dict[Op, int] = {}
    uses: dict[Op, list[int]] = defaultdict(list)
    for op in ops:
        if op.name in ("memref.alloc", "memref.alloca") and getattr(op.result.type, "space", None) == space:
            owners[op.result], sizes[op] = {op}, _one_copy(op)
            continue
        touched = {alloc for operand in op.operands for alloc in owners[operand]}
        holder = op.parent_op if op.name == "scf.yield" and op.parent_op else op
        aliases = [*holder.results, *(op.body.args if op.name == "scf.for" else ())]
        for alias in (value for value in aliases if isinstance(value.type, MemRefType)):
            owners[alias] |= {
                alloc for alloc in touched if op.name.startswith("memref") or _same(alloc, alias)
            }
        for alloc in touched:
            if op.name == "annotation.mark":
                sizes[alloc] *= op.attrs.get("hivm.multi_buffer", 1)
            elif not op.name.startswith("memref.") or op.name in ("memref.load", "memref.store"):
                uses[alloc] += (index[each] for each in _lasts_through(op, alloc))
    spans = {alloc: range(min(at), max(at) + 1) for alloc, at in uses.items()}
    buffers = [_Buffer(alloc, ops[span[0]], sizes[alloc]) for alloc, span in spans.items()]
    choices = ([each for each in buffers if span[0] in spans[each.alloc]] for span in spans.values())
    return max(choices, key=_total_bytes, default=[])


def _same(alloc: Op, value: Value) -> bool:
    return getattr(alloc.result.type, "element", None) == getattr(value.type, "element", None)


def _lasts_through(use: Op, alloc: Op) -> list[Op]:
    """The use, and the end of any loop that repeats it but not the alloc."""
    found, around = [use], use.parent_op
    while around is not None and around is not alloc.parent_op:
        if around.name in ("scf.for", "scf.while"):
            found.append(around.regions[-1][0].ops[-1])
        around = around.parent_op
    return found
