"""`tilelang-ascend export`: finds the kernels that the command names, and writes their package."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

import tilelang_ascend as tla
from tilelang_ascend.cli.compile import CommandError, show_warning
from tilelang_ascend.export.operators import ExportedOp, make_op
from tilelang_ascend.export.package import ExportedPackage
from tilelang_ascend.runtime.kernel import Kernel

_CHIP = "TILELANG_ASCEND_CHIP"
_OURS = ("ascend_sim", "tilelang_ascend")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="KERNELS",
        help="FILE.py for all its compiled kernels, FILE.py:NAME for one op, or a saved kernel",
    )
    parser.add_argument("--name", required=True, help="of the package, and of its namespace in torch.ops")
    parser.add_argument("--version", default="0.1.0", help="of the package (default: 0.1.0)")
    parser.add_argument("--chip", action="append", help="a chip to compile for; may be given several times")
    parser.add_argument("-o", "--out", metavar="DIR", type=Path, default=Path("dist"), help="default: dist")


def run(args: argparse.Namespace) -> int:
    package = ExportedPackage(args.name, args.version, args.out)
    targets = [tla.get_chip(chip).target for chip in args.chip or ()]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            ops = [make_op(name, kernels) for name, kernels in _gather(args.sources, args.chip).items()]
    except CommandError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    for op in ops:
        if lacking := [x for x in targets if x not in {kernel.variant.chip for kernel in op.kernels}]:
            reason = "its kernels name their chip, or were compiled earlier"
            print(f"warning: {op.name} has no variant for {', '.join(lacking)}: {reason}", file=sys.stderr)
    archive, lacks = package.write(ops)
    Console().print(_table(ops))
    if lacks:
        print("This machine cannot build the binaries:", *(f"  - {problem}" for problem in lacks), sep="\n")
        print(f"Source package: {archive} (`pip install` finishes it on a machine with CANN)")
    else:
        print(f"Wheel: {archive}")
    print(f"C header, launcher and CMakeLists.txt: {package.folder}")
    return 0


def _gather(sources: list[str], chips: list[str] | None) -> dict[str, list[Kernel]]:
    """A file runs once for each chip, so its own `compile`, `get_chip` and `autotune` see that chip."""
    from tilelang_ascend.cli import routes  # Imports TVM, which `--help` does not need.

    ops: dict[str, list[Kernel]] = defaultdict(list)
    wanted: dict[str, list[str]] = defaultdict(list)
    for path, name in map(routes.split_name, sources):
        if name is None:
            kernel = tla.load(path)
            ops[kernel.signature.name].append(kernel)
        else:
            wanted[path].append(name)
    for path, names in wanted.items():
        for chip in chips or [os.environ.get(_CHIP, "")]:
            with _compiling_for(chip, path):
                found = routes.run_file(path)
                listed = _listed(path, found) if "" in names else []
                for name in dict.fromkeys([*filter(None, names), *listed]):
                    with routes.in_users_code(path):
                        ops[name] += _kernels(name, routes.named(path, name, found))
    return ops


@contextlib.contextmanager
def _compiling_for(chip: str, path: str) -> Iterator[None]:
    """Modules beside the file are forgotten afterwards, since they may hold kernels for this chip."""
    before, modules, folder = os.environ.get(_CHIP, ""), set(sys.modules), Path(path).resolve().parent
    os.environ[_CHIP] = os.path.abspath(chip) if chip.lower().endswith(".toml") else chip
    try:
        yield
    finally:
        os.environ[_CHIP] = before
        for name in sys.modules.keys() - modules:
            top, file = name.partition(".")[0], Path(getattr(sys.modules[name], "__file__", None) or "/")
            if top not in _OURS and (file.parent == folder or file.is_relative_to(folder / top)):
                del sys.modules[name]


def _members(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else [value]


def _listed(path: str, found: Mapping[str, Any]) -> list[str]:
    """The file's `__all__`, or else each public name that holds compiled kernels."""
    names = found.get("__all__") or [
        name
        for name, value in found.items()
        if not name.startswith("_") and any(isinstance(each, Kernel) for each in _members(value))
    ]
    if not names:
        raise CommandError(
            f"{path} has no compiled kernel at its top level. Write one there, as in "
            f"`add = tla.compile(func, out_idx=[-1])`, or name a T.prim_func as {path}:NAME"
        )
    return list(names)


def _kernels(name: str, value: Any) -> list[Kernel]:
    """`value` is a kernel, a T.prim_func or a collection of them, or a function that returns one of those."""
    from tvm import tirx

    if callable(value) and not isinstance(value, Kernel | tirx.PrimFunc):
        value = value()
    if not (members := _members(value)):
        raise tla.CompileError(f"{name} holds no kernel")
    return [each if isinstance(each, Kernel) else tla.compile(each) for each in members]


def _table(ops: list[ExportedOp]) -> Table:
    table = Table("op", "chip", "arguments")
    for op in ops:
        for kernel in op.kernels:
            table.add_row(op.name, kernel.variant.chip, Text(str(kernel.variant)))
    return table
