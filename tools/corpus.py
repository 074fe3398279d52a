"""Parse and run other projects' MLIR, and print what happens to each file.

    python -m tools.corpus --upstream TILELANG_ASCEND --vendor ASCENDNPU_IR

The first is a checkout of tile-ai/tilelang-ascend, branch npuir. Its files run as they are. The second is
one of Ascend/AscendNPU-IR, branch release/v1.2.x. Its whole-kernel tests go through Huawei's compiler
first, with the options on their RUN lines.

The files do not say what to pass them, so they get one block and made-up arguments. A finding can be an
effect of those. The exit code is 1 if a file does not parse, or the simulator cannot run one.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import ascend_sim
from ascend_sim import vendor
from ascend_sim.cli.inputs import Argument, declared_shape
from ascend_sim.engine import convention
from ascend_sim.engine.translated import is_host, is_kernel
from ascend_sim.loading import load
from ascend_sim.mlir import Op, TensorType

_DYNAMIC_SIZE = 64
_LENGTH = 1024
_POINTER_ELEMENTS = 1 << 20
_MOST_ELEMENTS = 1 << 28
# These choose steps that the wheel cannot take, or that `lower_tensor` sets itself.
_DROPPED_OPTIONS = ("lir-compile", "hfusion-compile", "save-temps", "threading", "reproducer")
_FAILURES = ("does not parse", "cannot run")


def upstream_texts(checkout: Path, only: str) -> Iterator[tuple[str, str | None]]:
    for path in sorted((checkout / "unittest/npuir/mlir_files").glob("*.mlir")):
        if only in path.name:
            yield path.name, path.read_text(encoding="utf-8")


def vendor_texts(checkout: Path, only: str) -> Iterator[tuple[str, str | None]]:
    """Each whole kernel's lowered text, or None if the vendor's own compiler fails on it."""
    folder = checkout / "bishengir/test/bishengir-compile"
    for path in sorted(folder.glob("*/**/*.mlir")):
        name = str(path.relative_to(folder))
        if only not in name:
            continue
        text = path.read_text(encoding="utf-8")
        command = re.search(r"RUN: bishengir-compile(.*)", text)
        words = command[1].split() if command else []
        options = [
            w for w in words if w[0] == "-" and w != "-o" and not any(x in w for x in _DROPPED_OPTIONS)
        ]
        hfusion = any(re.search(r"hfusion-compile(=true)?$", word, re.IGNORECASE) for word in words)
        try:
            lowered = vendor.lower_tensor(text, hfusion=hfusion, options=options).hivm
        except vendor.VendorError:
            lowered = None
        yield name, lowered


def made_up_arguments(halves: list[Op]) -> list[Argument]:
    # HFusion's arrays have true shapes. Others are flat pointers, with their lengths as scalars.
    has_pointers = "hfusion.fusion_kind" not in halves[0].attrs
    number = _LENGTH if has_pointers else _DYNAMIC_SIZE
    arguments = []
    for index, value in enumerate(convention.user_arguments(halves[0])):
        parameter = convention.parameter(value)
        if parameter.shape is None:
            arguments.append(Argument(parameter, number=1 if parameter.dtype == "i1" else number))
            continue
        is_pointer = parameter.shape == (None,) and has_pointers
        guess = tuple(
            size or (_POINTER_ELEMENTS if is_pointer else _DYNAMIC_SIZE) for size in parameter.shape
        )
        arguments.append(Argument(parameter, shape=declared_shape(halves, index) or guess))
    return arguments


def simulate(text: str, arguments: list[Argument], **options: Any) -> list[str]:
    """Run a kernel, and return what is worth a note."""
    if any(math.prod(argument.shape or ()) > _MOST_ELEMENTS for argument in arguments):
        shapes = [argument.number if argument.shape is None else argument.shape for argument in arguments]
        ascend_sim.estimate(text, *shapes, **options)
        return ["without data or checks: too large"]
    rng = np.random.default_rng(0)
    with contextlib.redirect_stdout(io.StringIO()):
        result = ascend_sim.run(text, *(argument.value(rng) for argument in arguments), **options)
    return [f"warning: {warning.kind}" for warning in result.warnings]


def outcome(text: str, name: str) -> tuple[str, str]:
    """What became of a text, and the details."""
    try:
        program = load(text, name)
    except ascend_sim.ParseError as error:
        return "does not parse", error.message
    ops = list(program.module.walk())
    has_tensors = any(isinstance(value.type, TensorType) for op in ops for value in op.results)
    notes = ["tensor form"] * has_tensors
    try:
        program.entries(None)
        entries: list[str | None] = [None]
    except ValueError:
        functions = program.functions.items()
        hosts = [
            entry for entry, function in functions if is_host(function) and "hacc.entry" in function.attrs
        ]
        entries = [*hosts] or [entry for entry, function in functions if is_kernel(function)]
    for entry in entries:
        try:
            arguments = made_up_arguments(program.halves(program.entries(entry)[0]))
            notes += simulate(text, arguments, entry=entry, filename=name)
        except ascend_sim.KernelFault as fault:
            return "runs to a finding", f"{fault.findings[0].kind}: {fault.findings[0].message}"
        except (ascend_sim.UnsupportedError, ascend_sim.ParseError) as error:
            return ("needs outside code" if "outside" in error.message else "cannot run"), error.message
    return "runs", ", ".join(dict.fromkeys(notes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--upstream", type=Path, metavar="CHECKOUT")
    parser.add_argument("--vendor", type=Path, metavar="CHECKOUT")
    parser.add_argument("--only", default="", metavar="TEXT", help="just the files with this in their name")
    options = parser.parse_args()
    if not (options.upstream or options.vendor):
        parser.error("give at least one checkout")

    failed = False
    for checkout, texts in ((options.upstream, upstream_texts), (options.vendor, vendor_texts)):
        if checkout is None:
            continue
        counts: Counter[str] = Counter()
        for name, text in texts(checkout, options.only):
            status, details = ("vendor fails", "") if text is None else outcome(text, name)
            counts[status] += 1
            print(f"{name:<62}{status:<20}{details[:150]}".rstrip(), flush=True)
        if not counts:
            parser.error(f"{checkout} has no such files")
        print(f"{counts.total()} files: {', '.join(f'{n} {status}' for status, n in counts.most_common())}\n")
        failed |= any(counts[status] for status in _FAILURES)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
