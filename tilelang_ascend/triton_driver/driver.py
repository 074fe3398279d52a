"""Triton's driver for one simulated device."""

from __future__ import annotations

import contextvars
import math
import operator
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import triton
from triton.backends.ascend import driver as ascend
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from ascend_sim import UnsupportedError
from ascend_sim.chips import Chip
from tilelang_ascend.errors import user_facing, warn
from tilelang_ascend.options import get_chip
from tilelang_ascend.runtime import npu_graph
from tilelang_ascend.runtime.launch_log import logged_launch, predicted_ms
from tilelang_ascend.triton_driver.backend import default_options

if TYPE_CHECKING:
    from ascend_sim.ttir.kernel import TritonKernel

COMPARE_VARIABLE = "TILELANG_ASCEND_TRITON_COMPARE"

# False while the autotuner tries a configuration: only the one that it picks hands back any values.
_compare: contextvars.ContextVar[bool | None] = contextvars.ContextVar("compare", default=None)


class DeviceUtils:
    """What programs ask of Triton-Ascend's `NPUUtils`."""

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """The module, the function, and the registers used and spilled."""
        return name, binary.decode(), 0, 0

    def get_device_properties(self, device: Any) -> dict[str, int]:
        chip = get_chip()
        return {"max_shared_mem": 1, "num_aicore": chip.cube_cores, "num_vectorcore": chip.vector_cores}

    def get_arch(self) -> str:
        return get_chip().target

    def get_aicore_num(self) -> int:
        return get_chip().cube_cores

    def get_aivector_core_num(self) -> int:
        return get_chip().vector_cores

    def set_device_limit(self, *args: Any) -> None:
        pass


class KernelLauncher:
    """Triton makes one before each launch of a kernel that has no module yet, and then keeps it."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata
        names = getattr(getattr(source, "fn", None), "arg_names", None)
        self._parameters = [
            (names[key] if names and isinstance(key, int) else str(key), type)
            for key, type in source.signature.items()
        ]
        self._kernels: dict[str, TritonKernel] = {}

    @user_facing
    def __call__(self, *launch: Any) -> None:
        x, y, z, _, hivm, _, details, enter_hook, exit_hook, *given = launch
        if len(given) != len(self._parameters):
            raise TypeError(f"the kernel takes {len(self._parameters)} arguments, not {len(given)}")
        constants = getattr(self._source, "constants", {})
        passed = [
            (*each, arg)
            for each, arg in zip(self._parameters, given, strict=True)
            if each[0] not in constants
        ]
        # `triton.reinterpret` wraps a tensor.
        pointers = {name: getattr(arg, "base", arg) for name, type, arg in passed if type.startswith("*")}
        _require_one_device(pointers)
        grid = _checked_grid(x, y, z)
        if enter_hook is not None:
            enter_hook(details)
        if min(grid) > 0:
            npu_graph.step(lambda: self._launch(hivm, passed, grid), list(pointers.values()))
        if exit_hook is not None:
            exit_hook(details)

    def _launch(self, hivm: str, passed: Sequence[tuple[str, str, Any]], grid: Sequence[int]) -> None:
        from tilelang_ascend.runtime import host_tensors

        args = [host_tensors.of(name, arg) if type.startswith("*") else arg for name, type, arg in passed]
        compare = True if os.environ.get(COMPARE_VARIABLE) == "always" else _compare.get()
        with logged_launch(self._metadata.kernel_name):
            findings = self._kernel(get_chip(), hivm).launch(args, grid, host_tensors.at_address, compare)
        for finding in findings:
            warn(str(finding))

    def _kernel(self, chip: Chip, hivm: str) -> TritonKernel:
        from ascend_sim.ttir.kernel import TritonKernel

        kernel = self._kernels.get(chip.name)
        if kernel is None:
            # Triton's cache in memory takes no note of the target, so the chip may have changed since.
            if not chip.is_a(self._metadata.target.arch):
                defaults = default_options(self._metadata.target.arch)
                options = {
                    name: tuple(value) if isinstance(value, list) else value
                    for name, value in self._metadata._asdict().items()
                    if name not in defaults or value != defaults[name]
                }
                hivm = triton.compile(self._source, options=options).asm["hivm"]
            kernel = self._kernels[chip.name] = TritonKernel(self._metadata.generic_ttir, hivm, chip)
        return kernel


def _checked_grid(*sizes: Any) -> list[int]:
    try:
        grid = list(map(operator.index, sizes))
    except TypeError:
        raise TypeError(f"the grid {sizes} must hold integers. triton.cdiv divides and rounds up") from None
    if min(grid) < 0:
        raise ValueError(f"the grid {tuple(grid)} has a negative size")
    return grid


def _require_one_device(pointers: Mapping[str, Any]) -> None:
    """Plain CPU tensors are welcome. One among "npu" tensors was forgotten, and a card could not read it."""
    places = {name: getattr(arg, "is_npu", None) for name, arg in pointers.items()}
    if any(places.values()):
        for name in (name for name, is_npu in places.items() if is_npu is False):
            raise ValueError(f"Pointer argument {name} cannot be accessed from Triton (cpu tensor?)")


class SimulatorDriver(DriverBase):
    utils = DeviceUtils()
    launcher_cls = KernelLauncher

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_target(self) -> Any:
        return GPUTarget("npu", get_chip().target, 0)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        pass

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_benchmarker(self) -> Callable[..., Any]:
        return _bench_configuration

    def get_device_interface(self) -> Any:
        return sys.modules["torch"].npu

    def get_empty_cache_for_benchmark(self) -> Any:
        return sys.modules["torch"].empty(0)


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The predicted milliseconds of the kernels that `fn` launches. One run stands for all repeats."""
    for tensor in grad_to_none or ():
        tensor.grad = None
    time_ms = predicted_ms(fn)
    if quantiles is not None:
        return [time_ms] * len(quantiles) if len(quantiles) > 1 else time_ms
    return [time_ms] if return_mode == "all" else time_ms


def _bench_configuration(fn: Callable[[], Any], quantiles: Sequence[float] | None = None, **_: Any) -> Any:
    """For the autotuner. A configuration that is too long to simulate would hardly be the fastest."""
    token = _compare.set(False)
    try:
        return do_bench(fn, quantiles=quantiles)
    except UnsupportedError as error:
        if "raise the limit with max_instructions" not in error.message:
            raise
        warn(f"the autotuner skips a configuration: {error}")
        return [math.inf] * len(quantiles) if quantiles else math.inf
    finally:
        _compare.reset(token)


def do_bench_npu(fn: Callable[[], Any], *args: Any, **kwargs: Any) -> float:
    """In microseconds, as Triton-Ascend's is."""
    return predicted_ms(fn) * 1000


def install() -> None:
    known = triton.backends.backends
    known["ascend"] = triton.backends.Backend(known["ascend"].compiler, SimulatorDriver)
    triton.runtime.driver.set_active(SimulatorDriver())
    ascend.NPUUtils = DeviceUtils
    triton.testing.do_bench, triton.testing.do_bench_npu = do_bench, do_bench_npu
