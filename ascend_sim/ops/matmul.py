"""Whole matrix products between GM tensors: `c = descale * (a @ b + bias)`.

The library shares one such product among all blocks, by a tiling that the text does not show. Here the
first core that reaches it computes all of it, and for the others it is only a barrier.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ascend_sim import events
from ascend_sim.dtypes import Array
from ascend_sim.engine.faults import Fault, Undefined
from ascend_sim.engine.instruction import Call, Plan, PlannedEvent, Use
from ascend_sim.engine.memory import MemrefView, any_of
from ascend_sim.engine.translate import Translator, instruction
from ascend_sim.events import GM, PIPE_ALL, READ
from ascend_sim.mlir import MemRefType, Op
from ascend_sim.ops.fractal import undefined_in_product

# They steer the tiling, and change no value.
_TUNING = ("blockSizes", "processSizes", "swizzleOffset", "swizzleDirection", "epiloguePTiles")


def _is_first(t: Translator, op: Op) -> list[str]:
    """Whether this core was the first to reach the op with this result."""
    result = op.group("c")[0]
    if not isinstance(result.type, MemRefType):
        return ["True"]
    owners = t.linked(lambda context: {})
    return [f"{owners}.setdefault({t[result]}.address, core.id) == core.id"]


@instruction("hivm.hir.matmul", "hivm.hir.mix_matmul", ignored=_TUNING, state=_is_first)
def _matmul(call: Call) -> Plan:
    a, b = _matrix(call, "a", 2), _matrix(call, "b", 2)

    def multiply(a: MemrefView, b: MemrefView) -> tuple[Array, Array | None]:
        return _read(a) @ _read(b), undefined_in_product(a.undefined(), b.undefined())

    return _plan(call, [a, b], a.layout.shape, b.layout.shape, multiply)


@instruction("hivm.hir.mix_group_matmul", ignored=_TUNING, state=_is_first)
def _group_matmul(call: Call) -> Plan:
    """`a` has a weight for each expert. The rows of `b` are tokens, each expert's after the last one's."""
    weights, tokens = _matrix(call, "a", 3), _matrix(call, "b", 2)
    counts = call.read("tokens_per_expert", GM)
    call.require(counts.layout.shape == weights.layout.shape[:1], "it needs a count for each expert")

    def multiply(weights: MemrefView, tokens: MemrefView, counts: MemrefView) -> tuple[Array, Array | None]:
        if counts.undefined() is not None:
            Undefined(counts.origin).reject("an expert's share of the tokens")
        sizes, total = counts.array.tolist(), tokens.layout.shape[0]
        if min(sizes) < 0 or sum(sizes) != total:
            message = f"tokens_per_expert adds up to {sum(sizes)}, but there are {total} tokens"
            raise Fault("out-of-bounds", message, "give each expert's own count, none of them negative")
        shares = np.split(_read(tokens), np.cumsum(sizes)[:-1])
        product = np.concatenate(
            [share @ weight for share, weight in zip(shares, _read(weights), strict=True)]
        )
        lanes, columns = tokens.undefined(), weights.undefined()
        rows = None if lanes is None else lanes.any(axis=1, keepdims=True)
        return product, any_of(
            rows, None if columns is None else np.repeat(columns.any(axis=1), sizes, axis=0)
        )

    return _plan(call, [weights, tokens, counts], tokens.layout.shape, weights.layout.shape[1:], multiply)


def _matrix(call: Call, group: str, rank: int) -> Use:
    use = call.read(group, GM, role=group)
    call.require(len(use.layout.shape) == rank, f"its {group} must have {rank} axes, not be {use.layout}")
    if f"{group}Transpose" in call.attrs:
        return use.viewed(use.layout.permuted([*range(rank - 2), rank - 1, rank - 2]))
    return use


def _read(tile: MemrefView) -> Array:
    values = tile.read()
    return values if values.dtype.kind == "f" else values.astype(np.float64)  # Exact, and much faster.


def _plan(
    call: Call,
    inputs: list[Use],
    left: tuple[int, ...],
    right: tuple[int, ...],
    multiply: Callable[..., tuple[Array, Array | None]],
) -> Plan:
    if (
        "post_vector_func" in call.attrs
        or call.op.group("postVecFuncIns")
        or call.op.group("postVecFuncOuts")
    ):
        raise call.refuse("a post-vector function, which is code outside the module,")
    if call.op.group("commParams"):
        raise call.refuse("communication with other devices")
    (m, k), n = left, right[1]
    call.require(k == right[0], f"it cannot multiply {m}x{k} by {right[0]}x{n}")
    result = call.fit(call.write("c", GM, role="c"), (m, n))
    bias = [call.use(value, "bias", READ, [GM]) for value in call.op.group("bias")]
    scale = [call.use(value, "descale", READ, [GM]) for value in call.op.group("descale")]
    scale = [] if call.attrs.get("descaleMode") == "DescaleNull" else scale
    for use in [*bias, *scale]:
        call.require(use.layout.count in (1, n), f"its {use.role} must have 1 or {n} elements")
    if any(not use.layout.dtype.is_float for use in scale):
        raise call.refuse("a descale packed into integers")
    if not call.state[0] or not result.layout.count:
        return Plan([PlannedEvent(events.BARRIER, PIPE_ALL)])

    def compute(*tiles: MemrefView) -> None:
        *sources, result = tiles
        values, undefined = multiply(*sources[: len(inputs)])
        steps = [np.add] * len(bias) + [np.multiply] * len(scale)
        for step, row in zip(steps, sources[len(inputs) :], strict=True):
            values, lanes = step(values, row.read().ravel()), row.undefined()
            undefined = any_of(undefined, None if lanes is None else lanes.ravel())
        result.mark(undefined, next((tile for tile in sources if tile.undefined() is not None), None))
        result.put(values if result.layout.dtype.is_float else np.rint(values).astype(np.int64))

    params = {"m": m, "k": k, "n": n, "batch": 1, "init": 1}
    event = PlannedEvent(events.INSTRUCTION, PIPE_ALL, [*inputs[:2], *bias, *scale, result], params=params)
    return Plan([event], [*inputs, *bias, *scale, result], compute)
