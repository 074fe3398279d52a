"""`tilelang.compile`, `jit` and `lower`, with the arguments and the kernel methods of TileLang-Ascend."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ascend_sim.chips import DEFAULT_CHIP
from tilelang_ascend import api
from tilelang_ascend.analysis.indices import variables
from tilelang_ascend.ascendc_pto.targets import for_target
from tilelang_ascend.build import as_prim_func
from tilelang_ascend.compat import card, dialects, mainline_calls, pointers
from tilelang_ascend.compat.dialect_table import DIALECTS
from tilelang_ascend.compat.profiler import Profiler, TensorSupplyType, on_npu
from tilelang_ascend.errors import ArgumentError, CompileError, user_facing, warn
from tilelang_ascend.mainline.hints import pass_configs_of
from tilelang_ascend.mainline.tensors import packed_parameters
from tilelang_ascend.options import Options, get_chip, make_options
from tilelang_ascend.runtime import npu_graph
from tilelang_ascend.runtime.arguments import BoundCall, bind
from tilelang_ascend.runtime.kernel import Kernel
from tilelang_ascend.runtime.npu.toolkit import chip_for
from tilelang_ascend.tile_ir.annotations import KernelNotes
from tilelang_ascend.tracing.dialect import Dialect

_TARGETS = ("auto", *dict.fromkeys(target for dialect in DIALECTS.values() for target in dialect.targets))
# These choose how a binary is built and launched, which has no counterpart here.
_IGNORED = {"execution_backend", "target_host", "verbose", "debug_root_path", "compile_flags"}
# TileLang-Ascend's names for the generations, by a part of the device's name.
_PLATFORMS = {"910B": "A2", "910_93": "A3", "910C": "A3", "950": "A5", "910_95": "A5", "910": "A2"}


class NpuKernel(Kernel):
    unused: frozenset[int] = frozenset()
    """The positions of the tensors that the kernel never touches, for which a call may pass None."""
    packed: Mapping[int, str] | None = None
    """For mainline's kernels, the positions of the tensors that are passed as bytes, and their dtypes."""
    twin: Callable[[frozenset[int]], NpuKernel] | None = None
    """If its dialect passes bare addresses: gives the kernel that takes these tensors flat."""

    @user_facing
    def __call__(self, *args: Any) -> Any:
        positions = [i for i in range(len(self.signature.parameters)) if i not in self._made]
        if self.twin and len(args) >= len(positions):
            if len(args) > len(positions):
                name = self.signature.name
                warn(f"{name} takes {len(positions)} arguments, so it neither reads nor writes the rest")
            given = dict(zip(positions, args, strict=False))
            if misfits := pointers.misfits(self.signature, given):
                return self.twin(misfits)(*pointers.flattened(given, misfits))
            args = args[: len(positions)]
        if self.packed and len(args) == len(positions):
            pairs = zip(positions, args, strict=True)
            args = tuple(mainline_calls.as_bytes(x) if i in self.packed else x for i, x in pairs)
        result = npu_graph.step(functools.partial(super().__call__, *args), args)
        if self.packed and self.out_idx:
            return mainline_calls.as_declared(result, [self.packed.get(i) for i in self.out_idx])
        return result

    @property
    def mlir_content(self) -> str:
        return self.get_kernel_source()

    kernel_source = mlir_content

    @property
    def config(self) -> Any:
        return (self.tuner_result or {}).get("config")

    @property
    def latency(self) -> Any:
        return (self.tuner_result or {}).get("latency")

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        return Profiler(self, tensor_supply_type)

    def random_inputs(self, kind: str = "Auto") -> list[Any]:
        return [on_npu(x) if isinstance(x, np.ndarray) else x for x in super().random_inputs(kind)]

    def benchmark(self, *args: Any, **kwargs: Any) -> float:
        """Predicted milliseconds, on random inputs."""
        return self.get_profiler().do_bench()

    def bind(self, args: Sequence[Any]) -> BoundCall:
        # Outputs are "npu" tensors, also when no input shows what they should be.
        like = None if any(hasattr(arg, "shape") for arg in args) else on_npu(np.zeros(1))
        positions = [i for i in range(len(self.signature.parameters)) if i not in self._made]
        absent = [i for i, arg in zip(positions, args, strict=False) if arg is None and i in self.unused]
        if absent and len(args) == len(positions) and self.packed is not None:
            given = dict(zip(positions, args, strict=True))
            args = list((given | mainline_calls.stand_ins(self.signature, given, absent)).values())
        elif absent and len(args) == len(positions):
            # They are made like outputs, and not returned.
            args = [arg for i, arg in zip(positions, args, strict=True) if i not in absent]
            return bind(self.signature, [*self._made, *absent], args, like)
        return bind(self.signature, self._made, args, like)


def _for_target(source: Any, target: Any) -> tirx.PrimFunc:
    func = as_prim_func(source)
    if target == "cuda" and not _is_mainline(func):
        raise CompileError("the target 'cuda' cannot be simulated for a kernel in this dialect")
    return for_target(func, target)


def _is_mainline(func: tirx.PrimFunc) -> bool:
    dialect = DIALECTS.get(KernelNotes.of(func).dialect)
    return dialect is not None and dialect.is_mainline


def _options(func: tirx.PrimFunc | None, chip: Any, pass_configs: api.PassConfigs) -> Options:
    is_mainline = dialects.of_caller().is_mainline if func is None else _is_mainline(func)
    return make_options(chip, pass_configs_of(func, pass_configs) if is_mainline else pass_configs)


def _compile(func: Any, out_idx: api.OutIdx, workspace_idx: api.OutIdx, options: Options) -> NpuKernel:
    func = as_prim_func(func)
    kernel = api.new_kernel(NpuKernel, func, options, out_idx, workspace_idx)

    @functools.cache
    def twin(flat: frozenset[int]) -> NpuKernel:
        twin_func = pointers.with_flat_parameters(func, flat)
        return api.new_kernel(NpuKernel, twin_func, options, out_idx, workspace_idx).placed(card.device())

    kernel.twin = twin if dialects.of_caller().passes_addresses else None
    kernel.packed = packed_parameters(func) if _is_mainline(func) else None
    used = variables(func.body)
    kernel.unused = frozenset(i for i, p in enumerate(func.params) if tirx.is_buffer_var(p) and p not in used)
    return kernel


class _Factory(api.JitFactory):
    target: Any = "auto"

    @property
    def __jit_impl__(self) -> _Factory:
        """Where TileLang-Ascend keeps the decorator's options. Kernels read their target there."""
        return self

    @user_facing
    def compile(self, *args: Any, **kwargs: Any) -> Kernel:
        """Mainline runs a factory once for each set of arguments, so programs call it at each launch."""
        try:
            key = api.arguments_key("", {"": args} | kwargs), self.factory, repr(get_chip(None))
        except ArgumentError:  # They include a tensor, or something else that can change.
            return super().compile(*args, **kwargs)
        if (kernel := self._by_arguments.get(key)) is None:
            kernel = super().compile(*args, **kwargs)
            if isinstance(kernel, NpuKernel) and kernel.packed is not None:
                self._by_arguments[key] = kernel
        return kernel

    @functools.cached_property
    def _by_arguments(self) -> dict[Any, Kernel]:
        return {}

    def eager_dialect(self, language: Any) -> Dialect | None:
        return super().eager_dialect(language) or dialects.of_eager(self._function)

    def options(self, func: tirx.PrimFunc | None = None) -> Options:
        return _options(func, chip_for(self.device, self.chip), self.pass_configs)

    def built(self, func: Any, options: Options) -> Kernel:
        func = _for_target(func, self.target)
        return _compile(func, self.out_idx, self.workspace_idx, options)


def determine_platform(platform: str = "auto") -> str:
    """A2, A3 or A5. It asks `torch.npu`, which tests replace."""
    if platform != "auto" or (platform := os.environ.get("TL_PLATFORM", "")):
        return platform
    npu = importlib.import_module("torch").npu
    return _platform_of(npu.get_device_properties(npu.current_device()).name if npu.is_available() else "")


def _platform_of(device: str) -> str:
    return next((platform for part, platform in _PLATFORMS.items() if part in device.upper()), "A3")


def _chip(target: Any, others: dict[str, Any]) -> str | None:
    """Check the options. Returns the chip that `platform` asks for, if the simulated one will not do."""
    if unknown := others.keys() - _IGNORED - {"platform"}:
        hint = "use out_idx, workspace_idx, target, platform or pass_configs"
        raise CompileError(f"there is no option {min(unknown)!r}", hint=hint)
    if target is not None and target not in _TARGETS:
        raise CompileError(f"the target {target!r} cannot be simulated", hint=f"use {', '.join(_TARGETS)}")
    platform = others.get("platform", "auto")
    if platform not in ("auto", *_PLATFORMS.values()):
        raise CompileError(f"there is no platform {platform!r}", hint="use A2, A3, A5 or auto")
    wanted = {"A5": "Ascend950PR"}.get(platform, DEFAULT_CHIP)  # A2 and A3 run the same code.
    return None if platform == "auto" or get_chip(wanted).toolchain == get_chip(None).toolchain else wanted


@user_facing
def compile(func: Any, *args: Any, **options: Any) -> NpuKernel:
    order = dialects.of_caller().compile_order.split() if args[1:] else ["out_idx"]
    if len(args) > len(order) or options.keys() & set(order[: len(args)]):
        raise CompileError(f"after the function, compile takes each of {', '.join(order)} once")
    return _compile_by_keyword(func, **dict(zip(order, args, strict=False)), **options)


def _compile_by_keyword(
    func: Any,
    out_idx: api.OutIdx = None,
    workspace_idx: api.OutIdx = None,
    target: Any = "auto",
    pass_configs: api.PassConfigs = None,
    **others: Any,
) -> NpuKernel:
    options = _options(as_prim_func(func), _chip(target, others), pass_configs)
    return _compile(_for_target(func, target), out_idx, workspace_idx, options).placed(card.device())


@user_facing
def jit(
    func: Any = None,
    *,
    out_idx: api.OutIdx = None,
    workspace_idx: api.OutIdx = None,
    target: Any = "auto",
    pass_configs: api.PassConfigs = None,
    **others: Any,
) -> Any:
    chip = _chip(target, others)

    @user_facing
    def decorate(func: Any) -> Any:
        if isinstance(func, tirx.PrimFunc):
            return _compile_by_keyword(func, out_idx, workspace_idx, target, pass_configs, **others)
        factory = _Factory(dialects.settled(func), out_idx, chip, pass_configs, workspace_idx, card.device())
        factory.target = target
        return factory

    return decorate if func is None else decorate(func)


class _Artifact(str):
    """The npuir branch returns the text, and the ascendc_pto branch an object that holds it."""

    @property
    def kernel_source(self) -> str:
        return str(self)


@user_facing
def lower(func: Any, target: Any = "auto", *_: Any, platform: str = "auto", **__: Any) -> str:
    """HIVM for Huawei's compiler to plan, as TileLang-Ascend's own `lower` gives."""
    func = _for_target(func, target)
    return _Artifact(api.lower(func, planned=False, chip=_chip(target, {"platform": platform})))
