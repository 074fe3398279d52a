"""Compiles the vendor's whole-kernel HFusion tests, and prints a table of what happened to each.

Takes a checkout of Ascend/AscendNPU-IR, branch release/v1.2.x. A kernel that is small enough is also
run as written and compiled, and the two are compared.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import math
import re
import warnings
from dataclasses import replace
from pathlib import Path

from ascend_sim import ParseError, UnsupportedError, vendor
from ascend_sim.mlir import parse
from tilelang_ascend.cli import verify
from tilelang_ascend.cli.compile import CommandError
from tilelang_ascend.errors import CompileError
from tilelang_ascend.frontends.hfusion.lowering import Settings, import_module, lower
from tilelang_ascend.options import make_options
from tools.vendor_checks import missing_library_calls


def outcome(text: str, filename: str, most_elements: int) -> tuple[str, str, str]:
    """Whether it compiles, whether the vendor's pipeline takes our HIVM, and whether the values agree."""
    try:
        graphs = import_module(parse(text, filename))
        hivm = lower(graphs, Settings(make_options())).hivm
    except (ParseError, UnsupportedError, CompileError) as error:
        return f"no: {error.message.splitlines()[0]}", "", ""
    try:
        has_host = any(graph.is_host for graph in graphs)
        on_device = [replace(graph, is_host=False) for graph in graphs]  # as for --emit=object
        kernels = lower(on_device, Settings(make_options())).hivm if has_host else hivm
        missing = missing_library_calls(vendor.lower_hivm(kernels, planned=True))
        accepted = f"no library function {missing[0]}" if missing else "yes"
    except vendor.VendorError as error:
        accepted = f"no: {' '.join(str(error).split())[:120]}"
    shapes = [shape for graph in graphs for shape, _ in verify.parameters_of(graph, graph.params)]
    if max((math.prod(shape) for shape in shapes if isinstance(shape, list)), default=0) > most_elements:
        return "yes", accepted, "too large to run"
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            for graph in graphs:
                verify.compiled(text, filename, graph, hivm)
    except CommandError as error:
        return "yes", accepted, f"no: {' '.join(str(error).split())[:160]}"
    return "yes", accepted, "yes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", default="", help="only the files whose names hold this")
    parser.add_argument("--most-elements", type=int, default=2**24, help="the largest tensor to run")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Test | Compiles | Vendor accepts | Values agree |\n|---|---|---|---|")
    folder = args.checkout / "bishengir/test/bishengir-compile/hfusion"
    for path in sorted(path for path in folder.glob("*.mlir") if args.only in path.name):
        parts = [part for part in re.split(r"// -----.*", path.read_text()) if "func.func" in part]
        for number, text in enumerate(parts, 1):
            name = path.stem + (f" ({number})" if len(parts) > 1 else "")
            print(f"| {name} | {' | '.join(outcome(text, path.name, args.most_elements))} |", flush=True)


if __name__ == "__main__":
    main()
