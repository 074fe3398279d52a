"""Writing edges into a section as flags, barriers and the sync arguments of gemms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tvm import ir, tirx

from tilelang_ascend.analysis.core_flow import Body, CoreFlow, Node, Step, iteration_count
from tilelang_ascend.options import Options
from tilelang_ascend.passes.insert_sync.edges import ALL_PIPES, Edge
from tilelang_ascend.passes.insert_sync.event_ids import EventIds
from tilelang_ascend.passes.insert_sync.unit_flags import UnitFlag
from tilelang_ascend.tile_ir import TileOp, as_expr, instructions
from tilelang_ascend.tile_ir.instructions import L0_FREE
from tilelang_ascend.tile_ir.origin import statement_of
from tilelang_ascend.tile_ir.signatures import Gemm, Move
from tilelang_ascend.tile_ir.sync_ops import Pipe, PipeBarrier, SetFlag, Sync, WaitFlag
from tilelang_ascend.tile_ir.walk import Piece

_LOADED = ("PIPE_MTE2", "PIPE_MTE1")
_RELEASED = ("PIPE_MTE1", "PIPE_MTE2")
_UNUSED = -1

# The order of the statements in one gap.
_LAST_WAIT, _SET, _WAIT, _BARRIER = range(4)


def with_sync(
    program: CoreFlow, edges: list[Edge], unit_flags: dict[Step, UnitFlag], ids: EventIds, options: Options
) -> tirx.Stmt:
    writer = _Writer(program, unit_flags)
    for edge in edges:
        writer.add(edge)
    writer.overlap_gemms(ids, options)
    writer.put(program.body, len(program.body.nodes), _BARRIER, PipeBarrier(ALL_PIPES))
    return program.rebuild(writer.step, writer.gap)


class _Writer:
    def __init__(self, program: CoreFlow, unit_flags: dict[Step, UnitFlag]) -> None:
        self._program, self._unit_flags = program, unit_flags
        self._gaps: dict[tuple[Body, int], list[tuple[int, TileOp]]] = defaultdict(list)
        self._gemms: dict[Node, list[ir.Expr | None]] = {
            step: [None] * 7 for step in program.steps if isinstance(step.op, Gemm)
        }
        """Each gemm's sync_related_args: waits for A and B, sets for A and B, a counter, and two ids."""

    def put(self, block: Body, node: int, rank: int, op: Sync) -> None:
        # A set belongs to the statement before it, and anything else to the one after.
        near = min(max(node - (rank == _SET), 0), len(block.nodes) - 1)
        span = block.nodes[near].stmt.span if block.nodes else self._program.section.span
        self._gaps[block, node].append((rank, replace(op, span=span)))

    def add(self, edge: Edge) -> None:
        block, signal, wait = edge.block, edge.signal, edge.wait
        if edge.is_barrier:
            self.put(block, wait.node, _BARRIER, PipeBarrier(edge.dst))
            return
        pair = edge.src, edge.dst
        event = as_expr(edge.event) if edge.ring is None else edge.ring.expr + edge.event
        if not (pair == _RELEASED and signal.part and self._fold(block, signal.node, 1 + signal.part, event)):
            self.put(block, signal.node + bool(signal.part), _SET, SetFlag(event, *pair))
        if not (pair == _LOADED and wait.part < 2 and self._fold(block, wait.node, wait.part, event)):
            self.put(block, wait.node, _WAIT, WaitFlag(event, *pair))
        if edge.carried and edge.scope is not None:
            self._balance(*edge.scope, range(edge.event, edge.event + edge.width), pair)

    def _balance(
        self, block: Body, first: int, last: int, events: Iterable[int], pair: tuple[Pipe, Pipe]
    ) -> None:
        for event in events:
            self.put(block, first, _SET, SetFlag(event, *pair))
            self.put(block, last, _LAST_WAIT, WaitFlag(event, *pair))

    def _fold(self, block: Body, node: int, argument: int, event: ir.Expr) -> bool:
        """Hand a flag to the gemm at `node`, which sets or waits for it right at its operand."""
        arguments = self._gemms.get(block.nodes[node]) if node < len(block.nodes) else None
        if arguments is None or arguments[argument] is not None:
            return False
        arguments[argument] = event
        return True

    def overlap_gemms(self, ids: EventIds, options: Options) -> None:
        """Let each gemm fill one half of L0A and L0B while the one before still computes from the other.

        Left to itself, the library waits for the cube at the end of every call. The 950's instead always
        waits for flags 0 and 1, and needs them set beforehand.
        """
        gemms = [step for step in self._gemms if isinstance(step, Step)]
        free = [event for event in ids.free(*L0_FREE) if event in ids.free(*L0_FREE[::-1])]
        if options.chip.has.preset_l0_flags:
            free, wanted = [0, 1], any(step.gemm for step in self._program.steps)
        else:
            repeated = len(gemms) > 1 or any(step.block.loops for step in gemms)
            in_halves = all(step.gemm and instructions.k_step(step.gemm, options.chip) for step in gemms)
            is_ours = options.auto_sync or all(statement_of(step.stmt) is None for step in gemms)
            wanted = is_ours and repeated and in_halves
        if not wanted or len(free) < 2:
            return
        body = self._program.body
        self._balance(body, 0, len(body.nodes), free[:2], L0_FREE)
        by_loop: dict[object, list[Step]] = defaultdict(list)
        for step in gemms:
            by_loop[step.block.loops].append(step)
        for steps in by_loop.values():
            runs = iteration_count(steps[0].block, 2) if len(steps) % 2 else as_expr(0)
            for number, step in enumerate(steps):
                self._gemms[step][4:] = [runs + number, as_expr(free[0]), as_expr(free[1])]

    def step(self, step: Step) -> Iterable[Piece]:
        op, arguments, flag = step.op, self._gemms.get(step, []), self._unit_flags.get(step)
        if isinstance(op, Move) and flag is not None:
            return [replace(op, unit_flag=flag.mode)]
        if not isinstance(op, Gemm) or (flag is None and all(argument is None for argument in arguments)):
            return [step.stmt]
        op = replace(op, events=tuple(_UNUSED if argument is None else argument for argument in arguments))
        return [op if flag is None else replace(op, unit_flag=flag.mode, update_if=flag.condition)]

    def gap(self, block: Body, node: int) -> Iterable[Piece]:
        return [op for _, op in sorted(self._gaps.get((block, node), ()), key=lambda entry: entry[0])]
