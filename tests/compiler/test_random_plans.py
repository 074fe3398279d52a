"""Generated nests of loops and branches are planned to NumPy's values, with no finding.

For a longer search: `RANDOM_KERNELS=500 pytest tests/compiler/test_random_plans.py`.
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st
from kernel_checks import assert_vendor_accepts
from plans import NO_AUTO_BUFFERS, NO_OPTIMIZER
from random_kernels import OutOfRange, cube_kernel, mixed_kernel, vector_kernel

import tilelang_ascend as tla
import tilelang_ascend.language as T


@pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")
@pytest.mark.parametrize("generate", [vector_kernel, cube_kernel, mixed_kernel])
@settings(
    max_examples=int(os.environ.get("RANDOM_KERNELS", 6)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data(), configs=st.sampled_from([None, None, NO_OPTIMIZER, NO_AUTO_BUFFERS]))
def test_random_kernel_matches_numpy(generate, data, configs):
    case = data.draw(st.randoms(use_true_random=False).map(generate))
    try:
        expected = case.expected()
    except OutOfRange:
        reject()
    func = case.kernel(T)
    tla.compile(func, pass_configs=configs)(*case.arguments)
    np.testing.assert_array_equal(case.arguments[-1].astype(np.float64), expected)
    assert_vendor_accepts(func, pass_configs=configs)
