"""Device prints."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ascend_sim import events
from ascend_sim.engine.cores import Core
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.mlir import Op
from ascend_sim.numerics.dtypes import DType
from ascend_sim.ops.asserts import contents, translate_assert


def _print(core: Core, prefix: str, as_hex: bool, dtype: DType, value: Any) -> None:
    values, undefined = contents(value, dtype)
    shown = (
        values.view(dtype.raw) if as_hex else values.astype(dtype.compute) if dtype.name != "f16" else values
    )

    def lane(index: Any) -> str:
        element = shown.flat[index]
        return "?" if undefined.flat[index] else f"{element:#x}" if as_hex else str(element)

    lanes = np.arange(values.size).reshape(values.shape)
    text = np.array2string(
        lanes, formatter={"int": lane}, separator=", ", threshold=sys.maxsize, max_line_width=120
    )
    # The prefix comes from the input, and must not drive the terminal.
    label = "".join(c if c.isprintable() or c == "\n" else " " for c in prefix).strip()
    gap = "\n" if values.ndim > 1 else " "
    print(f"[{events.core_name(core.id)}] {label}".rstrip() + gap + text)


@translates("hivm.hir.debug")
def _debug(t: Translator, op: Op) -> None:
    """It shows the values of program order, and is no event: adding a print changes no finding."""
    kind, value = op.attrs.get("debugtype"), op.operands[0]
    if kind == "assert":
        translate_assert(t, op)
        return
    if kind != "print":
        raise op.invalid(f'its debugtype must be "print" or "assert", not {kind!r}')
    prefix, dtype = t.constant(str(op.attrs.get("prefix", ""))), t.constant(t.dtype(value))
    call = f"{t.constant(_print)}(core, {prefix}, {bool(op.attrs.get('hex'))}, {dtype}, {t[value]})"
    t.line(f"if context.has_data: {call}")
