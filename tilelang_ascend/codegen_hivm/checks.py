"""The compiler's own assertions. An assert has one operand, so the values that explain it are prints."""

from __future__ import annotations

from tvm import tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.codegen_hivm.scalars import Scalars
from tilelang_ascend.codegen_hivm.writer import SsaValue, quoted, typed
from tilelang_ascend.tile_ir import Core
from tilelang_ascend.tile_ir.checks import Check
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.numbers import is_unsigned

_OPPOSITES = {tirx.LT: tirx.GE, tirx.LE: tirx.GT, tirx.GT: tirx.LE, tirx.GE: tirx.LT}
_OPPOSITES |= {tirx.EQ: tirx.NE, tirx.NE: tirx.EQ}


def write_check(check: Check, scalars: Scalars, core: Core) -> None:
    w, violation, holds = scalars.w, check.violation, check.violation.a
    if type(holds) in _OPPOSITES and "int" in tile_ir.dtype_of(holds.a):  # one op for two
        violation = _OPPOSITES[type(holds)](holds.a, holds.b)

    def debug(kind: str, text: str, value: SsaValue, notes: list[str]) -> None:
        attrs = [f'debugtype = "{kind}"', "hex = false", f"prefix = {quoted(text)}"]
        attrs += [f"tcoretype = #hivm.tcore_type<{core.name}>", *notes]
        w.line(f"hivm.hir.debug {{{', '.join(attrs)}}} {typed(value)}")

    with w.block(f"scf.if {scalars.of(violation).name}"):
        for label, value in check.shown.items():
            dtype = tile_ir.dtype_of(value)
            debug("print", label, scalars.of(value), [f"tile.unsigned = {bits(dtype)}"] * is_unsigned(dtype))
        notes = [f"tile.fault = {quoted(check.kind)}", f"tile.fix = {quoted(check.fix)}"]
        passes = w.constant(check.is_warning, "bool")
        debug("assert", check.message, passes, notes + ["tile.warning"] * check.is_warning)
