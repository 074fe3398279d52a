"""Device prints and asserts."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ascend_sim import events
from ascend_sim.engine.cores import Core
from ascend_sim.engine.faults import Fault, Undefined
from ascend_sim.engine.instruction import out_of_bounds
from ascend_sim.engine.memory import Tile, scalar_as
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.mlir import Op
from ascend_sim.numerics.dtypes import Array, DType


def _contents(value: Any, dtype: DType) -> tuple[Array, Array]:
    """The elements, and which of them are undefined."""
    if type(value) is Undefined:
        return np.zeros((), dtype.storage), np.ones((), bool)
    if not isinstance(value, Tile):
        values = scalar_as(value, dtype.storage)
        return values, np.zeros(values.shape, bool)
    if not value.layout.count:
        return np.zeros(0, dtype.storage), np.zeros(0, bool)
    if not value.inside:
        raise out_of_bounds(value, events.READ)
    undefined = value.undefined()
    return value.array, np.zeros(value.layout.shape, bool) if undefined is None else undefined


def _print(core: Core, prefix: str, as_hex: bool, dtype: DType, value: Any) -> None:
    values, undefined = _contents(value, dtype)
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


def _check(message: str, is_bound: bool, dtype: DType, value: Any) -> None:
    values, undefined = _contents(value, dtype)
    if undefined.any():
        Undefined(value.origin).reject("an assertion")
    if is_bound and not values.all():
        raise Fault("out-of-bounds", message.strip())
    if not values.all():
        where = f" at {np.argwhere(values == 0)[0].tolist()}" if values.ndim else ""
        raise Fault("assertion", f"device assertion failed{where}: {message.strip()}")


@translates("hivm.hir.debug")
def _debug(t: Translator, op: Op) -> None:
    """It shows the values of program order, and is no event: adding a print changes no finding."""
    kind, value = op.attrs.get("debugtype"), op.operands[0]
    prefix, dtype = t.constant(str(op.attrs.get("prefix", ""))), t.constant(t.dtype(value))
    if kind == "print":
        call = f"{t.constant(_print)}(core, {prefix}, {bool(op.attrs.get('hex'))}, {dtype}, {t[value]})"
    elif kind == "assert":
        is_bound = op.attrs.get("tile.fault") == "out-of-bounds"  # Our compiler's check of one axis.
        call = f"{t.constant(_check)}({prefix}, {is_bound}, {dtype}, {t[value]})"
    else:
        raise op.invalid(f'its debugtype must be "print" or "assert", not {kind!r}')
    t.line(f"if context.has_data: {call}")


def _assert(message: str, condition: Any) -> None:
    if type(condition) is Undefined:
        if not condition.estimating:
            condition.reject("an assertion")
    elif not condition:
        raise Fault("assertion", f"assertion failed: {message}")


@translates("cf.assert")
def _cf_assert(t: Translator, op: Op) -> None:
    t.line(f"{t.constant(_assert)}({t.constant(str(op.attrs['msg']))}, {t[op.operands[0]]})")
