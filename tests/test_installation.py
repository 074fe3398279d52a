"""The package builds and installs with no compiler, and the README names only what exists."""

import os
import re
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*arguments, cwd):
    # With no PATH, a step that needs a compiler or a script fails.
    environment = os.environ | {"PATH": ""}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=cwd, env=environment, check=True, capture_output=True, text=True
    ).stdout


def test_a_small_pure_wheel_builds_from_the_sdist_and_installs_twice(tmp_path):
    python("-m", "hatchling", "build", "--target", "sdist", "--directory", tmp_path, cwd=ROOT)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    assert wheel.stat().st_size < 5 * 2**20

    site = tmp_path / "site"
    options = ["--no-deps", "--no-index", "--no-compile", "--upgrade", "--target", site]
    for _ in range(2):
        python("-m", "pip", "install", *options, wheel, cwd=tmp_path)
    script = "import tilelang_ascend as tla; print(tla.__file__, tla.get_chip('910B1').ub_bytes)"
    assert python("-c", script, cwd=site).split() == [str(site / "tilelang_ascend" / "__init__.py"), "196608"]


def test_the_readmes_commands_and_extras_exist():
    readme, makefile = ((ROOT / name).read_text() for name in ("README.md", "Makefile"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for pattern, known in [
        (r"^make (\w+)", re.findall(r"^(\w+):", makefile, re.M)),
        (r"`\.\[(\w+)\]`", project["optional-dependencies"]),
        (r"`([a-z]+-[a-z]+) (?:run|compile|profile|demo)\b", project["scripts"]),
        (r"pip install ([^`\s]+)", ["."]),  # no wheel is published
    ]:
        named = set(re.findall(pattern, readme, re.M))
        assert named and named <= set(known)
