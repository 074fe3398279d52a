"""Runs loop nests (`mlir.loop_nest`), with all iterations at once wherever their order is free.

Sums and products of narrow floats are carried in f32 and rounded once, as the hardware does. A
reduction whose destination is undefined starts afresh, as it does in the vendor's compiler.
"""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import Fault, Refusal
from ascend_sim.engine.memory import any_of
from ascend_sim.engine.tensor_form import partial
from ascend_sim.engine.translate import Translator, translates
from ascend_sim.mlir import Block, DenseAttr, Op, ShapedType, Value, loop_nest
from ascend_sim.mlir.affine import AffineMap, Dim
from ascend_sim.mlir.loop_nest import LoopNest
from ascend_sim.tensor import scalars
from ascend_sim.tensor.dispatch import emit
from ascend_sim.tensor.values import (
    MAX_ELEMENTS,
    Mask,
    as_array,
    checked_indices,
    element_type,
    from_numbers,
    index_grid,
    mismatch,
    require_defined,
    shape_of,
    undefined_lanes,
)

#: The most steps of a reduction that must run in order.
MAX_SERIAL_STEPS = 1 << 20
_OTHER_OPS: tuple[str, ...] = ("linalg.index", "tensor.extract", "memref.load", "cf.assert")
_OTHER_OPS += ("affine.apply", "affine.min", "affine.max")

#: The values of an SSA value over all iterations, and which are undefined.
Lanes = tuple[Array, Mask]


def captured(op: Op) -> list[Value]:
    """The values from outside that the body of `op` uses. Refuses a body that cannot be run."""
    if not op.regions:
        return []
    for inner in op.body.ops[:-1]:
        is_tensor_op = any(isinstance(value.type, ShapedType) for value in inner.results)
        if is_tensor_op or (inner.name not in scalars.NAMES and inner.name not in _OTHER_OPS):
            raise inner.unsupported(f"this op is not supported in the body of {op.name}")
    own = {*op.body.args, *(result for inner in op.body.ops for result in inner.results)}
    return list(dict.fromkeys(value for inner in op.body.ops for value in inner.operands if value not in own))


def lanes_of(operand: Any, value: Value) -> Lanes:
    return as_array(operand, value.type), undefined_lanes(operand)


def run_body(
    body: Block, known: dict[Value, Lanes], indices: Sequence[Array], skip: Sequence[Op] = ()
) -> None:
    """Add the values of the body's ops to `known`."""
    for op in body.ops[:-1]:
        if op in skip:
            continue
        arrays = [known[value][0] for value in op.operands]
        masks = [known[value][1] for value in op.operands]
        mask = any_of(*masks)
        if op.name in scalars.NAMES:
            results = scalars.evaluate(op, arrays)
            if op.name == "arith.select" and mask is not None:
                chosen = np.where(arrays[0], *(False if each is None else each for each in masks[1:]))
                mask = any_of(masks[0], chosen)
        elif op.name == "cf.assert":
            require_defined(partial(arrays[0], mask), "the condition")
            if not arrays[0].all():
                raise Fault("assertion", f"assertion failed: {op.attrs['msg']}")
            results = []
        elif op.name == "linalg.index":
            results = [indices[checked_indices(op.attrs["dim"], len(indices))]]
        elif op.name.startswith("affine."):
            choices = np.broadcast_arrays(*op.attrs["map"](*arrays))
            results = [np.asarray((np.min if op.name == "affine.min" else np.max)(choices, axis=0))]
        else:
            for array, undefined in zip(arrays[1:], masks[1:], strict=True):
                require_defined(partial(array, undefined), "an index")
            at = tuple(map(checked_indices, arrays[1:], arrays[0].shape))
            results = [np.asarray(arrays[0][at])]
            mask = None if masks[0] is None else np.asarray(masks[0][at])
        known.update((value, (array, mask)) for value, array in zip(op.results, results, strict=True))


def extents_of(maps: Sequence[AffineMap], arrays: Sequence[Array]) -> list[int]:
    sizes: dict[int, int] = {}
    for map, array in zip(maps, arrays, strict=True):
        for index, size in zip(map.results, array.shape, strict=True):
            if isinstance(index, Dim) and sizes.setdefault(index.position, size) != size:
                shapes = " and ".join(str(list(each.shape)) for each in arrays if each.ndim)
                raise mismatch(f"the operands' sizes disagree: {shapes}")
    return [sizes[axis] for axis in range(len(sizes))]


def spread(array: Array, map: AffineMap, extents: Sequence[int]) -> Array:
    """`array` with an axis for each loop, of size 1 where it does not vary."""
    loops = [index.position for index in map.results if isinstance(index, Dim)]
    if len(set(loops)) == len(map.results):
        ordered = array.transpose(np.argsort(loops))
        return ordered.reshape([size if axis in loops else 1 for axis, size in enumerate(extents)])
    indices = map(*(index_grid(extents, axis) for axis in range(len(extents))))
    origin = np.zeros([1] * len(extents), int)
    return array[
        tuple(checked_indices(at + origin, size) for at, size in zip(indices, array.shape, strict=True))
    ]


def _gathered(array: Array, map: AffineMap, extents: Sequence[int]) -> Array:
    """The inverse of `spread`, for an output."""
    loops = [index.position for index in map.results if isinstance(index, Dim)]
    full = np.broadcast_to(array, [size if axis in loops else 1 for axis, size in enumerate(extents)])
    shape = [extents[index.position] if isinstance(index, Dim) else 1 for index in map.results]
    return full.transpose([*loops, *(axis for axis in range(len(extents)) if axis not in loops)]).reshape(
        shape
    )


def contract(a: Array, b: Array, reduced: Sequence[int]) -> Array:
    """The sum of `a * b` over the axes `reduced`, which stay with size 1. It never forms the product."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    varying = [[axis for axis, size in enumerate(each.shape) if size != 1] for each in (a, b)]
    kept = [axis for axis, size in enumerate(shape) if size != 1 and axis not in reduced]
    first, second, result = (
        "".join(string.ascii_letters[axis] for axis in axes) for axes in (*varying, kept)
    )
    total = np.einsum(f"{first},{second}->{result}", a.squeeze(), b.squeeze(), optimize=True)
    return np.asarray(total).reshape([size if axis in kept else 1 for axis, size in enumerate(shape)])


class _Run:
    """One execution of a nest."""

    def __init__(self, nest: LoopNest, operands: Sequence[Lanes], outside: dict[Value, Lanes]) -> None:
        self.nest = nest
        maps = nest.maps[: len(operands)]
        self.extents = extents = extents_of(maps, [array for array, _ in operands])
        self.indices = [index_grid(extents, axis) for axis in range(nest.rank)]
        self.known = dict(outside)
        for argument, map, (array, mask) in zip(nest.body.args, maps, operands, strict=False):
            self.known[argument] = (
                spread(array, map, extents),
                None if mask is None else spread(mask, map, extents),
            )

    def results(self) -> list[Array]:
        nest = self.nest
        if not nest.reduced:
            run_body(nest.body, self.known, self.indices)
            outputs = [self.known[value] for value in nest.yields]
        elif (combiners := nest.combiners()) is not None:
            outputs = self._reduce(combiners)
        else:
            outputs = self._in_order()
        results = []
        for (array, mask), map in zip(outputs, nest.maps[len(nest.inputs) :], strict=True):
            mask = None if mask is None else _gathered(mask, map, self.extents)
            results.append(partial(_gathered(array, map, self.extents), mask))
        return results

    def _factors(self, combiner: Op, term: Value) -> Op | None:
        """The multiplication, if this is a sum of products that nothing else needs."""
        product = term.owner
        if not combiner.name.startswith("arith.add") or not isinstance(product, Op):
            return None
        uses = sum(op.operands.count(term) for op in self.nest.body.ops)
        is_plain = product.parent is self.nest.body and uses == 1 and str(term.type) != "i1"
        return product if is_plain and product.name.startswith(("arith.muli", "arith.mulf")) else None

    def _reduce(self, combiners: list[tuple[Op, Value]]) -> list[Lanes]:
        reduced, known = self.nest.reduced, self.known
        products = [self._factors(*pair) for pair in combiners]
        if None in products and math.prod(self.extents) > 4 * MAX_ELEMENTS:
            raise Refusal(f"a reduction over {self.extents} is past the limit of {4 * MAX_ELEMENTS} terms")
        run_body(
            self.nest.body, known, self.indices, [op for op, _ in combiners] + [p for p in products if p]
        )
        outputs = []
        for (combiner, term), product, carried in zip(combiners, products, self.nest.carried, strict=True):
            sources = product.operands if product else [term]
            terms = [self._over_reduced(scalars.for_arithmetic(combiner, 0, known[v][0])) for v in sources]
            function: Any = scalars.FUNCTIONS[combiner.name]
            neutral = scalars.identity(function, terms[0].dtype)
            if product:
                total = contract(terms[0], terms[1], reduced)
            else:
                # NumPy adds in pairs only along contiguous axes, so elsewhere f32 would drift.
                wide = np.float64 if combiner.name == "arith.addf" else terms[0].dtype
                total = function.reduce(terms[0], reduced, wide, keepdims=True, initial=neutral)
            start, unset = known[carried]
            start = scalars.for_arithmetic(combiner, 0, start)
            combined = function(start, total)
            total = combined if unset is None else np.where(unset, total, combined)
            masks = [self._over_reduced(mask) for v in sources if (mask := known[v][1]) is not None]
            mask = any_of(*(np.asarray(each.any(reduced, keepdims=True)) for each in masks))
            outputs.append((scalars.stored(combiner, 0, total), mask))
        return outputs

    def _over_reduced(self, array: Array) -> Array:
        sizes = [size if axis in self.nest.reduced else 1 for axis, size in enumerate(self.extents)]
        return np.broadcast_to(array, np.broadcast_shapes(array.shape, sizes))

    def _in_order(self) -> list[Lanes]:
        nest = self.nest
        sizes = [self.extents[axis] for axis in nest.reduced]
        if math.prod(sizes) > MAX_SERIAL_STEPS:
            raise Refusal(
                f"this reduction must run in order, and is past the limit of {MAX_SERIAL_STEPS} steps"
            )
        carried = [self.known[value] for value in nest.carried]
        for step in np.ndindex(*sizes):
            at = dict(zip(nest.reduced, step, strict=True))

            def pick(array: Array, at: dict[int, int] = at) -> Array:
                cuts = (
                    slice(at[a], at[a] + 1) if a in at and n > 1 else slice(None)
                    for a, n in enumerate(array.shape)
                )
                return array[tuple(cuts)]

            known = self.known | dict(zip(nest.carried, carried, strict=True))
            for value in nest.body.args[: len(nest.inputs)]:
                array, mask = known[value]
                known[value] = pick(array), None if mask is None else pick(mask)
            run_body(nest.body, known, [pick(index) for index in self.indices])
            carried = [known[value] for value in nest.yields]
        return carried


def _check_outputs(op: Op, nest: LoopNest) -> None:
    parallel = [Dim(axis) for axis in range(nest.rank) if axis not in nest.reduced]
    for output, map in zip(nest.outputs, nest.maps[len(nest.inputs) :], strict=True):
        assert isinstance(output.type, ShapedType)
        indices = [
            index
            for index, size in zip(map.results, output.type.shape, strict=True)
            if (index, size) != (0, 1)
        ]
        if len(indices) != len(parallel) or set(indices) != set(parallel):
            raise op.unsupported("each output must be indexed by exactly the parallel loops")


@translates(
    *loop_nest.NAMES, *(name for name in scalars.NAMES if not name.startswith("scalar.")), arrays=True
)
def translate_nest(t: Translator, op: Op) -> None:
    if op.name == "arith.constant":
        t.alias(op.result, t.constant(_constant(op, t)))
        return
    if not isinstance((op.results or op.operands)[-1].type, ShapedType):
        emit(t, op, _on_scalars)
        return
    nest = loop_nest.loop_nest(op)
    _check_outputs(op, nest)
    outside = captured(op)
    count = len(op.operands)

    def evaluate(op: Op, operands: Sequence[Any]) -> list[Array]:
        lanes = list(map(lanes_of, operands, op.operands + outside))
        return _Run(nest, lanes[:count], dict(zip(outside, lanes[count:], strict=True))).results()

    read = [
        output for output, carried in zip(nest.outputs, nest.carried, strict=False) if nest.is_used(carried)
    ]
    unread = [output for output in nest.outputs if output not in read]
    emit(t, op, evaluate, op.operands + outside, nest.outputs, unread)


def _on_scalars(op: Op, operands: Sequence[Any]) -> list[Array]:
    results = scalars.evaluate(op, list(map(as_array, operands, (value.type for value in op.operands))))
    return [partial(result, any_of(*map(undefined_lanes, operands))) for result in results]


def _constant(op: Op, t: Translator) -> Array:
    dense: DenseAttr = op.attrs["value"]
    t.dtype(op.result)
    try:
        shape = shape_of(dense.type)
    except Refusal as refusal:
        raise op.unsupported(str(refusal)) from None
    values = from_numbers(dense.values, element_type(dense.type))
    return np.broadcast_to(values.reshape(shape if values.size != 1 else ()), shape)
