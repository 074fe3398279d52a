"""The constants of the timing model. The chip files give their values and sources."""

from typing import NamedTuple


class Rates(NamedTuple):
    """Floats only, so that the compiled model takes the tuple as it is."""

    clock_mhz: float
    hbm_peak_gbps: float
    l2_peak_gbps: float


MAY_BE_ZERO = frozenset(name for name in Rates._fields if name.endswith(("_ns", "_cycles")))
