"""Small planned kernels for testing the checks, built from one statement per line.

Statement i of a kernel carries `loc("k.py":i:0)`, counting from 1. A kernel takes `x` and `y`, 4096 f32 each.
"""

import itertools
from dataclasses import dataclass

import numpy as np

import ascend_sim

SIZE = 4096
_GM = f"memref<{SIZE}xf32, #hivm.address_space<gm>>"
_ARENAS = {"ub": 4 * SIZE, "cbuf": 4096, "cc": 2048}
_names = (f"%v{number}" for number in itertools.count())


@dataclass(frozen=True)
class Tile:
    """`rows` runs of `size` f32 in "x", "y" or "ub". Each block and vector core may get its own offset."""

    memory: str
    offset: int = 0
    size: int = 64
    rows: int = 1
    stride: int = 0
    per_block: int = 0
    per_core: int = 0
    name: str = ""

    def view(self):
        """The ops that make the memref, its name and its type."""
        space = f"#hivm.address_space<{'ub' if self.memory == 'ub' else 'gm'}>"
        whole = f"memref<{SIZE}xf32, {space}>"
        stride = self.stride or self.size
        kind = f"memref<{self.rows}x{self.size}xf32, strided<[{stride}, 1], offset: ?>, {space}>"
        base, offset, tile = f"%{self.memory}", next(_names), next(_names)
        loc = f'loc("{self.name}")' if self.name else ""
        setup = ""
        if self.memory == "ub":
            base = next(_names)
            setup = f"{base} = memref.view %arena_ub[%c0][] : {_arena('ub')} to {whole} {loc} "
        return (
            f"{setup}{offset} = affine.apply affine_map<()[b, c] -> "
            f"({self.offset} + b * {self.per_block} + c * {self.per_core})>()[%block, %core] "
            f"{tile} = memref.reinterpret_cast {base} to offset: [{offset}], "
            f"sizes: [{self.rows}, {self.size}], strides: [{stride}, 1] : {whole} to {kind} {loc} ",
            tile,
            kind,
        )

    def elements(self):
        stride = self.stride or self.size
        return {self.offset + row * stride + i for row in range(self.rows) for i in range(self.size)}


def x(*args, **kwargs):
    return Tile("x", *args, **kwargs)


def y(*args, **kwargs):
    return Tile("y", *args, **kwargs)


def ub(*args, **kwargs):
    return Tile("ub", *args, **kwargs)


def _move(op, source, target, suffix=""):
    (setup_a, a, kind_a), (setup_b, b, kind_b) = source.view(), target.view()
    return f"{setup_a}{setup_b}hivm.hir.{op} ins({a} : {kind_a}) outs({b} : {kind_b}){suffix}"


def load(source, target):
    return _move("load", source, target)


def store(source, target, atomic=False):
    return _move("store", source, target, " atomic = <add>" if atomic else "")


def vabs(source, target):
    return _move("vabs", source, target)


def fill(target, value="%one"):
    setup, tile, kind = target.view()
    return f"{setup}hivm.hir.vbrc ins({value} : f32) outs({tile} : {kind})"


def scalar_read(source):
    setup, tile, kind = source.view()
    return f"{setup}{next(_names)} = memref.load {tile}[%c0, %c0] : {kind}"


def scalar_write(target):
    setup, tile, kind = target.view()
    return f"{setup}memref.store %one, {tile}[%c0, %c0] : {kind}"


def row_sums(source, target):
    return _move("vreduce <sum>", source, target, " reduce_dims = [1]")


def dcci(line=None, kind="all"):
    """Of the whole data cache, or of the line in which a tile starts."""
    if line is None:
        return f"hivm.hir.dcci(<all_cache_lines>, <{kind}>)"
    setup, tile, memref = line.view()
    return f"{setup}hivm.hir.dcci(<single_cache_line>, <{kind}>, {tile} : {memref})"


def _flag(op, source, target, event):
    if 0 <= event < 8:
        return f"hivm.hir.{op}[<PIPE_{source}>, <PIPE_{target}>, <EVENT_ID{event}>]"
    name = next(_names)
    return f"{name} = arith.constant {event} : i64 hivm.hir.{op}[<PIPE_{source}>, <PIPE_{target}>, {name}]"


def set_flag(source, target, event=0):
    return _flag("set_flag", source, target, event)


def wait_flag(source, target, event=0):
    return _flag("wait_flag", source, target, event)


def sync(source, target):
    return f"{set_flag(source, target)} {wait_flag(source, target)}"


def barrier(pipe="ALL"):
    return f"hivm.hir.pipe_barrier[<PIPE_{pipe}>]"


def block_set(pipe, flag, mode=None):
    suffix = f" sync_instr_mode = <{mode}_SYNCHRONIZATION>" if mode else ""
    return f"hivm.hir.sync_block_set[<CORE>, <PIPE_{pipe}>, <PIPE_S>] flag = {flag}{suffix}"


def block_wait(flag, pipe="S"):
    return f"hivm.hir.sync_block_wait[<CORE>, <PIPE_MTE3>, <PIPE_{pipe}>] flag = {flag}"


def repeat(times):
    """Opens a loop, which `END` closes."""
    bound = next(_names)
    return f"{bound} = arith.constant {times} : index scf.for {next(_names)} = %c0 to {bound} step %c1 {{"


def only(which, index):
    """Opens a region for one "block" or vector "core", which `END` closes."""
    value, test = next(_names), next(_names)
    return (
        f"{value} = arith.constant {index} : index {test} = arith.cmpi eq, %{which}, {value} : index "
        f"scf.if {test} {{"
    )


END = "}"

_L1 = "memref<2x1x16x8xf32, #hivm.address_space<cbuf>>"
_L0C = "memref<1x1x16x16xf32, #hivm.address_space<cc>>"


def nd2nz(source=None):
    """Loads a 16x16 tile into L1."""
    setup, tile, kind = (source or x(0, 16, 16)).view()
    return f"{setup}hivm.hir.nd2nz {{dst_continuous}} ins({tile} : {kind}) outs(%l1 : {_L1})"


def mmad(suffix=""):
    """Squares the tile in L1 into L0C."""
    return (
        f"hivm.hir.mmadL1 ins(%l1, %l1, %true, %c16, %c16, %c16 : {_L1}, {_L1}, i1, index, index, index) "
        f"outs(%l0c : {_L0C}) {suffix}"
    )


def fixpipe(target=None, suffix=""):
    setup, tile, kind = (target or y(0, 16, 16)).view()
    return f"{setup}hivm.hir.fixpipe {{enable_nz2nd}} ins(%l0c : {_L0C}) outs({tile} : {kind}) {suffix}"


def _arena(space):
    return f"memref<{_ARENAS[space]}xi8, #hivm.address_space<{space}>>"


def _function(name, core, statements, first_line, mix):
    if core == "AIV":
        memory = f"%arena_ub = memref.alloc() : {_arena('ub')}"
        memory += "\n%sub = hivm.hir.get_sub_block_idx -> i64\n%core = arith.index_cast %sub : i64 to index"
    else:
        memory = f"""%arena_l1 = memref.alloc() : {_arena("cbuf")}
            %arena_l0c = memref.alloc() : {_arena("cc")}
            %l1 = memref.view %arena_l1[%c0][] : {_arena("cbuf")} to {_L1}
            %l0c = memref.view %arena_l0c[%c0][] : {_arena("cc")} to {_L0C}
            %core = arith.constant 0 : index"""
    body = "\n".join(
        text if text.endswith("{") else f'{text} loc("k.py":{line}:0)'
        for line, text in enumerate(statements, first_line)
    ).replace("<CORE>", "<VECTOR>" if core == "AIV" else "<CUBE>")
    return f"""
        func.func @{name}(%x: {_GM}, %y: {_GM}) attributes {{
            hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>,
            hivm.func_core_type = #hivm.func_core_type<{core}>{", hivm.part_of_mix" if mix else ""}}} {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c16 = arith.constant 16 : index
          %true = arith.constant true
          %one = arith.constant 1.0 : f32
          %index = hivm.hir.get_block_idx -> i64
          %block = arith.index_cast %index : i64 to index
          %block_number = arith.sitofp %index : i64 to f32
          {memory}
          {body}
          {barrier()}
          return
        }}"""


def kernel(vector=None, cube=None):
    """The text. In a kernel with both halves, the cube's statements count from 101."""
    if vector is None or cube is None:
        return _function("k", "AIC" if cube else "AIV", cube or vector, 1, mix=False)
    return _function("k_mix_aic", "AIC", cube, 101, True) + _function("k_mix_aiv", "AIV", vector, 1, True)


def findings(vector=None, cube=None, **options):
    """All that a run reports: its faults if it has any, or else its warnings."""
    arrays = np.arange(SIZE, dtype=np.float32), np.zeros(SIZE, np.float32)
    try:
        return list(ascend_sim.run(kernel(vector, cube), *arrays, **options).warnings)
    except ascend_sim.KernelFault as fault:
        return fault.findings


def summary(vector=None, cube=None, **options):
    """Each finding's kind and lines. A warning's kind ends in a question mark."""
    return {
        (finding.kind + "?" * (not finding.is_fault), *finding.lines)
        for finding in findings(vector, cube, **options)
    }
