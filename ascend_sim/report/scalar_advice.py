"""What to write instead of an op that runs as scalar code."""

from __future__ import annotations

from ascend_sim import events as ev
from ascend_sim.report.hotspots import Spot, op_name
from ascend_sim.timing.steps import dtype_bits

_SCAN = "The library scans down columns only, so transpose the tile first."
_BY_OP = {
    "scalar load": "Copy whole tiles, and use vector ops on them.",
    "scalar store": "Use vector ops on whole tiles, and copy those.",
    "vflip": "The library reverses a row by scalar code. A gather with reversed indices needs none.",
    "vcumsum": _SCAN,
    "vcumprod": _SCAN,
    "vcmp": "Of integers, the vector unit only tests 32-bit ones for equality. Compare floats.",
    "vmod": "The vector unit has no integer remainder. Use shifts and masks, or floats.",
    "varange": "Number one row, and add a column of offsets to it.",
    "vreduce": "Only sums, minima and maxima of floats, in rows of whole 32-byte blocks, need none.",
    "vsel": "A select takes one row at a time, unless its tiles and its mask have no padding.",
}


def instead_of_scalar_code(spot: Spot) -> str:
    operands = spot.form.operands
    if spot.form.pipe == ev.PIPE_V and any(dtype_bits(o.dtype) == 64 for o in operands):
        return "The vector unit does no 64-bit arithmetic. Use 32 bits."
    if advice := _BY_OP.get(op_name(spot.site)):
        return advice
    if any(o.role == "src" and o.space == ev.UB and o.shape[-1:] == (1,) and o.dims for o in operands):
        return "It spreads a padded column value by value. Rows of whole 32-byte blocks need no padding."
    return "Start the rows in UB a multiple of 32 bytes apart."
