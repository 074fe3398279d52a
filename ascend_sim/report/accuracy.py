"""How far the model is from published device timings, as `tools/calibrate.py` last found it."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

from ascend_sim.chips import Chip, get_chip

RESULTS = Path(__file__).with_name("accuracy.json")


@cache
def _results() -> dict[str, Any]:
    return json.loads(RESULTS.read_text(encoding="utf-8"))


def accuracy_note(chip: Chip) -> str:
    start = "Predicted by a model; nothing ran on a device."
    if chip != get_chip(chip.target) or not chip.calibration:
        return f"{start} No published timing validates it for this chip."
    result = _results()[chip.calibration]
    note = f"{start} Its mean error is {result['mean_error']:.0%} on the {result['rows']} published"
    note += f" {chip.calibration} timings that it was fitted to."
    if (others := result.get("not fitted")) is None:
        return f"{note} They are all of {result['kernels']}."
    return (
        f"{note} On {others['rows']} others, mostly of attention and norms whose structure we had to"
        f" guess, the median is {others['median_error']:.0%}."
    )
