"""Which stages run together, and along which axes their work can be cut into blocks."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tvm import ir

from tilelang_ascend.analysis.indices import accesses, same
from tilelang_ascend.schedule.auto.graph import Axis, Stage, StageGraph

Item = TypeVar("Item", bound=Hashable)


@dataclass(frozen=True, eq=False)
class StageGroup:
    """Stages that pass tiles to each other."""

    stages: tuple[Stage, ...]
    shared: tuple[dict[Stage, Axis], ...]
    """Axes that every stage has, and along which an element needs only its own position of any other."""

    @property
    def main(self) -> Stage:
        return max(reversed(self.stages), key=lambda stage: stage.size)

    @property
    def independent_parts(self) -> int:
        return math.prod(axis.size for axis in self.shared_in(self.main))

    def shared_in(self, stage: Stage) -> list[Axis]:
        return [axes[stage] for axes in self.shared]


class _Partition(Generic[Item]):
    def __init__(self, items: Iterable[Item]) -> None:
        self.part = {item: [item] for item in items}

    def join(self, a: Item, b: Item) -> None:
        if self.part[a] is not self.part[b]:
            both = self.part[a] + self.part[b]
            self.part.update(dict.fromkeys(both, both))

    def parts(self) -> list[list[Item]]:
        return list({id(part): part for part in self.part.values()}.values())


def find_groups(graph: StageGraph) -> list[StageGroup]:
    producers = {stage.buffer: stage for stage in graph.stages if not graph.is_param(stage.buffer)}
    stages = _Partition(graph.stages)
    axes = _Partition((stage, axis) for stage in graph.stages for axis in stage.axes)
    crossed: set[tuple[Stage, Axis]] = set()
    for stage in graph.stages:
        spatial = {axis.var: axis for axis in stage.axes}
        for buffer, indices in accesses(stage.value):
            if (producer := producers.get(buffer)) is None:
                continue
            stages.join(stage, producer)
            for index, written in zip(indices, producer.axes, strict=True):
                read = spatial.get(index) if isinstance(index, ir.Var) else None
                if read is not None and same(read.extent, written.extent):
                    axes.join((stage, read), (producer, written))
                else:
                    crossed.add((producer, written))
            # An axis that this load lacks would have its blocks share the producer's elements.
            used = [index for index in indices if isinstance(index, ir.Var)]
            crossed.update((stage, x) for x in stage.axes if not any(x.var.same_as(index) for index in used))

    groups = []
    for part in stages.parts():
        members = tuple(stage for stage in graph.stages if stage in part)
        shared = [
            dict(found)
            for found in axes.parts()
            if crossed.isdisjoint(found) and len(found) == len(members) and set(dict(found)) == set(members)
        ]
        main = StageGroup(members, ()).main
        groups.append(StageGroup(members, tuple(sorted(shared, key=lambda x: main.axes.index(x[main])))))
    return groups
