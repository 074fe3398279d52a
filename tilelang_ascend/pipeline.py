"""The order of the passes. Each takes a PrimFunc and the options, and returns a PrimFunc."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from dataclasses import replace

from tvm import tirx

from tilelang_ascend.analysis.prints import PRINTS_FROM_GM, is_print, needed_without
from tilelang_ascend.errors import CapacityError, CompileError, Location, held_warnings, warn
from tilelang_ascend.options import Options
from tilelang_ascend.passes.clip_copies import clip_copies
from tilelang_ascend.passes.expand_ops import expand_ops
from tilelang_ascend.passes.flatten_branches import flatten_branches
from tilelang_ascend.passes.form_vector_functions import form_vector_functions
from tilelang_ascend.passes.hoist_invariants import hoist_invariants
from tilelang_ascend.passes.insert_sync import insert_sync
from tilelang_ascend.passes.lay_out_buffers import lay_out_buffers
from tilelang_ascend.passes.legalize_dtypes import legalize_dtypes
from tilelang_ascend.passes.legalize_operands import legalize_operands
from tilelang_ascend.passes.library_flags import avoid_library_flags
from tilelang_ascend.passes.lower_channels import lower_channels
from tilelang_ascend.passes.mark_filler import mark_filler
from tilelang_ascend.passes.multi_buffer import multi_buffer
from tilelang_ascend.passes.order_blocks import order_blocks
from tilelang_ascend.passes.overlap_cores import overlap_cores
from tilelang_ascend.passes.peel_prints import peel_prints
from tilelang_ascend.passes.place_buffers import place_buffers
from tilelang_ascend.passes.plan_memory import plan_memory, ub_without_sharing
from tilelang_ascend.passes.remove_copies import remove_copies
from tilelang_ascend.passes.scalar_cache import refresh_cache, store_past_cache
from tilelang_ascend.passes.sink_buffers import sink_buffers
from tilelang_ascend.passes.split_cores import split_cores
from tilelang_ascend.passes.split_prints import split_prints
from tilelang_ascend.passes.vectorize import vectorize
from tilelang_ascend.passes.warn_of_portability import warn_of_portability
from tilelang_ascend.schedule.to_tile_level import to_tile_level
from tilelang_ascend.tile_ir import Launch, Space, walk
from tilelang_ascend.tile_ir.restructure import keep_only

Pass = Callable[[tirx.PrimFunc, Options], tirx.PrimFunc]

# These make the kernel legal, and their result prints as unplanned HIVM. For that text they keep the
# kernel as it is written: the optimisations among them run only when we plan it.
LEGALIZE: tuple[Pass, ...] = (
    warn_of_portability,
    to_tile_level,
    lower_channels,
    peel_prints,
    vectorize,
    place_buffers,
    order_blocks,
    overlap_cores,
    split_cores,
    split_prints,
    clip_copies,
    mark_filler,
    flatten_branches,
    expand_ops,
    legalize_dtypes,
    store_past_cache,
    legalize_operands,
    lay_out_buffers,
    avoid_library_flags,
)

# These do what the vendor's compiler would do for unplanned text.
PLAN: tuple[Pass, ...] = (
    remove_copies,
    hoist_invariants,
    form_vector_functions,
    multi_buffer,
    plan_memory,
    insert_sync,
    refresh_cache,
)

LEAVE_TO_VENDOR: tuple[Pass, ...] = (form_vector_functions, sink_buffers, refresh_cache)


# Values of `Options.temporary_bytes` to try, from the fastest code to the smallest.
_TEMPORARY_LIMITS = (8192, 1024)


def run_passes(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    """A kernel that compiles without its prints compiles with them. One that cannot be had is left out."""
    prints = [Location.of(stmt) for stmt in walk(func.body) if is_print(stmt)]
    if not prints:
        return _within_capacity(func, options)
    with contextlib.suppress(CompileError):
        return _printing(func, options)
    with held_warnings():
        _within_capacity(_without_prints(func, prints), options)
    left_out = set(prints)
    for place in dict.fromkeys(prints):
        try:
            with held_warnings():
                _printing(_without_prints(func, left_out - {place}), options)
            left_out.remove(place)
        except CompileError as error:
            warn(f"this print is left out, since with it {error.message.splitlines()[0]}", place)
    return _printing(_without_prints(func, left_out), options)


def _printing(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    """Printing from GM frees UB, and changes less than giving up an optimisation does."""
    from_gm = func.with_attr(PRINTS_FROM_GM, True)
    for each in (func, from_gm):
        with contextlib.suppress(CapacityError):
            return _fitting(each, options)
    with contextlib.suppress(CapacityError):
        return _within_capacity(func, options)
    return _within_capacity(from_gm, options)


def _without_prints(func: tirx.PrimFunc, places: Collection[Location | None]) -> tirx.PrimFunc:
    launch = Launch.of(func)
    needed = needed_without(launch.body, lambda stmt: is_print(stmt) and Location.of(stmt) in places)
    return func.with_body(replace(launch, body=keep_only(launch.body, needed)).to_stmt(), func.span)


def _within_capacity(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    """Optimisations and temporaries spend memory. Only a kernel too large without them is an error."""
    plain = replace(options, optimize=False) if options.planned else options
    for attempt in dict.fromkeys((options, plain)):
        try:
            return _fitting(func, attempt)
        except CapacityError as error:
            overflow = error
    for limit in _TEMPORARY_LIMITS if overflow.message.startswith(Space.UB.name) else ():
        with contextlib.suppress(CapacityError):
            lowered = _fitting(func, replace(plain, temporary_bytes=limit))
            message = (
                "UB is too full for whole temporaries, so ops run in strips; smaller tiles would be faster"
            )
            warn(message, overflow.location)
            return lowered
    if options.planned:
        raise overflow
    return _run(func, options)  # for the vendor to judge


def _fitting(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    """The passes' result, or a CapacityError and no warning."""
    with held_warnings() as notes:
        lowered = _run(func, options)
    if not options.planned and ub_without_sharing(lowered) > options.chip.ub_bytes:
        with held_warnings():  # our plan stands in for the vendor's
            plan_memory(multi_buffer(lowered, options), options)
    for note in notes:
        warn(*note)
    return lowered


def _run(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    for run in LEGALIZE + (PLAN if options.planned else LEAVE_TO_VENDOR):
        func = run(func, options)
    return func
