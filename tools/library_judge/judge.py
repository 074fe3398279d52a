"""Runs a launch on the simulator and on the library, and compares."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import re
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

import ascend_sim
from ascend_sim import KernelFault, vendor
from ascend_sim.api import run as simulate
from ascend_sim.chips import Chip, get_chip
from ascend_sim.mlir import parse
from tilelang_ascend.errors import CompileError
from tilelang_ascend.probes import differences
from tilelang_ascend.probes.case import Case
from tools.library_judge.kernel.launch import Launch
from tools.library_judge.machine.log import Log
from tools.library_judge.verdict import Halt, NotJudged, Verdict, first_line

CPU_SECONDS = 60.0
"""For the library's run of one launch."""

_INEXACT = re.compile("mma|reduce_(?:sum|prod)|cum|vexp|vln|vrec|vrsqrt|vpow")
"""Functions whose last bits depend on the order of a sum or on an approximation. The rest must agree."""


def compare_case(label: str, case: Case, chip: str) -> Verdict:
    try:
        func = case.function(label)
    except CompileError as error:
        return Verdict.refused(label, error)
    options = {"pass_configs": case.pass_configs, "out_idx": case.out_idx, "tolerance": case.tolerance}
    return compare(label, func, case.arguments, chip=chip, **options)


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

    verdicts: list[Verdict] = []
    with warnings.catch_warnings(action="ignore"):
        try:
            kernel = tla.compile(func, out_idx=list(out_idx), chip=chip, pass_configs=pass_configs)
        except CompileError as error:
            return Verdict.refused(label, error)
        with (
            judging(lambda _, verdict: verdicts.append(verdict), tolerance),
            contextlib.suppress(KernelFault),
        ):
            kernel(*_copies(arrays))
    verdict = verdicts[0] if verdicts else Verdict(label, unjudged="it launches no block")
    verdict.label = label
    return verdict


@contextlib.contextmanager
def judging(report: Callable[[str, Verdict], None], tolerance: float | None = None) -> Iterator[None]:
    """Judge each launch of planned HIVM through `ascend_sim.run` meanwhile, with its real arguments.

    `report` gets the chip's name and the verdict. A kernel is judged only the first time that it gets
    arguments of some shapes and some scalars, so that a timing loop costs one run.
    """
    outer, seen = ascend_sim.run, set[Any]()

    def run(text: str, *arguments: Any, **options: Any) -> Any:
        key = (text, *(value.shape if isinstance(value, np.ndarray) else repr(value) for value in arguments))
        names = re.findall(r"func\.func @(\w+?)(?:_mix_ai[cv])?\(", text.partition("hacc.entry")[0])
        if key in seen or not _is_planned(text):
            return simulate(text, *arguments, **options)
        seen.add(key)
        chip = get_chip(options.get("chip") or vendor.DEFAULT_CHIP)
        launch = functools.partial(
            _judge, names[-1], text, _copies(arguments), chip, options.get("block_dim"), tolerance
        )
        try:
            result = simulate(text, *arguments, **options)
        except KernelFault as fault:
            report(chip.name, launch(fault))
            raise
        report(chip.name, launch(arguments))
        return result

    ascend_sim.run = run
    try:
        yield
    finally:
        ascend_sim.run = outer


def _is_planned(text: str) -> bool:
    """A kernel with its buffers as views of arenas, and not one that the vendor has lowered already."""
    has_arenas = "memref.alloc(" not in text or "memref.view" in text
    return "hacc.entry" in text and has_arenas and not re.search(r"tensor<|dlti\.", text)


def compare_text(
    label: str,
    text: str,
    arguments: Sequence[Any],
    *,
    chip: Any = None,
    blocks: int | None = None,
    tolerance: float | None = None,
) -> Verdict:
    """Judge one launch of planned HIVM."""
    target, after = get_chip(chip or vendor.DEFAULT_CHIP), _copies(arguments)
    launch = functools.partial(_judge, label, text, arguments, target, blocks, tolerance)
    try:
        simulate(text, *after, chip=target, block_dim=blocks)
    except KernelFault as fault:
        return launch(fault)
    return launch(after)


def _judge(
    label: str,
    text: str,
    before: Sequence[Any],
    chip: Chip,
    blocks: int | None,
    tolerance: float | None,
    simulated: Sequence[Any] | KernelFault,
) -> Verdict:
    """`simulated` is what the simulator left in the arguments. After a fault, the library still runs."""
    log = Log(Verdict(label))

    def run() -> Verdict:
        with _caught(log), np.errstate(all="ignore"):
            results = launch.run(before, blocks or default_blocks, log)
            if isinstance(simulated, KernelFault):
                return log.verdict
            allowed = _tolerance_for(text, log.verdict.calls) if tolerance is None else tolerance
            for index, (ours, theirs) in enumerate(zip(simulated, results, strict=True)):
                if isinstance(ours, np.ndarray) and (
                    message := differences.mismatch(np.asarray(ours), theirs, allowed, "the library")
                ):
                    log.differ("value", message, f"argument {index}")
        return log.verdict

    with _caught(log):
        launch, default_blocks = _prepared(text, chip)
        log.verdict = _in_child(run)
    if isinstance(simulated, KernelFault):
        log.verdict.differences = [found for found in log.verdict.differences if found.kind != "assert"]
        log.verdict.unjudged = f"the simulator finds a fault: {first_line(simulated)}"
    return log.verdict


def _tolerance_for(text: str, calls: Iterable[str]) -> float:
    names = " ".join(calls)
    return differences.rounding_of(text + names) if _INEXACT.search(names) or "atomic" in text else 0.0


@functools.lru_cache(maxsize=16)
def _prepared(text: str, chip: Chip) -> tuple[Launch, int]:
    try:
        lowered = vendor.lower_hivm(text, planned=True, chip=chip.target, locations=True).calls
        # The parser knows no globals of LLVM's. They are the texts of prints and assertions.
        lowered = re.sub(r"llvm\.mlir\.global .*", "", lowered)
        module = parse(re.sub(r"llvm\.mlir\.addressof \S+", "llvm.mlir.zero", lowered))
    except vendor.VendorError as error:
        raise Halt("vendor", " ".join(str(error).split())[:400]) from None
    except (ascend_sim.ParseError, ascend_sim.UnsupportedError) as error:
        raise NotJudged(f"the lowered text does not parse: {first_line(error)}") from None
    blocks = next((op.attrs["hacc.block_dim"] for op in module.body.ops if "hacc.block_dim" in op.attrs), 1)
    return Launch(module, chip), int(blocks)


@contextlib.contextmanager
def _caught(log: Log) -> Iterator[None]:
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
            copies[i][...] = np.asarray(value)
    return copies
