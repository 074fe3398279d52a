"""Run a candidate on data, with all checks on, and compare it with the user's reference."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilelang_ascend.errors import ArgumentError, warn
from tilelang_ascend.runtime.arrays import as_list, as_numpy, is_torch, new_output
from tilelang_ascend.runtime.kernel import Kernel

_MOST_CANCELLED = 0.01


@dataclass(frozen=True)
class ResultCheck:
    ref_prog: Callable[..., Any] | None
    supply_prog: Callable[..., Sequence[Any]] | None
    supply_type: Any
    manual_check_prog: Callable[..., Any] | None
    rtol: float
    atol: float
    max_mismatched_ratio: float | None

    def inputs(self, kernel: Kernel, config: Mapping[str, Any]) -> list[Any]:
        if self.supply_prog is not None:
            wants_config = "config" in inspect.signature(self.supply_prog).parameters
            return list(self.supply_prog(list(kernel.inputs), **({"config": config} if wants_config else {})))
        return kernel.random_inputs(getattr(self.supply_type, "name", self.supply_type or "Auto"))

    def failure(self, kernel: Kernel, config: Mapping[str, Any]) -> str:
        """Why the kernel's result is wrong, or nothing. A fault in the kernel is raised."""
        inputs = self.inputs(kernel, config)
        originals = [
            x.clone() if is_torch(x) else x.copy() if isinstance(x, np.ndarray) else x for x in inputs
        ]
        ours = as_list(kernel(*inputs))
        if self.ref_prog is None:
            return ""
        theirs = as_list(self._reference(self.ref_prog, originals))
        if not ours:  # without out_idx, the results are in the arguments that the kernel writes
            written = [i for i, parameter in enumerate(kernel.inputs) if parameter.written]
            ours, theirs = [inputs[i] for i in written], theirs or [originals[i] for i in written]
        if self.manual_check_prog is not None:
            try:
                return (
                    "manual_check_prog returned False"
                    if self.manual_check_prog(ours, theirs) is False
                    else ""
                )
            except AssertionError as error:
                return f"manual_check_prog failed: {' '.join(str(error).split())[:200]}"
        if len(ours) != len(theirs):
            raise ArgumentError(f"ref_prog gives {len(theirs)} results, but the kernel gives {len(ours)}")
        return next(filter(None, map(self._difference, ours, theirs)), "")

    def _reference(self, ref_prog: Callable[..., Any], inputs: list[Any]) -> Any:
        """If the reference refuses the made-up NumPy arrays, `inputs` gets tensors in their place."""
        try:
            return ref_prog(*inputs)
        except (TypeError, AttributeError):
            if self.supply_prog is not None or "torch" not in sys.modules:
                raise
        for position, array in enumerate(inputs):
            if isinstance(array, np.ndarray):
                inputs[position] = new_output(array.shape, array.dtype.name, sys.modules["torch"].empty(0))
                np.copyto(as_numpy(inputs[position]), array)  # type: ignore[arg-type]
        return ref_prog(*inputs)

    def _difference(self, ours: Any, theirs: Any) -> str:
        actual, expected = (
            np.asarray(x if (a := as_numpy(x)) is None else a, np.float64) for x in (ours, theirs)
        )
        if actual.squeeze().shape != expected.squeeze().shape:
            return f"its result has the shape {actual.shape}, and the reference's {expected.shape}"
        actual, expected = actual.squeeze(), expected.squeeze()
        wrong = ~np.isclose(actual, expected, self.rtol, self.atol, equal_nan=True)
        summary = f"{wrong.sum()} of {wrong.size} elements differ from the reference"
        if not wrong.any():
            return ""
        if self.max_mismatched_ratio is None:
            # Where terms cancel, rounding errors are those of a typical result, and not of this one.
            finite = expected[np.isfinite(expected)]
            slack = self.rtol * np.sqrt(np.sum(finite**2) / max(finite.size, 1))
            is_rounding = np.allclose(actual, expected, self.rtol, self.atol + slack, equal_nan=True)
            return "" if is_rounding and wrong.mean() <= _MOST_CANCELLED else summary
        if wrong.mean() > self.max_mismatched_ratio:
            return summary
        warn(f"{summary}, which max_mismatched_ratio={self.max_mismatched_ratio:g} allows")
        return ""
