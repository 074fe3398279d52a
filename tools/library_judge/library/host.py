"""Compiles library functions for the host, one at a time and once, and calls them."""

from __future__ import annotations

import ctypes
import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import llvmlite.binding as llvm

from tools.library_judge.library import rewrite
from tools.library_judge.library.index import Index, digest
from tools.library_judge.verdict import NotJudged
from tools.vendor_checks import library_bitcode

Hook = Callable[[bytes, Sequence[int]], int | None]
"""Runs one instruction, given its name and its operands as unsigned words."""


class _Bridge:
    """The process's one way from native code back to Python, and the engine that links against it."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        self.hook: Hook = lambda name, words: None
        self.error: BaseException | None = None
        self.stop = ctypes.c_int64()
        words = [ctypes.c_uint64] * (1 + rewrite.HOOK_WORDS)
        self._callback = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p, *words)(self._called)
        llvm.add_symbol("judge_hook", ctypes.cast(self._callback, ctypes.c_void_p).value)
        llvm.add_symbol("judge_stop", ctypes.addressof(self.stop))

    def _called(self, name: bytes, count: int, *words: int) -> int:
        try:
            return self.hook(name, words[:count]) or 0
        except BaseException as error:
            self.error, self.stop.value = error, 1
            return 0


_bridge = functools.cache(_Bridge)


class Function:
    def __init__(self, address: int, parameters: Sequence[str]) -> None:
        self._native = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
        self.parameters = parameters
        """The names that the library's source gives them."""

    def __call__(self, words: Sequence[int], hook: Hook) -> None:
        """Each word is a scalar's bits, or the host address of a memref's descriptor."""
        bridge = _bridge()
        bridge.hook, bridge.error, bridge.stop.value = hook, None, 0
        self._native((ctypes.c_uint64 * len(words))(*words))
        if bridge.error is not None:
            raise bridge.error


def library_function(chip: str, on_cube: bool, name: str) -> Function | None:
    """What the vendor's driver would link for a call of `name`, or None if there is no such function."""
    return _function(library_bitcode(chip)[0 if on_cube else 1], name)


_index = functools.cache(Index)


@functools.cache
def _function(bitcode: Path, name: str) -> Function | None:
    bridge, index = _bridge(), _index(bitcode)
    symbol = f"judge_{digest(bitcode.name.encode())}_{name}"
    code = index.folder / _host_key() / f"{name}.o"
    parameters = code.with_suffix(".json")
    if not code.exists():
        entry = f"@_mlir_ciface_{name}"
        if not (closure := index.closure(entry)):
            return None
        try:
            module = llvm.parse_assembly(rewrite.host_module(entry, closure, symbol))
            module.verify()
        except RuntimeError as error:
            raise NotJudged(f"{name} does not compile for the host: {str(error)[:300]}") from None
        module.triple = llvm.get_process_triple()
        _store(parameters, json.dumps(rewrite.signature(closure[entry]).names).encode())
        _store(code, _target_machine().emit_object(module))
    bridge.engine.add_object_file(str(code))
    bridge.engine.finalize_object()
    return Function(bridge.engine.get_function_address(symbol), json.loads(parameters.read_bytes()))


def _target_machine() -> llvm.TargetMachine:
    features = llvm.get_host_cpu_features().flatten()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=features, opt=0, jit=True
    )


@functools.cache
def _host_key() -> str:
    host = f"{llvm.llvm_version_info} {llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()}"
    return digest(host.encode(), Path(rewrite.__file__).read_bytes())


def _store(path: Path, data: bytes) -> None:
    """Whole or not at all, since several runs may share the cache."""
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(data)
    Path(draft.name).replace(path)
