"""A compiled kernel as plain data: its HIVM, its signature and its launch."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from tilelang_ascend.runtime import sizes
from tilelang_ascend.runtime.sizes import Size


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: str
    shape: tuple[Size, ...] | None
    """None for a scalar."""
    written: bool
    updated: bool = False
    """Whether the kernel starts from what the tensor holds, and writes it too."""
    read: bool = True
    """Whether the kernel may read it at any point."""

    def __str__(self) -> str:
        dims = "" if self.shape is None else f"[{', '.join(map(sizes.show, self.shape))}]"
        return f"{self.name}: {self.dtype}{dims}"

    @property
    def is_dynamic(self) -> bool:
        return not all(isinstance(extent, int) for extent in self.shape or ())


@dataclass(frozen=True)
class Concession:
    """Something that the compiler gave up to make a kernel fit. `fitting.py` has the values of `what`."""

    what: str
    detail: str


@dataclass(frozen=True)
class Program:
    name: str
    hivm: str
    parameters: tuple[Parameter, ...]
    symbols: tuple[str, ...]
    """Sizes taken from the arguments' shapes. The HIVM function takes them after the parameters."""
    blocks: Size

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(data: dict[str, Any]) -> Program:
        parameters = tuple(
            Parameter(
                str(p["name"]),
                str(p["dtype"]),
                None if p["shape"] is None else tuple(map(sizes.from_json, p["shape"])),
                bool(p["written"]),
                bool(p["updated"]),
                bool(p["read"]),
            )
            for p in data["parameters"]
        )
        symbols = tuple(map(str, data["symbols"]))
        return Program(
            str(data["name"]), str(data["hivm"]), parameters, symbols, sizes.from_json(data["blocks"])
        )
