import gc
import os

import pytest

# The suite runs on several workers, and BLAS threads on top of them only contend.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    """Searching the modules of TVM and PyTorch for cycles again and again would take a tenth of the time."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch, tmp_path_factory):
    """No test sees the user's cache or settings, or a kernel that another test compiled."""
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    for name in ("MODE", "CHIP", "PROFILE_DIR"):
        monkeypatch.delenv(f"TILELANG_ASCEND_{name}", raising=False)
