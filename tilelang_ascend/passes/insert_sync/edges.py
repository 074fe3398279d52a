"""The unit of ordering: one pipe waits for another, or for itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilelang_ascend.analysis.affine import Term
from tilelang_ascend.analysis.core_flow import Body
from tilelang_ascend.tile_ir.sync_ops import Pipe

ALL_PIPES: Pipe = "PIPE_ALL"


class Gap(NamedTuple):
    """The place before a block's node, or after its last. Sets come first there, then waits.

    A gemm has two more places inside it: `part` 1 after it has read A, and 2 after it has read B.
    """

    node: int
    part: int = 0


@dataclass(eq=False)
class Edge:
    """What `dst` does after `wait` follows what `src` did before `signal`. Within one pipe, a barrier."""

    block: Body
    src: Pipe
    dst: Pipe
    signal: Gap
    wait: Gap
    carried: bool = False
    """The wait stands first, and pairs with the set of the block's previous run.

    The flag is set once before the loop, and waited for once after it, so any number of runs is balanced.
    """
    ring: Term | None = None
    """A slot number. Each slot has its own flag, so the wait pairs with the last run in the same slot."""
    event: int = 0
    """The id, or the first of a ring's."""
    scope: tuple[Body, int, int] | None = None
    """For a carried edge, a block and the nodes before which the first set and the last wait stand."""

    @property
    def width(self) -> int:
        return self.ring.divisor if self.ring else 1

    @property
    def is_barrier(self) -> bool:
        return self.src == self.dst
