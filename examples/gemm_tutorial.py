"""The steps of docs/optimizer.md: the kernel of gemm.py, taken to the roofline one change at a time."""

import argparse
from pathlib import Path

from gemm import matmul

import tilelang_ascend as tla

AS_WRITTEN = {"ascend.enable_optimizer": False}
LARGE = {"block_M": 128, "block_N": 256, "block_K": 256}
STEPS = {
    "naive": ({"block_M": 64, "block_N": 64, "block_K": 64, "stages": 1}, AS_WRITTEN),
    "larger tiles": ({**LARGE, "stages": 1}, AS_WRITTEN),
    "double buffering": ({**LARGE, "stages": 2}, AS_WRITTEN),
    "optimiser": ({**LARGE, "stages": 2}, {}),
    "swizzle": ({**LARGE, "stages": 2, "panel": 4}, {}),
}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=6144)
    parser.add_argument("--out", type=Path, help="a folder for each step's profile")
    args = parser.parse_args(argv)

    profiles = {}
    for number, (name, (tiling, pass_configs)) in enumerate(STEPS.items(), 1):
        kernel = tla.compile(matmul(args.size, args.size, args.size, **tiling), pass_configs=pass_configs)
        profile = kernel.estimate()
        print(f"\nStep {number}: {name}\n{profile}")
        if args.out:
            profile.save(args.out / f"step{number}", beside=profiles)
        profiles[name] = profile
    return profiles


if __name__ == "__main__":
    main()
