"""The project's examples, at their small sizes that the tiles do not divide.

An example of one kernel has a `problem()`. One of several has a `workload()`, and gives a case for each
launch, with a name such as `moe.route`.
"""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import tilelang_ascend as tla
from ascend_sim.chips import get_chip
from tilelang_ascend.probes.case import Case


def names(chip: str) -> list[str]:
    """An example that names its chip runs only on chips that take the same code."""
    found = []
    for path in sorted(_folder().glob("*.py")):
        text = path.read_text(encoding="utf-8")
        if "\nCHIP =" in text and get_chip(_load(path.stem).CHIP).toolchain != get_chip(chip).toolchain:
            continue
        if "\ndef problem(" in text:
            found.append(path.stem)
        elif "\ndef workload(" in text:
            found += [f"{path.stem}.{name}" for name in re.findall(r"@T.prim_func\s+def (\w+)", text)]
    return found


def module_of(name: str) -> ModuleType:
    return _load(name.partition(".")[0])


def _folder() -> Path:
    """A wheel carries the examples inside the package, and a checkout has them beside it."""
    package = Path(__file__).parents[1]
    return package / "_examples" if (package / "_examples").is_dir() else package.parent / "examples"


@functools.cache
def _load(name: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"examples.{name}", _folder() / f"{name}.py")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def case(name: str, chip: str) -> Case:
    if "." in name:
        return _launches(name.partition(".")[0], chip)[name]
    module = module_of(name)
    func, inputs = module.problem(**module.RAGGED)
    return Case(func, inputs, out_idx=[-1], description=f"examples/{name}.py with {module.RAGGED}")


@functools.cache
def _launches(example: str, chip: str) -> dict[str, Case]:
    """Run the example, since each kernel's inputs come from the one before."""
    module, cases = module_of(example), {}

    def compile_(func: Any, out_idx: list[int]) -> Callable[..., Any]:
        kernel = tla.compile(func, out_idx=out_idx, chip=chip)
        name = kernel.signature.name

        def launch(*inputs: Any) -> Any:
            description = f"{name} of examples/{example}.py with {module.RAGGED}"
            cases[f"{example}.{name}"] = Case(func, inputs, out_idx, description=description)
            return kernel(*inputs)

        return launch

    run, inputs = module.workload(**module.RAGGED)
    run(*inputs, compile=compile_)
    return cases
