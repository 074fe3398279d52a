"""Which dialect `tilelang.language` is, for each module. test_compat.py runs these under `run`."""

import importlib
import pickle
import textwrap
import uuid

import pytest
import torch

import ascend_sim
import tilelang_ascend as tla
from tilelang_ascend.options import make_options
from tilelang_ascend.tile_ir import Semantics
from tilelang_ascend.tuning.trial import Trial

KERNEL = """
def halves():
    @{T}.prim_func
    def main(A: {T}.Tensor((2, 8), "float32"), B: {T}.Tensor((2, 8), "float32")):
        with {T}.Kernel(1, is_npu=True) as (cid, vid):
            a = {T}.alloc_ub((8,), "float32")
            {T}.copy(A[vid, :], a)
            {sign}
            {T}.copy(a, B[vid, :])
    return main
"""
IMPORT = "import tilelang\nimport tilelang.language as T\n"
PLAIN = IMPORT + KERNEL.format(T="T", sign="")


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write_and_import(text):
        name = f"m{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return write_and_import


def dialect_of(func):
    return "npuir" if Semantics.of(func).auto_sync else "ascendc_pto"


@pytest.mark.parametrize(
    ("header", "alias", "sign", "expected"),
    [
        (IMPORT, "T", "", "npuir"),
        (IMPORT, "T", "T.barrier_all()", "ascendc_pto"),
        (IMPORT + "import numpy as np\nx = np.tile(1, 2)", "T", "# T.tile.add(a, a, a)", "npuir"),
        ("from tilelang import language as tl", "tl", "tl.barrier_all()", "ascendc_pto"),
        ("import tilelang as tl", "tl.language", "tl.language.barrier_all()", "ascendc_pto"),
        (IMPORT + "from tilelang.language import barrier_all", "T", "barrier_all()", "ascendc_pto"),
        (IMPORT + "KEY = tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC", "T", "", "ascendc_pto"),
        (IMPORT + "KEY = tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC", "T", "T.vabs(a, a)", "npuir"),
        (IMPORT + "# tilelang-dialect: ascendc_pto", "T", "", "ascendc_pto"),
    ],
)
def test_source_shows_the_dialect(module, header, alias, sign, expected):
    assert dialect_of(module(header + KERNEL.format(T=alias, sign=sign)).halves()) == expected


def test_file_without_signs_follows_its_caller_its_imports_or_the_option(module, monkeypatch):
    plain, configs = module(PLAIN), module("CONFIGS = {'tl.ascend_auto_sync': True}")
    caller = module(f"import tilelang, {plain.__name__} as m\nfunc = m.halves()\ntilelang.jit(target='pto')")
    assert dialect_of(caller.func) == "ascendc_pto"
    assert dialect_of(module(f"from {configs.__name__} import CONFIGS\n{PLAIN}").halves()) == "ascendc_pto"
    monkeypatch.setenv("TILELANG_ASCEND_DIALECT", "ascendc_pto")
    assert dialect_of(plain.halves()) == "ascendc_pto"


def test_tuning_trial_keeps_the_dialect_of_who_made_it(module):
    plain = module(PLAIN)
    caller = module(f"import tilelang, {plain.__name__} as m\njitted = tilelang.jit(target='pto')(m.halves)")
    trial = pickle.loads(Trial(caller.jitted.factory, (), {}, make_options()).pickled())
    assert dialect_of(trial.factory()) == "ascendc_pto"


def test_helper_gets_the_dialect_of_the_kernel_that_calls_it(module):
    helper = module(IMPORT + "def drain():\n    getattr(T, 'barrier' + '_all')()")
    header = f"{IMPORT}from {helper.__name__} import drain\n# tilelang-dialect: ascendc_pto"
    assert dialect_of(module(header + KERNEL.format(T="T", sign="drain()")).halves()) == "ascendc_pto"


def test_misspelt_switch_is_refused_at_its_line(module):
    with pytest.raises(tla.CompileError, match=r"py:1: there is no dialect 'pto'"):
        module(f"# tilelang-dialect: pto\n{PLAIN}").halves()


def test_workspace_is_neither_passed_nor_returned(module, tmp_path):
    staged = module("""
        import tilelang, tilelang.language as T
        @T.prim_func
        def main(A: T.Tensor((2, 8)), W: T.Tensor((2, 8)), B: T.Tensor((2, 8))):
            with T.Kernel(1, is_npu=True) as (cid, vid):
                a = T.alloc_ub((8,), "float32")
                for source, target in [(A, W), (W, B)]:
                    T.copy(source[vid, :], a)
                    T.barrier_all()
                    T.copy(a, target[vid, :])
                    T.barrier_all()
        kernel = tilelang.compile(main, [2], [1], platform="A3")
        text = tilelang.lower(main, platform="A5").kernel_source
    """)
    a = torch.arange(16.0).reshape(2, 8).npu()
    staged.kernel.save(tmp_path / "kernel")
    assert torch.equal(staged.kernel(a), a) and torch.equal(tla.load(tmp_path / "kernel")(a), a)
    assert "Ascend950" in staged.text


def test_what_only_upstreams_pto_target_or_its_launcher_forgives(module):
    loose = module("""
        import tilelang, tilelang.language as T
        def rounded():
            @T.prim_func
            def main(A: T.Tensor((8,)), B: T.Tensor((8,))):
                with T.Kernel(1, is_npu=True) as (cid, vid):
                    a = T.alloc_ub((8,), "float32")
                    T.copy(A, a)
                    T.tile.cast(a, a, "CAST_FLOOR", 4096)
                    T.copy(a, B)
            return main
        def compiled(target):
            configs = {"tl.ascend_auto_sync": True}
            return tilelang.jit(out_idx=[1], target=target, pass_configs=configs)(rounded)()
    """)
    with pytest.raises(tla.CompileError, match=r"py:9: this takes 4096 elements"):
        loose.compiled("auto")
    a, surplus = torch.full((8,), 1.5).npu(), torch.zeros(8, dtype=torch.int8).npu()
    surplus[0] = 255
    with pytest.warns(tla.KernelWarning, match="neither reads nor writes the rest"):
        assert loose.compiled("pto")(a, surplus).tolist() == [1] * 8
    assert surplus.sum() == -1


def test_host_names_that_programs_use(module):
    program = module("""
        import tilelang, tilelang.language as T
        from tilelang import DataType
        seen = []
        def configs(args, keywords):
            seen.extend([args, keywords])
            return [{"n": 8}]
        @tilelang.autotune(configs=configs)
        @tilelang.jit(target="pto")
        def tuned(width, n):
            @T.prim_func
            def main(A: T.Tensor((n,))):
                with T.Kernel(1, is_npu=True):
                    T.barrier_all()
            return main
        tuned(DataType("float").bits, n=16)
        target = tilelang.jit(target="pto")(configs).__jit_impl__.target
    """)
    assert (program.seen, program.target) == ([(32,), (("n", 16),)], "pto")
    with pytest.raises(ImportError, match="several devices"):
        importlib.import_module("shmem")


@pytest.mark.filterwarnings("ignore:.*only its address is used")
def test_tensor_of_another_size_is_checked_against_its_own_memory(module):
    rows = module("""
        import tilelang, tilelang.language as T
        @T.prim_func
        def main(A: T.Tensor((10**8, 64)), B: T.Tensor((2, 64)), row: T.int32):
            with T.Kernel(1, is_npu=True) as (cid, vid):
                a = T.alloc_ub((64,), "float32")
                T.copy(A[row + vid, :], a)
                T.barrier_all()
                T.copy(a, B[vid, :])
        kernel = tilelang.compile(main)
    """)
    a, b = torch.arange(192.0).reshape(3, 64).npu(), torch.zeros(4, 64).npu()
    rows.kernel(a, b, 1)
    assert torch.equal(b[:2], a[1:]) and not b[2:].any()
    with pytest.raises(ascend_sim.KernelFault, match="out-of-bounds"):
        rows.kernel(a, b, 2)
