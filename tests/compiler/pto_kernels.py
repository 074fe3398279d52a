"""What the tests of the ascendc_pto dialect share."""

import numpy as np
import pytest

import tilelang_ascend as tla
from ascend_sim import KernelFault

SYNC = {"tl.ascend_auto_sync": True}
PLANNING = {"tl.ascend_memory_planning": True}
COMBINE = {"tl.ascend_auto_cv_combine": True}
CV_SYNC = COMBINE | {"tl.ascend_auto_cross_core_sync": True}
AUTOMATIC = SYNC | PLANNING | CV_SYNC


def whole(*shape, dtype="float16", seed=0):
    """Small whole numbers, so that sums and products are exact."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def run(func, *inputs, configs=None, **options):
    return tla.compile(func, **{"out_idx": [-1], "pass_configs": configs, **options})(*inputs)


def first_fault(func, *inputs, **options):
    with pytest.raises(KernelFault) as caught:
        run(func, *inputs, **options)
    return caught.value.findings[0]


def sources(finding):
    return [site.source_text() for site in finding.sites]
