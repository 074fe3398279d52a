"""The signatures of the ops that only report: prints, assertions, and notes for the simulator."""

from __future__ import annotations

from typing import Literal

from tilelang_ascend.tile_ir.sync_ops import Pipe
from tilelang_ascend.tile_ir.tile_op import InOrScalar, Param, TileOp


class Debug(TileOp):
    """It changes no memory."""


class Print(Debug):
    """An author's print. Its `texts` stand around the values that have `formats`. One more may follow."""

    name = "print"
    shown: tuple[InOrScalar, ...]
    texts: tuple[str, ...]
    formats: tuple[str, ...] = ()
    hex: bool = False


class PrintValue(Debug):
    """A print as a device has it. The simulator joins each `part` to the print that follows it."""

    name = "print_value"
    value: InOrScalar
    message: str
    hex: bool = False
    format: str | None = None
    part: Literal["value", "text"] | None = None


class Assert(Debug):
    """Build one with `Check`. With no `finding` it is the device's plain assert, and shows no values."""

    name = "assert"
    holds: Param
    message: str
    shown: tuple[Param, ...] = ()
    labels: tuple[str, ...] = ()
    finding: str | None = None
    fix: str = ""
    warns: bool = False


class ScheduleStep(Debug):
    """A step of a cube core's schedule as its author wrote it, where the code follows another.

    Only the simulator acts on it. `numbers` has a flag's id, or for an access its first byte, its rows and
    the bytes of each. A "signal" and an "await" stand beside the flags between cores.
    """

    name = "schedule_step"
    step: Literal["read", "write", "set", "wait", "barrier", "signal", "await", "end"]
    numbers: tuple[Param, ...] = ()
    pipe: Pipe = "PIPE_S"
    to_pipe: Pipe = "PIPE_S"
    buffer: str = ""
    memory: str = ""
    pitch: int = 0


class TimingNote(Debug):
    """A sentence for the profile, on how what is timed differs from what the author wrote."""

    name = "timing_note"
    text: str
