import importlib.util

import pytest
from sim.sync_kernels import kernel, load, store, sync, ub, vabs, x, y

from ascend_sim import vendor
from tools.vendor_checks import generic_form, library_bitcode, missing_library_calls

TEXT = kernel([load(x(), ub()), sync("MTE2", "V"), vabs(ub(), ub()), sync("V", "MTE3"), store(ub(), y())])


def test_lowering_keeps_the_ops_and_their_lines():
    lowered = vendor.lower_hivm(TEXT, planned=True, locations=True)
    assert "hivm.hir.vabs" in lowered.hivm and '"k.py":3:0' in lowered.hivm
    assert "hivm.hir.vabs" not in lowered.std
    assert missing_library_calls(lowered) == []
    assert '"hivm.hir.vabs"(' in generic_form(TEXT)


def test_ops_that_the_library_lacks_are_listed():
    sine = vendor.lower_hivm(TEXT.replace("vabs", "vsin"), planned=True)
    assert missing_library_calls(sine) == ["hivm.hir.vsin"]
    # The 950 has no library function for a vector op outside a vector function.
    (call,) = missing_library_calls(vendor.lower_hivm(TEXT, planned=True, chip="Ascend950PR_9589"))
    assert call.startswith("vabs_")


@pytest.mark.parametrize(
    ("chip", "driver"), [("Ascend910B1", "bishengir-compile"), ("Ascend950PR_9589", "bishengir-compile-a5")]
)
def test_the_link_check_reads_the_files_that_the_driver_names(chip, driver):
    paths = library_bitcode(chip)
    program = (paths[0].parents[1] / "bin" / driver).read_bytes()
    assert len(paths) == 4
    assert all(path.exists() and path.name.encode() + b"\0" in program for path in paths)
    assert all(("c310" in path.name) == ("950" in chip) for path in paths)


def test_a_refusal_quotes_the_vendor():
    with pytest.raises(vendor.VendorError, match=r"kernel.mlir:\d+:\d+: error: .*vnothing"):
        vendor.lower_hivm(TEXT.replace("vabs", "vnothing"), planned=True)
    with pytest.raises(vendor.VendorError, match="refused"):
        vendor.lower_tensor("func.func @f(")
    with pytest.raises(vendor.VendorError, match="target names"):
        vendor.lower_hivm(TEXT, planned=True, chip="910B1 other-option=true")


def test_a_missing_compiler_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(vendor.VendorError, match="pip install ascendnpu-ir"):
        generic_form(TEXT)
