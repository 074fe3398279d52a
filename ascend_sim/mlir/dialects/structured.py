"""`linalg` and `hfusion`."""

from __future__ import annotations

from functools import partial

from ascend_sim.mlir.attributes import DialectAttr, IntAttr
from ascend_sim.mlir.enums import ENUMS
from ascend_sim.mlir.ir import Block, Op, Value
from ascend_sim.mlir.parser import Parser
from ascend_sim.mlir.syntax import DEFINITIONS, Draft, define
from ascend_sim.mlir.types import ShapedType, TensorType
from ascend_sim.mlir.windows import WINDOWS

#: The functions that `linalg` has an op for, besides `elemwise_unary` and `elemwise_binary`.
UNARY = ENUMS["linalg.unary_fn"]
BINARY = ("add", "sub", "mul", "div", "div_unsigned", "max", "min", "powf")

_NAMED_LINALG = " ".join(
    [
        "copy fill elemwise_unary elemwise_binary select",
        *UNARY,
        *BINARY,
        *(name.removeprefix("linalg.") for name in WINDOWS),
    ]
)
_NAMED_HFUSION = (
    "load store elemwise_unary elemwise_binary elemwise_ternary compare select cast bitcast group_matmul"
)
_OTHER_HFUSION = "reduce_with_index arange gather gather_mask conv1d conv2d conv3d"

#: The ops whose body MLIR builds from the op's name and attributes. We leave that body out.
IMPLICIT_BODY = frozenset(
    [f"linalg.{name}" for name in f"{_NAMED_LINALG} broadcast transpose".split()]
    + [f"hfusion.{name}" for name in f"{_NAMED_HFUSION} {_OTHER_HFUSION}".split()]
)


def _properties(parser: Parser, draft: Draft) -> None:
    if parser.accept("<"):
        draft.attrs.update(parser.attribute_dict())
        parser.expect(">")


def _tensor_results(parser: Parser, draft: Draft) -> None:
    """These ops return their tensor destinations, and do not say so."""
    outputs = draft.types.get("init") or draft.types.get("inits") or []
    draft.types["result"] = [type for type in outputs if isinstance(type, TensorType)]


def read_trait(parser: Parser, draft: Draft) -> None:
    """Reads the op's trait, a dictionary or an alias of one, which spells iterator types as strings."""
    start = parser.start
    trait = parser.attribute()
    if not isinstance(trait, dict):
        raise parser.error("expected indexing_maps and iterator_types", start)
    draft.attrs.update(trait)
    words = draft.attrs.get("iterator_types")
    if not isinstance(words, tuple) or not all(isinstance(word, str) for word in words):
        raise draft.op.invalid("needs 'iterator_types'")
    name = draft.op.name.split(".")[0] + ".iterator_type"
    draft.attrs["iterator_types"] = tuple(DialectAttr(word, name) for word in words)


def _short_body(parser: Parser, draft: Draft) -> None:
    """Reads `{ arith.addf }`, the short form of a body that is one op."""
    if not parser.accept("{"):
        return
    if parser.token not in DEFINITIONS:
        raise parser.expected("the name of a scalar op")
    payload = Op(parser.token, parser.source, parser.start)
    parser.advance()
    payload.attrs = DEFINITIONS[payload.name].defaults | (
        parser.attribute_dict() if parser.token == "{" else {}
    )
    parser.expect("}")
    payload.parent = Block(ops=[payload], parent=draft.op)
    draft.op.regions.append([payload.parent])


def _body(parser: Parser, draft: Draft) -> None:
    op = draft.op
    if not op.regions:
        parser.region(op, parser.enclosed("(", parser.argument))
        return
    inputs = draft.types.get("inputs") or []
    outputs = draft.types.get("inits") or draft.types.get("init") or []
    shaped = [type for type in inputs + outputs if isinstance(type, ShapedType)]
    if not outputs or len(shaped) != len(inputs + outputs):
        raise op.invalid("needs tensors or memrefs")
    block, payload = op.body, op.body.ops[0]
    is_reduction = op.name == "linalg.reduce"
    taken = shaped if is_reduction else shaped[: len(inputs)]
    block.args = [Value(type.element, f"%in{index}", block, index) for index, type in enumerate(taken)]
    payload.operands = block.args[-1:] + block.args[:-1] if is_reduction else list(block.args)
    payload.results = [Value(shaped[-1].element, "%out", payload)]
    block.ops.append(Op("linalg.yield", op.source, op.offset, list(payload.results), parent=block))


def _channel(parser: Parser, draft: Draft) -> None:
    draft.attrs["channelIndex"] = IntAttr(-1 if parser.accept("all") else parser.integer())


_INS_OUTS = "(? ins ( %inputs: ) )? (? outs ( %outputs: ) )?"
_RESULTS = "(? -> !result )?"

for _prefix, _names in (("linalg.", _NAMED_LINALG), ("hfusion.", _NAMED_HFUSION)):
    define(
        _names,
        "inputs* outputs* -> result*",
        f"@properties {{}} {_INS_OUTS} {{}} {_RESULTS}",
        prefix=_prefix,
        properties=_properties,
    )
define(
    "linalg.generic",
    "inputs* outputs* -> result*",
    f"@trait {_INS_OUTS} (? attrs = {{}} )? {{...}} {_RESULTS}",
    trait=read_trait,
)
for _name, _attribute in (("broadcast", "dimensions"), ("transpose", "permutation")):
    define(
        f"linalg.{_name}",
        "input init -> result*",
        f"{{}} ins ( %input: ) outs ( %init: ) {_attribute} = ${_attribute}:dims {{}} @results",
        results=_tensor_results,
    )
define(
    "linalg.reduce",
    "inputs* inits* -> result*",
    "@short {} ins ( %inputs: ) outs ( %inits: ) dimensions = $dimensions:dims {} @body @results",
    segments=False,
    short=_short_body,
    body=_body,
    results=_tensor_results,
)
define(
    "linalg.map",
    "inputs* init -> result*",
    "@short {} (? ins ( %inputs: ) )? outs ( %init: ) {} @body @results",
    short=_short_body,
    body=_body,
    results=_tensor_results,
)
define(
    "linalg.softmax",
    "input output -> result*",
    f"{{}} dimension ( $dimension:i64 ) ins ( %input: ) outs ( %output: ) {_RESULTS}",
)
define("linalg.index", "-> result", "$dim:i64 {} : !result")


_hfusion = partial(define, prefix="hfusion.", channel=_channel)
_hfusion("print", "arg", "$prefix:string {} %arg:")
_hfusion("assert", "cond", "$msg:string {} %cond:")
_hfusion("barrier", "", "{}")
_hfusion("symbolic_dim", "-> result", "$symbolName:symbol {} : !result")
_hfusion("interleave", "input* -> output", "%input {} : !input -> !output")
_hfusion("deinterleave", "input -> output*", "%input channel < @channel > {} : !input -> !output")
_hfusion("flip", "input -> output", "%input {} : !input flip_axis = $flip_axis:i64 -> !output")
_hfusion(
    "isinf isnan isfinite signbit erfinv cyl_bessel_i0", "input -> output", "%input {} : !input -> !output"
)
_hfusion(
    "cumsum cumprod cummax cummin",
    "input -> output",
    "%input {} : !input cum_dims = $cum_dims:dims (? reverse = $reverse:bool )? -> !output",
)
_hfusion("nextafter", "x y -> output", "%x , %y {} : !x , !y -> !output")
_hfusion("hypot", "x y z? -> output", "%x , %y (? , %z )? {} : !x , !y (? , !z )? -> !output")
_hfusion("atomic_cas", "input* dst -> output?", "{} ins ( %input: ) outs ( %dst: ) (? -> !output )?")
_hfusion(
    "atomic_xchg",
    "input dst mask? -> output?",
    "{} ins ( %input: ) outs ( %dst: ) (? mask ( %mask: ) )? (? -> !output )?",
)
_hfusion(
    "atomic_rmw",
    "input dst -> output?",
    "{} ins ( %input: ) outs ( %dst: ) atomic_kind = $atomic_kind:hfusion.atomic_kind (? -> !output )?",
)
_hfusion(
    "sort",
    "src -> result*",
    f"{{}} ins ( %src: ) descending = $descending:bool sort_axis = $sort_axis:i64 {_RESULTS}",
)
_hfusion(
    "histogram",
    "input mask? -> output",
    "%input , $num_bins:i64 (? , %mask )? {} : !input (? , !mask )? -> !output",
)
_hfusion(
    "matmul_mx",
    "inputA inputB scaleA scaleB acc -> result",
    "{} ins ( %inputA , %inputB , %scaleA , %scaleB : !inputA , !inputB , !scaleA , !scaleB ) "
    "outs ( %acc: ) -> !result",
)
_hfusion(
    "reduce_with_index",
    "inputs* inits* -> result*",
    "{} $reduce_kind:hfusion.reduce_with_index_kind ins ( %inputs: ) outs ( %inits: ) "
    f"dimensions = $dimensions:dims {_RESULTS}",
)
_hfusion(
    "arange",
    "offset?:index strides*:index init -> result?",
    f"{{}} (? offset [ %offset ] )? strides [ %strides ] {{}} outs ( %init: ) {_RESULTS}",
)
_hfusion(
    "gather",
    "src index init -> result*",
    f"{{}} ins ( %src , %index : !src , !index ) outs ( %init: ) axis = $axis:i64 {_RESULTS}",
)
_hfusion(
    "gather_mask",
    "src mask init* -> result*",
    f"{{}} ins ( %src , %mask : !src , !mask ) outs ( %init: ) {_RESULTS}",
)
_hfusion(
    "conv1d conv2d conv3d",
    "input weight bias? init -> result*",
    "{} ins ( %input , %weight (? , %bias )? : !input , !weight (? , !bias )? ) "
    f"outs ( %init: ) {_RESULTS}",
)
define(
    "hfusion.gather_load hivm.hir.gather_load",
    "base indices burst_len mask? other? dst -> result?",
    f"ins ( %base: , %indices: , %burst_len: (? , %mask: )? (? , %other: )? ) outs ( %dst: ) {{}} {_RESULTS}",
    segments=False,
)
define(
    "hfusion.scatter_store hivm.hir.scatter_store",
    "indices data burst_len mask? base -> result?",
    f"ins ( %indices: , %data: , %burst_len: (? , %mask: )? ) outs ( %base: ) {{}} {_RESULTS}",
)
