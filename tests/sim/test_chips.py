import re
from importlib.resources import files

import pytest

from ascend_target.chips import ChipError, chip_names, get_chip
from ascend_target.chips.rates import Rates


@pytest.mark.parametrize("name", [None, "Ascend910B1", "ascend910b1", "910B1", "ASCEND910B1"])
def test_names_take_any_case_and_need_no_prefix(name):
    chip = get_chip(name)
    assert (chip.name, chip.family, chip.cube_cores, chip.vector_cores) == ("Ascend910B1", "A2", 24, 48)
    assert get_chip(chip) is chip


@pytest.mark.parametrize(
    ("name", "family", "cores", "ub", "l0c", "l2"),
    [
        ("910B3", "A2", 20, 192, 128, 192),
        ("910B4_1", "A2", 20, 192, 128, 168),
        ("910_9362", "A3", 20, 192, 128, 168),
        ("950PR_9589", "950", 32, 248, 256, 128),
        ("950dt_95a1", "950", 36, 248, 256, 128),
    ],
)
def test_capacities_are_the_published_ones(name, family, cores, ub, l0c, l2):
    chip = get_chip(name)
    assert (chip.family, chip.cube_cores, chip.vector_cores) == (family, cores, 2 * cores)
    assert (chip.ub_bytes, chip.l0c_bytes, chip.l2_bytes) == (ub << 10, l0c << 10, l2 << 20)


def test_a_bare_product_name_gives_a_model_that_the_vendor_knows():
    assert get_chip("Ascend950PR").target == "Ascend950PR_9589"
    assert get_chip("950dt").name == "Ascend950DT_9581"


def test_chips_are_hashable_and_distinct():
    assert len({get_chip(name) for name in chip_names()}) == len(chip_names())


def test_an_unknown_name_lists_the_near_ones():
    with pytest.raises(ValueError, match=r"unknown chip '910B5'.*Ascend910B4"):
        get_chip("910B5")


@pytest.mark.parametrize("file", ["a2.toml", "950.toml"])
def test_every_rate_has_a_source_or_says_that_it_has_none(file):
    lines = files("ascend_target.chips").joinpath(file).read_text().splitlines()
    rates = [line for line in lines if line.partition(" ")[0] in Rates._fields]
    assert rates
    assert [line for line in rates if not re.search(r"#.*(\[[A-Z0-9]+\]|fitted|guessed)", line)] == []


def test_a_users_file_changes_only_what_it_names(tmp_path):
    path = tmp_path / "slow.toml"
    path.write_text('format = 1\nbase = "910b1"\nl2_bytes = 1048576\n[rates]\nhbm_peak_gbps = 1340\n')
    chip, base = get_chip(str(path)), get_chip()
    assert chip == get_chip(path)
    assert (chip.name, chip.target, chip.l2_bytes, chip.ub_bytes) == (
        "slow",
        base.name,
        1 << 20,
        base.ub_bytes,
    )
    assert chip.rates == base.rates._replace(hbm_peak_gbps=1340)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "No such file"),
        ("base = ", "Invalid value"),
        ("cube_cores = 2", "needs a built-in chip"),
        ('base = "911"', "unknown chip"),
        ('base = "910B1"\nformat = 2', "reads format 1"),
        ('base = "910B1"\ncube_core = 2', "Near names: cube_cores"),
        ('base = "910B1"\ncube_cores = 2.5', "positive integer"),
        ('base = "910B1"\nrates.clock_mhz = 0', "positive number"),
        ('base = "910B1"\nrates.clock_mhz = nan', "positive number"),
        ('base = "910B1"\nrates = 3', "must be a table"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, complaint):
    path = tmp_path / "mine.toml"
    if text is not None:
        path.write_text(text)
    with pytest.raises(ChipError, match=f"mine.toml: .*{complaint}"):
        get_chip(path)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk", "cp1252"])
def test_a_file_reads_the_same_in_any_editors_encoding(tmp_path, encoding, newline):
    text = 'base = "910B1"  # 注释, 5 µs\ncube_cores = 7\n'
    (tmp_path / "mine.toml").write_text(text, encoding, "replace", newline)
    assert get_chip(tmp_path / "mine.toml").cube_cores == 7
