"""Looking at what the planning passes made of a kernel."""

import numpy as np
from tvm import tirx

import tilelang_ascend as tla
from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.core_flow import programs
from tilelang_ascend.fitting import fit
from tilelang_ascend.options import make_options
from tilelang_ascend.schedule.to_tile_level import to_tile_level
from tilelang_ascend.tile_ir.annotations import KernelNotes

NO_OPTIMIZER = {"ascend.enable_optimizer": False}
NO_AUTO_BUFFERS = {"npuir.enable_auto_multi_buffer": False}
MANUAL_SYNC = {"npuir.disable_hivm_auto_inject_sync": True}


class Plan:
    def __init__(self, func, configs=None, chip=None):
        options = make_options(chip, configs)
        self.func = fit(to_tile_level(func, options), options).func
        self.ops = list(tile_ir.tile_ops(self.func.body))
        self.storages = [storage for program in programs(self.func) for storage in program.on_chip()]

    def named(self, name):
        return [op for op in self.ops if op.name == name]

    def addresses(self, name):
        """The offset of each slot, for each of the buffer's lifetimes."""
        found = []
        for offset in (storage.offset for storage in self.storages if storage.name == name):
            step = offset.terms[0][1] if offset.terms else 1
            found.append(list(range(offset.low, offset.high + 1, step)))
        return found

    def slots(self, name):
        return max(map(len, self.addresses(name)))

    def arena(self, space=tile_ir.Space.UB):
        return KernelNotes.of(self.func).arenas[space]

    def ops_in_loops(self):
        loops = (stmt for stmt in tile_ir.walk(self.func.body) if isinstance(stmt, tirx.For))
        return [
            op for loop in loops if loop.kind == tirx.ForKind.SERIAL for op in tile_ir.tile_ops(loop.body)
        ]


def integers(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def run(func, *inputs, configs=None):
    return tla.compile(func, out_idx=[-1], pass_configs=configs)(*inputs)


def predicted_us(func, configs=None):
    return tla.compile(func, pass_configs=configs).estimate().time_us


def line_of(error):
    return error.value.location.excerpt()[0].strip()
