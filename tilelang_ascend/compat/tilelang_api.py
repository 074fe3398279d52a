"""What `import tilelang` provides, module by module."""

from __future__ import annotations

import importlib
import logging
import os
from pathlib import Path
from typing import Any

import tvm

import tilelang_ascend
from tilelang_ascend import language
from tilelang_ascend.compat import carver, host, profiler
from tilelang_ascend.errors import CompileError
from tilelang_ascend.language.control import OTHER_BRANCH
from tilelang_ascend.language.dtypes import dtype_name
from tilelang_ascend.options import PassConfigKey, get_chip
from tilelang_ascend.runtime import cache


class NPUUtils:
    """The simulated chip, as the driver would describe it."""

    @classmethod
    def get(cls) -> NPUUtils:
        return cls()

    def get_arch(self) -> str:
        return get_chip(None).target

    def get_aicore_num(self) -> int:
        return get_chip(None).cube_cores

    get_aicube_core_num = get_aicore_num

    def get_aivector_core_num(self) -> int:
        return get_chip(None).vector_cores

    def get_device_num(self) -> int:
        return 1


class AscendArch:
    """Core counts and capacities, for scripts that size their own tiles."""

    def __init__(self, chip_name: str | None = None) -> None:
        is_family = chip_name in ("Ascend910B", "Ascend950")  # these name no single chip
        self.chip = chip = get_chip(None if is_family else chip_name)
        self.name = self.chip_name = chip.target
        self.compute_max_core = self.aicube_core_num = chip.cube_cores
        self.aivector_core_num = chip.vector_cores
        self.ub_cap, self.l1_cap, self.l2_cache_size_bytes = chip.ub_bytes, chip.l1_bytes, chip.l2_bytes
        self.l0a_cap, self.l0b_cap, self.l0c_cap = chip.l0a_bytes, chip.l0b_bytes, chip.l0c_bytes


class _PassConfigKeys:
    """`tilelang.PassConfigKey`. A key that is not ours is passed on, for `pass_configs` to warn of."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("TL_ASCEND_"):
            raise CompileError(f"PassConfigKey.{name}: {OTHER_BRANCH[0]}", hint=OTHER_BRANCH[1])
        if not name.isupper():
            raise AttributeError(name)
        return PassConfigKey.__members__.get(name, name.lower().replace("_", ".", 1))


def next_power_of_2(x: int) -> int:
    return 1 << (x - 1).bit_length()


def set_log_level(level: int | str) -> None:
    logging.getLogger("tilelang").setLevel(level.upper() if isinstance(level, str) else level)


def set_cache_dir(cache_dir: str | Path) -> None:
    os.environ["TILELANG_CACHE_DIR"] = str(cache_dir)


def enable_cache() -> None:
    os.environ["TILELANG_DISABLE_CACHE"] = "0"


def disable_cache() -> None:
    os.environ["TILELANG_DISABLE_CACHE"] = "1"


def autotune(*args: Any, **kwargs: Any) -> Any:
    return tilelang_ascend.autotune(*args, **kwargs)


def map_torch_type(dtype: str) -> Any:
    return getattr(importlib.import_module("torch"), dtype_name(dtype))


def _names(*things: Any, **more: Any) -> dict[str, Any]:
    return {thing.__name__: thing for thing in things} | more


_KEYS = _names(PassConfigKey=_PassConfigKeys())
_MATH = _names(next_power_of_2, cdiv=language.ceildiv)
_SWITCHES = _names(enable_cache, disable_cache, is_cache_enabled=cache.is_enabled)
_TENSORS = _names(profiler.TensorSupplyType, profiler.torch_assert_close, map_torch_type)
_ARCH = _names(AscendArch, get_ascend_device_name=NPUUtils().get_arch)
_TEMPLATES = {name: value for name, value in vars(carver).items() if name.endswith("Template")}
_BENCH = _names(profiler.do_bench, profiler.do_bench_npu)

MODULES: dict[str, Any] = {
    "tilelang": {
        **_names(host.compile, host.jit, host.lower, autotune, set_log_level, tvm, tvm.DataType),
        **_names(profiler.Profiler, profiler.TensorSupplyType, JITKernel=host.NpuKernel),
        **_KEYS,
        **_MATH,
        **_SWITCHES,
        "__version__": "0.1.0+sim",
    },
    "tilelang.autotuner": _names(autotune),
    "tilelang.cache": _names(set_cache_dir, get_cache_dir=cache.folder, clear_cache=cache.clear) | _SWITCHES,
    "tilelang.carver": _TEMPLATES,
    "tilelang.carver.template": _TEMPLATES,
    "tilelang.engine": _names(host.lower),
    "tilelang.engine.lower": _names(host.lower),
    "tilelang.env": _SWITCHES,
    "tilelang.jit": _names(host.compile, host.jit, JITKernel=host.NpuKernel),
    "tilelang.jit.jit_npu": _names(JitKernel_NPU=host.NpuKernel),
    "tilelang.language": language,
    "tilelang.math": _MATH,
    "tilelang.profiler": _names(profiler.Profiler, profiler.TensorSupplyType) | _BENCH,
    "tilelang.profiler.bench": _BENCH,
    "tilelang.testing": _names(profiler.torch_assert_close),
    "tilelang.transform": _KEYS,
    "tilelang.transform.pass_config": _KEYS,
    "tilelang.utils": _names(NPUUtils) | _TENSORS | _ARCH,
    "tilelang.utils.npu_arch": _ARCH,
    "tilelang.utils.npu_utils": _names(NPUUtils),
    "tilelang.utils.tensor": _TENSORS,
}
