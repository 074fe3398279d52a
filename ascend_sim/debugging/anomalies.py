"""Finds where NaNs and infinities arise from values that are none.

It goes lane by lane, so the -inf of a mask does not hide an overflow beside it. One that arises in a
temporary counts only once it reaches something that the author can see, since a statement such as
`if_then_else(x > 0, log(x), 0)` computes lanes that it then drops.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ascend_sim.debugging.places import Moment, Place
from ascend_sim.dtypes import Array
from ascend_sim.mlir import Op

NAN, INFINITY = "NaN", "infinity"
CONSTANT, SCALAR, INTERMEDIATE = "a constant", "a scalar", "an intermediate result"
_TESTS: dict[str, Callable[[Array], Array]] = {NAN: np.isnan, INFINITY: np.isinf}


class Reach(enum.Enum):
    """Which lanes of its sources a lane of a result comes from."""

    LANE = enum.auto()
    """The same lane. Along an axis whose sizes differ, all of them."""
    CHOICE = enum.auto()
    """The same lane of the second source or of the third, as the first says."""
    ANY = enum.auto()


class Held(NamedTuple):
    """A source or a result of an op."""

    name: str
    values: Array
    ignored: Array | None = None
    """The lanes that are undefined, or only filler."""
    home: Hashable = None
    """The buffer or the SSA value."""
    part: int = 0
    """Where it starts in its home."""

    def copied(self) -> Held:
        return self._replace(values=self.values.copy())

    def lanes_that_are(self, kind: str) -> Array:
        if self.values.dtype.kind != "f":
            return np.zeros(self.values.shape, bool)
        found = np.asarray(_TESTS[kind](self.values))
        return found if self.ignored is None else found & ~self.ignored


class Destination(NamedTuple):
    """A result that the author can see, and each lane's flat position in it if those are known."""

    name: str
    shape: Sequence[int] = ()
    positions: Array | None = None


class AnomalyOperand(NamedTuple):
    name: str
    value: float | None
    """The one that gave the element. None if several did, as in a sum."""
    values: np.ma.MaskedArray
    """All that the instruction read of it."""

    def __str__(self) -> str:
        if self.value is not None:
            return f"{self.value:.6g}" if self.name == CONSTANT else f"{self.name} = {self.value:.6g}"
        known = self.values.compressed()
        return f"{self.name} in [{known.min():.6g}, {known.max():.6g}]" if known.size else self.name


@dataclass(frozen=True)
class Anomaly(Place):
    """Where a NaN or an infinity arose."""

    kind: str
    operation: str
    """The instruction that made it."""
    operands: Sequence[AnomalyOperand]
    name: str
    """The tile or tensor that got it."""
    index: tuple[int, ...] | None
    value: float

    def __str__(self) -> str:
        element = self.name + ("" if self.index is None else str(list(self.index)))
        operands = ", ".join(map(str, self.operands))
        article = "an" if self.kind == INFINITY else "a"
        rows = [f"{self.location}: {article} {self.kind} arises in {self.when}"]
        rows += [f"    {self.source}"] * bool(self.source)
        return "\n".join([*rows, f"  {element} = {self.value}, from {self.operation}({operands})"])

    __repr__ = __str__


class _Birth(NamedTuple):
    op: Op
    reach: Reach
    sources: Sequence[Held]
    result: Held
    lanes: Array


class _Pending(NamedTuple):
    """Lanes of a temporary that come from `birth`. With no `lanes`, any of them may."""

    birth: _Birth
    part: int
    lanes: Array | None


class AnomalyFinder:
    def __init__(self) -> None:
        self._pending: dict[tuple[str, Hashable], _Pending] = {}
        self._first: dict[tuple[str, str, int], tuple[tuple[Any, ...], Anomaly]] = {}

    def found(self, kind: str) -> list[Anomaly]:
        """The first at each line, in the order of the blocks and then of the source."""
        ranked = sorted(self._first.values(), key=lambda pair: pair[0])
        return [anomaly for _, anomaly in ranked if anomaly.kind == kind]

    def is_ordinary(self, values: Array, home: Hashable) -> bool:
        """Whether `step` has nothing to do for this result. Most results end here."""
        if self._pending and ((NAN, home) in self._pending or (INFINITY, home) in self._pending):
            return False
        return values.dtype.kind != "f" or bool(np.isfinite(values).all())

    def step(
        self,
        op: Op,
        reach: Reach,
        sources: Sequence[Held],
        result: Held,
        destination: Destination | None,
        when: Callable[[Op], tuple[int, Moment]],
    ) -> None:
        """`op` has made `result`, which is a temporary if it has no `destination`."""
        for kind in _TESTS:
            birth, lanes = self._origin(kind, op, reach, sources, result)
            earlier = self._pending.pop((kind, result.home), None)
            if birth is not None and destination is not None:
                self._note(kind, birth, result, lanes, destination, *when(birth.op))
            elif earlier and earlier.part != result.part and _is_same_statement(earlier.birth.op, op):
                self._pending[kind, result.home] = earlier._replace(lanes=None)
            elif birth is not None:
                kept = [each.copied() for each in birth.sources]
                self._pending[kind, result.home] = _Pending(birth._replace(sources=kept), result.part, lanes)

    def _origin(
        self, kind: str, op: Op, reach: Reach, sources: Sequence[Held], result: Held
    ) -> tuple[_Birth | None, Array]:
        """The op that gave the result some lanes of this kind that are not yet reported, and those lanes."""
        lanes = result.lanes_that_are(kind)
        if not lanes.any():
            return None, lanes
        own = [source.lanes_that_are(kind) for source in sources]
        for at, source in enumerate(sources):
            if pending := self._pending.get((kind, source.home)):
                marked = [np.zeros((), bool)] * len(sources)
                is_exact = pending.lanes is not None and pending.lanes.size == own[at].size
                marked[at] = own[at] & np.reshape(pending.lanes, own[at].shape) if is_exact else own[at]  # type: ignore[arg-type]
                if (carried := lanes & _reached(reach, sources, marked, lanes.shape)).any():
                    return pending.birth, carried
        # An infinite constant is a mask or the start of a maximum, but a NaN is news even as a constant.
        old = [x & (kind != NAN or source.name != CONSTANT) for x, source in zip(own, sources, strict=True)]
        new = lanes & ~_reached(reach, sources, old, lanes.shape)
        return (_Birth(op, reach, sources, result, new) if new.any() else None), new

    def _note(
        self,
        kind: str,
        birth: _Birth,
        result: Held,
        lanes: Array,
        destination: Destination,
        launch: int,
        moment: Moment,
    ) -> None:
        place, lane = moment.place, int(lanes.argmax())
        index = None
        if destination.positions is not None:
            positions = np.where(lanes, destination.positions, -1).ravel()
            if positions.max() < 0:  # They are only in the buffer's padding.
                return
            lane = int(np.flatnonzero(positions == positions[positions >= 0].min())[0])
            index = tuple(map(int, np.unravel_index(positions[lane], destination.shape)))
        key, rank = (kind, place.file, place.line), (launch, place.block, moment.order, index or ())
        if key in self._first and self._first[key][0] <= rank:
            return
        is_same_lane = birth.lanes.size == lanes.size and birth.lanes.flat[lane]
        born_at = np.unravel_index(lane if is_same_lane else birth.lanes.argmax(), birth.lanes.shape)
        operands = [_operand(source, birth, born_at) for source in birth.sources]
        operation = birth.op.name.rpartition(".")[2]
        facts = (kind, operation, operands, destination.name, index, float(result.values.flat[lane]))
        self._first[key] = rank, Anomaly(place.file, place.line, place.block, place.loops, *facts)


def _is_same_statement(first: Op, second: Op) -> bool:
    return first.loc.position == second.loc.position


def _reached(reach: Reach, sources: Sequence[Held], marked: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The lanes of a result of this shape that come from the marked lanes of its sources."""

    def aligned(lanes: Array) -> Array:
        if reach is Reach.ANY or lanes.ndim != len(shape):
            return np.asarray(lanes.any())
        differing = tuple(axis for axis, size in enumerate(shape) if size != lanes.shape[axis])
        return np.asarray(lanes.any(differing, keepdims=True))

    if reach is Reach.CHOICE and len(sources) == 3:
        return np.where(aligned(sources[0].values != 0), aligned(marked[1]), aligned(marked[2]))
    found = np.zeros(shape, bool)
    for lanes in marked:
        found |= aligned(lanes)
    return found


def _operand(source: Held, birth: _Birth, lane: Sequence[Any]) -> AnomalyOperand:
    values, shape, value = source.values, birth.lanes.shape, None
    sizes = zip(values.shape, shape, strict=False)
    is_lanewise = values.ndim == len(shape) and all(own in (1, size) for own, size in sizes)
    if values.size == 1:
        value = float(values.flat[0])
    elif birth.reach is not Reach.ANY and is_lanewise:
        value = float(np.broadcast_to(values, shape)[tuple(lane)])
    mask = False if source.ignored is None else source.ignored
    return AnomalyOperand(source.name, value, np.ma.MaskedArray(values.copy(), mask))
