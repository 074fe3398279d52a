"""Set arithmetic on parts of a buffer. Where an answer is not exact, each function says which way it errs."""

from __future__ import annotations

from tilelang_ascend.analysis.affine import ZERO, Linear
from tilelang_ascend.analysis.core_flow import Box, Loop

_MOST_BOXES = 16


def union(boxes: list[Box], more: list[Box], whole: Box) -> list[Box]:
    """Boxes that hold at least both lists."""
    for box in more:
        if not any(_holds(other, box, whole) for other in boxes):
            boxes = [*boxes, box]
    if len(boxes) <= _MOST_BOXES:
        return boxes
    hull = []
    for axis, (_, size) in enumerate(whole):
        low, high = min(box[axis][0].low for box in boxes), max(box[axis][1].high for box in boxes)
        hull.append((Linear(max(low, 0)), Linear(min(high, size.const))))
    return [tuple(hull)]


def subtract(boxes: list[Box], removed: list[Box], whole: Box) -> list[Box]:
    """Boxes that hold at least what is in `boxes` and not in `removed`."""
    for cut in removed:
        if not boxes:
            break
        boxes = [rest for box in boxes for rest in _without(box, cut, whole)]
    return boxes


def _starts_by(outer: Linear, inner: Linear) -> bool:
    return outer == ZERO or outer.at_most(inner)


def _ends_after(outer: Linear, inner: Linear, size: Linear) -> bool:
    return outer == size or inner.at_most(outer)


def _uncovered_axes(outer: Box, inner: Box, whole: Box) -> list[int]:
    return [
        axis
        for axis, (o, i, w) in enumerate(zip(outer, inner, whole, strict=True))
        if not (_starts_by(o[0], i[0]) and _ends_after(o[1], i[1], w[1]))
    ]


def _holds(outer: Box, inner: Box, whole: Box) -> bool:
    return outer in (inner, whole) or not _uncovered_axes(outer, inner, whole)


def _without(box: Box, cut: Box, whole: Box) -> list[Box]:
    axes = [] if cut in (box, whole) else _uncovered_axes(cut, box, whole)
    if not axes:
        return []
    if len(axes) > 1:
        return [box]
    [axis] = axes
    (first, end), (cut_first, cut_end) = box[axis], cut[axis]
    if end.at_most(cut_first) or cut_end.at_most(first):
        return [box]
    rest = []
    if not _starts_by(cut_first, first):
        rest.append((first, cut_first))
    if not _ends_after(cut_end, end, whole[axis][1]):
        rest.append((cut_end, end))
    if len(rest) == 2 and (cut_first.terms or cut_end.terms):
        return [box]
    return [(*box[:axis], part, *box[axis + 1 :]) for part in rest]


def is_invariant(box: Box, loop: Loop) -> bool:
    depth = loop.counter.depth
    return all(first.depth < depth and end.depth < depth for first, end in box)


def hull_over(box: Box, loop: Loop, whole: Box) -> Box:
    """A box that holds at least `box` of every iteration."""
    last = loop.first.plus(loop.trips).plus(Linear(-1))
    axes = []
    for (first, end), (_, size) in zip(box, whole, strict=True):
        low, high = _extreme(first, loop, loop.first, last, -1), _extreme(end, loop, last, loop.first, 1)
        axes.append((ZERO if low.high < 0 else low, size if size.at_most(high) else high))
    return tuple(axes)


def _extreme(value: Linear, loop: Loop, if_rising: Linear, if_falling: Linear, side: int) -> Linear:
    """A lower (`side` -1) or upper bound of `value` over the loop."""
    bound = Linear(value.const)
    for term, factor in value.terms:
        if term is loop.counter:
            bound = bound.plus(if_rising if factor > 0 else if_falling, factor)
        elif term.depth >= loop.counter.depth:
            bound = bound.plus(Linear(term.high if factor * side > 0 else term.low), factor)
        else:
            bound = bound.plus(Linear(0, ((term, factor),)))
    return bound


def tiled_over(box: Box, loop: Loop) -> Box | None:
    """The box that the iterations fill between them, if each one's `box` adjoins the last."""
    depth = loop.counter.depth
    moving = [axis for axis, (first, end) in enumerate(box) if max(first.depth, end.depth) >= depth]
    if len(moving) != 1:
        return None
    [axis] = moving
    first, end = box[axis]
    step = dict(first.terms).get(loop.counter, 0)
    base = first.plus(Linear(0, ((loop.counter, 1),)), -step)
    if step <= 0 or base.depth >= depth or end.minus(first) != Linear(step):
        return None
    start = base.plus(loop.first, step)
    return (*box[:axis], (start, start.plus(loop.trips, step)), *box[axis + 1 :])
