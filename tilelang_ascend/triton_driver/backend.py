"""Triton-Ascend's back end, but its "binary" is the last HIVM that Huawei's compiler makes.

Triton keeps every stage in its own disk cache, so a kernel goes through that compiler only once.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton.backends
from triton.backends.ascend import compiler as ascend
from triton.backends.ascend.utils import _get_triton_adapter_opt_path
from triton.compiler import ASTSource
from triton.triton_patch.language import semantic

from ascend_sim import vendor
from ascend_sim.chips import get_chip
from ascend_sim.ttir.flow import NO_OTHER
from tilelang_ascend.triton_driver import locations, overflow, respelling

# Each launch option, and the flag of `bishengir-compile` that Triton-Ascend makes of it.
_FLAGS = {
    "multibuffer": "enable-auto-multi-buffer",
    "enable_auto_bind_sub_block": "enable-auto-bind-sub-block",
    "enable_hivm_auto_cv_balance": "enable-hivm-auto-cv-balance",
    "sync_solver": "enable-hivm-graph-sync-solver",
    "unit_flag": "enable-hivm-unit-flag-sync",
    "inject_barrier_all": "enable-hivm-inject-barrier-all-sync",
    "inject_block_all": "enable-hivm-inject-block-all-sync",
    "limit_auto_multi_buffer_only_for_local_buffer": "limit-auto-multi-buffer-only-for-local-buffer",
    "limit_auto_multi_buffer_of_local_buffer": "limit-auto-multi-buffer-of-local-buffer",
    "set_workspace_multibuffer": "set-workspace-multibuffer",
    "tile_mix_vector_loop": "tile-mix-vector-loop",
    "tile_mix_cube_loop": "tile-mix-cube-loop",
    "disable_auto_inject_block_sync": "disable-auto-inject-block-sync",
}

Metadata = dict[str, Any]


@functools.cache
def default_options(arch: str) -> dict[str, bool]:
    """Those that Triton-Ascend has for the chip. Its wheel is built with the A2's."""
    is_950 = not get_chip(arch).toolchain.stock_hivm_pipeline
    own = dict.fromkeys(("compile_on_910_95", "enable_select_analysis"), is_950)
    return own | dict.fromkeys(("multibuffer", "enable_auto_bind_sub_block"), not is_950)


class SimulatorBackend(ascend.AscendBackend):
    def hash(self) -> str:
        return f"{self.target}-{_toolchain_key()}"

    def parse_options(self, options: dict[str, Any]) -> Any:
        return super().parse_options(default_options(self.target.arch) | options)

    def add_stages(self, stages: dict[str, Callable[[Any, Metadata], Any]], options: Any) -> None:
        if options.force_simt_only:
            raise NotImplementedError('compile_mode="simt_only" makes no HIVM, so it cannot be simulated')
        stages["ttir"] = lambda module, metadata: ascend.make_ttir(module, metadata, options)
        stages["ttadapter"] = lambda module, metadata: _adapt(module, metadata, options)
        stages["npubin"] = _lower
        stages["hivm"] = lambda binary, metadata: binary.decode()

    def pack_metadata(self, metadata: Any) -> Any:
        # Here, since Triton would flatten an error of a stage to text, and would not cache it.
        if metadata.overflow:
            raise overflow.OnChipOverflow.from_json(metadata.overflow)
        return super().pack_metadata(metadata)


def generic_form(ttir: str) -> str:
    """In MLIR's generic syntax, which is what `ascend_sim.ttir` reads."""
    command = [_get_triton_adapter_opt_path(), "--mlir-print-op-generic", "--mlir-print-debuginfo"]
    named = locations.with_tritons_own_named(ttir).encode()
    return subprocess.run(command, input=named, capture_output=True, check=True).stdout.decode()


def _adapt(module: Any, metadata: Metadata, options: Any) -> str:
    ttir = str(module)
    metadata["generic_ttir"] = generic_form(ttir)
    try:
        return ascend.ttir_to_linalg(locations.without_tritons_own(ttir), metadata, options, named_ops=True)
    except subprocess.CalledProcessError as error:
        outcome = f"crashed with signal {-error.returncode}" if error.returncode < 0 else "refused it"
        log = error.stderr.decode(errors="replace").partition("PLEASE submit a bug report")[0]
        raise _refusal(ttir, f"triton-adapter-opt {outcome}:\n{log}") from None


def _refusal(text: str, report: str) -> RuntimeError:
    """Triton raises its text as an `MLIRCompilationError`. A crash names no line, so this adds one."""
    return RuntimeError(f"{locations.of_kernel(text)}: Huawei's tools cannot compile this kernel. {report}")


def _lower(linalg: str, metadata: Metadata) -> bytes:
    ascend._parse_linalg_metadata(linalg, metadata)
    linalg = respelling.respelled(linalg, metadata["mix_mode"], metadata["compile_on_910_95"])
    flags = [f"--{flag}={metadata[name]}" for name, flag in _FLAGS.items() if metadata[name] is not None]
    flags.append("--mlir-print-local-scope")
    lower = functools.partial(
        vendor.lower_tensor, linalg, chip=metadata["target"].arch, triton=True, locations=True
    )
    metadata["overflow"] = None
    try:
        return locations.with_gaps_filled(lower(options=flags).hivm).encode()
    except vendor.VendorError as error:
        if not overflow.REPORT.search(str(error)):
            raise _refusal(linalg, str(error)) from None
    try:
        lower(options=[*flags, "--mlir-print-ir-before=hivm-plan-memory"])
    except vendor.VendorError as error:
        # The compiler tries again with less, so its last word counts.
        *_, report = overflow.REPORT.finditer(error.log)
        unplanned = locations.with_gaps_filled(vendor.last_dump(error.log[: report.start()]))
        metadata["overflow"] = overflow.explain(report, unplanned).to_json()
    return b""


@functools.cache
def _toolchain_key() -> str:
    """Changes with the code that decides what a stage makes."""
    vendor.package_folder()  # Says what to install, if the compiler is missing.
    files = (__file__, respelling.__file__, locations.__file__, overflow.__file__)
    code = hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()
    return f"{code}-{importlib.metadata.version('ascendnpu-ir')}"


def install() -> None:
    os.environ["TRITON_DISABLE_LINE_INFO"] = "0"
    known = triton.backends.backends
    known["ascend"] = triton.backends.Backend(SimulatorBackend, known["ascend"].driver)

    # Triton's key leaves out the file, so a copy of a kernel would be reported at the original's lines.
    source_hash = ASTSource.hash
    ASTSource.hash = lambda source: hashlib.sha256(
        f"{source_hash(source)}-{source.fn.fn.__code__.co_filename}".encode()
    ).hexdigest()

    load = semantic._load_legacy

    def marking_load(pointer: Any, mask: Any, other: Any, *rest: Any) -> Any:
        """By the time that there is IR, a missing `other` looks like a zero."""
        result = load(pointer, mask, other, *rest)
        if mask is not None and other is None:
            result.handle.set_attr(NO_OTHER, rest[-1].get_unit_attr())
        return result

    semantic._load_legacy = marking_load
