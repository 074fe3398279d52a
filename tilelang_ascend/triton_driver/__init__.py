"""Plugs the simulator into Triton-Ascend, as its driver and the last stage of its back end.

Nothing here imports TVM. `ascend_sim.ttir` runs and judges each launch.

backend    from Triton IR to HIVM, with Huawei's adapter and compiler
locations  keeps the user's line on every op
overflow   says which values fill a memory
driver     the device, and the launch of a compiled kernel
"""

from __future__ import annotations

from typing import Any

from tilelang_ascend.errors import CompileError


def install() -> None:
    import triton

    if "ascend" not in getattr(getattr(triton, "backends", None), "backends", ()):
        # Not an error yet: torch imports whatever Triton it finds, in programs that never use it.
        triton.runtime.driver.set_active(_WrongTriton(triton.__version__))
        return
    from tilelang_ascend.triton_driver import backend, driver

    backend.install()
    driver.install()


class _WrongTriton:
    def __init__(self, version: str) -> None:
        self._version = version

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise CompileError(
            f"this is stock Triton {self._version}, which cannot compile for Ascend. Huawei's triton-ascend "
            "installs under the same name, so an environment can hold only one of the two",
            hint="pip uninstall -y triton triton-ascend, and then install the 'triton' extra of "
            "tilelang-ascend-sim: pip install '.[triton]'",
        )
