"""The simulator's entry points."""

from __future__ import annotations

import contextlib
import contextvars
import math
import numbers
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ascend_sim import warm_up
from ascend_sim.chips import Chip, get_chip
from ascend_sim.debugging.request import active_request
from ascend_sim.engine import convention
from ascend_sim.engine.arguments import Arguments, Pointer
from ascend_sim.engine.budget import Budget
from ascend_sim.engine.convention import UserArgument
from ascend_sim.engine.estimating import Effort
from ascend_sim.engine.faults import Undefined
from ascend_sim.engine.launcher import LacksData
from ascend_sim.engine.memory import MemrefView
from ascend_sim.engine.session import MAX_BLOCKS, Session
from ascend_sim.engine.shared import SharedState
from ascend_sim.engine.translate import follows_undefined
from ascend_sim.engine.translated import TranslatedModule, is_kernel
from ascend_sim.errors import KernelFault, UnsupportedError
from ascend_sim.events import Consumer
from ascend_sim.findings import Finding, FindingLog
from ascend_sim.loading import load, load_probed

if TYPE_CHECKING:
    from ascend_sim.report import Launches, Profile
    from ascend_sim.source_map import LaunchSource
    from ascend_sim.timing import Timer

ChipLike = str | os.PathLike[str] | Chip | None
BlockDim = int | Sequence[int] | None
Progress = Callable[[int, int], None] | None

_recordings: contextvars.ContextVar[tuple[Launches, ...]] = contextvars.ContextVar("recordings", default=())
_layer = contextvars.ContextVar("layer", default="")


@dataclass(frozen=True)
class Result:
    """What `run` gives, besides writing its array arguments in place."""

    outputs: tuple[Any, ...]
    """What the function returns."""
    warnings: list[Finding]
    """Findings that are not faults."""
    written: tuple[int, ...]
    """The indices of the arguments that the kernel wrote."""


def run(
    text: str,
    *args: Any,
    chip: ChipLike = None,
    block_dim: BlockDim = None,
    entry: str | None = None,
    filename: str = "<string>",
    max_instructions: int | None = None,
    progress: Progress = None,
    outputs: Collection[int] = (),
    source: Callable[[], LaunchSource | None] | None = None,
    reachable: Sequence[Pointer] = (),
) -> Result:
    """Run MLIR text on the user's arrays and scalars, with every check on.

    `chip` and `block_dim` default to what the module says; `block_dim` may be a grid of up to three
    sizes. `filename` is for messages. `progress(finished_blocks, blocks)` is called now and then.
    `outputs` has the indices of arguments that the kernel should fill, and warns of what it leaves.
    `source` gives a compiler's map of the text, if the run is being traced.
    `reachable` is memory that is no argument, but whose addresses an argument holds.
    Raises `ParseError`, `UnsupportedError` or `KernelFault`.
    """
    options = (chip, block_dim, entry, filename, max_instructions, progress)
    timed = bool(_recordings.get())
    return _simulate(text, args, *options, timed=timed, filled=outputs, source=source, reachable=reachable)[0]


def profile(
    text: str,
    *args: Any,
    chip: ChipLike = None,
    block_dim: BlockDim = None,
    entry: str | None = None,
    filename: str = "<string>",
    max_instructions: int | None = None,
    progress: Progress = None,
    reachable: Sequence[Pointer] = (),
) -> Profile:
    """`run` the kernel, and predict its time."""
    options = (chip, block_dim, entry, filename, max_instructions, progress)
    return _only(_simulate(text, args, *options, timed=True, reachable=reachable)[1])


def estimate(
    text: str,
    *scalars: Any,
    chip: ChipLike = None,
    block_dim: BlockDim = None,
    entry: str | None = None,
    filename: str = "<string>",
    max_instructions: int | None = None,
    progress: Progress = None,
    tensors: Mapping[str | int, Any] | None = None,
) -> Profile:
    """Predict the kernel's time without its bulk data, its arithmetic or a search for races.

    Pass its scalar arguments alone; or, if it reads the sizes of its arrays, every argument, with a
    shape in place of each array. `tensors` has the arrays that steer control flow and addresses, by name
    or position. If one of those is missing, an `UnsupportedError` names it.
    """
    options = (chip, block_dim, entry, filename, max_instructions, progress)
    for effort in Effort:
        try:
            return _only(_simulate(text, scalars, *options, timed=True, effort=effort, tensors=tensors)[1])
        except LacksData as lack:
            error = lack.error
    raise error


@contextlib.contextmanager
def record(l2: str = "kept") -> Iterator[Launches]:
    """Give a list that gains a `Profile` for each kernel that runs inside the block.

    L2 starts empty, and each launch finds it as the one before left it. With `l2="cold"` each finds it empty,
    and with `l2="warm"` as if that same launch had just run.
    """
    from ascend_sim.report import Launches

    launches = Launches(l2=l2)
    _recordings.set((*_recordings.get(), launches))
    try:
        yield launches
    finally:
        # Only this one: a recording that began inside the block may go on after it.
        _recordings.set(tuple(other for other in _recordings.get() if other is not launches))


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """For text that stands for the host's work, and so is in no recording."""
    token = _recordings.set(())
    try:
        yield
    finally:
        _recordings.reset(token)


def is_recording() -> bool:
    return bool(_recordings.get())


@contextlib.contextmanager
def in_layer(name: str) -> Iterator[None]:
    """Name the layer of a model that makes the block's launches."""
    token = _layer.set(name)
    try:
        yield
    finally:
        _layer.reset(token)


def add_launch(profile: Profile) -> None:
    """Give all recordings a launch. One estimate may stand for many."""
    for launches in _recordings.get():
        launches.add(profile, _layer.get())


def add_eager_op(op: str, layer: str, reason: str) -> None:
    """Tell all recordings of work that is in none of their launches."""
    for launches in _recordings.get():
        from ascend_sim.report.model import EagerOp

        launches.eager.append(EagerOp(op, layer, reason))


@contextlib.contextmanager
def held_profiles() -> Iterator[Callable[[], None]]:
    """Keep the block's launches from all recordings, until the function that this gives is called."""
    recordings = _recordings.get()
    held = tuple(launches.fork() for launches in recordings)

    def publish() -> None:
        for launches, fork in zip(recordings, held, strict=True):
            launches.join(fork)

    token = _recordings.set(held)
    try:
        yield publish
    finally:
        _recordings.reset(token)


def run_on_pointers(
    text: str,
    args: Sequence[Any],
    reachable: Sequence[Pointer],
    chip: Chip,
    grid: Sequence[int],
    review: Callable[[Finding], Finding | None],
    observer: Consumer,
) -> Result:
    """`run`, as Triton launches a kernel. `review` sees each finding first."""
    options = (chip, grid, None, "<hivm>", None, None, bool(_recordings.get()))
    return _simulate(text, args, *options, reachable=reachable, review=review, observers=[observer])[0]


def signature(text: str, entry: str | None = None, filename: str = "<string>") -> list[UserArgument]:
    """The arguments that `run` expects for this text: all but the hidden ones."""
    function = _load(text, filename).entries(entry)[0]
    return [convention.parameter(value) for value in convention.user_arguments(function)]


def is_planned(text: str, chip: Chip, filename: str = "<string>") -> bool:
    """Whether every kernel in the text has its own addresses and flags, and leaves none to the vendor."""
    module = _load(text, filename)
    return all(module.kernel(each, chip).synced for each in module.functions.values() if is_kernel(each))


def _load(text: str, filename: str, is_probed: bool = False) -> TranslatedModule:
    if not isinstance(text, str):
        raise TypeError(f"the first argument is MLIR text, not {type(text).__name__}")
    return (load_probed if is_probed else load)(text, str(filename))


def _simulate(
    text: str,
    args: Sequence[Any],
    chip: ChipLike,
    block_dim: BlockDim,
    entry: str | None,
    filename: str,
    max_instructions: int | None,
    progress: Progress,
    timed: bool,
    filled: Collection[int] = (),
    source: Callable[[], LaunchSource | None] | None = None,
    effort: Effort | None = None,
    tensors: Mapping[str | int, Any] | None = None,
    reachable: Sequence[Pointer] = (),
    review: Callable[[Finding], Finding | None] | None = None,
    observers: Sequence[Consumer] = (),
) -> tuple[Result, list[Timer]]:
    """A run on data, or with an `effort` an estimate."""
    has_data = effort is None
    warm_up.start()
    request = active_request() if has_data else None
    module = _load(text, filename, is_probed=request is not None)
    candidates = module.entries(entry)
    function = candidates[0]
    timers: list[Timer] = []

    def consumers(log: FindingLog) -> list[Consumer]:
        found = list(observers)
        if has_data:
            from ascend_sim.checks import Checker

            found.append(Checker(log))
        if timed:
            from ascend_sim.timing import Timer

            timers.append(Timer())
            found.append(timers[-1])
        return found

    budget = Budget(max_instructions, timed)
    target = module.chip(function) if chip is None else get_chip(chip)
    shared = SharedState(target, effort, consumers, budget, progress)
    shared.log.review = review
    # Overflow and NaN are values here, and most arise in lanes that nobody reads.
    with np.errstate(all="ignore"):
        params = convention.user_arguments(function)
        arguments = Arguments(shared, function, params, args, tensors or {}, reachable)
        if not has_data and not (is_kernel(function) and follows_undefined(module.halves(function))):
            arguments.values = [1.0 if type(value) is Undefined else value for value in arguments.values]
        watching: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if request is not None:
            from ascend_sim.debugging.session import TraceSession

            watching = TraceSession(request, shared, module, function, source() if source else None).around(
                arguments.values
            )
        with watching:
            returned = Session(module, shared).call(candidates, arguments.values, _grid(block_dim))
        outputs = tuple(_output(value) for value in returned) if has_data else ()
    arguments.warn_of_unwritten(filled)
    result = Result(outputs, shared.log.warnings, arguments.write_back())
    if has_data:
        for launches in _recordings.get():
            launches.add_timed(timers, arguments.host_memory(), _layer.get())
    return result, timers


def _grid(block_dim: BlockDim) -> tuple[int, ...] | None:
    if block_dim is None:
        return None
    sizes = list(block_dim) if isinstance(block_dim, Sequence) else [block_dim]
    if not 1 <= len(sizes) <= 3 or not all(isinstance(size, numbers.Integral) for size in sizes):
        raise TypeError(f"block_dim is a count of blocks, or a grid of up to three, not {block_dim!r}")
    if min(sizes) < 0 or math.prod(map(int, sizes)) > MAX_BLOCKS:
        raise ValueError(f"block_dim must be between 0 and {MAX_BLOCKS}, not {block_dim!r}")
    return (*map(int, sizes), 1, 1)[:3]


def _output(value: Any) -> Any:
    if isinstance(value, MemrefView):
        if not value.layout.count:
            return np.zeros(value.layout.shape, value.layout.dtype.storage)
        if not value.inside:
            raise KernelFault(
                [Finding("out-of-bounds", f"the returned {value.layout.name} leaves its buffer")]
            )
        if value.undefined() is None:
            return value.array.copy()
    elif not isinstance(value, Undefined) and getattr(value, "undefined", None) is None:
        return np.array(value) if isinstance(value, np.ndarray) else value
    origin = getattr(value, "origin", "a tensor")
    message = f"a returned value depends on elements of {origin} that nothing has written"
    raise KernelFault([Finding("uninitialized", message)])


def _only(timers: Sequence[Timer]) -> Profile:
    from ascend_sim.report import Profile

    if len(timers) > 1:
        raise ValueError(f"the function launches {len(timers)} kernels: run it inside ascend_sim.record()")
    if not timers:
        raise UnsupportedError("only HIVM kernels have a predicted time. Compile this function first")
    return Profile(timers[0].timeline())
