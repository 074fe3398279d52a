"""The project's examples, at their small sizes that the tiles do not divide."""

from __future__ import annotations

import importlib
from pathlib import Path

from ascend_sim.chips import get_chip
from tools.library_judge.suites.case import Case


def names(chip: str) -> list[str]:
    """An example that names its chip needs a 950."""
    texts = {
        path.stem: path.read_text(encoding="utf-8")
        for path in (Path(__file__).parents[3] / "examples").glob("*.py")
    }
    is_950 = get_chip(chip).family == "950"
    return sorted(
        name
        for name, text in texts.items()
        if "\ndef problem(" in text and (is_950 or "\nCHIP =" not in text)
    )


def case(name: str, chip: str) -> Case:
    module = importlib.import_module(f"examples.{name}")
    func, inputs = module.problem(**module.RAGGED)
    return Case(func, inputs, out_idx=[-1], description=f"examples/{name}.py with {module.RAGGED}")
