"""The source map of a kernel's text, from the `Origin` that each of its lines was written with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tvm import ir, tirx

from ascend_sim.source_map import LAUNCH_BLOCK, WAVE, LineOrigin, SourceMap, TileWrite
from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.uses import own_uses
from tilelang_ascend.codegen_hivm.convention import Convention, sections_of
from tilelang_ascend.codegen_hivm.host_sizes import host_size
from tilelang_ascend.codegen_hivm.module import emit_functions, module_text
from tilelang_ascend.codegen_hivm.outline import Outline
from tilelang_ascend.codegen_hivm.writer import Line, Writer
from tilelang_ascend.options import Options
from tilelang_ascend.runtime.program import LaunchSignature
from tilelang_ascend.tile_ir import Launch, Space, layout
from tilelang_ascend.tile_ir.annotations import KernelNotes
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tile_ir.origin import Step, step_of
from tilelang_ascend.tile_ir.signatures import Copy

_ON_CHIP = (Space.UB, Space.L1, Space.L0C)


class _Candidate(NamedTuple):
    """A write by an op that has the step `at`, inside `depth` of the author's loops."""

    at: Step
    depth: int
    write: TileWrite


def emit_with_map(
    written: tirx.PrimFunc, func: tirx.PrimFunc, signature: LaunchSignature, options: Options
) -> tuple[str, str | None]:
    """The text of `func` and its map, given the kernel as it was `written` before the passes.

    A kernel whose statements have no places gets no map.
    """
    convention = Convention.of(func)
    lines = emit_functions(func, convention, options)
    text = module_text(lines, options, convention.core_type)
    if not (Launch.of(func).span and all(map(step_of, tile_ir.tile_ops(written.body)))):
        return text, None
    names = dict(zip(convention.params, (parameter.name for parameter in signature.parameters), strict=True))
    names |= zip(convention.symbols, signature.symbols, strict=True)
    return text, _source_map(written, func, names, ["module", *lines]).to_text(text)


def _source_map(
    written: tirx.PrimFunc, func: tirx.PrimFunc, names: dict[ir.Var, str], lines: Sequence[str]
) -> SourceMap:
    launch = Launch.of(func)
    outline = Outline(written, names)
    writes = _Writes(outline, len(sections_of(func)) > 1)
    steps = [step_of(line) if isinstance(line, Line) else None for line in lines]
    in_memory = writes.in_memory(launch.body)
    # The value of an op in a vector function is the last one that its lines define.
    last = {step: at for at, step in enumerate(steps) if step and step.register and " = " in lines[at]}
    in_registers = {at: writes.in_registers(step) for step, at in last.items()}
    keys = [step and (step, in_registers.get(at) or in_memory.get(step, ())) for at, step in enumerate(steps)]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(filter(None, keys)))}
    origins = [LineOrigin(s.number, s.late, s.is_wave, outline.names_in(s), own) for s, own in numbers]
    made = [write for origin in origins for write in origin.writes]
    block, *wave = KernelNotes.of(func).authors_block or (launch.block,)
    unknowns = dict(zip((launch.block, *wave), (LAUNCH_BLOCK, WAVE), strict=False))
    return SourceMap(
        outline.tiles_as(made, writes.is_mixed),
        outline.loops,
        outline.statements,
        outline.absences(made),
        origins,
        [numbers[key] if key else -1 for key in keys],
        host_size(outline.blocks, names, launch.span),
        host_size(block, names | unknowns, launch.span),
    )


class _Writes:
    """Finds the buffers that hold the author's tiles."""

    def __init__(self, outline: Outline, is_mixed: bool) -> None:
        self.outline, self.is_mixed = outline, is_mixed
        self._allocations: dict[ir.Var, int | None] = {}

    def in_memory(self, body: tirx.Stmt) -> Mapping[Step, tuple[TileWrite, ...]]:
        """A tile may be written in several places. The one that shows each iteration is best, and then UB."""
        rivals: dict[tuple[int, int], list[_Candidate]] = defaultdict(list)
        for each in self._candidates(body, frozenset()):
            rivals[each.write.statement, each.write.tile].append(each)
        found: dict[Step, dict[TileWrite, None]] = defaultdict(dict)
        for candidates in rivals.values():
            ranks = [(each.depth, each.write.space == Space.UB.name) for each in candidates]
            best = max(ranks)
            for each, rank in zip(candidates, ranks, strict=True):
                if rank == best:
                    found[each.at][each.write] = None
        return {step: tuple(writes) for step, writes in found.items()}

    def in_registers(self, step: Step) -> tuple[TileWrite, ...]:
        assert step.register is not None
        name, shape, dtype, part, row = step.register[:5]
        write = self._write(step, tile_ir.new_buffer(name, shape, dtype, Space.UB), None)
        if write is None:
            return ()
        slots = len(shape) - len(self.outline.tiles[write.tile].shape)
        part = ((0, 1),) * slots + part[slots:]  # Any slot will do.
        return () if any(start is None for start, _ in part) else (write._replace(part=part, row=row),)

    def _candidates(self, body: tirx.Stmt, loops: frozenset[int]) -> Iterator[_Candidate]:
        for stmt in tile_ir.statements(body):
            step = step_of(stmt)
            if isinstance(stmt, tirx.AllocBuffer):
                self._allocations[stmt.buffer] = step and step.number
            elif inner := tile_ir.children(stmt):
                is_authors = isinstance(stmt, tirx.For) and step and step.number in self.outline.loops
                for child in inner:
                    yield from self._candidates(
                        child, loops | {step.number} if step and is_authors else loops
                    )
            elif step is not None and not ((copy := Copy.of(stmt)) and copy.scales):  # These lie otherwise.
                for buffer in sorted(
                    filter(tirx.is_buffer_var, own_uses(stmt).writes), key=lambda x: str(x.name)
                ):
                    own = dict(step.stores).get(str(buffer.name), step)
                    if write := self._write(own, buffer, self._allocations.get(buffer)):
                        yield _Candidate(step, len(loops), write)

    def _write(self, step: Step, buffer: ir.Var, allocation: int | None) -> TileWrite | None:
        statement, name = self.outline.statements.get(step.number), str(buffer.name)
        if statement is None or tile_ir.space_of(buffer) not in _ON_CHIP:
            return None
        for number in statement.tiles:
            own = self.outline.tiles[number].name
            if step.stand_in(own) == name and (own != name or step.renamed or allocation in (None, number)):
                return self._described(step, number, buffer)
        return None

    def _described(self, step: Step, number: int, buffer: ir.Var) -> TileWrite | None:
        """None if the buffer holds the tile in a form that a map cannot describe."""
        tile, space, dtype = self.outline.tiles[number], tile_ir.space_of(buffer), tile_ir.dtype_of(buffer)
        shape, wanted = tile_ir.static_shape(buffer), tuple(tile.shape)
        is_alike = dtype == tile.dtype or tile.dtype == "bool" or (is_float(dtype) and is_float(tile.dtype))
        if not is_alike or len(shape) < len(wanted):
            return None
        halved = band = None
        own = shape[len(shape) - len(wanted) :]
        if space is Space.L0C and len(shape) > len(wanted) > 1 and shape[-2] < wanted[-2]:
            band = shape[-2]
        elif short := [axis for axis, size in enumerate(wanted) if own[axis] < size]:
            halved = short[0]
            if not (
                self.is_mixed and space is Space.UB and len(short) == 1 and 2 * own[halved] == wanted[halved]
            ):
                return None
        form = Writer().type_of(layout.stored_dtype(buffer)), layout.storage_shape(buffer), halved, band
        return TileWrite(step.number, step.late, number, str(buffer.name), space.name, *form)
