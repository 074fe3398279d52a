"""Runs a launch on the simulator and on the library, and compares."""

from __future__ import annotations

import contextlib
import functools
import io
import multiprocessing
import signal
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

import ascend_sim
from ascend_sim import vendor
from ascend_sim.chips import Chip, get_chip
from ascend_sim.mlir import parse
from tools.library_judge import outputs
from tools.library_judge.kernel.launch import Launch
from tools.library_judge.machine.log import Log
from tools.library_judge.verdict import Halt, NotJudged, Verdict

CPU_SECONDS = 60.0
"""For the library's run of one launch."""


def compare(
    label: str,
    func: Any,
    arrays: Sequence[Any],
    *,
    chip: Any = None,
    pass_configs: Any = None,
    out_idx: Sequence[int] = (),
    tolerance: float | None = None,
) -> Verdict:
    """Compile a kernel, and judge one launch. `arrays` has each argument but those of `out_idx`.

    They are left as they are. `tolerance` is a share of a float tensor's largest value.
    """
    import tilelang_ascend as tla

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            kernel = tla.compile(
                func, out_idx=list(out_idx), chip=chip or vendor.DEFAULT_CHIP, pass_configs=pass_configs
            )
        except tla.CompileError as error:
            return Verdict(label, unjudged=f"the compiler refuses it: {_first_line(error)}")
        verdicts: list[Verdict] = []
        with judging(label, verdicts.append, tolerance), contextlib.suppress(ascend_sim.KernelFault):
            kernel(*_copies(arrays))
    return verdicts[0] if verdicts else Verdict(label, unjudged="it launches no block")


@contextlib.contextmanager
def judging(label: str, report: Callable[[Verdict], None], tolerance: float | None = None) -> Any:
    """Judge every launch that goes through `ascend_sim.run` meanwhile, with its real arguments."""
    simulate = ascend_sim.run

    def run(text: str, *arguments: Any, **options: Any) -> Any:
        before = _copies(arguments)
        ascend_sim.run = simulate
        try:
            result = simulate(text, *arguments, **options)
        except ascend_sim.KernelFault as fault:
            report(Verdict(label, unjudged=f"the simulator finds a fault: {_first_line(fault)}"))
            raise
        else:
            report(
                _judge(
                    label, text, before, arguments, options.get("chip"), options.get("block_dim"), tolerance
                )
            )
            return result
        finally:
            ascend_sim.run = run

    ascend_sim.run = run
    try:
        yield
    finally:
        ascend_sim.run = simulate


def compare_text(
    label: str,
    text: str,
    arguments: Sequence[Any],
    *,
    chip: Any = None,
    blocks: int | None = None,
    tolerance: float | None = None,
) -> Verdict:
    """Judge planned HIVM. The library runs it even if the simulator finds a fault."""
    after: list[Any] | None = _copies(arguments)
    unjudged = ""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            ascend_sim.run(text, *after, chip=chip, block_dim=blocks)
    except ascend_sim.KernelFault as fault:
        after, unjudged = None, f"the simulator finds a fault: {_first_line(fault)}"
    verdict = _judge(label, text, arguments, after, chip, blocks, tolerance)
    verdict.unjudged = verdict.unjudged or unjudged
    return verdict


def _judge(
    label: str,
    text: str,
    before: Sequence[Any],
    after: Sequence[Any] | None,
    chip: Any,
    blocks: int | None,
    tolerance: float | None,
) -> Verdict:
    """`before` and `after` are the arguments as the simulator got and left them."""
    log = Log(Verdict(label))
    with _caught(log):
        launch, default_blocks = _prepared(text, get_chip(chip or vendor.DEFAULT_CHIP))

        def run() -> Verdict:
            with _caught(log), np.errstate(all="ignore"):
                results = launch.run(before, blocks or default_blocks, log)
                allowed = outputs.tolerance_for(text, log.verdict.calls) if tolerance is None else tolerance
                for index, (ours, theirs) in enumerate(zip(after or (), results, strict=False)):
                    if isinstance(ours, np.ndarray) and (message := outputs.mismatch(ours, theirs, allowed)):
                        log.differ("value", message, f"argument {index}")
            return log.verdict

        return _in_child(run)
    return log.verdict


@functools.lru_cache(maxsize=16)
def _prepared(text: str, chip: Chip) -> tuple[Launch, int]:
    try:
        module = parse(vendor.lower_hivm(text, planned=True, chip=chip.target, locations=True).std)
    except vendor.VendorError as error:
        raise Halt("vendor", " ".join(str(error).split())[:400]) from None
    except (ascend_sim.ParseError, ascend_sim.UnsupportedError) as error:
        raise NotJudged(f"the lowered text does not parse: {_first_line(error)}") from None
    blocks = next((op.attrs["hacc.block_dim"] for op in module.body.ops if "hacc.block_dim" in op.attrs), 1)
    return Launch(module, chip), int(blocks)


@contextlib.contextmanager
def _caught(log: Log) -> Any:
    try:
        yield
    except Halt as halt:
        log.differ(halt.kind, str(halt))
    except NotJudged as reason:
        log.verdict.unjudged = str(reason)
    except ZeroDivisionError:
        log.verdict.unjudged = "scalar code divides by zero"


def _in_child(run: Callable[[], Verdict]) -> Verdict:
    """In a fork, since native code may crash or never end."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child() -> None:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        sender.send(run())

    process = context.Process(target=child)
    process.start()
    sender.close()
    try:
        verdict: Verdict = receiver.recv()
        return verdict
    except EOFError:
        process.join()
        if process.exitcode == -signal.SIGPROF:
            raise NotJudged(f"the library's run takes over {CPU_SECONDS:g} s") from None
        raise NotJudged(f"the library's run crashed, with status {process.exitcode}") from None
    finally:
        receiver.close()
        process.kill()
        process.join()


def _copies(arguments: Sequence[Any]) -> list[Any]:
    """Copies of the arrays, which overlap as the originals do."""
    copies = list(arguments)
    arrays = sorted(
        (byte_bounds(value), i) for i, value in enumerate(arguments) if isinstance(value, np.ndarray)
    )
    groups: list[list[Any]] = []
    for (low, high), i in arrays:
        if not groups or low >= groups[-1][1]:
            groups.append([low, high, []])
        groups[-1][1] = max(groups[-1][1], high)
        groups[-1][2].append(i)
    for low, high, members in groups:
        memory = np.empty(high - low, "u1")
        for i in members:
            value = arguments[i]
            copies[i] = np.ndarray(value.shape, value.dtype, memory, value.ctypes.data - low, value.strides)
            copies[i][...] = value
    return copies


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
