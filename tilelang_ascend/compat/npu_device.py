"""torch's "npu" device, on the CPU.

A tensor is on the "npu" if its storage is marked so. Views, `Parameter.data` and `type(x)` then need
no care, as they would with a subclass. A function mode marks what is computed from marked tensors.
"""

from __future__ import annotations

import functools
import importlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext, _device_constructors

from tilelang_ascend.compat import cuda, empty_tensors
from tilelang_ascend.errors import is_users
from tilelang_ascend.runtime import blanks, host_tensors, npu_graph

_MARK = "_is_on_npu"
_names = {"npu": "npu"}
"""The device types that mean it, in the order of their first use. Its tensors report the last one's value."""
_HALVES = {torch.float16, torch.bfloat16}
# The CPU's 16-bit products are many times slower than its 32-bit ones. An NPU sums them in 32 bits too.
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "addmm", "baddbmm", "einsum", "linear", "conv2d"}
# References that loop over elements in Python call these millions of times.
_ON_ELEMENTS = {
    "__getitem__",
    "__setitem__",
    "__bool__",
    "__int__",
    "__index__",
    "item",
    "size",
    "to",
    "long",
}
_ON_ELEMENTS |= {"add", "sub", "mul", "__floordiv__", "__and__", "__rshift__", "eq", "lt", "gt", "le", "ge"}
# Random numbers in types that the CPU refuses. An NPU draws them, and casts.
_DRAWN_AS = {
    (name, dtype): torch.float32
    for name in ("rand", "randn")
    for dtype in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
} | {("randint", torch.bool): torch.int64}
_PLAIN = {int, float, bool, slice, torch.dtype}
_NORMS = {"layer_norm", "group_norm"}  # The CPU rounds their steps to 16 bits.
_FIRST_ABOUT_CUDA = (
    "is_available device_count current_device set_device init synchronize is_bf16_supported "
    "get_device_name get_device_properties get_device_capability"
)
_ON_BOOLS = {"abs", "floor_divide", "__floordiv__"}  # An NPU has these for bool too.


def install() -> None:
    from tilelang_ascend.compat import npu_module, npu_ops

    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", npu_module)
    vars(torch.ops.npu).update(npu_ops.OPERATORS)
    torch.Tensor.npu = lambda self, *_, **__: self.to("npu")
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self.to("cuda")
    torch.Tensor.is_npu = property(is_on_npu)
    torch.nn.Module.npu = lambda self, *_, **__: self.to("npu")
    _replace(torch, "load", _load)
    _replace(DeviceContext, "__torch_function__", _with_default_device)
    _replace(torch.autograd.function.BackwardCFunction, "apply", _backward)
    _replace(threading.Thread, "start", _start_thread)
    _replace(torch.library.Library, "impl", _register)
    torch.Generator = _Generator
    torch.distributed.__getattr__ = _distributed_submodule
    # Nothing is transferred and no stream runs ahead, so these have nothing to do.
    torch.Tensor.pin_memory = lambda self, *_, **__: self
    torch.Tensor.record_stream = lambda self, stream: None
    torch.accelerator.synchronize = lambda device=None: None
    torch.accelerator.current_device_index = lambda: 0
    torch.accelerator.current_stream = lambda device=None: torch.Stream(device="cpu")
    if cuda.is_expected:
        take_over_cuda()
    else:
        for name in _FIRST_ABOUT_CUDA.split():
            _replace(torch.cuda, name, functools.partial(_ask_about_cuda, name))
    NpuMode().__enter__()


def _distributed_submodule(name: str) -> Any:
    """torch_npu imports this one, and libraries count on that. It takes a second, so here it waits."""
    if name != "tensor":
        raise AttributeError(f"module 'torch.distributed' has no attribute {name!r}")
    return importlib.import_module("torch.distributed.tensor")


def transfer_to_npu() -> None:
    """What importing `torch_npu.contrib.transfer_to_npu` does. Tensors go on saying "npu" then."""
    _names["cuda"] = "npu"
    take_over_cuda()


def _ask_about_cuda(name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
    """A program for GPUs may look for one before it shows in any other way that it is such a program."""
    if "tilelang" in sys.modules and is_users(sys._getframe(2)):
        importlib.import_module("tilelang_ascend.compat.dialects").of_caller()
    return (getattr(torch.cuda, name) if cuda.is_expected else original)(*args, **kwargs)


def take_over_cuda() -> None:
    """From now on `torch.cuda` is `torch.npu`."""
    torch.Tensor.is_cuda = torch.Tensor.is_npu
    torch.cuda.get_device_capability, torch.cuda.CUDAGraph = cuda.compute_capability, npu_graph.NPUGraph
    torch.cuda.nvtx.range_push = torch.cuda.nvtx.range_pop = lambda *_: 0
    for name, value in vars(torch.npu).items():
        if not name.startswith("_") and getattr(value, "__module__", None) == torch.npu.__name__:
            # torch.compile wants each name to be an object of its own.
            setattr(torch.cuda, name, value if isinstance(value, type) else functools.partial(value))
    if cuda.is_expected:
        torch.cuda.get_device_properties = lambda device=None: cuda.as_gpu(torch.npu.get_device_properties())


def _replace(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """`function` gets the original as its first argument."""
    original = getattr(owner, name)
    setattr(
        owner, name, functools.wraps(original)(lambda *args, **kwargs: function(original, *args, **kwargs))
    )


def _storage(tensor: Any) -> Any:
    with torch._C.DisableTorchFunction():
        try:
            return tensor.untyped_storage()
        except (NotImplementedError, RuntimeError):  # sparse and functorch tensors have none
            return tensor


def is_on_npu(tensor: Any) -> bool:
    return getattr(_storage(tensor), _MARK, False)


def _marked(value: Any) -> Any:
    for tensor in _tensors_in(value):
        setattr(_storage(tensor), _MARK, True)
    return value


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, int | float):
                yield from _tensors_in(item)


def _is_npu(device: Any) -> bool:
    if isinstance(device, int):  # a bare index means the accelerator
        return not isinstance(device, bool)
    kind = str(device).partition(":")[0] if isinstance(device, str | torch.device) else ""
    if kind == "cuda" and kind not in _names:
        _names[kind] = kind
        cuda.expect()
    return kind in _names


class NpuMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # it traces this too, and cannot follow the marks
            return func(*args, **(kwargs or {}))
        if npu_graph.is_capturing():
            inputs = list(_tensors_in([args, kwargs]))
            return npu_graph.step(lambda: _dispatch(func, args, dict(kwargs or {})), inputs)
        if not kwargs and getattr(func, "__name__", "") in _ON_ELEMENTS:
            try:
                if (result := _on_plain_operands(func, args)) is not NotImplemented:
                    return result
            except RuntimeError:  # `_dispatch` has remedies for some, such as a tensor with no storage.
                pass
        return _dispatch(func, args, dict(kwargs or {}))


def _on_plain_operands(func: Any, args: Any) -> Any:
    """What `_dispatch` does, but faster, if the tensors are on one device and hold no blanks."""
    is_npu = None
    for arg in args:
        for part in arg if type(arg) is tuple else (arg,):
            if type(part) is torch.Tensor:
                storage = part.untyped_storage()
                is_npu = hasattr(storage, _MARK) if is_npu is None else is_npu
                is_stray = is_npu != hasattr(storage, _MARK) and func.__name__ != "__setitem__"
                if is_stray or blanks.tag_of(storage):
                    return NotImplemented
            elif type(part) not in _PLAIN or (func.__name__ == "to" and type(part) is not torch.dtype):
                return NotImplemented
    result = func(*args)
    if is_npu and type(result) is torch.Tensor:
        setattr(result.untyped_storage(), _MARK, True)
    return result


def _dispatch(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = getattr(func, "__name__", "")
    if name == "__get__":
        return _attribute(func, args[0])
    if func in (torch.device, torch._C._nn._parse_to):
        return func(*args, **kwargs)
    if name == "get_device" and is_on_npu(args[0]):
        return 0
    if name == "data_ptr":
        address = func(*args)
        host_tensors.note_address(args[0])
        return address
    kwargs.pop("pin_memory", None)
    inputs = list(_tensors_in([args, kwargs]))
    args, target = _on_cpu(name, args, kwargs)
    unmarked = [_storage(tensor) for tensor in inputs if not is_on_npu(tensor)]
    to_npu = len(unmarked) < len(inputs) if target is None else target
    if name in ("backward", "grad"):
        _backward_pass.is_on_npu = to_npu
    sources = _held([args, {key: value for key, value in kwargs.items() if key != "out"}])
    if name in empty_tensors.READS:
        empty_tensors.warn_of_reads(name, sources)
    if to_npu and (drawn_as := _DRAWN_AS.get((name, kwargs.get("dtype")))):
        result = func(*args, **kwargs | {"dtype": drawn_as}).to(kwargs["dtype"])
    else:
        result = _computed(func, name, args, kwargs, inputs)
    if target is not None and isinstance(result, torch.Tensor):
        # A move copies, or a reference computed on one side would alias a kernel's output on the other.
        is_input = any(_storage(result) is _storage(tensor) for tensor in inputs)
        if is_input and is_on_npu(result) != target and "out" not in kwargs:
            result = result.clone()
    if empty_tensors.follow(name, sources, _held(result)):
        empty_tensors.warn_of_reads(name, sources)
    if to_npu:
        _marked([out for out in _tensors_in(result) if not any(_storage(out) is each for each in unmarked)])
    return result


def _held(value: Any) -> list[empty_tensors.Held]:
    return [(tensor, _storage(tensor)) for tensor in _tensors_in(value)]


def _attribute(getter: Any, tensor: Any) -> Any:
    name = getattr(getter.__self__, "__name__", "")
    if name in ("device", "is_cpu") and is_on_npu(tensor):
        return torch.device([*_names.values()][-1], 0) if name == "device" else False
    value = getter(tensor)
    return _marked(value) if isinstance(value, torch.Tensor) and is_on_npu(tensor) else value


def _on_cpu(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, bool | None]:
    """The arguments with "cpu" for "npu", and whether the result is asked for on the "npu", if either way."""
    device = kwargs.get("device")
    if device is not None:
        kwargs["device"] = "cpu" if _is_npu(device) else device
        return args, _is_npu(device)
    if name in ("to", "type_as") and len(args) > 1 and not isinstance(args[1], torch.dtype):
        if isinstance(args[1], torch.Tensor):
            return args, is_on_npu(args[1])
        return ((args[0], "cpu", *args[2:]), True) if _is_npu(args[1]) else (args, False)
    return args, False if name == "cpu" else None


def _computed(func: Any, name: str, args: Any, kwargs: dict[str, Any], inputs: list[Any]) -> Any:
    """Call `func`, in float32 where the CPU is slow at 16-bit floats or lacks the op."""
    floats = [tensor.dtype for tensor in inputs if tensor.dtype.is_floating_point]
    is_in_place = "out" in kwargs or (name.endswith("_") and name != "__matmul__")
    can_widen = bool(_HALVES & set(floats)) and not is_in_place
    if name == "exp" and floats == [torch.float32] and not kwargs and is_on_npu(inputs[0]):
        # On an NPU, torch and a kernel use one instruction for this. The simulator's is rounded right.
        return func(inputs[0].double()).float()
    if name == "einsum" and set(floats) == {torch.float32} and is_on_npu(inputs[0]):
        # The CPU adds a row's products one by one, which errs ten times more than a kernel's sum does.
        return func(*_retyped(args, {torch.float32}, torch.float64), **kwargs).float()
    # An NPU also multiplies matrices of different dtypes, and gives the first one's.
    if not (can_widen and name in _PRODUCTS | _NORMS):
        try:
            return func(*args, **kwargs)
        except RuntimeError as failure:
            if inputs and is_on_npu(inputs[0]) and (mended := _as_an_npu_takes(name, args)):
                return func(*mended, **kwargs)
            if (
                str(failure).endswith("not implemented for 'Bool'")
                and name in _ON_BOOLS
                and is_on_npu(inputs[0])
            ):
                return _retyped(
                    func(*_retyped(args, {torch.bool}, torch.uint8), **kwargs), {torch.uint8}, torch.bool
                )
            if not can_widen or "not implemented for" not in str(failure):
                raise
    wide_args, wide_kwargs = _retyped((args, kwargs), _HALVES, torch.float32)
    return _retyped(func(*wide_args, **wide_kwargs), {torch.float32}, floats[0])


def _as_an_npu_takes(name: str, args: Any) -> Any:
    """Arguments that the CPU refused, in a form that means what they do on an NPU, if there is one."""
    if name in ("cross_entropy", "nll_loss"):
        return _retyped(args, {torch.int32}, torch.int64)
    if name == "__setitem__" and isinstance(args[2], int | float):  # It is cast, whether it fits or not.
        return (*args[:2], torch.tensor(args[2], device="cpu").to(args[0].dtype))
    if name in ("__setitem__", "copy_") and isinstance(args[-1], torch.Tensor):  # It may overlap the target.
        return (*args[:-1], args[-1].clone())
    return None


def _retyped(value: Any, old: Any, new: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(new) if value.dtype in old else value
    if isinstance(value, dict):
        return {key: _retyped(item, old, new) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)([_retyped(item, old, new) for item in value])
    return value


def _with_default_device(
    original: Any, context: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """`torch.set_default_device` and `with torch.device(...)` act below every other mode."""
    kwargs = dict(kwargs or {})
    if _is_npu(context.device) and func in _device_constructors() and kwargs.get("device") is None:
        return _dispatch(func, args, kwargs | {"device": "npu"})
    return original(context, func, types, args, kwargs)


def _load(original: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    if _is_npu(map_location):
        return _marked(original(f, "cpu", *args, **kwargs))
    return original(f, map_location, *args, **kwargs)


_backward_pass = threading.local()


def _backward(original: Any, node: Any, *gradients: Any) -> Any:
    """A custom `backward` runs inside `Tensor.backward`, where torch has switched the mode off."""
    if getattr(_backward_pass, "is_on_npu", False):
        _marked(gradients)
    with NpuMode():
        return original(node, *gradients)


def _start_thread(original: Any, thread: Any) -> None:
    """Modes belong to a thread."""
    run = thread.run

    def run_in_mode() -> None:
        del thread.run
        with NpuMode():
            run()

    thread.run = run_in_mode
    original(thread)


_CPU_KEYS = {
    "PrivateUse1": "CPU",
    "NPU": "CPU",
    "AutogradPrivateUse1": "AutogradCPU",
    "AutogradNPU": "AutogradCPU",
}
_GENERAL_KEYS = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "Autograd")

# For each library, operator and CPU key: the NPU's implementation under True, and the CPU's under False.
_registered: weakref.WeakKeyDictionary[Any, dict[Any, dict[bool, Any]]] = weakref.WeakKeyDictionary()


def _register(
    original: Any, library: Any, op_name: Any, fn: Callable[..., Any], dispatch_key: str = "", **options: Any
) -> None:
    """Stands in for `Library.impl`, with which op libraries register operators around their kernels.

    torch's dispatcher sees only CPU tensors, so an implementation for the NPU is registered for the CPU.
    """
    key = dispatch_key or library.dispatch_key
    is_torchs = library.ns in ("aten", "prims") or fn is torch.library.fallthrough_kernel
    if is_torchs or key not in (*_CPU_KEYS, *_CPU_KEYS.values(), *_GENERAL_KEYS):
        original(library, op_name, fn, dispatch_key, **options)
        return
    is_for_npu, key = key in _CPU_KEYS, _CPU_KEYS.get(key, key)
    choices = _registered.setdefault(library, {}).setdefault((str(op_name), key), {})
    choices[is_for_npu] = fn

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        chosen = choices.get(any(map(is_on_npu, _tensors_in([args, kwargs]))), fn)
        with NpuMode():  # torch has switched it off for the length of the operator
            return chosen(*args, **kwargs)

    if len(choices) == 1:
        original(library, op_name, call, key, **options)


_CpuGenerator = torch.Generator


class _GeneratorType(type(_CpuGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _CpuGenerator)


class _Generator(_CpuGenerator, metaclass=_GeneratorType):  # type: ignore[misc,valid-type]
    def __new__(cls, device: Any = "cpu") -> Any:
        return _CpuGenerator("cpu" if _is_npu(device) else device)
