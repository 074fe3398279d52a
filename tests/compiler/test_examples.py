import importlib
from pathlib import Path

import pytest
from kernel_checks import assert_vendor_accepts, check_kernel

FOLDER = Path(__file__).parents[2] / "examples"
KERNELS = sorted(path.stem for path in FOLDER.glob("*.py") if "def problem(" in path.read_text())


@pytest.fixture(params=KERNELS)
def example(request):
    return importlib.import_module(f"examples.{request.param}")


def chip_of(example):
    return getattr(example, "CHIP", "Ascend910B1")


def test_example_matches_its_reference_and_prints_a_profile(example, capsys):
    example.main()
    assert "predicted" in capsys.readouterr().out.lower()


def test_vendor_accepts_example(example):
    assert_vendor_accepts(example.problem()[0], chip_of(example))


def test_ragged_sizes_are_right_before_and_after_the_vendor(example):
    func, inputs = example.problem(**example.RAGGED)
    check_kernel(func, inputs, example.reference(*inputs), **example.TOLERANCE, chip=chip_of(example))
