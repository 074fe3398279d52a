"""Choosing how many slots each buffer gets, and how much the buffers share."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator

from tilelang_ascend.analysis.core_flow import Storage
from tilelang_ascend.options import Options
from tilelang_ascend.passes.plan_memory import diagnostics
from tilelang_ascend.passes.plan_memory.arena import Arena, Claim, Hold, InPlace, Place, Sharing
from tilelang_ascend.passes.plan_memory.banks import bank_phases
from tilelang_ascend.tile_ir import Space

# From the fastest to the smallest. In all of these, no pipe waits in a loop for another buffer's bytes.
_OVERLAPPING = (
    Sharing(InPlace.NEVER, Hold.EVERYTHING),
    Sharing(InPlace.TEMPORARIES, Hold.SECTION),
    Sharing(InPlace.ONE_COPY, Hold.SECTION),
    Sharing(InPlace.ONE_COPY, Hold.OUTER_LOOP),
)
_DENSEST_OVERLAPPING = Sharing(InPlace.ALWAYS, Hold.INNER_LOOP)
_TIGHTEST = Sharing(InPlace.ALWAYS, Hold.MARGIN)
_MOST_SEPARATE_TRIES = 12


def plan_arena(arena: Arena, options: Options) -> dict[Storage, Place]:
    slots = _grant_slots(arena)
    banked = options.optimize and arena.space is Space.UB and options.chip.has.ub_bank_conflicts
    offsets = _least_sharing(arena, slots, banked)
    if offsets is None:
        raise diagnostics.overflow(arena, arena.claims(_TIGHTEST, {}), options)
    places = {
        member: Place(offset, claim.stride, claim.slots, offset + claim.size)
        for claim, offset in offsets.items()
        for member in claim.group.members
    }
    diagnostics.warn_of_lost_stages(arena, places, arena.claims(_DENSEST_OVERLAPPING, _wanted(arena)))
    return places


def need_of(arena: Arena) -> tuple[int, int]:
    """The most bytes live at once: with one slot for each buffer, and with all the slots that are wanted."""
    fewest, most = arena.claims(_TIGHTEST, {}), arena.claims(_DENSEST_OVERLAPPING, _wanted(arena))
    return arena.peak(fewest)[0] + arena.scratch, arena.peak(most)[0] + arena.scratch


def _wanted(arena: Arena) -> dict[Storage, int]:
    return {storage: storage.notes.stages for storage in arena.storages if storage.notes.stages > 1}


def _grant_slots(arena: Arena) -> dict[Storage, int]:
    """As many of the wanted slots as fit. Every buffer gets a second before any gets a third."""

    def fits(slots: dict[Storage, int]) -> bool:
        return arena.pack(arena.claims(_DENSEST_OVERLAPPING, slots)) is not None

    wanted = _wanted(arena)
    if not wanted or fits(wanted):
        return wanted
    granted: dict[Storage, int] = {}
    ranks: dict[tuple[bool, int, bool], list[Storage]] = defaultdict(list)
    for storage in wanted:
        assert storage.alloc is not None
        loaded = any(access.pipe == "PIPE_MTE2" for access in storage.accesses)
        ranks[not storage.notes.asked, -len(storage.alloc.block.loops), not loaded].append(storage)
    for asked in (True, False):
        for count in range(2, max(wanted.values()) + 1):
            for rank in sorted(rank for rank in ranks if rank[0] != asked):
                rising = [s for s in ranks[rank] if wanted[s] >= count and granted.get(s, 1) == count - 1]
                if rising and fits(more := granted | dict.fromkeys(rising, count)):
                    granted = more
                    continue
                for storage in sorted(rising, key=lambda s: s.size)[:_MOST_SEPARATE_TRIES]:
                    if fits(more := granted | {storage: count}):
                        granted = more
    return granted


def _least_sharing(arena: Arena, slots: dict[Storage, int], banked: bool) -> dict[Claim, int] | None:
    phases = functools.cache(lambda in_place: bank_phases(arena.groups(in_place)))

    def in_banks(sharing: Sharing) -> dict[Claim, int] | None:
        phase = phases(sharing.in_place)
        return arena.pack([c._replace(phase=phase.get(c.group)) for c in arena.claims(sharing, slots)])

    for sharing in _OVERLAPPING if banked else ():
        if offsets := in_banks(sharing):
            return offsets
    for sharing in _ladder(arena.length):
        if offsets := arena.pack(arena.claims(sharing, slots)):
            return (banked and in_banks(sharing)) or offsets
    # Packing is a heuristic, and joining or splitting buffers can defeat it where the plain form fits.
    return arena.pack(arena.claims(Sharing(InPlace.NEVER, Hold.MARGIN), {})) or arena.pack(
        arena.claims_as_written()
    )


def _ladder(length: int) -> Iterator[Sharing]:
    yield from _OVERLAPPING
    # Outside loops, a margin makes unrolled code take turns among several addresses.
    margins = [length >> shift for shift in range(1, length.bit_length() + 1)]
    for in_place, hold in itertools.product((InPlace.ONE_COPY, InPlace.ALWAYS), (Hold.LOOP, Hold.INNER_LOOP)):
        yield from (Sharing(in_place, hold, margin) for margin in margins)
    yield from (Sharing(InPlace.ALWAYS, Hold.MARGIN, margin) for margin in margins)
