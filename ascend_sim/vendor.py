"""Huawei's compiler (the `ascendnpu-ir` wheel) as a verifier and a peer. Nothing else starts a subprocess.

The wheel lacks `hivmc`, the last step to a binary, so lowering stops at calls into the op library.
"""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_sim.chips import DEFAULT_CHIP, chip_names, get_chip
from ascend_sim.chips.capabilities import Toolchain

TIMEOUT_SECONDS = 120.0

_DUMP_OPTIONS = ("--mlir-disable-threading", "--mlir-print-ir-before=convert-hivm-to-std")
_DUMP_BANNER = re.compile(r"^// -----// IR Dump .*\n", re.MULTILINE)
# A diagnostic starts its line; an IR line that happens to hold the word is indented or quotes it.
_ERROR_LINE = re.compile(r'^(?:[^\s"][^"\n]*: |loc\(.*\): |)error: .*', re.MULTILINE)
# What the tools print about the missing `hivmc`, and a crash's native stack.
_NOISE = re.compile(r"^\[\w+\] .*hivmc|^PLEASE submit|^Stack dump|^\d\.\t|^ *#?\d+ .*0x[0-9a-f]{8}")
_DUMP_LINE = re.compile(r"[ }#!]|module\b|func\.func\b|$")

# The 950's stock pipelines fail on memref-form mmadL1 and add their flags on top of the kernel's own.
# This subset of their passes keeps flags and offsets.
_A5_PREPARE = ("--hivm-init-entry-kernel", "--hivm-infer-mem-scope", "--hivm-decompose-op")
_A5_ALIGN = ("--hivm-mark-stride-align", "--hivm-enable-stride-align")
_A5_PLAN = (
    "--hivm-infer-data-layout",
    "--hivm-aggregated-decompose-op=decompose-phase=after-infer-hivm-data-layout",
    "--canonicalize",
    "--hivm-flatten-ops",
    "--hivm-reduce-rank-subview",
    "--hivm-lift-lowest-stride",
    "--hivm-plan-memory",
)
_A5_SYNC = ("--hivm-graph-sync-solver",)
_A5_VECTORIZE = (
    "--normalize-arith",
    "--normalize-vector",
    "--cse",
    "--arith-vector-mask-analyze",
    "--convert-vector-to-hivmave",
    "--convert-arith-to-hivmave",
    "--canonicalize",
    "--legalize-opt-hivmave",
    "--ave-process-membar",
    "--annotation-lowering",
    "--analyze-vector-layout",
    "--analyze-alignment-bitwidth",
    "--ave-normalize-ops",
    "--remove-vector-layout-attr",
)


class VendorError(Exception):
    """The vendor compiler is not installed, refused the text or crashed. `log` is all that it printed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


@dataclass(frozen=True)
class Lowered:
    """What the vendor compiler made of a module."""

    hivm: str
    """The last form with `hivm.hir` ops: memory planned and flags inserted. The simulator runs it."""
    std: str
    """The form after that, in which the ops are calls into the vendor's library."""
    chip: str
    calls: str = ""
    """Of `lower_hivm`: `std` as it is right after that step. For the 950, `std` has gone on towards LLVM."""


def lower_hivm(
    text: str,
    *,
    planned: bool,
    chip: str = DEFAULT_CHIP,
    multi_buffer: bool = True,
    locations: bool = False,
    filename: str = "kernel.mlir",
) -> Lowered:
    """Take memref-form HIVM through the vendor's HIVM pipeline, or raise `VendorError`.

    Planned text keeps its own offsets and flags. Unplanned text gets the vendor's, and also its
    multi-buffering if that fits and `multi_buffer` is true. `chip` is its exact `-target` name.
    With `locations`, each op keeps a `loc`: the input's own, or else its line in `filename`.
    """
    debug = ["--mlir-print-debuginfo"] if locations else []
    with Workspace(text, filename) as work:
        if not _toolchain(chip).stock_hivm_pipeline:
            hivm = work.opt(chip, [*_hivm_passes(chip, planned), *debug])[0]
            work.replace_input(hivm)
            dump = ["--mlir-disable-threading", "--mlir-print-ir-after=convert-hivm-to-std", *debug]
            std, log = work.compile(chip, ["--enable-hivm-compile=false", *dump])
            return Lowered(hivm, std, chip, last_dump(log))
        try:
            std, log = work.opt(chip, [*_hivm_passes(chip, planned, multi_buffer), *_DUMP_OPTIONS, *debug])
            return Lowered(last_dump(log), std, chip, std)
        except VendorError as error:
            if planned or not multi_buffer or "overflow" not in str(error):
                raise
    # As the vendor's own driver does, and bishengir-opt does not.
    return lower_hivm(
        text, planned=False, chip=chip, multi_buffer=False, locations=locations, filename=filename
    )


def _hivm_passes(chip: str, planned: bool, multi_buffer: bool = False) -> list[str]:
    spec = f"--hacc-append-device-spec=target={chip}"
    if not _toolchain(chip).stock_hivm_pipeline:
        align, sync = ((), ()) if planned else (_A5_ALIGN, _A5_SYNC)
        return [spec, *_A5_PREPARE, *align, *_A5_PLAN, *sync, *_A5_VECTORIZE]
    option = (
        "disable-hivm-auto-inject-sync=true"
        if planned
        else f"enable-auto-multi-buffer={str(multi_buffer).lower()}"
    )
    pipeline = f"--optimize-hivm-pipeline=disable-hivm-tensor-compile=true {option}"
    return [spec, "--convert-to-hivm-op", pipeline]


def lower_tensor(
    text: str,
    *,
    chip: str = DEFAULT_CHIP,
    block_dim: int | None = None,
    torch: bool = False,
    triton: bool = False,
    hfusion: bool = True,
    multi_buffer: bool | None = None,
    options: Sequence[str] = (),
    locations: bool = False,
    filename: str = "kernel.mlir",
) -> Lowered:
    """Compile tensor-level input with `bishengir-compile`, or raise `VendorError`.

    The input is HFusion and linalg, the Torch dialect (`torch`), or the output of Triton's adapter
    (`triton`). `block_dim` is how many blocks HFusion tiles for. `options` go to the driver as they are.
    """
    if torch and not _toolchain(chip).torch_front_end:
        text, torch = convert_torch(text, filename=filename), False
    switches = {
        "enable-hfusion-compile": hfusion,
        "enable-torch-compile": torch or None,
        "enable-triton-kernel-compile": triton or None,
        "enable-auto-multi-buffer": multi_buffer,
        "block-dim": block_dim,
    }
    arguments = [f"--{name}={str(value).lower()}" for name, value in switches.items() if value is not None]
    arguments += [*options, *_DUMP_OPTIONS, *(["--mlir-print-debuginfo"] if locations else [])]
    with Workspace(text, filename) as work:
        std, log = work.compile(chip, arguments)
    return Lowered(last_dump(log), std, chip)


def convert_torch(text: str, *, filename: str = "kernel.mlir") -> str:
    """Torch-dialect text as HFusion and linalg. Each op's `loc` has its line in the input."""
    with Workspace(text, filename) as work:
        passes = ["--torch-backend-to-named-op-backend-pipeline", "--mlir-print-debuginfo"]
        return work.opt(DEFAULT_CHIP, passes)[0]


def to_object(lowered: Lowered) -> bytes:
    """The device binary, from CANN's `hivmc`."""
    with Workspace(lowered.std, "kernel.mlir") as work:
        return work.binary(lowered.chip)


def to_launchable(text: str, chip: str) -> bytes:
    """The device binary of planned text whose entry follows Triton's calling convention."""
    with Workspace(text, "kernel.mlir") as work:
        work.replace_input(work.opt(chip, _hivm_passes(chip, planned=True))[0])
        # The 950's hivmc, and the A2's older ones, go by this option to make pointers of the memrefs.
        return work.binary(chip, ["--enable-triton-kernel-compile=true"])


def find_hivmc(chip: str) -> str:
    """The program that makes binaries for `chip`, from where `bishengir-compile` looks for it."""
    name = f"hivmc{_toolchain(chip).program_suffix}"
    if found := shutil.which(name, path=os.environ.get("BISHENG_INSTALL_PATH", "")) or shutil.which(name):
        return found
    raise VendorError(
        f"{name}, which makes the binary, is not on the PATH. It comes with Huawei's CANN toolkit: "
        "install that, and run `source set_env.sh` in its folder"
    )


def hivmc_version(chip: str) -> str:
    return _execute([find_hivmc(chip), "--version"]).stdout


class Workspace:
    """A temporary folder that holds one input, and runs the tools on it."""

    def __init__(self, text: str, filename: str) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="ascend-sim-")
        self._folder = Path(self._temporary.name).resolve()
        # Only the name shows in locations. It must neither leave the folder nor read as an option.
        self._input = re.sub(r"[^\w.]", "_", Path(filename).stem) + ".mlir"
        self.results = self._folder / "results"
        self.results.mkdir()
        self.replace_input(text)

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *exception: object) -> None:
        self._temporary.cleanup()

    def replace_input(self, text: str) -> None:
        (self._folder / self._input).write_text(text.removeprefix("\ufeff"), encoding="utf-8")

    def opt(self, chip: str, arguments: Sequence[str]) -> tuple[str, str]:
        """Run `bishengir-opt`; return its output and its log."""
        done = self._run("bishengir-opt", chip, arguments)
        # An alignment error is printed with exit code 0.
        if done.returncode != 0 or _errors(done.stderr):
            raise _refusal(done)
        return done.stdout, done.stderr

    def compile(self, chip: str, arguments: Sequence[str]) -> tuple[str, str]:
        """Run `bishengir-compile`; return what it would hand to `hivmc`, and its log."""
        files = [f"--target={chip}", "--save-temps=results", "-o", "results/kernel.o"]
        done = self._run("bishengir-compile", chip, [*files, *arguments])
        # Without hivmc the exit code is 1 even on success. The driver retries with other tilings after
        # an error, so errors count only if they follow the last dump.
        results = sorted(self.results.glob("*.mlir"))
        if done.returncode < 0 or not results or _errors(_DUMP_BANNER.split(done.stderr)[-1]):
            raise _refusal(done)
        return results[-1].read_text(encoding="utf-8"), done.stderr

    def binary(self, chip: str, arguments: Sequence[str] = ()) -> bytes:
        """Have `bishengir-compile` hand the input, whose HIVM passes have run, to `hivmc`."""
        hivmc, path = Path(find_hivmc(chip)).name, self.results / "kernel.o"
        files = [f"--target={chip}", "-o", "results/kernel.o"]
        done = self._run("bishengir-compile", chip, [*files, "--enable-hivm-compile=false", *arguments])
        own_log, failed, _ = done.stderr.partition("[ERROR] Executing")
        if failed:  # It may have left a part of the file.
            lines = own_log.strip().splitlines()[-12:] or ["it printed nothing, so it may have crashed"]
            raise VendorError("\n  ".join([f"{hivmc} failed:", *(x[:500] for x in lines)]), done.stderr)
        if done.returncode != 0 or _errors(done.stderr):
            raise _refusal(done)
        if not path.exists() or not (binary := path.read_bytes()):
            raise VendorError(f"{hivmc} reported no error, but wrote no binary", done.stderr)
        return binary

    def _run(self, tool: str, chip: str, arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
        program = package_folder() / "bin" / f"{tool}{_toolchain(chip).program_suffix}"
        done = _execute([str(program), self._input, *arguments], self._folder)
        # The driver makes the input's path absolute, and the folder's name would differ on every run.
        done.stderr = done.stderr.replace(f"{self._folder}/", "")
        return done


def _execute(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise VendorError(f"{Path(command[0]).name} did not finish in {TIMEOUT_SECONDS:g} s") from None
    except OSError as error:
        raise VendorError(f"cannot run {command[0]}: {error.strerror}") from None


def package_folder() -> Path:
    """Where the wheel has its programs and its op library."""
    spec = importlib.util.find_spec("ascendnpuir")
    if spec is None or spec.origin is None:
        raise VendorError(
            "this needs Huawei's compiler, which is not installed. It comes with the 'vendor' extra of "
            "tilelang-ascend-sim, or with: pip install ascendnpu-ir==1.2.0"
        )
    return Path(spec.origin).parent


def _toolchain(chip: str) -> Toolchain:
    if chip not in chip_names():
        raise VendorError(f"{chip!r} is not one of the vendor's target names, such as {DEFAULT_CHIP!r}")
    return get_chip(chip).toolchain


def _errors(log: str) -> list[str]:
    """The distinct errors in a log, apart from the one about the missing `hivmc`."""
    return [line for line in dict.fromkeys(_ERROR_LINE.findall(log)) if "External hivmc" not in line]


def _refusal(done: subprocess.CompletedProcess[str]) -> VendorError:
    tool = Path(done.args[0]).name
    outcome = f"crashed with signal {-done.returncode}" if done.returncode < 0 else "refused the module"
    lines = _errors(done.stderr) or [x for x in done.stderr.strip().splitlines() if not _NOISE.search(x)]
    return VendorError("\n  ".join([f"{tool} {outcome}:", *(line[:500] for line in lines[:6])]), done.stderr)


def last_dump(log: str) -> str:
    """The last module that the log prints, without the diagnostics that follow it."""
    parts = _DUMP_BANNER.split(log)
    if len(parts) == 1:
        raise VendorError("the vendor compiler never reached its HIVM lowering: no device function?", log)
    lines = []
    for line in parts[-1].splitlines():
        if not _DUMP_LINE.match(line):
            break
        lines.append(line)
    return "\n".join(lines).rstrip() + "\n"
