"""A compiled kernel, which runs on the simulator."""

from __future__ import annotations

import contextlib
import functools
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import ascend_sim
from ascend_target.chips import Chip, chip_names
from tilelang_ascend.errors import ArgumentError, CompileError, user_facing, warn
from tilelang_ascend.options import get_chip
from tilelang_ascend.runtime import archive, blanks, sizes
from tilelang_ascend.runtime.arguments import BoundCall, bind, bind_scalars, random_arguments
from tilelang_ascend.runtime.launch_log import logged_launch, note_unwritten
from tilelang_ascend.runtime.overlaps import Overlap
from tilelang_ascend.runtime.program import Parameter, Program

if TYPE_CHECKING:
    from ascend_sim import Profile


class Kernel:
    """What `compile`, `jit` and `load` return. Call it with NumPy arrays or torch tensors."""

    def __init__(
        self,
        program: Program,
        chip: Chip,
        out_idx: int | Sequence[int] | None = None,
        as_written: Program | Callable[[], Program] | None = None,
    ) -> None:
        """`as_written` is the unoptimised kernel, or compiles it. Only overlapping arguments need it."""
        self._as_written = as_written
        self._program = program
        self._chip = chip
        self._out_idx = _output_positions(program, out_idx)
        self._tuner_result: dict[str, Any] | None = None

    def __repr__(self) -> str:
        parameters = ", ".join(map(str, self._program.parameters))
        return f"<Kernel {self._program.name}({parameters}) for {self._chip.name}>"

    @user_facing
    def __call__(self, *args: Any) -> Any:
        """Simulate with all checks on. Returns what `out_idx` names: one array, a list, or None."""
        outputs = self._run(self._bind(args))
        return outputs[0] if len(outputs) == 1 else outputs or None

    def _run(self, call: BoundCall) -> list[Any]:
        if call.blocks > 0:
            with self._checked(call) as arguments, logged_launch(self._program.name):
                options = {**self._launch(call), "outputs": self._out_idx}
                result = ascend_sim.run(self._program.hivm, *arguments, **options)
            for finding in result.warnings:
                warn(str(finding))
                if finding.kind == "uninitialized":
                    note_unwritten(uuid.uuid4(), f"{self._program.name}: {finding.message}")
        return [call.outputs[i] for i in self._out_idx]

    @user_facing
    def profile(self, *args: Any) -> Profile:
        """Simulate a call, and return its predicted timing."""
        call = self._bind(args)
        with self._checked(call) as arguments:
            return ascend_sim.profile(self._program.hivm, *arguments, **self._launch(call))

    @user_facing
    def estimate(self, /, **named: float) -> Profile:
        """Predicted timing with no data and no arithmetic. Dynamic sizes and scalars go by name."""
        call = bind_scalars(self._program, named)
        return ascend_sim.estimate(self._program.hivm, *call.arguments, **self._launch(call))

    def get_kernel_source(self) -> str:
        """The planned HIVM text."""
        return self._program.hivm

    def get_tuner_result(self) -> dict[str, Any]:
        """From `autotune`: the `config`, its predicted `latency` in milliseconds, and all `trials`."""
        if self._tuner_result is None:
            raise ArgumentError(f"{self._program.name} was not tuned", hint="leave the tuned arguments out")
        return self._tuner_result

    @property
    def inputs(self) -> tuple[Parameter, ...]:
        """The parameters that a call passes, each with a `name`, a `dtype` and a `shape`."""
        return tuple(p for i, p in enumerate(self._program.parameters) if i not in self._out_idx)

    def random_inputs(self, kind: str = "Auto") -> list[Any]:
        """Seeded arguments for a call. `kind` is Auto, Uniform, Normal, Integer, Zero or One."""
        return random_arguments(self.inputs, kind)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the kernel to one file, which `load` reads without TVM."""
        may_overlap = any(parameter.written for parameter in self.inputs)
        as_written = self._unoptimised() if may_overlap else None
        archive.write(path, archive.Archive(self._program, self._chip, self._out_idx, as_written))

    def as_torch_op(self, name: str) -> Any:
        """Register the kernel as the custom op `namespace::name`, which `torch.compile` can trace."""
        import torch

        from tilelang_ascend.frontends.pytorch.custom_op import register

        def launch(*args: Any) -> list[Any]:
            return self._run(bind(self._program, self._out_idx, args, like=torch.empty(0)))

        return register(name, self._program, self._out_idx, launch)

    def _bind(self, args: Sequence[Any]) -> BoundCall:
        return bind(self._program, self._out_idx, args)

    def _unoptimised(self) -> Program | None:
        if callable(self._as_written):
            self._as_written = self._as_written()
        return self._as_written

    @contextlib.contextmanager
    def _checked(self, call: BoundCall) -> Iterator[list[Any]]:
        """Surrounds a launch on data. Gives its arguments, masked where they hold nothing yet."""
        arguments = list(call.arguments)
        for i in call.outputs:
            if self._program.parameters[i].read:
                arguments[i] = np.ma.MaskedArray(arguments[i], True)
        for i in call.tags:
            arguments[i] = np.ma.MaskedArray(arguments[i], blanks.lanes(arguments[i]))
        with self._overlap_check(call):
            yield arguments
        call.write_back()
        for i, tag in call.tags.items():
            if (parameter := self._program.parameters[i]).written:
                left = np.ma.getmaskarray(arguments[i])
                problem = (
                    f"{parameter.name} of {self._program.name}: {blanks.describe(left)}" if left.any() else ""
                )
                note_unwritten((tag, call.arguments[i].ctypes.data, left.size), problem)

    def _overlap_check(self, call: BoundCall) -> contextlib.AbstractContextManager[None]:
        if not (overlap := Overlap(self._program.parameters, call.arguments)):
            return contextlib.nullcontext()
        if (as_written := self._unoptimised()) is None:
            raise overlap.refusal(
                "a saved kernel of version 1 cannot check that", "pass a copy, or compile it again"
            )

        def run(program: Program, arguments: Sequence[Any]) -> None:
            blocks = sizes.evaluate(program.blocks, call.sizes)
            ascend_sim.run(program.hivm, *arguments, chip=self._chip, block_dim=blocks)

        return overlap.harmless(functools.partial(run, self._program), functools.partial(run, as_written))

    def _launch(self, call: BoundCall) -> dict[str, Any]:
        if call.blocks <= 0:
            raise ArgumentError(
                f"these sizes give {self._program.name} no blocks, so there is nothing to time"
            )
        return {"chip": self._chip, "block_dim": call.blocks}


@user_facing
def load(path: str | os.PathLike[str], chip: Any = None) -> Kernel:
    """A kernel that `Kernel.save` wrote, for its own chip, or for a `chip` with the same capabilities."""
    saved = archive.read(path)
    own = saved.chip
    if isinstance(own, str) and own in chip_names():
        own = get_chip(own)
    if chip is None and isinstance(own, str):
        problem = (
            f"{os.fspath(path)} was saved for the chip file {own!r}, and version 1 does not hold its figures"
        )
        raise ArgumentError(problem, hint='pass chip="that_file.toml"')
    wanted = get_chip(chip or own)
    if isinstance(own, Chip) and own.has != wanted.has:
        problem = f"{os.fspath(path)} was compiled for {own.name}, and cannot run on {wanted.name}"
        raise ArgumentError(problem, hint="compile it again for that chip")
    return Kernel(saved.program, wanted, saved.out_idx, saved.as_written)


def _output_positions(program: Program, out_idx: int | Sequence[int] | None) -> tuple[int, ...]:
    count = len(program.parameters)
    positions: list[int] = []
    for index in out_idx if isinstance(out_idx, Sequence) else [] if out_idx is None else [out_idx]:
        if not isinstance(index, int) or not -count <= index < count:
            raise CompileError(f"out_idx has {index!r}, but {program.name} has {count} parameters")
        parameter = program.parameters[index]
        if parameter.shape is None:
            raise CompileError(f"out_idx names the scalar {parameter}; only tensors can be outputs")
        if index % count in positions:
            raise CompileError(f"out_idx names {parameter.name} twice")
        if not parameter.written and 0 not in parameter.shape:
            warn(f"out_idx names {parameter.name}, which {program.name} never writes")
        if parameter.updated:
            warn(
                f"out_idx makes {parameter.name} with undefined contents, but the kernel reads it or adds "
                "to it before writing it. Pass it as an argument, with its starting values"
            )
        positions.append(index % count)
    return tuple(positions)
