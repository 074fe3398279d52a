"""The dialect of TileLang-Ascend's default branch, `ascendc_pto`, imported as `T`.

This directory has its spellings and its semantics. docs/ascendc-pto.md is its reference.
"""

# ruff: noqa: F401, F403
from tilelang_ascend.ascendc_pto import tile
from tilelang_ascend.ascendc_pto.control import Kernel, Scope
from tilelang_ascend.ascendc_pto.copies import copy
from tilelang_ascend.ascendc_pto.dialect import macro, prim_func
from tilelang_ascend.ascendc_pto.sync import barrier_all, pipe_barrier, set_flag, wait_flag
from tilelang_ascend.statements import declarations as _declarations
from tilelang_ascend.statements.declarations import Tensor, alloc_var
from tilelang_ascend.statements.loops import Parallel, Pipelined, grid, serial, unroll, vectorized
from tilelang_ascend.statements.placement import annotate_address
from tilelang_ascend.statements.scalar_names import *
from tilelang_ascend.tile_ir import Space as _Space

alloc_ub = _declarations.allocator("alloc_ub", _Space.UB)
alloc_L1 = _declarations.allocator("alloc_L1", _Space.L1)
alloc_L0C = _declarations.allocator("alloc_L0C", _Space.L0C)
alloc_shared = _declarations.allocator("alloc_shared", _Space.SHARED)
alloc_fragment = _declarations.allocator("alloc_fragment", _Space.FRAGMENT)
