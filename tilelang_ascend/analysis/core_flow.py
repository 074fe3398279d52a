"""A core section as a tree of plain Python objects, with the memory that each step touches.

The planning passes walk a section many times. Reading TIR once into this form keeps that cheap.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from tvm import ir, tirx

from tilelang_ascend.analysis.affine import ZERO, Linear, Linearizer, Term
from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.tile_ir import (
    Core,
    Launch,
    Region,
    Space,
    TileOp,
    changed,
    children,
    core_of,
    dtype_of,
    instructions,
    layout,
    seq,
    space_of,
    statements,
    with_body,
)
from tilelang_ascend.tile_ir.annotations import NO_NOTES, BufferNotes, LoopNotes
from tilelang_ascend.tile_ir.exprs import loads
from tilelang_ascend.tile_ir.restructure import with_children
from tilelang_ascend.tile_ir.signatures import Broadcast, CubeOp
from tilelang_ascend.tile_ir.sync_ops import Pipe
from tilelang_ascend.tile_ir.walk import Piece

SCALAR_PIPE: Pipe = "PIPE_S"

Box = tuple[tuple[Linear, Linear], ...]
"""Part of a buffer: for each axis, the first index and the one after the last."""


@dataclass(eq=False)
class Storage:
    """A buffer, and every access that the section makes to it."""

    buffer: ir.Var
    space: Space
    whole: Box
    alloc: Step | None = None
    notes: BufferNotes = NO_NOTES
    offset: Linear = ZERO
    accesses: list[Access] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.buffer.name)

    @property
    def is_controlled(self) -> bool:
        """Whether the author chose its address or its slots."""
        return self.notes.is_pinned or self.notes.multi_buffer is not None

    @cached_property
    def size(self) -> int:
        return layout.size_bytes(self.buffer)

    @cached_property
    def span(self) -> tuple[int, int]:
        """The positions from its first use to its last, taking in whole the loops inside its scope."""
        assert self.alloc is not None
        if self.notes.coupled:
            return self.alloc.block.nodes[0].start, self.alloc.block.nodes[-1].end
        first, last = (self.alloc.block.child_holding(self.accesses[i].step) for i in (0, -1))
        return first.start, last.end


@dataclass(eq=False)
class Access:
    storage: Storage
    box: Box
    pipe: Pipe
    reads: bool
    writes: bool
    step: Step
    region: Region | None = None
    """None for a scalar load or store."""
    index: int = field(init=False)
    """Its place among the section's accesses, in program order."""


@dataclass(eq=False)
class Node:
    stmt: tirx.Stmt
    block: Body
    index: int
    """Its place in `block`."""
    start: int = 0
    end: int = 0
    """The first and the last position that it covers, numbering all of the section's nodes."""
    first_access: int = 0
    end_access: int = 0


@dataclass(eq=False)
class Step(Node):
    """A statement with none inside it."""

    op: TileOp | None = None
    accesses: list[Access] = field(default_factory=list)

    @property
    def is_tail_fill(self) -> bool:
        return isinstance(self.op, Broadcast) and self.op.tail_fill

    @property
    def gemm(self) -> CubeOp | None:
        return self.op if isinstance(self.op, CubeOp) else None


@dataclass(eq=False)
class Loop(Node):
    body: Body = field(init=False)
    counter: Term = field(init=False)
    first: Linear = ZERO
    trips: Linear = ZERO
    block_numbers: tuple[Term, ...] = ()
    """In the persistent loop, terms that no two iterations share."""

    @cached_property
    def notes(self) -> LoopNotes:
        return LoopNotes.of(self.stmt)


@dataclass(eq=False)
class Branch(Node):
    arms: list[Body] = field(default_factory=list)


@dataclass(eq=False)
class Body:
    """A sequence: the section's body, a loop's body or an arm of a branch."""

    owner: Loop | Branch | None
    loops: tuple[Loop, ...]
    """The loops around it, outermost first."""
    nodes: list[Node] = field(default_factory=list)
    first_access: int = 0
    end_access: int = 0

    def child_holding(self, node: Node) -> Node:
        while node.block is not self:
            assert node.block.owner is not None
            node = node.block.owner
        return node


def blocks_in(node: Node) -> list[Body]:
    if isinstance(node, Loop):
        return [node.body]
    return node.arms if isinstance(node, Branch) else []


class CoreFlow:
    """One core section. Loads in an op's scalars, a condition or a loop's bounds get steps of their own."""

    def __init__(self, section: tirx.AttrStmt, launch: Launch) -> None:
        self.section = section
        self.core: Core | None = core_of(section)
        self.storages: dict[ir.Var, Storage] = {}
        self.accesses: list[Access] = []
        self.steps: list[Step] = []
        self.length = 0
        self._indices = Linearizer()
        self.linear = self._indices.linear
        self._indices.define_range(launch.block, 0, max(self.linear(launch.blocks).high, 1) - 1)
        self._indices.define_range(launch.vector_core, 0, 1)
        self.body = self._read_block(section.body, None, ())

    def on_chip(self) -> Iterator[Storage]:
        return (s for s in self.storages.values() if s.alloc is not None and not s.space.is_global)

    def by_pipe(self) -> dict[str, int]:
        """For each pipe, a bit set of its accesses."""
        found: dict[str, int] = defaultdict(int)
        for access in self.accesses:
            found[access.pipe] |= 1 << access.index
        return found

    def is_known_before(self, expr: ir.Expr, loop: Loop) -> bool:
        """Whether `expr`, from inside the loop, can be evaluated before it with the same result."""
        inner = (self._indices.is_defined_since(var, loop.stmt.loop_var) for var in variables(expr))
        return not loads(expr) and not any(inner)

    def rebuild(
        self,
        step: Callable[[Step], Iterable[Piece]],
        gap: Callable[[Body, int], Iterable[Piece]] = lambda block, index: (),
    ) -> tirx.Stmt:
        """The section with each step replaced, and `gap(block, i)` put before node i or at the end."""

        def build(block: Body) -> tirx.Stmt:
            pieces: list[Piece] = []
            for node in block.nodes:
                pieces += gap(block, node.index)
                if isinstance(node, Step):
                    pieces += step(node)
                else:
                    pieces.append(with_children(node.stmt, [*map(build, blocks_in(node))]))
            return seq([*pieces, *gap(block, len(block.nodes))])

        return with_body(self.section, build(self.body))

    def with_moved(self, moves: Mapping[Step, Node]) -> tirx.Stmt:
        """The section with each of these steps put just before its node, in the order given."""
        arrivals: dict[tuple[Body, int], list[tirx.Stmt]] = defaultdict(list)
        for step, node in moves.items():
            arrivals[node.block, node.index].append(step.stmt)
        return self.rebuild(
            lambda step: () if step in moves else [step.stmt],
            lambda block, index: arrivals.get((block, index), ()),
        )

    def _read_block(self, body: tirx.Stmt, owner: Loop | Branch | None, loops: tuple[Loop, ...]) -> Body:
        block = Body(owner, loops, first_access=len(self.accesses))
        for stmt in statements(body):
            if isinstance(stmt, tirx.For):
                self._read_loop(stmt, block)
            elif isinstance(stmt, tirx.IfThenElse):
                self._read_branch(stmt, block)
            else:
                self._read_step(stmt, block)
        block.end_access = len(self.accesses)
        return block

    def _open(self, node: Node) -> None:
        node.block.nodes.append(node)
        node.start, node.first_access = self.length, len(self.accesses)
        self.length += 1

    def _close(self, node: Node) -> None:
        node.end, node.end_access = self.length - 1, len(self.accesses)

    def _read_loop(self, stmt: tirx.For, block: Body) -> None:
        if _memory_loads(stmt.min) or _memory_loads(stmt.extent):
            first, trips = (self._hoist(bound, stmt, block) for bound in (stmt.min, stmt.extent))
            stmt = changed(stmt, min=first, extent=trips)
        loop = Loop(
            stmt, block, len(block.nodes), first=self.linear(stmt.min), trips=self.linear(stmt.extent)
        )
        self._open(loop)
        loop.counter = self._indices.define_loop(stmt, len(block.loops) + 1)
        loop.body = self._read_block(stmt.body, loop, (*block.loops, loop))
        self._close(loop)
        if loop.notes.persistent:
            loop.block_numbers = tuple(self._block_numbers(loop))

    def _block_numbers(self, loop: Loop) -> Iterator[Term]:
        """`order_blocks` starts the body by binding the block's number, and again if it reorders them."""
        binds = (node.stmt for node in loop.body.nodes[:2] if isinstance(node.stmt, tirx.Bind))
        numbers = {loop.stmt.loop_var}
        for name, bind in zip(loop.notes.persistent, binds, strict=False):
            if bind.var.name != name or numbers.isdisjoint(variables(bind.value)):
                return  # This core does not need the number.
            numbers.add(bind.var)
            if len(terms := self.linear(bind.var).terms) == 1:
                yield terms[0][0]

    def _read_branch(self, stmt: tirx.IfThenElse, block: Body) -> None:
        if _memory_loads(stmt.condition):
            stmt = changed(stmt, condition=self._hoist(stmt.condition, stmt, block))
        branch = Branch(stmt, block, len(block.nodes))
        self._open(branch)
        for arm in (stmt.then_case, stmt.else_case):
            if arm is not None:
                branch.arms.append(self._read_block(arm, branch, block.loops))
        self._close(branch)

    def _hoist(self, value: ir.Expr, user: tirx.Stmt, block: Body) -> ir.Expr:
        """Bind `value` first if it loads from memory: a flag may have to precede its user."""
        if not _memory_loads(value):
            return value
        var = tirx.Var("loaded", dtype_of(value))
        self._read_step(tirx.Bind(var, value, user.span), block)
        return var

    def _read_step(self, stmt: tirx.Stmt, block: Body) -> None:
        assert not children(stmt), f"planning would miss the accesses inside a {type(stmt).__name__}"
        op = TileOp.of(stmt)
        elements = [] if isinstance(stmt, tirx.AllocBuffer) else _memory_loads(stmt)
        if op is not None and elements:
            op = op.map_scalars(lambda value: self._hoist(value, stmt, block))
            stmt = op.to_stmt()
            elements = _memory_loads(stmt)
        step = Step(stmt, block, len(block.nodes), op=op)
        self._open(step)
        self.steps.append(step)
        for load in elements:
            self._touch_element(step, load.source, load.indices, writes=False)
        if op is not None:
            self._touch_regions(step, op)
        elif isinstance(stmt, tirx.BufferStore) and space_of(stmt.buffer) is not Space.SCALAR:
            self._touch_element(step, stmt.buffer, stmt.indices, writes=True)
        elif isinstance(stmt, tirx.Bind):
            self._indices.define_binding(stmt, len(block.loops))
        elif isinstance(stmt, tirx.AllocBuffer) and space_of(stmt.buffer) is not Space.SCALAR:
            storage = self._storage(stmt.buffer)
            storage.alloc, storage.notes = step, BufferNotes.of(stmt)
            storage.offset = ZERO if storage.notes.offset is None else self.linear(storage.notes.offset)
        self._close(step)

    def _touch_regions(self, step: Step, op: TileOp) -> None:
        pipes = instructions.pipes(op)
        if pipes is None:
            return
        for place, region in enumerate(op.regions):
            if region.space is Space.SCALAR:
                continue
            firsts = map(self.linear, region.mins)
            box = tuple((at, at.plus(self.linear(n))) for at, n in zip(firsts, region.extents, strict=True))
            writes = place >= len(op.sources)
            pipe, reads = (pipes.writes, op.accumulates) if writes else (pipes.reads, True)
            self._record(Access(self._storage(region.buffer), box, pipe, reads, writes, step, region))

    def _touch_element(self, step: Step, buffer: ir.Var, indices: Iterable[ir.Expr], writes: bool) -> None:
        box = tuple((at, at.plus(Linear(1))) for at in map(self.linear, indices))
        self._record(Access(self._storage(buffer), box, SCALAR_PIPE, not writes, writes, step))

    def _record(self, access: Access) -> None:
        access.index = len(self.accesses)
        for accesses in (self.accesses, access.step.accesses, access.storage.accesses):
            accesses.append(access)

    def _storage(self, buffer: ir.Var) -> Storage:
        if (storage := self.storages.get(buffer)) is None:
            whole = tuple((ZERO, self.linear(extent)) for extent in buffer.ty.shape)
            storage = self.storages[buffer] = Storage(buffer, space_of(buffer), whole)
        return storage


def _memory_loads(node: ir.Expr | tirx.Stmt) -> list[ir.TensorLoad]:
    return [load for load in loads(node) if space_of(load.source) is not Space.SCALAR]


@lru_cache(maxsize=1)  # a pass that changes nothing hands the same function to the next
def programs(func: tirx.PrimFunc) -> tuple[CoreFlow, ...]:
    """The sections of a function whose cores are split."""
    launch = Launch.of(func)
    return tuple(CoreFlow(section, launch) for section in statements(launch.body))


def iteration_count(block: Body, modulus: int = 0) -> ir.Expr:
    """An int32 that goes up by one from each iteration of the loops around `block` to the next.

    It starts afresh with a loop whose length varies. With `modulus`, only its remainder has to be right.
    """
    count, weight = tirx.IntImm("int32", 0), tirx.IntImm("int32", 1)
    for loop in reversed(block.loops):
        stmt = loop.stmt
        if loop.first.depth > len(block.loops):  # it starts from a mutable scalar, which may have moved on
            return count + stmt.loop_var.astype("int32") * weight
        count = count + (stmt.loop_var - stmt.min).astype("int32") * weight
        whole_turns = modulus and not loop.trips.terms and loop.trips.const % modulus == 0
        if whole_turns or loop.trips.depth:
            break
        weight = weight * stmt.extent.astype("int32")
    return count
