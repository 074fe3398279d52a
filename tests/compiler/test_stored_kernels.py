"""The disk cache, and kernels saved to a file."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilelang_ascend as tla
import tilelang_ascend.language as T
from tilelang_ascend import build
from tilelang_ascend.runtime import cache
from tilelang_ascend.runtime.cache import digest

X = np.arange(100, dtype=np.float32)


def add_constant(value, n=None):
    n = n or T.symbolic("n")

    @T.prim_func
    def shifted(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 64), is_npu=True) as (cid, _):
            x = T.alloc_ub((64,), "float32")
            T.copy(X[cid * 64], x)
            T.vadd(x, value, x)
            T.copy(x, Y[cid * 64])

    return shifted


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Turns the cache on, and lists each time that the passes really run."""
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILELANG_DISABLE_CACHE")
    runs, fit = [], build.fit
    monkeypatch.setattr(build, "fit", lambda *args: runs.append(args) or fit(*args))
    return runs


def test_cached_kernel_keeps_its_outputs_and_sizes(compilations):
    for _ in range(2):
        np.testing.assert_array_equal(tla.compile(add_constant(1.0), out_idx=[-1])(X), X + 1)
    assert len(compilations) == 1


def test_cached_kernel_keeps_its_warnings(compilations):
    for _ in range(2):
        with pytest.warns(tla.KernelWarning, match="clipped"):
            tla.compile(add_constant(1.0, n=100))
    assert len(compilations) == 1


def test_key_covers_program_options_chip_mode_and_our_own_code(compilations, monkeypatch):
    tla.lower(add_constant(1.0))
    tla.lower(add_constant(1.0000001))
    tla.lower(add_constant(1.0), planned=False)
    tla.lower(add_constant(1.0), chip="910B4")
    tla.lower(add_constant(1.0), pass_configs={"npuir.enable_auto_multi_buffer": False})
    monkeypatch.setenv("TILELANG_ASCEND_MODE", "Developer")
    tla.lower(add_constant(1.0))
    monkeypatch.setattr(cache, "_own_code", lambda: "another release")
    tla.lower(add_constant(1.0))
    assert len(compilations) == 7


def test_key_covers_the_rates_of_a_chip_file(compilations, tmp_path):
    for rate in (100, 200, 100):
        (tmp_path / "mine.toml").write_text(f'base = "910B1"\nrates.hbm_peak_gbps = {rate}')
        tla.lower(add_constant(1.0), chip=tmp_path / "mine.toml")
    assert len(compilations) == 2


@pytest.mark.parametrize("damage", [lambda t: t[:100], lambda t: t.replace("vadd", "vsub"), lambda t: "[]"])
def test_damaged_entry_is_rebuilt(compilations, damage):
    text = tla.lower(add_constant(1.0))
    (entry,) = cache.folder().iterdir()
    entry.write_text(damage(entry.read_text()))
    assert [tla.lower(add_constant(1.0)) for _ in range(2)] == [text, text]
    assert len(compilations) == 2


def test_readers_never_see_half_an_entry(compilations):
    key, values = cache.key("contested"), [str(i) * 200_000 for i in range(4)]
    cache.put(key, values[0])

    def write_and_read(i):
        cache.put(key, values[i % 4])
        return cache.get(key)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(40))) <= set(values)
    assert len(list(cache.folder().iterdir())) == 1


def test_unusable_cache_folder_only_costs_time(compilations, monkeypatch, tmp_path):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "a file"))
    assert "vadd" in tla.lower(add_constant(1.0))


def test_clearing_spares_other_files(compilations):
    tla.lower(add_constant(1.0))
    (cache.folder() / "notes.json").touch()
    cache.clear()
    assert [path.name for path in cache.folder().iterdir()] == ["notes.json"]


def test_saved_kernel_runs_without_tvm(tmp_path):
    tla.compile(add_constant(2.0), out_idx=[-1], chip="910B3").save(tmp_path / "k.json")
    script = """
import sys, numpy as np, tilelang_ascend as tla
kernel = tla.load("k.json")
print(kernel(np.ones(70, np.float32)).sum(), "910B3" in repr(kernel), "tvm" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == ["210.0", "True", "False"], result.stderr


SAVED = Path(__file__).parent / "saved" / "add_one_v1.json"


def test_file_of_format_version_1_opens():
    kernel = tla.load(SAVED)
    np.testing.assert_array_equal(kernel(X), X + 1)
    assert kernel.estimate(n=100).gm_bytes == 800


def test_file_of_format_version_2_opens():
    kernel, x = tla.load(SAVED.with_name("add_one_v2.json")), X.copy()
    kernel(x, x)
    np.testing.assert_array_equal(x, X + 1)
    assert (kernel.estimate(n=100).chip.name, kernel.estimate(n=100).chip.vector_cores) == ("small", 4)


def rewritten_version_1(path, **changes):
    document = json.loads(SAVED.read_text())
    document["kernel"] |= changes
    path.write_text(json.dumps(document | {"sha256": digest(document["kernel"])}))
    return path


def test_version_1_asks_for_the_chip_file_that_it_does_not_hold(tmp_path):
    path = rewritten_version_1(tmp_path / "k.json", chip="mine")
    with pytest.raises(tla.ArgumentError, match='chip="'):
        tla.load(path)
    np.testing.assert_array_equal(tla.load(path, chip="910B3")(X), X + 1)


def test_version_1_refuses_an_overlap_that_it_cannot_check(tmp_path):
    tla.load(rewritten_version_1(tmp_path / "k.json", out_idx=[])).save(tmp_path / "again.json")
    for name in ("k.json", "again.json"):
        x = X.copy()
        with pytest.raises(tla.ArgumentError, match="X and Y overlap"):
            tla.load(tmp_path / name)(x, x)


@pytest.mark.parametrize("name", ["", 'name = "Ascend910B1"'])
def test_saved_kernel_keeps_its_chip_file(tmp_path, monkeypatch, name):
    (file := tmp_path / "mine.toml").write_text(f'{name}\nbase = "910B1"\nrates.hbm_peak_gbps = 1')
    chip = tla.get_chip(file)
    tla.compile(add_constant(1.0), chip=file).save(tmp_path / "k.json")
    file.unlink()
    monkeypatch.setenv("TILELANG_ASCEND_CHIP", "910B4")
    assert tla.load(tmp_path / "k.json").estimate(n=100).chip == chip


def test_a_chip_of_another_generation_is_refused():
    with pytest.raises(tla.ArgumentError, match="compiled for Ascend910B1"):
        tla.load(SAVED, chip="950PR")


def test_saving_keeps_a_link_and_the_files_mode(tmp_path):
    real, link = tmp_path / "v1.json", tmp_path / "latest.json"
    real.touch(0o600)
    link.symlink_to(real.name)
    tla.load(SAVED).save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    np.testing.assert_array_equal(tla.load(real)(X), X + 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-50], "is damaged"),
        (lambda text: text.replace("vadd", "vsub"), "checksum"),
        (lambda text: json.dumps(json.loads(text) | {"version": 3}), "version 3.*up to 2"),
        (lambda text: "[1]", "not a saved kernel"),
    ],
)
def test_damaged_or_newer_file_is_refused(tmp_path, change, message):
    (tmp_path / "k.json").write_text(change(SAVED.read_text()))
    with pytest.raises(tla.ArgumentError, match=message):
        tla.load(tmp_path / "k.json")
