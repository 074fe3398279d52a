import importlib
from pathlib import Path

import numpy as np
import pytest
from kernel_checks import assert_vendor_accepts, assert_vendor_gives, check_kernel

import tilelang_ascend as tla

SOURCES = {
    path.stem: path.read_text() for path in sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
}
ONE_KERNEL = [name for name, text in SOURCES.items() if "def problem(" in text]
SEVERAL_KERNELS = [name for name, text in SOURCES.items() if "def workload(" in text]


@pytest.fixture
def example(name):
    return importlib.import_module(f"examples.{name}")


def chip_of(example):
    return getattr(example, "CHIP", "Ascend910B1")


@pytest.mark.parametrize("name", ONE_KERNEL + SEVERAL_KERNELS)
def test_example_matches_its_reference_and_prints_a_profile(example, capsys):
    example.main()
    assert "predicted" in capsys.readouterr().out.lower()


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_vendor_accepts_example(example):
    assert_vendor_accepts(example.problem()[0], chip_of(example))


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_ragged_sizes_are_right_before_and_after_the_vendor(example):
    func, inputs = example.problem(**example.RAGGED)
    check_kernel(func, inputs, example.reference(*inputs), **example.TOLERANCE, chip=chip_of(example))


@pytest.mark.parametrize("name", SEVERAL_KERNELS)
def test_each_of_several_kernels_is_right_before_and_after_the_vendor(example):
    def compile_(func, out_idx):
        def launch(*inputs):
            ours = tla.compile(func, out_idx=out_idx)(*inputs)
            assert_vendor_gives(ours if len(out_idx) > 1 else [ours], func, inputs, out_idx=out_idx)
            return ours

        return launch

    run, inputs = example.workload(**example.RAGGED)
    result = run(*inputs, compile=compile_)
    np.testing.assert_allclose(result, example.reference(*inputs), **example.TOLERANCE)
