"""Registers, flags, and the scalar unit's loads and stores."""

from __future__ import annotations

from tools.library_judge.instructions.table import TYPES, bits_of, instruction, scalar
from tools.library_judge.machine.core import Core
from tools.library_judge.machine.flags import PIPES
from tools.library_judge.machine.memory import Box, Memory
from tools.library_judge.verdict import Halt, NotJudged

_GM, _UB = "1", "6"


@instruction("BARRIER")
def _barrier(core: Core, pipe: int) -> None:
    """Every instruction here ends before the next one starts."""


@instruction("(SET|WAIT).FLAG.(?:IMM|REG)")
def _flag(action: str, core: Core, source: int, target: int, event: int) -> None:
    (core.flags.set if action == "SET" else core.flags.wait)((PIPES[source], PIPES[target], event), True)


@instruction("GET.CTRL")
def _get_ctrl(core: Core) -> int:
    return core.ctrl


@instruction("SET.CTRL")
def _set_ctrl(core: Core, word: int) -> None:
    core.ctrl = word


@instruction("SBITSET(0|1)")
def _set_bit(value: str, core: Core, word: int, bit: int) -> int:
    return word & ~(1 << bit) | int(value) << bit


@instruction("MOVEMASK")
def _set_mask(core: Core, half: int, word: int) -> None:
    core.mask[half] = word


@instruction("SET.(FMATRIX|FMATRIX.B|MOV.PAD.VAL|ND.PARA|CHANNEL.PARA|MTE2.NZ.PARA|QUANT.PRE|FPC)(?:.v300)?")
def _set_register(name: str, core: Core, word: int) -> None:
    core.registers[name] = word


@instruction(r"SET.((?:LOOP\d.STRIDE|PAD.CNT|PAD.VAL).NDDMA)")
def _set_loop_register(name: str, core: Core, word: int) -> None:
    core.registers[name] = word


@instruction("GET.(ACC.VAL|MAX.MIN.CNT|RSVD.CNT)")
def _get_register(name: str, core: Core) -> int:
    return int(core.register(name))


@instruction(r"GET.STATIC (\S+)")
def _get_static(name: str, core: Core, start: int) -> int:
    return int(core.registers.get(name, start))


@instruction(r"SET.STATIC (\S+)")
def _set_static(name: str, core: Core, word: int) -> None:
    core.registers[name] = word


def _cell(core: Core, space: str, size: str, address: int) -> tuple[Memory, Box]:
    if space not in (_GM, _UB):
        raise NotJudged(f"the library makes a scalar access to address space {space}")
    core.require_aligned(address, to=int(size))
    return core.gm if space == _GM else core.ub, Box(address, (), (), TYPES[f"u{8 * int(size)}"])


@instruction(r"LOAD (\d+) (\d)")
def _load(space: str, size: str, core: Core, address: int) -> int:
    memory, box = _cell(core, space, size, address)
    return bits_of(memory.read(box))


@instruction(r"STORE (\d+) (\d)")
def _store(space: str, size: str, core: Core, address: int, word: int) -> None:
    memory, box = _cell(core, space, size, address)
    memory.write(box, scalar(word, box.dtype)[0])
    if space == _GM:
        core.device.caches.store(core.name, address)


@instruction("DCCI(?:.DST)?")
def _flush(core: Core, address: int, whole_cache: int, target: int = 0) -> None:
    core.device.caches.flush(core.name, None if whole_cache else address)


@instruction("TRAP")
def _trap(core: Core) -> None:
    raise Halt("trap", "the library gives up on these operands")


@instruction("DIVIDE.BY.ZERO")
def _divided_by_zero(core: Core) -> None:
    core.log.differ("division-by-zero", "the library divides by zero, which is undefined")


@instruction(r"UNDEFINED (\S+)")
def _undefined(name: str, core: Core, *words: int) -> None:
    raise Halt("link", f"the library calls {name}, which it does not define")
