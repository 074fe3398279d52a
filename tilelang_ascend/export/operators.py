"""Kernels gathered into ops. Each op has variants, for several shapes, dtypes and chips."""

from __future__ import annotations

import hashlib
import keyword
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tilelang_ascend.errors import UserError
from tilelang_ascend.runtime.kernel import Kernel
from tilelang_ascend.runtime.npu import entry
from tilelang_ascend.runtime.npu.variant import Variant
from tilelang_ascend.runtime.program import Parameter
from tilelang_ascend.runtime.sizes import Size


class ExportError(UserError):
    """The kernels cannot make one package, or not under these names."""


@dataclass(frozen=True)
class ExportedKernel:
    variant: Variant
    text: str

    @property
    def file_stem(self) -> str:
        """The source package's build reads the chip from this."""
        return f"{self.variant.chip}.{hashlib.sha256(self.text.encode()).hexdigest()[:16]}"


@dataclass(frozen=True)
class ExportedOp:
    name: str
    kernels: tuple[ExportedKernel, ...]
    """In the order in which a call tries them."""


def check_name(name: str, what: str) -> None:
    """These are the only names of the user's that become code."""
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name):
        raise ExportError(
            f"{name!r} cannot be the name of {what}, since Python, PyTorch and C must all take it",
            hint="use ASCII letters, digits and _, start with a letter, and avoid Python's keywords",
        )


def make_op(name: str, kernels: Iterable[Kernel]) -> ExportedOp:
    """Variants with fewer dynamic sizes come first. Otherwise they keep their order."""
    check_name(name, "an op")
    if name == "name":
        raise ExportError("an op cannot be called `name`, which PyTorch's namespaces use themselves")
    distinct: dict[object, ExportedKernel] = {}
    for kernel in kernels:
        new = ExportedKernel(*entry.for_device(kernel.program, kernel.out_idx, kernel.chip))
        first = next(iter(distinct.values()), new).variant
        if _manner(first) != _manner(new.variant):
            raise ExportError(
                f"the variants of {name} are not called alike:\n  {_manner(first)}\n  {_manner(new.variant)}",
                hint="give them the same kinds of parameters and the same out_idx, or export two ops",
            )
        if distinct.setdefault(_accepted(new.variant), new) != new:
            raise ExportError(
                f"two variants of {name} take {new.variant} on {new.variant.chip}, so no call could choose",
                hint="keep one, or export two ops",
            )
    return ExportedOp(name, tuple(sorted(distinct.values(), key=lambda each: _freedom(each.variant))))


def _manner(variant: Variant) -> str:
    """What the op's schema and its C prototype depend on."""
    kinds = [
        ("float" if "float" in p.dtype else p.dtype) if p.shape is None else "written " * p.written + "tensor"
        for p in variant.inputs
    ]
    return f"({', '.join(kinds)}) -> {len(variant.out_idx)} outputs"


def _extents(parameter: Parameter) -> tuple[Size, ...]:
    return (*(parameter.shape or ()), *(parameter.strides or ()))


def _accepted(variant: Variant) -> object:
    """Equal for variants that take the same calls, whatever they name their sizes."""
    names: dict[str, str] = {}

    def renamed(size: object) -> object:
        if isinstance(size, tuple):
            return (size[0], *map(renamed, size[1:]))
        return names.setdefault(size, f"size {len(names)}") if isinstance(size, str) else size

    return variant.chip, *(
        renamed(p.name) if p.shape is None else (p.dtype, len(p.shape), *map(renamed, _extents(p)))
        for p in variant.inputs
    )


def _freedom(variant: Variant) -> tuple[int, int]:
    """(n, 64) takes fewer calls than (n, n), and that fewer than (m, n)."""
    dynamic = [size for p in variant.inputs for size in _extents(p) if not isinstance(size, int)]
    return len(dynamic), len(set(dynamic))
