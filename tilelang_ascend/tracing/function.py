"""`@T.prim_func` and `@T.macro`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from tvm import ir, tirx

from tilelang_ascend.errors import CompileError, Location
from tilelang_ascend.tile_ir import Region, Space, new_buffer
from tilelang_ascend.tracing import imported
from tilelang_ascend.tracing.bounds import with_bounds_checks
from tilelang_ascend.tracing.buffers import TensorAnnotation, Tile
from tilelang_ascend.tracing.builder import KernelBuilder, current, error
from tilelang_ascend.tracing.dtypes import dtype_name
from tilelang_ascend.tracing.interpreter import Interpreter
from tilelang_ascend.tracing.scalars import Scalar, TypeName
from tilelang_ascend.tracing.source import source_of
from tilelang_ascend.tracing.symbols import with_symbols_resolved


def prim_func(function: Callable[..., Any] | None = None, **_: Any) -> Any:
    """Turn a Python function into a kernel: a TVM PrimFunc of tile ops."""
    if function is None:
        return prim_func
    try:
        return _build(function, _locals_of(sys._getframe(1)))
    except CompileError as failure:
        # The message has the user's line. Our own frames would only bury it.
        raise failure.with_traceback(None) from None


def _build(function: Callable[..., Any], surroundings: dict[str, Any]) -> tirx.PrimFunc:
    if not inspect.isfunction(function):
        raise error(f"@T.prim_func needs a Python function, not {type(function).__name__}")
    source = source_of(function)
    span = source.span(source.tree)
    builder = KernelBuilder(span)
    with builder.activated():
        interpreter = Interpreter(source, _visible(function, surroundings))
        signature = source.tree.args
        if signature.vararg or signature.kwarg or signature.kwonlyargs:
            raise error("a kernel takes only positional parameters")
        params = []
        for arg in (*signature.posonlyargs, *signature.args):
            builder.span = source.span(arg)
            param, value = _parameter(arg.arg, function.__annotations__.get(arg.arg), interpreter)
            params.append(param)
            interpreter.names.declare(arg.arg, value)
        interpreter.call()
    if builder.launch is None:
        hint = "put its body under `with T.Kernel(blocks, is_npu=True) as (cid, vid):`"
        raise CompileError(f"{function.__name__} launches nothing", span, hint)
    marks = dict.fromkeys(["s_tir", "ascend.tile_level", "ascend.from_language"], True)
    attrs = {"global_symbol": function.__name__, **marks, **builder.attrs}
    func = tirx.PrimFunc(
        params, builder.launch.to_stmt(), attrs=ir.make_node("ir.DictAttrs", **attrs), span=span
    )
    return with_bounds_checks(with_symbols_resolved(func, builder.variables))


def _locals_of(frame: FrameType) -> dict[str, Any]:
    """A module's names are left out, so that they are read when they are used."""
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


def _visible(function: Callable[..., Any], surroundings: dict[str, Any]) -> dict[str, Any]:
    """What names mean in `function`. Python's closure lacks those that it rebinds or only annotates with."""
    values = function.__globals__ | surroundings
    for name in set(function.__code__.co_names) & function.__globals__.keys():
        values[name] = function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def _parameter(name: str, annotation: Any, interpreter: Interpreter) -> tuple[ir.Var, Any]:
    span = current().span
    if isinstance(annotation, str) and not isinstance(annotation, TypeName):  # postponed by PEP 563
        try:
            annotation = eval(annotation, interpreter.names.values)
        except CompileError as failure:
            raise failure
        except Exception as failure:
            raise error(f"in the annotation of {name}: {type(failure).__name__}: {failure}") from None
    if isinstance(annotation, TensorAnnotation):
        buffer = new_buffer(name, annotation.shape, annotation.dtype, Space.GM, span)
        return buffer, Tile(Region.of(buffer), is_whole=True)
    if isinstance(annotation, TypeName) or annotation in (int, float, bool):
        var = current().new_variable(name, dtype_name(annotation))
        return var, Scalar(var)
    raise error(
        f"the parameter {name} needs a type",
        f'write `{name}: T.Tensor(shape, "float16")` or `{name}: T.int32`',
    )


def macro(function: Callable[..., Any] | None = None, **_: Any) -> Any:
    """Mark a function whose statements are inlined into the kernels that call it."""
    if function is None:
        return macro
    surroundings = _locals_of(sys._getframe(1))
    imported.remember(inspect.getfile(function))
    signature = inspect.signature(function)

    @functools.wraps(function)
    def expand(*args: Any, **kwargs: Any) -> Any:
        builder = current()
        try:
            arguments = signature.bind(*args, **kwargs)
        except TypeError as failure:
            raise error(f"in the call of {function.__name__}: {failure}") from None
        arguments.apply_defaults()
        interpreter = Interpreter(source_of(function), _visible(function, surroundings))
        for name, value in arguments.arguments.items():
            interpreter.names.declare(name, value)
        call = builder.span
        try:
            with builder.setting(span=call, target=None):
                return interpreter.call()
        except CompileError as failure:
            if "\n" in failure.message:
                raise
            note = f"in {function.__name__}, called at {Location.of(call)}"
            raise CompileError(f"{failure.message}\n{note}", failure.location, failure.hint) from None

    return expand
