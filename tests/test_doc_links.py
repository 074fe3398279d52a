"""Every link, anchor and source path in the manual leads to something that exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FOLDERS = ("ascend_sim", "tilelang_ascend", "tools", "tests", "examples", "docs")
SOURCES = [
    f"/{path.relative_to(ROOT).as_posix()}"
    for folder in FOLDERS
    for path in [ROOT / folder, *(ROOT / folder).rglob("*")]
    if "__pycache__" not in path.parts and (path.is_file() or any(path.glob("*.*")))
]
TOPS = {part for source in SOURCES for part in source.split("/")[1:-1]}


def outside_fences(text):
    return re.sub(r"^ *```.*?^ *```", "", text, flags=re.S | re.M)


def anchors(text):
    """Those that GitHub makes of the headings."""
    found = set()
    for heading in re.findall(r"^#+ (.*)", outside_fences(text), re.M):
        words = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = first = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{first}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page):
    prose = re.sub(r"`[^`]*`", "", outside_fences(page.read_text(encoding="utf-8")))
    broken = []
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target.read_text(encoding="utf-8"))):
            broken.append(link)
    return broken


def missing_paths(text):
    """Of the paths in code that start with one of our folders, and of the modules that `python -m` runs.

    A page may leave out the first folders of a path, as in `passes/expand_ops/`.
    """
    code = " ".join(re.findall(r"```.*?```|`[^`]*`", text, re.S))
    paths = re.findall(
        r"(?<![\w./-])(\w+/(?:[\w*/.-]*(?:/|\.py|\.toml|\.csv|\.json|\.md))?)(?![\w/{<])", code
    )
    patterns = {path: re.escape(path.rstrip("/")) for path in paths if path.split("/")[0] in TOPS}
    for module in re.findall(r"-m (tools\.[\w.]+)", code):
        patterns[module] = module.replace(".", "/") + r"(\.py|/__main__\.py)"
    sources = "\n".join(SOURCES)
    return [
        path
        for path, pattern in patterns.items()
        if not re.search("/" + pattern.replace(r"\*", r"[^/\n]*") + "$", sources, re.M)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    assert broken_links(page) == []


# The changelog's upgrade steps name what is gone.
@pytest.mark.parametrize("page", [p for p in PAGES if p.name != "CHANGELOG.md"], ids=lambda page: page.name)
def test_source_paths_exist(page):
    assert missing_paths(page.read_text(encoding="utf-8")) == []


def test_a_broken_link_or_anchor_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    good = "[a](page.md) [b](#an-ops-name) [c](page.md#an-ops-name-1) [d](https://example.com) `x[i](j)`"
    page.write_text(f"# An op's `name`\n## An op's name\n```\n# code\n```\n{good} [e](gone.md) [f](#code)\n")
    assert broken_links(page) == ["gone.md", "#code"]


def test_a_missing_path_is_noticed():
    good = "`tools/mutate.py` `python -m tools.mutate` `checks/*.py` `examples/` `out/trace.json`"
    bad = "`tools/gone.py` `checks/gone/` `python -m tools.gone`"
    assert missing_paths(f"{good} {bad}") == ["tools/gone.py", "checks/gone/", "tools.gone"]
