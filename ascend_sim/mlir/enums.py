"""The words of each enum attribute, from the vendor's `.td` files (release 1.2 and the 950's)."""

_ROUND_MODES = "rint round floor ceil trunc odd truncwithoverflow"
_CASTS = "cast_signed cast_unsigned bitcast"
_ATOMICS = "none add max min and or xor cas xchg umax umin"
_SIGN_CHANGES = "si2si si2ui ui2si ui2ui"

_WORDS = {
    "hivm.address_space": "zero gm cbuf ca cb cc ub ssbuf",
    "hivm.pipe": "PIPE_S PIPE_V PIPE_M PIPE_MTE1 PIPE_MTE2 PIPE_MTE3 PIPE_FIX PIPE_ALL PIPE_MTE4 PIPE_MTE5 "
    "PIPE_V2 VIRTUAL_PIPE_MTE2_L1A VIRTUAL_PIPE_MTE2_L1B PIPE_NUM PIPE_UNASSIGNED",
    "hivm.event": " ".join(f"EVENT_ID{number}" for number in range(8)),
    "hivm.func_core_type": "AIC AIV MIX AIC_OR_AIV",
    "hivm.module_core_type": "AIC AIV MIX",
    "hivm.tcore_type": "CUBE VECTOR CUBE_OR_VECTOR CUBE_AND_VECTOR",
    "hivm.padmode": "PadNull PadFirstElem PadValue",
    "hivm.round_mode": _ROUND_MODES,
    "hivm.cast": _CASTS,
    "hivm.unsigned_mode": _SIGN_CHANGES,
    "hivm.compare_mode": "eq ne lt gt ge le",
    "hivm.unit_flag": "DISABLED RESERVED ENABLED_WITHOUT_UPDATE ENABLED_WITH_UPDATE",
    "hivm.sync_block_mode": "ALL_CUBE ALL_VECTOR ALL_SUB_VECTOR BARRIER_CUBE BARRIER_VECTOR ALL",
    "hivm.sync_block_instr_mode": "INTER_BLOCK_SYNCHRONIZATION INTER_SUBBLOCK_SYNCHRONIZATION "
    "INTRA_BLOCK_SYNCHRONIZATION",
    "hivm.reduce_op": "sum prod max min max_with_index_left max_with_index_right min_with_index_left "
    "min_with_index_right max_with_index min_with_index any all xori ori andi none",
    "hivm.atomic_kind": _ATOMICS,
    "hivm.DataCacheKind": "all ub out atomic",
    "hivm.DCCIMode": "single_cache_line all_cache_lines",
    "hivm.fixpipe_pre_quant_mode": "NO_QUANT S322I8 F322F16 QF322F32_PRE F322BF16",
    "hivm.fixpipe_pre_relu_mode": "NO_RELU NORMAL_RELU LEAKY_RELU P_RELU",
    "hivm.fixpipe_dual_dst_mode": "NO_DUAL ROW_SPLIT COLUMN_SPLIT",
    "hivm.dma_mode": "nz2nd nz2dn normal",
    "hivm.deinterleave_mode": "CHANNEL_0 CHANNEL_1 ALL_CHANNELS",
    "hivm.descale_mode": "DescaleNull DescalePerChannel DescalePerTensor",
    "hacc.function_kind": "HOST DEVICE",
    "hfusion.unary_fn": "relu sqrt rsqrt rec vnot tanh sin cos atan tan absi erf log2 log10 log1p exp2 expm1 "
    "ilogb asin acos asinh acosh atanh sinh cosh lgamma nearbyint",
    "hfusion.binary_fn": "vor vand vxor minf maxf powf mod modui shli shrsi shrui ldexp ceildivsi ceildivui "
    "floordivsi powi minnumf maxnumf atan2 divfhp copysign",
    "hfusion.compare_fn": "veq vne vle vlt vge vgt vule vult vuge vugt",
    "hfusion.ternary_fn": "select fma",
    "hfusion.type_fn": _CASTS,
    "hfusion.round_mode": _ROUND_MODES,
    "hfusion.unsigned_mode": _SIGN_CHANGES,
    "hfusion.atomic_kind": _ATOMICS,
    "hfusion.reduce_with_index_kind": "min max minui maxui",
    "linalg.unary_fn": "exp log abs ceil floor negf reciprocal round sqrt rsqrt square tanh erf",
    "linalg.binary_fn": "add sub mul div div_unsigned max_signed min_signed max_unsigned min_unsigned powf",
    "linalg.type_fn": "cast_signed cast_unsigned",
    "linalg.iterator_type": "parallel reduction gather",
    "vector.iterator_type": "parallel reduction",
    "vector.kind": "add mul minui minsi minnumf maxui maxsi maxnumf and or xor minimumf maximumf",
}

ENUMS = {name: tuple(words.split()) for name, words in _WORDS.items()}
