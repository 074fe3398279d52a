"""A real TVM module for the Relax VM, which links nothing else.

Each kernel becomes an LLVM stub that calls back into the simulator, and carries its own Program.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import tvm
from tvm import ir, tirx

from tilelang_ascend.runtime.archive import from_text
from tilelang_ascend.runtime.kernel import Kernel

_LAUNCH = "ascend.launch"


@functools.lru_cache(maxsize=1024)
def _kernel(program: str) -> Kernel:
    return Kernel(*from_text(program))


def _launch(program: str, *args: Any) -> None:
    _kernel(str(program))(*args)


def link(kernels: Mapping[str, tuple[tirx.PrimFunc, str]], host: Mapping[str, tirx.PrimFunc]) -> Any:
    """`kernels` has each function and its compiled form as text. `host` has the VM's own shape functions."""
    tvm.register_global_func(_LAUNCH, _launch, override=True)
    functions = {name: func.without_attr("target") for name, func in host.items()}
    for name, (func, program) in kernels.items():
        call = tirx.call_packed(_LAUNCH, ir.StringImm(program), *func.params)
        stub = tirx.PrimFunc(func.params, tirx.Evaluate(call))
        functions[name] = stub.with_attr({"global_symbol": name, "s_tir": True})
    return tirx.build(tvm.IRModule(functions), target="llvm")
