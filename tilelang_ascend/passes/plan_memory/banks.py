"""Keeping the operands of vector ops out of each other's banks.

UB has 16 bank groups of 32 bytes, and a repeat covers eight. Two sources are read in one cycle only if
they start in opposite halves, and a result does not collide with them if it starts on a half's edge.
So each large buffer starts at 0 or 256 modulo 512.
"""

from __future__ import annotations

import math
from collections import defaultdict

from tilelang_ascend.passes.plan_memory.arena import BANK_CYCLE, AddressGroup
from tilelang_ascend.tile_ir.signatures import Elementwise

# Below this an instruction's start-up hides its conflicts, and padding would cost more than it saves.
_SMALLEST = 4 * BANK_CYCLE
_GUESSED_TRIPS = 64


def bank_phases(groups: list[AddressGroup]) -> dict[AddressGroup, int]:
    """Each large group's offset modulo BANK_CYCLE. Pairs that are often read together get opposite ones."""
    large = [group for group in groups if group.size >= _SMALLEST]
    group_of = {member: group for group in large for member in group.members}
    weights: dict[tuple[AddressGroup, AddressGroup], int] = defaultdict(int)
    for step in dict.fromkeys(access.step for member in group_of for access in member.accesses):
        if isinstance(step.op, Elementwise):
            sources = [group_of[a.storage] for a in step.accesses if not a.writes and a.storage in group_of]
            if len(sources) >= 2 and sources[-2] is not sources[-1]:
                runs = math.prod(min(loop.trips.high, _GUESSED_TRIPS) for loop in step.block.loops)
                weights[sources[-2], sources[-1]] += runs * min(group.size for group in sources[-2:])

    # Join the pairs into two-coloured sets, heaviest first. A pair that closes an odd cycle loses.
    side = dict.fromkeys(large, 0)
    sets = {group: [group] for group in large}
    for a, b in sorted(weights, key=lambda pair: -weights[pair]):
        if sets[a] is not sets[b]:
            flip = side[a] == side[b]
            smaller, larger = sorted((sets[a], sets[b]), key=len)
            for group in smaller:
                side[group] ^= flip
                sets[group] = larger
            larger += smaller
    return {group: half * BANK_CYCLE // 2 for group, half in side.items()}
