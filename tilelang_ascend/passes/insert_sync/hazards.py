"""Which conflicts between accesses are the compiler's to order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from tilelang_ascend.analysis.core_flow import SCALAR_PIPE, Access, CoreFlow, Loop, Step
from tilelang_ascend.analysis.dependence import Clash, Dependences
from tilelang_ascend.analysis.provenance import is_temporary, source_of
from tilelang_ascend.errors import Location
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Space, instructions
from tilelang_ascend.tile_ir.signatures import Copy


class Hazards:
    def __init__(self, program: CoreFlow, unit_flagged: Collection[Step], options: Options) -> None:
        self._dependences = dependences = Dependences(program)
        # The cube's library puts its own barrier between accumulations that need one.
        in_order = {SCALAR_PIPE, "PIPE_M", *(["PIPE_V"] if options.chip.has.in_order_vector_pipe else [])}
        on_pipe: dict[str, int] = defaultdict(int)
        for access in program.accesses:
            on_pipe[access.pipe] |= 1 << access.index
        # The vendor may put the scratch of any two ops at one address.
        self._scratch = sum(
            1 << step.accesses[-1].index
            for step in program.steps
            if step.op is not None and step.accesses and instructions.scratch_bytes(step.op)
        )
        self.rivals = list(dependences.nearby)
        """For each access, a bit set of those to test it against."""
        if not options.auto_sync:
            self.rivals = [a & b for a, b in zip(self.rivals, _hidden_from_author(program), strict=True)]
        flagged = sum(1 << a.index for s in unit_flagged for a in s.accesses if a.storage.space is Space.L0C)
        for access in program.accesses:
            if flagged >> access.index & 1:
                self.rivals[access.index] &= ~flagged
            if self._scratch >> access.index & 1:
                self.rivals[access.index] |= self._scratch
            if access.pipe in in_order:
                self.rivals[access.index] &= ~on_pipe[access.pipe]

    def within(self, earlier: Access, later: Access, depth: int) -> bool:
        return self._share_scratch(earlier, later) or self._dependences.within(earlier, later, depth)

    def across(self, earlier: Access, later: Access, loop: Loop) -> Clash | None:
        return (
            Clash() if self._share_scratch(earlier, later) else self._dependences.across(earlier, later, loop)
        )

    def in_next_iteration(self, earlier: Access, later: Access, loop: Loop) -> bool:
        return self._share_scratch(earlier, later) or self._dependences.in_next_iteration(
            earlier, later, loop
        )

    def _share_scratch(self, a: Access, b: Access) -> bool:
        return bool(self._scratch and self._scratch >> a.index & self._scratch >> b.index & 1)


def _hidden_from_author(program: CoreFlow) -> list[int]:
    """For each access, a bit set of those that hand-written flags cannot be expected to order it with.

    One statement can become several ops. The author can put no flag between them, does not know of their
    temporaries, and takes a copy to run on its copy pipe alone, though it may also fill or convert.
    """
    statements: dict[Location | None, list[Access]] = defaultdict(list)
    unseen = 0
    for access in program.accesses:
        if isinstance(access.step.op, Copy) and access.step.op.scalar_store:
            unseen |= 1 << access.index  # to the author, the scalar unit makes this copy
        else:
            statements[source_of(access.step)].append(access)
    temporaries = {
        storage for storage in program.on_chip() if is_temporary(storage) or "channel" in storage.notes
    }
    fellows = [0] * len(program.accesses)
    for accesses in statements.values():
        pipes = {access.pipe for access in accesses}
        copies = any(a.storage.space.is_global and a.pipe != SCALAR_PIPE for a in accesses)
        ops = {access.step for access in accesses if access.step.op is not None}
        several = len({access.step for access in accesses}) > 1
        together = sum(1 << access.index for access in accesses) if several else 0
        for access in accesses:
            fellows[access.index] = together
            stand_in = access.pipe in ("PIPE_V", SCALAR_PIPE) if copies else access.pipe == SCALAR_PIPE
            helper = stand_in and ops and len(pipes) > 1 and (access.writes or copies)
            if helper or access.storage in temporaries or access.storage.space is Space.WORKSPACE:
                unseen |= 1 << access.index
    return [-1 if unseen >> index & 1 else unseen | bits for index, bits in enumerate(fellows)]
