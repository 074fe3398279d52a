"""Calling conventions: which of a function's arguments are the user's, and which the launcher's."""

from __future__ import annotations

from typing import NamedTuple

from ascend_sim.mlir import Op, ShapedType, Value

USER = "user"
GRID = ("grid_x", "grid_y", "grid_z", "program_x", "program_y", "program_z")
_VISIBLE = ("input", "output", "input_and_output")


class UserArgument(NamedTuple):
    """One of the user's arguments. A scalar has no `shape`, and a dynamic size is None."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] | None


def follows_triton(function: Op) -> bool:
    """Triton's convention, which upstream TileLang shares: a lock and a workspace first, the grid last."""
    return any(
        name in function.attrs for name in ("WorkspaceArgIdx", "SyncBlockLockArgIdx", "func_dyn_memref_args")
    )


def roles(function: Op) -> list[str]:
    """For each argument: `USER`, one of `GRID`, or its `hacc.arg_type`."""
    args = function.body.args
    attrs = function.attrs.get("arg_attrs") or [{}] * len(args)
    found = [str(own.get("hacc.arg_type", USER)) for own in attrs]
    found = [USER if role in _VISIBLE else role for role in found]
    if not follows_triton(function):
        return found
    first = int(found[:1] == ["ffts_base_address"])
    for attribute, role in (("SyncBlockLockArgIdx", "sync_block_lock"), ("WorkspaceArgIdx", "workspace")):
        index = function.attrs.get(attribute)
        if role not in found and isinstance(index, int) and 0 <= first + index < len(args):
            found[first + index] = role
    # The vendor's Triton pipeline turns the program ids into `get_block_idx`, and drops them.
    for count in (3,) if "func_dyn_memref_args" in function.attrs else (6, 3):
        if len(args) >= count and all(str(arg.type) == "i32" for arg in args[-count:]):
            found[-count:] = GRID[:count]
            break
    return found


def user_arguments(function: Op) -> list[Value]:
    return [arg for arg, role in zip(function.body.args, roles(function), strict=True) if role == USER]


def argument_name(value: Value) -> str:
    return value.loc.name or value.name


def parameter(value: Value) -> UserArgument:
    if isinstance(value.type, ShapedType):
        return UserArgument(argument_name(value), str(value.type.element), value.type.shape)
    return UserArgument(argument_name(value), str(value.type), None)
