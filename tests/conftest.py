import functools
import gc
import os
import sys

import pytest

# The suite runs on several workers, and BLAS threads on top of them only contend.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")


def verify_after_every_pass():
    from tilelang_ascend import pipeline
    from tilelang_ascend.errors import CompileError
    from tilelang_ascend.tile_ir.verify import verify

    def verified(run):
        @functools.wraps(run)
        def wrapper(func, options):
            result = run(func, options)
            try:
                if result is not func:
                    verify(result)
            except CompileError as error:  # which the compiler would take for the author's mistake
                raise AssertionError(f"{run.__name__} broke the tile IR: {error}") from error
            return result

        return wrapper

    for name in ("PREPARE", "LEGALIZE", "PLAN", "LEAVE_TO_VENDOR"):
        setattr(pipeline, name, tuple(map(verified, getattr(pipeline, name))))


def pytest_collection_finish():
    if "tilelang_ascend" in sys.modules:  # the simulator's tests need no TVM
        verify_after_every_pass()
    # Searching the modules of TVM and PyTorch for cycles again and again would take a tenth of the time.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch, tmp_path_factory):
    """No test sees the user's cache or settings, or a kernel that another test compiled."""
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    for name in ("MODE", "CHIP", "PROFILE_DIR"):
        monkeypatch.delenv(f"TILELANG_ASCEND_{name}", raising=False)


@pytest.fixture(scope="session")
def _standin():
    from standin import StandIn

    toolkit = StandIn()
    yield toolkit
    toolkit.close()


@pytest.fixture
def standin(_standin, monkeypatch):
    """The stand-in for CANN, in this process's environment. Only a child process may import its torch_npu."""
    _standin.reset()
    for name, value in _standin.environment().items() - os.environ.items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(_standin.home / "python")
    return _standin
