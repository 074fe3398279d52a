"""A made-up family, from a user's file: the compiler and the simulator follow each trait by itself."""

import json

import numpy as np
import pytest
from kernel_text import kernel_from

import ascend_sim
import tilelang_ascend as tla
from ascend_sim.chips.capabilities import Capabilities

A, B = np.random.default_rng(0).integers(-3, 4, (2, 32, 32)).astype(np.float16)
PRODUCT = A.astype(np.float64) @ B
PARAMETERS = {"A": A, "B": B, "Out": ((32, 32), "float32")}
SQUARED_PRODUCT = """
    a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
    c, y = T.alloc_fragment((32, 32), "float32"), T.alloc_shared((32, 32), "float32")
    T.copy(A, a)
    T.copy(B, b)
    T.gemm(a, b, c, initC=True)
    T.vmul(c, c, y)
    T.vadd(y, 1, y)
    T.copy(y, Out)
"""


@pytest.fixture
def family(tmp_path):
    def chip(base, **changes):
        has = tla.get_chip(base).has._replace(**changes)
        lines = [f"{name} = {json.dumps(value)}" for name, value in has._asdict().items()]
        path = tmp_path / "hybrid.toml"
        path.write_text("\n".join([f'base = "{base}"', 'family = "Hybrid"', "[capabilities]", *lines]))
        return tla.get_chip(path)

    return chip


def test_a_family_mixes_the_traits_of_two_others(family, tmp_path):
    chip = family("910B1", direct_core_paths=True, in_order_vector_pipe=True)
    func = kernel_from(SQUARED_PRODUCT, PARAMETERS)
    marks = ("hivm.vector_function", "pipe_barrier[<PIPE_V>]", "dual_dst_mode")
    found = [[mark in tla.lower(func, chip=each) for mark in marks] for each in ("910B1", "950PR", chip)]
    assert found == [[False, True, False], [True, False, True], [False, False, True]]

    tla.compile(func, out_idx=[-1], chip=chip).save(tmp_path / "k.json")
    kernel = tla.load(tmp_path / "k.json")
    np.testing.assert_array_equal(kernel(A, B), PRODUCT**2 + 1)
    assert kernel.estimate().chip == chip
    with pytest.raises(tla.ArgumentError, match="cannot run on Ascend910B1"):
        tla.load(tmp_path / "k.json", chip="910B1")

    # The simulator holds the same text to each trait.
    for lacking, kind in (("direct_core_paths", "wrong-space"), ("in_order_vector_pipe", "race")):
        other = family("910B1", **chip.has._replace(**{lacking: False})._asdict())
        with pytest.raises(ascend_sim.KernelFault) as caught:
            ascend_sim.run(tla.lower(func, chip=chip), A, B, np.zeros((32, 32), np.float32), chip=other)
        assert caught.value.findings[0].kind == kind


@pytest.mark.parametrize("base", ["910B1", "950PR"])
@pytest.mark.parametrize("trait", Capabilities._fields)
def test_the_compiler_and_the_simulator_agree_when_one_trait_differs(family, base, trait):
    chip = family(base, **{trait: not getattr(tla.get_chip(base).has, trait)})
    kernel = tla.compile(kernel_from(SQUARED_PRODUCT, PARAMETERS), out_idx=[-1], chip=chip)
    np.testing.assert_array_equal(kernel(A, B), PRODUCT**2 + 1)
