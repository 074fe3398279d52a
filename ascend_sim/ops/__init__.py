"""What each op means. Importing this registers a translator for every op on scalars and memrefs."""

from ascend_sim.ops import (  # noqa: F401
    arith,
    atomics,
    control,
    conv,
    cube,
    data_cache,
    debug,
    dma,
    elementwise,
    fixpipe,
    indirect,
    matmul,
    memref,
    reductions,
    scalar_access,
    scaled_cube,
    shuffles,
    sync,
    system,
)
