"""A device cannot print from L1, so such a print is a note that only the simulator acts on."""

from __future__ import annotations

from tilelang_ascend.codegen_hivm.scalars import Scalars
from tilelang_ascend.codegen_hivm.writer import print_notes, quoted, typed
from tilelang_ascend.tile_ir.signatures import PrintValue


def write_l1_print(op: PrintValue, scalars: Scalars) -> None:
    """It names the whole buffer, in its fractals, and then the starts and the extents of the part."""
    region = op.value
    bounds = typed(*map(scalars.index, (*region.mins, *region.extents)))
    attrs = [f"prefix = {quoted(op.message)}", "tile.print"] + ["hex"] * op.hex
    attrs += print_notes(op)
    keys = ", ".join(f'"{name}{axis}"' for name in ("start", "extent") for axis in range(len(region.mins)))
    buffer = scalars.values[region.buffer]
    note = f"{{{', '.join(attrs)}}} keys = [{keys}] values = [{bounds}]"
    scalars.w.line(f"annotation.mark {buffer.name} {note} : {buffer.type}")
