"""Turns the overflow that Huawei's memory planner reports into a finding that says what takes the room."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from triton.compiler.errors import MLIRCompilationError

from ascend_sim import KernelFault
from ascend_sim.findings import Finding, Site
from ascend_sim.mlir import MemRefType, Op, Value, parse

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
        return cls([dataclasses.replace(Finding(**fields), sites=sites, pipes=())])


def explain(report: re.Match[str], unplanned: str) -> Finding:
    """`unplanned` is the text that the planner was given."""
    space, need, capacity = report[1], int(report[2]) // 8, int(report[3]) // 8
    functions = [op for op in parse(unplanned).walk() if op.name == "func.func"]
    peak = max((_at_peak(function, space) for function in functions), key=lambda live: sum(live.values()))
    by_line: dict[tuple[Any, Any], list[Op]] = defaultdict(list)
    for alloc in sorted(peak, key=lambda alloc: -peak[alloc]):
        at = alloc.loc.position
        by_line[(at.filename, at.line) if at else (None, None)].append(alloc)
    sites = []
    for (filename, line), allocs in by_line.items():
        nbytes, shapes = sum(peak[alloc] for alloc in allocs), " + ".join(_shape(a, peak[a]) for a in allocs)
        sites.append((nbytes, Site(f"{nbytes:,} bytes", 0, filename, line, f"for {shapes}")))
    largest = tuple(site for _, site in sorted(sites, key=lambda pair: -pair[0])[:_LINES_SHOWN])
    memory = _MEMORIES[space]
    message = (
        f"{memory} overflow: the kernel needs {need:,} bytes, and the chip has {capacity:,}. Huawei's "
        f'compiler says "{report[0]}". These values are live at the fullest point, though a result may take '
        "the place of its input"
    )
    fix = f"make the blocks about {need / capacity:.1f} times smaller, and loop over them"
    return Finding("out-of-bounds", message, largest, buffer=memory, fix=fix)


def _one_copy(alloc: Op) -> int:
    memref = alloc.result.type
    assert isinstance(memref, MemRefType)
    count = 1
    for size in memref.shape:
        count *= size or 1
    return -(-count * memref.element.bits // 8)


def _shape(alloc: Op, nbytes: int) -> str:
    copies = nbytes // max(_one_copy(alloc), 1)
    shape = re.sub(r"memref<([^,>]*).*", r"\1", str(alloc.result.type))
    return f"{copies} copies of {shape}" if copies > 1 else shape


def _at_peak(function: Op, space: str) -> dict[Op, int]:
    """The allocs that are live where most bytes are, and their sizes."""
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
    choices = ({alloc: sizes[alloc] for alloc in spans if span[0] in spans[alloc]} for span in spans.values())
    return max(choices, key=lambda live: sum(live.values()), default={})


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
