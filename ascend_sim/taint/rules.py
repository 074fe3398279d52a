"""The tags of a result. Filler spoils data only if the result would be another without it."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.taint.tags import CAUSE, FILLER, HIGH, KIND, LOW, REAL, RIVAL, SPREAD, WRONG, is_filler

#: `Taint.blame` for one op.
Blame = Callable[[Array, int, Any], Array]


class Lanes(NamedTuple):
    values: Array
    tags: Array


class Rule(enum.Enum):
    """How an op treats filler that meets data. Any other op gives filler."""

    MOVE = "moves or converts its operand"
    ADD = "joins both into data"
    SUBTRACT = "does so too"
    MAXIMUM = "does so too, and can mend what is HIGH"
    MINIMUM = "does so too, and can mend what is LOW"
    MULTIPLY = "gives filler, but a zero masks even a wrong lane"
    RUNNING_PRODUCT = "is a multiplication that joins"
    COMPARE = "gives a RIVAL"
    SELECT = "takes the chosen lane"


_OPS = {
    Rule.MOVE: "vcast vbrc extf truncf extsi extui trunci bitcast index_cast sitofp uitofp fptosi fptoui",
    Rule.ADD: "vadd vor vxor addf addi ori xori sum add or xor any",
    Rule.SUBTRACT: "vsub subf subi",
    Rule.MAXIMUM: "vmax maximumf maxnumf maxsi maxui max",
    Rule.MINIMUM: "vmin minimumf minnumf minsi minui min",
    Rule.MULTIPLY: "vmul vand mulf muli andi",
    Rule.COMPARE: "vcmp cmpf cmpi",
    Rule.SELECT: "vsel select",
}
#: By the last word of an op's name, or by the kind of a reduction or an atomic.
RULES = {name: rule for rule, names in _OPS.items() for name in names.split()}

_JOINS = (Rule.ADD, Rule.SUBTRACT, Rule.MAXIMUM, Rule.MINIMUM, Rule.RUNNING_PRODUCT)
_MENDS = {Rule.MAXIMUM: HIGH, Rule.MINIMUM: LOW, np.maximum: HIGH, np.minimum: LOW}
_ALL = np.arange(256, dtype=np.uint8)
# After other arithmetic, a value that was too high or too low is just wrong.
_SETTLED = np.where(np.isin(_ALL & KIND, (HIGH, LOW)), _ALL & CAUSE | WRONG, _ALL)


def _same(a: Any, b: Any) -> Any:
    return (a == b) | ((a != a) & (b != b))


def _settled(tags: Array, but: int | None = None) -> Array:
    return tags if tags.max() < HIGH else np.where(tags & KIND == but, tags, _SETTLED[tags])


def worst_of(*tags: Array) -> Array:
    """The worst tag, which is SPREAD only if all are."""
    worst = functools.reduce(np.maximum, tags)
    return np.where(worst == SPREAD, functools.reduce(np.minimum, tags), worst)


def elementwise(rule: Rule | None, operands: Sequence[Lanes], result: Array, blame: Blame) -> Array:
    if rule is Rule.MOVE:
        return operands[0].tags
    if rule is Rule.SELECT:
        return _select(operands, blame)
    mends = _MENDS.get(rule)
    operands = [Lanes(values, _settled(tags, mends)) for values, tags in operands]
    tags = worst_of(*(operand.tags for operand in operands))
    if rule is None or len(operands) != 2:
        return tags
    for position, (odd, other) in enumerate((operands, operands[::-1])):
        meets = (is_filler(odd.tags) | (odd.tags & KIND == mends)) & (other.tags == REAL)
        if rule is Rule.COMPARE:
            tags = np.where(meets, odd.tags & CAUSE | RIVAL, tags)
        elif rule in _JOINS and np.any(meets):
            if rule in (Rule.ADD, Rule.SUBTRACT):
                meets = meets & (other.values != 0)  # A sum that starts at zero holds no data yet.
            is_negated = rule is Rule.SUBTRACT and position == 0
            is_kept = _same(result, -other.values if is_negated else other.values)
            tags = np.where(meets & is_kept, REAL, blame(tags, mends or WRONG, meets & ~is_kept))
        is_or = rule is Rule.ADD and result.dtype == bool
        if is_or or rule is Rule.MULTIPLY:
            decides = (other.tags < HIGH) & (other.values == is_or) & (result == is_or)
            tags = np.where(decides & (odd.tags >= HIGH), other.tags, tags)
    return tags


def _select(operands: Sequence[Lanes], blame: Blame) -> Array:
    """Choosing between filler and data is a maximum or a minimum written out."""
    condition, yes, no = operands
    holds, test = condition.values != 0, _settled(condition.tags)
    chosen, other = np.where(holds, yes.tags, no.tags), np.where(holds, no.tags, yes.tags)
    tags = np.where(is_filler(test) & (chosen == REAL), REAL, worst_of(chosen, test))
    return blame(tags, WRONG, (test & KIND == RIVAL) & (other == REAL))


def _identity(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Array:
    if ufunc.identity is not None:
        return np.asarray(ufunc.identity).astype(dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return np.asarray(low if ufunc is np.maximum else high, dtype)


def fold(ufunc: np.ufunc, source: Lanes, along: Callable[[np.ufunc, Array], Array], blame: Blame) -> Array:
    """A reduction or a scan. `along(ufunc, array)` does it."""
    mends = _MENDS.get(ufunc)
    values, tags = source.values, _settled(source.tags, mends)
    is_odd = is_filler(tags) | (tags & KIND == mends)
    odd = along(np.maximum, np.where(is_odd, tags, REAL))
    without = np.where(is_odd, _identity(ufunc, values.dtype), values)
    has_data = along(np.logical_or, ~is_filler(tags) & (tags != SPREAD)).astype(bool)
    is_kept = _same(along(ufunc, without), along(ufunc, values))
    found = np.where(has_data & is_kept, REAL, blame(odd, mends or WRONG, has_data & ~is_kept))
    return np.maximum(found, along(np.maximum, np.where(is_odd | (tags == SPREAD), REAL, tags)))


def sort(source: Lanes, descending: bool, blame: Blame) -> Array:
    """Along the last axis. Filler does no harm behind all the data, nor to the data in front of it."""
    keys = source.values.astype(np.float64)
    order = np.argsort(-keys if descending else keys, -1, "stable")
    too_early = HIGH if descending else LOW  # Such a value belongs further back, so it spares those in front.
    tags = np.take_along_axis(_settled(source.tags, too_early), order, -1)
    filler, worst = is_filler(tags), _settled(tags).max(-1, keepdims=True)
    is_shifted = np.logical_or.accumulate(filler | (tags & KIND == too_early), -1)
    is_shifted &= (is_shifted & ~filler).any(-1, keepdims=True)
    is_shifted |= ((tags >= HIGH) & (tags & KIND != too_early)).any(-1, keepdims=True)
    return blame(np.where(is_shifted, worst, tags), WRONG, is_shifted & (worst < HIGH))


def product(a: Lanes, b: Lanes, blame: Blame) -> Array:
    """A matrix product. A row or a column of filler gives filler, and elsewhere only zeros do no harm."""
    sides = [Lanes(a.values, _settled(a.tags)), Lanes(b.values.T, _settled(b.tags).T)]
    lines = [np.where(is_filler(tags).all(1), tags.max(1), REAL) for _, tags in sides]
    found = np.maximum.outer(*lines)
    has_data = found == REAL
    for turned, ((values, tags), other, line) in enumerate(zip(sides, sides[::-1], lines, strict=True)):
        counts = (tags >= HIGH) | ((tags >= FILLER) & (values != 0) & (line == REAL)[:, None])
        for tag in np.unique(tags[counts]):
            lanes = counts & (tags == tag)
            hit = lanes.astype(np.float32) @ (other.values != 0).astype(np.float32).T > 0
            hit |= (lanes & ~np.isfinite(values)).any(1, keepdims=True)
            hit = (hit.T if turned else hit) & (has_data | (tag >= HIGH))
            found = np.maximum(found, blame(np.where(hit, tag, REAL), WRONG, hit))
    return found
