"""Reads TTIR in MLIR's generic syntax, and runs it as written on copies of the tensors."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import ascend_sim.ops  # noqa: F401  Fills TRANSLATORS.
from ascend_sim.chips import Chip
from ascend_sim.engine.arguments import scalar_argument
from ascend_sim.engine.session import Session
from ascend_sim.engine.translate import ARRAY_TRANSLATORS, TRANSLATORS, OpTable, Translate, Translator
from ascend_sim.engine.translated import TranslatedModule
from ascend_sim.errors import KernelFault
from ascend_sim.findings import Finding
from ascend_sim.mlir import Op, ScalarType, ShapedType
from ascend_sim.tensor.values import element_type
from ascend_sim.ttir import accesses, folds, values  # noqa: F401  Fills MEANINGS.
from ascend_sim.ttir.flow import ATOMICS, LOADS, STORES, ValueFlow
from ascend_sim.ttir.meanings import MEANINGS
from ascend_sim.ttir.sites import python_site
from ascend_sim.ttir.state import Resolver, SourceRun
from ascend_sim.ttir.tensors import HostTensor

#: An op from Triton's own library has the name of its module in its location.
RANDOM_MODULE = "random"
_POINTER = re.compile(r"!tt\.ptr<(\w+)>")
_ADVANCE = re.compile(r'("tt\.addptr"\([^)]*\))(.*?)( : \([^!]*!tt\.ptr<(\w+)>)')
_SAME_AS = {
    "tt.precise_sqrt": "math.sqrt",
    "tt.precise_divf": "arith.divf",
    "tt.mod": "arith.remf",
    "tt.bitcast": "arith.bitcast",
    "tt.fp_to_fp": "arith.truncf",
}
# The functions of Triton-Ascend's libdevice, without their prefix and their suffix for the type.
_LIBRARY = {
    **{name: f"math.{name}" for name in ("atan", "log1p", "round", "tan", "tanh")},
    **{name: f"scalar.{name}" for name in ("isinf", "isnan", "relu")},
    **{name: f"mathExt.{name}" for name in ("ilogb", "ldexp")},
    "pow": "math.powf",
    "powi": "math.ipowi",
    "recip": "scalar.reciprocal",
}


class SourceKernel:
    """Raises `UnsupportedError` if the text has an op whose meaning is not known."""

    def __init__(self, text: str, chip: Chip) -> None:
        self._chip = chip
        self._module = TranslatedModule(_with_plain_types(text), "<ttir>", _translator_for)
        self.function = self._module.entries(None)[0]
        self.flow = ValueFlow(self._module.functions)
        for op in self.flow.ops:
            _normalize(op)
        self._module.kernel(self.function, chip)
        self.makes_pointers = any(op.name == "tt.int_to_ptr" for op in self.flow.ops)
        self.written = self._pointers_of({*STORES, *ATOMICS})
        """For each argument, whether the kernel may write through it."""
        self.computed_on = self._pointers_of({*LOADS, *ATOMICS})
        """And whether it may do more than copy what it finds there."""

    def _pointers_of(self, names: set[str]) -> list[bool]:
        ops = (op for op in self.flow.ops if op.name in names and op not in self.flow.plain_copies)
        pointers = self.flow.pointers_of(ops)
        return [self.makes_pointers or arg in pointers for arg in self.function.body.args]

    def run(
        self, args: Sequence[Any], grid: Sequence[int], resolve: Resolver, noise: int | None = None
    ) -> SourceRun:
        """Raises `KernelFault` at the first fault. The tensors are left as they are."""
        run = SourceRun(self._chip, self.flow, grid, resolve, noise)
        given: list[int | float] = []
        for param, arg, is_written in zip(self.function.body.args, args, self.written, strict=True):
            if isinstance(arg, HostTensor):
                given.append(run.pointer_to(arg, is_written))
            else:
                given.append(scalar_argument(param.name, element_type(param.type), arg))
        try:
            with np.errstate(all="ignore"):
                Session(self._module, run).call([self.function], given, tuple(grid))
        except KernelFault as fault:
            raise KernelFault(self._in_tritons_terms(run, each) for each in fault.findings) from None
        return run

    def warnings(self) -> list[Finding]:
        message = (
            "Huawei's compiler multiplies as signed where Philox needs unsigned. So tl.rand and its kin give "
            "other numbers for a seed than Triton does elsewhere. These are the numbers that a card gives"
        )
        ops = [op for op in self.flow.ops if op.attrs.get("is_signed")]
        return [Finding("miscompile", message, (python_site(op),), is_fault=False) for op in ops[:1]]

    def _in_tritons_terms(self, run: SourceRun, finding: Finding) -> Finding:
        """Rewords a finding of the engine's, which speaks of HIVM."""
        if not (line := finding.sites[0].mlir_line):
            return finding
        op = next(op for op in self.flow.ops if op.position.line == line)
        if finding.kind == "uninitialized":
            message = finding.message.partition(" depends on")[0] + " depends on an undefined lane"
            return run.undefined_use(op, op.operands, message, "uses it").findings[0]
        return dataclasses.replace(
            run.fault("", "", [python_site(op)]).findings[0], kind=finding.kind, message=finding.message
        )


def _with_plain_types(text: str) -> str:
    """Pointers become i64, and `tt.addptr` keeps the size of what they point at."""

    def sized(found: re.Match[str]) -> str:
        return f"{found[1]} {{itemsize = {max(ScalarType(found[4]).bits // 8, 1)}}}{found[3]}"

    text = _POINTER.sub("i64", _ADVANCE.sub(sized, text))
    return re.sub(r'"tt\.(func|return|call)"', r'"func.\1"', text)


def _normalize(op: Op) -> None:
    """Spell an op as the simulator's other dialects do, if one of them has it."""
    if op.name == "tt.extern_elementwise":
        symbol = op.attrs["symbol"].removeprefix("__hmf_")
        op.name = _LIBRARY.get(symbol) or _LIBRARY.get(re.sub("(f|Dh)$", "", symbol), op.attrs["symbol"])
    elif op.name == "tt.annotation" and op.attrs.get("overflow_mode") == "saturate":
        conversion = op.operands[0].owner
        if isinstance(conversion, Op) and conversion.name in ("arith.trunci", "arith.fptosi", "arith.fptoui"):
            conversion.attrs["unsigned"] = conversion.name == "arith.fptoui"
            conversion.name = "tt.saturate"
    elif op.name == "tt.fp_to_fp" and op.attrs.get("rounding") == 0:
        op.attrs["roundingmode"] = 3  # Towards zero.
    elif op.name == "tt.mulhiui" and op.loc.name == RANDOM_MODULE:
        op.attrs["is_signed"] = True  # As Huawei's adapter has it. The numbers are other ones, but random.
    op.name = _SAME_AS.get(op.name, op.name)


def _translator_for(module: Op) -> Callable[..., Translator]:
    return partial(Translator, OpTable(_find, lambda t, op, function: None))


def _find(op: Op) -> Translate | None:
    if op.name == "func.func":
        return _function
    types = [value.type for value in (*op.operands, *op.results)]
    is_integer = all(isinstance(type, ScalarType) and not type.is_float for type in types)
    is_shaped = any(isinstance(type, ShapedType) for type in types)
    if op.name in MEANINGS and not (is_integer and op.name.startswith("arith.")):
        return MEANINGS[op.name]
    if is_shaped and op.name == "tensor.from_elements":
        return ARRAY_TRANSLATORS.get(op.name)
    return TRANSLATORS.get(op.name)


def _function(t: Translator, op: Op) -> None:
    t.uses.add("memref.load")  # So that the engine expects undefined scalars.
    if op.attrs.get("sym_visibility") != "private":
        op.body.ops.insert(0, Op("tt.begin_program", op.source, op.offset, parent=op.body))
    TRANSLATORS["func.func"](t, op)


MEANINGS["tt.begin_program"] = lambda t, op: t.line("context.shared.begin_program(core.block)")
