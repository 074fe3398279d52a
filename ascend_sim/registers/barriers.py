"""Memory barriers in a vector function, whose loads and stores only registers would otherwise order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import Fault
from ascend_sim.mlir import Op
from ascend_sim.registers.trace import BOOL, LOAD, STORE, Register, Trace

#: As the vendor numbers them. Each four are for vector or scalar accesses, which a trace does not tell apart.
_NAMES = (
    *("VV_ALL", "VST_VLD", "VLD_VST", "VST_VST", "VS_ALL", "VST_LD", "VLD_ST", "VST_ST"),
    *("SV_ALL", "ST_VLD", "LD_VST", "ST_VST", "SS_ALL", "ST_LD", "LD_ST", "ST_ST"),
)
#: What the second to the fourth of each four order: (earlier, later).
_PAIRS = ((STORE, LOAD), (LOAD, STORE), (STORE, STORE))
#: In the name of a function that the vendor's vectoriser made. It leaves all barriers to `hivmc`.
_VENDORS_OWN = "_outlined_vf_"
_BARRIER = -1  # A kind of register that has no lanes, so that no program includes it.


def add(trace: Trace, op: Op, kind: int | str) -> None:
    """An `ave.hir.membar` with this number, or the `SYNC_IN_VF` mark that becomes one."""
    if kind not in _NAMES and kind not in range(len(_NAMES)):
        raise op.invalid(f"{kind} is no kind of memory barrier")
    which = (_NAMES.index(kind) if isinstance(kind, str) else kind) % 4
    trace.add(_BARRIER, BOOL, 0, (), [_PAIRS[which - 1]] if which else _PAIRS)


def check(function: Op, registers: Sequence[Register], vendor_planned: bool) -> None:
    """For a trace whose live lanes are known. Places count from 1, so that 0 is none.

    Where the vendor's planner lays two arguments over each other, it leaves their barriers to `hivmc` too.
    """
    if _VENDORS_OWN in function.attrs["sym_name"]:
        return
    accesses = [register for register in registers if register.live and register.kind in (LOAD, STORE)]
    size = max((register.detail[0].buffer.end for register in accesses), default=0)
    # By argument, if they are kept apart, and kind: the place of the last such access to each byte.
    last: dict[tuple[object, int], Array] = defaultdict(lambda: np.zeros(size, np.int32))
    fenced = dict.fromkeys(_PAIRS, 0)
    # The last load that each register waits for. Loads are taken to finish in order.
    waits_for: dict[Register, int] = {}
    for place, register in enumerate(registers, 1):
        if register.kind == _BARRIER:
            fenced.update(dict.fromkeys(register.detail, place))
        if not register.live:
            continue
        waits = max((waits_for.get(source, 0) for source in register.inputs), default=0)
        waits_for[register] = place if register.kind == LOAD else waits
        if register.kind not in (LOAD, STORE):
            continue
        tile, spans = register.detail[0], [slice(*span) for span in register.spans]
        owner = tile.memory if vendor_planned else None
        for pair in _PAIRS:
            done = max(fenced[pair], waits if pair[0] == LOAD else 0)
            if pair[1] == register.kind and any(last[owner, pair[0]][span].max() > done for span in spans):
                raise _unordered(pair, tile.layout.name)
        for span in spans:
            last[owner, register.kind][span] = place


def _unordered(pair: tuple[int, int], name: str) -> Fault:
    earlier, later = ("load" if kind == LOAD else "store" for kind in pair)
    which = _PAIRS.index(pair) + 1
    return Fault(
        "race",
        f"in the vector function, nothing orders a {later} of {name} after a {earlier} of the same bytes",
        f"put an ave.hir.membar of kind {which} ({_NAMES[which]}) between the two",
        f"UB {name}",
    )
