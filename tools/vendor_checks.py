"""What the tests and the tools ask of Huawei's compiler, besides what the product does."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from ascend_sim.chips import DEFAULT_CHIP, get_chip
from ascend_sim.vendor import Lowered, Workspace, package_folder

_C_INTERFACE = b"_mlir_ciface_"


def generic_form(text: str, *, chip: str = DEFAULT_CHIP, locations: bool = False) -> str:
    """The text in MLIR's generic syntax, as parsed and verified by the vendor."""
    with Workspace(text, "kernel.mlir") as work:
        debug = ["--mlir-print-debuginfo"] if locations else []
        return work.opt(chip, ["--mlir-print-op-generic", *debug])[0]


def library_bitcode(chip: str = DEFAULT_CHIP) -> tuple[Path, ...]:
    """The op library that the driver links for `chip`: for cube, vector, mixed cube and mixed vector code.

    The wheel's `*.c220.bc` are another revision of the A2's library. Only the 950's driver names them, for
    an A2 target, which we never give it.
    """
    suffix = get_chip(chip).toolchain.library_suffix
    parts = ("aic", "aiv", "mix.aic", "mix.aiv")
    return tuple(package_folder() / "lib" / f"meta_op.{part}{suffix}.bc" for part in parts)


def missing_library_calls(lowered: Lowered) -> list[str]:
    """What would fail to link: vector ops that were left unlowered, and calls that the library lacks."""
    left_over = re.findall(r"\bhivm\.hir\.v\w+", lowered.std)
    declared = re.findall(r"^\s*(?:func\.func private|llvm\.func) @(\w+)\(.*[^{\s]\s*$", lowered.std, re.M)
    library = _library_functions(library_bitcode(lowered.chip))
    names = (name.removeprefix(_C_INTERFACE.decode()) for name in declared)
    return sorted({*left_over, *(name for name in names if name not in library)})


@functools.cache
def _library_functions(bitcode: tuple[Path, ...]) -> frozenset[str]:
    """The functions of an op library, from its bitcode's string tables."""
    names: set[str] = set()
    for path in bitcode:
        # Names follow each other with no separator, so each ends where another symbol starts.
        for part in path.read_bytes().split(_C_INTERFACE)[1:]:
            name = re.split(rb"_Z[NL\d]|llvm\.|\d+\.\d|[^\w]", part[:200], maxsplit=1)[0]
            names.add(name.decode())
    return frozenset(names)
