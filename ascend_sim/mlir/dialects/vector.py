"""The upstream `vector` dialect."""

from __future__ import annotations

from functools import partial

from ascend_sim.mlir.affine import AffineMap
from ascend_sim.mlir.dialects.structured import read_trait
from ascend_sim.mlir.parser import Parser
from ascend_sim.mlir.syntax import Draft, define, enum
from ascend_sim.mlir.types import ShapedType, TensorType, VectorType


def _transfer(parser: Parser, draft: Draft) -> None:
    """Fills in what a transfer leaves unsaid: it moves the last axes, and may run out of bounds."""
    source, vector = draft.type("source"), draft.type("vector")
    if not isinstance(source, ShapedType) or not isinstance(vector, VectorType):
        raise draft.op.invalid("moves data between a vector and a memref or tensor")
    if "permutation_map" not in draft.attrs:
        if vector.rank > source.rank:
            raise draft.op.invalid("needs a permutation_map for a vector of higher rank than its source")
        axes = range(source.rank - vector.rank, source.rank)
        draft.attrs["permutation_map"] = AffineMap.of_dims(source.rank, axes)
    draft.attrs.setdefault("in_bounds", (False,) * vector.rank)
    if "padding" in draft.uses:
        draft.types["padding"] = [source.element]
    elif isinstance(source, TensorType):
        draft.types["result"] = [source]


def _masked(parser: Parser, draft: Draft) -> None:
    body = parser.region(draft.op, terminator="vector.yield")
    if len(body) == 1 and len(ops := body[0].ops) == 2 and not ops[1].operands:
        ops[1].operands = list(ops[0].results)


def _outer_product_types(parser: Parser, draft: Draft) -> None:
    lhs, rhs = draft.type("lhs"), draft.type("rhs")
    if not isinstance(lhs, VectorType):
        raise draft.op.invalid(f"needs a vector, not {lhs}")
    result = VectorType(lhs.shape + (rhs.shape if isinstance(rhs, VectorType) else ()), lhs.element)
    draft.types["result"] = [result]
    draft.types["acc"] = [result] if "acc" in draft.uses else []


_ADDS = {"kind": enum("vector.kind", "add")}
_op = partial(
    define, prefix="vector.", transfer=_transfer, trait=read_trait, masked=_masked, outer=_outer_product_types
)


_op(
    "transfer_read",
    "source indices*:index padding mask? -> vector",
    "%source [ %indices ] , %padding (? , %mask )? {} : !source , !vector @transfer",
)
_op(
    "transfer_write",
    "vector source indices*:index mask? -> result?",
    "%vector , %source [ %indices ] (? , %mask )? {} : !vector , !source @transfer",
)
_op("load", "base indices*:index -> result", "%base [ %indices ] {} : !base , !result")
_op(
    "store",
    "valueToStore base indices*:index",
    "%valueToStore , %base [ %indices ] {} : !base , !valueToStore",
)
_op(
    "maskedload",
    "base indices*:index mask pass_thru -> result",
    "%base [ %indices ] , %mask , %pass_thru {} : !base , !mask , !pass_thru into !result",
)
_op(
    "maskedstore",
    "base indices*:index mask valueToStore",
    "%base [ %indices ] , %mask , %valueToStore {} : !base , !mask , !valueToStore",
)
_op(
    "gather",
    "base indices*:index index_vec mask pass_thru -> result",
    "%base [ %indices ] [ %index_vec ] , %mask , %pass_thru {} "
    ": !base , !index_vec , !mask , !pass_thru into !result",
)
_op(
    "scatter",
    "base indices*:index index_vec mask valueToStore",
    "%base [ %indices ] [ %index_vec ] , %mask , %valueToStore {} "
    ": !base , !index_vec , !mask , !valueToStore",
)
_op("create_mask", "operands*:index -> result", "%operands {} : !result")
_op("constant_mask", "-> result", "$mask_dim_sizes:dims {} : !result")
_op("mask", "mask passthru? -> results*", "%mask (? , %passthru )? @masked {} : !mask (? -> !results )?")
_op("broadcast shape_cast bitcast", "source -> result", "%source {} : !source to !result")
_op("splat", "input -> aggregate", "%input {} : !aggregate ~input:aggregate")
_op("step", "-> result", "{} : !result")
_op("transpose", "vector -> result", "%vector , $permutation:dims {} : !vector to !result")
_op("fma", "lhs rhs acc -> result", "%lhs , %rhs , %acc {} : !lhs,rhs,acc,result")
_op(
    "contract",
    "lhs rhs acc -> result",
    "@trait %lhs , %rhs , %acc {} : !lhs , !rhs into !acc,result",
    defaults=_ADDS,
)
_op(
    "outerproduct",
    "lhs rhs acc? -> result",
    "%lhs , %rhs (? , %acc )? {} : !lhs , !rhs @outer",
    defaults=_ADDS,
)
_op(
    "reduction",
    "vector acc? -> dest",
    "$kind:vector.kind , %vector (? , %acc )? (? fastmath $fastmath:arith.fastmath )? {} "
    ": !vector into !dest",
)
_op(
    "multi_reduction",
    "source acc -> dest",
    "$kind:vector.kind , %source , %acc {} $reduction_dims:dims : !source to !acc,dest",
)
_op(
    "extract",
    "vector dynamic_position*:index -> result",
    "%vector &dynamic_position:static_position {} : !result from !vector",
)
_op(
    "insert",
    "source dest dynamic_position*:index -> result",
    "%source , %dest &dynamic_position:static_position {} : !source into !dest,result",
)
_op(
    "extractelement", "vector position? -> result", "%vector [ (? %position: )? ] {} : !vector ~result:vector"
)
_op(
    "insertelement",
    "source dest position? -> result",
    "%source , %dest [ (? %position: )? ] {} : !dest,result ~source:dest",
)
_op("extract_strided_slice", "vector -> result", "%vector {} : !vector to !result")
_op("insert_strided_slice", "source dest -> res", "%source , %dest {} : !source into !dest,res")
_op("print", "source", "%source: {}")
