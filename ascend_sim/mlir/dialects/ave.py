"""`ave.hir`: the register-level vector ops of the Ascend 950."""

from __future__ import annotations

from typing import Any

from ascend_sim.mlir.syntax import define


def _op(names: str, signature: str, syntax: str, **defaults: Any) -> None:
    define(names, signature, syntax, prefix="ave.hir.", defaults=defaults)


_BINARY = "lhs rhs mask -> out", "%lhs , %rhs , %mask {} : !lhs,rhs,out , !mask"
_PART = "$part:ave.vcvt_part_type"
_ROUND = "$rnd:hivm.round_mode"
_CONVERT = "src mask -> res"
_ADDRESS = "%base [ %indices ]"

_op("vabs vneg vnot vexp vsqrt vrsqrt vln vrelu", _CONVERT, "%src , %mask {} : !src,res , !mask")
_op(
    "vadd vmul vsub vdiv vdivf vmax vmin vsmax vsmin vumax vumin vdivfhp vmod vmodui vabs_diff vsadd vssub "
    "vrnd vprelu vand vor vxor vexpdif",
    *_BINARY,
)
_op("mull", "src1 src2 mask -> res1 res2", "%src1 , %src2 , %mask {} : !src1,src2,res1,res2 , !mask")
_op("vmula", "src1 src2 src3 mask -> out", "%src1 , %src2 , %src3 , %mask {} : !src1,src2,src3,out , !mask")
_op(
    "vadds vmuls vlrelus vmaxs vmins vsmaxs vsmins vumaxs vumins",
    "vec scalar mask -> out",
    "%vec , %scalar , %mask {} : !vec,out , !scalar , !mask",
)
_op(
    "vshls vshrs",
    "vec scalar mask sign:i1 -> out",
    "%vec , %scalar , %mask , %sign {} : !vec,out , !scalar , !mask",
)
_op("vshl vshr", "lhs rhs mask sign:i1 -> out", "%lhs , %rhs , %mask , %sign {} : !lhs,rhs,out , !mask")
_op("vcmp", "lhs rhs mask -> res", "$cmp:ave.cmp_type %lhs , %rhs , %mask {} : !lhs,rhs , !mask -> !res")
_op(
    "vcmps",
    "vec scalar mask -> res",
    "$cmp:ave.cmp_type %vec , %scalar , %mask {} : !vec , !scalar , !mask -> !res",
)
_op(
    "vsel",
    "mask true_value false_value -> res",
    "%mask , %true_value , %false_value {} : !mask , !true_value,false_value,res",
)
_op("reduction", "vector mask -> result", "$kind:ave.kind , %vector , %mask {} : !vector , !mask -> !result")

_op("vextf", _CONVERT, f"%src , {_PART} , %mask {{}} : !src , !res , !mask")
_op("vextsi vextui", _CONVERT, "%src , %mask {} : !src , !res , !mask")
_op("vtrunci", _CONVERT, "%src , $sat:bool , %mask {} : !src , !res , !mask")
_op("vtruncf", _CONVERT, f"%src , {_ROUND} , $sat:bool , {_PART} , %mask {{}} : !src , !res , !mask")
_op("vfptosi vtrc", _CONVERT, f"%src , {_ROUND} , %mask {{}} : !src , !mask , !res")
_op("vfptoui", _CONVERT, f"%src , {_ROUND} , $sat:bool , {_PART} , %mask {{}} : !src , !mask , !res")
_op("vsitofp", _CONVERT, "%src , %mask {} : !src , !mask , !res")
_op("vuitofp", _CONVERT, f"%src , {_PART} , %mask {{}} : !src , !mask , !res")

_op("scalar_broadcast vector.layout_cast", "src -> res", "%src {} : !src -> !res")
_op("broadcast", _CONVERT, "%src , %mask {} : !src , !mask -> !res")
_op("vector_broadcast", _CONVERT, "%src , %mask , $low:bool {} : !src , !mask -> !res")
_op("vci", "index -> res", "%index , $increase_p:ave.vci_type {} : !index , !res")
_op("vintlv vdintlv", "src1 src2 -> res1 res2", "%src1 , %src2 {} : !src1,src2 , !res1,res2")
_op("vpack vunpack", "src -> res", "%src , $part:i32 {} : !src -> !res")
_op(
    "vslide",
    "src1 src2 slide_amount -> result",
    "%src1 , %src2 , %slide_amount {} : !src1,src2 , !slide_amount -> !result",
)

_op("pge", "-> res", "$pattern:ave.pge_pattern {} : !res")
_op("plt", "true_shape:index -> res new_true_shape", "%true_shape {} : !res , !new_true_shape")
_op("pltm", "offset:index ub:index -> res", "%offset , %ub {} : !res")
_op("preg.not", _CONVERT, "$masked_type:ave.mask_type %src , %mask {} : !src,mask,res")
_op(
    "preg.and preg.or preg.xor",
    "lhs rhs mask -> res",
    "$masked_type:ave.mask_type %lhs , %rhs , %mask {} : !lhs,rhs,mask,res",
)
_op("preg.cast", "src -> res", "%src $preg_cast_mode:ave.preg_cast_mode {} : !src -> !res")

_op(
    "vload",
    "base indices*:index -> res res1?",
    f"$pattern:ave.load_dist {_ADDRESS} {{}} : !base into !res (? , !res1 )?",
)
_STORED = "%mask , %val {} : !base , !mask , !val"
_op("masked_store", "base indices*:index mask val", f"$pattern:ave.store_dist {_ADDRESS} , {_STORED}")
_op("unaligned.masked.store", "base indices*:index mask val", f"{_ADDRESS} , {_STORED}")
_op("store_with_stride", "base indices*:index stride:index mask val", f"{_ADDRESS} , %stride , {_STORED}")
_op(
    "vgather",
    "base indices*:index index_vec mask -> res",
    f"{_ADDRESS} [ %index_vec ] , %mask {{}} : !base , !index_vec , !mask into !res",
)
_op(
    "vscatter",
    "base indices*:index index_vec mask val",
    f"{_ADDRESS} [ %index_vec ] , %mask , %val {{}} : !base , !index_vec , !mask , !val",
)
_op("membar", "src:i32", "%src {}")
