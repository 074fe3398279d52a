"""`memref`, `memref_ext`, `tensor` and `bufferization`."""

from __future__ import annotations

from ascend_sim.mlir import affine_parser
from ascend_sim.mlir.dialects.scalar import numbered
from ascend_sim.mlir.parser import Parser
from ascend_sim.mlir.syntax import Draft, Step, define
from ascend_sim.mlir.types import DYNAMIC, MemRefType, ShapedType, TensorType

ATOMIC_KINDS = (
    *("addf", "addi", "assign", "maximumf", "maxs", "maxu", "minimumf", "mins", "minu"),
    *("mulf", "muli", "ori", "andi", "maxnumf", "minnumf"),
)


def _tensor_like(memref: str, tensor: str) -> Step:
    """Reads a memref type, and gives the group `tensor` the tensor type of the same shape."""

    def step(parser: Parser, draft: Draft) -> None:
        start = parser.start
        types = [parser.type()]
        if parser.accept("to"):  # Later versions of MLIR write both types.
            types.append(parser.type())
        type = next((each for each in types if isinstance(each, MemRefType)), None)
        if type is None:
            raise parser.error("expected a ranked memref type", start)
        draft.types[memref], draft.types[tensor] = [type], [TensorType(type.shape, type.element)]

    return step


def _static_output_shape(parser: Parser, draft: Draft) -> None:
    """Older text has no `output_shape`, so the result's type must tell."""
    type = draft.type("result")
    if "static_output_shape" not in draft.attrs:
        if not isinstance(type, ShapedType) or not type.is_static:
            raise draft.op.invalid("needs an 'output_shape' for a dynamic result")
        draft.attrs["static_output_shape"] = tuple(DYNAMIC if size is None else size for size in type.shape)


def _permutation(parser: Parser, draft: Draft) -> None:
    draft.attrs["permutation"] = affine_parser.read_map(parser, bracketed=False)


def _global(parser: Parser, draft: Draft) -> None:
    if parser.at_string():
        draft.attrs["sym_visibility"] = parser.string()
    if parser.accept("constant"):
        draft.attrs["constant"] = True
    draft.attrs["sym_name"] = str(parser.symbol())
    parser.expect(":")
    type = draft.attrs["type"] = parser.type()
    if not isinstance(type, MemRefType):
        raise draft.op.invalid(f"needs a memref, not {type}")
    if parser.accept("="):
        tensor = TensorType(type.shape, type.element)
        draft.attrs["initial_value"] = parser.accept("uninitialized") or parser.dense(tensor)


def _metadata_types(parser: Parser, draft: Draft) -> None:
    draft.types["results"] = parser.types()


def _copy_type(parser: Parser, draft: Draft) -> None:
    draft.types["copy"] = draft.types["result"] if "copy" in draft.uses else []


_SLICE = "offsets*:index sizes*:index strides*:index"
_SLICE_LISTS = "&offsets &sizes &strides"

define(
    "memref.alloc memref.alloca",
    "dynamicSizes*:index symbolOperands*:index -> memref",
    "( %dynamicSizes ) (? [ %symbolOperands ] )? {} : !memref",
)
define("memref.dealloc", "memref", "%memref {} : !memref")
define("memref.assume_alignment", "memref", "%memref , $alignment:i32 {} : !memref")
define(
    "memref.cast memref.memory_space_cast tensor.cast tensor.bitcast",
    "source -> dest",
    "%source {} : !source to !dest",
)
define("memref.copy", "source target", "%source , %target {} : !source to !target")
define("memref.dim tensor.dim", "source index:index -> result:index", "{} %source , %index : !source")
define("memref.rank tensor.rank", "source -> result:index", "%source {} : !source")
define("memref.load", "memref indices*:index -> result", "%memref [ %indices ] {} : !memref ~result:memref")
define(
    "memref.store", "value memref indices*:index", "%value , %memref [ %indices ] {} : !memref ~value:memref"
)
define(
    "memref.atomic_rmw",
    "value memref indices*:index -> result",
    "@kind %value , %memref [ %indices ] {} : ( !value , !memref ) -> !result",
    kind=numbered("kind", ATOMIC_KINDS),
)
define(
    "memref.subview tensor.extract_slice",
    f"source {_SLICE} -> result",
    f"%source {_SLICE_LISTS} {{}} : !source to !result",
)
define(
    "memref.reinterpret_cast",
    f"source {_SLICE} -> result",
    "%source to offset : &offsets , sizes : &sizes , strides : &strides {} : !source to !result",
)
define(
    "memref.view",
    "source byte_shift:index sizes*:index -> result",
    "%source [ %byte_shift ] [ %sizes ] {} : !source to !result",
)
define(
    "memref.collapse_shape tensor.collapse_shape",
    "src -> result",
    "%src $reassociation:groups {} : !src into !result",
)
define(
    "memref.expand_shape tensor.expand_shape",
    "src output_shape*:index -> result",
    "%src $reassociation:groups (? output_shape &output_shape )? {} : !src into !result @shape",
    shape=_static_output_shape,
)
define("memref.reshape tensor.reshape", "source shape -> result", "%source ( %shape ) {} : (source,shape)->")
define("memref.transpose", "in -> result", "%in @map {} : !in to !result", map=_permutation)
define(
    "memref.extract_strided_metadata",
    "source -> results*",
    "%source : !source -> @types {}",
    types=_metadata_types,
)
define("memref.extract_aligned_pointer_as_index", "source -> result", "%source : !source -> !result {}")
define("memref.global", "", "@global_ {}", global_=_global)
define("memref.get_global", "-> result", "$name:symbol : !result {}")
define(
    "memref_ext.alloc_workspace",
    "workspaceArg? dynamicSize*:index offset*:index -> memref",
    "( %dynamicSize ) (? from %workspaceArg )? (? offset = [ %offset ] )? {} "
    ": (? from !workspaceArg to )? !memref",
)

define("tensor.empty", "dynamicSizes*:index -> result", "( %dynamicSizes ) {} : !result")
define(
    "tensor.extract", "tensor indices*:index -> result", "%tensor [ %indices ] {} : !tensor ~result:tensor"
)
define(
    "tensor.insert",
    "scalar dest indices*:index -> result",
    "%scalar into %dest [ %indices ] {} : !dest,result ~scalar:dest",
)
define(
    "tensor.insert_slice",
    f"source dest {_SLICE} -> result",
    f"%source into %dest {_SLICE_LISTS} {{}} : !source into !dest,result",
)
define(
    "tensor.parallel_insert_slice",
    f"source dest {_SLICE}",
    f"%source into %dest {_SLICE_LISTS} {{}} : !source into !dest",
)
define("tensor.concat", "inputs* -> result", "dim ( $dim:i64 ) %inputs {} : (inputs)->")
define("tensor.from_elements", "elements* -> result", "%elements {} : !result ~elements:result")
define(
    "tensor.splat",
    "input dynamicSizes*:index -> aggregate",
    "%input (? [ %dynamicSizes ] )? {} : !aggregate ~input:aggregate",
)
define("tensor.generate", "dynamicExtents*:index -> result", "%dynamicExtents {...} {} : !result")
define(
    "tensor.pad",
    "source low*:index high*:index -> result",
    "%source (? nofold $nofold:unit )? low &low high &high {...} {} : !source to !result",
)
define(
    "tensor.gather",
    "source indices -> result",
    "%source [ %indices ] gather_dims ( $gather_dims:dims ) (? unique $unique:unit )? {} "
    ": (source,indices)->",
)
_TILES = (
    "(? outer_dims_perm = $outer_dims_perm:dims )? inner_dims_pos = $inner_dims_pos:dims "
    "inner_tiles = &inner_tiles into %dest {} : !source -> !dest,result"
)
define(
    "tensor.pack",
    "source dest padding_value? inner_tiles*:index -> result",
    f"%source (? padding_value ( %padding_value: ) )? {_TILES}",
)
define("tensor.unpack", "source dest inner_tiles*:index -> result", f"%source {_TILES}")

define(
    "bufferization.to_tensor",
    "memref -> result",
    "%memref (? restrict $restrict:unit )? (? writable $writable:unit )? {} : @types",
    types=_tensor_like("memref", "result"),
)
define(
    "bufferization.to_memref",
    "tensor -> memref",
    "%tensor (? read_only $read_only:unit )? {} : @types",
    types=_tensor_like("memref", "tensor"),
)
define(
    "bufferization.materialize_in_destination",
    "source dest -> result?",
    "%source in (? restrict $restrict:unit )? (? writable $writable:unit )? %dest {} : (source,dest)->",
)
define(
    "bufferization.alloc_tensor",
    "dynamic_sizes*:index copy? size_hint?:index -> result",
    "( %dynamic_sizes ) (? copy ( %copy ) )? (? size_hint = %size_hint )? {} : !result @copy",
    copy=_copy_type,
)
define("bufferization.clone", "input -> output", "%input {} : !input to !output")
define("bufferization.dealloc_tensor", "tensor", "%tensor {} : !tensor")
