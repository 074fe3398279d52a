import re
from pathlib import Path

from kernel_text import execute

import tilelang_ascend.ascendc_pto as T

PAGE = (Path(__file__).parents[2] / "docs" / "ascendc-pto.md").read_text()
OF_NPUIR = {"rs", "vadd", "gemm"}


def test_snippets_run_and_their_assertions_hold():
    execute("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)))


def test_every_name_on_the_page_exists():
    assert {name for name in re.findall(r"\bT\.(\w+)", PAGE) if not hasattr(T, name)} == OF_NPUIR
    assert [name for name in re.findall(r"\bT\.tile\.(\w+)", PAGE) if not hasattr(T.tile, name)] == []
