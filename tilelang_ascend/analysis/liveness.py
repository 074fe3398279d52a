"""When on-chip buffers hold values that will be read.

The analysis follows parts of buffers, so a tile that is filled row by row, or of which only a tail's
valid lanes are ever used, is still seen to start afresh. When in doubt a value counts as live.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tvm import ir, tirx

from tilelang_ascend.analysis import boxes
from tilelang_ascend.analysis.affine import Linear
from tilelang_ascend.analysis.core_flow import (
    Access,
    Body,
    Box,
    Branch,
    CoreFlow,
    Loop,
    Node,
    Step,
    Storage,
    blocks_in,
)
from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.tile_ir import const_int, simplify, substitute
from tilelang_ascend.tile_ir.signatures import CubeOp, Elementwise

Parts = dict[Storage, list[Box]]


@dataclass(eq=False)
class Lifetime:
    """Accesses to a buffer that exchange no value with its others, nor between two runs of `block`."""

    storage: Storage
    block: Body
    first: Node
    last: Node
    accesses: list[Access]
    reads_undefined: bool
    """Whether it may read lanes that nothing wrote."""


@dataclass
class _Effect:
    needs: Parts = field(default_factory=dict)
    """What it may read before writing it."""
    fills: Parts = field(default_factory=dict)
    """What it is sure to write."""


class Liveness:
    def __init__(self, program: CoreFlow) -> None:
        self._program = program
        self._effects: dict[tuple[Node | Body, frozenset[Loop]], _Effect] = {}
        self._tested: dict[Node | Body, frozenset[Loop]] = {}
        self._used_lanes: dict[Access, list[Box]] = {}

    def lifetimes(self, storage: Storage, split: bool = True) -> list[Lifetime]:
        """The buffer's lifetimes, each in the innermost block that holds it. Without `split`, one at most."""
        assert storage.alloc is not None
        self._of_block(storage.alloc.block, frozenset())
        return list(self._lifetimes(storage, storage.accesses, storage.alloc.block, split))

    def _lifetimes(
        self, storage: Storage, accesses: list[Access], block: Body, split: bool
    ) -> Iterator[Lifetime]:
        users: dict[Node, list[Access]] = defaultdict(list)
        for access in accesses:
            users[block.child_holding(access.step)].append(access)
        runs: list[list[Node]] = []
        live: list[Box] = []
        for node in reversed(users):
            if not runs or (split and not live):
                runs.append([])
            runs[-1].append(node)
            live = _before(live, self._of_node(node, frozenset()), storage)
        for run in reversed(runs):
            held = [access for node in reversed(run) for access in users[node]]
            inner = [
                (b, [a for a in held if b.first_access <= a.index < b.end_access]) for b in blocks_in(run[0])
            ]
            inner = [(b, part) for b, part in inner if part]
            confined = len(run) == 1 and inner and (split or len(inner) == 1)
            if confined and not any(self._of_block(b, frozenset()).needs.get(storage) for b, _ in inner):
                for nested, part in inner:
                    yield from self._lifetimes(storage, part, nested, split)
            else:
                yield Lifetime(storage, block, run[-1], run[0], held, bool(live) and run is runs[-1])

    def _of_node(self, node: Node, starting: frozenset[Loop]) -> _Effect:
        """The effect of `node`, given that the loops in `starting` are in their first iteration."""
        if isinstance(node, Step):
            return self._of_step(node, starting)
        key = (node, starting & self._loops_tested(node))
        if key not in self._effects:
            if isinstance(node, Loop):
                self._effects[key] = self._of_loop(node, key[1])
            elif isinstance(node, Branch):
                self._effects[key] = self._of_branch(node, key[1])
        return self._effects[key]

    def _of_block(self, block: Body, starting: frozenset[Loop]) -> _Effect:
        key = (block, starting & self._loops_tested(block))
        if key not in self._effects:
            if not key[1]:
                self._find_used_lanes(block)
            effect = self._effects[key] = _Effect()
            for node in reversed(block.nodes):
                inner = self._of_node(node, key[1])
                for storage in inner.needs | inner.fills:
                    effect.needs[storage] = _before(effect.needs.get(storage, []), inner, storage)
                for storage, filled in inner.fills.items():
                    known = effect.fills.setdefault(storage, [])
                    known += [box for box in filled if box not in known[-2:]]
        return self._effects[key]

    def _of_step(self, step: Step, starting: frozenset[Loop]) -> _Effect:
        effect = _Effect()
        for access in step.accesses:
            if access.storage.space.is_global:
                continue
            box, reads = access.box, access.reads
            if (gemm := step.gemm) is not None:
                box = self._corner(gemm, access)
                reads = not (access.writes and _decide(gemm.init, starting))
            if reads:
                effect.needs.setdefault(access.storage, []).extend(self._used_lanes.get(access, [box]))
            if access.writes:
                effect.fills.setdefault(access.storage, []).append(box)
        return effect

    def _corner(self, gemm: CubeOp, access: Access) -> Box:
        """The part of A, B or C that a gemm's m, k and n cover."""
        box = list(access.box)
        for region, extents in gemm.corners():
            for axis, extent in zip(region.axes, extents, strict=True):
                if region is access.region and axis is not None:
                    box[axis] = (box[axis][0], box[axis][0].plus(self._program.linear(extent)))
        return tuple(box)

    def _of_branch(self, branch: Branch, starting: frozenset[Loop]) -> _Effect:
        then, otherwise = [*(self._of_block(arm, starting) for arm in branch.arms), _Effect()][:2]
        taken = _decide(branch.stmt.condition, starting)
        if taken is not None:
            return then if taken else otherwise
        if is_tail_fill(branch):
            return then  # when the fill is skipped, the copy after it covers the same region
        effect = _Effect()
        for storage in then.needs | otherwise.needs:
            needs = then.needs.get(storage, []), otherwise.needs.get(storage, [])
            effect.needs[storage] = boxes.union(*needs, storage.whole)
        for storage in then.fills.keys() & otherwise.fills.keys():
            a, b = then.fills[storage], otherwise.fills[storage]
            effect.fills[storage] = [
                box
                for one, other in ((a, b), (b, a))
                for box in one
                if not boxes.subtract([box], other, storage.whole)
            ]
        return effect

    def _of_loop(self, loop: Loop, starting: frozenset[Loop]) -> _Effect:
        any_turn = self._of_block(loop.body, starting)
        first_turn = self._of_block(loop.body, starting | {loop})
        lasting = {
            s: [b for b in part if boxes.is_invariant(b, loop)] for s, part in first_turn.fills.items()
        }
        effect = _Effect()
        for storage, needs in any_turn.needs.items():
            needs = boxes.subtract(needs, lasting.get(storage, []), storage.whole)
            hulls = [
                boxes.hull_over(b, loop, storage.whole) for b in needs + first_turn.needs.get(storage, [])
            ]
            effect.needs[storage] = boxes.union([], hulls, storage.whole)
        for storage, filled in lasting.items():
            tiled = (boxes.tiled_over(box, loop) for box in any_turn.fills.get(storage, []))
            effect.fills[storage] = [*(filled if loop.trips.low > 0 else ()), *filter(None, tiled)]
        return effect

    def _loops_tested(self, place: Node | Body) -> frozenset[Loop]:
        """The loops whose variables a condition inside `place` reads."""
        if place not in self._tested:
            condition = None
            if isinstance(place, Branch):
                condition = place.stmt.condition
            elif isinstance(place, Step) and place.gemm is not None:
                condition = place.gemm.init
            found: set[Loop] = set()
            if condition is not None and isinstance(place, Node):
                names = variables(condition)
                found.update(loop for loop in place.block.loops if loop.stmt.loop_var in names)
            for inner in place.nodes if isinstance(place, Body) else blocks_in(place):
                found |= self._loops_tested(inner)
            self._tested[place] = frozenset(found)
        return self._tested[place]

    def _find_used_lanes(self, block: Body) -> None:
        """Narrow what elementwise ops read to the lanes of their results that are read in turn.

        That needs to know that nothing reads a result after the block. So assume it of every buffer that
        only this block uses, and start again without those that turn out to carry a value.
        """
        if not block.loops:
            return
        accesses = self._program.accesses[block.first_access : block.end_access]
        ending = {
            storage
            for storage in {
                access.storage for access in accesses if access.writes and not access.storage.notes.coupled
            }
            if storage.accesses[0].index >= block.first_access
            and storage.accesses[-1].index < block.end_access
        }
        while True:
            live: Parts = defaultdict(list)
            for node in reversed(block.nodes):
                if isinstance(node, Step) and isinstance(node.op, Elementwise):
                    *sources, out = node.accesses
                    for source in sources:
                        self._used_lanes.pop(source, None)
                        if out.storage in ending and (lanes := _lanes(source, out, live[out.storage])):
                            self._used_lanes[source] = lanes
                effect = self._of_node(node, frozenset())
                for storage in effect.needs | effect.fills:
                    live[storage] = _before(live[storage], effect, storage)
            carried = {s for s in ending if live[s] and s.alloc is not None and s.alloc.block is not block}
            if not carried:
                return
            ending -= carried


def is_tail_fill(branch: Branch) -> bool:
    """Whether this is the zero fill that precedes a clipped load."""
    return len(branch.arms) == 1 and _only_fills(branch.arms[0])


def _only_fills(block: Body) -> bool:
    work = [node for node in block.nodes if node.end_access > node.first_access]
    return bool(work) and all(
        _only_fills(node.body) if isinstance(node, Loop) else isinstance(node, Step) and node.is_tail_fill
        for node in work
    )


def _before(live: list[Box], effect: _Effect, storage: Storage) -> list[Box]:
    rest = boxes.subtract(live, effect.fills.get(storage, []), storage.whole)
    return boxes.union(rest, effect.needs.get(storage, []), storage.whole)


def _decide(condition: ir.Expr, starting: frozenset[Loop]) -> bool | None:
    """The value of a condition when the loops in `starting` are in their first iteration, if it is known."""
    if starting and not isinstance(condition, tirx.IntImm):
        firsts = {
            loop.stmt.loop_var: loop.stmt.min for loop in starting if loop.first.depth < loop.counter.depth
        }
        condition = simplify(substitute(condition, firsts))
    value = const_int(condition)
    return None if value is None else bool(value)


def _lanes(source: Access, out: Access, wanted: list[Box]) -> list[Box] | None:
    """The parts of an elementwise op's source that the `wanted` parts of its result come from."""
    if source.region is None or out.region is None or len(source.region.axes) != len(out.region.axes):
        return None
    found = []
    for part in wanted:
        box = list(source.box)
        for mine, theirs in zip(source.region.axes, out.region.axes, strict=True):
            if mine is None or theirs is None:
                continue
            (first, end), (out_first, out_end) = source.box[mine], out.box[theirs]
            if end.minus(first) == Linear(1):
                continue  # it broadcasts
            shift, (want_first, want_end) = first.minus(out_first), part[theirs]
            box[mine] = (
                first if want_first.at_most(out_first) else want_first.plus(shift),
                end if out_end.at_most(want_end) else want_end.plus(shift),
            )
        found.append(tuple(box))
    return found
