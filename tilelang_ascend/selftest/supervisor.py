"""Runs the probes in a child process, and starts another when a fault or a hang has spoilt its card."""

from __future__ import annotations

import contextlib
import multiprocessing
from collections.abc import Callable, Collection
from multiprocessing.connection import Connection
from typing import Any

from tilelang_ascend.errors import UserError
from tilelang_ascend.selftest.findings import ProbeResult, ProbeStatus, SelftestRun, SelftestSettings

_FIRST_FAILURES = 10
_START_SECONDS = 600


class _LostWorker(Exception):
    pass


def supervise(settings: SelftestSettings, run: SelftestRun, show: Callable[[ProbeResult], None]) -> None:
    """Fill `run` as results come, so that it is of use after an interruption too."""
    while True:
        context = multiprocessing.get_context("spawn")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(sender, settings, set(run.results)))
        child.start()
        sender.close()
        try:
            _follow(receiver, settings, run, show)
        finally:
            child.kill()
            child.join(10)  # A process that is stuck in the driver cannot even be killed.
            receiver.close()
        if len(run.results) == len(run.names) or _is_hopeless(run):
            return


def _work(channel: Connection, settings: SelftestSettings, done: Collection[str]) -> None:
    from tilelang_ascend.selftest.worker import serve

    with contextlib.suppress(BrokenPipeError):
        serve(channel, settings, done)


def _follow(
    channel: Connection, settings: SelftestSettings, run: SelftestRun, show: Callable[[ProbeResult], None]
) -> None:
    try:
        first = _receive(channel, _START_SECONDS)
    except _LostWorker as loss:
        first = f"the process that runs the probes {loss} as it started"
    if isinstance(first, str):
        raise UserError(first)
    run.setup, run.names = first
    for name in [name for name in run.names if name not in run.results]:
        try:
            result, can_go_on = _receive(channel, settings.timeout)
        except _LostWorker as loss:
            result, can_go_on = ProbeResult(name, ProbeStatus.FAILED, f"Its process {loss}"), False
        run.results[name] = result
        show(result)
        if not can_go_on or _is_hopeless(run):
            return


def _receive(channel: Connection, seconds: float) -> Any:
    if not channel.poll(seconds):
        raise _LostWorker(f"gave no answer in {seconds:g} s")
    try:
        return channel.recv()
    except EOFError:
        raise _LostWorker("died") from None


def _is_hopeless(run: SelftestRun) -> bool:
    """Whether nothing has worked so far, as with a toolkit that does not fit this release."""
    statuses = [each.status for each in run.results.values() if each.status != ProbeStatus.REFUSED]
    return len(statuses) >= _FIRST_FAILURES and set(statuses) == {ProbeStatus.FAILED}
