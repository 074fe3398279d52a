"""What the types of HIVM ops must satisfy.

Memory spaces, alignment and the types that the vendor's library implements are not checked here:
those are matters for the simulator's findings and for the vendor's compiler.
"""

from __future__ import annotations

from ascend_sim.mlir.dialects.hivm import ELEMENTWISE
from ascend_sim.mlir.ir import Op
from ascend_sim.mlir.type_rules import axes, compatible, element, rule, same_element, same_shape, shaped
from ascend_sim.mlir.types import ShapedType, TensorType

_PREFIX = "hivm.hir."
_BINARY = (
    "vadd vmul vmulext vmulextui vsub vdiv vmax vmin vor vand vxor vmod vmodui vshl vshr vcmp vpow vldexp"
)
_SOURCES = dict.fromkeys(_BINARY.split(), 2) | {"vsel": 3}


@rule(" ".join(ELEMENTWISE))
def _elementwise(op: Op) -> None:
    name = op.name.removeprefix(_PREFIX)
    sources, outputs = op.group("src"), op.group("dst")
    wanted = _SOURCES.get(name, 1), 2 if name.startswith("vmulext") else 1
    if (len(sources), len(outputs)) != wanted:
        raise op.invalid(
            f"takes {wanted[0]} inputs and {wanted[1]} outputs, not {len(sources)} and {len(outputs)}"
        )
    if name in ("vcmp", "visinf", "visnan"):
        same_element(op, sources)
    elif name not in ("vcast", "vldexp"):
        same_element(op, [*sources[name == "vsel" :], *outputs])
    result = shaped(op, outputs[0])
    stretched, order = axes(op, "broadcast", result.rank), axes(op, "transpose", result.rank)
    for source in sources:
        if not isinstance(source.type, ShapedType):
            continue
        if source.type.rank != result.rank:
            raise op.invalid(f"the ranks of {source.type} and {result} differ")
        shape = tuple(
            None if axis in stretched and size == 1 else size for axis, size in enumerate(source.type.shape)
        )
        if not order and not compatible(shape, result.shape):
            hint = "; list the axes to stretch in 'broadcast = [...]'" if 1 in shape else ""
            raise op.invalid(f"the shapes of {source.type} and {result} differ{hint}")


@rule(" ".join(ELEMENTWISE))
@rule(
    "vbrc vreduce vtranspose varange vconcat vgather vflip vpad vcumsum vcumprod vsort load store copy",
    _PREFIX,
)
def _results(op: Op) -> None:
    tensors = [value for value in op.group("dst") if isinstance(value.type, TensorType)]
    if len(op.results) > len(tensors):
        raise op.invalid("has one result for each tensor in 'outs', and none for a memref")
    for result, output in zip(op.results, tensors, strict=False):
        same_element(op, [result, output])
        same_shape(op, result, output)


@rule("load store copy vflip vcumsum vcumprod", _PREFIX)
def _moves(op: Op) -> None:
    source, output = op.operands[:2]
    same_element(op, [source, output])
    if shaped(op, source).rank != shaped(op, output).rank:
        raise op.invalid(f"the ranks of {source.type} and {output.type} differ")
    if "pad_mode" not in op.attrs:
        same_shape(op, source, output)


@rule("nd2nz vtranspose vpad vconcat vinterleave vdeinterleave", _PREFIX)
def _keeps_element(op: Op) -> None:
    values = op.group("src") + op.group("dst")
    same_element(op, values)
    for value in values:
        shaped(op, value)


@rule("hivm.hir.vbrc")
def _broadcast(op: Op) -> None:
    source, output = op.operands[:2]
    same_element(op, [source, output])
    result = shaped(op, output)
    stretched = axes(op, "broadcast_dims", result.rank)
    if isinstance(source.type, ShapedType):
        wanted = tuple(1 if axis in stretched else size for axis, size in enumerate(result.shape))
        if not compatible(source.type.shape, wanted):
            raise op.invalid(f"{source.type} cannot be stretched to {result} along {list(stretched)}")


@rule("hivm.hir.vreduce")
def _reduce(op: Op) -> None:
    source, outputs = shaped(op, op.operands[0]), op.group("dst")
    count = 2 if "with_index" in op.attrs["arith"] else 1
    if len(outputs) != count:
        raise op.invalid(f"<{op.attrs['arith']}> needs {count} outputs")
    same_element(op, [op.operands[0], outputs[0]])
    reduced = axes(op, "reduce_dims", source.rank)
    wanted = tuple(1 if axis in reduced else size for axis, size in enumerate(source.shape))
    for output in outputs:
        if not compatible(shaped(op, output).shape, wanted):
            raise op.invalid(f"{output.type} must be {source} with size 1 on the axes {list(reduced)}")


@rule("hivm.hir.vtranspose")
def _transpose(op: Op) -> None:
    source, result = (shaped(op, value) for value in op.operands[:2])
    order = axes(op, "permutation", source.rank)
    if not compatible(tuple(source.shape[axis] for axis in order), result.shape):
        raise op.invalid(f"the permutation {list(order)} of {source} does not give {result}")


@rule("mmadL1 batchMmadL1 mmadmxL1", _PREFIX)
def _matrix_multiply(op: Op) -> None:
    groups = op.groups()
    for name in ("a", "b", "c"):
        shaped(op, groups[name][0])
    for name, type in (
        ("init_condition", "i1"),
        ("real_m", "index"),
        ("real_k", "index"),
        ("real_n", "index"),
    ):
        if str(groups[name][0].type) != type:
            raise op.invalid(f"'{name}' must be {type}, not {groups[name][0].type}")


@rule("fixpipe pointer_cast convert_layout", _PREFIX)
def _shaped_operands(op: Op) -> None:
    for value in op.group("src") + op.group("dst") + op.group("source") + op.results:
        shaped(op, value)


@rule("hivm.hir.bitcast")
def _bitcast(op: Op) -> None:
    if element(op, op.operands[0]).bits != element(op, op.result).bits:
        raise op.invalid(f"{op.operands[0].type} and {op.result.type} have elements of different widths")
