"""The chips: core counts, capacities and the rates of the timing model.

Each family has a TOML file here, with its shared figures at the top and a table per SKU. A user's
own file names a built-in chip as its `base` and overrides what differs:

    format = 1
    name = "910B1 with the slower memory"
    base = "Ascend910B1"

    [rates]
    hbm_peak_gbps = 1340
"""

from __future__ import annotations

import difflib
import math
import os
import tomllib
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from ascend_target.chips.rates import MAY_BE_ZERO, Rates
from ascend_target.errors import UnsupportedError
from ascend_target.files import read_text

__all__ = ["Chip", "ChipError", "chip_names", "from_table", "get_chip", "to_table"]

DEFAULT_CHIP = "Ascend910B1"
FORMAT = 1
# The bare product names stand for their 32-core models.
_PRODUCTS = {"950pr": "950pr_9589", "950dt": "950dt_9581"}
_FAMILY_FILES = ("a2.toml", "a3.toml", "950.toml")


class ChipError(ValueError):
    """An unknown chip name, or a chip file that cannot be used."""


@dataclass(frozen=True)
class Chip:
    """One chip. Capacities are per core, except the L2's."""

    name: str
    target: str  # the vendor compiler's -target name; for a user's file, that of its base
    family: str  # "A2", "A3" or "950"
    cube_cores: int
    vector_cores: int
    ub_bytes: int
    l1_bytes: int
    l0a_bytes: int
    l0b_bytes: int
    l0c_bytes: int
    bias_bytes: int
    l2_bytes: int
    rates: Rates = field(repr=False)


_COUNTS = tuple(f.name for f in fields(Chip) if f.type == "int")


def get_chip(chip: str | os.PathLike[str] | Chip | None = None) -> Chip:
    """The chip of that vendor name (in any case, "Ascend" optional) or `.toml` file."""
    if isinstance(chip, Chip):
        return chip
    if chip is None:
        chip = DEFAULT_CHIP
    if not isinstance(chip, str | os.PathLike):
        raise ChipError(f"a chip is a name such as {DEFAULT_CHIP!r} or a .toml file, not {chip!r}")
    if isinstance(chip, os.PathLike) or chip.lower().endswith(".toml"):
        return _read_user_file(Path(chip))
    return _by_name(chip)


def chip_names() -> list[str]:
    """The names of the built-in chips."""
    return [chip.name for chip in _built_in().values()]


def _key(name: str) -> str:
    return name.strip().lower().removeprefix("ascend").replace("-", "_")


def _by_name(name: str) -> Chip:
    chips, key = _built_in(), _key(name)
    key = _PRODUCTS.get(key, key)
    if key in chips:
        return chips[key]
    near = [k for k in chips if key and key in k] or difflib.get_close_matches(key, chips, 5, 0.5)
    hint = "Near names" if near else "Known chips include"
    names = ", ".join(chips[k].name for k in (near or list(chips))[:8])
    raise ChipError(f"unknown chip {name!r}. {hint}: {names}. A path to a .toml file works too.")


@cache
def _built_in() -> dict[str, Chip]:
    families: dict[str, dict[str, Any]] = {}
    chips: dict[str, Chip] = {}
    for file in _FAMILY_FILES:
        table = tomllib.loads(Path(__file__).with_name(file).read_text(encoding="utf-8"))
        skus = table.pop("sku")
        shared = families[table["family"]] = _merged(families.get(table.pop("like", ""), {}), table)
        for sku in skus:
            names = sku.pop("names")
            figures = _merged(shared, sku)
            rates = Rates(**{k: float(v) for k, v in figures.pop("rates").items()})
            for name in names:
                chips[_key(name)] = Chip(name=name, target=name, rates=rates, **figures)
    return chips


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {**base, **changes, "rates": {**base.get("rates", {}), **changes.get("rates", {})}}


def _read_user_file(path: Path) -> Chip:
    try:
        return from_table(tomllib.loads(read_text(path)), default_name=path.stem)
    except (OSError, ValueError, UnsupportedError) as error:
        raise ChipError(f"chip file {path}: {error}") from None


def to_table(chip: Chip) -> dict[str, Any]:
    """What a chip file for `chip` would hold: its base, and the figures that differ from it."""
    base = _by_name(chip.target)
    counts = {key: getattr(chip, key) for key in _COUNTS if getattr(chip, key) != getattr(base, key)}
    rates = {key: rate for key, rate in chip.rates._asdict().items() if rate != getattr(base.rates, key)}
    return {"format": FORMAT, "name": chip.name, "base": base.name, **counts, "rates": rates}


def from_table(table: dict[str, Any], default_name: str = "") -> Chip:
    """The chip that the contents of a chip file describe."""
    table = dict(table)
    if (version := table.pop("format", FORMAT)) != FORMAT:
        raise ChipError(f"it has format {version!r}, and this release reads format {FORMAT}")
    if not isinstance(base_name := table.pop("base", None), str):
        raise ChipError(f'it needs a built-in chip to start from, such as base = "{DEFAULT_CHIP}"')
    base = _by_name(base_name)
    name = str(table.pop("name", default_name))
    if not isinstance(rates := table.pop("rates", {}), dict):
        raise ChipError("`rates` must be a table")
    _check_figures(table, _COUNTS, int)
    _check_figures(rates, Rates._fields, int | float)
    new_rates = base.rates._replace(**{k: float(v) for k, v in rates.items()})
    return replace(base, name=name, rates=new_rates, **table)


def _check_figures(table: dict[str, Any], known: tuple[str, ...], kind: Any) -> None:
    for key, value in table.items():
        if key not in known:
            near = difflib.get_close_matches(key, known, 3) or known
            raise ChipError(f"unknown figure {key!r}. Near names: {', '.join(near)}")
        number = isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)
        if not number or value < 0 or (value == 0 and key not in MAY_BE_ZERO):
            wanted = "integer" if kind is int else "number"
            raise ChipError(f"{key} must be a positive {wanted}, not {value!r}")
