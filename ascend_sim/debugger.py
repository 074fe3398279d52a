"""The entry points for seeing inside a launch of HIVM text. docs/debugging.md is their manual."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from ascend_sim import api
from ascend_sim.debugging import mismatch
from ascend_sim.debugging.mismatch import Comparison
from ascend_sim.debugging.request import MAX_BYTES, TraceRequest
from ascend_sim.debugging.trace import KernelTrace
from ascend_sim.engine.arguments import as_numpy
from ascend_sim.errors import KernelFault

Watch = Iterable[str | int] | str | int
Blocks = Iterable[int] | int | None


def trace(
    text: str,
    *args: Any,
    watch: Watch = (),
    blocks: Blocks = None,
    max_bytes: int = MAX_BYTES,
    **options: Any,
) -> KernelTrace:
    """`run` the kernel, and keep what the buffers in `watch` held. A fault goes into the trace."""
    return _traced(TraceRequest(watch, blocks, max_bytes), text, args, options)


def record_traces(
    watch: Watch = (), blocks: Blocks = None, max_bytes: int = MAX_BYTES
) -> contextlib.AbstractContextManager[list[KernelTrace]]:
    """Give a list that gains a trace for each kernel that runs inside the block, even if it faults."""
    return TraceRequest(watch, blocks, max_bytes, is_for_one_kernel=False).applied()


def compare(
    text: str,
    reference: Any,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Comparison:
    """`run` the kernel, and compare the arrays that it writes with `reference`.

    That is a list of arrays, a dict of them by name, or a function of the arguments that gives either.
    """
    mismatch.check_tolerances(rtol, atol)
    parameters = api.signature(text, options.get("entry"), options.get("filename", "<string>"))
    names = [parameter.name.lstrip("%") for parameter in parameters]
    before = dict(zip(names, map(mismatch.copy_of, args), strict=False))
    found = _traced(TraceRequest(follows_writes=True), text, args, options)
    written = [names[index] for index in found.authors]
    # One that is asked for by name, and that the kernel left alone, is still an output.
    tensors = [name for name, parameter in zip(names, parameters, strict=True) if parameter.shape is not None]
    asked = [str(name).lstrip("%") for name in reference] if isinstance(reference, dict) else []
    outputs = [name for name in tensors if name in written or name in asked]
    pairs = []
    for name, wanted in mismatch.expected_outputs(reference, before, outputs, written).items():
        actual = as_numpy(name, args[index := names.index(name)])
        expected = as_numpy(name, wanted) if hasattr(wanted, "detach") else np.asarray(wanted)
        pairs.append(mismatch.Pair(name, actual, expected, found.authors.get(index)))
    return mismatch.compared(found, pairs, text, rtol, atol)


def _traced(request: TraceRequest, text: str, args: Any, options: dict[str, Any]) -> KernelTrace:
    with request.applied() as traces:
        try:
            outputs = api.run(text, *args, **options).outputs
        except KernelFault:
            if not traces:
                raise
        else:
            traces[0].result = outputs
    return traces[0]
