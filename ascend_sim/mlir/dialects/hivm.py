"""`hivm.hir`: the ops of the vendor's release 1.2, with what its Ascend 950 tools add to them."""

from __future__ import annotations

from typing import Any

from ascend_sim.mlir.attributes import IntAttr
from ascend_sim.mlir.parser import Parser
from ascend_sim.mlir.syntax import Draft, define, enum

#: The ops with `src*`, `dst*`, and inline `broadcast` and `transpose`.
ELEMENTWISE: set[str] = set()


def _event(parser: Parser, draft: Draft) -> None:
    if parser.token[:1] == "%":
        draft.uses["dynamic_event_id"] = [parser.use()]
    else:
        draft.attrs["static_event_id"] = parser.enum("hivm.event")


def _flag(parser: Parser, draft: Draft) -> None:
    if parser.token[:1] == "%":
        draft.uses["dynamic_flag_id"] = [parser.use()]
    else:
        draft.attrs["static_flag_id"] = IntAttr(parser.integer())
        if parser.accept(":"):
            parser.type()


def _pointer(parser: Parser, draft: Draft) -> None:
    """The vendor prints this type without its `!llvm.ptr`."""
    if parser.token == "<":
        parser.skip_brackets()
    elif parser.token != "->":
        draft.types["addr"] = [parser.type()]


def _dma_mode(parser: Parser, draft: Draft) -> None:
    normalize_dma_mode(draft.attrs)


def normalize_dma_mode(attrs: dict[str, Any]) -> None:
    if attrs.pop("enable_nz2nd", False):
        attrs["dma_mode"] = enum("hivm.dma_mode", "nz2nd")


def _unit_flags(parser: Parser, draft: Draft) -> None:
    draft.attrs["unit_flag_mode"] = tuple(parser.enclosed("[", lambda: parser.enum("hivm.unit_flag")))


def _op(names: str, signature: str, syntax: str, **defaults: Any) -> None:
    define(
        names,
        signature,
        syntax,
        prefix="hivm.hir.",
        defaults=defaults,
        event=_event,
        flag=_flag,
        pointer=_pointer,
        dma_mode=_dma_mode,
        unit_flags=_unit_flags,
    )


def _keyed(*clauses: str) -> str:
    """Optional `keyword = ...` clauses. "name:kind" is an attribute, and "keyword=piece" anything."""
    pieces = []
    for clause in clauses:
        keyword, _, piece = clause.partition("=")
        pieces.append(f"(? {keyword.split(':')[0]} = {piece or '$' + clause} )?")
    return " ".join(pieces)


_IO = "ins ( %src: ) outs ( %dst: )"
_TEMP = "(? temp_buffer ( %temp_buffer: ) )?"
_RESULT = "(? -> !result )?"
_SYNC_ARGS = "(? sync_related_args ( %sync_related_args: ) )?"
_UNIT_FLAGS = "(? unit_flag_mode ( @unit_flags ) )? (? unit_flag_cond ( %unit_flag_cond ) )?"


def _elementwise(names: str, extra: str = "", **defaults: Any) -> None:
    ELEMENTWISE.update(f"hivm.hir.{name}" for name in names.split())
    syntax = f"{{}} {_IO} {_TEMP} {extra} {_keyed('broadcast:dims', 'transpose:dims')} {_RESULT}"
    _op(names, "src* dst* temp_buffer? -> result*", syntax, broadcast=(), transpose=(), **defaults)


# Vector

_elementwise(
    "vexp vabs vln vrelu vrsqrt vsqrt vtanh vsin vcos verf vrec vnot vadd vmul vmulext vmulextui vsub vor "
    "vand vxor vmod vshl vpow vsel vexp2 vlog2 vlog10 vlog1p vexpm1 vilogb vatan vtan vmodui vldexp visinf "
    "visnan"
)
_elementwise("vdiv", _keyed("isSigned:bool", "isHP:bool"))
_elementwise("vmax vmin", _keyed("is_signed:bool"))
_elementwise("vshr", "(? round : $round:bool )? (? is_signed : $is_signed:bool )?")
_elementwise(
    "vcast",
    _keyed("round_mode:hivm.round_mode", "cast:hivm.cast"),
    round_mode=enum("hivm.round_mode", "rint"),
    cast=enum("hivm.cast", "cast_signed"),
)
_elementwise(
    "vcmp",
    f"{_keyed('compare_mode:hivm.compare_mode')} (? is_signed : $is_signed:bool )?",
    compare_mode=enum("hivm.compare_mode", "eq"),
)
_op(
    "vbrc",
    "src dst temp_buffer? -> result*",
    f"{{}} {_IO} {_TEMP} {_keyed('broadcast_dims:dims')} {_RESULT}",
    broadcast_dims=(),
)
_op(
    "vreduce",
    "src dst* temp_buffer? indices? -> result*",
    f"{{}} $arith:hivm.reduce_op ins ( %src: ) (? indices ( %indices: ) )? outs ( %dst: ) {_TEMP} "
    f"{_keyed('unsigned_src:bool', 'tie_break_left:bool')} reduce_dims = $reduce_dims:dims {_RESULT}",
)
_op(
    "vtranspose",
    "src dst temp_buffer? -> result*",
    f"{{}} {_IO} {_TEMP} {_keyed('permutation:dims', 'disable_align:bool')} {_RESULT}",
    permutation=(),
    disable_align=False,
)
_op(
    "varange",
    "dst offset?:index strides*:index -> result?",
    f"{{}} (? offset [ (? %offset )? ] )? strides [ %strides ] outs ( %dst: ) {_RESULT}",
)
_op(
    "vinterleave",
    "src* dst temp_buffer? -> result*",
    f"{{}} {_IO} interleave_channel_nums = $interleave_channel_nums:i64 {_TEMP} {_RESULT}",
    interleave_channel_nums=IntAttr(2),
)
_op(
    "vdeinterleave",
    "src dst* -> result*",
    f"{{}} {_IO} {_keyed('channel_num:i64', 'index_mode:hivm.deinterleave_mode')} {_RESULT}",
)
_op("vflip", "src dst -> result*", f"{{}} {_IO} flip_axis = $flip_axis:i64 {_RESULT}")
_op("vmulextended", "src* dst* temp_buffer? -> result*", f"{{}} {_IO} {_TEMP} {_RESULT}")
_op(
    "vpad",
    "src dst pad_value low*:index high*:index -> result*",
    f"{{}} {_IO} low &low high &high pad_value %pad_value: {_RESULT}",
)
_op("vconcat", "src* dst -> result*", f"dim ( $dim:i64 ) {{}} {_IO} {_RESULT}")
_op(
    "vgather",
    "src indices dst temp_buffer? -> result*",
    f"{{}} ins ( %src: ) indices ( %indices: ) outs ( %dst: ) {_TEMP} {_keyed('gather_axis:i64')} {_RESULT}",
)
_op("vgathermask", "src mask dst* -> result*", f"{{}} ins ( %src: ) mask ( %mask: ) outs ( %dst: ) {_RESULT}")
_op(
    "vcumsum vcumprod vcummax vcummin",
    "src dst temp_buffer? -> result*",
    f"{{}} {_IO} {_TEMP} cum_dims = $cum_dims:dims {_keyed('reverse:bool')} {_RESULT}",
)
_op(
    "vsort",
    "src dst* temp_buffer? -> result*",
    f"{{}} {_IO} {_keyed('descending:bool')} sort_axis = $sort_axis:i64 {_TEMP} {_RESULT}",
    sort_axis=IntAttr(-1),
)

# Data movement

_PADDING = ("pad_mode:hivm.padmode", "pad_value=%pad_value:")
_op(
    "load",
    "src dst pad_value? left_padding_num? right_padding_num? init_condition? -> result?",
    f"{_IO} {{}} "
    + _keyed(
        *_PADDING,
        "left_padding_num=%left_padding_num:",
        "init_out_buffer:bool",
        "right_padding_num=%right_padding_num:",
        "init_condition=%init_condition:",
        "may_implicit_transpose_with_last_axis:bool",
        "eviction_policy:hivm.eviction_policy",
        "core_type=$tcoretype:hivm.tcore_type",
    )
    + f" {_RESULT}",
)
_op("store", "src dst -> result?", f"{_IO} {{}} {_keyed('atomic=$atomic_kind:hivm.atomic_kind')} {_RESULT}")
_op(
    "copy",
    "src dst pad_value? -> result?",
    f"{_IO} {{}} {_keyed(*_PADDING, 'collapse_reassociation:groups')} {_RESULT}",
)
_op(
    "fixpipe",
    "src dst unit_flag_cond*:i1 quant_scale? -> result?",
    f"{{}} @dma_mode {_IO} {_keyed('quant_scale=%quant_scale:', 'dual_dst_mode:hivm.fixpipe_dual_dst_mode')} "
    f"(? unit_flag [ @unit_flags ] )? {_UNIT_FLAGS} {_RESULT}",
    dma_mode=enum("hivm.dma_mode", "normal"),
)
_op(
    "nd2nz",
    "src dst pad_value? init_condition? -> result*",
    f"{{}} {_IO} {_keyed('init_out_buffer:bool', 'pad_value=%pad_value:')} "
    f"{_keyed('init_condition=%init_condition:')} {_RESULT}",
)
_op("nz2nd l12ub", "src dst -> result?", f"{{}} {_IO} {_RESULT}")
_op("load_scale", "src dst -> result?", f"{{}} {_IO} {_keyed('is_transposed:bool')} {_RESULT}")
_op("atomic_cas", "src* dst -> result?", f"{{}} {_IO} {_RESULT}")
_op("atomic_xchg", "src dst mask? -> result?", f"{{}} {_IO} (? mask ( %mask: ) )? {_RESULT}")
_op("atomic_rmw", "src dst -> result?", f"{{}} {_IO} atomic_kind = $atomic_kind:hivm.atomic_kind {_RESULT}")
_op("indirect_store", "dst offsets src mask?", "ins ( %src: , %offsets: (? , %mask: )? ) outs ( %dst: ) {}")
_op(
    "indirect_load",
    "src offsets dst mask? other? -> result?",
    f"ins ( %src: , %offsets: (? , %mask: )? (? , %other: )? ) outs ( %dst: ) {{}} {_RESULT}",
)

# Cube


def _ins(names: str, optional: str) -> str:
    """`ins(%a, %b, %optional : types)`."""
    operands = " , ".join(f"%{name}" for name in names.split())
    return f"ins ( {operands} (? , %{optional} )? : {operands.replace('%', '!')} (? , !{optional} )? )"


_SIZES = "init_condition real_m real_k real_n"
_TRANSPOSES = "(? a_transpose $aTranspose:unit )? (? b_transpose $bTranspose:unit )?"
_op(
    "mmadL1 batchMmadL1",
    f"a b {_SIZES} c sync_related_args* unit_flag_cond*:i1 per_channel_bias? -> result*",
    f"{{}} {_ins(f'a b {_SIZES}', 'per_channel_bias')} outs ( %c: ) {_SYNC_ARGS} {_UNIT_FLAGS} {_RESULT}",
)
_op(
    "mmadmxL1",
    f"a b scaleA scaleB {_SIZES} c sync_related_args* per_channel_bias? -> result*",
    f"{{}} {_TRANSPOSES.replace('Transpose:', '_transpose:')} "
    f"{_ins(f'a b scaleA scaleB {_SIZES}', 'per_channel_bias')} outs ( %c: ) {_SYNC_ARGS} {_RESULT}",
)
_op(
    "Conv1dL1 Conv2dL1 Conv3dL1",
    "input weight bias? init init_condition sync_related_args* -> result*",
    f"{{}} {_ins('input weight init_condition', 'bias')} outs ( %init: ) {_SYNC_ARGS} {_RESULT}",
)

_MATMUL_GROUPS = (
    "bias? descale? blockSizes* processSizes* swizzleOffset? swizzleDirection? epiloguePTiles? c -> result*"
)
_MATMUL_TAIL = (
    f"{_keyed('bias=%bias:', 'descale=%descale:')} {_TRANSPOSES} "
    f"{_keyed('descale_mode=$descaleMode:hivm.descale_mode')} "
    "(? block_sizes ( %blockSizes: ) )? (? process_sizes ( %processSizes: ) )? "
    + _keyed(
        "swizzle_offset=%swizzleOffset:",
        "swizzle_direction=%swizzleDirection:",
        "epilogue_p_tiles=%epiloguePTiles:",
    )
    + f" {_RESULT}"
)
_MIX_TAIL = (
    "(? workspace_ins ( %workspaceIns: ) )? outs ( %c: ) "
    f"{_keyed('tiling_params=%tilingParams:', 'comm_params=%commParams:')} {_MATMUL_TAIL}"
)
_POST_INS = "(? post_vector_func_ins ( %postVecFuncIns: ) )?"
_op(
    "matmul",
    f"a b tilingParams? {_MATMUL_GROUPS}",
    f"{{}} ins ( %a , %b : !a , !b ) outs ( %c: ) {_keyed('tiling_params=%tilingParams:')} {_MATMUL_TAIL}",
)
_op(
    "mix_matmul",
    f"a b postVecFuncIns* workspaceIns* tilingParams? commParams? {_MATMUL_GROUPS}",
    f"{{}} ins ( %a , %b : !a , !b ) {_POST_INS} {_MIX_TAIL}",
)
_op(
    "mix_group_matmul",
    "a b tokens_per_expert postVecFuncIns* postVecFuncOuts* workspaceIns* tilingParams? commParams? "
    + _MATMUL_GROUPS,
    f"{{}} ins ( %a , %b , %tokens_per_expert : !a , !b , !tokens_per_expert ) {_POST_INS} "
    f"(? post_vector_func_outs ( %postVecFuncOuts: ) )? {_MIX_TAIL}",
)

# Synchronisation

_CROSS_CORE = "{} [ $tcore_type:hivm.tcore_type , $tpipe:hivm.pipe , $pipe:hivm.pipe ] flag = @flag"
# Upstream TileLang prints the mode without its "c".
_MODE = _keyed(
    *(f"{word}_instr_mode=$tsync_instr_mode:hivm.sync_block_instr_mode" for word in ("sync", "syn"))
)
_FFTS = _keyed("ffts_base_addr=%ffts_base_addr")
_op(
    "set_flag wait_flag",
    "dynamic_event_id?:i64",
    "[ $set_pipe:hivm.pipe , $wait_pipe:hivm.pipe , @event ] {}",
)
_op("pipe_barrier", "", "[ $pipe:hivm.pipe ] {}")
_op(
    "sync_block",
    "ffts_base_addr?:i64",
    f"{{}} [ $sync_block_mode:hivm.sync_block_mode (? , $flag_id:int )? ] {_FFTS} "
    + _keyed(*(f"{side}_pipe:hivm.pipe" for side in ("tcube", "cube", "tvector", "vector"))),
)
_op("sync_block_set", "dynamic_flag_id?:i64 ffts_base_addr?:i64", f"{_CROSS_CORE} {_FFTS} {_MODE}")
_op("sync_block_wait", "dynamic_flag_id?:i64", f"{_CROSS_CORE} {_MODE}")
_op("create_sync_block_lock", "lockArg? -> memref", "(? from %lockArg )? {} : (? from !lockArg to )? !memref")
_op("sync_block_lock sync_block_unlock free_lock_var", "lock_var", "{} lock_var ( %lock_var: )")

# The rest

_op(
    "get_block_idx get_block_num get_sub_block_idx get_sub_block_num get_sys_cnt multi_buffer_counter",
    "-> result",
    "{} -> !result",
)
_op("set_mask_norm init_debug finish_debug anchor", "", "{}")
_op("load_scalar", "addr -> result", "{} %addr : @pointer -> !result")
_op("set_atomic", "", "kind = $kind:hivm.atomic_kind (? [ type = $type:type ] )? {}")
_op("set_ctrl", "", "$enable:bool at ctrl [ $idx:i64 ] {}")
_op("dcci", "ptr?", "{} ( $mode:hivm.DCCIMode , $dataCacheKind:hivm.DataCacheKind (? , %ptr: )? )")
_op(
    "convert_layout",
    "source output_shape*:index -> result",
    "%source (? output_shape &output_shape )? {} : ( !source ) -> !result",
)
_op(
    "pointer_cast",
    "addrs*:i64 dynamicSizes*:index -> result",
    "( %addrs ) (? [ %dynamicSizes ] )? {} : !result",
)
_op("bitcast", "src -> result", "%src: -> !result {}")
_op("set_ffts_base_addr", "ffts_base_addr:i64", "{} %ffts_base_addr")
_op("debug", "arg", "{} %arg:")
_CUSTOM = "{} $name:string (? ins ( %inputs: ) )? (? outs ( %outputs: ) )? (? tmps ( %temp_buffers: ) )?"
_op("custom", "inputs* outputs* temp_buffers* -> result*", f"{_CUSTOM} {_RESULT}")
_op(
    "custom_macro",
    "inputs* outputs* temp_buffers* sync_related_args* -> result*",
    f"{_CUSTOM} {_SYNC_ARGS} {_RESULT} {_SYNC_ARGS}",
)
