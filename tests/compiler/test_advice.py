"""Advice is in the terms of the kernel's author."""

import re
import runpy

import numpy as np
import pytest
from kernel_text import kernel_from
from plans import MANUAL_SYNC, NO_AUTO_BUFFERS

import tilelang_ascend as tla
import tilelang_ascend.ascendc_pto
import tilelang_ascend.language
from ascend_sim import KernelFault

X = np.arange(64, dtype=np.float32)


@pytest.mark.filterwarnings("ignore:race.* write equal values")
@pytest.mark.parametrize("dialect", [tilelang_ascend.language, tilelang_ascend.ascendc_pto])
def test_the_flags_that_a_race_asks_for_can_be_pasted_in(dialect):
    def run(between):
        body = f"x = T.alloc_ub((64,), 'float32')\nT.copy(X, x)\n{between}\nT.copy(x, Y)"
        func = kernel_from(body, {"X": X, "Y": X}, T=dialect)
        return tla.compile(func, out_idx=[-1], pass_configs=MANUAL_SYNC)(X)

    with pytest.raises(KernelFault) as caught:
        run("")
    statements = re.match("put (.*) after the write and (.*) before", caught.value.findings[0].fix).groups()
    pasted = "\n".join(statement.strip("`").replace("id)", "0)") for statement in statements)
    np.testing.assert_array_equal(run(pasted), X)


PROGRAM = """
import tilelang_ascend.language as T

@T.prim_func
def kernel(X: T.Tensor((64, 8192), "float32"), Y: T.Tensor((64, 8192), "float32")):
    with T.Kernel(1, is_npu=True):
        mine = T.alloc_ub((8192,), "float32")
        for i in T.serial(64):
            T.copy(X[i, :], mine)
            T.vexp(mine, mine)
            T.copy(mine, Y[i, :])
"""


@pytest.mark.filterwarnings("ignore::tilelang_ascend.KernelWarning")
def test_a_profile_names_no_buffer_that_the_compiler_made(tmp_path):
    def advice(name, text):
        (path := tmp_path / f"{name}.py").write_text(text)
        profile = tla.compile(runpy.run_path(str(path))["kernel"], pass_configs=NO_AUTO_BUFFERS).estimate()
        return next(problem.message for problem in profile.problems if problem.kind == "single-buffered")

    assert "the same buffer, mine, so" in advice("plain", PROGRAM)
    converting = PROGRAM.replace('8192), "float32")', '8192), "float16")')
    assert "the same buffer, so" in advice("converting", converting)
