"""Generated kernels give NumPy's values with no finding, and the vendor accepts them.

For a longer search, give the number of kernels for each test, and a seed for others than the usual ones:

    RANDOM_KERNELS=100 RANDOM_SEED=1 pytest tests/compiler/test_random_kernels.py
"""

import contextlib
import os
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, reject, seed, settings
from hypothesis import strategies as st
from kernel_checks import lowered_by_vendor
from plans import NO_AUTO_BUFFERS, NO_OPTIMIZER
from random_kernels import (
    CubeWriter,
    JumpingCubeWriter,
    JumpingMixedWriter,
    JumpingVectorWriter,
    MixedWriter,
    OutOfRange,
    VectorWriter,
)

import tilelang_ascend as tla
import tilelang_ascend.language as T

KERNELS = int(os.environ.get("RANDOM_KERNELS", 6))
SEED = int(os.environ.get("RANDOM_SEED", 0))
CHIPS = ["Ascend910B1", "Ascend950PR_9589"]
CONFIGS = [None, None, NO_OPTIMIZER, NO_AUTO_BUFFERS]


@pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")
@pytest.mark.parametrize("writer", [VectorWriter, CubeWriter, MixedWriter])
@seed(SEED)
@settings(max_examples=KERNELS, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    chip=st.sampled_from(CHIPS),
    configs=st.sampled_from(CONFIGS),
    data=st.data(),
)
def test_random_kernel_matches_numpy(writer, chip, configs, data):
    case = data.draw(st.randoms(use_true_random=False).map(lambda rng: writer(rng).write()))
    try:
        expected = case.expected()
    except OutOfRange:
        reject()
    check(case, expected, chip, configs)


@pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")
@pytest.mark.parametrize("writer", [JumpingVectorWriter, JumpingCubeWriter, JumpingMixedWriter])
@pytest.mark.parametrize("number", range(max(KERNELS // 3, 1)))
def test_random_kernel_with_jumps_matches_numpy(writer, number):
    """Hypothesis starts with the simplest kernels, and so few of those would hold no jump."""
    rng, expected = random.Random(f"{SEED} {number}"), None
    while expected is None:
        case = writer(rng).write()
        if case.blocks <= 2 and "break" in case.source and case.source.count("\n") < 50:
            with contextlib.suppress(OutOfRange):
                expected = case.expected()
    check(case, expected, CHIPS[number % 2], rng.choice(CONFIGS))


def check(case, expected, chip, configs):
    func = case.kernel(T)
    kernel = tla.compile(func, chip=chip, pass_configs=configs)
    kernel(*case.arguments)
    np.testing.assert_array_equal(case.arguments[-1].astype(np.float64), expected)
    lowered_by_vendor(kernel.get_kernel_source(), True, chip)
    lowered_by_vendor(tla.lower(func, planned=False, chip=chip, pass_configs=configs), False, chip)
