"""Prints and assertions: the author's, and the compiler's own checks."""

from __future__ import annotations

from collections.abc import Sequence

from tilelang_ascend import tile_ir
from tilelang_ascend.codegen_hivm.scalars import Scalars
from tilelang_ascend.codegen_hivm.writer import SsaValue, quoted, typed
from tilelang_ascend.tile_ir import Core
from tilelang_ascend.tile_ir.checks import Check
from tilelang_ascend.tile_ir.debug_ops import PrintValue, ScheduleStep, TimingNote
from tilelang_ascend.tile_ir.exprs import negated
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import is_unsigned
from tilelang_ascend.tile_ir.ops import COMPARISON_MODES


def debug_op(
    kind: str, text: str, value: SsaValue, core: Core, notes: Sequence[str] = (), is_hex: bool = False
) -> str:
    attrs = [f'debugtype = "{kind}"', f"hex = {str(is_hex).lower()}", f"prefix = {quoted(text)}"]
    attrs += [f"tcoretype = #hivm.tcore_type<{core.name}>", *notes]
    return f"hivm.hir.debug {{{', '.join(attrs)}}} {typed(value)}"


def print_notes(op: PrintValue) -> list[str]:
    """The attributes with which the simulator formats a value and joins the parts of a line."""
    notes = {"format": op.format, "part": op.part}
    return [f"tile.{key} = {quoted(text)}" for key, text in notes.items() if text is not None]


def write_check(check: Check, scalars: Scalars, core: Core) -> None:
    """An assert has one operand, so the values that explain it are prints."""
    w, violation, holds = scalars.w, check.violation, check.violation.a
    if type(holds) in COMPARISON_MODES:  # one op for two
        violation = negated(holds)
    with w.block(f"scf.if {scalars.of(violation).name}"):
        for label, value in check.shown.items():
            dtype = tile_ir.dtype_of(value)
            notes = [f"tile.unsigned = {bits(dtype)}"] * is_unsigned(dtype)
            w.line(debug_op("print", label, scalars.of(value), core, notes))
        notes = [f"tile.fault = {quoted(check.kind)}", f"tile.fix = {quoted(check.fix)}"]
        notes += ["tile.warning"] * check.is_warning
        w.line(debug_op("assert", check.message, w.constant(check.is_warning, "bool"), core, notes))


def write_l1_print(op: PrintValue, scalars: Scalars) -> None:
    """A device cannot print from L1, so this is a note that only the simulator acts on.

    It names the whole buffer, in its fractals, and then the starts and the extents of the part.
    """
    region = op.value
    bounds = typed(*map(scalars.index, (*region.mins, *region.extents)))
    attrs = [f"prefix = {quoted(op.message)}", "tile.print"] + ["hex"] * op.hex
    attrs += print_notes(op)
    keys = ", ".join(f'"{name}{axis}"' for name in ("start", "extent") for axis in range(len(region.mins)))
    buffer = scalars.values[region.buffer]
    note = f"{{{', '.join(attrs)}}} keys = [{keys}] values = [{bounds}]"
    scalars.w.line(f"annotation.mark {buffer.name} {note} : {buffer.type}")


def write_note(op: ScheduleStep | TimingNote, scalars: Scalars) -> None:
    """More that only the simulator acts on. Huawei's compiler drops such marks."""
    if isinstance(op, TimingNote):
        note = f"{{tile.note = {quoted(op.text)}}}"
    else:
        texts: dict[str, str] = {"step": op.step, "pipe": op.pipe, "to_pipe": op.to_pipe}
        texts |= {"buffer": op.buffer, "memory": op.memory} if op.memory else {}
        attrs = [f"tile.{key} = {quoted(text)}" for key, text in texts.items()]
        note = f"{{{', '.join(attrs + [f'tile.pitch = {op.pitch}'] * bool(op.memory))}}}"
        if op.numbers:
            keys = ", ".join(map(quoted, ("start", "rows", "bytes") if op.memory else ("id",)))
            note += f" keys = [{keys}] values = [{typed(*map(scalars.index, op.numbers))}]"
    scalars.w.line(f"annotation.mark {scalars.w.constant(0, 'int64').name} {note} : i64")
