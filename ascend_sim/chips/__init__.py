"""The chips: core counts, capacities, capabilities and the rates of the timing model.

Every TOML file here is a family, with its shared figures at the top and a table per SKU. It may take
capacities and rates from the family that it is `like`, but states all its capabilities itself.
A user's own file names a built-in chip as its `base` and overrides what differs:

    format = 1
    name = "910B1 with the slower memory"
    base = "Ascend910B1"

    [rates]
    hbm_peak_gbps = 1340

If it names another `family` than its base's, it too states every capability.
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

from ascend_sim.chips.capabilities import Capabilities, Toolchain
from ascend_sim.chips.rates import MAY_BE_ZERO, Rates
from ascend_sim.errors import UnsupportedError
from ascend_sim.files import read_text

__all__ = ["DEFAULT_CHIP", "Chip", "ChipError", "chip_names", "from_table", "get_chip", "to_table"]

DEFAULT_CHIP = "Ascend910B1"
FORMAT = 1
_FOLDER = Path(__file__).parent


class ChipError(ValueError):
    """An unknown chip name, or a chip file that cannot be used."""


@dataclass(frozen=True)
class Chip:
    """One chip. Capacities are per core, except the L2's."""

    name: str
    target: str  # the vendor compiler's -target name; for a user's file, that of its base
    family: str  # for people to read
    cube_cores: int
    vector_cores: int
    ub_bytes: int
    l1_bytes: int
    l0a_bytes: int
    l0b_bytes: int
    l0c_bytes: int
    bias_bytes: int
    l2_bytes: int
    has: Capabilities
    toolchain: Toolchain = field(repr=False)  # that of `target`
    rates: Rates = field(repr=False)
    calibration: str = field(default="", repr=False)  # which published timings validate `target`'s rates

    def is_a(self, target: str) -> bool:
        """Whether this is the vendor's chip `target`, or a file based on it. A binary is for one target."""
        return self.target == target


_COUNTS = tuple(f.name for f in fields(Chip) if f.type == "int")
_NOT_FIGURES = ("family", "like", "calibration", "capabilities", "toolchain", "sku")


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
    return list(dict.fromkeys(chip.name for chip in _built_in().values()))


def _key(name: str) -> str:
    return name.strip().lower().removeprefix("ascend").replace("-", "_")


def _by_name(name: str) -> Chip:
    chips, key = _built_in(), _key(name)
    if key in chips:
        return chips[key]
    near = [k for k in chips if key and key in k] or difflib.get_close_matches(key, chips, 5, 0.5)
    hint = "Near names" if near else "Known chips include"
    names = ", ".join(list(dict.fromkeys(chips[k].name for k in near or chips))[:8])
    raise ChipError(f"unknown chip {name!r}. {hint}: {names}. A path to a .toml file works too.")


@cache
def _built_in() -> dict[str, Chip]:
    """The chips of every family file, by the keys of their names and aliases."""
    tables = [tomllib.loads(path.read_text(encoding="utf-8")) for path in _FOLDER.glob("*.toml")]
    families = {table["family"]: table for table in tables}
    chips: dict[str, Chip] = {}
    for table in sorted(tables, key=lambda table: table["sku"][0]["names"]):
        shared = {
            **_figures(table, families),
            "family": table["family"],
            "has": _whole(Capabilities, table.get("capabilities", {}), table["family"]),
            "toolchain": _whole(Toolchain, table.get("toolchain", {}), table["family"]),
            "calibration": table.get("calibration", ""),
        }
        for sku in table["sku"]:
            figures = _merged(shared, sku)
            names, alias = figures.pop("names"), figures.pop("alias", None)
            rates = Rates(**{k: float(v) for k, v in figures.pop("rates").items()})
            chips |= {_key(name): Chip(name=name, target=name, rates=rates, **figures) for name in names}
            if alias:
                chips[_key(alias)] = chips[_key(names[0])]
    return chips


def _figures(table: dict[str, Any], families: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A family's capacities and rates, which are all that it takes from the family that it is like."""
    inherited = _figures(families[table["like"]], families) if "like" in table else {}
    return _merged(inherited, {key: value for key, value in table.items() if key not in _NOT_FIGURES})


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {**base, **changes, "rates": {**base.get("rates", {}), **changes.get("rates", {})}}


def _whole(record: Any, table: dict[str, Any], family: str) -> Any:
    """The `Capabilities` or the `Toolchain` of a table that must have all their fields."""
    section = record.__name__.lower()
    for key, value in table.items():
        _check_name(key, record._fields, f"key of [{section}]")
        if not isinstance(value, kind := record.__annotations__[key]):
            raise ChipError(f"{key} must be {'true or false' if kind is bool else 'text'}, not {value!r}")
    if missing := [key for key in record._fields if key not in table]:
        raise ChipError(f"the family {family!r} lacks these keys of [{section}]: {', '.join(missing)}")
    return record(**table)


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
    table = {"format": FORMAT, "name": chip.name, "base": base.name, **counts, "rates": rates}
    if (chip.family, chip.has) != (base.family, base.has):
        table |= {"family": chip.family, "capabilities": chip.has._asdict()}
    return table


def from_table(table: dict[str, Any], default_name: str = "") -> Chip:
    """The chip that the contents of a chip file describe."""
    table = dict(table)
    if (version := table.pop("format", FORMAT)) != FORMAT:
        raise ChipError(f"it has format {version!r}, and this release reads format {FORMAT}")
    if not isinstance(base_name := table.pop("base", None), str):
        raise ChipError(f'it needs a built-in chip to start from, such as base = "{DEFAULT_CHIP}"')
    base = _by_name(base_name)
    name, family = str(table.pop("name", default_name)), str(table.pop("family", base.family))
    rates, stated = _section(table, "rates"), _section(table, "capabilities")
    has = _whole(Capabilities, (base.has._asdict() if family == base.family else {}) | stated, family)
    _check_figures(table, _COUNTS, int)
    _check_figures(rates, Rates._fields, int | float)
    new_rates = base.rates._replace(**{k: float(v) for k, v in rates.items()})
    return replace(base, name=name, family=family, has=has, rates=new_rates, **table)


def _section(table: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(section := table.pop(name, {}), dict):
        raise ChipError(f"`{name}` must be a table")
    return section


def _check_name(key: str, known: tuple[str, ...], what: str) -> None:
    if key not in known:
        near = difflib.get_close_matches(key, known, 3) or known
        raise ChipError(f"unknown {what} {key!r}. Near names: {', '.join(near)}")


def _check_figures(table: dict[str, Any], known: tuple[str, ...], kind: Any) -> None:
    for key, value in table.items():
        _check_name(key, known, "figure")
        number = isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)
        if not number or value < 0 or (value == 0 and key not in MAY_BE_ZERO):
            wanted = "integer" if kind is int else "number"
            raise ChipError(f"{key} must be a positive {wanted}, not {value!r}")
