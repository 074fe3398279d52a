"""`compile`, `lower` and `jit`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tvm import tirx

from tilelang_ascend.build import as_prim_func, build
from tilelang_ascend.errors import entry_point
from tilelang_ascend.options import Options, make_options
from tilelang_ascend.runtime.kernel import Kernel

OutIdx = int | Sequence[int] | None
PassConfigs = Mapping[Any, Any] | None


@entry_point
def compile(
    func: Any, out_idx: OutIdx = None, *, chip: Any = None, pass_configs: PassConfigs = None
) -> Kernel:
    """Compile a `T.prim_func`, or any TensorIR PrimFunc, IRModule or Schedule.

    The parameters that `out_idx` names are left out of a call: the kernel makes and returns them.
    """
    options = make_options(chip, pass_configs)
    return Kernel(build(as_prim_func(func), options), options.chip, out_idx)


@entry_point
def lower(func: Any, *, planned: bool = True, chip: Any = None, pass_configs: PassConfigs = None) -> str:
    """The kernel's HIVM text. Unplanned text leaves addresses, multi-buffering and flags to the vendor."""
    return build(as_prim_func(func), make_options(chip, pass_configs, planned=planned)).hivm


def jit(
    factory: Any = None, *, out_idx: OutIdx = None, chip: Any = None, pass_configs: PassConfigs = None
) -> Any:
    """Make a function that returns a `T.prim_func` return it compiled, once for each set of arguments."""
    if factory is None:
        return functools.partial(jit, out_idx=out_idx, chip=chip, pass_configs=pass_configs)
    if isinstance(factory, tirx.PrimFunc):
        return compile(factory, out_idx, chip=chip, pass_configs=pass_configs)
    return JitFactory(factory, out_idx, chip, pass_configs)


class JitFactory:
    """A kernel factory under `jit`."""

    def __init__(self, factory: Callable[..., Any], out_idx: OutIdx, chip: Any, pass_configs: PassConfigs):
        functools.update_wrapper(self, factory)
        self.factory = factory
        self.out_idx = out_idx
        self.chip = chip
        self.pass_configs = pass_configs
        self._kernels: dict[Hashable, Kernel] = {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Kernel:
        options = self.options()
        key = (call_key(self.factory, args, kwargs), options)
        if key not in self._kernels:
            self._kernels[key] = self.compile(self.factory(*args, **kwargs), options)
        return self._kernels[key]

    def options(self) -> Options:
        return make_options(self.chip, self.pass_configs)

    def compile(self, func: Any, options: Options) -> Kernel:
        return Kernel(build(as_prim_func(func), options), options.chip, self.out_idx)


def call_key(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable:
    """Equal for two calls only if they pass the same values."""
    bound = inspect.signature(function).bind_partial(*args, **kwargs)
    return _frozen(bound.arguments)


def _frozen(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset((_frozen(key), _frozen(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, float):
        return (float, value.hex())  # 0.0 equals -0.0, and NaN does not equal itself
    if isinstance(value, Hashable):
        return (type(value), value)  # 1 equals True
    return object()  # it may have changed since the last call, so it matches nothing
