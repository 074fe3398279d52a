import ast
import json
import re
import shutil
import tomllib
from importlib.resources import files
from pathlib import Path

import pytest

from ascend_sim import chips
from ascend_sim.chips import ChipError, chip_names, from_table, get_chip, to_table
from ascend_sim.chips.capabilities import Capabilities
from ascend_sim.chips.rates import Rates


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


@pytest.mark.parametrize("file", ["a2.toml", "a3.toml", "950.toml"])
def test_every_rate_and_capability_has_a_source_or_says_that_it_has_none(file):
    lines = files("ascend_sim.chips").joinpath(file).read_text().splitlines()
    rates = [line for line in lines if line.partition(" ")[0] in Rates._fields + Capabilities._fields]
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
        ('base = "910B1"\ncapabilities.fp_8 = true', "Near names: fp8"),
        ('base = "910B1"\ncapabilities.fp8 = 1', "true or false"),
        ('base = "910B1"\nfamily = "B7"\ncapabilities.vector_registers = true', "'B7' lacks .*: byte_lanes"),
        ('base = "910B1"\ntoolchain.program_suffix = "-x"', "unknown figure 'toolchain'"),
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


def test_a_file_with_every_key_of_the_first_release_opens_whole():
    chip = get_chip(Path(__file__).with_name("saved") / "chip_format_1.toml")
    base = get_chip("Ascend950PR_9589")
    assert (chip.name, chip.target, chip.family, chip.has) == ("every key", base.name, "950", base.has)
    counts = [chip.cube_cores, chip.vector_cores, chip.ub_bytes, chip.l1_bytes, chip.l0a_bytes]
    assert [*counts, chip.l0b_bytes, chip.l0c_bytes, chip.bias_bytes, chip.l2_bytes] == list(range(101, 110))
    written = tomllib.loads((Path(__file__).with_name("saved") / "chip_format_1.toml").read_text())["rates"]
    assert {name: getattr(chip.rates, name) for name in written} == written
    assert from_table(json.loads(json.dumps(to_table(chip)))) == chip


def test_a_users_file_may_change_one_capability():
    chip = from_table({"base": "910B1", "capabilities": {"fp8": True}})
    assert (chip.family, chip.has) == ("A2", get_chip().has._replace(fp8=True))
    assert from_table(to_table(chip)) == chip


@pytest.fixture
def add_family(tmp_path, monkeypatch):
    """Writes a family file beside copies of the built-in ones."""
    for path in chips._FOLDER.glob("*.toml"):
        shutil.copy(path, tmp_path)
    monkeypatch.setattr(chips, "_FOLDER", tmp_path)
    monkeypatch.setattr(chips, "_built_in", chips._built_in.__wrapped__)
    a3 = (tmp_path / "a3.toml").read_text().partition("[[sku]]")[0]
    head = a3.replace('"A3"', '"B7"').replace('calibration = "A2 and A3"', "")
    sku = '[[sku]]\nnames = ["Ascend777"]\ncube_cores = 7\nvector_cores = 14\nrates.clock_mhz = 700\n'
    return lambda old, new: (tmp_path / "b7.toml").write_text(head.replace(old, new) + sku)


def test_a_new_family_is_only_a_file(add_family):
    add_family("fp8 = false", "fp8 = true")
    chip, a2 = get_chip("777"), get_chip()
    assert (chip.family, chip.cube_cores, chip.ub_bytes, chip.calibration) == ("B7", 7, a2.ub_bytes, "")
    assert chip.has == a2.has._replace(fp8=True)


@pytest.mark.parametrize("line", ["fp8 = false", "torch_front_end = true"])
def test_a_family_does_not_take_what_it_omits_from_the_one_that_it_is_like(add_family, line):
    add_family(line, "")
    with pytest.raises(ChipError, match=f"'B7' lacks .*: {line.split()[0]}$"):
        get_chip("777")


def name_tests(source):
    """The lines that compare something with a chip's or a family's name, or that compare a chip's own."""
    names = re.compile(r"Ascend\d|9[15]0[A-Z_]|^(950|A[235])$")
    for node in ast.walk(ast.parse(source)):
        is_search = isinstance(node, ast.Call) and re.search(r"with$|match$|search$", ast.unparse(node.func))
        if is_search or isinstance(node, ast.Compare | ast.MatchValue):
            strings = [
                x.value for x in ast.walk(node) if isinstance(x, ast.Constant) and type(x.value) is str
            ]
            own = re.search(r"(?<!get_chip\()\bchip\.(name|target)|\.family\b", ast.unparse(node))
            if own or any(map(names.search, strings)):
                yield node.lineno


def test_no_product_code_asks_for_a_chip_by_name():
    samples = ['c.family == "950"', 'x.startswith("Ascend950")', '"950DT" in x', "a.family != b.family"]
    assert [list(name_tests(sample)) for sample in [*samples, "chip.name in NEWER"]] == [[1]] * 5
    root = Path(__file__).parents[2]
    paths = [*root.glob("ascend_*/**/*.py"), *root.glob("tilelang_ascend/**/*.py")]
    paths.remove(Path(chips.__file__))  # It reads the files, so names are its business.
    assert len(paths) > 100
    assert [f"{path}:{line}" for path in paths for line in name_tests(path.read_text("utf-8"))] == []
