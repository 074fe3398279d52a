"""A kernel is the code that was imported, with the values that its factory would read now."""

import importlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from kernel_text import execute

import tilelang_ascend as tla

ONES = np.ones(8, np.float32)
SOURCE = """import tilelang_ascend as tla
import tilelang_ascend.language as T
SCALE = 2.0

@T.macro
def scale(a):
    T.vmul(a, sum([SCALE for _ in range(1)]), a)

{decorator}
def make(config=None, tile=8):
    @T.prim_func
    def k(A: T.Tensor((8,), "float32"), C: T.Tensor((8,), "float32")):
        with T.Kernel(1, is_npu=True):
            a = T.alloc_ub((tile,), "float32")
            T.copy(A, a[0:8])
            scale(a)
            T.vadd(a, config.shift if config else 1 + 2, a)
            T.copy(a[0:8], C)
    return k
"""
JIT = "@tla.jit(out_idx=[-1])"


@pytest.mark.parametrize("decorator", [JIT, f"@tla.autotune(configs={{'tile': [8]}})\n{JIT}"])
def test_a_factory_sees_changed_globals_and_fields(decorator):
    names, config = execute(SOURCE.format(decorator=decorator)), type("Config", (), {"shift": 0.0})()
    make = names["make"]
    assert make(config) is make(config) and make(config)(ONES)[0] == 2
    names["SCALE"] = 3.0
    config.shift = 10.0
    assert make(config)(ONES)[0] == 13


def test_the_sign_of_a_zero_makes_another_kernel():
    make = execute(SOURCE.format(decorator=JIT))["make"]
    signs = [np.signbit(make(SimpleNamespace(shift=zero))(ONES * -0.0)[0]) for zero in (0.0, -0.0)]
    assert signs == [False, True]


@pytest.fixture
def module_from(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text):
        (tmp_path / "edited.py").write_text(text)
        return importlib.import_module("edited")

    yield load
    del sys.modules["edited"]


EDITS = [
    ("vadd", "vmul"),
    ("1 + 2", "1 + 7"),
    ("1 + 2", "1 * 2"),
    ("\ndef make", "\n\ndef make"),
    ("k(A", "k(("),
]


@pytest.mark.parametrize("edit", EDITS)
def test_a_jit_factory_keeps_the_source_that_was_imported(module_from, tmp_path, edit):
    text = SOURCE.format(decorator=JIT)
    module = module_from(text)
    (tmp_path / "edited.py").write_text(text.replace(*edit))
    assert module.make()(ONES)[0] == 5


@pytest.mark.parametrize("edit", EDITS)
def test_source_that_was_never_seen_unedited_is_refused(module_from, tmp_path, edit):
    text = SOURCE.format(decorator="").replace("@T.macro", "")
    module = module_from(text)
    (tmp_path / "edited.py").write_text(text.replace(*edit))
    with pytest.raises(tla.CompileError, match="has changed since k was imported"):
        module.make()


def test_a_reloaded_file_gives_the_new_kernel(module_from, tmp_path):
    text = SOURCE.format(decorator=JIT)
    module = module_from(text)
    old = module.make
    (tmp_path / "edited.py").write_text(text.replace("1 + 2", "1 + 17"))
    assert [make()(ONES)[0] for make in (importlib.reload(module).make, old)] == [20, 5]
