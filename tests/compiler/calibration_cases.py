"""`calibrate --device` against the stand-in for CANN. test_device.py runs this in a child process."""

from dataclasses import replace

import pytest

import tilelang_ascend as tla
from tilelang_ascend.cli import main
from tilelang_ascend.probes import benchmarks
from tools.deployment import import_torch_npu


def test_a_card_with_other_rates_is_measured_and_fitted(standin, monkeypatch, tmp_path, capsys):
    import_torch_npu(standin)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "start.toml").write_text('base = "910B1"\nl2_bytes = 1_000_000\n')
    chip = tla.get_chip("start.toml")
    standin.chips = [replace(chip, rates=chip.rates._replace(cross_core_flag_ns=700, launch_ns=2500))]
    few = {
        name: make for name, make in benchmarks.benchmarks(chip).items() if "launch" in name or "flag" in name
    }
    monkeypatch.setattr(benchmarks, "benchmarks", lambda chip: few)
    command = ["calibrate", "--chip", "start.toml", "--runs", "1", "--fit", "cross_core_flag_ns", "launch_ns"]
    assert main([*command, "--device"]) == 0
    rates = tla.get_chip("calibrated.toml").rates
    assert (rates.cross_core_flag_ns, rates.launch_ns) == pytest.approx((700, 2500), rel=0.02)

    standin.launches.clear()
    assert main([*command, "--launch", "-o", "none.toml"]) == 0
    assert [launch.name for launch in standin.launches] == list(few)
    standin.fail("rtKernelLaunch")
    assert main([*command, "--device", "-o", "none.toml"]) == 1
    assert "bench_launch_1 failed on the card" in capsys.readouterr().err
    assert not (tmp_path / "none.toml").exists() and not standin.complaints
