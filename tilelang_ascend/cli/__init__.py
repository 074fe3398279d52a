"""The `tilelang-ascend` command."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from ascend_sim.errors import KernelFault
from tilelang_ascend.errors import UserError

# Each module has `add_arguments(parser)` and `run(args)`, and is imported only for its own command.
_COMMANDS = {
    "demo": ("tilelang_ascend.cli.demo", "compile, check and profile four example kernels"),
    "run": ("tilelang_ascend.compat", "run a program written for TileLang-Ascend and torch_npu"),
    "compile": ("tilelang_ascend.cli.compile", "compile HFusion, linalg or a Python kernel to HIVM"),
    "trace": ("tilelang_ascend.cli.debug", "show what a kernel's tiles held, and where NaNs arose"),
    "compare": ("tilelang_ascend.cli.debug", "show where a kernel's outputs differ from a reference"),
    "export": ("tilelang_ascend.cli.export", "write kernels as a wheel of PyTorch ops, and as a C library"),
    "selftest": ("tilelang_ascend.cli.selftest", "compare a card's values and times with the simulator's"),
    "calibrate": ("tilelang_ascend.cli.calibrate", "fit a chip file to the times that a card measures"),
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="tilelang-ascend", description="Write, verify and tune Ascend NPU kernels with no NPU."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv and argv[0] == name:
            importlib.import_module(module).add_arguments(command)
    args = parser.parse_args(argv)
    try:
        return importlib.import_module(_COMMANDS[argv[0]][0]).run(args)
    except (UserError, KernelFault, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
