"""OpBasicInfo.csv and PipeUtilization.csv, with the columns of `msprof op` on A2 and A3.

A column stays empty where the model has nothing to say.
"""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ascend_sim import events as ev
from ascend_sim.report.lanes import LANES
from ascend_sim.timing import steps as st
from ascend_sim.timing.timeline import Timeline

BASIC_COLUMNS = (
    *("Op Name", "Op Type", "Task Duration(us)", "Block Dim", "Mix Block Dim"),
    *("Device Id", "Pid", "Current Freq", "Rated Freq"),
)
_PIPE_HEADER = """
block_id sub_block_id aic_time(us) aic_total_cycles aic_cube_time(us) aic_cube_ratio aic_mte1_time(us)
aic_mte1_ratio aic_mte2_time(us) aic_mte2_ratio aic_mte3_time(us) aic_mte3_ratio aic_mte3_active_bw(GB/s)
aic_fixpipe_time(us) aic_fixpipe_ratio aic_fixpipe_active_bw(GB/s) aic_icache_miss_rate aic_scalar_time(us)
aic_scalar_ratio aic_scalar_single_time(us) aic_scalar_dual_time(us) aic_scalar_mte1_stall_time(us)
aic_scalar_mte2_stall_time(us) aic_scalar_mte3_stall_time(us) aic_scalar_cube_stall_time(us)
aic_scalar_wait_ib_time(us) aic_scalar_wait_time(us) aiv_time(us) aiv_total_cycles aiv_vec_time(us)
aiv_vec_ratio aiv_mte2_time(us) aiv_mte2_ratio aiv_mte2_active_bw(GB/s) aiv_mte3_time(us) aiv_mte3_ratio
aiv_mte3_active_bw(GB/s) aiv_icache_miss_rate aiv_scalar_time(us) aiv_scalar_ratio aiv_scalar_single_time(us)
aiv_scalar_dual_time(us) aiv_scalar_mte2_stall_time(us) aiv_scalar_mte3_stall_time(us)
aiv_scalar_stall_by_ub_time(us) aiv_scalar_vector_stall_time(us) aiv_scalar_wait_ib_time(us)
aiv_scalar_wait_time(us)
"""
PIPE_COLUMNS = tuple(_PIPE_HEADER.split())


def write(timeline: Timeline, folder: Path) -> None:
    launch, mhz = timeline.launch, f"{timeline.chip.rates.clock_mhz:g}"
    vectors = sum(unit != ev.AIC for unit in launch.units)
    mixed = 0 < vectors < len(launch.units)
    basic: dict[str, object] = {
        "Op Name": _inert(launch.name),
        "Op Type": "mix" if mixed else "vector" if vectors else "cube",
        "Task Duration(us)": f"{timeline.us(timeline.cycles):.6f}",
        "Block Dim": launch.block_dim,
        "Mix Block Dim": launch.block_dim * vectors if mixed else "",
        "Current Freq": mhz,
        "Rated Freq": mhz,
    }
    _write(folder / "OpBasicInfo.csv", BASIC_COLUMNS, [basic])
    moved = _bytes_moved(timeline)
    cores = (block * ev.UNITS + unit for block in range(launch.block_dim) for unit in launch.units)
    _write(folder / "PipeUtilization.csv", PIPE_COLUMNS, (_core_row(timeline, c, moved[c]) for c in cores))


def _bytes_moved(timeline: Timeline) -> np.ndarray:
    """To or from GM, by core and pipe."""
    forms, rows = timeline.launch.forms, timeline.rows
    nbytes = np.array([sum(o.nbytes for o in form.operands if o.space == ev.GM) for form in forms], float)
    pipes = np.array([form.pipe % st.PIPES for form in forms], int)
    cells = rows[:, ev.CORE] * st.PIPES + pipes[rows[:, ev.FORM]]
    return np.bincount(cells, nbytes[rows[:, ev.FORM]], timeline.busy.size).reshape(-1, st.PIPES)


def _core_row(timeline: Timeline, core: int, moved: np.ndarray) -> dict[str, object]:
    block, unit = divmod(core, ev.UNITS)
    prefix, name = ("aic", "cube0") if unit == ev.AIC else ("aiv", f"vector{unit - ev.AIV0}")
    cycles = timeline.ended[core] - timeline.began[core]
    row: dict[str, object] = {"block_id": block, "sub_block_id": name}
    row |= {f"{prefix}_time(us)": f"{timeline.us(cycles):.6f}", f"{prefix}_total_cycles": round(cycles)}
    for lane in LANES:
        if lane.cube == (unit == ev.AIC):
            busy = timeline.busy[core, lane.pipe]
            row[f"{lane.key}_time(us)"] = f"{timeline.us(busy):.6f}"
            row[f"{lane.key}_ratio"] = f"{busy / cycles if cycles else 0:.6f}"
            if busy and (column := f"{lane.key}_active_bw(GB/s)") in PIPE_COLUMNS:
                row[column] = (
                    f"{moved[lane.pipe] / timeline.us(busy) * 1e6 / 2**30:.6f}"  # msprof's GB is 2^30.
                )
    return row


def _inert(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r") else text


def _write(path: Path, columns: Sequence[str], rows: Iterable[dict[str, object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows)
