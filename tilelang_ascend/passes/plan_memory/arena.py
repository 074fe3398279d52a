"""The buffers of one memory: when each is live, which may lie on which, and packing them."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilelang_ascend.analysis.core_flow import SCALAR_PIPE, Body, Step, Storage
from tilelang_ascend.tile_ir import Space, instructions, layout

BANK_CYCLE = 512
"""UB addresses this far apart lie in the same bank group."""

_COMPUTE_PIPES = frozenset({"PIPE_V", SCALAR_PIPE})


class InPlace(enum.IntEnum):
    """Which elementwise results may overwrite a source that dies there."""

    NEVER = 0
    TEMPORARIES = 1
    """Only among buffers that no copy touches."""
    ONE_COPY = 2
    """As long as the same bytes are not both loaded and stored: the next load would wait for the store."""
    ALWAYS = 3


class Hold(enum.IntEnum):
    """For how long a buffer that a copy touches keeps its bytes to itself."""

    EVERYTHING = 0
    """No buffer of any kind shares."""
    SECTION = 1
    OUTER_LOOP = 2
    LOOP = 3
    INNER_LOOP = 4
    """As LOOP, but a buffer with one slot lends its bytes to the pipelines nested in its loop."""
    MARGIN = 5
    """Its lifetime, and `Sharing.margin` steps each way."""


class Sharing(NamedTuple):
    in_place: InPlace
    hold: Hold
    margin: int = 0


class Place(NamedTuple):
    offset: int
    stride: int
    slots: int
    end: int


@dataclass(eq=False)
class AddressGroup:
    """Buffers at one address, each taking over from the one before."""

    members: list[Storage]
    start: int
    end: int
    size: int
    copies: frozenset[str]
    """The pipes that touch it, besides the vector and scalar units."""

    @property
    def block(self) -> Body:
        assert self.members[0].alloc is not None
        return self.members[0].alloc.block

    @property
    def address(self) -> int | None:
        """The offset that the author chose."""
        return self.members[0].notes.address

    def absorb(self, other: AddressGroup) -> None:
        self.members += other.members
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.size, self.copies = max(self.size, other.size), self.copies | other.copies


class Claim(NamedTuple):
    """Bytes that a group needs from one position to another."""

    group: AddressGroup
    start: int
    end: int
    slots: int
    phase: int | None = None
    """What every slot's offset must be, modulo BANK_CYCLE."""

    @property
    def stride(self) -> int:
        return self.group.size if self.phase is None else layout.round_up(self.group.size, BANK_CYCLE)

    @property
    def size(self) -> int:
        return self.stride * (self.slots - 1) + self.group.size

    def aligned(self, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        return offsets if self.phase is None else offsets + (self.phase - offsets) % BANK_CYCLE


class Arena:
    def __init__(
        self,
        space: Space,
        capacity: int,
        storages: list[Storage],
        length: int,
        scratch: int,
        user: Step | None,
        narrowing: bool = False,
    ) -> None:
        self.space, self.capacity, self.storages, self.length = space, capacity, storages, length
        self.scratch, self.scratch_user = scratch, user
        self.room = capacity - scratch
        self._groups: dict[InPlace, list[AddressGroup]] = {}
        copied = (s for s in storages if any(access.pipe not in _COMPUTE_PIPES for access in s.accesses))
        self._outer_loops = {loop for s in copied if s.alloc for loop in s.alloc.block.loops[:-1]}
        self._donors = {storage: _donors(storage, narrowing) for storage in storages}

    def groups(self, in_place: InPlace) -> list[AddressGroup]:
        if in_place not in self._groups:
            group_of: dict[Storage, AddressGroup] = {}
            for storage in self.storages:
                group = group_of[storage] = self._alone(storage)
                wanted = max(in_place, InPlace.ONE_COPY) if _is_renamed(storage) else in_place
                for donor in self._donors[storage]:
                    host = group_of[donor]
                    if host.members[-1] is donor and _may_join(host, group, wanted):
                        host.absorb(group)
                        group_of[storage] = host
                        break
            self._groups[in_place] = list(dict.fromkeys(group_of.values()))
        return self._groups[in_place]

    def claims(self, sharing: Sharing, slots: Mapping[Storage, int]) -> list[Claim]:
        claims = []
        for group in self.groups(sharing.in_place):
            count = max(slots.get(member, 1) for member in group.members)
            claims.append(Claim(group, *self._held(group, sharing, count), count))
        return claims

    def claims_as_written(self) -> list[Claim]:
        """One claim for each of the author's buffers, whatever lifetimes it was split into."""
        groups: dict[object, AddressGroup] = {}
        for storage in self.storages:
            group = self._alone(storage)
            origin = storage if storage.notes.origin is None else storage.notes.origin
            if (host := groups.setdefault(origin, group)) is not group:
                host.absorb(group)
        return [Claim(group, group.start, group.end, 1) for group in groups.values()]

    def peak(self, claims: list[Claim]) -> tuple[int, int]:
        """The most bytes claimed at once, and the position where that is."""
        change = [0] * (self.length + 2)
        for claim in claims:
            change[claim.start] += claim.size
            change[claim.end + 1] -= claim.size
        totals = np.cumsum(change)
        return int(totals.max()), int(totals.argmax())

    def pack(self, claims: list[Claim]) -> dict[Claim, int] | None:
        """Offsets at which no two claims meet, if some are found."""
        if self.peak(claims)[0] > self.room:
            return None
        for order in (
            lambda c: (c.start - c.end, c.phase is None, c.phase, -c.size),
            lambda c: (-c.size, c.start),
            lambda c: (c.start, -c.size),
            lambda c: (-c.end, -c.size),
        ):
            if (offsets := self._first_fit(sorted(claims, key=order))) is not None:
                return offsets
        return None

    def _first_fit(self, claims: list[Claim]) -> dict[Claim, int] | None:
        claims = sorted(claims, key=lambda claim: claim.group.address is None)
        starts, ends = np.array([(claim.start, claim.end) for claim in claims]).T
        lows, highs = np.zeros((2, len(claims)), np.int64)
        for count, claim in enumerate(claims):
            offset = claim.group.address
            if offset is None:
                rivals = np.flatnonzero((starts[:count] <= claim.end) & (ends[:count] >= claim.start))
                rivals = rivals[np.argsort(lows[rivals], kind="stable")]
                # The first free offset before each rival, and after the last.
                free = claim.aligned(np.maximum.accumulate(np.append(0, highs[rivals])))
                fits = np.append(free[:-1] + claim.size <= lows[rivals], True)
                offset = int(free[fits.argmax()])
            if offset + claim.size > self.room:
                return None
            lows[count], highs[count] = offset, offset + claim.size
        return dict(zip(claims, lows.tolist(), strict=True))

    def _alone(self, storage: Storage) -> AddressGroup:
        start, end = (0, self.length) if storage.notes.exclusive else storage.span
        copies = frozenset(access.pipe for access in storage.accesses) - _COMPUTE_PIPES
        return AddressGroup([storage], start, end, storage.size, copies)

    def _held(self, group: AddressGroup, sharing: Sharing, slots: int) -> tuple[int, int]:
        loops = group.block.loops
        # On bytes of its own, a read of lanes that nothing wrote is still reported as one.
        undefined = any(member.notes.undefined for member in group.members)
        if sharing.hold is Hold.EVERYTHING or (sharing.hold is Hold.SECTION and (group.copies or undefined)):
            return 0, self.length
        lends = sharing.hold is Hold.INNER_LOOP and slots == 1 and loops and loops[-1] in self._outer_loops
        if lends or not group.copies:
            return group.start, group.end
        low, high = 0, self.length
        if loops:
            loop = loops[0 if sharing.hold is Hold.OUTER_LOOP else -1]
            low, high = loop.start, loop.end
        if sharing.hold is Hold.MARGIN or (sharing.hold >= Hold.LOOP and not loops):
            low, high = max(low, group.start - sharing.margin), min(high, group.end + sharing.margin)
        return min(low, group.start), max(high, group.end)


def _donors(storage: Storage, narrowing: bool) -> list[Storage]:
    """The buffers that die at the op where `storage` is born, and that its result may lie exactly on.

    With `narrowing`, also those that it would fill only the start of, and then keep all of.
    """
    if storage.is_controlled:
        return []
    born = storage.accesses[0]
    step = born.step
    if step.op is None or not born.writes or not _is_free_at(storage, step):
        return []
    donors = []
    for source in dict.fromkeys(access.storage for access in step.accesses if not access.writes):
        uses = [access for access in step.accesses if access.storage is source]
        if source.space is not storage.space or source.accesses[-1].step is not step:
            continue
        if (_is_free_at(source, step) and _is_renamed(storage)) or (
            _is_free_at(source, step)
            and all(
                use.region is not None
                and use.box == born.box
                and (
                    instructions.may_run_in_place(step.op, use.region)
                    or (narrowing and instructions.may_narrow_in_place(step.op, use.region))
                )
                for use in uses
            )
        ):
            donors.append(source)
    return donors


def _is_renamed(storage: Storage) -> bool:
    """Whether it is a temporary that starts as the bytes of a recipe's. Lying on those saves a copy."""
    step = storage.accesses[0].step if storage.accesses else None
    if step is None or step.op is None or not instructions.only_renames(step.op):
        return False
    return storage.notes.temporary and step.accesses[0].storage.notes.in_budget


def _is_free_at(storage: Storage, step: Step) -> bool:
    """Whether the buffer belongs to the block of `step`, and is ours to place."""
    chosen = storage.is_controlled or storage.notes.exclusive
    return storage.alloc is not None and storage.alloc.block is step.block and not chosen


def _may_join(host: AddressGroup, group: AddressGroup, in_place: InPlace) -> bool:
    if in_place is InPlace.TEMPORARIES:
        return not (host.copies or group.copies)
    if in_place is InPlace.ONE_COPY:
        return not (host.copies and group.copies)
    return in_place is InPlace.ALWAYS
