"""Legal tile ops as HIVM ops."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tvm import ir

from tilelang_ascend import tile_ir
from tilelang_ascend.codegen_hivm.l1_prints import write_l1_print
from tilelang_ascend.codegen_hivm.memrefs import Memrefs, memref_type
from tilelang_ascend.codegen_hivm.opaque_views import is_single_point, needs_opaque_view
from tilelang_ascend.codegen_hivm.vector_functions import VectorFunctions
from tilelang_ascend.codegen_hivm.writer import SsaValue, mark, quoted, typed
from tilelang_ascend.options import Options
from tilelang_ascend.tile_ir import Core, Region, Space, TileOp, instructions, layout
from tilelang_ascend.tile_ir.numbers import is_unsigned
from tilelang_ascend.tile_ir.ops import Family

_FIXPIPE_CONVERSIONS = {"float16": "F322F16", "bfloat16": "F322BF16"}
_PACKED_FP4 = 3
_UNIT_FLAGS = {"update": ("WITH",), "keep": ("WITHOUT",), "update_if": ("WITH", "WITHOUT")}


def _listed(numbers: Iterable[int]) -> str:
    return f"[{', '.join(map(str, numbers))}]"


def _flag(value: bool) -> str:
    return "true" if value else "false"


class TileOps:
    def __init__(self, memrefs: Memrefs, core: Core, options: Options, functions: VectorFunctions) -> None:
        self.memrefs = memrefs
        self.scalars = memrefs.scalars
        self.w = memrefs.w
        self.core = core
        self.planned = options.planned
        self.has = options.chip.has
        self.functions = functions

    def write(self, op: TileOp) -> None:
        if op.family is Family.FUNCTION:
            self.functions.call(op, self.memrefs)
            return
        if op.name == "print" and any(region.space is Space.L1 for region in op.sources):
            write_l1_print(op, self.scalars)
            return
        printers = {
            Family.COPY: self._copy,
            Family.CUBE: self._gemm,
            Family.ELEMENTWISE: self._elementwise,
            Family.VECTOR: self._vector,
            Family.SYNC: self._sync,
            Family.DEBUG: self._debug,
        }
        self.w.line("hivm.hir." + printers[op.family](op))
        if op.attrs.get("loses_lanes") and self.planned:
            self._note_product(op)

    def _note_product(self, gemm: TileOp) -> None:
        out, (_, m, _, n) = self._value(gemm, gemm.outs[0]), gemm.params[:4]
        sizes = f'keys = ["rows", "columns"] values = [{typed(*map(self.scalars.index, (m, n)))}]'
        self.w.line(f"annotation.mark {out.name} {{tile.product}} {sizes} : {out.type}")

    def _value(self, op: TileOp, operand: Region | ir.Expr) -> SsaValue:
        if not isinstance(operand, Region):
            return self.scalars.of(operand)
        if layout.is_fractal(operand.buffer):
            return self.memrefs.fractals(operand)
        if not self.has.vector_registers and needs_opaque_view(op, operand):
            return self.memrefs.disguised(operand, hide_size=is_single_point(op))
        return self.memrefs.of(operand)

    def _values(self, op: TileOp, operands: Iterable[Region | ir.Expr]) -> list[SsaValue]:
        return [self._value(op, operand) for operand in operands]

    def _operands(self, op: TileOp) -> str:
        return f"ins({typed(*self._values(op, op.ins))}) outs({typed(*self._values(op, op.outs))})"

    def _scratch(self, op: TileOp) -> str:
        """Scratch that the vendor would size by the operand's allocation, which is our whole arena."""
        scratch = instructions.scratch(op)
        if not (self.planned and scratch.follows_allocation):
            return ""
        type = memref_type(self.w.type_of(scratch.dtype), Space.UB, [scratch.elements])
        return f" temp_buffer({typed(self.w.define(f'memref.alloc() : {type}', type, f'{op.name}_scratch'))})"

    def _copy(self, op: TileOp) -> str:
        source, out = op.regions
        if op.attrs.get("scales"):
            return f"load_scale ins({typed(self._value(op, source))}) outs({typed(self.memrefs.scales(out))})"
        if (source.space, out.space) == (Space.UB, Space.L1):
            return "copy ins({}) outs({})".format(*(typed(self.memrefs.in_columns(x)) for x in op.regions))
        operands = self._operands(op)
        if source.space is Space.L0C:
            attrs = ["dma_mode = #hivm.dma_mode<nz2nd>"]
            if source.dtype != out.dtype:
                attrs.append(f"pre_quant = #hivm.fixpipe_pre_quant_mode<{_FIXPIPE_CONVERSIONS[out.dtype]}>")
            if op.attrs.get("relu"):
                attrs.append("pre_relu = #hivm.fixpipe_pre_relu_mode<NORMAL_RELU>")
            if op.attrs.get("split_rows"):
                operands += " dual_dst_mode = <ROW_SPLIT>"
            fixpipe = f"fixpipe {{{', '.join(attrs)}}} {operands}{self._unit_flag(op)}"
            if op.name != "atomic":
                return fixpipe
            mode = f"[type = {self.w.type_of(out.dtype)}]"
            self.w.line(f"hivm.hir.set_atomic kind = <{op.attrs['kind']}>{mode}")
            self.w.line("hivm.hir." + fixpipe)
            return f"set_atomic kind = <none>{mode}"
        if out.space is Space.L1:
            return f"nd2nz {{dst_continuous}} {operands}"
        if out.space.is_global:
            return f"store {operands}" + (f" atomic = <{op.attrs['kind']}>" if op.name == "atomic" else "")
        if not source.space.is_global:
            return f"copy {operands}"
        if not op.attrs.get("pad"):
            return f"load {operands}"
        zero, none = self.w.constant(0, out.dtype), self.w.constant(0, "index")
        padding = f"pad_mode = <PadValue> pad_value = {typed(zero)} left_padding_num = {typed(none)}"
        return f"load {operands} {padding}"

    def _gemm(self, op: TileOp) -> str:
        if op.name == "matmul":
            transposes = "".join(f" {name}" for name in ("a_transpose", "b_transpose") if op.attrs[name])
            return f"matmul {self._operands(op)}{transposes}"
        (init, m, k, n), events = op.params[:4], op.params[4:11]
        sizes = op.attrs.get("rows", m), k, n
        # Fractals of 32 rows change only an operand's type. Its bytes are the same.
        is_tall = self.has.tall_byte_fractals and layout.bits(op.sources[0].dtype) == 8
        k_down = op.attrs.get("a_transpose"), not op.attrs.get("b_transpose")
        ins = [
            self.memrefs.fractals(x, 32 if is_tall and down else 16)
            for x, down in zip(op.sources, k_down, strict=False)
        ]
        ins += [*map(self.memrefs.scales, op.sources[2:]), self.scalars.as_dtype(init, "bool")]
        attrs = [name for name in ("a_transpose", "b_transpose") if op.attrs.get(name)]
        if op.name == "gemm_mx" and op.sources[0].dtype == "uint8":
            attrs += [f"{side}Format = {_PACKED_FP4} : i32" for side in ("lhs", "rhs")]
        text = ("mmadL1 " if op.name == "gemm" else "mmadmxL1 ") + (
            f"{{{', '.join(attrs)}}} " if attrs else ""
        )
        text += (
            f"ins({typed(*ins, *map(self.scalars.index, sizes))}) outs({typed(self._value(op, op.outs[0]))})"
        )
        if events:
            text += (
                f" sync_related_args({typed(*(self.scalars.as_dtype(event, 'int64') for event in events))})"
            )
        return text + self._unit_flag(op)

    def _unit_flag(self, op: TileOp) -> str:
        if "unit_flag" not in op.attrs:
            return ""
        modes = (f"#hivm.unit_flag<ENABLED_{mode}_UPDATE>" for mode in _UNIT_FLAGS[op.attrs["unit_flag"]])
        text = f" unit_flag_mode([{', '.join(modes)}])"
        if op.attrs["unit_flag"] == "update_if":
            condition, always = self.scalars.as_dtype(op.params[11], "bool"), self.w.constant(True, "bool")
            text += f" unit_flag_cond({condition.name}, {always.name})"
        return text

    def _elementwise(self, op: TileOp) -> str:
        out = op.outs[0]
        if out.space is Space.L1:
            value, run = self._value(op, op.ins[0]), self.memrefs.fractal_run(out)
            return f"vbrc{mark(op)} ins({typed(value)}) outs({typed(run)})"
        if op.name == "bitcast":
            source, target = self._values(op, op.regions)
            old, new = (self.w.type_of(region.dtype) for region in op.regions)
            if old != new:
                type = source.type.replace(f"x{old},", f"x{new},", 1)
                source = self.w.define(f"hivm.hir.bitcast {typed(source)} -> {type}", type)
            return f"copy ins({typed(source)}) outs({typed(target)})"
        text = (
            f"v{'sel' if op.name == 'select' else op.name}{mark(op)} {self._operands(op)}{self._scratch(op)}"
        )
        if op.name == "cmp":
            text += f" compare_mode = <{op.attrs['mode']}>"
        elif op.name == "shr":
            text += f" round : {_flag(op.attrs.get('round', False))}"
        elif op.name == "cast":
            text += f" round_mode = <{op.attrs['round_mode']}>"
            if any(is_unsigned(region.dtype) and region.dtype != "bool" for region in op.regions):
                text += " cast = <cast_unsigned>"
        dims = sorted({dim for source in op.sources for dim in source.broadcast_dims(out)})
        if dims:
            text += f" {'broadcast_dims' if op.name == 'brc' else 'broadcast'} = {_listed(dims)}"
        return text

    def _vector(self, op: TileOp) -> str:
        attrs = op.attrs
        match op.name:
            case "reduce":
                operands = self._operands(op) + self._scratch(op)
                return f"vreduce <{attrs['mode']}> {operands} reduce_dims = {_listed(attrs['dims'])}"
            case "arange":
                offset, *strides = (self.scalars.index(param).name for param in op.params)
                out = typed(self._value(op, op.outs[0]))
                return f"varange offset[{offset}] strides[{', '.join(strides)}] outs({out})"
            case "gather":
                source, indices, out = (typed(self._value(op, region)) for region in op.regions)
                return f"vgather ins({source}) indices({indices}) outs({out}){self._scratch(op)}"
            case "reshape":
                source, out = (typed(self.memrefs.flat(region, is_disguised=True)) for region in op.regions)
                return f"copy ins({source}) outs({out})"
            case "cumsum" | "cumprod":
                settings = f"cum_dims = [{attrs['dim']}] reverse = false"
            case "sort":
                settings = f"descending = {_flag(attrs.get('descending', False))} sort_axis = -1"
            case "transpose":
                settings = f"permutation = {_listed(attrs['permutation'])}"
            case "flip":
                settings = f"flip_axis = {attrs['axis']}"
            case "interleave":
                settings = f"interleave_channel_nums = {len(op.ins)}"
            case _:
                assert op.name == "deinterleave", op.name
                settings = f"channel_num = {attrs['channels']} index_mode = <{attrs['index_mode']}>"
                if attrs["channels"] > 2:
                    # The library does nothing unless the source is the first channel alone, with its stride.
                    firsts = tuple(x.at(1, 0).seen_as([0]) for x in op.regions)
                    op = replace(op, ins=firsts[:1], outs=firsts[1:])
        return f"v{op.name} {self._operands(op)} {settings}"

    def _sync(self, op: TileOp) -> str:
        attrs = op.attrs
        if op.name == "pipe_barrier":
            return f"pipe_barrier[<{attrs['pipe']}>]"
        if op.name == "dcci":
            return "dcci(<all_cache_lines>, <all>)"
        known = tile_ir.const_int(op.params[0])
        flag = self.scalars.as_dtype(op.params[0], "int64").name if known is None else str(known)
        if op.name in ("set_flag", "wait_flag"):
            event = flag if known is None else f"<EVENT_ID{known}>"
            return f"{op.name}[<{attrs['src']}>, <{attrs['dst']}>, {event}]"
        core = self.core.name
        if op.name == "sync_block_wait":
            cause = quoted(f"the channel {attrs['channel']} {attrs['fault']}") if "fault" in attrs else None
            note = f" {{tile.if_stuck = {cause}}}" if cause else ""
            return f"sync_block_wait{note}[<{core}>, <PIPE_S>, <{attrs['pipe']}>] flag = {flag}"
        mode = f"{attrs.get('mode', 'intra_block').upper()}_SYNCHRONIZATION"
        return (
            f"sync_block_set[<{core}>, <{attrs['pipe']}>, <PIPE_S>] flag = {flag} sync_instr_mode = <{mode}>"
        )

    def _debug(self, op: TileOp) -> str:
        value = self._value(op, op.ins[0]) if op.ins else self.scalars.as_dtype(op.params[0], "bool")
        attrs = (
            f'debugtype = "{op.name}", hex = {_flag(op.attrs.get("hex", False))}, '
            f"prefix = {quoted(op.attrs.get('message', ''))}, tcoretype = #hivm.tcore_type<{self.core.name}>"
        )
        for key in ("format", "part"):
            if key in op.attrs:
                attrs += f", tile.{key} = {quoted(op.attrs[key])}"
        return f"debug {{{attrs}}} {typed(value)}"
