import re
from pathlib import Path

from kernel_text import execute

import tilelang_ascend.language as T

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text()


def test_snippets_run_and_their_assertions_hold():
    snippets = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert snippets and all("assert " in snippet for snippet in snippets)
    execute("\n".join(snippets))


def test_every_name_on_the_page_exists():
    assert [name for name in re.findall(r"\bT\.(\w+)\b(?!<)", PAGE) if not hasattr(T, name)] == []
