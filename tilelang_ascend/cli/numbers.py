"""Numbers on the command line."""

from __future__ import annotations

import argparse


def positive(word: str) -> int:
    if not word.isdecimal() or not 0 < int(word) <= 100_000:
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number from 1 to 100000")
    return int(word)
