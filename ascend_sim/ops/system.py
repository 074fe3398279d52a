"""Ops that read or set the state of a core, and those that mean nothing to its values or its time."""

from __future__ import annotations

from ascend_sim.engine.cores import CoreState
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.mlir import Op

_REGISTERS = {
    "hivm.hir.get_block_idx": "core.block",
    "hivm.hir.get_block_num": "context.launch.block_dim",
    "hivm.hir.get_sub_block_idx": "core.sub_block",
    "hivm.hir.get_sub_block_num": "core.sub_blocks",
    # Values never depend on modelled time, so the counter counts events.
    "hivm.hir.get_sys_cnt": "context.stream.count()",
}

# In the CTRL register, bits 6 to 8 give the type of atomic writes, 0 for none, and 9 and 10 the kind.
_ATOMIC_TYPE_SHIFT, _ATOMIC_KIND_SHIFT = 6, 9
_ATOMIC_KINDS = ("add", "max", "min", "add")


@translates(*_REGISTERS)
def _register(t: Translator, op: Op) -> None:
    t.line(f"{t[op.result]} = {_REGISTERS[op.name]}")
    t.scalar_ops += 1


@translates("hivm.hir.set_atomic")
def _set_atomic(t: Translator, op: Op) -> None:
    kind = str(op.attrs["kind"]).lower()
    if kind not in ("none", *_ATOMIC_KINDS):
        raise op.invalid(f"the hardware has no atomic {kind}")
    t.line(f"core.atomic = {t.constant('' if kind == 'none' else kind)}")
    t.scalar_ops += 1


def _set_bit(core: CoreState, bit: int, enable: bool) -> None:
    core.ctrl = core.ctrl & ~(1 << bit) | enable << bit
    if _ATOMIC_TYPE_SHIFT <= bit <= _ATOMIC_KIND_SHIFT + 1:
        is_on = core.ctrl >> _ATOMIC_TYPE_SHIFT & 7
        core.atomic = _ATOMIC_KINDS[core.ctrl >> _ATOMIC_KIND_SHIFT & 3] if is_on else ""


@translates("hivm.hir.set_ctrl")
def _set_ctrl(t: Translator, op: Op) -> None:
    if not 0 <= op.attrs["idx"] < 64:
        raise op.invalid("the CTRL register has bits 0 to 63")
    t.line(f"{t.constant(_set_bit)}(core, {t[op.attrs['idx']]}, {bool(op.attrs['enable'])})")
    t.scalar_ops += 1


def atomic_state(t: Translator, op: Op) -> list[str]:
    """The `state` of an op that writes to GM: the kind of atomic that is switched on, or ""."""
    return ["core.atomic" if t.uses & {"hivm.hir.set_atomic", "hivm.hir.set_ctrl"} else "''"]


@translates("hivm.hir.set_mask_norm", "hivm.hir.set_ffts_base_addr")
def _set_up(t: Translator, op: Op) -> None:
    t.scalar_ops += 1


@translates(
    *("symbol.bind_symbolic_shape", "hivm.hir.anchor", "gpu.barrier"),
    *("hivm.hir.init_debug", "hivm.hir.finish_debug"),
    *("memref.global", "memref.dealloc", "memref.assume_alignment"),
)
def _note(t: Translator, op: Op) -> None:
    pass


@translates("symbol.symbolic_int")
def _symbol(t: Translator, op: Op) -> None:
    """It only names a size for `bind_symbolic_shape`."""
    t.alias(op.result, "None")


@translates("hivm.hir.custom", "hivm.hir.custom_macro")
def _custom(t: Translator, op: Op) -> None:
    raise op.unsupported(
        f"{op.name} {op.attrs.get('name', '')!r} calls outside code, which cannot be simulated"
    )
