"""Divide a kernel into a program for the cube core and one for the vector cores.

Each core gets its own work, with the loops, branches and scalars that this work needs. If the author
did not split the kernel with `T.Scope`, flags first order the two cores' uses of GM, and the vector
work is then shared between both vector cores.
"""

from __future__ import annotations

from tvm import ir, tirx

from tilelang_ascend import tile_ir
from tilelang_ascend.analysis.cores import cores_needed, is_scalar_store_to_gm, is_split_by_hand
from tilelang_ascend.options import Options
from tilelang_ascend.passes.split_cores.coupling import couple
from tilelang_ascend.passes.split_cores.flags import FlagIds, add_cross_core_flags
from tilelang_ascend.passes.split_cores.project import for_both_vector_cores, project, stores_on_vector_core
from tilelang_ascend.passes.split_cores.share_rows import share_rows
from tilelang_ascend.passes.split_cores.workspace import with_workspace
from tilelang_ascend.tile_ir import Core, Launch, Semantics, ops_of, with_launch_body
from tilelang_ascend.tile_ir.signatures import CoreFlag


def split_cores(func: tirx.PrimFunc, options: Options) -> tirx.PrimFunc:
    launch = Launch.of(func)
    body, vid = launch.body, launch.vector_core
    if is_split_by_hand(body):
        body = stores_on_vector_core(body, vid)
    needed = cores_needed(body) or {Core.VECTOR}
    if not is_split_by_hand(body) and any(map(is_scalar_store_to_gm, tile_ir.walk(body))):
        needed.add(Core.VECTOR)  # only it can store an element without the rest of its cache line
    has_two = Semantics.of(func).both_vector_cores and needed == {Core.VECTOR}
    if has_two and not is_split_by_hand(body):
        body = tile_ir.core_section(Core.VECTOR, body)
    if is_split_by_hand(body) and (Core.VECTOR in needed or _signals_other_cores(body)):
        programs = {
            Core.CUBE: _as_core_zero(project(body, Core.CUBE), vid),
            Core.VECTOR: project(body, Core.VECTOR),
        }
    elif len(needed) == 1:
        (core,) = needed
        programs = {core: _as_core_zero(project(body, core, alone=True), vid)}
    else:
        ids = FlagIds(body)
        body, rings = add_cross_core_flags(body, ids)
        programs = {
            Core.CUBE: for_both_vector_cores(project(body, Core.CUBE), vid),
            Core.VECTOR: share_rows(project(body, Core.VECTOR), vid, ids),
        }
        if options.chip.has.direct_core_paths and options.planned and options.optimize:
            programs = couple(programs, rings, vid)
    sections = (tile_ir.core_section(core, program, launch.span) for core, program in programs.items())
    return with_workspace(with_launch_body(func, *sections))


def _as_core_zero(program: tirx.Stmt, vector_core: ir.Var) -> tirx.Stmt:
    return tile_ir.substitute(program, {vector_core: tirx.IntImm(tile_ir.dtype_of(vector_core), 0)})


def _signals_other_cores(body: tirx.Stmt) -> bool:
    return any(op.mode == "intra_block" for op in ops_of(CoreFlag, body))
