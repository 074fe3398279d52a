"""Tags in scalar code. A tagged scalar is a number of a subclass, so it passes wherever numbers do."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ascend_sim.engine.memory import MemrefView
from ascend_sim.mlir import Op
from ascend_sim.taint import rules
from ascend_sim.taint.rules import Lanes, Rule
from ascend_sim.taint.tags import (
    FILLER,
    HIGH,
    KIND,
    QUOTIENT,
    REAL,
    RIVAL,
    SPREAD,
    WRONG,
    Taint,
    is_filler,
    lone,
)


class _Float(float):
    tag: int


class _Int(int):
    tag: int


TAGGED = (_Float, _Int)


def tag_of(value: Any) -> int:
    return value.tag if type(value) in TAGGED else REAL


def tagged(value: Any, tag: int) -> Any:
    if not isinstance(value, int | float):  # It is undefined, which is worse.
        return value
    if tag < FILLER:
        return float(value) if isinstance(value, float) else int(value)
    result = _Float(value) if isinstance(value, float) else _Int(value)
    result.tag = tag
    return result


def computed(taint: Taint, op: Op, rule: Rule | None, spread: Sequence[bool], result: Any, *args: Any) -> Any:
    """The result of `op`. `spread` tells which of its operands are the same for many lanes."""
    if not isinstance(result, int | float):
        return result
    operands = [
        Lanes(np.asarray(x if isinstance(x, int | float) else 0), lone(tag_of(x) or SPREAD * is_spread))
        for x, is_spread in zip(args, spread, strict=True)
    ]
    return tagged(
        result, int(rules.elementwise(rule, operands, np.asarray(result), partial(taint.blame, op)))
    )


def chosen(taint: Taint, op: Op, result: Any, condition: Any, before: Any = None) -> Any:
    """The result of a choice. If that updates a running value, `before` is what it was."""
    tag = tag_of(condition)
    if before is not None and is_filler(tag) and not is_filler(tag_of(before)):
        if result == before:
            return before
        tag = int(taint.blame(op, lone(tag), WRONG, np.True_))
    return tagged(result, max(tag, tag_of(result)))


def divisor(taint: Taint, op: Op, value: Any) -> Any:
    """What stands in for a divisor of zero."""
    return tagged(value, taint.tag(QUOTIENT, op))


def _element(tile: MemrefView, indices: Sequence[int]) -> MemrefView:
    offset = sum(index * stride for index, stride in zip(indices, tile.layout.strides, strict=True))
    return MemrefView(tile.buffer, tile.layout.reshaped((), ()), tile.offset + offset)


def loaded(taint: Taint, value: Any, tile: MemrefView, *indices: int) -> Any:
    own = int(taint.read(_element(tile, indices))) if taint.has(tile.memory) else REAL
    return tagged(value, max((own, *map(tag_of, indices))))


def storing(
    taint: Taint, op: Op, tests: Sequence[tuple[Any, bool]], value: Any, tile: MemrefView, *indices: int
) -> None:
    """Just before a store. `tests` are the conditions around it, each with whether it updates one place.

    A store that filler has aimed or called for must leave the element as it is.
    """
    causes = [tag_of(test) for test, updates in tests if updates or tag_of(test) & KIND == RIVAL]
    cause = max((REAL, *causes, *map(tag_of, indices)))
    if not (cause or type(value) in TAGGED or taint.has(tile.memory)):
        return
    element = _element(tile, indices)
    if element.inside and not cause:
        taint.write(op, element, tag_of(value))
    elif element.inside and element.read() != value:
        taint.write(op, element, taint.blame(op, lone(cause), WRONG, np.True_))


def aim(taint: Taint, sources: Sequence[Any], targets: Sequence[Any]) -> None:
    """Just before a copy, with the scalars that its addresses follow from."""
    taint.addresses = max(map(tag_of, sources), default=REAL), max(map(tag_of, targets), default=REAL)


def used(taint: Taint, op: Op, value: Any, use: str) -> None:
    """As an address, a bound or a branch."""
    if value.tag >= HIGH:
        taint.fault(value.tag, use, op, "uses the result")
