"""`tilelang.autotuner`: TileLang-Ascend's two ways to ask for tuning."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import tilelang_ascend
from tilelang_ascend.compat import dialects, host


def autotune(configs: Any, **options: Any) -> Any:
    if callable(configs) and dialects.of_caller().gives_configs_two_tuples and _takes_two(configs):
        listed = configs

        def configs(*args: Any, **kwargs: Any) -> Any:
            return listed(args, tuple(sorted(kwargs.items())))

    return tilelang_ascend.autotune(configs, **options)


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind((), ())
    except TypeError:
        return False
    return True


class AutoTuner:
    """For a factory whose arguments all come from the configurations."""

    def __init__(self, fn: Callable[..., Any], configs: Any) -> None:
        self._factory, self._configs = fn, configs
        self._options: dict[str, Any] = {}

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Any) -> Self:
        return cls(kernel, configs)

    def set_compile_args(self, **options: Any) -> Self:
        self._options |= options
        return self

    set_profile_args = set_compile_args

    def run(self, warmup: int = 25, rep: int = 100, timeout: float = 100) -> SimpleNamespace:
        own = inspect.signature(tilelang_ascend.autotune).parameters
        for_jit = {name: value for name, value in self._options.items() if name not in own}
        for_tuner = {name: value for name, value in self._options.items() if name in own}
        kernel = autotune(self._configs, **{"timeout": timeout} | for_tuner)(
            host.jit(self._factory, **for_jit)
        )()
        return SimpleNamespace(kernel=kernel, config=kernel.config, latency=kernel.latency, ref_latency=None)
