"""Flags, barriers and locks. Within a core they are only events; between cores they may block."""

from __future__ import annotations

from ascend_sim import events
from ascend_sim.dtypes import dtype_of
from ascend_sim.engine.context import Context, Memo
from ascend_sim.engine.cores import CoreState, Thread
from ascend_sim.engine.instruction import clamp_flag
from ascend_sim.engine.layout import layout_of
from ascend_sim.engine.memory import MemrefView
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.events import AIC, INTER_BLOCK, INTER_SUBBLOCK, INTRA_BLOCK, PIPE_ALL, PIPE_S, Form
from ascend_sim.mlir import Op

_MODES = {
    "INTER_BLOCK_SYNCHRONIZATION": INTER_BLOCK,
    "INTER_SUBBLOCK_SYNCHRONIZATION": INTER_SUBBLOCK,
    "INTRA_BLOCK_SYNCHRONIZATION": INTRA_BLOCK,
}


def _pipe(op: Op, attribute: str) -> int:
    name = str(op.attrs.get(attribute, "PIPE_ALL")).removeprefix("PIPE_")
    if name not in events.PIPE_NAMES:
        raise op.unsupported(f"the pipe {op.attrs[attribute]} is not supported")
    return events.PIPE_NAMES.index(name)


@translates("hivm.hir.set_flag", "hivm.hir.wait_flag")
def _flag(t: Translator, op: Op) -> None:
    kind = events.SET_FLAG if op.name.endswith("set_flag") else events.WAIT_FLAG
    form = t.form(kind, pipe=_pipe(op, "set_pipe"), to_pipe=_pipe(op, "wait_pipe"))
    if op.operands:
        t.event(form, t.defined(op.operands[0], "an event id"))
    else:
        t.event(form._replace(flag=int(op.attrs["static_event_id"].removeprefix("EVENT_ID"))))


@translates("hivm.hir.pipe_barrier")
def _barrier(t: Translator, op: Op) -> None:
    t.event(t.form(events.BARRIER, pipe=_pipe(op, "pipe")))


def _set(t: Translator, flag: str, mode: int, pipe: int, to_pipe: int) -> None:
    t.event(t.form(events.BLOCK_SET, pipe=pipe, to_pipe=to_pipe, mode=mode), flag)
    t.line(f"core.signal({mode}, {flag})")


def _wait(t: Translator, flag: str, pipe: int, to_pipe: int) -> None:
    form = t.form(events.BLOCK_WAIT, pipe=pipe, to_pipe=to_pipe)
    ids = t.linked(lambda context: Memo(lambda id: context.stream.intern(form._replace(flag=clamp_flag(id)))))
    t.line(f"while not core.take({flag}): yield {ids}[{flag}]")
    t.event(form, flag)


def _flag_id(t: Translator, op: Op) -> str:
    dynamic = op.operand("dynamic_flag_id")
    return t[op.attrs["static_flag_id"]] if dynamic is None else t.defined(dynamic, "a flag id")


@translates("hivm.hir.sync_block_set")
def _block_set(t: Translator, op: Op) -> None:
    mode = _MODES[op.attrs.get("tsync_instr_mode", "INTRA_BLOCK_SYNCHRONIZATION")]
    _set(t, _flag_id(t, op), mode, _pipe(op, "tpipe"), _pipe(op, "pipe"))


@translates("hivm.hir.sync_block_wait")
def _block_wait(t: Translator, op: Op) -> None:
    _wait(t, _flag_id(t, op), _pipe(op, "tpipe"), _pipe(op, "pipe"))


@translates("hivm.hir.sync_block")
def _block_barrier(t: Translator, op: Op) -> None:
    """As the vendor's `SyncBlockOpLowering` expands it, with its flag ids."""
    mode, is_cube = op.attrs["sync_block_mode"], t.unit == AIC
    if mode.startswith("BARRIER"):
        t.event(t.form(events.BARRIER, pipe=PIPE_ALL))
        return
    if mode != "ALL" and (mode == "ALL_CUBE") != is_cube:
        return  # Splitting a mixed function drops it from the other half.
    pipe = to_pipe = _pipe(op, "tcube_pipe" if is_cube else "tvector_pipe")
    t.event(t.form(events.BARRIER, pipe=pipe))
    if pipe == PIPE_ALL:
        pipe, to_pipe = events.PIPE_FIX if is_cube else events.PIPE_MTE3, PIPE_S

    def gather(flag: int, among: int = INTER_BLOCK) -> None:
        _set(t, t[flag], among, pipe, to_pipe)
        _wait(t, t[flag], pipe, to_pipe)

    if mode != "ALL":
        among = INTER_SUBBLOCK if mode == "ALL_SUB_VECTOR" else INTER_BLOCK
        gather(op.attrs.get("flag_id", 15 if is_cube else 14), among)
    elif not t.is_mixed:
        gather(13 if is_cube else 12)
    elif is_cube:
        _wait(t, "10", events.PIPE_MTE3, to_pipe)
        gather(13)
        _set(t, "11", INTRA_BLOCK, pipe, to_pipe)
    else:
        _set(t, "10", INTRA_BLOCK, pipe, to_pipe)
        _wait(t, "11", events.PIPE_FIX, to_pipe)


@translates("hivm.hir.create_sync_block_lock")
def _create_lock(t: Translator, op: Op) -> None:
    layout = layout_of(op.loc.name or op.result.name, events.GM, dtype_of("i64"), (1,), (1,))
    t.line(f"{t[op.result]} = {t.linked(lambda context: context.shared.scratch(layout, 0))}")


class _Lock:
    """The library's lock: a word that holds whose turn it is, in the order of the blocks."""

    def __init__(self, context: Context, op: Op, lock: Form, unlock: Form) -> None:
        self.stream = context.stream
        self.by_sub_block = any("with_subblock" in name for name in op.attrs)
        self.lock, self.unlock = lock, unlock

    def turn(self, core: CoreState) -> int:
        return core.block * core.sub_blocks + core.sub_block if self.by_sub_block else core.block

    def acquire(self, core: CoreState, word: MemrefView) -> Thread:
        while core.scheduler.locks[word.address] != self.turn(core):
            yield self.stream.intern(self.lock)
        core.scheduler.moved = True
        self.stream.pending.extend(self.stream.row(self.lock, word.address))

    def release(self, core: CoreState, word: MemrefView) -> Thread:
        barrier = self.unlock._replace(kind=events.BARRIER, pipe=PIPE_ALL)
        self.stream.pending.extend(self.stream.row(barrier) + self.stream.row(self.unlock, word.address))
        core.scheduler.locks[word.address] = self.turn(core) + 1
        core.scheduler.moved = True
        yield from ()

    def pass_on(self, core: CoreState, word: MemrefView) -> Thread:
        if core.scheduler.locks[word.address] <= self.turn(core):
            yield from self.acquire(core, word)
            yield from self.release(core, word)


_LOCK_METHODS = {
    "hivm.hir.sync_block_lock": "acquire",
    "hivm.hir.sync_block_unlock": "release",
    "hivm.hir.free_lock_var": "pass_on",
}


@translates(*_LOCK_METHODS)
def _lock(t: Translator, op: Op) -> None:
    t.end_scalar_work()
    forms = t.form(events.LOCK), t.form(events.UNLOCK)
    lock = t.linked(lambda context: _Lock(context, op, *forms))
    t.line(f"yield from {lock}.{_LOCK_METHODS[op.name]}(core, {t[op.operands[0]]})")
