"""Device asserts, and the checks that our compiler makes of them.

A check is a branch that is taken only on failure. It prints the values that explain the failure, and
then asserts, with the kind of finding in `tile.fault`. A device runs that as it stands. Here the prints
become part of the finding.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ascend_sim import events
from ascend_sim.dtypes import Array, DType
from ascend_sim.engine.context import Context
from ascend_sim.engine.faults import Fault, Undefined, site_of
from ascend_sim.engine.instruction import out_of_bounds
from ascend_sim.engine.memory import MemrefView, scalar_as
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.findings import Finding
from ascend_sim.mlir import Block, Op, ScalarType


def contents(value: Any, dtype: DType) -> tuple[Array, Array]:
    """The elements, and which of them are undefined."""
    if type(value) is Undefined:
        return np.zeros((), dtype.storage), np.ones((), bool)
    if not isinstance(value, MemrefView):
        values = scalar_as(value, dtype.storage)
        return values, np.zeros(values.shape, bool)
    if not value.layout.count:
        return np.zeros(0, dtype.storage), np.zeros(0, bool)
    if not value.inside:
        raise out_of_bounds(value, events.READ)
    undefined = value.undefined()
    return value.array, np.zeros(value.layout.shape, bool) if undefined is None else undefined


def _check(message: str, is_bound: bool, dtype: DType, value: Any) -> None:
    if type(value) is Undefined:
        value.reject("an assertion")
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
    call = f"{t.constant(_check)}({prefix}, {is_bound}, {dtype}, {t[value]})"
    is_known = f" or type({t[value]}) is not Undefined" if isinstance(value.type, ScalarType) else ""
    t.line(f"if context.has_data{is_known}: {call}")


def is_check(branch: Op) -> bool:
    """Whether an `scf.if` does nothing but report a failure."""
    if branch.results or any(branch.regions[1:]) or len(ops := branch.body.ops) < 2:
        return False
    is_pure = all(op.name.startswith(("arith.", "hivm.hir.debug")) for op in ops[:-1])
    return is_pure and "tile.fault" in ops[-2].attrs


def translate_check(t: Translator, branch: Op) -> None:
    *steps, report, _ = branch.body.ops
    prints = [op for op in steps if op.name == "hivm.hir.debug"]
    failed = t[branch.operands[0]]
    t.scalar_ops += 1
    # An undefined value is true, and so enters the branch.
    with t.nested(f"if {failed} and (context.has_data or type({failed}) is not Undefined):"):
        t.block(Block(ops=[op for op in branch.body.ops if op.name != "hivm.hir.debug"]))
        values = t.join([op.operands[0] for op in prints])
        with t.at(report):
            t.line(f"{t.constant(partial(_report, report, prints))}(context, {failed}, ({values}))")


def _report(report: Op, prints: Sequence[Op], context: Context, failed: Any, values: Sequence[Any]) -> None:
    if type(failed) is Undefined:
        failed.reject("an address or size")
    if report.attrs["tile.fault"] == "assertion":
        message = _filled_in(str(report.attrs.get("prefix", "")), prints, values)
        raise Fault("assertion", f"device assertion failed: {message}")
    details = []
    for op, value in zip(prints, values, strict=True):
        if type(value) is not Undefined:
            number = value % 2 ** op.attrs["tile.unsigned"] if "tile.unsigned" in op.attrs else value
            details.append(f"{op.attrs.get('prefix', '')} is {number}")
        elif value.overflow:
            details.append(f"{op.attrs.get('prefix', '')} depends on {value.overflow}")
    kind, fix = str(report.attrs["tile.fault"]), str(report.attrs.get("tile.fix", ""))
    message = ": ".join(filter(None, [str(report.attrs.get("prefix", "")), ", and ".join(details)]))
    if "tile.warning" not in report.attrs:
        raise Fault(kind, message, fix)
    context.shared.log.add(Finding(kind, message, (site_of(report),), fix=fix, is_fault=False))


def _filled_in(template: str, prints: Sequence[Op], values: Sequence[Any]) -> str:
    """An author's f-string. Each print's prefix is a field of the template, such as "{0:.2f}"."""
    fields = {"{{": "{", "}}": "}"}
    for op, value in zip(prints, values, strict=True):
        field, bits = str(op.attrs.get("prefix", "")), op.attrs.get("tile.unsigned")
        known = type(value) is not Undefined
        fields[field] = (
            formatted(value % 2**bits if bits else value, field[:-1].partition(":")[2]) if known else "?"
        )
    return re.sub(r"\{\{|\}\}|\{[^{}]*\}", lambda found: fields.get(found[0], found[0]), template)


def formatted(number: float, spec: str) -> str:
    """The spec comes from the input. One that does not suit the number, or is huge, is ignored."""
    try:
        return str(number) if re.search(r"\d{4}", spec) else format(number, spec)
    except (OverflowError, ValueError):
        return str(number)


def _assert(context: Context, message: str, condition: Any) -> None:
    if type(condition) is Undefined:
        if context.has_data:
            condition.reject("an assertion")
    elif not condition:
        raise Fault("assertion", f"assertion failed: {message}")


@translates("cf.assert")
def _cf_assert(t: Translator, op: Op) -> None:
    t.line(f"{t.constant(_assert)}(context, {t.constant(str(op.attrs['msg']))}, {t[op.operands[0]]})")
