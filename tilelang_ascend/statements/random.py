"""Random numbers that are a function of a seed and a counter, so that no block needs any state.

The generator is Philox 4x32 with ten rounds, from Salmon et al., "Parallel random numbers: as easy as
1, 2, 3" (SC 2011).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import tirx

from tilelang_ascend.tile_ir import as_expr, seq
from tilelang_ascend.tile_ir.numbers import is_float
from tilelang_ascend.tracing.buffers import Variable
from tilelang_ascend.tracing.builder import current, error
from tilelang_ascend.tracing.dtypes import BITS
from tilelang_ascend.tracing.integers import number_in
from tilelang_ascend.tracing.scalar_math import cast, mulhi
from tilelang_ascend.tracing.scalars import Scalar, scalar, type_of

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def philox(counter: Any, key: Any) -> tuple[Scalar, ...]:
    """Four random uint32. `counter` is four words and `key` two, or each is one integer of up to 64 bits."""
    words, keys = _words(counter, 4, "counter"), _words(key, 2, "key")
    if all(number_in(word.expr) is not None for word in (*words, *keys)):
        for number in range(_ROUNDS):
            words = _round(words, keys, number)
        return tuple(words)
    builder = current()
    keys = [Scalar(builder.bind("key", word.expr)) for word in keys]
    state = [Variable("philox", "uint32") for _ in words]
    for variable, word in zip(state, words, strict=True):
        variable.store(word)
    number, spare = builder.new_variable("round", "int32"), Variable("philox", "uint32")
    with builder.block() as body:
        new = _round(state, keys, Scalar(number))
        # In this order, only one word has to wait until what it replaces has been read.
        spare.store(new[2])
        for position in (3, 0, 1):
            state[position].store(new[position])
        state[2].store(spare)
    builder.emit(
        tirx.For(number, as_expr(0), as_expr(_ROUNDS), tirx.ForKind.SERIAL, seq(body), span=builder.span)
    )
    return tuple(Scalar(variable.expr) for variable in state)


def rand(seed: Any, offset: Any) -> Scalar:
    """A float32 from 0 up to 1, in steps of 2**-24, from the first word of `philox(offset, seed)`."""
    return cast(cast(philox(offset, seed)[0] >> 8, "int32"), "float32") * 2.0**-24


def _round(words: Sequence[Any], keys: Sequence[Scalar], number: int | Scalar) -> list[Scalar]:
    first, second = (cast(multiplier, "uint32") for multiplier in _MULTIPLIERS)
    low, high = (key + cast(number, "uint32") * step for key, step in zip(keys, _KEY_STEPS, strict=True))
    return [
        mulhi(words[2], second) ^ words[1] ^ low,
        words[2] * second,
        mulhi(words[0], first) ^ words[3] ^ high,
        words[0] * first,
    ]


def _words(given: Any, count: int, what: str) -> list[Scalar]:
    is_list = isinstance(given, tuple | list)
    values = [*map(scalar, given if is_list else [given])]
    if is_list and len(values) != count:
        raise error(f"the {what} has {count} words, not {len(values)}", "or give it as one integer")
    for value in values:
        if is_float(type_of(value)):
            raise error(f"the {what} must be made of integers, but `{value}` is a float")
        if isinstance(value, int) and not -(2 ** (width := 32 if is_list else 64)) // 2 <= value < 2**width:
            raise error(f"{value} does not fit the {width} bits of {'a word of ' * is_list}the {what}")
    if not is_list:  # A negative number has all its high bits set, whatever its dtype.
        (value,) = values
        is_short = BITS[type_of(value)] <= 32 and isinstance(value, Scalar)
        high = (
            value >> 32 if not is_short else 0 if value.dtype.startswith("u") else cast(value, "int32") >> 31
        )
        values = [value, high, *[0] * (count - 2)]
    return [cast(value, "uint32") for value in values]
