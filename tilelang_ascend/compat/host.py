"""`tilelang.compile`, `jit` and `lower`, with the arguments and the kernel methods of TileLang-Ascend."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import tirx

from tilelang_ascend import api
from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.build import as_prim_func
from tilelang_ascend.compat.profiler import Profiler, TensorSupplyType
from tilelang_ascend.errors import CompileError, user_facing
from tilelang_ascend.language import other_branch
from tilelang_ascend.options import Options, make_options
from tilelang_ascend.runtime.arguments import BoundCall, bind
from tilelang_ascend.runtime.arrays import as_numpy
from tilelang_ascend.runtime.kernel import Kernel

_TARGETS = ("npuir", "auto", "ascend")
# These choose how a binary is built and launched, which has no counterpart here.
_IGNORED = {"execution_backend", "target_host", "verbose", "debug_root_path", "compile_flags"}


class NpuKernel(Kernel):
    unused: frozenset[int] = frozenset()
    """The positions of the tensors that the kernel never touches, for which a call may pass None."""

    @property
    def mlir_content(self) -> str:
        return self.get_kernel_source()

    @property
    def config(self) -> Any:
        return (self.tuner_result or {}).get("config")

    @property
    def latency(self) -> Any:
        return (self.tuner_result or {}).get("latency")

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        return Profiler(self, tensor_supply_type)

    def random_inputs(self, kind: str = "Auto") -> list[Any]:
        return [_on_npu(x) if isinstance(x, np.ndarray) else x for x in super().random_inputs(kind)]

    def benchmark(self, *args: Any, **kwargs: Any) -> float:
        """Predicted milliseconds, on random inputs."""
        return self.get_profiler().do_bench()

    def bind(self, args: Sequence[Any]) -> BoundCall:
        # Outputs are "npu" tensors, also when no input shows what they should be.
        like = None if any(hasattr(arg, "shape") for arg in args) else _on_npu(np.zeros(1))
        positions = [i for i in range(len(self.signature.parameters)) if i not in self.out_idx]
        absent = [i for i, arg in zip(positions, args, strict=False) if arg is None and i in self.unused]
        if absent and len(args) == len(positions):
            # They are made like outputs, and not returned.
            args = [arg for i, arg in zip(positions, args, strict=True) if i not in absent]
            return bind(self.signature, [*self.out_idx, *absent], args, like)
        return bind(self.signature, self.out_idx, args, like)


def _on_npu(array: np.ndarray) -> Any:
    """A copy as an "npu" tensor, if torch is installed."""
    if not importlib.util.find_spec("torch"):
        return array
    torch = importlib.import_module("torch")
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="npu")
    np.copyto(as_numpy(tensor), array)  # type: ignore[arg-type]
    return tensor


def _compile(func: Any, out_idx: api.OutIdx, options: Options) -> NpuKernel:
    func = as_prim_func(func)
    kernel = api.new_kernel(NpuKernel, func, options, out_idx)
    used = variables(func.body)
    kernel.unused = frozenset(i for i, p in enumerate(func.params) if tirx.is_buffer_var(p) and p not in used)
    return kernel


class _Factory(api.JitFactory):
    def compile(self, func: Any, options: Options) -> Kernel:
        return _compile(func, self.out_idx, options)


def _check(target: Any, others: dict[str, Any]) -> None:
    other_branch.refuse("compile keyword", *others)
    other_branch.refuse("target", target)
    if unknown := others.keys() - _IGNORED:
        raise CompileError(f"there is no option {min(unknown)!r}", hint="use out_idx, target or pass_configs")
    if target is not None and target not in _TARGETS:
        raise CompileError(f"the target {target!r} cannot be simulated", hint='use target="npuir"')


@user_facing
def compile(
    func: Any,
    out_idx: api.OutIdx = None,
    execution_backend: Any = None,
    target: Any = "npuir",
    target_host: Any = None,
    verbose: bool = False,
    pass_configs: api.PassConfigs = None,
    **others: Any,
) -> NpuKernel:
    _check(target, others)
    return _compile(func, out_idx, make_options(None, pass_configs))


@user_facing
def jit(
    func: Any = None,
    *,
    out_idx: api.OutIdx = None,
    target: Any = "npuir",
    pass_configs: api.PassConfigs = None,
    **others: Any,
) -> Any:
    _check(target, others)
    if func is None:
        return functools.partial(jit, out_idx=out_idx, pass_configs=pass_configs)
    if isinstance(func, tirx.PrimFunc):
        return compile(func, out_idx, pass_configs=pass_configs)
    return _Factory(func, out_idx, None, pass_configs)


@user_facing
def lower(func: Any, target: Any = "auto", *_: Any, **__: Any) -> str:
    """HIVM for Huawei's compiler to plan, as TileLang-Ascend's own `lower` gives."""
    _check(target, {})
    return api.lower(func, planned=False)
