"""The few register instructions with which the 950's library copies what is not aligned.

A register comes as its host address. So does the place for the results, which is the first operand.
"""

from __future__ import annotations

import ctypes

import numpy as np

from tools.library_judge.instructions.table import field, instruction
from tools.library_judge.library.rewrite import RESULT_BYTES
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.memory import BLOCK, POISON, U8, dense
from tools.library_judge.verdict import NotJudged

_REGISTER = 256
_WHOLE_STORES = {0: 1, 1: 2, 2: 4}
"""The modes of a store that keep the lanes in place, and the bytes in a lane."""


def _host(address: int, size: int = _REGISTER) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


def _set_word(results: int, index: int, word: int) -> None:
    _host(results + index * RESULT_BYTES, 8).view("u8")[0] = word


def _load_register(core: Core, results: int, address: int) -> None:
    """Lanes past the end of UB have no value, and do no harm."""
    size = max(min(_REGISTER, len(core.ub.data) - address), 1)
    _host(results)[:] = POISON
    _host(results)[:size] = core.ub.read(dense(address, (size,)))


def _signed(word: int) -> int:
    return field(word, 0, 31) - (field(word, 31, 1) << 31)


@instruction(r"plt.b(\d+).v300")
def _first_lanes(bits: str, core: Core, results: int, count: int) -> None:
    """A mask has a bit for each byte. The count that is left comes back too."""
    size = int(bits) // 8
    on = np.zeros(_REGISTER, bool)
    on[: count * size : size] = True
    _host(results, BLOCK)[:] = np.packbits(on, bitorder="little")
    _set_word(results, 1, max(count - _REGISTER // size, 0))


@instruction(r"vldsx1.v\w+")
def _load(core: Core, results: int, base: int, offset: int, mode: int, advances: int) -> None:
    if mode or advances:
        raise NotJudged("a register load that rearranges lanes is not modelled")
    core.require_aligned(base + _signed(offset))
    _load_register(core, results, base + _signed(offset))


@instruction(r"vstsx1.v\w+")
def _store(core: Core, register: int, base: int, offset: int, mode: int, advances: int, mask: int) -> None:
    if mode not in _WHOLE_STORES or advances:
        raise NotJudged("a register store that rearranges lanes is not modelled")
    address, size = base + _signed(offset), _WHOLE_STORES[mode]
    core.require_aligned(address)
    on = np.flatnonzero(np.unpackbits(_host(mask, BLOCK), bitorder="little")[::size].repeat(size))
    core.ub.put(U8, address + on, _host(register)[on])


@instruction("init.vector.align.data|vldas|vstas")
def _keep_partial_block(core: Core, *operands: int) -> None:
    """These start and end a run of unaligned accesses. Here each access goes straight to UB."""


@instruction(r"vldus.post.v\w+")
def _load_unaligned(core: Core, results: int, address: int, partial_block: int, step: int) -> None:
    _load_register(core, results, address)
    _set_word(results, 2, address + step)


@instruction(r"vstus.post.v\w+")
def _store_unaligned(
    core: Core, results: int, register: int, address: int, size: int, partial_block: int
) -> None:
    if size > _REGISTER:
        raise NotJudged("an unaligned store of more than a register is not modelled")
    core.ub.write(dense(address, (size,)), _host(register)[:size])
    _set_word(results, 1, address + size)
