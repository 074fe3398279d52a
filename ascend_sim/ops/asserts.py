"""Device asserts."""

from __future__ import annotations

from typing import Any

import numpy as np

from ascend_sim import events
from ascend_sim.engine.faults import Fault, Undefined
from ascend_sim.engine.instruction import out_of_bounds
from ascend_sim.engine.memory import Tile, scalar_as
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.mlir import Op
from ascend_sim.numerics.dtypes import Array, DType


def contents(value: Any, dtype: DType) -> tuple[Array, Array]:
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


def _check(message: str, is_bound: bool, dtype: DType, value: Any) -> None:
    values, undefined = contents(value, dtype)
    if undefined.any():
        Undefined(value.origin).reject("an assertion")
    if is_bound and not values.all():
        raise Fault("out-of-bounds", message.strip())
    if not values.all():
        where = f" at {np.argwhere(values == 0)[0].tolist()}" if values.ndim else ""
        raise Fault("assertion", f"device assertion failed{where}: {message.strip()}")


def translate_assert(t: Translator, op: Op) -> None:
    """A `hivm.hir.debug` whose debugtype is "assert"."""
    value = op.operands[0]
    prefix, dtype = t.constant(str(op.attrs.get("prefix", ""))), t.constant(t.dtype(value))
    is_bound = op.attrs.get("tile.fault") == "out-of-bounds"  # Our compiler's check of one axis.
    t.line(f"if context.has_data: {t.constant(_check)}({prefix}, {is_bound}, {dtype}, {t[value]})")


def _assert(message: str, condition: Any) -> None:
    if type(condition) is Undefined:
        if not condition.estimating:
            condition.reject("an assertion")
    elif not condition:
        raise Fault("assertion", f"assertion failed: {message}")


@translates("cf.assert")
def _cf_assert(t: Translator, op: Op) -> None:
    t.line(f"{t.constant(_assert)}({t.constant(str(op.attrs['msg']))}, {t[op.operands[0]]})")
