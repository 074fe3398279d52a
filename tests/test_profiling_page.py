"""The walk through a summary in docs/profiling.md shows what its program really prints."""

import re
import runpy
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs" / "profiling.md").read_text(encoding="utf-8")


def test_the_summary_and_its_table_are_real(tmp_path, capsys):
    section = PAGE.partition("## Reading a summary")[2]
    program, summary = re.findall(r"```\w*\n(.*?)```", section, re.S)[:2]
    (tmp_path / "scale.py").write_text(program, encoding="utf-8")
    doubling = runpy.run_path(str(tmp_path / "scale.py"))["doubling"]
    assert capsys.readouterr().out.startswith(summary)
    for tile, blocks in ((256, 8), (4096, 8), (4096, 48)):
        p = doubling(tile, blocks).estimate()
        problems = ", ".join(f"`{problem.kind}`" for problem in p.problems) or "none"
        assert (
            f"| `tile={tile}, blocks={blocks}` | {p.time_us:.1f} µs | `{p.bound}` | {problems} |" in section
        )
