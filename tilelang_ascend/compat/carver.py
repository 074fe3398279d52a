"""`tilelang.carver`: tile sizes to try. They are only candidates; `autotune` times them and drops misfits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tilelang_ascend.options import get_chip
from tilelang_ascend.tracing.dtypes import BITS, dtype_name


@dataclass(frozen=True)
class Hint:
    block: list[int]
    """A tile size for each axis of the output."""
    rstep: list[int]
    """One for each reduced axis."""


def _sizes(extent: int, least: int) -> list[int]:
    """Powers of two, and the whole axis. Kernels without tail handling need sizes that divide it."""
    powers = [size for size in (least << i for i in range(extent.bit_length())) if size < extent]
    return [*([size for size in powers if extent % size == 0] or powers), extent]


class GeneralReductionTemplate:
    """`structure` has a letter for each axis: S if the output has it, R if it is reduced."""

    def __init__(self, structure: str, shape: Sequence[int], dtype: Any = "float16") -> None:
        self.structure, self.shape = structure.upper(), list(shape)
        self.element_bytes = math.ceil(BITS[dtype_name(dtype)] / 8)
        self.chip = get_chip(None)

    def with_arch(self, arch: Any) -> Self:
        self.chip = arch.chip
        return self

    def _tilings(self) -> list[tuple[int, ...]]:
        """Best first. A row is at least one 32-byte block, and two tiles must fit."""
        *outer, last = self.shape
        options = [*(_sizes(extent, 1) for extent in outer), _sizes(last, 32 // self.element_bytes)]
        most = self.chip.ub_bytes // (2 * self.element_bytes)
        tilings = [tile for tile in itertools.product(*options) if math.prod(tile) <= most]
        # How many tiles the kernel keeps is unknown, so each volume has its turn before any has a second.
        by_volume: dict[int, list[tuple[int, ...]]] = {}
        for tile in sorted(tilings, key=lambda tile: (-math.prod(tile), -tile[-1])):
            by_volume.setdefault(math.prod(tile).bit_length(), []).append(tile)
        turns = itertools.zip_longest(*list(by_volume.values())[:6])
        return [tile for turn in turns for tile in turn if tile]

    def recommend_hints(self, topk: int = 10) -> list[Hint]:
        def of_kind(tile: Sequence[int], kind: str) -> list[int]:
            return [size for size, letter in zip(tile, self.structure, strict=True) if letter == kind]

        return [Hint(of_kind(tile, "S"), of_kind(tile, "R")) for tile in self._tilings()[:topk]]


class ElementwiseTemplate(GeneralReductionTemplate):
    def __init__(self, shape: Sequence[int], dtype: Any = "float16") -> None:
        super().__init__("S" * len(shape), shape, dtype)


class GEMVTemplate(GeneralReductionTemplate):
    def __init__(self, N: int, K: int, in_dtype: Any = "float16", **_: Any) -> None:
        super().__init__("SSR", [1, N, K], in_dtype)


class MatmulTemplate(GeneralReductionTemplate):
    def __init__(self, M: int, N: int, K: int, in_dtype: Any = "float16", **_: Any) -> None:
        super().__init__("SSR", [M, N, K], in_dtype)

    def _tilings(self) -> list[tuple[int, ...]]:
        """Those that fit L0C and, twice over, L1; by the arithmetic done for each byte loaded."""
        tilings: list[tuple[int, ...]] = [
            (m, n, k)
            for m, n, k in itertools.product(*(_sizes(extent, 16) for extent in self.shape))
            if m * n * 4 <= self.chip.l0c_bytes and 2 * (m + n) * k * self.element_bytes <= self.chip.l1_bytes
        ]
        return sorted(tilings, key=lambda tile: (1 / tile[0] + 1 / tile[1], -tile[2]))
