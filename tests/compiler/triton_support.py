"""For tests of `@triton.jit` kernels. Importing it skips them if Triton-Ascend is not installed."""

import warnings
from pathlib import Path

import pytest
import torch

from ascend_sim import KernelFault
from tilelang_ascend import KernelWarning, triton_driver

pytest.importorskip("triton.backends.ascend")
triton_driver.install()

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

__all__ = ["fault_of", "marks", "own_cache_and_no_stray_warnings", "tl", "triton"]


@pytest.fixture(autouse=True)
def own_cache_and_no_stray_warnings(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TRITON_HOME", str(tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", KernelWarning)
        yield


def marks(sites):
    """The comments on the lines of the test's file that the sites name."""
    assert all(Path(site.filename).name.startswith("test_triton") for site in sites)
    return [site.source_text().partition("# ")[2] for site in sites]


def fault_of(launch):
    with pytest.raises(KernelFault) as caught:
        launch()
    finding = caught.value.findings[0]
    return finding.kind, marks(finding.sites), finding.message
