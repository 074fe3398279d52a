"""The body of a vector function, in MLIR's `vector`, `arith` and `math` dialects."""

from __future__ import annotations

import re

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.codegen_hivm.memrefs import UNKNOWN, memref_type
from tilelang_ascend.codegen_hivm.scalars import ARITHMETIC, PREDICATES, Scalars, kind_of
from tilelang_ascend.codegen_hivm.writer import SsaValue, mark
from tilelang_ascend.errors import CompileError
from tilelang_ascend.tile_ir import Region, Space, TileOp, dtype_of
from tilelang_ascend.tile_ir.layout import bits, is_strided
from tilelang_ascend.tile_ir.math_functions import MATH_FUNCTIONS
from tilelang_ascend.tile_ir.numbers import identity, is_float, is_unsigned, value_of
from tilelang_ascend.tile_ir.ops import COMPARISONS
from tilelang_ascend.tile_ir.signatures import (
    Arange,
    Bitcast,
    Broadcast,
    Cast,
    Compare,
    Copy,
    Elementwise,
    Gather,
    Producer,
    Reduce,
    Select,
    Shift,
)
from tilelang_ascend.tile_ir.vector_function import REGISTER_BITS

_MATH = {row.op: row.mlir for row in MATH_FUNCTIONS.values() if row.native and row.mlir}
_BITWISE = {"and": "andi", "or": "ori", "xor": "xori", "not": "xori"}
_REDUCTIONS = {"sum": tirx.Add, "max": tirx.Max, "min": tirx.Min}


class Registers:
    """Prints tile ops on registers. `scalars.values` has each register's value, and each memref."""

    def __init__(self, scalars: Scalars, lanes: int) -> None:
        self.scalars = scalars
        self.w = scalars.w
        self.lanes = lanes
        self.registers: set[ir.Var] = set()
        self._unwritten: dict[ir.Var, SsaValue] = {}

    def declare(self, buffer: ir.Var) -> None:
        shape, dtype = tile_ir.static_shape(buffer), dtype_of(buffer)
        if len(shape) != 1 or shape[0] > self.lanes or tile_ir.space_of(buffer) is not Space.UB:
            raise CompileError(
                f"{buffer.name} is not a register", self.w.span, "use T.alloc_reg, or allocate it before T.vf"
            )
        if min(bits(dtype), 32) * self.lanes > REGISTER_BITS:
            raise CompileError(
                f"{self.lanes} lanes of {dtype} do not fit a register", self.w.span, "use T.vf(64)"
            )
        self.registers.add(buffer)
        self.scalars.values[buffer] = self._unwritten[buffer] = self._constant(0, dtype_of(buffer))

    def write(self, op: TileOp) -> None:
        if not isinstance(op, Elementwise | Copy | Reduce | Arange | Gather):
            raise CompileError(f"{op.name} cannot be done in registers", op, "do it outside `with T.vf():`")
        self._check(op)
        out = op.out
        if isinstance(op, Reduce):
            self._write(out, self._reduce(op))
        elif isinstance(op, Arange):
            self._write(out, self._arange(op))
        elif isinstance(op, Gather):
            self._write(out, self._gather(op))
        else:
            self._write(out, self._compute(op, [self._read(x) for x in op.ins]))

    def _check(self, op: Producer) -> None:
        """Only a function written by hand can fail these."""
        for region in (op.indices, op.out) if isinstance(op, Gather) else op.regions:
            *rows, length = region.static_shape
            if set(rows) - {1} or (length or 1) > self.lanes or is_strided(region):
                raise CompileError(
                    f"this part of {region.name} is neither a register nor up to {self.lanes} of a row",
                    op,
                    "loop over it with T.vload and T.vstore",
                )
            if region.buffer in self.registers and tile_ir.const_int(region.mins[0]) != 0:
                raise CompileError(f"a slice of the register {region.name} must start at lane 0", op)

    def _type(self, dtype: str, lanes: int | None = None) -> str:
        return f"vector<{lanes or self.lanes}x{self.w.type_of(dtype)}>"

    def _constant(self, value: float, dtype: str, lanes: int | None = None) -> SsaValue:
        return self.w.splat(value, dtype, self._type(dtype, lanes))

    def _convert(self, op: str, value: SsaValue, type: str, attrs: str = "") -> SsaValue:
        return value if value.type == type else self.w.convert(op, value, type, attrs)

    def _select(self, mask: SsaValue, yes: SsaValue, no: SsaValue) -> SsaValue:
        return self.w.pure(
            f"arith.select {mask.name}, {yes.name}, {no.name} : {mask.type}, {yes.type}", yes.type
        )

    def _compare(self, mode: str, left: SsaValue, right: SsaValue, dtype: str) -> SsaValue:
        op = f"arith.cmp{'f' if is_float(dtype) else 'i'} {PREDICATES[COMPARISONS[mode]][kind_of(dtype)]}"
        return self.w.pure(f"{op}, {left.name}, {right.name} : {left.type}", self._type("bool"))

    def _mask(self, region: Region) -> SsaValue | None:
        """The lanes that `region` covers, unless it covers all."""
        known, type = region.static_shape[-1], self._type("bool")
        if known is None:
            return self.w.pure(
                f"vector.create_mask {self.scalars.index(region.shape[-1]).name} : {type}", type
            )
        return self.w.pure(f"vector.constant_mask [{known}] : {type}", type) if known < self.lanes else None

    def _place(self, region: Region) -> tuple[SsaValue, str]:
        memref = self.scalars.values[region.buffer]
        return memref, f"{memref.name}[{', '.join(self.scalars.index(start).name for start in region.mins)}]"

    def _read(self, operand: Region | ir.Expr) -> SsaValue:
        dtype = dtype_of(operand)
        stored = "int8" if dtype == "bool" else dtype
        if isinstance(operand, Region):
            if operand.buffer in self.registers:
                return self.scalars.values[operand.buffer]
            value = self._load(operand, stored)
        elif (known := value_of(operand)) is not None:
            return self._constant(known, dtype)
        else:
            value = self.scalars.as_dtype(operand, stored)
        value = self._convert("vector.broadcast", value, self._type(stored))
        return value if stored == dtype else self._compare("ne", value, self._constant(0, stored), stored)

    def _load(self, region: Region, dtype: str) -> SsaValue:
        (memref, place), is_single = self._place(region), region.static_shape[-1] == 1
        if is_single and bits(dtype) == 64:  # the library lacks the function that the vector form calls
            return self.w.define(f"memref.load {place} : {memref.type}", self.w.type_of(dtype))
        mask, type = None if is_single else self._mask(region), self._type(dtype, 1 if is_single else None)
        operands = f"{place}, {self.w.constant(0, dtype).name}" + (f", {mask.name}" if mask else "")
        text = f"vector.transfer_read {operands} {{in_bounds = [true]}} : {memref.type}, {type}"
        return self.w.define(text, type)

    def _write(self, out: Region, value: SsaValue) -> None:
        values, is_single = self.scalars.values, value.type != self._type(out.dtype)
        if out.buffer in self.registers:
            value = self._convert("vector.broadcast", value, self._type(out.dtype))
            is_new = values[out.buffer] is self._unwritten.pop(out.buffer, None) or tile_ir.static_shape(
                out.buffer
            ) == (1,)
            mask = None if is_new else self._mask(out)
            values[out.buffer] = value if mask is None else self._select(mask, value, values[out.buffer])
            return
        if out.dtype == "bool":
            value = self._select(value, self._constant(1, "int8"), self._constant(0, "int8"))
        (memref, place), mask = self._place(out), None if is_single else self._mask(out)
        operands = f"{value.name}, {place}" + (f", {mask.name}" if mask else "")
        self.w.line(f"vector.transfer_write {operands} {{in_bounds = [true]}} : {value.type}, {memref.type}")

    def _compute(self, op: Producer, values: list[SsaValue]) -> SsaValue:
        name, dtype = op.name, op.out.dtype
        if isinstance(op, Broadcast) and op.mark == "filler" and dtype != "bool":
            zero = "0.0" if is_float(dtype) else "0"
            return self.w.define(f"arith.constant{mark(op)} dense<{zero}> : {values[0].type}", values[0].type)
        if isinstance(op, Copy | Broadcast):
            return values[0]
        if isinstance(op, Cast):
            return self._cast(values[0], dtype_of(op.source), dtype, op.round_mode)
        if isinstance(op, Bitcast):
            return self._convert("arith.bitcast", values[0], self._type(dtype))
        if isinstance(op, Compare):
            return self._compare(op.mode, values[0], values[1], dtype_of(op.x))
        if isinstance(op, Select):
            return self._select(*values)
        if name in _MATH:
            return self.w.apply(_MATH[name], *values)
        if name in _BITWISE:
            words = f"int{bits(dtype)}" if is_float(dtype) else dtype
            values = [self._convert("arith.bitcast", value, self._type(words)) for value in values]
            result = self.w.apply(
                f"arith.{_BITWISE[name]}", *values, *[self._constant(-1, words)] * (name == "not")
            )
            return self._convert("arith.bitcast", result, self._type(dtype))
        if name == "relu":
            return self._arithmetic(tirx.Max, dtype, values[0], self._constant(0, dtype))
        if isinstance(op, Shift) and op.round:  # add the last bit that is shifted out
            one, amount = self._constant(1, dtype), values[1]
            lost = self._arithmetic(
                tirx.RShift, dtype, self._arithmetic(tirx.LShift, dtype, values[0], one), amount
            )
            shifted = self._arithmetic(tirx.RShift, dtype, *values)
            return self._arithmetic(tirx.Add, dtype, shifted, self.w.apply("arith.andi", lost, one))
        return self._arithmetic(op.info.element, dtype, *values, attrs=mark(op))

    def _arithmetic(self, node: object, dtype: str, *values: SsaValue, attrs: str = "") -> SsaValue:
        return self.w.apply(f"arith.{ARITHMETIC[node][kind_of(dtype)]}", *values, attrs=attrs)

    def _cast(self, value: SsaValue, source: str, target: str, mode: str) -> SsaValue:
        rounding = f"round_mode = #hfusion.round_mode<{mode}>"
        if source == "bool":
            return self._select(value, self._constant(1, target), self._constant(0, target))
        if source == target:
            return self.w.apply("math.round", value, attrs=f" {{{rounding}}}")
        is_wider, attrs = bits(target) > bits(source), f" {{{rounding}}}"
        if is_float(source) and is_float(target):
            op, attrs = ("extf", "") if is_wider else ("truncf", attrs)
        elif is_float(source):
            op, attrs = (
                "fptoui" if is_unsigned(target) else "fptosi",
                f" {{enable_saturate = true, {rounding}}}",
            )
        elif is_float(target):
            op = "uitofp" if is_unsigned(source) else "sitofp"
        else:
            op, attrs = "extsi" if is_wider else "trunci", ""
        return self._convert(f"arith.{op}", value, self._type(target), attrs)

    def _arange(self, op: Arange) -> SsaValue:
        indices, type = f"vector<{self.lanes}xindex>", self._type("int32")
        value = self._convert("arith.index_cast", self.w.pure(f"vector.step : {indices}", indices), type)
        (stride,) = op.steps
        first, step = (self._read(tile_ir.as_expr(param).astype("int32")) for param in (op.offset, stride))
        if tile_ir.const_int(stride) != 1:
            value = self.w.apply("arith.muli", value, step)
        value, dtype = self.w.apply("arith.addi", value, first), op.out.dtype
        if dtype == "float16":
            return self._cast(self._cast(value, "int32", "float32", "rint"), "float32", dtype, "rint")
        return value if dtype == "int32" else self._cast(value, "int32", dtype, "rint")

    def _gather(self, op: Gather) -> SsaValue:
        source, indices, out = op.source, op.indices, op.out
        if source.buffer in self.registers:
            raise CompileError("a gather reads from UB, not from a register", op)
        (memref, place), picks, rest = self._row(source), self._read(indices), self._constant(0, out.dtype)
        mask = self._mask(out) or self._constant(True, "bool")
        types = f"{memref.type}, {picks.type}, {mask.type}, {rest.type} into {rest.type}"
        return self.w.define(
            f"vector.gather {place} [{picks.name}], {mask.name}, {rest.name} : {types}", rest.type
        )

    def _row(self, region: Region) -> tuple[SsaValue, str]:
        """As `_place`, in a view of that row alone, so that an index past the row leaves its memref."""
        memref, place = self._place(region)
        *rows, length = re.findall(r"(?<=[<x])(\d+|\?)(?=x)", memref.type)
        if not rows:
            return memref, place
        *starts, column = (self.scalars.index(start).name for start in region.mins)
        sizes = [UNKNOWN if length == "?" else int(length)]
        type = memref_type(self.w.type_of(region.dtype), Space.UB, sizes, [1], UNKNOWN)
        if length == "?":
            last = self.scalars.index(len(rows)).name
            length = self.w.pure(f"memref.dim {memref.name}, {last} : {memref.type}", "index").name
        ones = "1, " * len(rows)
        ranges = f"[{', '.join(starts)}, 0] [{ones}{length}] [{ones}1]"
        row = self.w.pure(f"memref.subview {memref.name}{ranges} : {memref.type} to {type}", type)
        return row, f"{row.name}[{column}]"

    def _reduce(self, op: Reduce) -> SsaValue:
        source, mode = op.source, op.mode
        if mode not in _REDUCTIONS:
            raise CompileError(f"a register reduces to its sum, max or min, not its {mode}", op)
        value, neutral = self._read(source), identity(mode, source.dtype).value
        if (mask := self._mask(source)) is not None:
            value = self._select(mask, value, self._constant(neutral, source.dtype))
        # The vendor's layout analysis takes only this spelling, with a result of one lane.
        row = self._convert("vector.shape_cast", value, value.type.replace("<", "<1x", 1))
        start = self._constant(neutral, source.dtype, 1)
        kind = "add" if mode == "sum" else ARITHMETIC[_REDUCTIONS[mode]][kind_of(source.dtype)]
        text = f"vector.multi_reduction <{kind}>, {row.name}, {start.name} [1] : {row.type} to {start.type}"
        return self.w.pure(text, start.type)
