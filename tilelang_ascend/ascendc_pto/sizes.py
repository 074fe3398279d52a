"""The functions with which host code computes sizes. Upstream's give TIR constants, which have a `value`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tilelang_ascend.tracing import scalar_math
from tilelang_ascend.tracing.builder import active


class _Size(int):
    @property
    def value(self) -> int:
        return int(self)


def _giving_sizes(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def apply(*args: Any) -> Any:
        result = function(*args)
        return _Size(result) if type(result) is int and active() is None else result

    return apply


CEILDIV, MIN, MAX = map(_giving_sizes, (scalar_math.ceildiv, scalar_math.minimum, scalar_math.maximum))
