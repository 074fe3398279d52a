"""One observed call: checks the request against the kernel, and turns what the probe saw into a trace."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ascend_sim.debugging.anomalies import INFINITY, NAN
from ascend_sim.debugging.places import Locator
from ascend_sim.debugging.probe import Probe
from ascend_sim.debugging.request import BadRequest, TraceRequest
from ascend_sim.debugging.scene import Scene
from ascend_sim.debugging.snapshots import Album
from ascend_sim.debugging.trace import KernelTrace
from ascend_sim.debugging.watching import BufferWatch, TileWatch, unknown_key
from ascend_sim.debugging.writers import WriterLog
from ascend_sim.engine import convention
from ascend_sim.engine.memory import MemrefView
from ascend_sim.engine.shared import SharedState
from ascend_sim.engine.translated import TranslatedModule, kernel_name
from ascend_sim.errors import KernelFault
from ascend_sim.mlir import Op, ShapedType
from ascend_sim.source_map import LaunchSource


class TraceSession:
    def __init__(
        self,
        request: TraceRequest,
        shared: SharedState,
        module: TranslatedModule,
        function: Op,
        source: LaunchSource | None,
    ) -> None:
        self._request, self._name = request, kernel_name(function)
        self._album, locator = Album(request.max_bytes), Locator(source)
        chosen = (locator, self._album, request.watch, request.blocks)
        watch = (
            BufferWatch(module.module.walk(), *chosen) if source is None else TileWatch(source.map, *chosen)
        )
        self._probe = Probe(Scene(shared, locator, watch, WriterLog() if request.follows_writes else None))
        shared.observers[Probe] = self._probe
        arguments = convention.user_arguments(function)
        tensors = [
            convention.argument_name(x).lstrip("%") for x in arguments if isinstance(x.type, ShapedType)
        ]
        problems = {key: unknown_key(key, watch, tensors) for key in request.watch}
        self._keys = [key for key, problem in problems.items() if not problem]
        self._notes = list(watch.notes)
        if source is None and "tile.chip" in module.module.attrs:
            self._notes.append(
                "this kernel has no source map, so its tiles, blocks and loops are those of its HIVM"
            )
        for problem in filter(None, problems.values()):
            self._complain(problem)
        self._has_map = source is not None
        if source is not None:
            self._check_blocks(source.evaluate(source.map.blocks, {}))

    @contextlib.contextmanager
    def around(self, arguments: Sequence[Any]) -> Iterator[None]:
        """Goes around the call, and then gives the request its trace."""
        try:
            yield
        except KernelFault as fault:
            self._finish(arguments, fault)
            raise
        self._finish(arguments, None)

    def _finish(self, arguments: Sequence[Any], fault: KernelFault | None) -> None:
        scene, album, notes = self._probe.scene, self._album, self._notes
        if not self._has_map:
            self._check_blocks(max(scene.block_counts, default=0))
        scene.watch.finish()
        snapshots = album.snapshots()
        by_key = {key: [x for x in snapshots if key in (x.name, x.line)] for key in self._keys}
        nans, infs = scene.finder.found(NAN), scene.finder.found(INFINITY)
        if not nans:
            notes += [f"line {line} reads NaNs from {name}" for name, line in self._probe.nans_read.items()]
        if fault is not None and snapshots:
            notes.append("the cores stopped at different statements, so the last snapshots may be unfinished")
        overflow = ""
        if (lost := album.first_lost) is not None:
            overflow = (
                f"the snapshots reached the limit of {album.max_bytes:,.0f} bytes, so they stop before line "
                f"{lost.line} in {lost.when}. Watch fewer tiles, choose blocks, or raise max_bytes"
            )
        trace = KernelTrace(self._name, by_key, scene.watch.names, nans, infs, fault, notes, overflow)
        if scene.writers is not None:
            arrays = ((index, x) for index, x in enumerate(arguments) if isinstance(x, MemrefView))
            trace.authors = {index: scene.writers.of(x) for index, x in arrays if x.buffer.was_written}
        self._request.traces.append(trace)

    def _check_blocks(self, count: int) -> None:
        if absent := sorted(block for block in self._request.blocks or () if not 0 <= block < count):
            self._complain(f"there is no block {absent[0]}; the blocks are 0 to {count - 1}")

    def _complain(self, problem: str) -> None:
        if self._request.is_for_one_kernel:
            raise BadRequest(f"{self._name}: {problem}")
        self._notes.append(problem)
