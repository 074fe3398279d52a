"""Generated kernels give NumPy's values with no finding, and the vendor accepts them.

For a longer search, give the number of kernels for each test, and a seed for others than the usual ones:

    RANDOM_KERNELS=100 RANDOM_SEED=1 pytest tests/compiler/test_random_kernels.py
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, reject, seed, settings
from hypothesis import strategies as st
from kernel_checks import lowered_by_vendor
from plans import NO_AUTO_BUFFERS, NO_OPTIMIZER
from random_kernels import CubeWriter, MixedWriter, OutOfRange, VectorWriter

import tilelang_ascend as tla
import tilelang_ascend.language as T

KERNELS = int(os.environ.get("RANDOM_KERNELS", 6))


@pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")
@pytest.mark.parametrize("writer", [VectorWriter, CubeWriter, MixedWriter])
@seed(int(os.environ.get("RANDOM_SEED", 0)))
@settings(max_examples=KERNELS, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    chip=st.sampled_from(["Ascend910B1", "Ascend950PR_9589"]),
    configs=st.sampled_from([None, None, NO_OPTIMIZER, NO_AUTO_BUFFERS]),
    data=st.data(),
)
def test_random_kernel_matches_numpy(writer, chip, configs, data):
    case = data.draw(st.randoms(use_true_random=False).map(lambda rng: writer(rng).write()))
    try:
        expected = case.expected()
    except OutOfRange:
        reject()
    func = case.kernel(T)
    kernel = tla.compile(func, chip=chip, pass_configs=configs)
    kernel(*case.arguments)
    np.testing.assert_array_equal(case.arguments[-1].astype(np.float64), expected)
    lowered_by_vendor(kernel.get_kernel_source(), True, chip)
    lowered_by_vendor(tla.lower(func, planned=False, chip=chip, pass_configs=configs), False, chip)
