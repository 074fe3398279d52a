"""Predict the times of an LLM server's kernels on the default chip, beside what they are measured against.

    python -m tools.bench_serving [WORD ...]

A word picks the rows whose names contain it. Exits 1 if a goal is missed.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import ascend_sim
import tilelang_ascend as tla
from examples import paged_decode


class Row(NamedTuple):
    predicted_us: float
    reference_us: float
    reference: str
    allowed: float
    """The largest ratio of the two times that meets the goal."""


def reading_us(nbytes: int) -> float:
    """How long HBM takes to deliver so many bytes, at the rate that it sustains."""
    rates = tla.get_chip().rates
    return nbytes / (rates.hbm_peak_gbps * rates.hbm_read_efficiency * 1e3)


def decode(page_size: int, batch: int, allowed: float) -> Row:
    """Both kernels, with the heads of Llama 3 8B, on sequences of 512 to 4,096 tokens."""
    lengths = np.random.default_rng(0).integers(512, 4097, batch)
    run, inputs = paged_decode.workload(lengths, heads=32, kv_heads=8, dim=128, page_size=page_size)
    with ascend_sim.record() as launches:
        result = run(*inputs)
    np.testing.assert_allclose(result, paged_decode.reference(*inputs), **paged_decode.TOLERANCE)
    cache_bytes = int(lengths.sum()) * 8 * 128 * 2 * 2
    return Row(launches.time_us, reading_us(cache_bytes), "reading the keys and values", allowed)


ROWS: dict[str, Callable[[], Row]] = {
    f"decode, {batch} sequences, pages of {page_size}": partial(decode, page_size, batch, allowed)
    for batch in (8, 32)
    for page_size, allowed in ((128, 1.3), (16, 2.0))
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    words = parser.parse_args().words or [""]
    names = [name for name in ROWS if any(word in name for word in words)]
    if not names:
        parser.error(f"no row has such a name; they are: {'; '.join(ROWS)}")

    print("| Kernel | Predicted µs | Reference µs | The reference is | Ratio | Goal |")
    print("|---|---:|---:|---|---:|---:|")
    missed = False
    for name in names:
        predicted, reference, meaning, allowed = ROWS[name]()
        ratio = predicted / reference
        print(
            f"| {name} | {predicted:.1f} | {reference:.1f} | {meaning} | {ratio:.2f} | {allowed} |",
            flush=True,
        )
        missed |= ratio > allowed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
