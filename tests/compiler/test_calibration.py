"""A sample of the published timings. `tools/calibrate.py` covers them all."""

import numpy as np
import pytest

import ascend_sim
from tools.calibration import tile_kernels as tiles
from tools.calibration.rows import SWEEPS, kernel_for, read_rows

ROWS = {row.id: row for row in read_rows()}


def test_every_sweep_times_one_problem_on_one_chip():
    for sweep in SWEEPS:
        assert len({(ROWS[name].chip, ROWS[name].dtype, ROWS[name].shape) for name in sweep}) == 1, sweep


@pytest.mark.parametrize(
    "names",
    [
        "asccopy-05 asccopy-07 asccopy-15 asccopy-17 asccopy-21 mish-18",
        "lerp-01 lerp-04 mish-01 mish-08 mishrep-08 ascadd-02 ascadd-05 opprof-06",
        "bmm-03 bmm-24 ptomm-02 catlass-01 catlass-04 catlass-08 ascmm-02",
        "asccopy-06 asccopy-18 ascadd-08 ascadd-10 ascmm-11",
    ],
    ids=["copy", "elementwise", "gemm", "950"],
)
def test_predictions_stay_near_the_published_timings(names):
    errors, ratio_errors = [], []
    for row in (ROWS[name] for name in names.split()):
        text, scale = kernel_for(row)
        profile = ascend_sim.estimate(text, chip=row.chip)
        errors.append(abs(profile.time_us * scale / row.time_us - 1))
        ratio_errors += [abs(profile.utilization[pipe] - ratio) for pipe, ratio in row.ratios().items()]
    assert np.mean(errors) <= 0.10
    assert np.mean(ratio_errors) <= 0.10


def mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def batched(a, b):
    return (a.reshape(2, 128, 128) @ b.reshape(2, 128, 128)).reshape(256, 128)


@pytest.mark.parametrize(
    ("build", "shapes", "reference"),
    [
        (lambda: tiles.lerp(5000, 1024, "float16", blocks=2), [5000] * 3, lambda a, b, w: a + w * (b - a)),
        (lambda: tiles.unary(5000, 1024, "float16", 2, tiles.mish_through_tanh), [5000], mish),
        (lambda: tiles.unary(4096, 1024, "float16", 4, tiles.mish_through_square), [4096], mish),
        (lambda: tiles.matmul_by_tile(2, 128, 128, 128, "float16"), [(256, 128)] * 2, batched),
        (lambda: tiles.matmul_with_resident_b(2, 128, 32, 64, "float16"), [(256, 128)] * 2, batched),
    ],
    ids=["lerp", "mish through tanh", "mish through a square", "matmul by tile", "matmul with B resident"],
)
def test_the_kernels_compute_what_the_measured_ones_did(build, shapes, reference):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape).astype(np.float16) for shape in shapes]
    output = np.zeros_like(inputs[0])
    ascend_sim.run(tiles.lowered(build(), "910B2C"), *inputs, output)
    np.testing.assert_allclose(
        output, reference(*(x.astype(np.float64) for x in inputs)), rtol=2e-3, atol=2e-3
    )
