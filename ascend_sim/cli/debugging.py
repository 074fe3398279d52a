"""The options of tracing and comparing, which several commands share."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any


def add_trace_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--watch",
        type=_keys,
        action="extend",
        default=[],
        metavar="TILES",
        help="list what these tiles held after each statement: names, or line numbers, with commas between",
    )
    add("--blocks", type=_blocks, action="extend", metavar="N,N", help="watch only these blocks, as in 0,3-5")
    add(
        "--max-bytes",
        type=_positive,
        metavar="N",
        help="the most memory for the snapshots (default: 256 MiB)",
    )


def add_expected(parser: Any, **settings: Any) -> None:
    meaning = "what an output should hold. Without NAME, give one for each output, in order"
    parser.add_argument("--expect", action="append", metavar="[NAME=]FILE.npy", help=meaning, **settings)


def expected(words: Sequence[str], types: Mapping[str, Any]) -> Any:
    """The arrays of `--expect`, as `compare` takes them. `types` has the NumPy type of each tensor."""
    from ascend_sim.cli.inputs import read_array

    is_named = ["=" in word and not os.path.exists(word) for word in words]
    if not any(is_named):
        arrays = [read_array(word, None) for word in words]
    elif all(is_named):
        pairs = [word.split("=", 1) for word in words]
        arrays = [read_array(path, types.get(name.lstrip("%"))) for name, path in pairs]
    else:
        raise ValueError("give a name to every --expect, or to none")
    if any(array.dtype.kind == "V" and array.dtype.name.startswith("void") for array in arrays):
        raise ValueError("a file of bf16 or fp8 does not say which it is: give it as --expect NAME=FILE.npy")
    return dict(zip((name for name, _ in pairs), arrays, strict=True)) if any(is_named) else arrays


def add_tolerances(parser: argparse.ArgumentParser) -> None:
    for name, kind in ("rtol", "relative"), ("atol", "absolute"):
        parser.add_argument(f"--{name}", type=_tolerance, metavar="X", help=f"the {kind} tolerance")


def _keys(text: str) -> list[str | int]:
    return [int(word) if word.isdecimal() else word for word in text.replace(",", " ").split()]


def _blocks(text: str) -> list[int]:
    found: list[int] = []
    for word in text.replace(",", " ").split() or [""]:
        first, _, last = word.partition("-")
        if not (
            first.isdecimal()
            and (last or first).isdecimal()
            and 0 <= int(last or first) - int(first) < 1 << 20
        ):
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of blocks, such as 0,3-5")
        found += range(int(first), int(last or first) + 1)
    return found


def _tolerance(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of at least 0")
    return number


def _positive(text: str) -> int:
    if (number := int(_tolerance(text))) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return number
