"""Predicted times of HFusion graphs compiled by us and by the vendor, on the same timing model.

Both get the whole chip. The vendor is tried with and without multi-buffering, and its better time counts.
Every run is also checked against NumPy. For a matmul the vendor gives one `hivm.hir.matmul`, whose tiling is
hidden: the model can only assume that its operands move once, so that time is a bound and not a peer.
"""

from __future__ import annotations

import argparse
import statistics

import ascend_sim
from ascend_sim import vendor
from ascend_sim.mlir import parse
from tilelang_ascend.frontends.hfusion.lowering import Settings, import_module, lower
from tilelang_ascend.options import Options, make_options
from tools.hfusion_graphs import GRAPHS, Problem, problem


def predicted_us(hivm: str, case: Problem, options: Options) -> float:
    outputs = case.outputs()
    time = ascend_sim.profile(hivm, *case.inputs, *outputs, chip=options.chip).time_us
    case.check(outputs)
    return time


def vendors_us(case: Problem, options: Options) -> float | str:
    """The vendor's better time, or why it has none."""
    times, reason = [], ""
    for multi_buffer in (False, True):
        try:
            blocks, target = options.chip.vector_cores, options.chip.target
            lowered = vendor.lower_tensor(case.text, chip=target, block_dim=blocks, multi_buffer=multi_buffer)
            times.append(predicted_us(lowered.hivm, case, options))
        except vendor.VendorError:
            reason = "does not compile it"
        except (ascend_sim.KernelFault, ascend_sim.UnsupportedError, AssertionError) as error:
            reason = f"its output fails: {str(error).strip().splitlines()[0][:90]}"
    return min(times) if times else reason


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the graphs to run (default: all)")
    parser.add_argument("--rows", type=int, default=2048)
    parser.add_argument("--columns", type=int, default=1024)
    parser.add_argument("--chip")
    args = parser.parse_args()
    options, ratios = make_options(args.chip), []
    print(f"| Graph, {args.rows} x {args.columns} | Ours, us | Vendor, us | Ratio |\n|---|---|---|---|")
    for name in args.names or GRAPHS:
        case = problem(name, args.rows, args.columns)
        ours = predicted_us(lower(import_module(parse(case.text)), Settings(options)).hivm, case, options)
        theirs = vendors_us(case, options)
        if isinstance(theirs, str):
            print(f"| {name} | {ours:.1f} | {theirs} | |", flush=True)
        else:
            ratios.append(ours / theirs)
            print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ratios[-1]:.2f} |", flush=True)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\n{len(ratios)} graphs: geometric mean {mean:.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
