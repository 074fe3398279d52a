"""Orders a graph's nodes, and grows them into groups that are one kernel each, for any front end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import TypeVar

N = TypeVar("N")


def just_in_time(operands: Mapping[N, Sequence[N]], results: Sequence[N]) -> list[N]:
    """Each node just before its first reader, the operand with the longest history first.

    Independent chains may be interleaved in the source, and would then never be neighbours.
    `operands` has every node, in an order that can run. Those that no result needs are left out.
    """
    depth: dict[N, int] = {}
    for node, own in operands.items():
        depth[node] = 1 + max((depth[each] for each in own), default=0)
    ordered: dict[N, None] = {}
    stack = list(reversed(results))
    while stack:
        if missing := [each for each in operands[stack[-1]] if each not in ordered]:
            stack.append(max(missing, key=depth.__getitem__))
        else:
            ordered[stack.pop()] = None
    return list(ordered)


def grow_groups(
    nodes: Iterable[N], may_join: Callable[[N, list[N]], bool], is_one_kernel: Callable[[list[N]], bool]
) -> list[list[N]]:
    """Each node joins as many of the latest groups as it can. Only neighbours join, so the order holds."""
    groups: list[list[N]] = []
    for node in nodes:
        start = len(groups)
        while start and may_join(node, groups[start - 1]):
            start -= 1
        while start < len(groups) and not is_one_kernel([*chain(*groups[start:]), node]):
            start += 1
        groups[start:] = [[*chain(*groups[start:]), node]]
    return groups
