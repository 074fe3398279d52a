"""Huawei's op library as a judge of our compiler and simulator. See docs/library-judge.md."""

from tools.library_judge.judge import compare, compare_text, judging
from tools.library_judge.verdict import Verdict

__all__ = ["Verdict", "compare", "compare_text", "judging"]
