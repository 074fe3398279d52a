"""`tbe.common.platform`, from which libraries of Triton kernels learn the sizes of a chip. CANN has it."""

from __future__ import annotations

from typing import Any

from tilelang_ascend.options import get_chip

_SPECS = {
    "SOC_VERSION": "target",
    "FULL_SOC_VERSION": "target",
    "CORE_NUM": "cube_cores",
    "CUBE_CORE_CNT": "cube_cores",
    "VECTOR_CORE_CNT": "vector_cores",
    **{f"{memory}_SIZE": f"{memory.lower()}_bytes" for memory in ("UB", "L1", "L2", "L0A", "L0B", "L0C")},
}


def get_soc_spec(key: str) -> Any:
    if key not in _SPECS:
        raise ValueError(f"the simulated chip has no {key!r}; it has {', '.join(_SPECS)}")
    return getattr(get_chip(), _SPECS[key])


MODULES: dict[str, Any] = {
    "tbe": {},
    "tbe.common": {},
    "tbe.common.platform": {
        "get_soc_spec": get_soc_spec,
        "set_current_compile_soc_info": lambda *args, **kwargs: None,
    },
}
