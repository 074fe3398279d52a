"""`tilelang-ascend demo`: compile, check and profile four of the examples."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

import tilelang_ascend as tla
from ascend_sim.chips import DEFAULT_CHIP
from tilelang_ascend.options import get_chip
from tilelang_ascend.probes import examples

_EXAMPLES = ("gemm", "flash_attention", "softmax", "vector_add_schedule")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, default=Path("demo_out"), help="default: demo_out")
    parser.add_argument("--chip", help=f"default: {DEFAULT_CHIP}")


def run(args: argparse.Namespace) -> int:
    chip = get_chip(args.chip)
    args.out.mkdir(parents=True, exist_ok=True)
    console = Console(highlight=False, markup=False)
    console.print("The first run also compiles the simulator's native code, which takes about a minute.")
    table = Table("kernel", "largest error", "predicted us", "bound", title=Text(f"Simulated {chip.name}"))
    for number, name in enumerate(_EXAMPLES, 1):
        step, folder = f"[{number}/{len(_EXAMPLES)}] {name}", args.out / name
        with console.status(Text(f"{step}: compiling")) as status:
            example = examples.module_of(name)
            func, inputs = example.problem()
            kernel = tla.compile(func, out_idx=[-1], chip=chip)
            folder.mkdir(exist_ok=True)
            (folder / f"{name}.mlir").write_text(kernel.get_kernel_source(), encoding="utf-8")
            status.update(Text(f"{step}: simulating, with all checks on"))
            result, expected = kernel(*inputs).astype(np.float64), example.reference(*inputs)
            if not np.allclose(result, expected, **example.TOLERANCE):
                console.print(f"{step}: the result differs from its float64 reference", style="red")
                return 1
            status.update(Text(f"{step}: profiling and drawing"))
            profile = kernel.profile(*inputs)
            profile.save(folder)
        console.print(f"\n{step}: matches its float64 reference", style="bold")
        console.print(str(profile), soft_wrap=True)
        table.add_row(
            name, f"{np.abs(result - expected).max():.1e}", f"{profile.time_us:.1f}", str(profile.bound)
        )
    console.print(table)
    console.print(f"Times are predicted: nothing ran on a device. The HIVM and the plots are in {args.out}")
    return 0
