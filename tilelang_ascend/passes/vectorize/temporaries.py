"""The ops of one store, and the buffers of their intermediate results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.analysis.indices import same
from tilelang_ascend.analysis.occupancy import VECTOR_SPACES, bytes_of
from tilelang_ascend.passes.vectorize.lanes import Lane
from tilelang_ascend.tile_ir import (
    Region,
    Space,
    TileOp,
    allocate_temporary,
    const_int,
    dtype_of,
    named_op,
    new_buffer,
    seq,
    static_shape,
)
from tilelang_ascend.tile_ir.checks import Check
from tilelang_ascend.tile_ir.layout import bits
from tilelang_ascend.tile_ir.restructure import bounding_shape
from tilelang_ascend.tile_ir.signatures import Copy, Elementwise, Producer

_SCRATCH_OF_WORDS = 8
"""As `OpInfo.scratch`, for an op on 64-bit integers, which is done on their 32-bit words."""


@dataclass
class _Step:
    op: Producer
    when: ir.Expr | None


class OpSequence:
    """Straight-line ops. Each result starts with a buffer of its own, and `finish` shares them out."""

    def __init__(self, span: ir.Span | None) -> None:
        self.span = span
        self._bindings: list[tirx.Stmt] = []
        self._steps: list[_Step] = []
        self._temporaries: dict[ir.Var, Region] = {}
        self._staging: set[ir.Var] = set()

    def bind(self, scalar: ir.Expr) -> ir.Var:
        """Compute a scalar before all the ops."""
        var = tirx.Var("scalar", dtype_of(scalar))
        self._bindings.append(tirx.Bind(var, scalar, self.span))
        return var

    def check(self, check: Check) -> None:
        """Before all the ops, too."""
        self._bindings += check.statements()

    def temporary(self, name: str, dtype: str, axes: Sequence[Lane | None], staging: bool = False) -> Region:
        """A `staging` tile is one end of a transfer. It is not shared, so that transfers can overlap ops."""
        buffer = new_buffer(name, [x.bound if x else 1 for x in axes], dtype, Space.UB, self.span)
        self._temporaries[buffer] = Region.of(buffer, extents=[x.extent if x else 1 for x in axes])
        if staging:
            self._staging.add(buffer)
        return self._temporaries[buffer]

    def add(
        self,
        name: str,
        ins: Sequence[Region | ir.Expr],
        out: Region,
        params: Sequence[Any] = (),
        when: ir.Expr | None = None,
        **attrs: Any,
    ) -> None:
        op = named_op(name, ins, [out], params, self.span, **attrs)
        assert isinstance(op, Producer)
        if when is None or const_int(when) != 0:
            self._steps.append(_Step(op, None if const_int(when) else when))

    def deliver(self, result: Region, target: Region) -> None:
        """Put `result` into `target`: by computing it there if that is possible, else with a copy."""
        if target.space not in VECTOR_SPACES:
            self._staging.add(result.buffer)
        elif self._steps and self._steps[-1].op.out is result and self._move(result, target):
            self._compute_in(target)
            return
        self.add("copy", [result], target)

    def _compute_in(self, target: Region) -> None:
        """Work backwards from the last op, moving one operand after another into `target`."""
        at = len(self._steps) - 1
        # A temporary of 64 bits may be kept as two of 32, which the target cannot.
        while isinstance(op := self._steps[at].op, Elementwise) and bits(target.dtype) < 64:
            fitting = [
                source
                for source in op.sources
                if source.buffer not in self._staging
                and source.dtype == target.dtype
                and source.static_shape == target.static_shape
            ]
            for source in fitting:
                first, last = self._lifetime(source.buffer)
                if last == at and self._move(source, target):
                    at = first
                    break
            else:
                return

    def _move(self, tile: Region, target: Region) -> bool:
        """Rename a temporary to `target`, unless it would overwrite what an op still has to read."""
        first, last = self._lifetime(tile.buffer)
        steps = self._steps[first : last + 1]
        if self._temporaries.get(tile.buffer) is not tile:
            return False
        for at, step in enumerate(steps):
            op = step.op
            if any(region.buffer.same_as(tile.buffer) and region is not tile for region in op.regions):
                return False
            in_place = at == 0 and isinstance(op, Elementwise)
            for source in op.sources:
                is_same = in_place and source.axes == target.axes and same_elements(source, target)
                if source.buffer.same_as(target.buffer) and not is_same:
                    return False
        for step in steps:
            step.op = step.op.map_regions(lambda region: target if region is tile else region)
        del self._temporaries[tile.buffer]
        return True

    def _lifetime(self, buffer: ir.Var) -> tuple[int, int]:
        uses = [at for at, s in enumerate(self._steps) if any(r.buffer.same_as(buffer) for r in s.op.regions)]
        return uses[0], uses[-1]

    def finish(self) -> tuple[tirx.Stmt, int]:
        """The code, and the bytes of UB that it needs."""
        last_use = {region.buffer: at for at, step in enumerate(self._steps) for region in step.op.regions}
        home: dict[ir.Var, ir.Var] = {}
        free: list[ir.Var] = []
        transfers: list[tirx.Stmt] = []
        work: list[tirx.Stmt] = []

        def housed(region: Region) -> Region:
            return replace(region, buffer=home[region.buffer]) if region.buffer in home else region

        for at, step in enumerate(self._steps):
            op, out = step.op, step.op.out.buffer
            ending = {x.buffer: None for x in op.sources if x.buffer in home and last_use[x.buffer] == at}
            released = [home[buffer] for buffer in ending if buffer not in self._staging]
            if out in self._temporaries and out not in home:
                spare = released + free if isinstance(op, Elementwise) else free
                fitting = [x for x in spare if _interchangeable(x, out) and out not in self._staging]
                home[out] = fitting[0] if fitting else out
            free = [x for x in released + free if out not in home or not x.same_as(home[out])]
            stmt = op.map_regions(housed).to_stmt()
            if step.when is not None:
                stmt = tirx.IfThenElse(step.when, stmt, None, self.span)
            # Loads go first: the transfer unit then never waits behind the arithmetic.
            is_load = isinstance(op, Copy) and op.source.space.is_global and step.when is None
            (transfers if is_load and self._lifetime(out)[0] == at and out in home else work).append(stmt)
        buffers = list(dict.fromkeys(home.values()))
        allocations = [allocate_temporary(buffer, self.span) for buffer in buffers]
        size = sum(map(bytes_of, buffers))
        size += max((_hidden_bytes(step.op) for step in self._steps), default=0)
        return seq([*self._bindings, *allocations, *transfers, *work]), size


def _hidden_bytes(op: TileOp) -> int:
    elements = max(
        (math.prod(bounding_shape(region)) for region in op.regions if not region.space.is_global), default=0
    )
    in_words = op.info.on_integer_lanes and any(bits(region.dtype) == 64 for region in op.regions)
    return max(op.info.scratch, _SCRATCH_OF_WORDS * in_words) * 4 * elements


def _interchangeable(a: ir.Var, b: ir.Var) -> bool:
    return dtype_of(a) == dtype_of(b) and static_shape(a) == static_shape(b)


def same_elements(a: Region, b: Region) -> bool:
    return a.buffer.same_as(b.buffer) and same([a.mins, a.extents], [b.mins, b.extents])
