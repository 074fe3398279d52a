"""`compile`, `lower` and `jit`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tvm import tirx

from tilelang_ascend.build import as_prim_func, as_written, build, cache_key
from tilelang_ascend.errors import user_facing
from tilelang_ascend.options import Options, make_options
from tilelang_ascend.runtime.kernel import Kernel
from tilelang_ascend.runtime.npu.toolkit import chip_for
from tilelang_ascend.tracing import imported

K = TypeVar("K", bound=Kernel)
OutIdx = int | Sequence[int] | None
PassConfigs = Mapping[Any, Any] | None


@user_facing
def compile(
    func: Any,
    out_idx: OutIdx = None,
    *,
    workspace_idx: OutIdx = None,
    chip: Any = None,
    pass_configs: PassConfigs = None,
    device: Any = None,
) -> Kernel:
    """Compile a `T.prim_func`, or any TensorIR PrimFunc, IRModule or Schedule.

    The parameters that `out_idx` names are left out of a call: the kernel makes and returns them.
    It makes those of `workspace_idx` too, and does not return them.
    With `device="npu"` it runs on a card, and not in the simulator.
    """
    options = make_options(chip_for(device, chip), pass_configs)
    return new_kernel(Kernel, as_prim_func(func), options, out_idx, workspace_idx).placed(device)


def new_kernel(
    kind: type[K], func: tirx.PrimFunc, options: Options, out_idx: OutIdx, workspace_idx: OutIdx = None
) -> K:
    unoptimised = functools.partial(as_written, func, options)
    return kind(build(func, options), options.chip, out_idx, unoptimised, workspace_idx)


@user_facing
def lower(func: Any, *, planned: bool = True, chip: Any = None, pass_configs: PassConfigs = None) -> str:
    """The kernel's HIVM text. Unplanned text leaves addresses, multi-buffering and flags to the vendor."""
    return build(as_prim_func(func), make_options(chip, pass_configs, planned=planned)).hivm


def jit(
    factory: Any = None,
    *,
    out_idx: OutIdx = None,
    workspace_idx: OutIdx = None,
    chip: Any = None,
    pass_configs: PassConfigs = None,
    device: Any = None,
) -> Any:
    """Make a function that returns a `T.prim_func` return it compiled, once for each distinct kernel."""
    if factory is None:
        return functools.partial(
            jit,
            out_idx=out_idx,
            workspace_idx=workspace_idx,
            chip=chip,
            pass_configs=pass_configs,
            device=device,
        )
    if isinstance(factory, tirx.PrimFunc):
        return compile(
            factory, out_idx, workspace_idx=workspace_idx, chip=chip, pass_configs=pass_configs, device=device
        )
    return JitFactory(factory, out_idx, chip, pass_configs, workspace_idx, device)


class JitFactory:
    """A kernel factory under `jit`.

    Each call runs the factory, since nothing less shows all that it reads: globals, fields, files.
    Only compiling is saved.
    """

    def __init__(
        self,
        factory: Callable[..., Any],
        out_idx: OutIdx,
        chip: Any,
        pass_configs: PassConfigs,
        workspace_idx: OutIdx = None,
        device: Any = None,
    ):
        functools.update_wrapper(self, factory)
        self.factory = factory
        self.out_idx = out_idx
        self.workspace_idx = workspace_idx
        self.chip = chip
        self.device = device
        self.pass_configs = pass_configs
        self._kernels: dict[str, Kernel] = {}
        if code := getattr(factory, "__code__", None):  # Its kernels are read later, maybe after an edit.
            imported.remember(code.co_filename)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    @user_facing
    def __call__(self, *args: Any, **kwargs: Any) -> Kernel:
        func, options = as_prim_func(self.factory(*args, **kwargs)), self.options()
        key = cache_key(func, options)
        if key not in self._kernels:
            self._kernels[key] = self.compile(func, options).placed(self.device)
        return self._kernels[key]

    def options(self) -> Options:
        return make_options(chip_for(self.device, self.chip), self.pass_configs)

    def compile(self, func: Any, options: Options) -> Kernel:
        return new_kernel(Kernel, as_prim_func(func), options, self.out_idx, self.workspace_idx)
