"""One call of the simulator: its host functions and hidden arguments, and its launches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ascend_sim.dtypes import dtype_of
from ascend_sim.engine import convention
from ascend_sim.engine.convention import GRID, USER
from ascend_sim.engine.faults import Refusal, Undefined
from ascend_sim.engine.launcher import Launcher, refused
from ascend_sim.engine.layout import UNKNOWN_SIZE, layout_of, row_major
from ascend_sim.engine.memory import MemrefView
from ascend_sim.engine.shared import SharedState
from ascend_sim.engine.translated import TranslatedModule, is_host, kernel_name, name_of
from ascend_sim.events import GM
from ascend_sim.mlir import MemRefType, Op, Value

#: The workspace of a kernel that uses one but has no function to say how much.
DEFAULT_WORKSPACE_BYTES = 1 << 24
MAX_BLOCKS = (1 << 31) - 1
_LOCK_BYTES = 4096

Grid = tuple[int, ...]


class Session:
    def __init__(self, module: TranslatedModule, shared: SharedState) -> None:
        self.module, self.shared = module, shared
        self.grid: Grid | None = None

    def call(self, candidates: Sequence[Op], user: Sequence[Any], grid: Grid | None) -> tuple[Any, ...]:
        """Run an entry function on the values of the user's arguments."""
        self.grid = grid
        function = candidates[0]
        try:
            hidden = self._tiling(function, user)
            if len(candidates) > 1:
                function = self._choose(candidates, hidden)
            grid = self._grid(function)
            values = self._bind(function, convention.roles(function), user, hidden, math.prod(grid))
            return self._launch(function, values, grid)
        except Refusal as refusal:
            raise refused(function, refusal) from None

    def _launch_from_host(self, function: Op, values: Sequence[Any]) -> tuple[Any, ...]:
        return self._launch(function, values, self._grid(function))

    def _launch(self, function: Op, values: Sequence[Any], grid: Grid) -> tuple[Any, ...]:
        roles = convention.roles(function)

        def arguments(block: int) -> Sequence[Any]:
            ids = (block // (grid[1] * grid[2]), block // grid[2] % grid[1], block % grid[2])
            given = dict(zip(GRID, (*grid, *ids), strict=True))
            return [given.get(role, value) for role, value in zip(roles, values, strict=True)]

        launcher = Launcher(self.shared, self.module.kernel(function, self.shared.chip), math.prod(grid))
        return launcher.run(arguments if GRID[0] in roles else lambda _: values, self._launch_from_host)

    def _grid(self, function: Op) -> Grid:
        if is_host(function):
            return 1, 1, 1
        if self.grid is not None:
            return self.grid
        blocks = self.module.attribute(function, "hacc.block_dim")
        if blocks is not None and not (isinstance(blocks, int) and 0 <= blocks <= MAX_BLOCKS):
            raise function.invalid(f"hacc.block_dim must be a count of blocks, not {blocks}")
        return 1 if blocks is None else int(blocks), 1, 1

    def _run_helper(
        self, helper: Op, kernel: Op, user: Sequence[Any], hidden: dict[str, Any]
    ) -> tuple[Any, ...]:
        """A host function takes those of the kernel's arguments that it needs, in their order."""
        wanted_roles = convention.roles(helper)
        if len(helper.body.args) == len(kernel.body.args) and set(wanted_roles) == {USER}:
            wanted_roles = convention.roles(kernel)  # Unmarked, and the kernel's own one for one.
        params = [arg for arg, role in zip(helper.body.args, wanted_roles, strict=True) if role == USER]
        offered = iter(zip(convention.user_arguments(kernel), user, strict=True))
        taken = []
        for wanted in map(convention.parameter, params):
            same = (value for param, value in offered if convention.parameter(param)[1:] == wanted[1:])
            taken.append(next(same, None))
            if taken[-1] is None:
                raise helper.invalid(f"its argument {wanted.name} is none of @{name_of(kernel)}'s")
        results = self._launch(helper, self._bind(helper, wanted_roles, taken, hidden, 0, kernel), (1, 1, 1))
        for result in results:
            if type(result) is Undefined:
                raise Refusal(f"@{name_of(helper)} depends on the contents of {result.origin}")
        return results

    def _tiling(self, function: Op, user: Sequence[Any]) -> dict[str, Any]:
        """Run the tiling function. It fills hidden buffers, or returns the hidden scalars."""
        hidden: dict[str, Any] = {}
        tiling = self.module.helper(function, "tiling_function")
        if tiling is not None:
            results = self._run_helper(tiling, function, user, hidden)
            marks = tiling.attrs.get("res_attrs") or [{}] * len(results)
            for mark, result in zip(marks, results, strict=True):
                if mark.get("hacc.arg_type") == "tiling_key":
                    hidden["tiling_key"] = result
                else:
                    hidden.setdefault("tiling_data", []).append(result)
        return hidden

    def _choose(self, candidates: Sequence[Op], hidden: dict[str, Any]) -> Op:
        key = hidden.get("tiling_key")
        key = int(key.array.flat[0]) if isinstance(key, MemrefView) else key
        for function in candidates:
            if kernel_name(function).endswith(f"_{key}"):
                return function
        raise Refusal(f"no entry function has the tiling key {key} at the end of its name")

    def _bind(
        self,
        function: Op,
        roles: Sequence[str],
        user: Sequence[Any],
        hidden: dict[str, Any],
        blocks: int,
        kernel: Op | None = None,
    ) -> list[Any]:
        given, tiling_data = iter(user), iter(hidden.get("tiling_data", ()))
        values = []
        for arg, role in zip(function.body.args, roles, strict=True):
            if role == USER:
                values.append(next(given))
            elif role == "tiling_data":
                values.append(next(tiling_data, None))
                if values[-1] is None:
                    raise Refusal("the module has no tiling function that gives this kernel's tiling data")
            elif role == "workspace" and kernel is None:
                values.append(
                    self._buffer(arg, role, self._workspace_size(function, arg, user, hidden, blocks))
                )
            else:
                if role not in hidden:
                    hidden[role] = self._hidden(kernel or function, arg, role)
                values.append(hidden[role])
        return values

    def _hidden(self, kernel: Op, arg: Value, role: str) -> Any:
        if role in ("tiling_key", "tiling_struct") and not self.module.helper(kernel, "tiling_function"):
            raise Refusal(f"the module has no tiling function that gives this kernel's {role}")
        if role == "tiling_struct":
            sizer = self.module.helper(kernel, "get_tiling_struct_size_function")
            return self._buffer(arg, role, self._launch(sizer, [], (1, 1, 1))[0] if sizer else 512, True)
        if isinstance(arg.type, MemRefType) or role == "tiling_key":
            tile = self._buffer(arg, role, _LOCK_BYTES, True)
            tile.initialize(0)
            return tile
        return 0

    def _workspace_size(
        self, function: Op, arg: Value, user: Sequence[Any], hidden: dict[str, Any], blocks: int
    ) -> int:
        sizer = self.module.helper(function, "infer_workspace_shape_function")
        if sizer is not None:
            size = self._run_helper(sizer, function, user, hidden)[0]
            return size * blocks if convention.follows_triton(function) else size
        twins = [half.body.args[arg.index] for half in self.module.halves(function)]
        ops = (op for half in self.module.halves(function) for op in half.walk())
        return DEFAULT_WORKSPACE_BYTES if any(value in twins for op in ops for value in op.operands) else 0

    def _buffer(self, arg: Value, role: str, count: int, has_data: bool = False) -> MemrefView:
        """A hidden argument, of `count` elements if its type does not say."""
        shape: tuple[int, ...] = (1,)
        element = "i64"
        if isinstance(arg.type, MemRefType):
            if arg.type.shape.count(None) > 1 or not 0 <= count < UNKNOWN_SIZE:
                raise Refusal(f"the size of the {role} {arg.name} is not known")
            shape = tuple(count if size is None else size for size in arg.type.shape)
            element = arg.type.element.name
        layout = layout_of(role.replace("_", " "), GM, dtype_of(element), shape, row_major(shape))
        return self.shared.register(self.shared.scratch(layout, 0, has_data))
