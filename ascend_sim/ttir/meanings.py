"""From an op of TTIR to a function of its operands' lanes: their values, and which are undefined.

A block is a NumPy array and a scalar a Python number, as elsewhere in the engine. But see `ramps`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ascend_sim import events
from ascend_sim.dtypes import DType
from ascend_sim.engine.faults import Undefined
from ascend_sim.engine.tensor_form import Partial, partial
from ascend_sim.engine.translate import Translate, Translator
from ascend_sim.mlir import Op, ShapedType, Value
from ascend_sim.tensor.loops import Lanes
from ascend_sim.ttir import ramps, strided
from ascend_sim.ttir.flow import ATOMICS, LOADS, STORES
from ascend_sim.ttir.ramps import Box, Ramp
from ascend_sim.ttir.shortcuts import shortcut
from ascend_sim.ttir.state import SourceRun

#: From the run, the op and its operands' lanes to the lanes of its results.
Meaning = Callable[..., Lanes | Sequence[Lanes] | None]

#: Op name -> its translator.
MEANINGS: dict[str, Translate] = {}


def lanes(value: Any, dtype: DType) -> Lanes:
    if isinstance(value, np.ndarray):
        return np.asarray(value), getattr(value, "undefined", None)
    if type(value) in (Ramp, Box):
        return np.asarray(value), None
    if type(value) is Undefined:
        return np.zeros((), dtype.storage), np.ones((), bool)
    return np.asarray(value, dtype.storage), None


def _held(result: Lanes, dtype: DType, is_block: bool) -> Any:
    array, mask = np.asarray(result[0]).astype(dtype.storage, copy=False), result[1]
    if is_block:
        return array if mask is None else partial(array, np.asarray(mask))
    if mask is not None and mask.any():
        return Undefined("an undefined lane")
    return float(array.reshape(())) if dtype.is_float else int(array.reshape(()))


def emit(t: Translator, op: Op, meaning: Meaning, operands: Sequence[Value] | None = None) -> None:
    """Operands that are no numbers, such as block pointers, are passed as they are."""
    operands = op.operands if operands is None else operands
    inputs = [None if str(value.type).startswith("!") else t.dtype(value) for value in operands]
    outputs = [(t.dtype(value), isinstance(value.type, ShapedType)) for value in op.results]

    def run(state: SourceRun, *given: Any) -> Any:
        pairs = zip(given, inputs, strict=True)
        found: Any = meaning(
            state, op, *(value if dtype is None else lanes(value, dtype) for value, dtype in pairs)
        )
        if len(outputs) == 1:
            return _held(found, *outputs[0])
        return [_held(each, *output) for each, output in zip(found or (), outputs, strict=True)]

    results = ", ".join(t[result] for result in op.results)
    call = f"{t.constant(run)}(context.shared, {t.join(operands)})"
    if quick := shortcut(op):
        tests, arrays = zip(*(_if_defined(t, value) for value in operands), strict=True)
        is_plain = " and ".join(["context.shared.noise is None", *tests])
        call = f"{t.constant(quick)}({', '.join(arrays)}) if {is_plain} else {call}"
    if rule := ramps.rule_for(op):
        call = f"{t.constant(rule)}({t.join(operands)}) or ({call})"
    elif rule := strided.rule_for(op):
        attempt = f"done := {t.constant(rule)}(context.shared, {t.join(operands)})"
        call = f"done if ({attempt}) is not None else {call}"
    t.line(f"{results}{' = ' * bool(results)}{call}")
    t.doubt(*op.results)
    # A transfer takes at least so many instructions once lowered. They count towards the limit here too,
    # so that a launch that is too long is refused at once.
    for _ in range(3 if op.name in (*LOADS, *STORES, *ATOMICS) else 0):
        t.event(t.form(events.SCALAR))


def _if_defined(t: Translator, value: Value) -> tuple[str, str]:
    """Expressions for whether all of `value` is defined, and for it as a shortcut takes it."""
    if not isinstance(value.type, ShapedType):
        return f"type({t[value]}) is not Undefined", t[value]
    array = f"{t.constant(np.asarray)}({t[value]})" if ramps.may_be_compact(value.type) else t[value]
    return f"type({t[value]}) is not {t.constant(Partial)}", array


def means(*names: str) -> Callable[[Meaning], Meaning]:
    def register(meaning: Meaning) -> Meaning:
        MEANINGS.update(dict.fromkeys(names, lambda t, op: emit(t, op, meaning)))
        return meaning

    return register


def defined_numbers(run: SourceRun, op: Op, operands: Sequence[Lanes]) -> list[int]:
    if any(undefined is not None for _, undefined in operands):
        raise run.undefined_use(op, op.operands, "an index depends on an undefined lane", "uses it")
    return [int(value) for value, _ in operands]
