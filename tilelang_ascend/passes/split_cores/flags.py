"""Order the cube's and the vector cores' uses of GM with cross-core flags.

Everything goes over a link: the sender takes a credit, writes, and signals; the receiver waits,
reads, and returns the credit. Credits keep the sender from overwriting a tile that is still being
read, and keep a flag's counter below its limit of 15.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import Transfer, core_needed, is_work, transfers
from tilelang_ascend.analysis.flag_ids import unused_flag_ids
from tilelang_ascend.analysis.indices import own_expressions
from tilelang_ascend.analysis.uses import loaded_elements, own_uses, slice_for, uses
from tilelang_ascend.errors import CompileError
from tilelang_ascend.passes.split_cores.project import runs_on
from tilelang_ascend.tile_ir import Core, Space, TileOp, changed, ops_of
from tilelang_ascend.tile_ir.instructions import pipes
from tilelang_ascend.tile_ir.restructure import buffer_like, in_slot, with_children
from tilelang_ascend.tile_ir.sync_ops import CoreFlag, CoreFlagMode, CoreSignal, CoreWait, Pipe, PipeBarrier
from tilelang_ascend.tile_ir.walk import Piece

_LOAD_PIPE: Pipe = "PIPE_MTE2"
WHOLE_CORE: Pipe = "PIPE_S"  # on the 950, a wait on any other pipe holds back only that pipe
_OTHER = {Core.CUBE: Core.VECTOR, Core.VECTOR: Core.CUBE}


class FlagIds:
    """The cross-core flag ids that the author has not used."""

    def __init__(self, body: tirx.Stmt) -> None:
        self._body, self._free = body, unused_flag_ids(body)

    def __len__(self) -> int:
        return len(self._free)

    def take(self) -> int:
        if not self._free:
            raise CompileError(
                "the kernel's own cross-core flags leave the compiler no id for passing tiles between cores",
                next(ops_of(CoreFlag, self._body)),
                hint="use fewer ids, all constant, or split the kernel by hand with T.Scope",
            )
        return self._free.pop(0)


def flag_ops(
    kind: type[CoreFlag], flag: int, pipe: Pipe, span: ir.Span | None, mode: CoreFlagMode = "intra_block"
) -> list[Piece]:
    if kind is CoreSignal and pipe == WHOLE_CORE:  # the scalar unit cannot set a flag for other cores
        return [PipeBarrier("PIPE_ALL", span=span), CoreSignal(flag, _LOAD_PIPE, mode, span=span)]
    return [kind(flag, pipe, mode, span=span)]


def pipe_of(stmt: tirx.Stmt) -> Pipe:
    """The pipe on which a flag covers a statement's uses of GM."""
    op = TileOp.of(stmt)
    used = pipes(op) if op is not None else None
    loads_scalars = any(element.space.is_global for element in loaded_elements(stmt))
    return WHOLE_CORE if used is None or loads_scalars else used.writes


@dataclass(frozen=True)
class Link:
    sender: Core
    ready: int
    free: int | None
    """None for a link that is used at most once."""
    credits: int
    pipes: tuple[Pipe, Pipe] = (WHOLE_CORE, WHOLE_CORE)
    """Where the sender waits, and the receiver. On the 950, two pipes could take each other's signals."""

    @property
    def receiver(self) -> Core:
        return _OTHER[self.sender]

    def _on(
        self, core: Core, kind: type[CoreFlag], flag: int | None, pipe: Pipe, span: ir.Span | None
    ) -> tirx.Stmt:
        if flag is None:
            return tile_ir.seq([])
        return tile_ir.core_section(core, tile_ir.seq(flag_ops(kind, flag, pipe, span)), span)

    def send(self, write: list[Piece], pipe: Pipe, span: ir.Span | None) -> list[Piece]:
        core = self.sender
        return [
            self._on(core, CoreWait, self.free, self.pipes[0], span),
            *write,
            self._on(core, CoreSignal, self.ready, pipe, span),
        ]

    def receive(self, read: list[Piece], span: ir.Span | None) -> list[Piece]:
        core = self.receiver
        wait = self._on(core, CoreWait, self.ready, self.pipes[1], span)
        return [wait, *read, self._on(core, CoreSignal, self.free, _LOAD_PIPE, span)]

    def open(self, span: ir.Span | None) -> list[Piece]:
        return [self._on(self.receiver, CoreSignal, self.free, _LOAD_PIPE, span) for _ in range(self.credits)]

    def close(self, span: ir.Span | None) -> list[Piece]:
        """A count left at exit would be seen by the next kernel."""
        return [self._on(self.sender, CoreWait, self.free, self.pipes[0], span) for _ in range(self.credits)]


class _Links:
    """Links of their own while the ids last, and then one for each direction that all the rest share."""

    _RESERVED = 5  # the two shared links, and the barrier between the vector cores

    def __init__(self, ids: FlagIds) -> None:
        self._ids = ids
        self._shared: dict[Core, Link] = {}
        self.all: list[Link] = []

    def shared(self, sender: Core) -> Link:
        """Its one credit makes the sender wait for the last tile to be read, whichever that was.

        Its users are on several pipes, so its waits hold back the whole core.
        """
        if sender not in self._shared:
            self._shared[sender] = Link(sender, self._ids.take(), self._ids.take(), 1)
            self.all.append(self._shared[sender])
        return self._shared[sender]

    def is_shared(self, link: Link) -> bool:
        return link in self._shared.values()

    def private(self, sender: Core, pipe: Pipe, repeats: bool) -> Link:
        if len(self._ids) - 1 - repeats < self._RESERVED - 2 * len(self._shared):
            return self.shared(sender)
        ready, free = self._ids.take(), self._ids.take() if repeats else None
        self.all.append(Link(sender, ready, free, 1 + repeats, (pipe, _LOAD_PIPE)))
        return self.all[-1]


def add_cross_core_flags(
    body: tirx.Stmt, ids: FlagIds, left_alone: Collection[ir.Var]
) -> tuple[tirx.Stmt, dict[ir.Var, Link]]:
    """The body with its flags, and the workspace rings that have a link to themselves.

    The tensors that are `left_alone` are their author's to order.
    """
    links = _Links(ids)
    rings: dict[ir.Var, Link] = {}
    body = _bind_loaded_conditions(body)
    found = transfers(body)
    prologue: list[Piece] = []
    replacements: dict[tirx.Stmt, list[Piece]] = {}
    in_loops = frozenset().union(
        *(uses(stmt).writes for stmt in tile_ir.walk(body) if isinstance(stmt, tirx.For))
    )
    siblings = {child: stmt for stmt in tile_ir.walk(body) for child in tile_ir.children(stmt)}
    # A receive that lags an iteration behind its send needs two slots, so those choose first.
    for buffer, transfer in sorted(
        found.items(), key=lambda t: siblings[t[1].send] == siblings[t[1].receive]
    ):
        sender = core_needed(transfer.send) or Core.VECTOR
        link = links.private(sender, pipe_of(transfer.send), buffer in in_loops)
        ring = buffer_like(buffer, shape=(link.credits, *tile_ir.static_shape(buffer)))
        prologue += _add_transfer(buffer, ring, transfer, link, replacements)
        if not links.is_shared(link):
            rings[ring] = link
    contested = _Contested(body, {*found, *left_alone})

    def rebuild(stmt: tirx.Stmt, covered: bool) -> tirx.Stmt:
        if isinstance(stmt, tirx.AllocBuffer) and stmt.buffer in found:
            return tile_ir.seq([])
        accesses = {} if covered else contested.accesses(stmt)
        inner = tile_ir.children(stmt)
        signals = bool(accesses) and (not inner or len({core for core, _ in accesses}) == 1)
        rebuilt = with_children(stmt, [rebuild(child, signals or not accesses) for child in inner])
        pieces = list(replacements.get(stmt, [rebuilt]))
        for (core, pipe), span in accesses.items() if signals else ():
            pieces += links.shared(core).send([], pipe, span) + links.shared(core).receive([], span)
        return tile_ir.seq(pieces)

    body = rebuild(body, False)
    span = next((op.span for op in tile_ir.tile_ops(body)), None)
    opening = [piece for link in links.all for piece in link.open(span)]
    closing = [piece for link in links.all for piece in link.close(span)]
    return tile_ir.seq([*prologue, *opening, body, *closing]), rings


def _add_transfer(
    buffer: ir.Var, ring: ir.Var, transfer: Transfer, link: Link, replacements: dict[tirx.Stmt, list[Piece]]
) -> list[Piece]:
    """Put the two copies under the link's flags. Returns the allocations that they then need."""
    span = transfer.send.span
    prologue: list[Piece] = [tirx.AllocBuffer(ring, span=span)]

    def in_turn(copy: tirx.Stmt) -> list[Piece]:
        if link.credits == 1:
            return [in_slot(copy, buffer, ring, tile_ir.as_expr(0))]
        zero, slot = tile_ir.as_expr(0), ir.Var("slot", "int32")
        turn = tile_ir.new_buffer(f"{buffer.name}_turn", [1], "int32", Space.SCALAR, span)
        prologue.extend([tirx.AllocBuffer(turn, span=span), tirx.BufferStore(turn, zero, [zero], span)])
        return [
            tirx.Bind(slot, tirx.BufferLoad(turn, [zero]), span),
            in_slot(copy, buffer, ring, slot),
            tirx.BufferStore(turn, 1 - slot, [zero], span),
        ]

    replacements[transfer.send] = link.send(in_turn(transfer.send), pipe_of(transfer.send), span)
    replacements[transfer.receive] = link.receive(in_turn(transfer.receive), span)
    return prologue


def _global_buffers(variables: Collection[ir.Var]) -> set[ir.Var]:
    return {var for var in variables if tirx.is_buffer_var(var) and tile_ir.space_of(var).is_global}


class _Contested:
    """The GM buffers, other than those `left_out`, that one kind of core writes and the other uses."""

    def __init__(self, body: tirx.Stmt, left_out: Collection[ir.Var]) -> None:
        def program_of(core: Core) -> set[tirx.Stmt]:
            return slice_for(body, lambda stmt: is_work(stmt) and runs_on(stmt, core))

        self._programs = {core: program_of(core) for core in Core}
        self._buffers: set[ir.Var] = set()
        for core, program in self._programs.items():
            written = _global_buffers({var for stmt in program for var in own_uses(stmt).writes})
            self._buffers |= written & {
                var for s in self._programs[_OTHER[core]] for var in own_uses(s).touched
            }
        self._buffers -= set(left_out)

    def accesses(self, stmt: tirx.Stmt) -> dict[tuple[Core, Pipe], ir.Span | None]:
        """The cores and pipes that use these buffers in `stmt`, each with the last line that does."""
        return {
            (core, pipe_of(inner)): inner.span
            for inner in (tile_ir.walk(stmt) if uses(stmt).touched & self._buffers else ())
            for core, program in self._programs.items()
            if inner in program and own_uses(inner).touched & self._buffers
        }


def _bind_loaded_conditions(body: tirx.Stmt) -> tirx.Stmt:
    """Move loads of written GM out of conditions and loop bounds, so that a flag can follow them."""
    written = _global_buffers(uses(body).writes)

    def change(stmt: tirx.Stmt) -> list[Piece] | None:
        if not tile_ir.children(stmt) or not own_uses(stmt).reads & written:
            return None
        names = ["min", "extent"] if isinstance(stmt, tirx.For) else ["condition"]
        binds = [tirx.Bind(ir.Var("loaded", value.ty), value, stmt.span) for value in own_expressions(stmt)]
        return [*binds, changed(stmt, **{name: bind.var for name, bind in zip(names, binds, strict=True)})]

    return tile_ir.rewrite(body, change)
