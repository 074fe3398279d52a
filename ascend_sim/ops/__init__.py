"""What each op means. Importing this registers a translator for every op on scalars and memrefs."""

from ascend_sim.ops import (
    arith,
    atomics,
    control,
    cube,
    debug,
    dma,
    elementwise,
    fixpipe,
    memref,
    reductions,
    scalar_access,
    shuffles,
    sync,
    system,
)

__all__ = [
    "arith",
    "atomics",
    "control",
    "cube",
    "debug",
    "dma",
    "elementwise",
    "fixpipe",
    "memref",
    "reductions",
    "scalar_access",
    "shuffles",
    "sync",
    "system",
]
