"""What `import torch_npu` provides."""

from __future__ import annotations

from typing import Any

import torch


def _missing(name: str) -> Any:
    raise AttributeError(
        f"torch_npu.{name} is not available under `tilelang-ascend run`: "
        "Huawei's own operators and profiler need a device"
    )


MODULES: dict[str, Any] = {
    "torch_npu": {"__version__": torch.__version__.partition("+")[0], "__getattr__": _missing},
    "torch_npu.npu": torch.npu,
}
