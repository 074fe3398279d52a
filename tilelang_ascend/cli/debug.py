"""`tilelang-ascend trace` and `tilelang-ascend compare`: one launch of a Python kernel, or of a saved one."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from typing import Any

from ascend_sim.cli import debugging as flags
from ascend_sim.cli import inputs
from ascend_sim.cli.outputs import OutputFolder
from ascend_sim.debugging.request import MAX_BYTES
from ascend_sim.errors import UnsupportedError
from tilelang_ascend.cli.compile import CommandError, show_warning
from tilelang_ascend.errors import ArgumentError
from tilelang_ascend.runtime.arguments import random_arguments
from tilelang_ascend.runtime.arrays import numpy_dtype
from tilelang_ascend.runtime.kernel import Kernel, load
from tilelang_ascend.runtime.matching import sizes_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kernel", metavar="KERNEL", help="FILE.py:NAME, or a file that Kernel.save wrote")
    add("arguments", nargs="*", metavar="ARG", help="a .npy file or a number for each input, in order")
    add("--random", action="store_true", help="make up the arrays that are left off the end, or given as _")
    add("--chip", help="a chip's name or a chip file")
    add("-o", "--out", metavar="DIR", help="save the report here, with the snapshots or the heat maps")
    if parser.prog.endswith("trace"):
        flags.add_trace_options(parser)
        return
    answer = parser.add_mutually_exclusive_group(required=True)
    answer.add_argument("--reference", metavar="FILE.py:NAME", help="a function of the kernel's inputs")
    flags.add_expected(answer)
    flags.add_tolerances(parser)


def run(args: argparse.Namespace) -> int:
    """0 if all is well, 1 for a fault or a mismatch, and 2 for a mistake in the command."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            given = [os.stat(word) for word in (args.kernel, *args.arguments) if os.path.exists(word)]
            folder = OutputFolder(args.out, given) if args.out else None
            report = _report(args)
    except ArgumentError as error:  # It would point at its caller's line, which here is the command's own.
        print(f"error: {error.message}" + f"\nhint: {error.hint}" * bool(error.hint), file=sys.stderr)
        return 2
    except (CommandError, UnsupportedError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(report)
    for path in folder.save(report.save) if folder else ():
        print(f"saved {path}")
    return int(report.fault is not None if hasattr(args, "watch") else not report)


def _report(args: argparse.Namespace) -> Any:
    files: dict[str, dict[str, Any]] = {}
    kernel = _kernel(args, files)
    values = _values(kernel, args)
    if hasattr(args, "watch"):
        return kernel.trace(
            *values, watch=args.watch, blocks=args.blocks, max_bytes=args.max_bytes or MAX_BYTES
        )
    if args.reference is None:
        types = {p.name: numpy_dtype(p.dtype) for p in kernel.signature.parameters if p.shape is not None}
        return kernel.compare(flags.expected(args.expect, types), *values, rtol=args.rtol, atol=args.atol)
    from tilelang_ascend.cli import routes

    path, function = _named(args.reference, files)

    def reference(*arguments: Any) -> Any:
        with routes.in_users_code(path):
            return function(*arguments)

    reference.__wrapped__ = function  # type: ignore[attr-defined]  # So that it has the same signature.
    return kernel.compare(reference, *values, rtol=args.rtol, atol=args.atol)


def _named(spec: str, files: dict[str, dict[str, Any]]) -> tuple[str, Any]:
    from tilelang_ascend.cli import routes  # Imports TVM, which a saved kernel does not need.

    path, name = routes.split_name(spec)
    if name is None:
        raise CommandError(f"{spec} is not FILE.py:NAME")
    if path not in files:
        files[path] = routes.run_file(path)
    return path, routes.named(path, name, files[path])


def _kernel(args: argparse.Namespace, files: dict[str, dict[str, Any]]) -> Kernel:
    if args.kernel.endswith(".mlir"):
        raise CommandError("for HIVM text, use `ascend-sim trace` or `ascend-sim compare`")
    if not (args.kernel.endswith(".py") or ".py:" in args.kernel):
        return load(args.kernel, args.chip)
    from tilelang_ascend import api
    from tilelang_ascend.cli import routes

    path, found = _named(args.kernel, files)
    if callable(found) and not isinstance(found, Kernel) and not hasattr(found, "params"):
        with routes.in_users_code(path):
            found = found()
    if isinstance(found, Kernel):
        if args.chip:
            raise CommandError(f"{args.kernel} is compiled already, so --chip cannot change its chip")
        return found
    kernel = api.compile(found, chip=args.chip)
    # What the kernel only writes, and the command leaves off the end, is an output.
    left_off = list(enumerate(kernel.signature.parameters))[len(args.arguments) :]
    return api.compile(found, [i for i, p in left_off if p.written and not p.updated], chip=args.chip)


def _values(kernel: Kernel, args: argparse.Namespace) -> list[Any]:
    wanted = f"{kernel.signature.name} takes ({', '.join(map(str, kernel.inputs))})"
    if len(args.arguments) > len(kernel.inputs):
        raise CommandError(f"{len(args.arguments)} arguments were given, but {wanted}")
    given: dict[str, Any] = {}
    for parameter, word in zip(kernel.inputs, args.arguments, strict=False):
        if parameter.shape is not None and word != "_":
            given[parameter.name] = inputs.read_array(word, numpy_dtype(parameter.dtype))
        elif parameter.shape is None and (number := inputs.number_in(word)) is not None:
            given[parameter.name] = number
    if len(given) == len(kernel.inputs):
        return list(given.values())
    if missing := [
        p.name for p in kernel.inputs if p.name not in given and (p.shape is None or not args.random)
    ]:
        raise CommandError(f"{missing[0]} needs a value: {wanted}. With --random, arrays are made up")
    parameters = enumerate(kernel.signature.parameters)
    shapes = {i: given[p.name].shape for i, p in parameters if p.shape is not None and p.name in given}
    scalars = {name: value for name, value in given.items() if isinstance(value, int)}
    return random_arguments(
        kernel.inputs, "Normal", {**sizes_from(kernel.signature, shapes, scalars), **given}
    )
