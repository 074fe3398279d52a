"""Whether two accesses can touch the same bytes, in one iteration or in two."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilelang_ascend.analysis.affine import ZERO, Linear, Term
from tilelang_ascend.analysis.core_flow import SCALAR_PIPE, Access, CoreFlow, Loop, Storage
from tilelang_ascend.tile_ir import Space, dtype_of, layout
from tilelang_ascend.tile_ir.buffers import declared_strides
from tilelang_ascend.tile_ir.signatures import Atomic, Broadcast, Copy

Axis = tuple[Linear, int]
"""A first index, and an upper bound on the extent."""

Clash = frozenset[Term]
"""Two accesses may meet, but only when each of these remainders (a ring's slot) is the same for both."""

_ANY_BYTE = (0, 1 << 62)
_LONGEST_RING = 8


@dataclass(frozen=True, eq=False)
class Footprint:
    """The bytes that an access may touch. Accesses that touch the same ones share a Footprint."""

    arena: Space | Storage
    """Each GM parameter is a memory of its own."""
    frame: object
    """Equal for two footprints whose `axes` count in the same coordinates."""
    address: Axis
    axes: tuple[Axis, ...]


class Dependences:
    """Conflicts among the accesses of a section whose buffers have their offsets."""

    def __init__(self, program: CoreFlow) -> None:
        self._frames: dict[Storage, tuple[object, tuple[int, ...] | None, int]] = {}
        self._shared: dict[object, Footprint] = {}
        self._clashes: dict[object, Clash | None] = {}
        self._footprints = [self._footprint(access) for access in program.accesses]
        self.nearby = self._find_nearby(program.accesses)
        """For each access, a bit set of those that might conflict with it at some time."""

    def within(self, earlier: Access, later: Access, depth: int) -> bool:
        """Whether they conflict in one iteration of the `depth` loops around both."""
        return self._clash(earlier, later, depth + 1, None) is not None

    def across(self, earlier: Access, later: Access, loop: Loop) -> Clash | None:
        """How `earlier`, in one iteration of `loop`, conflicts with `later` in a following one."""
        if (
            loop.notes.persistent
            and earlier.storage.space is Space.GM
            and not (earlier.writes and later.writes)
        ):
            return None  # these are different blocks, which have no order to keep
        return self._clash(earlier, later, loop.counter.depth, loop)

    def in_next_iteration(self, earlier: Access, later: Access, loop: Loop) -> bool:
        """False if slots keep the two apart whenever their iterations are consecutive."""
        a, b = self._footprints[earlier.index], self._footprints[later.index]
        return not any(_apart_by_one_turn(x, y, loop.counter) for x, y in _paired_axes(a, b))

    def _clash(self, earlier: Access, later: Access, depth: int, loop: Loop | None) -> Clash | None:
        if earlier.writes and later.writes and (kind := _atomic(earlier)) and kind == _atomic(later):
            return None
        key = (self._footprints[earlier.index], self._footprints[later.index], depth, loop)
        if key not in self._clashes:
            self._clashes[key] = _compare(*key)
        return self._clashes[key]

    def _footprint(self, access: Access) -> Footprint:
        storage = access.storage
        if storage not in self._frames:
            self._frames[storage] = _frame(storage)
        frame, strides, bits = self._frames[storage]
        key = (frame, access.box, access.pipe == SCALAR_PIPE, _writes_exact_rows(access))
        if key not in self._shared:
            axes = _axes(access, bits)
            low, high = _byte_range(storage, axes, strides, bits)
            arena = storage if storage.space is Space.GM else storage.space
            self._shared[key] = Footprint(arena, frame, (storage.offset.plus(Linear(low)), high - low), axes)
        return self._shared[key]

    def _find_nearby(self, accesses: list[Access]) -> list[int]:
        """Rule out pairs in bulk, so that unrolled code does not test each access against all the others."""
        users: dict[Footprint, int] = defaultdict(int)
        writers = 0
        for access, footprint in zip(accesses, self._footprints, strict=True):
            users[footprint] |= 1 << access.index
            writers |= access.writes << access.index
        lines: dict[_Line, list[tuple[Footprint, int, int]]] = defaultdict(list)
        for footprint in users:
            for line, low, high in _projections(footprint):
                lines[line].append((footprint, low, high))
        near = dict.fromkeys(users, -1)
        for line, members in lines.items():
            if line.axis is not None and len({member[1:] for member in members}) == 1:
                continue
            meeting = _meeting((low, high, users[footprint]) for footprint, low, high in members)
            # Nothing off an arena's line is near. An axis says nothing of what is not on its line.
            on_line = functools.reduce(operator.or_, (users[member[0]] for member in members))
            for footprint, low, high in members:
                met = 0 if line.axis is None else ~on_line
                for turn in {-line.period, 0, line.period}:
                    met |= meeting(low + turn, high + turn)
                near[footprint] &= met
        pairs = zip(accesses, self._footprints, strict=True)
        return [near[f] if access.writes else near[f] & writers for access, f in pairs]


class _Line(NamedTuple):
    """Footprints whose ranges on one line do not meet are apart at all times."""

    place: object
    """An arena, whose bytes the line counts, or a frame."""
    axis: int | None = None
    origin: tuple[tuple[Term, int], ...] = ()
    """The terms of an index that no loop changes."""
    period: int = 0
    """If set, loops change the index by multiples of this, and the line is a circle."""


def _projections(footprint: Footprint) -> Iterator[tuple[_Line, int, int]]:
    first, extent = footprint.address
    yield _Line(footprint.arena), first.low, first.high + extent
    for axis, (first, extent) in enumerate(footprint.axes):
        origin = tuple(pair for pair in first.terms if not pair[0].depth)
        moving = Linear(first.const, tuple(pair for pair in first.terms if pair[0].depth))
        yield _Line(footprint.frame, axis, origin), moving.low, moving.high + extent
        if (period := math.gcd(*(factor for _, factor in moving.terms))) > extent:
            low = first.const % period
            yield _Line(footprint.frame, axis, origin, period), low, low + extent


def _meeting(ranges: Iterable[tuple[int, int, int]]) -> Callable[[int, int], int]:
    """Given half-open ranges with disjoint bit sets, a function from a range to those that meet it."""
    by_low: dict[int, int] = defaultdict(int)
    by_high: dict[int, int] = defaultdict(int)
    for low, high, bits in ranges:
        by_low[low] |= bits
        by_high[high] |= bits
    lows, highs = sorted(by_low), sorted(by_high)
    begun = [0, *itertools.accumulate(map(by_low.__getitem__, lows), operator.or_)]
    ended = [0, *itertools.accumulate(map(by_high.__getitem__, highs), operator.or_)]
    return lambda low, high: begun[bisect.bisect_left(lows, high)] & ~ended[bisect.bisect_right(highs, low)]


def _atomic(access: Access) -> str | None:
    op = access.step.op
    return op.kind if isinstance(op, Atomic) else None


def _frame(storage: Storage) -> tuple[object, tuple[int, ...] | None, int]:
    """What identifies a buffer's coordinates, its strides if they are simple, and its element's width."""
    dtype = dtype_of(storage.buffer)
    bits = max(layout.bits(dtype), 8) if storage.space.is_global else layout.bits(dtype)
    static = not any(end.terms for _, end in storage.whole) and not declared_strides(storage.buffer)
    strides = layout.strides(storage.buffer) if static and not layout.is_fractal(storage.buffer) else None
    if storage.space is Space.GM:
        return storage, strides, bits
    return (storage.space, storage.offset, storage.whole, strides, bits), strides, bits


def _writes_exact_rows(access: Access) -> bool:
    """Whether it loads or fills rows of L1. The pages of a tile can then arrive with no wait between."""
    op = access.step.op
    is_load = isinstance(op, Copy) and op.source.space.is_global and not op.scales
    return access.storage.space is Space.L1 and (is_load or isinstance(op, Broadcast))


def _axes(access: Access, bits: int) -> tuple[Axis, ...]:
    storage = access.storage
    axes = [
        (first, max(min(end.minus(first).high, size.high), 1))
        for (first, end), (_, size) in zip(access.box, storage.whole, strict=True)
    ]
    if storage.space in (Space.L1, Space.L0C):
        if len(axes) < 2:
            return ()
        # The cube's other instructions move whole fractals, and may reach anywhere in a matrix.
        rows = axes[-2] if _writes_exact_rows(access) else (ZERO, storage.whole[-2][1].high)
        return (*axes[:-2], rows)
    if storage.space is Space.UB and axes and (access.pipe != SCALAR_PIPE or bits < 8):
        # Copies and vector instructions work in whole blocks.
        first, extent = axes[-1]
        block = layout.BLOCK_BYTES * 8 // bits
        if math.gcd(first.const, block, *(factor for _, factor in first.terms)) < block:
            first, extent = first.plus(Linear(1 - block)), extent + 2 * (block - 1)
        axes[-1] = (first, layout.round_up(extent, block))
        strides = layout.strides(storage.buffer)
        if len(strides) > 1 and strides[-2] % block:
            return ()  # a block spans several rows
    return tuple(axes)


def _byte_range(
    storage: Storage, axes: tuple[Axis, ...], strides: tuple[int, ...] | None, bits: int
) -> tuple[int, int]:
    """The bytes of its buffer that an access stays within."""
    if strides is None or len(axes) != len(strides):
        return _ANY_BYTE if storage.space.is_global else (0, storage.size)
    low = high = 0
    for (first, extent), (_, size), stride in zip(axes, storage.whole, strides, strict=True):
        low += min(max(first.low, 0), size.const - 1) * stride
        high += (max(min(first.high + extent, size.const), 1) - 1) * stride
    low, high = low * bits // 8, -(-(max(high, low) + 1) * bits // 8)
    if storage.space.is_global:
        return low, high
    return low - low % layout.BLOCK_BYTES, layout.round_up(high, layout.BLOCK_BYTES)


def _paired_axes(a: Footprint, b: Footprint) -> list[tuple[Axis, Axis]]:
    comparable = a.frame == b.frame and a.axes and b.axes
    return [(a.address, b.address), *(zip(a.axes, b.axes, strict=True) if comparable else ())]


def _apart_by_one_turn(a: Axis, b: Axis, counter: Term) -> bool:
    """Whether `a` never overlaps what `b` is when `counter` has gone up by one."""
    advanced = []
    for term, factor in b[0].terms:
        if term.depth >= counter.depth:
            if term.dividend is None or not term.is_remainder:
                return False
            steps = dict(term.dividend.terms)
            step = steps.pop(counter, 0)
            if any(other.depth >= counter.depth for other in steps):
                return False
            term = replace(term, dividend=term.dividend.plus(Linear(step)))
        advanced.append((term, factor))
    shifts = _values(a[0].minus(Linear(b[0].const, tuple(advanced))))
    return all(low >= b[1] or high <= -a[1] for low, high in shifts)


def _compare(earlier: Footprint, later: Footprint, depth: int, loop: Loop | None) -> Clash | None:
    """Terms of less than `depth` are the same for both. With `loop`, they are in different iterations."""
    counter = loop.counter if loop else None
    if earlier.arena != later.arena:
        return None
    equal: set[Term] = set()
    if any(_apart(a, b, depth, counter, equal) for a, b in _paired_axes(earlier, later)):
        return None
    # Two numbers with the same quotient and the same remainder are the same.
    joined: set[tuple[Linear, int]] = set()
    while whole := _divided(equal, remainder=True) & _divided(equal, remainder=False) - joined:
        joined |= whole
        if any(_apart((dividend, 1), (dividend, 1), depth, counter, equal) for dividend, _ in whole):
            return None
    if loop is not None and not equal.isdisjoint((loop.counter, *loop.block_numbers)):
        return None
    return frozenset(term for term in equal if term.is_remainder and term.divisor <= _LONGEST_RING)


def _divided(terms: set[Term], remainder: bool) -> set[tuple[Linear, int]]:
    return {(t.dividend, t.divisor) for t in terms if t.dividend is not None and t.is_remainder == remainder}


def _apart(a: Axis, b: Axis, depth: int, counter: Term | None, equal: set[Term]) -> bool:
    """Whether two ranges never overlap. Adds to `equal` the terms that must agree for them to do so."""
    (a_first, a_extent), (b_first, b_extent) = a, b

    def misses(low: int, high: int) -> bool:  # the range of a_first - b_first
        return low >= b_extent or high <= -a_extent

    if not (a_first.terms or b_first.terms):
        return misses(*[a_first.const - b_first.const] * 2)
    a_factors, b_factors = dict(a_first.terms), dict(b_first.terms)
    fixed, moving = [], []
    low = high = a_first.const - b_first.const
    for term in a_factors | b_factors:
        a_factor, b_factor = a_factors.get(term, 0), b_factors.get(term, 0)
        if term.depth < depth:
            if a_factor != b_factor:
                fixed.append((term, a_factor - b_factor))
        elif a_factor == b_factor:
            reach = term.high - term.low
            ends = (-reach * a_factor, (-1 if term is counter else reach) * a_factor)
            moving.append((abs(a_factor), term, min(ends), max(ends)))
        else:
            for part in (Linear(0, ((term, a_factor),)), Linear(0, ((term, -b_factor),))):
                low, high = low + part.low, high + part.high

    shifts = _values(Linear(0, tuple(fixed)))
    # As with the digits of a number, the terms are settled from the largest factor down.
    moving.sort(key=lambda entry: entry[0])
    while True:
        reach_low, reach_high = low + sum(m[2] for m in moving), high + sum(m[3] for m in moving)
        if all(misses(reach_low + least, reach_high + most) for least, most in shifts):
            return True
        if not moving:
            return False
        factor, term, term_low, term_high = moving.pop()
        rest_low = reach_low - term_low + min(least for least, _ in shifts)
        rest_high = reach_high - term_high + max(most for _, most in shifts)
        if rest_low + factor < b_extent or rest_high - factor > -a_extent:
            return False
        equal.add(term)


def _values(value: Linear) -> list[tuple[int, int]]:
    """Ranges that hold every value. Remainders of one counter, as in `k % 2 - (k + 1) % 2`, are exact."""
    dividends = [
        (t.dividend, t.divisor, f) for t, f in value.terms if t.dividend is not None and t.is_remainder
    ]
    if dividends and len(dividends) == len(value.terms) and len({(d.terms, n) for d, n, _ in dividends}) == 1:
        turn = dividends[0][1]
        if turn <= _LONGEST_RING:
            totals = [sum((phase + d.const) % turn * f for d, _, f in dividends) for phase in range(turn)]
            return [(total, total) for total in totals]
    return [(value.low, value.high)]
