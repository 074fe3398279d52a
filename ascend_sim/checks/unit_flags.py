"""Unit flags, by which the cube and the fixpipe order themselves on each 512 bytes of L0C.

A flagged mmad waits until a piece is empty, and a flagged fixpipe until it is full. With
UNIT_FLAG_UPDATE, each then flips it. Both are taken to work on whole fractals, so a fixpipe that leaves
out some rows of a fractal drains it, and one that leaves out a fractal does not.
"""

from __future__ import annotations

from ascend_sim import events
from ascend_sim.checks.footprints import Table
from ascend_sim.checks.sites import site_of
from ascend_sim.checks.state import DRAIN_TIME, FILL_TIME, FILLER, NONE, PIECE_BYTES
from ascend_sim.compiling import compiled, native_entry
from ascend_sim.events import A_DIMS, A_RANK, A_SPAN, LaunchRecord, core_name
from ascend_sim.findings import Finding

_PIPES = ("M", "FIX")
_FRACTAL_BYTES = 1024


@compiled
def _columns(accesses: Table, access: int) -> tuple[int, int, int]:
    """An operand's columns of fractals: how many, how far apart, and how many bytes long."""
    count, stride = 1, 0
    if accesses[access, A_RANK]:
        count, stride = accesses[access, A_DIMS], accesses[access, A_DIMS + 1]
    length = accesses[access, A_SPAN] - (count - 1) * stride
    return count, stride, length + -length % _FRACTAL_BYTES


@compiled
def wrong_piece(pieces: Table, accesses: Table, access: int, start: int, drains: int) -> int:
    """A piece of an operand that is empty though the op `drains`, or full though it fills; or NONE."""
    count, stride, length = _columns(accesses, access)
    for column in range(count):
        low = (start + column * stride) // PIECE_BYTES
        for piece in range(low, min(low + length // PIECE_BYTES, len(pieces))):
            if (pieces[piece, FILLER] != NONE) != drains:
                return piece
    return NONE


@compiled
def flip(pieces: Table, accesses: Table, access: int, start: int, filler: int, time: int) -> None:
    """Mark the pieces of an operand as filled by the form `filler`, or as drained if that is NONE."""
    count, stride, length = _columns(accesses, access)
    for column in range(count):
        low = (start + column * stride) // PIECE_BYTES
        for piece in range(low, min(low + length // PIECE_BYTES, len(pieces))):
            pieces[piece, FILLER] = filler
            pieces[piece, DRAIN_TIME if filler == NONE else FILL_TIME] = time


@native_entry
def undrained(pieces: Table) -> int:
    """The form of an mmad whose tile is still full, or NONE."""
    for piece in range(len(pieces)):
        if pieces[piece, FILLER] != NONE:
            return pieces[piece, FILLER]
    return NONE


def stuck(launch: LaunchRecord, core: int, form: int, filler: int) -> Finding:
    """For a flagged op that finds its piece in the wrong state. `filler` is the piece's."""
    if launch.forms[form].kind == events.CUBE_COMPUTE:
        message = "M waits for ever for the unit flag of L0C, which is full and which no fixpipe has drained"
        sites = [site_of(launch, form, "waits on M"), site_of(launch, filler, "filled it")]
        fix = "update the unit flag in a fixpipe that reads the whole tile, and only in the tile's last mmad"
        if launch.chip.has.update_only_unit_flags:
            fix += ". This chip's library updates it in every flagged mmadL1"
    else:
        message = "FIX waits for ever for the unit flag of L0C, which no mmad has marked as full"
        sites = [site_of(launch, form, "waits on FIX")]
        fix = "update the unit flag in the tile's last mmad, and only in the last fixpipe that reads it"
    return Finding("deadlock", message, tuple(sites), core_name(core), _PIPES, "L0C", fix=fix)


def left_full(launch: LaunchRecord, core: int, filler: int) -> Finding:
    message = "the unit flag of L0C is still full at exit, so a flagged mmad of the next kernel would hang"
    sites = (site_of(launch, filler, "filled it"),)
    fix = "update the unit flag in a fixpipe that reads the whole tile"
    return Finding("flag-misuse", message, sites, core_name(core), _PIPES, "L0C", fix=fix)
